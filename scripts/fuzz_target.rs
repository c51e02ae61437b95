//! What `scripts/fuzz` runs. The first byte of an input picks the parser.
#![no_main]

use bytes::{Bytes, BytesMut};
use chronik_broker::rigs::{LogRig, decode_from_peer, stranger_logs_in};
use chronik_client::sasl::jaas_options;
use chronik_wire::codec::Codec;
use chronik_wire::frame::Header;
use chronik_wire::{batch, decode_within, legacy, produce};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

const MAX_INFLATED_BYTES: usize = 1 << 20;
/// Low enough for an input to reach it.
const MAX_FIELDS: usize = 1000;

fn request(input: &[u8]) {
    let mut frame = BytesMut::from(input);
    let (_, Ok(header)) = (Header::client_id(input), Header::read(&mut frame)) else { return };
    macro_rules! decode_as {
        ($($request:ident)*) => {
            match header.api as i16 {
                $($request::KEY => drop(decode_within::<$request>(&mut Bytes::from(frame), header.version, MAX_FIELDS)),)*
                _ => drop(produce::Request::read(frame, header.version)),
            }
        };
    }
    decode_as!(
        FetchRequest ListOffsetsRequest MetadataRequest OffsetCommitRequest OffsetFetchRequest JoinGroupRequest
        SyncGroupRequest LeaveGroupRequest DescribeGroupsRequest CreateTopicsRequest DeleteTopicsRequest
        DeleteRecordsRequest DescribeConfigsRequest CreatePartitionsRequest IncrementalAlterConfigsRequest
        ApiVersionsRequest SaslHandshakeRequest SaslAuthenticateRequest DescribeAclsRequest CreateAclsRequest
        DeleteAclsRequest DescribeUserScramCredentialsRequest AlterUserScramCredentialsRequest UpdateFeaturesRequest
        DescribeClientQuotasRequest AlterClientQuotasRequest DescribeTopicPartitionsRequest DescribeLogDirsRequest
        AlterConfigsRequest AlterPartitionReassignmentsRequest ListPartitionReassignmentsRequest ElectLeadersRequest
        AddPartitionsToTxnRequest TxnOffsetCommitRequest WriteTxnMarkersRequest DescribeProducersRequest
        DescribeTransactionsRequest ListTransactionsRequest ConsumerGroupHeartbeatRequest ConsumerGroupDescribeRequest
    );
}

fn batches(input: &[u8]) {
    for batch in batch::split(input).flatten() {
        let _ = batch.check(MAX_INFLATED_BYTES);
        // Opening does not look at the checksum, which a fuzzer would never get right.
        let _ = batch.open(MAX_INFLATED_BYTES).map(|opened| opened.retain(|record| record.offset % 2 == 0));
    }
}

fn log(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("00000000000000000000.log"), input).unwrap();
    let _ = LogRig::recover(folder.path());
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [0, rest @ ..] => log(rest),
    [1, rest @ ..] => batches(rest),
    [2, rest @ ..] => drop(legacy::convert(rest, MAX_INFLATED_BYTES)),
    [codec @ 3..7, rest @ ..] => drop(Codec::ALL[usize::from(*codec) - 2].inflate(rest, MAX_INFLATED_BYTES)),
    [7, rest @ ..] => assert!(!stranger_logs_in(&Vec::from_iter(rest.split(|byte| *byte == b'\n')))),
    [8, rest @ ..] => drop(decode_from_peer(rest)),
    [9, rest @ ..] => drop(str::from_utf8(rest).map(jaas_options)),
    [_, rest @ ..] => request(rest),
    [] => {}
});
