// Sends Kafka requests that are written as JSON, and prints each answer as JSON: ask ADDRESS [USER PASSWORD]
//
// Each line of the input is {"API": "Metadata", "Version": 12, "Request": {...}}, with franz-go's field names.
package main

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"log"
	"net"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func call(link net.Conn, request kmsg.Request) kmsg.Response {
	must(0, link.SetDeadline(time.Now().Add(time.Minute)))
	must(link.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("ask")).AppendRequest(nil, request, 1)))
	var size int32
	must(0, binary.Read(link, binary.BigEndian, &size))
	frame := make([]byte, size)
	must(io.ReadFull(link, frame))
	response, headerBytes := request.ResponseKind(), 4
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		headerBytes++
	}
	return must(response, response.ReadFrom(frame[headerBytes:]))
}

func requestNamed(name string) kmsg.Request {
	for key := range int16(kmsg.MaxKey + 1) {
		if kmsg.NameForKey(key) == name {
			return kmsg.RequestForKey(key)
		}
	}
	log.Fatalf("there is no API named %s", name)
	return nil
}

func main() {
	link := must(net.Dial("tcp", os.Args[1]))
	if len(os.Args) > 2 {
		call(link, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
		call(link, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00" + os.Args[2] + "\x00" + os.Args[3])})
	}
	for lines := json.NewDecoder(os.Stdin); lines.More(); {
		var line struct {
			API     string
			Version int16
			Request json.RawMessage
		}
		must(0, lines.Decode(&line))
		request := requestNamed(line.API)
		must(0, json.Unmarshal(line.Request, request))
		request.SetVersion(line.Version)
		response := call(link, request)
		if versions, ok := response.(*kmsg.ApiVersionsResponse); ok {
			named := map[string][2]int16{}
			for _, api := range versions.ApiKeys {
				named[kmsg.NameForKey(api.ApiKey)] = [2]int16{api.MinVersion, api.MaxVersion}
			}
			must(0, json.NewEncoder(os.Stdout).Encode(named))
		} else {
			must(0, json.NewEncoder(os.Stdout).Encode(response))
		}
	}
}
