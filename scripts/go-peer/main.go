// The parts of the race that need a Kafka library or a fast socket. The first argument names the job, and each
// answer is a line of JSON.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	mebibyte = 1 << 20
	timeout  = 100 * time.Second
)

var jobs = map[string]struct {
	usage string
	run   func(ctx context.Context, args []string)
}{
	"sink":       {"PARTITIONS", sink},
	"tls-sink":   {"PARTITIONS CERTIFICATE_FILE KEY_FILE", tlsSink},
	"round-trip": {"LOAD_AS_JSON", roundTrip},
	"loopback":   {"MILLISECONDS", loopback},
	"produce":    {"LOAD_AS_JSON", produce},
	"consume":    {"SERVERS TOPIC COUNT FETCH_BYTES", consume},
	"create":     {"SERVERS TOPIC PARTITIONS REPLICAS SETTINGS", create},
	"delete":     {"SERVERS TOPIC", remove},
	"describe":   {"SERVERS TOPIC", describe},
	"batches":    {"SERVERS TOPIC", sampleBatches},
	"keys":       {"SERVERS TOPIC COUNT", locateKeys},
	"ready":      {"SERVERS", ready},
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func number(text string) int {
	return must(strconv.Atoi(text))
}

func answer(value any) {
	check(json.NewEncoder(os.Stdout).Encode(value))
}

func connect(servers string, options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options, kgo.SeedBrokers(strings.Split(servers, ",")...))...))
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 || jobs[os.Args[1]].run == nil {
		for name, job := range jobs {
			log.Println("usage: go-peer", name, job.usage)
		}
		os.Exit(2)
	}
	job, args := jobs[os.Args[1]], os.Args[2:]
	if len(args) != len(strings.Fields(job.usage)) {
		log.Fatalln("usage: go-peer", os.Args[1], job.usage)
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	job.run(ctx, args)
}
