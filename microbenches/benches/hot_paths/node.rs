//! Requests through a whole node, over loopback: a produce, a fetch of what those left, and a transaction.

use chronik_client::Security;
use chronik_wire::batch::{Builder, Producer};
use chronik_wire::codec::Codec;
use criterion::{BenchmarkId, Criterion, Throughput};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, FetchRequest, FindCoordinatorRequest, InitProducerIdRequest,
    TransactionalId,
};

use crate::batches::{batch_of, payloads};
use crate::local_node::{LocalNode, produce_request, topic};

const FETCHED_BATCHES: usize = 256;

pub(crate) fn bench(criterion: &mut Criterion) {
    produce_and_fetch(criterion, "node", LocalNode::start(&[], &Security::default()));
}

pub(crate) fn produce_and_fetch(criterion: &mut Criterion, name: &str, mut node: LocalNode) {
    let (mut group, payloads) = (criterion.benchmark_group(name), payloads(256));
    let batch = batch_of(&payloads, Codec::None);
    let (batch_bytes, request) = (batch.len(), produce_request(batch, 1));
    (0..FETCHED_BATCHES).for_each(|_| node.produce(&request));

    // Before the writes below make retention take these records.
    let wanted = FetchPartition::default().with_partition_max_bytes(i32::MAX);
    let topics = vec![FetchTopic::default().with_topic(topic()).with_partitions(vec![wanted])];
    let fetch = FetchRequest::default().with_topics(topics);
    group.throughput(Throughput::Bytes((FETCHED_BATCHES * batch_bytes) as u64));
    group.bench_function("fetch", |b| {
        b.iter(|| {
            let response = node.call(&fetch);
            let records = response.responses[0].partitions[0].records.as_ref().unwrap();
            assert_eq!(records.len(), FETCHED_BATCHES * batch_bytes);
        })
    });

    group.throughput(Throughput::Elements(payloads.len() as u64));
    for (name, acks) in [("acks=1", 1), ("acks=all", -1)] {
        let request = request.clone().with_acks(acks);
        group.bench_function(BenchmarkId::new("produce", name), |b| b.iter(|| node.produce(&request)));
    }
    node.stop();
}

/// A whole one, of one message, without flushes: its partition is added, written to and marked.
pub(crate) fn transactions(criterion: &mut Criterion) {
    let mut node = LocalNode::start(&[("log.flush.before.ack", "false")], &Security::default());
    let id = TransactionalId("bench".into());
    let find = FindCoordinatorRequest::default().with_key_type(1).with_key(id.0.clone());
    node.insist(|node| (node.call_up_to(3, &find).error_code, ()));
    let init = InitProducerIdRequest::default().with_transactional_id(Some(id.clone()));
    let init = init.with_transaction_timeout_ms(60_000);
    let given = node.insist(|node| {
        let given = node.call(&init);
        (given.error_code, given)
    });
    let add = AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(id.clone())
        .with_v3_and_below_producer_id(given.producer_id)
        .with_v3_and_below_producer_epoch(given.producer_epoch)
        .with_v3_and_below_topics(vec![AddPartitionsToTxnTopic::default().with_name(topic()).with_partitions(vec![0])]);
    let end = EndTxnRequest::default()
        .with_transactional_id(id.clone())
        .with_producer_id(given.producer_id)
        .with_producer_epoch(given.producer_epoch);
    let mut builder = Builder::default();
    builder.set_transactional(true);
    builder.push(0, None, Some(&[0; 256]));
    let mut producer = Producer { id: given.producer_id.0, epoch: given.producer_epoch, base_sequence: 0 };

    let mut group = criterion.benchmark_group("transaction");
    group.throughput(Throughput::Elements(1));
    for (name, is_committed) in [("commit", true), ("abort", false)] {
        let end = end.clone().with_committed(is_committed);
        group.bench_function(name, |b| {
            b.iter(|| {
                node.insist(|node| {
                    let added = node.call_up_to(3, &add).results_by_topic_v3_and_below;
                    (added[0].results_by_partition[0].partition_error_code, ())
                });
                node.produce(&produce_request(builder.finish(producer), -1).with_transactional_id(Some(id.clone())));
                producer.base_sequence += 1;
                assert_eq!(node.call(&end).error_code, 0);
            })
        });
    }
    node.stop();
}
