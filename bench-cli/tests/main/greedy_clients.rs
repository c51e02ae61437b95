//! No request takes a node down, however much it asks for.
//!
//! The bounds are those of a release build: `cargo test --release --test main greedy -- --nocapture`. A debug build
//! gets smaller requests, and its time is not judged.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use chronik_wire::batch::{Builder, Producer};
use chronik_wire::codec::Codec;
use kafka_protocol::messages::*;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::harness::{DEADLINE, Desk, eventually};
use crate::requests::{AUTHORIZER, Encoded, Subjects, advertised, message};
use crate::wire::{Client, batch_of, text};

const IS_DEBUG: bool = cfg!(debug_assertions);
const REQUEST_BYTES: usize = if IS_DEBUG { 30_000 } else { 4_000_000 };
/// Topics, groups, users, quotas and ACLs that exist.
const KNOWN: usize = if IS_DEBUG { 20 } else { 10_000 };
const INFLATED_BYTES: usize = if IS_DEBUG { 1 << 20 } else { 99 << 20 };
const LONGEST: Duration = if IS_DEBUG { DEADLINE } else { Duration::from_secs(2) };
const MOST_GROWTH_MIB: u64 = 256;
/// Of the address space, so that memory which is only reserved counts too.
const CAP_BYTES: u64 = 2 << 30;

#[derive(Debug, Clone, Copy)]
enum Greed {
    OneNameRepeated,
    UnknownNameRepeated,
    KnownNames,
    UnknownNames,
    OnePartitionRepeated,
    ManyPartitions,
    LongNameWithManyPartitions,
    /// Each batch inflates to the limit.
    Inflating,
}

impl Greed {
    const ALL: [Self; 8] = [
        Self::OneNameRepeated,
        Self::UnknownNameRepeated,
        Self::OnePartitionRepeated,
        Self::LongNameWithManyPartitions,
        Self::Inflating,
        Self::ManyPartitions,
        Self::KnownNames,
        Self::UnknownNames,
    ];

    fn subjects(self, count: usize, bomb: &Bytes) -> Subjects {
        let mut rng = fastrand::Rng::with_seed(14);
        let (one, all) = (|name: &str| vec![text(name)], || (0..count as i32).collect());
        let (names, indexes) = match self {
            Self::OneNameRepeated => (vec![text("t"); count], vec![0]),
            Self::UnknownNameRepeated => (vec![text(""); count], vec![0]),
            Self::KnownNames => ((0..count).map(|number| text(&format!("k{}", number % KNOWN))).collect(), vec![0]),
            Self::UnknownNames => {
                ((0..count).map(|_| text(&String::from_iter([(); 5].map(|()| rng.alphanumeric())))).collect(), vec![0])
            }
            Self::OnePartitionRepeated | Self::Inflating => (one("t"), vec![0; count]),
            Self::ManyPartitions => (one("t"), all()),
            Self::LongNameWithManyPartitions => (one(&"l".repeat(REQUEST_BYTES.min(64_000) / 2)), all()),
        };
        let records = if matches!(self, Self::Inflating) { bomb.clone() } else { batch_of(&[(1, None, "a")]).into() };
        Subjects { names, indexes, records }
    }
}

/// The most things that fit into a request. One that does not grow with them gets as many as a request may create.
fn most(request: impl Fn(usize) -> Encoded) -> usize {
    let [small, large] = [100, 200].map(|count| request(count).body.len());
    if large < small + 100 {
        return REQUEST_BYTES / 40 - 1;
    }
    let mut count = (REQUEST_BYTES * 100 / (large - small)).max(1);
    while count > 1 && request(count).body.len() > REQUEST_BYTES {
        count = count * 9 / 10;
    }
    count
}

fn memory_mib(pid: u32, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.split(field).nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
}

/// A topic of 1,000 partitions with records, a group with the largest offsets, and many things of each kind.
fn fill(client: &mut Client, bomb: &Bytes) {
    let (wide, known) = (Greed::ManyPartitions.subjects(1000, bomb), Greed::KnownNames.subjects(KNOWN, bomb));
    let mut succeed =
        |request: Encoded| eventually("the set-up", || request.answer(client)?.1.is_empty().then_some(()));
    succeed(wide.request(ApiKey::CreateTopics, 4));
    succeed(wide.request(ApiKey::FindCoordinator, 3));
    succeed(Greed::Inflating.subjects(1, bomb).request(ApiKey::Produce, 9));
    succeed(Greed::ManyPartitions.subjects(KNOWN.min(1000), bomb).request(ApiKey::Produce, 9));
    for api in [ApiKey::CreateTopics, ApiKey::CreateAcls, ApiKey::AlterClientQuotas, ApiKey::AlterUserScramCredentials]
    {
        succeed(known.request(api, api.valid_versions().min));
    }
    succeed(Greed::ManyPartitions.subjects(1, bomb).request(ApiKey::OffsetCommit, 8));
    use offset_commit_request::*;
    let partition = |index| {
        message!(OffsetCommitRequestPartition {
            partition_index: index,
            committed_metadata: Some(text(&"m".repeat(4096)))
        })
    };
    let topics = vec![message!(OffsetCommitRequestTopic {
        name: TopicName(text("t")),
        partitions: (0..200).map(partition).collect()
    })];
    let committed = client.call(8, &message!(OffsetCommitRequest { group_id: GroupId(text("t")), topics: topics }));
    assert_eq!(committed.topics[0].partitions[0].error_code, 0);
}

/// Gives how long the answer or the refusal took, and the longest that another client had to wait meanwhile.
fn ask_beside_another_client(address: &str, request: &Encoded) -> (bool, Duration, Duration) {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let other = scope.spawn(|| {
            let (mut client, mut longest) = (Client::to(address), Duration::ZERO);
            loop {
                let (began, is_last) = (Instant::now(), is_over.load(Relaxed));
                assert!(client.is_served(), "{:?} ended the node", request.api);
                longest = longest.max(began.elapsed());
                if is_last {
                    return longest;
                }
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        let began = Instant::now();
        let (is_answered, took) = (request.ask(&mut Client::to(address)).is_some(), began.elapsed());
        is_over.store(true, Relaxed);
        (is_answered, took, other.join().unwrap())
    })
}

#[test]
fn the_request_that_asks_for_the_most_is_answered_or_refused_within_bounds() {
    let bomb =
        Builder::compressed(Codec::Zstd).push(1, None, Some(&vec![0; INFLATED_BYTES])).finish(Producer::NONE).into();
    let settings = format!(
        "--broker-config {AUTHORIZER} --broker-config super.users=User:ANONYMOUS --broker-config log.retention.ms=-1 \
         --broker-config group.min.session.timeout.ms=1 --broker-config message.max.inflated.bytes={}",
        INFLATED_BYTES + 100
    );
    let (desk, mut too_much) = (Desk::new(), Vec::new());
    let (broker, address) = desk.broker(&settings);
    let apis = advertised(&mut Client::to(&address));
    fill(&mut Client::to(&address), &bomb);
    broker.stops_on(rustix::process::Signal::TERM, 0);
    std::fs::rename(desk.path("data"), desk.path("filled")).unwrap();

    for (api, versions) in apis {
        let _ = std::fs::remove_dir_all(desk.path("data"));
        assert!(
            std::process::Command::new("cp")
                .arg("-R")
                .args([desk.path("filled"), desk.path("data")])
                .status()
                .unwrap()
                .success()
        );
        let (broker, address) = desk.broker(&settings);
        let cap = Rlimit { current: Some(CAP_BYTES), maximum: Some(CAP_BYTES) };
        prlimit(Pid::from_raw(broker.pid() as i32), Resource::As, cap).unwrap();
        let (before_mib, mut slowest, mut longest_wait) =
            (memory_mib(broker.pid(), "VmRSS:"), Duration::ZERO, Duration::ZERO);
        for (greed, version) in
            Greed::ALL.into_iter().flat_map(|greed| [(greed, *versions.end()), (greed, *versions.start())])
        {
            let request = |count| greed.subjects(count, &bomb).request(api, version);
            // A refusal is cheap, so go on down to the largest request that is answered.
            for count in
                std::iter::successors(Some(most(request)), |count| Some(count * 3 / 4).filter(|count| *count > 100))
            {
                let (is_answered, took, waited) = ask_beside_another_client(&address, &request(count));
                (slowest, longest_wait) = (slowest.max(took), longest_wait.max(waited));
                too_much.extend(
                    (took.max(waited) > LONGEST).then(|| format!("{api:?} {version} {greed:?} of {count}: {took:?}")),
                );
                if is_answered {
                    break;
                }
            }
        }
        let growth_mib = memory_mib(broker.pid(), "VmHWM:").saturating_sub(before_mib);
        println!(
            "{:30} {:5} ms, another client {:4} ms, {growth_mib:4} MiB",
            format!("{api:?}"),
            slowest.as_millis(),
            longest_wait.as_millis()
        );
        too_much.extend((growth_mib >= MOST_GROWTH_MIB).then(|| format!("{api:?}: {growth_mib} MiB")));
    }
    assert_eq!(too_much, [""; 0]);
}

#[test]
fn a_topic_that_is_named_100_000_times_is_described_once() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("--broker-config num.partitions=1000");
    let wanted = message!(metadata_request::MetadataRequestTopic { name: Some(TopicName(text("t"))) });
    let topics =
        Client::to(&address).call(1, &message!(MetadataRequest { topics: Some(vec![wanted; 100_000]) })).topics;
    assert_eq!((topics.len(), topics[0].partitions.len()), (1, 1000));
}

#[test]
fn damaged_requests_of_every_api_end_only_their_own_connections() {
    let (desk, mut rng) = (Desk::new(), fastrand::Rng::with_seed(14));
    let (_broker, address) =
        desk.broker(&format!("--broker-config {AUTHORIZER} --broker-config super.users=User:ANONYMOUS"));
    let mut honest = Client::to(&address);
    let subjects = Greed::ManyPartitions.subjects(2, &Bytes::new());
    // It would rightly take the node out of its cluster.
    for (api, versions) in advertised(&mut honest).into_iter().filter(|(api, _)| *api != ApiKey::UnregisterBroker) {
        honest.create(1, &[]);
        for _ in 0..60 {
            let mut request = subjects.request(api, rng.i16(versions.clone()));
            for _ in 0..rng.usize(1..=3).min(request.body.len()) {
                let at = rng.usize(..request.body.len());
                request.body[at] = [0, 1, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..6)];
            }
            // It may have asked to wait for long.
            let mut client = Client::to(&address);
            client.0.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
            request.ask(&mut client);
        }
        assert!(honest.is_served(), "{api:?}");
    }
}
