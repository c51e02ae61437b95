//! Looks at a cluster without the benchmark: through plain librdkafka, and over HTTP.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::harness::{DEADLINE, eventually};

const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) fn consumer(servers: &str, group: &str) -> BaseConsumer {
    let settings =
        [("bootstrap.servers", servers), ("group.id", group), ("enable.auto.commit", "false"), ("check.crcs", "true")];
    ClientConfig::from_iter(settings.map(|(name, value)| (name.to_owned(), value.to_owned()))).create().unwrap()
}

/// Without the cluster's own.
pub(crate) fn topics(servers: &str) -> Vec<String> {
    let metadata = consumer(servers, "look").fetch_metadata(None, DEADLINE).unwrap();
    metadata.topics().iter().map(|topic| topic.name().to_owned()).filter(|name| !name.starts_with("__")).collect()
}

fn partitions(client: &BaseConsumer, topic: &str) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in client.fetch_metadata(Some(topic), DEADLINE).unwrap().topics()[0].partitions() {
        list.add_partition_offset(topic, partition.id(), Offset::Beginning).unwrap();
    }
    list
}

/// The sums of the start offsets and of the end offsets.
pub(crate) fn offsets(servers: &str, topic: &str) -> (i64, i64) {
    let client = consumer(servers, "look");
    let list = partitions(&client, topic);
    let edges = (0..list.count() as i32)
        .map(|index| eventually("offsets", || client.fetch_watermarks(topic, index, PATIENCE).ok()));
    edges.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
}

pub(crate) fn committed(servers: &str, group: &str, topic: &str) -> i64 {
    let client = consumer(servers, group);
    let list = eventually("committed offsets", || client.committed_offsets(partitions(&client, topic), PATIENCE).ok());
    list.elements().iter().filter_map(|element| element.offset().to_raw()).filter(|offset| *offset > 0).sum()
}

/// The first `count` payloads that arrive.
pub(crate) fn payloads(servers: &str, topic: &str, count: usize) -> Vec<Vec<u8>> {
    let client = consumer(servers, "look");
    client.assign(&partitions(&client, topic)).unwrap();
    let next = |_| eventually("a record", || Some(client.poll(PATIENCE)?.unwrap().payload().unwrap().to_vec()));
    (0..count).map(next).collect()
}

/// All that a reader of committed records gets.
pub(crate) fn committed_records(servers: &str, topic: &str) -> Vec<OwnedMessage> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers).set("group.id", "look").set("enable.auto.commit", "false");
    let client: BaseConsumer =
        config.set("isolation.level", "read_committed").set("enable.partition.eof", "true").create().unwrap();
    let (list, mut ended, mut records) = (partitions(&client, topic), BTreeSet::new(), Vec::new());
    client.assign(&list).unwrap();
    while ended.len() < list.count() {
        match eventually("a record", || client.poll(PATIENCE)) {
            Err(KafkaError::PartitionEOF(partition)) => drop(ended.insert(partition)),
            other => records.push(other.unwrap().detach()),
        }
    }
    records
}

pub(crate) fn metric(address: &str, name: &str) -> Option<f64> {
    let (mut stream, mut text) = (TcpStream::connect(address).ok()?, String::new());
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut text)).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}
