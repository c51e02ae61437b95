// One of the broker's test clients, on franz-go. scripts/clients/test_clients.py describes what they all do.
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func decode(field string) []byte {
	if field == "null" {
		return nil
	}
	return append([]byte{}, must(hex.DecodeString(field))...)
}

func encode(field []byte) string {
	if field == nil {
		return "null"
	}
	return hex.EncodeToString(field)
}

func withTarget(options ...kgo.Opt) []kgo.Opt {
	if os.Getenv("GROUP_PROTOCOL") == "consumer" && len(os.Args) > 4 {
		options = append(options, kgo.ServerSideBalancer())
	}
	if user := os.Getenv("SCRAM_USER"); user != "" {
		authorities := x509.NewCertPool()
		authorities.AppendCertsFromPEM(must(os.ReadFile(os.Getenv("AUTHORITY_FILE"))))
		login := scram.Auth{User: user, Pass: os.Getenv("SCRAM_PASSWORD")}.AsSha512Mechanism()
		options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: authorities}), kgo.SASL(login))
	}
	return append(options, kgo.SeedBrokers(strings.Split(os.Args[2], ",")...))
}

func connect(options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(withTarget(options...)...))
}

// copyRecords runs one session, until it fails or the program is told to end.
func copyRecords(ctx context.Context, topic, group string) error {
	session := must(kgo.NewGroupTransactSession(withTarget(
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.TransactionalID(group),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.SessionTimeout(6*time.Second), kgo.HeartbeatInterval(time.Second),
	)...))
	defer session.Close()
	// This ends the transaction that an earlier session left open, whose offsets would keep the group waiting.
	if _, _, err := session.Client().ProducerID(ctx); err != nil {
		return err
	}
	for number := 1; ctx.Err() == nil; {
		records := session.PollRecords(ctx, 20).Records()
		if len(records) == 0 {
			continue
		}
		if err := session.Begin(); err != nil {
			return err
		}
		var copies []*kgo.Record
		for _, one := range records {
			copies = append(copies, &kgo.Record{Topic: topic + "-out", Key: one.Key, Value: one.Value, Headers: one.Headers})
		}
		isWritten := session.ProduceSync(ctx, copies...).FirstErr() == nil
		if strconv.Itoa(number) == os.Getenv("STALL_AT") {
			fmt.Println("open")
			<-ctx.Done()
		}
		isCommitted, err := session.End(ctx, kgo.TransactionEndTry(isWritten))
		if err != nil {
			return err
		}
		if isCommitted {
			fmt.Println("committed")
		}
		number++
	}
	return nil
}

// transform starts a new session when franz-go gives one up because a node is gone. It does that on Apache Kafka too,
// for instance when it asks the dead node for the coordinator twice in a row. An error code from a broker stays fatal.
func transform(ctx context.Context, topic, group string) {
	const sessions = 5
	for number := 1; ; number++ {
		err := copyRecords(ctx, topic, group)
		if err == nil {
			return
		}
		if _, isRefusal := errors.AsType[*kerr.Error](err); isRefusal || number == sessions {
			log.Fatal(err)
		}
		log.Print(err)
	}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	job, topic := os.Args[1], os.Args[3]
	switch job {
	case "create":
		must(kadm.NewClient(connect()).CreateTopic(ctx, 4, 3, nil, topic))
	case "delete":
		must(kadm.NewClient(connect()).DeleteTopic(ctx, topic))
	case "produce":
		client := connect()
		var records []*kgo.Record
		lines := bufio.NewScanner(os.Stdin)
		for lines.Scan() {
			fields := strings.Split(lines.Text(), ":")
			headers := []kgo.RecordHeader{{Key: "h", Value: decode(fields[2])}}
			records = append(records, &kgo.Record{Topic: topic, Key: decode(fields[0]), Value: decode(fields[1]), Headers: headers})
		}
		must(0, client.ProduceSync(ctx, records...).FirstErr())
	case "transform":
		transform(ctx, topic, os.Args[4])
	case "consume":
		assigned := kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, added map[string][]int32) {
			if len(added[topic]) > 0 {
				fmt.Println("assigned")
			}
		})
		client := connect(kgo.ConsumerGroup(os.Args[4]), kgo.ConsumeTopics(topic), assigned)
		defer client.Close()
		for ctx.Err() == nil {
			client.PollFetches(ctx).EachRecord(func(record *kgo.Record) {
				fmt.Printf("%s:%s:%s\n", encode(record.Key), encode(record.Value), encode(record.Headers[0].Value))
			})
			if err := client.CommitUncommittedOffsets(context.Background()); err != nil {
				log.Print(err)
			}
		}
	}
}
