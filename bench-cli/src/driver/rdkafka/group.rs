//! A consumer group that has joined before the clock starts, and reads only when it is told to.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use chronik_results::Workload;
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::admin::{PATIENCE, Shape};
use super::errors::{self, code_of, refusal};
use super::lookout::Lookout;
use super::settings::{FETCH_WAIT_MS, Logged, client_config};
use crate::driver::Access;
use crate::failure::{Failure, Outcome};
use crate::interrupt;

/// Kafka creates its offsets topic, and then delays a new group's first rebalance by 3 s or more.
const JOIN_PATIENCE: Duration = Duration::from_secs(45);
/// A group with other members never gives us every partition.
const SETTLED: Duration = Duration::from_secs(3);
/// Positions are stored for the next commit this often, as that visits every partition.
pub(super) const STORE_PERIOD_NS: u64 = 1_000_000_000;
const LEAVE_PATIENCE: Duration = Duration::from_secs(3);

/// The next offset to read in a partition, on a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
struct Position(AtomicI64);

/// Positions are shared, so that a rebalance in mid-run neither repeats nor skips a record.
struct Topic {
    name: String,
    positions: Vec<Position>,
}

pub(super) struct Context {
    topic: Arc<Topic>,
    /// `None` during a rebalance.
    assigned: Mutex<Option<Vec<i32>>>,
    is_reading: AtomicBool,
}

impl Context {
    fn list(&self, partitions: impl IntoIterator<Item = i32>, offset: impl Fn(i32) -> Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            // `add_partition_offset` searches the list each time, which thousands of partitions cannot afford.
            let _ = list.add_partition(&self.topic.name, partition).set_offset(offset(partition));
        }
        list
    }

    fn own_positions(&self) -> TopicPartitionList {
        let own = self.assigned.lock().clone().filter(|_| self.is_reading.load(Relaxed)).unwrap_or_default();
        self.list(own, |partition| Offset::Offset(self.topic.positions[partition as usize].0.load(Relaxed)))
    }

    fn apply(&self, consumer: &BaseConsumer<Self>) {
        if let Err(error) = consumer.assign(&self.own_positions()) {
            tracing::debug!("librdkafka: {error}");
        }
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        Logged.log(level, facility, message);
    }
}

impl ConsumerContext for Context {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        if kind != RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            *self.assigned.lock() = None;
            let _ = consumer.unassign();
            return;
        }
        // Partitions that were added during the run are left alone.
        let known = list.elements().into_iter().map(|element| element.partition());
        *self.assigned.lock() = Some(known.filter(|index| (*index as usize) < self.topic.positions.len()).collect());
        self.apply(consumer);
    }
}

pub(crate) struct Member(pub(super) BaseConsumer<Context>);

impl Member {
    pub(super) fn topic(&self) -> &str {
        &self.0.context().topic.name
    }

    pub(super) fn lookout(&self) -> Lookout {
        Lookout::new(self.0.context().topic.positions.len())
    }

    pub(super) fn partitions(&self) -> Option<Vec<i32>> {
        self.0.context().assigned.lock().clone()
    }

    pub(super) fn set_reading(&self, is_reading: bool) {
        self.0.context().is_reading.store(is_reading, Relaxed);
        self.0.context().apply(&self.0);
    }

    pub(super) fn set_position(&self, partition: i32, offset: i64) {
        self.0.context().topic.positions[partition as usize].0.store(offset, Relaxed);
    }

    /// Marks what has been read, for the next automatic commit.
    pub(super) fn store_positions(&self) {
        let _ = self.0.store_offsets(&self.0.context().own_positions());
    }

    /// Where partitions begin or end now, in the order given.
    pub(super) fn edges(&self, partitions: &[i32], edge: Offset, patience: Duration) -> KafkaResult<Vec<i64>> {
        let list = self.0.offsets_for_times(self.0.context().list(partitions.iter().copied(), |_| edge), patience)?;
        list.elements()
            .iter()
            .map(|element| element.error().map(|()| element.offset().to_raw().unwrap_or(-1)))
            .collect()
    }
}

pub(crate) struct Group {
    pub(crate) members: Vec<Member>,
    id: String,
}

impl Group {
    /// Returns once every member has its partitions.
    pub(crate) fn join(access: &Access, workload: &Workload, id: &str, shape: &Shape, size: usize) -> Outcome<Self> {
        let Shape { name, partitions, .. } = shape.clone();
        let positions = (0..partitions).map(|_| Position::default()).collect();
        let topic = Arc::new(Topic { name: name.clone(), positions });
        let mut config = client_config(access, &workload.consumer_settings);
        config.set("group.id", id);
        let mut group = Self { members: Vec::new(), id: id.to_owned() };
        for _ in 0..size {
            let context = Context { topic: Arc::clone(&topic), assigned: Mutex::new(None), is_reading: false.into() };
            group.members.push(Member(config.create_with_context(context).map_err(errors::no_client)?));
        }
        let subscribe = |member: &Member| member.0.subscribe(&[&name]).map_err(errors::no_client);
        group.members.iter().try_for_each(subscribe)?;

        let mut incomplete_at = Instant::now();
        let joined = interrupt::retry(JOIN_PATIENCE, || {
            group.serve_events()?;
            let held: Option<usize> = group.members.iter().map(|member| Some(member.partitions()?.len())).sum();
            if held.is_none() {
                incomplete_at = Instant::now();
            }
            Ok(held.filter(|held| *held == partitions as usize || incomplete_at.elapsed() >= SETTLED))
        })?;
        match joined {
            Some(1..) => Ok(group),
            _ => Err(Failure::could_not_run(
                format!("consumer group `{id}` was given no partition of `{name}`"),
                "Check that the brokers serve consumer groups, and that no other member holds the partitions.",
            )),
        }
    }

    fn serve_events(&self) -> Outcome {
        for member in &self.members {
            match member.0.poll(Duration::ZERO) {
                Some(Err(error)) if errors::is_lasting(code_of(&error)) => {
                    let operation = format!("read topic `{}` in consumer group `{}`", member.topic(), self.id);
                    return Err(refusal(&operation, code_of(&error)));
                }
                Some(Err(error)) => tracing::debug!("librdkafka: {error}"),
                _ => {}
            }
        }
        Ok(())
    }

    fn insist(&self, operation: &str, ask: impl Fn(&Member, &[i32]) -> KafkaResult<Vec<i64>>) -> Outcome<Vec<i64>> {
        let (member, mut last) = (&self.members[0], Code::OperationTimedOut);
        let all: Vec<_> = (0..member.0.context().topic.positions.len() as i32).collect();
        let found =
            interrupt::retry(PATIENCE, || Ok(ask(member, &all).inspect_err(|error| last = code_of(error)).ok()))?;
        found.ok_or_else(|| refusal(&format!("{operation} of topic `{}`", member.topic()), last))
    }

    pub(crate) fn end_offsets(&self) -> Outcome<Vec<i64>> {
        self.insist("find the end", |member, all| member.edges(all, Offset::End, PATIENCE / 2))
    }

    /// What the group has committed, or else the earliest offset.
    pub(crate) fn start_offsets(&self) -> Outcome<Vec<i64>> {
        self.insist("find the start", |member, all| {
            let earliest = member.edges(all, Offset::Beginning, PATIENCE / 2)?;
            let list = member.0.context().list(all.iter().copied(), |_| Offset::Invalid);
            let committed = member.0.committed_offsets(list, PATIENCE / 2)?;
            let committed = committed.elements().into_iter().map(|element| element.offset().to_raw().unwrap_or(-1));
            Ok(committed.zip(earliest).map(|(committed, earliest)| committed.max(earliest)).collect())
        })
    }

    /// Sets where reading starts.
    pub(crate) fn seek(&self, offsets: &[i64]) {
        offsets.iter().zip(0..).for_each(|(offset, partition)| self.members[0].set_position(partition, *offset));
    }

    /// Lets the fetches of an earlier pass end: a broker answers a connection's requests in order.
    pub(crate) fn settle() {
        thread::sleep(Duration::from_millis(FETCH_WAIT_MS + 50));
    }
}

impl Drop for Group {
    /// Commits and leaves. That waits for the coordinator, which may be dead.
    fn drop(&mut self) {
        let (leaving, left) = mpsc::channel::<()>();
        for member in self.members.drain(..) {
            let leaving = leaving.clone();
            let _ = thread::Builder::new().spawn(move || drop((member, leaving)));
        }
        drop(leaving);
        let _ = left.recv_timeout(LEAVE_PATIENCE);
    }
}
