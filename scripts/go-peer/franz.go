// franz-go as a contestant, doing the least that the library allows: records are reused, and nothing is timed.

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"log"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// load is the Load of scripts/racing/producers.py.
type load struct {
	Servers    string
	Topic      string
	Size       int
	InFlight   int   `json:"in_flight"`
	BatchBytes int32 `json:"batch_bytes"`
	LingerMs   int   `json:"linger_ms"`
	Acks       string
	Codec      string
	// With keys, the producer is idempotent too.
	HasKeys bool `json:"has_keys"`
	// A file of payloads, one on each line.
	Events string
	Rate   int
	CaFile string `json:"ca_file"`
	// Without keys, how many partitions get messages in turn.
	Spread int32
}

const (
	// More than the race's messages in flight can fill, so that those are the only bound.
	requestsInFlight = 100
	keyCount         = 10_000
)

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

func readLoad(text string) (wanted load) {
	check(json.Unmarshal([]byte(text), &wanted))
	return wanted
}

func (l load) producer() *kgo.Client {
	// The library never lets a record exceed the size of a batch.
	batchBytes := max(l.BatchBytes, int32(l.Size+1024))
	options := []kgo.Opt{
		kgo.DefaultProduceTopic(l.Topic),
		kgo.MaxBufferedRecords(l.InFlight),
		kgo.ProducerBatchMaxBytes(batchBytes),
		kgo.ProducerLinger(time.Duration(l.LingerMs) * time.Millisecond),
		kgo.ProducerBatchCompression(codecs[l.Codec]),
	}
	if !l.HasKeys {
		options = append(options,
			kgo.DisableIdempotentWrite(),
			kgo.MaxProduceRequestsInflightPerBroker(requestsInFlight),
			kgo.RecordPartitioner(kgo.ManualPartitioner()),
		)
	}
	if l.Acks == "1" {
		options = append(options, kgo.RequiredAcks(kgo.LeaderAck()))
	}
	if l.CaFile != "" {
		options = append(options, kgo.DialTLSConfig(trusting(l.CaFile)))
	}
	return connect(l.Servers, options...)
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	must(rand.Read(data))
	return data
}

func (l load) payloads() [][]byte {
	if l.Events == "" {
		return [][]byte{randomBytes(l.Size)}
	}
	return bytes.Split(bytes.TrimSpace(must(os.ReadFile(l.Events))), []byte("\n"))
}

func (l load) keys() [][]byte {
	if !l.HasKeys {
		return [][]byte{nil}
	}
	keys := make([][]byte, keyCount)
	for index := range keys {
		keys[index] = hex.AppendEncode(nil, randomBytes(8))
	}
	return keys
}

// turns gives each item in turn, round and round.
type turns struct {
	items [][]byte
	at    int
}

func (t *turns) next() []byte {
	if t.at++; t.at >= len(t.items) {
		t.at = 0
	}
	return t.items[t.at]
}

// produce sends until it is ended, or until a message fails.
func produce(ctx context.Context, args []string) {
	wanted := readLoad(args[0])
	client, keys, payloads := wanted.producer(), turns{items: wanted.keys()}, turns{items: wanted.payloads()}
	spare := sync.Pool{New: func() any { return &kgo.Record{} }}
	done := func(record *kgo.Record, err error) {
		check(err)
		spare.Put(record)
	}
	// A context that can end would cost the library a look at it for each record.
	context.AfterFunc(ctx, func() { log.Fatal("nothing ended the producer") })
	for sent, began := 0, time.Now(); ; sent++ {
		if wanted.Rate > 0 {
			time.Sleep(time.Duration(sent)*time.Second/time.Duration(wanted.Rate) - time.Since(began))
		}
		record := spare.Get().(*kgo.Record)
		record.Key, record.Value = keys.next(), payloads.next()
		if wanted.Spread > 1 {
			record.Partition = int32(sent % int(wanted.Spread))
		}
		client.Produce(context.Background(), record, done)
	}
}

// recordSlices lets the library decode each batch into the records of an earlier one.
type recordSlices chan []kgo.Record

func (spare recordSlices) GetRecords(count int) []kgo.Record {
	select {
	case records := <-spare:
		if cap(records) >= count {
			return records[:count]
		}
	default:
	}
	return make([]kgo.Record, count)
}

func (spare recordSlices) PutRecords(records []kgo.Record) {
	select {
	case spare <- records:
	default:
	}
}

func consume(ctx context.Context, args []string) {
	client := connect(args[0],
		kgo.ConsumeTopics(args[1]),
		kgo.FetchMaxPartitionBytes(int32(number(args[3]))),
		// librdkafka does not check them either.
		kgo.DisableFetchCRCValidation(),
		kgo.WithPools(make(recordSlices, 16)),
	)
	var records, bytes int
	for wanted := number(args[2]); records < wanted; {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) {
			records++
			bytes += len(record.Value)
			record.Recycle()
		})
	}
	answer(map[string]int{"records": records, "bytes": bytes})
}
