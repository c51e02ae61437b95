// Makes and removes topics, and asks a cluster what it holds.

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const pause = 10 * time.Millisecond

// eager is a client that notices a change at once, where the library would back off for 250 ms or more.
func eager(servers string, options ...kgo.Opt) *kgo.Client {
	backoff := kgo.RetryBackoffFn(func(int) time.Duration { return pause })
	return connect(servers, append(options, backoff, kgo.MetadataMinAge(pause))...)
}

func persist(ctx context.Context, attempt func() error) {
	for err := attempt(); err != nil; err = attempt() {
		if ctx.Err() != nil {
			log.Fatalf("gave up after %v: %v", timeout, err)
		}
		time.Sleep(pause)
	}
}

type holdings struct {
	// Below the high watermarks, and so on every replica that is in sync.
	Records   int64 `json:"records"`
	OutOfSync int   `json:"out_of_sync"`
	id        kadm.TopicID
	first     kadm.PartitionDetail
	firstEnd  int64
}

// inspect succeeds once the leader of each partition answers.
func inspect(ctx context.Context, client *kgo.Client, topic string) (held holdings) {
	admin := kadm.NewClient(client)
	persist(ctx, func() error {
		topics, err := admin.ListTopics(ctx, topic)
		if err = errors.Join(err, topics.Error()); err != nil {
			return err
		}
		ends, err := admin.ListEndOffsets(ctx, topic)
		if err = errors.Join(err, ends.Error()); err != nil {
			return err
		}
		partitions := topics[topic].Partitions
		if len(partitions) == 0 || len(ends[topic]) != len(partitions) {
			return fmt.Errorf("%d of %d partitions of %s answered", len(ends[topic]), len(partitions), topic)
		}
		held = holdings{id: topics[topic].ID, first: partitions[0], firstEnd: ends[topic][0].Offset}
		for index, partition := range partitions {
			held.Records += ends[topic][index].Offset
			held.OutOfSync += len(partition.Replicas) - len(partition.ISR)
		}
		return nil
	})
	return held
}

func create(ctx context.Context, args []string) {
	client, settings := eager(args[0]), map[string]*string{}
	for _, setting := range strings.Fields(args[4]) {
		name, value, _ := strings.Cut(setting, "=")
		settings[name] = &value
	}
	must(kadm.NewClient(client).CreateTopic(ctx, int32(number(args[2])), int16(number(args[3])), settings, args[1]))
	answer(inspect(ctx, client, args[1]))
}

func remove(ctx context.Context, args []string) {
	answer(must(kadm.NewClient(eager(args[0])).DeleteTopic(ctx, args[1])).Topic)
}

func describe(ctx context.Context, args []string) {
	answer(inspect(ctx, eager(args[0]), args[1]))
}

// sampleBatches counts a mebibyte from the middle of the first partition, away from a run's start and end.
func sampleBatches(ctx context.Context, args []string) {
	client := eager(args[0])
	held := inspect(ctx, client, args[1])
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = held.firstEnd/2, mebibyte
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{
		{Topic: args[1], TopicID: held.id, Partitions: []kmsg.FetchRequestTopicPartition{partition}},
	}
	fetched := must(request.RequestWith(ctx, client.Broker(int(held.first.Leader)))).Topics[0].Partitions[0]
	check(kerr.ErrorForCode(fetched.ErrorCode))
	var sample counters
	sample.add(fetched.RecordBatches)
	answer(sample)
}

// ready gives the time when it begins to wait, and the time when every node of a starting cluster has a first record.
func ready(ctx context.Context, args []string) {
	const topic = "ready"
	nodes := len(strings.Split(args[0], ","))
	client := eager(args[0], kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.AllISRAcks()), kgo.ProducerLinger(0))
	now := func() float64 { return float64(time.Now().UnixMicro()) / 1e6 }
	answer(now())
	persist(ctx, func() error {
		cluster, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client)
		if err == nil && len(cluster.Brokers) < nodes {
			return fmt.Errorf("%d of %d nodes have joined", len(cluster.Brokers), nodes)
		}
		return err
	})
	settings := map[string]*string{"min.insync.replicas": kadm.StringPtr(fmt.Sprint(nodes))}
	persist(ctx, func() error {
		_, err := kadm.NewClient(client).CreateTopic(ctx, 1, int16(nodes), settings, topic)
		if errors.Is(err, kerr.TopicAlreadyExists) {
			return nil
		}
		return err
	})
	// A producer that asks before the topic has a leader waits out a timer of the library's.
	inspect(ctx, client, topic)
	persist(ctx, func() error { return client.ProduceSync(ctx, &kgo.Record{Topic: topic}).FirstErr() })
	answer(now())
}
