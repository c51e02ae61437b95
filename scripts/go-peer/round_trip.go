// franz-go doing what a validated round trip does: it stamps each message, reads it back, checks it and times it.

package main

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"log"
	"math/bits"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	sequenceAt = 4
	sentAt     = 12
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// roundTrip goes on until it is ended, or until a message fails, is damaged or is out of order.
func roundTrip(ctx context.Context, args []string) {
	wanted, began := readLoad(args[0]), time.Now()
	go readBack(ctx, wanted, began)
	client := wanted.producer()
	spare := sync.Pool{New: func() any { return &kgo.Record{Value: randomBytes(wanted.Size)} }}
	done := func(record *kgo.Record, err error) {
		check(err)
		spare.Put(record)
	}
	for sequence := uint64(0); ; sequence++ {
		record := spare.Get().(*kgo.Record)
		binary.BigEndian.PutUint64(record.Value[sequenceAt:], sequence)
		binary.BigEndian.PutUint64(record.Value[sentAt:], uint64(time.Since(began)))
		binary.BigEndian.PutUint32(record.Value, crc32.Checksum(record.Value[sequenceAt:], castagnoli))
		client.Produce(context.Background(), record, done)
	}
}

func readBack(ctx context.Context, wanted load, began time.Time) {
	client := connect(wanted.Servers, kgo.ConsumeTopics(wanted.Topic), kgo.WithPools(make(recordSlices, 16)))
	var expected uint64
	// By the number of bits in their nanoseconds.
	var latencies [65]int64
	for {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		now := uint64(time.Since(began))
		fetches.EachRecord(func(record *kgo.Record) {
			isWhole := binary.BigEndian.Uint32(record.Value) == crc32.Checksum(record.Value[sequenceAt:], castagnoli)
			if !isWhole || binary.BigEndian.Uint64(record.Value[sequenceAt:]) != expected {
				log.Fatalf("error: message %d is damaged or missing", expected)
			}
			expected++
			latencies[bits.Len64(now-binary.BigEndian.Uint64(record.Value[sentAt:]))]++
			record.Recycle()
		})
	}
}
