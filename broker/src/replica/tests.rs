//! Replicas of one partition on simulated disks, with the test carrying their messages.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use chronik_wire::batch::Producer;
use kafka_protocol::ResponseError;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Commit;
use super::flush_queue::FlushQueue;
use super::partition::{Link, Partition, PartitionContext};
use crate::ids::*;
use crate::log::simulated::SimulatedDisk;
use crate::log::tests::{batch_of, values_from};
use crate::log::{Log, Storage};
use crate::metadata::PartitionState;

struct Replica {
    disk: Arc<SimulatedDisk>,
    partition: Arc<Partition>,
    flushes: Arc<FlushQueue>,
}

impl Replica {
    fn on(disk: Arc<SimulatedDisk>, id: usize) -> Self {
        let flushes = Arc::new(FlushQueue::default());
        let storage = Storage::new(disk.clone());
        let log = Log::recover(storage.clone(), "/logs/t-0".into()).unwrap();
        let around = PartitionContext {
            me: NodeId(id as i32),
            storage,
            flush_before_ack: true,
            disk_budget_bytes: None,
            to_flush: Arc::clone(&flushes),
            over_budget: mpsc::sync_channel(1).0,
            to_review: Default::default(),
            throttles: Default::default(),
        };
        let settings = crate::config::tests::config(&[("log.segment.bytes", "1024")]).unwrap().topic_defaults;
        let id = PartitionId { topic: TopicId::default(), index: 0 };
        Self {
            disk,
            partition: Arc::new(Partition::new(id, "t-0".into(), settings, false, log, Arc::new(around))),
            flushes,
        }
    }

    fn flush(&self) {
        std::iter::from_fn(|| self.flushes.try_take()).for_each(|partition| partition.flush());
    }

    fn values(&self) -> Vec<Vec<u8>> {
        values_from(&mut self.partition.state.lock().log, Offset(0), 1 << 20)
    }
}

struct ThreeReplicas {
    replicas: Vec<Replica>,
    leader: usize,
    epoch: i32,
    has_faults: bool,
}

impl ThreeReplicas {
    fn new() -> Self {
        let mut trio = Self {
            replicas: (0..3).map(|id| Replica::on(Arc::default(), id)).collect(),
            leader: 0,
            epoch: 0,
            has_faults: false,
        };
        trio.elect(0);
        trio
    }

    fn elect(&mut self, leader: usize) {
        (self.leader, self.epoch) = (leader, self.epoch + 1);
        let all = vec![NodeId(0), NodeId(1), NodeId(2)];
        let state = PartitionState {
            replicas: all.clone(),
            in_sync: all,
            leader: Some(NodeId(leader as i32)),
            leader_epoch: LeaderEpoch(self.epoch),
            epoch: PartitionEpoch(self.epoch as u32),
            deleted_below: Offset(0),
        };
        self.replicas.iter().for_each(|replica| replica.partition.assume(&state, Instant::now(), |_| Arc::default()));
    }

    fn try_produce(&self, value: &[u8], producer: Producer) -> Option<Commit> {
        let mut batch = batch_of(&[value.to_vec()], producer);
        let header = chronik_wire::batch::Header::read(&batch).unwrap();
        self.replicas[self.leader].partition.write(&mut batch, header, true, None).ok()?.commit
    }

    fn produce(&self, value: &[u8], producer: Producer) -> Commit {
        self.try_produce(value, producer).unwrap()
    }

    /// One report and one answer.
    fn fetch(&self, follower: usize) {
        let (leader, own) = (&self.replicas[self.leader].partition, &self.replicas[follower].partition);
        let Some(position) = own.position_under(NodeId(self.leader as i32)) else { return };
        let link = Link { follower: NodeId(follower as i32), changed: Arc::default() };
        assert!(leader.record_position(&link, BrokerEpoch(1), position, Instant::now()));
        let mut records = Vec::new();
        let update = leader.answer(position, 400, &mut records).unwrap().unwrap();
        if own.obey(update, &records).is_err() {
            assert!(self.has_faults);
        }
    }

    fn cut_power(&mut self, id: usize, torn_bytes: usize) {
        let disk = self.replicas[id].disk.clone();
        [&disk.faults.is_full, &disk.faults.fails_sync].iter().for_each(|fault| fault.store(false, Relaxed));
        disk.lose_power(torn_bytes);
        self.replicas[id] = Replica::on(disk, id);
    }

    fn settle(&self, rounds: usize) {
        for id in (0..3).cycle().take(3 * rounds) {
            self.fetch(id);
            self.replicas[id].flush();
        }
    }
}

#[test]
fn a_follower_refuses_records_that_have_replaced_those_being_sent_from_a_file() {
    let mut trio = ThreeReplicas::new();
    trio.elect(0);
    trio.produce(b"first", Producer::NONE);
    trio.settle(2);
    trio.produce(&[7; 100_000], Producer::NONE);
    let (leader, follower) = (&trio.replicas[0].partition, &trio.replicas[1].partition);
    let (update, span) = leader.answer_with_span(follower.position_under(NodeId(0)).unwrap(), 1 << 20).unwrap();
    let mut records = batch_of(&[vec![7; 100_000]], Producer::NONE);
    assert_eq!(span.size_bytes, records.len());
    for (epoch, is_taken) in [(3, false), (1, false), (2, true)] {
        chronik_wire::batch::assign(&mut records, 1, epoch);
        assert_eq!(follower.obey(update, &records).is_ok(), is_taken, "epoch {epoch}");
    }
}

#[test]
fn a_write_is_acknowledged_only_when_every_in_sync_disk_has_it() {
    let trio = ThreeReplicas::new();
    let mut commit = trio.produce(b"one", Producer::NONE);
    for id in 0..3 {
        for follower in [1, 2, 1, 2] {
            trio.fetch(follower);
        }
        assert!(commit.0.try_recv().is_err());
        trio.replicas[id].flush();
    }
    trio.fetch(2);
    assert_eq!(commit.0.try_recv(), Ok(Ok(())));
}

#[test]
fn a_new_leader_reports_no_offsets_until_its_high_watermark_has_caught_up() {
    let mut trio = ThreeReplicas::new();
    trio.produce(b"one", Producer::NONE);
    trio.fetch(1);
    trio.fetch(2);
    trio.elect(1);
    let readable =
        |id: usize| trio.replicas[id].partition.readable(Partition::ANY_EPOCH).map(|readable| readable.is_settled);
    assert_eq!((readable(0), readable(1)), (Err(ResponseError::NotLeaderOrFollower), Ok(false)));
    trio.settle(1);
    assert_eq!(readable(1), Ok(true));
}

#[test]
fn a_connection_that_is_accepted_late_does_not_silence_the_one_in_use() {
    let trio = ThreeReplicas::new();
    let position = trio.replicas[1].partition.position_under(NodeId(0)).unwrap();
    let [in_use, abandoned] = [(); 2].map(|()| Link { follower: NodeId(1), changed: Arc::default() });
    for link in [&in_use, &abandoned] {
        assert!(trio.replicas[0].partition.record_position(link, BrokerEpoch(1), position, Instant::now()));
    }
    trio.produce(b"one", Producer::NONE);
    assert!(!in_use.changed.is_empty());
}

#[test]
fn a_retry_after_a_leader_change_is_not_written_twice() {
    let mut trio = ThreeReplicas::new();
    let producer = Producer { id: 1, epoch: 0, base_sequence: 0 };
    trio.produce(b"once", producer);
    trio.fetch(1);
    trio.elect(1);
    let mut commit = trio.produce(b"once", producer);
    trio.settle(3);
    assert_eq!(commit.0.try_recv(), Ok(Ok(())));
    assert_eq!(trio.replicas[2].values(), [b"once"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), cases: 200, ..Default::default() })]

    #[test]
    fn acknowledged_writes_survive_elections_power_cuts_and_failing_disks(steps in vec((0..40u8, 0..3usize), 1..150)) {
        let mut trio = ThreeReplicas::new();
        let mut writes = Vec::new();
        for (number, (kind, id)) in steps.iter().copied().enumerate() {
            match kind {
                0 => trio.elect(id),
                1 => {
                    trio.cut_power(id, number);
                    trio.elect(number % 3);
                }
                2..7 => {
                    let value = vec![number as u8; 100];
                    writes.extend(trio.try_produce(&value, Producer::NONE).map(|commit| (commit, value)));
                }
                7..16 => trio.replicas[id].flush(),
                16 if number % 2 == 0 => {
                    let faults = &trio.replicas[id].disk.faults;
                    [&faults.is_full, &faults.fails_sync][number / 2 % 2].fetch_not(Relaxed);
                    trio.has_faults = true;
                }
                _ => trio.fetch(id),
            }
        }
        (0..3).for_each(|id| trio.cut_power(id, id * 70));
        trio.elect(steps.len() % 3);
        trio.settle(steps.len() + 3);
        let kept = trio.replicas[trio.leader].values();
        prop_assert!(trio.replicas.iter().all(|replica| replica.values() == kept));
        for (mut commit, value) in writes {
            prop_assert!(commit.0.try_recv() != Ok(Ok(())) || kept.contains(&value), "write {} was lost", value[0]);
        }
    }
}
