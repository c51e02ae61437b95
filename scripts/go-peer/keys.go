// Reads a topic back, to tell where each key went.

package main

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
)

// locateKeys gives, for each key, the partition of each of its records.
func locateKeys(ctx context.Context, args []string) {
	client, partitions := connect(args[0], kgo.ConsumeTopics(args[1])), map[string][]int32{}
	for left := number(args[2]); left > 0; {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) {
			partitions[string(record.Key)] = append(partitions[string(record.Key)], record.Partition)
			left--
		})
	}
	answer(partitions)
}
