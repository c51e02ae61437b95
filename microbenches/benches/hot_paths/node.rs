//! One request through a whole node, over loopback: a produce, and a fetch of what those left.

use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use chronik_broker::config::Config;
use chronik_wire::client::Connection;
use chronik_wire::codec::Codec;
use criterion::{BenchmarkId, Criterion, Throughput};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{CreateTopicsRequest, FetchRequest, ProduceRequest, TopicName};
use tokio::time::timeout;

use crate::batches::{batch_of, payloads};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const FETCHED_BATCHES: usize = 256;

/// The node listens at once, and answers when it has founded its cluster.
async fn connect_and_create(address: &str, topic: &TopicName) -> Connection {
    let mut connection = loop {
        match Connection::open(address).await {
            Ok(connection) => break connection,
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    };
    let new = CreatableTopic::default().with_name(topic.clone()).with_num_partitions(1).with_replication_factor(1);
    let request = CreateTopicsRequest::default().with_topics(vec![new]).with_timeout_ms(30_000);
    assert_eq!(connection.call(&request).await.unwrap().topics[0].error_code, 0);
    connection
}

pub(crate) fn bench(criterion: &mut Criterion) {
    let (mut group, folder) = (criterion.benchmark_group("node"), crate::storage::folder());
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let settings = [
        ("listeners", address.as_str()),
        ("log.dirs", folder.path().to_str().unwrap()),
        ("log.dir.max.bytes", "268435456"),
        // The batches' timestamps are fixed, and would expire during the fetches.
        ("log.retention.ms", "-1"),
    ];
    let config = Config::new(&settings.map(|(name, value)| (name.to_owned(), value.to_owned()))).unwrap();
    let (stop, stopping) = tokio::sync::oneshot::channel();
    let node = thread::spawn(|| chronik_broker::run(config, stopping));

    let (runtime, topic) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(), TopicName("t".into()));
    let mut connection =
        runtime.block_on(async { timeout(REQUEST_TIMEOUT, connect_and_create(&address, &topic)).await }).unwrap();
    let payloads = payloads(256);
    let batch = batch_of(&payloads, Codec::None);
    let (batch_bytes, partition) = (batch.len(), PartitionProduceData::default().with_records(Some(batch.into())));
    let data = TopicProduceData::default().with_name(topic.clone()).with_partition_data(vec![partition]);
    let mut call = |request: &ProduceRequest| {
        let response =
            runtime.block_on(async { timeout(REQUEST_TIMEOUT, connection.call(request)).await }).unwrap().unwrap();
        assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
    };
    let request = ProduceRequest::default().with_acks(1).with_timeout_ms(30_000).with_topic_data(vec![data]);
    (0..FETCHED_BATCHES).for_each(|_| call(&request));

    // Before the writes below make retention take these records.
    let wanted = FetchPartition::default().with_partition_max_bytes(i32::MAX);
    let topics = vec![FetchTopic::default().with_topic(topic).with_partitions(vec![wanted])];
    let fetch = FetchRequest::default().with_topics(topics);
    let mut reader = runtime.block_on(Connection::open(&address)).unwrap();
    group.throughput(Throughput::Bytes((FETCHED_BATCHES * batch_bytes) as u64));
    group.bench_function("fetch", |b| {
        b.iter(|| {
            let response =
                runtime.block_on(async { timeout(REQUEST_TIMEOUT, reader.call(&fetch)).await }).unwrap().unwrap();
            let records = response.responses[0].partitions[0].records.as_ref().unwrap();
            assert_eq!(records.len(), FETCHED_BATCHES * batch_bytes);
        })
    });

    group.throughput(Throughput::Elements(payloads.len() as u64));
    for (name, acks) in [("acks=1", 1), ("acks=all", -1)] {
        let request = request.clone().with_acks(acks);
        group.bench_function(BenchmarkId::new("produce", name), |b| b.iter(|| call(&request)));
    }
    stop.send(()).unwrap();
    node.join().unwrap().unwrap();
}
