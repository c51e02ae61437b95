//! Kafka requests, one at a time, with nothing between the test and the socket.

use std::io::Write;
use std::net::TcpStream;

use bytes::Bytes;
use chronik_wire::batch::{self, Builder, Producer};
use chronik_wire::{decode, frame};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};

use crate::harness::DEADLINE;
use crate::stand_in::read_frame;

pub(crate) fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

/// Each record is a timestamp, a key and a value.
pub(crate) fn batch_of(records: &[(i64, Option<&str>, &str)]) -> Vec<u8> {
    let mut builder = Builder::default();
    for (timestamp, key, value) in records {
        builder.push(*timestamp, key.map(str::as_bytes), Some(value.as_bytes()));
    }
    builder.finish(Producer::NONE)
}

/// All of its requests are about partition 0 of topic `t`.
pub(crate) struct Client(pub(crate) TcpStream);

pub(crate) fn topic() -> TopicName {
    TopicName(text("t"))
}

pub(crate) fn fetch_request(offset: i64, wait_ms: i32) -> FetchRequest {
    let partition = FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(1 << 20);
    let topics = vec![FetchTopic::default().with_topic(topic()).with_partitions(vec![partition])];
    FetchRequest::default().with_max_wait_ms(wait_ms).with_min_bytes(1).with_topics(topics)
}

/// As an operator sends it.
pub(crate) fn abort_marker(producer: ProducerId, epoch: i16) -> WriteTxnMarkersRequest {
    use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
    let topics = vec![WritableTxnMarkerTopic::default().with_name(topic()).with_partition_indexes(vec![0])];
    let marker = WritableTxnMarker::default().with_producer_id(producer).with_producer_epoch(epoch);
    WriteTxnMarkersRequest::default().with_markers(vec![marker.with_coordinator_epoch(-1).with_topics(topics)])
}

impl Client {
    pub(crate) fn to(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        Self(stream)
    }

    pub(crate) fn send_raw(&mut self, key: i16, version: i16, header_version: i16, body: &[u8]) {
        let header = RequestHeader::default()
            .with_request_api_key(key)
            .with_request_api_version(version)
            .with_correlation_id(key.into());
        let mut out = Vec::new();
        frame::write(&mut out, |out| header.encode(out, header_version).map(|()| out.extend(body))).unwrap();
        let _ = self.0.write_all(&out);
    }

    pub(crate) fn send<R: Request>(&mut self, version: i16, request: &R) {
        let mut body = Vec::new();
        request.encode(&mut body, version).unwrap();
        self.send_raw(R::KEY, version, R::header_version(version), &body);
    }

    /// `None` if the broker closed the connection.
    pub(crate) fn receive<R: Request>(&mut self, version: i16) -> Option<R::Response> {
        let mut frame = Bytes::from(read_frame(&mut self.0)?).slice(4..);
        let header: ResponseHeader = decode(&mut frame, R::Response::header_version(version)).unwrap();
        let response = decode(&mut frame, version).unwrap();
        assert_eq!((header.correlation_id, frame.len()), (R::KEY.into(), 0));
        Some(response)
    }

    #[track_caller]
    pub(crate) fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive::<R>(version).unwrap_or_else(|| panic!("API {} version {version} was not answered", R::KEY))
    }

    /// With PLAIN. It does not wait for the answers.
    pub(crate) fn send_login(&mut self, user: &str, password: &str) {
        self.send(1, &SaslHandshakeRequest::default().with_mechanism(text("PLAIN")));
        self.send(2, &SaslAuthenticateRequest::default().with_auth_bytes(format!("\0{user}\0{password}").into()));
    }

    /// The error code of the login that was sent.
    pub(crate) fn receive_login(&mut self) -> i16 {
        assert_eq!(self.receive::<SaslHandshakeRequest>(1).unwrap().error_code, 0);
        self.receive::<SaslAuthenticateRequest>(2).unwrap().error_code
    }

    pub(crate) fn is_served(&mut self) -> bool {
        self.send(0, &ApiVersionsRequest::default());
        self.receive::<ApiVersionsRequest>(0).is_some()
    }

    pub(crate) fn create(&mut self, replicas: i16, configs: &[(&str, &str)]) -> i16 {
        let configs = configs
            .iter()
            .map(|(name, value)| CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value))));
        let new = CreatableTopic::default().with_name(topic()).with_num_partitions(1).with_replication_factor(replicas);
        let request = CreateTopicsRequest::default()
            .with_timeout_ms(30_000)
            .with_topics(vec![new.with_configs(configs.collect())]);
        self.call(5, &request).topics[0].error_code
    }

    /// With `acks=all`.
    pub(crate) fn produce(&mut self, batch: Vec<u8>) -> produce_response::PartitionProduceResponse {
        let data = vec![PartitionProduceData::default().with_records(Some(batch.into()))];
        let topics = vec![TopicProduceData::default().with_name(topic()).with_partition_data(data)];
        let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(topics);
        self.call(9, &request).responses.remove(0).partition_responses.remove(0)
    }

    /// The offset, timestamp and value of each record from `offset` on, or the error code.
    pub(crate) fn read(&mut self, mut offset: i64) -> Result<Vec<(i64, i64, String)>, i16> {
        let mut found = Vec::new();
        loop {
            let read = self.call(11, &fetch_request(offset, 0)).responses.remove(0).partitions.remove(0);
            let bytes = if read.error_code == 0 {
                read.records.expect("no record set is null")
            } else {
                return Err(read.error_code);
            };
            if bytes.is_empty() {
                return Ok(found);
            }
            for batch in batch::split(&bytes).map(Result::unwrap) {
                let opened = batch.open(usize::MAX).unwrap();
                let records = opened.records().filter(|record| record.offset >= offset);
                found.extend(
                    records.map(|r| (r.offset, r.timestamp, String::from_utf8_lossy(r.value.unwrap()).into_owned())),
                );
                offset = batch.header.next_offset();
            }
        }
    }

    pub(crate) fn offset_at(&mut self, timestamp: i64) -> i64 {
        let partitions = vec![ListOffsetsPartition::default().with_timestamp(timestamp)];
        let request = ListOffsetsRequest::default()
            .with_topics(vec![ListOffsetsTopic::default().with_name(topic()).with_partitions(partitions)]);
        self.call(4, &request).topics[0].partitions[0].offset
    }
}
