// A broker that only counts and acknowledges, so that a generator is measured alone.

package main

import (
	"bufio"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"io"
	"log"
	"net"
	"os"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	nodeID          = 1
	maxRequestBytes = 128 * mebibyte
	maxApiVersions  = 4
)

var served = []kmsg.ApiVersionsResponseApiKey{
	{ApiKey: kmsg.Produce.Int16(), MinVersion: 0, MaxVersion: 11},
	// Never answered, but without them librdkafka falls back to the old message formats, and leaves out lz4.
	{ApiKey: kmsg.FindCoordinator.Int16(), MinVersion: 0, MaxVersion: 3},
	{ApiKey: kmsg.Fetch.Int16(), MinVersion: 4, MaxVersion: 12},
	{ApiKey: kmsg.Metadata.Int16(), MinVersion: 0, MaxVersion: 12},
	{ApiKey: kmsg.InitProducerID.Int16(), MinVersion: 0, MaxVersion: 4},
	{ApiKey: kmsg.ApiVersions.Int16(), MinVersion: 0, MaxVersion: maxApiVersions},
}

type endpoint struct {
	address    *net.TCPAddr
	partitions int
	mutex      sync.Mutex
	received   counters
	// Each TLS version and cipher that a connection has used.
	ciphers []string
}

func sink(_ context.Context, args []string) {
	runSink(must(net.Listen("tcp", "127.0.0.1:0")), number(args[0]))
}

func tlsSink(_ context.Context, args []string) {
	runSink(must(tls.Listen("tcp", "127.0.0.1:0", serving(args[1], args[2]))), number(args[0]))
}

// runSink gives its address, and then answers each line of its input: "ciphers" with those, and any other with its
// counts. It ends with that input.
func runSink(listener net.Listener, partitions int) {
	e := &endpoint{address: listener.Addr().(*net.TCPAddr), partitions: partitions, ciphers: []string{}}
	go func() {
		for {
			go e.serve(must(listener.Accept()))
		}
	}()
	answer(e.address.String())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		e.mutex.Lock()
		received, ciphers := e.received, slices.Clone(e.ciphers)
		e.mutex.Unlock()
		if lines.Text() == "ciphers" {
			answer(ciphers)
		} else {
			answer(received)
		}
	}
}

func (e *endpoint) noteCipher(name string) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if !slices.Contains(e.ciphers, name) {
		e.ciphers = append(e.ciphers, name)
	}
}

func (e *endpoint) serve(link net.Conn) {
	defer link.Close()
	if secured, isTLS := link.(*tls.Conn); isTLS {
		if err := secured.Handshake(); err != nil {
			log.Println("a handshake with the sink failed:", err)
			return
		}
		e.noteCipher(cipherName(secured.ConnectionState()))
	}
	// A large request goes past this small buffer, straight into the frame.
	reader := bufio.NewReader(link)
	var prefix [4]byte
	var frame, reply []byte
	for {
		if _, err := io.ReadFull(reader, prefix[:]); err != nil {
			return
		}
		size := int(binary.BigEndian.Uint32(prefix[:]))
		if size > maxRequestBytes {
			log.Fatalf("the sink was sent a request of %d bytes", size)
		}
		if size > len(frame) {
			frame = make([]byte, 2*size)
		}
		if _, err := io.ReadFull(reader, frame[:size]); err != nil {
			return
		}
		reply = e.respond(frame[:size], reply[:0])
		if _, err := link.Write(reply); err != nil {
			return
		}
	}
}

func (e *endpoint) respond(frame, reply []byte) []byte {
	header := kbin.Reader{Src: frame}
	key, version, correlation := header.Int16(), header.Int16(), header.Int32()
	header.NullableString()
	read := func(request kmsg.Request) {
		request.SetVersion(version)
		if request.IsFlexible() {
			kmsg.SkipTags(&header)
		}
		check(request.ReadFrom(header.Src))
	}
	var response kmsg.Response
	switch kmsg.Key(key) {
	case kmsg.ApiVersions:
		response = versions(version)
	case kmsg.Metadata:
		request := kmsg.NewPtrMetadataRequest()
		read(request)
		response = e.metadata(request)
	case kmsg.InitProducerID:
		response = &kmsg.InitProducerIDResponse{Version: version, ProducerID: 1}
	case kmsg.Produce:
		request := kmsg.NewPtrProduceRequest()
		read(request)
		response = e.acknowledge(request)
	default:
		log.Fatalf("the sink does not serve %s", kmsg.NameForKey(key))
	}
	reply = kbin.AppendInt32(append(reply, 0, 0, 0, 0), correlation)
	if response.IsFlexible() && kmsg.Key(key) != kmsg.ApiVersions {
		reply = append(reply, 0)
	}
	reply = response.AppendTo(reply)
	binary.BigEndian.PutUint32(reply, uint32(len(reply)-4))
	return reply
}

func versions(asked int16) kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	response.Version, response.ApiKeys = asked, served
	if asked > maxApiVersions {
		response.Version, response.ErrorCode = 0, kerr.UnsupportedVersion.Code
	}
	return response
}

func (e *endpoint) metadata(request *kmsg.MetadataRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.MetadataResponse)
	response.ClusterID, response.ControllerID = kmsg.StringPtr("sink"), nodeID
	response.Brokers = []kmsg.MetadataResponseBroker{
		{NodeID: nodeID, Host: e.address.IP.String(), Port: int32(e.address.Port)},
	}
	only := []int32{nodeID}
	for _, asked := range request.Topics {
		topic := kmsg.NewMetadataResponseTopic()
		topic.Topic, topic.TopicID = asked.Topic, asked.TopicID
		if asked.Topic != nil {
			digest := sha256.Sum256([]byte(*asked.Topic))
			copy(topic.TopicID[:], digest[:])
		}
		for index := range int32(e.partitions) {
			partition := kmsg.MetadataResponseTopicPartition{Partition: index, Leader: nodeID, Replicas: only, ISR: only}
			topic.Partitions = append(topic.Partitions, partition)
		}
		response.Topics = append(response.Topics, topic)
	}
	return response
}

func (e *endpoint) acknowledge(request *kmsg.ProduceRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ProduceResponse)
	e.mutex.Lock()
	defer e.mutex.Unlock()
	for _, sent := range request.Topics {
		topic := kmsg.ProduceResponseTopic{Topic: sent.Topic}
		for _, data := range sent.Partitions {
			partition := kmsg.NewProduceResponseTopicPartition()
			partition.Partition, partition.BaseOffset = data.Partition, e.received.Records
			if rest := e.received.add(data.Records); rest > 0 {
				log.Fatalf("the sink was sent %d bytes that are no whole batch", rest)
			}
			topic.Partitions = append(topic.Partitions, partition)
		}
		response.Topics = append(response.Topics, topic)
	}
	return response
}
