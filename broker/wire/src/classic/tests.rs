use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ApiKey, FetchRequest, FetchResponse, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::{Decodable, Encodable};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::{fetch, produce};
use crate::frame::Header;

fn decoded<M: Decodable>(frame: &[u8], header: Header) -> M {
    assert_eq!(frame[..4], (frame.len() as u32 - 4).to_be_bytes());
    assert_eq!(Header::client_id(&frame[4..]), "me");
    let mut body = BytesMut::from(&frame[4..]);
    assert_eq!(Header::read(&mut body), Ok(header));
    let request = M::decode(&mut body, header.version).unwrap();
    assert!(body.is_empty());
    request
}

fn encoded(message: &impl Encodable, version: i16) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode(&mut bytes, version).unwrap();
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

    #[test]
    fn the_library_reads_a_produce_request(version in produce::VERSIONS, batches in vec((0..9999u32, any::<Vec<u8>>()), 0..4)) {
        let (header, mut frame) = (Header { api: ApiKey::Produce, version, correlation_id: 5 }, vec![1]);
        let request = produce::Request { client_id: "me", topic: "t", acks: -1, timeout_ms: 77 };
        request.write_start(&mut frame, header, batches.iter().map(|(_, batch)| &batch[..]));
        batches.iter().for_each(|(partition, batch)| frame.extend(produce::label(*partition, batch).iter().chain(batch)));

        let read: ProduceRequest = decoded(&frame, header);
        prop_assert_eq!((read.acks, read.timeout_ms, read.topic_data[0].name.as_str()), (-1, 77, "t"));
        let found = read.topic_data[0].partition_data.iter().map(|one| (one.index as u32, one.records.clone().unwrap().to_vec()));
        prop_assert_eq!(found.collect::<Vec<_>>(), batches);
    }

    #[test]
    fn the_library_reads_a_fetch_request(version in fetch::VERSIONS, offsets in vec((0..9999u32, any::<i64>()), 0..4)) {
        let (header, mut frame) = (Header { api: ApiKey::Fetch, version, correlation_id: 5 }, vec![1]);
        let request = fetch::Request { client_id: "me", topic: "t", max_wait_ms: 1, min_bytes: 2, max_bytes: 3, partition_max_bytes: 4 };
        request.write(&mut frame, header, &offsets);

        let read: FetchRequest = decoded(&frame, header);
        prop_assert_eq!([read.replica_id.0, read.max_wait_ms, read.min_bytes, read.max_bytes, read.session_epoch], [-1, 1, 2, 3, -1]);
        let partitions = &read.topics[0].partitions;
        prop_assert!(partitions.iter().all(|one| one.partition_max_bytes == 4 && one.current_leader_epoch == -1));
        prop_assert_eq!(partitions.iter().map(|one| (one.partition as u32, one.fetch_offset)).collect::<Vec<_>>(), offsets);
    }

    #[test]
    fn a_produce_response_is_read_and_a_cut_one_is_refused(version in produce::VERSIONS, sent in vec(any::<(i32, i16, i64)>(), 0..4), cut: Index) {
        let partitions = sent.iter().map(|(index, code, offset)| {
            let one = PartitionProduceResponse::default().with_index(*index).with_error_code(*code).with_base_offset(*offset);
            let blame = BatchIndexAndErrorMessage::default().with_batch_index_error_message(Some("this".into()));
            one.with_record_errors(vec![blame; (*code & 3) as usize]).with_error_message((*code > 0).then(|| "why".into()))
        });
        let topic = TopicProduceResponse::default().with_partition_responses(partitions.collect());
        let body = encoded(&ProduceResponse::default().with_responses(vec![topic]).with_throttle_time_ms(8), version);

        let mut read = Vec::new();
        prop_assert_eq!(produce::read_response(&body, version, |one| read.push((one.partition, one.error_code, one.base_offset))), Ok(8));
        prop_assert_eq!(read, sent);
        prop_assert!(produce::read_response(&body[..cut.index(body.len())], version, drop).is_err());
    }

    #[test]
    fn a_fetch_response_is_read_and_a_cut_one_is_refused(version in fetch::VERSIONS, sent in vec(any::<(i32, i16, i64, Vec<u8>)>(), 0..4), cut: Index) {
        let partitions = sent.iter().map(|(index, code, end, batches)| {
            let one = PartitionData::default().with_partition_index(*index).with_error_code(*code).with_high_watermark(*end);
            let aborted = (*code > 0).then(|| vec![AbortedTransaction::default(); (*code & 3) as usize]);
            one.with_aborted_transactions(aborted).with_records(Some(Bytes::from(batches.clone())).filter(|all| !all.is_empty()))
        });
        let topic = FetchableTopicResponse::default().with_partitions(partitions.collect());
        let body = encoded(&FetchResponse::default().with_responses(vec![topic]).with_throttle_time_ms(8), version);

        let mut read = Vec::new();
        let summary = fetch::read_response(&body, version, |one| read.push((one.partition, one.error_code, one.high_watermark, one.batches.to_vec())));
        prop_assert_eq!((summary, read), (Ok(fetch::Summary { throttle_ms: 8, error_code: 0 }), sent));
        prop_assert!(fetch::read_response(&body[..cut.index(body.len())], version, drop).is_err());
    }

    #[test]
    fn isolation_epochs_and_racks_cross_the_wire(wanted in vec(any::<(u32, i64, i32)>(), 0..4), aborted in vec(any::<(i64, i64)>(), 0..4), replica in -1..3i32) {
        let (header, mut frame) = (Header { api: ApiKey::Fetch, version: 11, correlation_id: 5 }, Vec::new());
        let request = fetch::Request { client_id: "me", topic: "t", max_wait_ms: 1, min_bytes: 2, max_bytes: 3, partition_max_bytes: 4 };
        request.write_with(&mut frame, header, fetch::Options { is_committed: true, rack: "east" }, wanted.iter().copied());
        let read: FetchRequest = decoded(&frame, header);
        prop_assert_eq!((read.isolation_level, read.rack_id.as_str()), (1, "east"));
        let partitions = read.topics[0].partitions.iter().map(|one| (one.partition as u32, one.fetch_offset, one.current_leader_epoch));
        prop_assert_eq!(partitions.collect::<Vec<_>>(), wanted);

        let listed = aborted.iter().map(|(id, offset)| AbortedTransaction::default().with_producer_id((*id).into()).with_first_offset(*offset));
        let one = PartitionData::default().with_last_stable_offset(6).with_preferred_read_replica(replica.into());
        let topic = FetchableTopicResponse::default().with_partitions(vec![one.with_aborted_transactions(Some(listed.collect()))]);
        let (body, mut found) = (encoded(&FetchResponse::default().with_responses(vec![topic]), 11), Vec::new());
        fetch::read_detailed_response(&body, 11, |_, details| found.push(details)).unwrap();
        prop_assert_eq!((found[0].last_stable_offset, found[0].preferred_replica), (6, (replica >= 0).then_some(replica)));
        prop_assert_eq!(found[0].aborted_transactions().collect::<Vec<_>>(), aborted);
    }

    #[test]
    fn noise_is_no_panic(noise: Vec<u8>, version in 3..=11i16) {
        let mut count = 0;
        let _ = produce::read_response(&noise, version, |_| count += 1);
        let _ = fetch::read_response(&noise, version, |_| count += 1);
        prop_assert!(count <= noise.len());
    }
}
