// franz-go as a contestant, doing the least that the library allows: records are reused, and nothing is timed.

package main

import (
	"context"
	"crypto/rand"
	"log"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// More than the race's messages in flight can fill, so that those are the only bound.
const requestsInFlight = 100

func produce(ctx context.Context, args []string) {
	produceWith(ctx, args)
}

func tlsProduce(ctx context.Context, args []string) {
	produceWith(ctx, args, kgo.DialTLSConfig(trusting(args[6])))
}

// produceWith sends until it is ended, or until a message fails.
func produceWith(ctx context.Context, args []string, transport ...kgo.Opt) {
	client := connect(args[0], append(transport,
		kgo.DefaultProduceTopic(args[1]),
		kgo.MaxBufferedRecords(number(args[3])),
		kgo.ProducerBatchMaxBytes(int32(number(args[4]))),
		kgo.ProducerLinger(time.Duration(number(args[5]))*time.Millisecond),
		kgo.RequiredAcks(kgo.LeaderAck()),
		kgo.DisableIdempotentWrite(),
		kgo.MaxProduceRequestsInflightPerBroker(requestsInFlight),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	)...)
	payload := make([]byte, number(args[2]))
	must(rand.Read(payload))
	spare := sync.Pool{New: func() any { return &kgo.Record{Value: payload} }}
	done := func(record *kgo.Record, err error) {
		check(err)
		spare.Put(record)
	}
	// A context that can end would cost the library a look at it for each record.
	context.AfterFunc(ctx, func() { log.Fatal("nothing ended the producer") })
	for {
		client.Produce(context.Background(), spare.Get().(*kgo.Record), done)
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
