//! Finds the consumer groups of other applications that a run would disturb. It only reads.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use chronik_results::Workload;
use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::RDKafkaType;

use super::settings::{admin_settings, client_config};
use super::signals::{self, Context, Event, Queue, Signals, elements_of, millis, text_at};
use crate::driver::{Access, COMMIT_MARK};

/// So many groups are asked about at once, which bounds the load on their coordinators.
const GROUPS_AT_ONCE: usize = 100;

/// What others have in one group. Members and offsets of this program are left out.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct GroupUse {
    pub(crate) members: usize,
    /// Each topic that a member reads or that has an offset, and whether a member reads it now.
    pub(crate) topics: BTreeMap<String, bool>,
}

#[derive(Debug, Default)]
pub(crate) struct GroupSearch {
    pub(crate) groups: BTreeMap<String, GroupUse>,
    /// The time ran out before every group had been looked at.
    pub(crate) is_cut_short: bool,
}

enum Finding {
    Member { group: String, topics: Vec<String> },
    Offset { group: String, topic: String },
    Done,
}

/// Returns within `patience`. `rank` orders the groups, lowest first, and leaves one out with `None`. A cluster
/// lists only the groups that the login may describe.
pub(crate) fn search_groups(
    access: &Access,
    workload: &Workload,
    patience: Duration,
    rank: impl Fn(&str) -> Option<u8> + Send + 'static,
) -> GroupSearch {
    let (config, deadline) = (client_config(access, &admin_settings(workload, false)), Instant::now() + patience);
    let (tell, findings) = mpsc::channel();
    // On a thread of its own, as even closing the client can wait for a broker.
    let _ = thread::Builder::new().name("groups".into()).spawn(move || {
        let Ok(client) = signals::open(&config, RDKafkaType::RD_KAFKA_PRODUCER, 0, Signals::default()) else { return };
        // SAFETY: the client is alive, and outlives the queue.
        let queue = Queue(unsafe { c::rd_kafka_queue_new(client.native_ptr()) });
        let asker = Asker { client: &client, queue, deadline, tell };
        if asker.search(rank).is_some() {
            let _ = asker.tell.send(Finding::Done);
        }
    });
    let mut found = GroupSearch { is_cut_short: true, ..GroupSearch::default() };
    while let Ok(finding) = findings.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        match finding {
            Finding::Member { group, topics } => {
                let used = found.groups.entry(group).or_default();
                used.members += 1;
                used.topics.extend(topics.into_iter().map(|topic| (topic, true)));
            }
            Finding::Offset { group, topic } => {
                found.groups.entry(group).or_default().topics.entry(topic).or_default();
            }
            Finding::Done => return GroupSearch { is_cut_short: false, ..found },
        }
    }
    found
}

/// # Safety
/// `list` gives an array that outlives `'a`, and writes its length.
unsafe fn array<'a, T>(list: impl FnOnce(*mut usize) -> *mut *const T) -> &'a [*const T] {
    let mut count = 0;
    let first = list(&raw mut count);
    // SAFETY: the caller's word.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

struct Asker<'a> {
    client: &'a Client<Context>,
    queue: Queue,
    deadline: Instant,
    tell: mpsc::Sender<Finding>,
}

impl Asker<'_> {
    fn left(&self) -> Option<Duration> {
        self.deadline.checked_duration_since(Instant::now())
    }

    /// `request` is given options that end it at the deadline.
    fn ask(&self, request: impl FnOnce(*const c::rd_kafka_AdminOptions_t)) -> Option<()> {
        let (timeout_ms, mut why): (c_int, _) = (millis(self.left()?), [0; 128]);
        // SAFETY: the client is alive, and a request copies its options.
        unsafe {
            let options =
                c::rd_kafka_AdminOptions_new(self.client.native_ptr(), c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
            c::rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, why.as_mut_ptr(), why.len());
            request(options);
            c::rd_kafka_AdminOptions_destroy(options);
        }
        Some(())
    }

    fn answer(&self) -> Option<Event<'_>> {
        self.queue.poll(self.left()?).filter(|event| event.code() != Code::OperationTimedOut)
    }

    /// `None` if the time ran out.
    fn search(&self, rank: impl Fn(&str) -> Option<u8>) -> Option<()> {
        let client = self.client.native_ptr();
        // SAFETY: the client and the queue are alive.
        self.ask(|options| unsafe { c::rd_kafka_ListConsumerGroups(client, options, self.queue.0) })?;
        let mut groups: Vec<_> =
            listed(&self.answer()?).into_iter().filter_map(|id| Some((rank(&id)?, CString::new(id).ok()?))).collect();
        groups.sort();
        for some in groups.chunks(GROUPS_AT_ONCE) {
            let mut ids: Vec<_> = some.iter().map(|(_, id)| id.as_ptr()).collect();
            // SAFETY: the client, the queue and the ids are alive, and a request copies what it is given.
            self.ask(|options| unsafe {
                c::rd_kafka_DescribeConsumerGroups(client, ids.as_mut_ptr(), ids.len(), options, self.queue.0);
                for id in &ids {
                    let mut wanted = c::rd_kafka_ListConsumerGroupOffsets_new(*id, std::ptr::null());
                    c::rd_kafka_ListConsumerGroupOffsets(client, &raw mut wanted, 1, options, self.queue.0);
                    c::rd_kafka_ListConsumerGroupOffsets_destroy(wanted);
                }
            })?;
            for _ in 0..=some.len() {
                let answer = self.answer()?;
                members(&answer)
                    .into_iter()
                    .chain(offsets(&answer))
                    .try_for_each(|found| self.tell.send(found).ok())?;
            }
        }
        Some(())
    }
}

/// Each of these gives nothing for an answer of another kind, or for a refusal.
fn listed(answer: &Event<'_>) -> Vec<String> {
    // SAFETY: the event keeps its result alive.
    unsafe {
        let result = c::rd_kafka_event_ListConsumerGroups_result(answer.0);
        if result.is_null() || answer.code() != Code::NoError {
            return Vec::new();
        }
        let groups = array(|count| c::rd_kafka_ListConsumerGroups_result_valid(result, count));
        groups.iter().map(|group| text_at(c::rd_kafka_ConsumerGroupListing_group_id(*group))).collect()
    }
}

fn members(answer: &Event<'_>) -> Vec<Finding> {
    let mut found = Vec::new();
    // SAFETY: the event keeps its result alive, and each index is below its count.
    unsafe {
        let result = c::rd_kafka_event_DescribeConsumerGroups_result(answer.0);
        if result.is_null() || answer.code() != Code::NoError {
            return found;
        }
        for group in array(|count| c::rd_kafka_DescribeConsumerGroups_result_groups(result, count)) {
            for index in 0..c::rd_kafka_ConsumerGroupDescription_member_count(*group) {
                let member = c::rd_kafka_ConsumerGroupDescription_member(*group, index);
                if text_at(c::rd_kafka_MemberDescription_client_id(member)) != COMMIT_MARK {
                    let partitions =
                        c::rd_kafka_MemberAssignment_partitions(c::rd_kafka_MemberDescription_assignment(member));
                    let topics = elements_of(partitions).iter().map(|element| text_at(element.topic)).collect();
                    found.push(Finding::Member {
                        group: text_at(c::rd_kafka_ConsumerGroupDescription_group_id(*group)),
                        topics,
                    });
                }
            }
        }
    }
    found
}

fn offsets(answer: &Event<'_>) -> Vec<Finding> {
    let mut found = Vec::new();
    // SAFETY: the event keeps its result alive, and an element's metadata has its stated size.
    unsafe {
        let result = c::rd_kafka_event_ListConsumerGroupOffsets_result(answer.0);
        if result.is_null() || answer.code() != Code::NoError {
            return found;
        }
        for group in array(|count| c::rd_kafka_ListConsumerGroupOffsets_result_groups(result, count)) {
            let is_foreign = |element: &&c::rd_kafka_topic_partition_t| {
                let is_ours = element.metadata_size == COMMIT_MARK.len()
                    && std::slice::from_raw_parts(element.metadata.cast::<u8>(), element.metadata_size)
                        == COMMIT_MARK.as_bytes();
                element.offset >= 0 && !is_ours
            };
            let foreign = elements_of(c::rd_kafka_group_result_partitions(*group)).iter().filter(is_foreign);
            let mut topics: Vec<_> = foreign.map(|element| text_at(element.topic)).collect();
            topics.dedup();
            let id = text_at(c::rd_kafka_group_result_name(*group));
            found.extend(topics.into_iter().map(|topic| Finding::Offset { group: id.clone(), topic }));
        }
    }
    found
}
