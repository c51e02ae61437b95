// The speed of a bare TCP copy over loopback.

package main

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"time"
)

func loopback(ctx context.Context, args []string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	sender, receiver := must(net.Dial("tcp", listener.Addr().String())), must(listener.Accept())
	deadline, _ := ctx.Deadline()
	check(receiver.SetDeadline(deadline))
	sent, received := make([]byte, mebibyte), make([]byte, mebibyte)
	must(rand.Read(sent))
	began, length := time.Now(), time.Duration(number(args[0]))*time.Millisecond
	go func() {
		for time.Since(began) < length {
			must(sender.Write(sent))
		}
		check(sender.Close())
	}()
	for bytes := 0; ; bytes += mebibyte {
		_, err := io.ReadFull(receiver, received)
		if err == io.EOF {
			answer(float64(bytes) / time.Since(began).Seconds())
			return
		}
		check(err)
	}
}
