//! An endpoint whose behaviour is known exactly. It serves ApiVersions, Metadata, InitProducerId and Produce, advertises
//! Fetch v4 without serving it, and keeps count of what arrives.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use bytes::BytesMut;
use chronik_wire::batch;
use chronik_wire::codec::Codec;
use chronik_wire::frame::Header;
use chronik_wire::produce::{self, Outcome, Topic};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, BrokerId, InitProducerIdResponse, ListOffsetsRequest, ListOffsetsResponse,
    MetadataRequest, MetadataResponse,
};
use parking_lot::{Mutex, MutexGuard};

const PARTITIONS: i32 = 2;
const SERVED: [(ApiKey, i16, i16); 5] = [
    (ApiKey::Produce, 0, 7),
    (ApiKey::Fetch, 4, 4),
    (ApiKey::Metadata, 0, 8),
    (ApiKey::ApiVersions, 0, 3),
    (ApiKey::InitProducerId, 0, 1),
];

#[derive(Clone, Default)]
pub(crate) struct Script {
    /// Also advertises what librdkafka wants to see before it sends lz4 or zstd.
    pub(crate) invites_every_codec: bool,
    /// Before each acknowledgement.
    pub(crate) delay: Duration,
    /// As in Apache Kafka, a connection's requests are served one at a time. Each produce request takes this long,
    /// and that long for each 1,000 bytes, from when the one before it was answered.
    pub(crate) turn: Duration,
    pub(crate) turn_per_kb: Duration,
    /// 0 is two.
    pub(crate) partitions: i32,
    /// Nothing is acknowledged during this time after the first record.
    pub(crate) stall: std::ops::Range<Duration>,
    /// An error code for the produce requests with these numbers.
    pub(crate) error: Option<(std::ops::Range<u64>, i16)>,
    pub(crate) throttle_ms: i32,
    /// Sent in place of the answer to the first produce request.
    pub(crate) garbage: Option<&'static [u8]>,
    pub(crate) advertised_port: Option<u16>,
    /// It serves ListOffsets too, which counts what it was sent as partition 0's, or tells of empty logs.
    pub(crate) stores: Option<bool>,
    /// It plays this many brokers, each of which leads some partitions and follows others. 0 is one.
    pub(crate) brokers: i32,
}

#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) records: u64,
    pub(crate) value_bytes: u64,
    pub(crate) codecs: Vec<Codec>,
    pub(crate) batch_bytes: Vec<usize>,
    pub(crate) keys: BTreeSet<Option<Vec<u8>>>,
    pub(crate) key_counts: BTreeMap<Vec<u8>, u64>,
    /// Of each produce request: when it came, and its records.
    pub(crate) arrivals: Vec<(SystemTime, u64)>,
    pub(crate) most_unacknowledged: u64,
    pub(crate) producing_connections: BTreeSet<u16>,
    pub(crate) unserved: Vec<ApiKey>,
    /// ApiVersions with the correlation id 0, which no other request has.
    pub(crate) pings: u64,
    pub(crate) list_offsets: u64,
    /// How long each acknowledged record was really held, in microseconds.
    pub(crate) holds_us: Vec<u64>,
    /// These are of produce requests.
    pub(crate) requests: u64,
    pub(crate) request_bytes: u64,
    pub(crate) response_bytes: u64,
    pub(crate) most_requests_in_flight: u64,
    pub(crate) batch_partitions: Vec<i32>,
    pub(crate) most_batch_records: usize,
    /// Of all batches, before compression.
    pub(crate) plain_bytes: usize,
    answered: u64,
    first_record: Option<Instant>,
}

pub(crate) struct StandIn {
    pub(crate) address: String,
    seen: Arc<Mutex<Seen>>,
}

/// A frame with its length in front.
pub(crate) fn read_frame(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut frame = vec![0; 4];
    stream.read_exact(&mut frame).ok()?;
    frame.resize(4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize, 0);
    stream.read_exact(&mut frame[4..]).ok().map(|()| frame)
}

/// The same answer for each partition of a produce request.
pub(crate) fn acknowledgement(header: Header, topic: &Topic<BytesMut>, error_code: i16, base_offset: i64) -> Vec<u8> {
    let (mut out, outcome) =
        (Vec::new(), Outcome { error_code, base_offset, log_append_time_ms: -1, log_start_offset: 0 });
    // In another order than the request's, as Kafka may.
    let partitions = topic.partitions.iter().rev().map(|(index, _)| (*index, outcome)).collect();
    produce::respond(&mut out, header, &[Topic { name: topic.name.clone(), partitions }]);
    out
}

impl StandIn {
    pub(crate) fn start(script: Script) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, seen) = (listener.local_addr().unwrap(), Arc::default());
        let shared = Arc::clone(&seen);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (script, seen) = (script.clone(), Arc::clone(&shared));
                thread::spawn(move || serve(stream, &script, &seen));
            }
        });
        Self { address: address.to_string(), seen }
    }

    pub(crate) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock()
    }
}

struct Answer {
    frame: Vec<u8>,
    records: u64,
    arrived: Instant,
    due: Instant,
    /// Only for a produce request.
    turn: Option<Duration>,
}

fn serve(mut stream: TcpStream, script: &Script, seen: &Arc<Mutex<Seen>>) {
    stream.set_nodelay(true).unwrap();
    let (port, peer) = (stream.local_addr().unwrap().port(), stream.peer_addr().map_or(0, |peer| peer.port()));
    let ((answers, waiting), mut writer, shared) =
        (mpsc::channel::<Answer>(), stream.try_clone().unwrap(), Arc::clone(seen));
    thread::spawn(move || {
        for Answer { frame, records, arrived, due, turn } in waiting {
            thread::sleep(due.saturating_duration_since(Instant::now()) + turn.unwrap_or_default());
            shared.lock().answered += u64::from(turn.is_some());
            shared.lock().holds_us.extend((0..records).map(|_| arrived.elapsed().as_micros() as u64));
            let _ = writer.write_all(&frame);
        }
    });
    while let Some(frame) = read_frame(&mut stream) {
        let (arrived, mut body) = (Instant::now(), BytesMut::from(&frame[4..]));
        let header = Header::read(&mut body).unwrap();
        let mut answer = Answer { frame: Vec::new(), records: 0, arrived, due: arrived, turn: None };
        match header.api {
            ApiKey::ApiVersions => {
                seen.lock().pings += u64::from(header.correlation_id == 0);
                versions(header, script, &mut answer.frame);
            }
            ApiKey::ListOffsets if script.stores.is_some() => {
                ends(header, body, script, &mut seen.lock(), &mut answer.frame)
            }
            ApiKey::Metadata => metadata(header, body, script, port, &mut answer.frame),
            ApiKey::InitProducerId => header
                .respond(&mut answer.frame, &InitProducerIdResponse::default().with_producer_id(1.into()))
                .unwrap(),
            ApiKey::Produce => {
                let mut seen = seen.lock();
                seen.producing_connections.insert(peer);
                take_records(header, body, script, &mut seen, &mut answer);
                seen.request_bytes += frame.len() as u64;
                seen.response_bytes += answer.frame.len() as u64;
                seen.most_requests_in_flight = seen.most_requests_in_flight.max(seen.requests - seen.answered);
                answer.turn = Some(script.turn + script.turn_per_kb * frame.len() as u32 / 1000);
            }
            other => return seen.lock().unserved.push(other),
        }
        let _ = answers.send(answer);
    }
}

fn versions(header: Header, script: &Script, out: &mut Vec<u8>) {
    let api = |(api, least, most)| {
        ApiVersion::default().with_api_key(api as i16).with_min_version(least).with_max_version(most)
    };
    let mut served = SERVED.to_vec();
    if script.invites_every_codec {
        served.splice(1..2, [(ApiKey::Fetch, 4, 10), (ApiKey::FindCoordinator, 0, 0)]);
    }
    served.extend(script.stores.map(|_| (ApiKey::ListOffsets, 1, 5)));
    header.respond(out, &ApiVersionsResponse::default().with_api_keys(served.into_iter().map(api).collect())).unwrap();
}

fn ends(header: Header, body: BytesMut, script: &Script, seen: &mut Seen, out: &mut Vec<u8>) {
    let request: ListOffsetsRequest = chronik_wire::decode(&mut body.freeze(), header.version).unwrap();
    seen.list_offsets += 1;
    let end = |index| if index == 0 && script.stores == Some(true) { seen.records as i64 } else { 0 };
    let partition = |index| ListOffsetsPartitionResponse::default().with_partition_index(index).with_offset(end(index));
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|one| partition(one.partition_index)).collect();
        ListOffsetsTopicResponse::default().with_name(topic.name).with_partitions(partitions)
    });
    header.respond(out, &ListOffsetsResponse::default().with_topics(topics.collect())).unwrap();
}

fn metadata(header: Header, body: BytesMut, script: &Script, port: u16, out: &mut Vec<u8>) {
    let (port, partitions) = (script.advertised_port.unwrap_or(port), script.partitions.max(PARTITIONS));
    let request: MetadataRequest = chronik_wire::decode(&mut body.freeze(), header.version).unwrap();
    let (me, count) = (BrokerId(7), script.brokers.max(1));
    let partition = |index: i32| {
        let stride = 1 + index / count % (count / 2).max(1);
        let replicas: Vec<_> = (0..count.min(3)).map(|step| BrokerId(me.0 + (index + step * stride) % count)).collect();
        let partition = MetadataResponsePartition::default().with_partition_index(index).with_leader_id(replicas[0]);
        partition.with_replica_nodes(replicas.clone()).with_isr_nodes(replicas)
    };
    let topics = request.topics.into_iter().flatten();
    let topics = topics.map(|topic| {
        MetadataResponseTopic::default().with_name(topic.name).with_partitions((0..partitions).map(partition).collect())
    });
    let broker = MetadataResponseBroker::default().with_host("127.0.0.1".into()).with_port(port.into());
    let brokers = (0..count).map(|number| broker.clone().with_node_id(BrokerId(me.0 + number))).collect();
    let response =
        MetadataResponse::default().with_brokers(brokers).with_controller_id(me).with_topics(topics.collect());
    header.respond(out, &response).unwrap();
}

fn take_records(header: Header, body: BytesMut, script: &Script, seen: &mut Seen, answer: &mut Answer) {
    let request = produce::Request::read(body, header.version).unwrap();
    let (topic, number, first_offset) = (&request.topics[0], seen.requests, seen.records);
    let error = script.error.clone().filter(|(numbers, _)| numbers.contains(&number)).map(|(_, code)| code);
    let batches = topic.partitions.iter().flat_map(|(_, records)| batch::split(records));
    for batch in batches.map(Result::unwrap).filter(|_| error.is_none()) {
        seen.batch_bytes.push(batch.header.size_bytes);
        batch.check(usize::MAX).unwrap();
        seen.plain_bytes += batch.open(usize::MAX).unwrap().plain_bytes();
        seen.most_batch_records = seen.most_batch_records.max(batch.header.record_count());
        answer.records += batch.header.last_offset_delta as u64 + 1;
        seen.codecs.extend(batch.header.codec());
        for record in batch.open(usize::MAX).unwrap().records() {
            seen.value_bytes += record.value.unwrap().len() as u64;
            *seen.key_counts.entry(record.key.unwrap_or_default().to_vec()).or_default() += 1;
            seen.keys.insert(record.key.map(<[u8]>::to_vec));
        }
    }
    seen.batch_partitions.extend(topic.partitions.iter().map(|(partition, _)| *partition));
    seen.requests += 1;
    seen.arrivals.push((SystemTime::now() - answer.arrived.elapsed(), answer.records));
    seen.records += answer.records;
    seen.most_unacknowledged = seen.most_unacknowledged.max(seen.records - seen.holds_us.len() as u64);
    let first = *seen.first_record.get_or_insert(answer.arrived);
    let is_stalled = script.stall.contains(&answer.arrived.saturating_duration_since(first));
    answer.due = if is_stalled { first + script.stall.end } else { answer.arrived + script.delay };
    if request.acks != 0 {
        answer.frame = acknowledgement(header, topic, error.unwrap_or(0), first_offset as i64);
        *answer.frame.last_chunk_mut().unwrap() = script.throttle_ms.to_be_bytes();
    }
    if let Some(garbage) = script.garbage.filter(|_| number == 0) {
        answer.frame = garbage.to_vec();
    }
}
