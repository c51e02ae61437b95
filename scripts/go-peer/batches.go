// Counts records from the headers of their batches, without reading them.

package main

import (
	"encoding/binary"
	"log"
)

const (
	lengthAt    = 8
	lengthEnd   = 12
	magicAt     = 16
	countAt     = 57
	headerBytes = 61
)

type counters struct {
	Records int64 `json:"records"`
	Batches int64 `json:"batches"`
	Bytes   int64 `json:"bytes"`
}

// add counts the whole batches in data, and gives the length of what follows them.
func (c *counters) add(data []byte) int {
	for len(data) >= headerBytes {
		size := lengthEnd + int(binary.BigEndian.Uint32(data[lengthAt:]))
		if data[magicAt] != 2 || size < headerBytes {
			log.Fatalf("a batch has format %d and %d bytes, where format 2 is expected", data[magicAt], size)
		}
		if size > len(data) {
			break
		}
		c.Records += int64(binary.BigEndian.Uint32(data[countAt:]))
		c.Batches++
		c.Bytes += int64(size)
		data = data[size:]
	}
	return len(data)
}
