//! The broker's side of the protocol, and its limits.

use std::collections::BTreeSet;
use std::io::Write;

use chronik_wire::batch::{Builder, Producer};
use chronik_wire::codec::Codec;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::harness::{Desk, eventually};
use crate::stand_in::read_frame;
use crate::wire::{Client, batch_of, fetch_request};

#[test]
fn what_is_advertised_is_served_and_nothing_else_is() {
    let desk = Desk::new();
    let (mut broker, address) = desk.broker("");
    let mut client = Client::to(&address);
    let advertised = client.call(3, &ApiVersionsRequest::default()).api_keys;
    let advertised: BTreeSet<_> = advertised
        .iter()
        .flat_map(|api| (api.min_version..=api.max_version).map(|version| (api.api_key, version)))
        .collect();
    let mut served = BTreeSet::new();
    for version in 0..3 {
        client.send_raw(0, version, 1, &[0, 1, 0, 0, 0, 0, 0, 0, 0, 0]);
        served.extend(read_frame(&mut client.0).map(|_| (0, version)));
    }
    macro_rules! try_each {
        ($($request:expr),*) => { $(try_all_versions(&mut client, &$request, &advertised, &mut served);)* };
    }
    fn try_all_versions<R: Request>(
        client: &mut Client,
        request: &R,
        advertised: &BTreeSet<(i16, i16)>,
        served: &mut BTreeSet<(i16, i16)>,
    ) {
        for &(key, version) in advertised.iter().filter(|api| api.0 == R::KEY && api.1 >= R::VERSIONS.min) {
            client.call(version, request);
            served.insert((key, version));
        }
    }
    try_each!(
        ProduceRequest::default().with_acks(1),
        FetchRequest::default(),
        ListOffsetsRequest::default(),
        MetadataRequest::default(),
        OffsetCommitRequest::default(),
        OffsetFetchRequest::default(),
        FindCoordinatorRequest::default(),
        JoinGroupRequest::default(),
        HeartbeatRequest::default(),
        LeaveGroupRequest::default(),
        SyncGroupRequest::default(),
        DescribeGroupsRequest::default(),
        ListGroupsRequest::default(),
        ApiVersionsRequest::default(),
        CreateTopicsRequest::default(),
        DeleteTopicsRequest::default(),
        DeleteRecordsRequest::default(),
        InitProducerIdRequest::default(),
        OffsetForLeaderEpochRequest::default(),
        DescribeConfigsRequest::default(),
        CreatePartitionsRequest::default(),
        DeleteGroupsRequest::default(),
        IncrementalAlterConfigsRequest::default(),
        OffsetDeleteRequest::default(),
        DescribeQuorumRequest::default(),
        DescribeClusterRequest::default(),
        AlterConfigsRequest::default(),
        AddRaftVoterRequest::default(),
        RemoveRaftVoterRequest::default(),
        AlterPartitionReassignmentsRequest::default(),
        ListPartitionReassignmentsRequest::default(),
        ElectLeadersRequest::default(),
        UnregisterBrokerRequest::default(),
        DescribeLogDirsRequest::default(),
        DescribeTopicPartitionsRequest::default(),
        SaslHandshakeRequest::default(),
        SaslAuthenticateRequest::default(),
        DescribeAclsRequest::default(),
        CreateAclsRequest::default(),
        DeleteAclsRequest::default(),
        DescribeUserScramCredentialsRequest::default(),
        AlterUserScramCredentialsRequest::default(),
        DescribeClientQuotasRequest::default(),
        AlterClientQuotasRequest::default(),
        UpdateFeaturesRequest::default(),
        AddPartitionsToTxnRequest::default(),
        AddOffsetsToTxnRequest::default(),
        EndTxnRequest::default(),
        TxnOffsetCommitRequest::default(),
        WriteTxnMarkersRequest::default(),
        DescribeProducersRequest::default(),
        DescribeTransactionsRequest::default(),
        ListTransactionsRequest::default(),
        ConsumerGroupHeartbeatRequest::default(),
        ConsumerGroupDescribeRequest::default()
    );
    assert_eq!(served, advertised);

    for api in ApiKey::iter().filter(|api| *api != ApiKey::ApiVersions) {
        for version in
            (0..=api.valid_versions().max + 1).filter(|version| !advertised.contains(&(api as i16, *version)))
        {
            let mut client = Client::to(&address);
            client.send_raw(api as i16, version, 2, &[0; 64]);
            assert_eq!(read_frame(&mut client.0), None);
            broker.until_it_says(&format!("{api:?} version {version} is not served"));
        }
    }
    client.send_raw(ApiKey::ApiVersions as i16, 99, 2, &[]);
    let refusal = client.receive::<ApiVersionsRequest>(0).unwrap();
    assert!(refusal.error_code == Code::UnsupportedVersion.code() && !refusal.api_keys.is_empty());
}

#[test]
fn faults_that_other_brokers_shipped_are_absent() {
    let desk = Desk::new();
    let (broker, address) = desk.broker("--broker-config log.retention.ms=-1");
    let mut client = Client::to(&address);
    assert_eq!((client.create(1, &[]), client.read(0)), (0, Ok(vec![])));
    assert_eq!(client.produce(batch_of(&[(2, None, "a"), (4, None, "b"), (6, None, "c")])).error_code, 0);
    assert_eq!([3, 6, 7, -1, -2].map(|time| client.offset_at(time)), [1, 2, -1, 3, 0]);
    assert_eq!(client.read(2), Ok(vec![(2, 6, "c".into())]), "a fetch from the middle of a batch");

    client.send(11, &fetch_request(3, 300));
    assert!(Client::to(&address).is_served());
    client.send(0, &ApiVersionsRequest::default());
    assert!(
        client.receive::<FetchRequest>(11).is_some() && client.receive::<ApiVersionsRequest>(0).is_some(),
        "answers keep their order"
    );

    drop(broker);
    let (_broker, address) = desk.broker("--broker-config log.retention.ms=-1");
    assert_eq!(crate::clients::payloads(&address, "t", 3), [b"a", b"b", b"c"], "checksums hold after a restart");
}

#[test]
fn a_client_that_is_wrong_harms_only_its_own_connection() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("--broker-config message.max.inflated.bytes=100000");
    let mut honest = Client::to(&address);
    honest.create(1, &[]);
    let two_billion = 2_000_000_000i32.to_be_bytes();
    for (api, version, body) in [
        (ApiKey::Metadata, 1, &two_billion[..]),
        (ApiKey::CreateTopics, 2, &two_billion),
        (ApiKey::Metadata, 9, &[0, 0xff, 0xff, 0xff, 0xff, 0x07]),
        (ApiKey::Produce, 0, &[&[0, 1, 0, 0, 0, 0][..], &two_billion].concat()),
    ] {
        let mut client = Client::to(&address);
        client.send_raw(api as i16, version, 1, body);
        assert_eq!(read_frame(&mut client.0), None, "{api:?}");
    }
    for start in [&two_billion[..], b"\x16\x03\x01\x02\x00", b"GET / HTTP/1.1\r\n\r\n"] {
        let mut client = Client::to(&address);
        client.0.write_all(start).unwrap();
        assert_eq!(read_frame(&mut client.0), None);
    }
    let mut stalled = Client::to(&address);
    stalled.0.write_all(&(50u32 << 20).to_be_bytes()).unwrap();
    let bomb = Builder::compressed(Codec::Zstd).push(0, None, Some(&vec![0; 1 << 20])).finish(Producer::NONE);
    assert_eq!(honest.produce(bomb).error_code, Code::MessageTooLarge.code());
    assert_eq!(honest.produce(batch_of(&[(0, None, "fine")])).base_offset, 0);
}

#[test]
fn connections_are_limited_in_number_and_in_idle_time() {
    let desk = Desk::new();
    let (broker, address) = desk.broker("--broker-config max.connections=2");
    let mut clients = [(); 3].map(|()| Client::to(&address));
    assert_eq!(clients.each_mut().map(Client::is_served), [true, true, false]);
    drop(clients);
    eventually("a place to be free", || Client::to(&address).is_served().then_some(()));
    drop(broker);

    let (_broker, address) = desk.broker("--broker-config connections.max.idle.ms=2000");
    let (mut idle, mut waiting) = (Client::to(&address), Client::to(&address));
    waiting.create(1, &[]);
    waiting.send(11, &fetch_request(0, 3000));
    assert_eq!(read_frame(&mut idle.0), None);
    assert!(waiting.receive::<FetchRequest>(11).is_some(), "one that waits for an answer is not idle");
}

#[test]
fn large_fetches_are_answered_whole_and_in_order_however_late_they_are_read() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    let mut client = Client::to(&address);
    // Its records are stamped 1970.
    client.create(1, &[("retention.ms", "-1")]);
    let value = |offset: i64| offset.to_string().repeat(if offset % 3 == 0 { 10 } else { 150_000 });
    (0..30).for_each(|offset| assert_eq!(client.produce(batch_of(&[(0, None, &value(offset))])).base_offset, offset));
    let mut vanishing = Client::to(&address);
    (0..30).for_each(|offset| vanishing.send(11, &fetch_request(offset, 0)));
    drop(vanishing);

    let version = |offset: i64| 4 + offset as i16 % 9;
    for offset in 0..30 {
        client.send(version(offset), &fetch_request(offset, 0));
        client.send(0, &ApiVersionsRequest::default());
    }
    for offset in 0..30 {
        let mut response = client.receive::<FetchRequest>(version(offset)).unwrap();
        let records = response.responses.remove(0).partitions.remove(0).records.unwrap();
        assert!((1..=1 << 20).contains(&records.len()));
        for (offset, batch) in (offset..).zip(chronik_wire::batch::split(&records).map(Result::unwrap)) {
            batch.check_crc().unwrap();
            let opened = batch.open(usize::MAX).unwrap();
            let record = opened.records().next().unwrap();
            assert!((record.offset, record.value) == (offset, Some(value(offset).as_bytes())), "offset {offset}");
        }
        assert!(client.receive::<ApiVersionsRequest>(0).is_some());
    }
}

#[test]
fn large_requests_take_turns_in_the_room_that_they_share() {
    let result = Desk::new().measure(
        "--nodes 1 -s 3MiB -n 12 -c 6 --producers 3 --acks all --broker-config queued.max.request.bytes=4000000",
    );
    assert_eq!(result["total_messages"], 12);
}
