use chronik_wire::batch::{Batch, Builder, Producer};
use kafka_protocol::ResponseError::{self, *};

use super::*;
use crate::ids::{LeaderEpoch, PartitionId, Serial, TopicId};

const TIMEOUT_MS: i32 = 5000;
const EXPIRY_MS: i64 = 100_000;

/// A coordinator whose writes are acknowledged at once.
#[derive(Default)]
struct Coordinator {
    table: Table,
    log: Vec<Vec<u8>>,
    now_ms: i64,
}

fn partition(index: u32) -> PartitionId {
    PartitionId { topic: TopicId::default(), index }
}

fn appender(log: &mut Vec<Vec<u8>>) -> impl FnMut(Vec<u8>, bool) -> Result<(), ResponseError> {
    |batch, _| {
        log.push(batch);
        Ok(())
    }
}

impl Coordinator {
    fn serve(&mut self, request: Request) -> Result<ProducerEpoch, ResponseError> {
        let (write, ()) = self.table.serve("id", &request, self.now_ms, appender(&mut self.log))?;
        self.table.confirm(&write);
        write.serves_request.then_some(write.transaction.producer).ok_or(ConcurrentTransactions)
    }

    fn init(&mut self, current: Option<ProducerEpoch>) -> Result<ProducerEpoch, ResponseError> {
        self.serve(Request::Init { timeout_ms: TIMEOUT_MS, current, unused_id: self.log.len() as i64 + 70 })
    }

    fn add(&mut self, producer: ProducerEpoch, index: u32) -> Result<(), ResponseError> {
        self.serve(Request::Add { producer, partitions: vec![partition(index)] }).map(drop)
    }

    fn end(&mut self, producer: ProducerEpoch, is_commit: bool) -> Result<(), ResponseError> {
        self.serve(Request::End { producer, is_commit }).map(drop)
    }

    fn write_markers(&mut self) -> Ending {
        let ending = self.table.get("id").unwrap().ending(LeaderEpoch(0)).unwrap();
        self.table.complete("id", ending, self.now_ms, appender(&mut self.log));
        ending
    }

    fn tick_at(&mut self, now_ms: i64) -> usize {
        self.now_ms = now_ms;
        self.table.tick(now_ms, EXPIRY_MS, appender(&mut self.log)).len()
    }

    fn state(&self) -> Option<&'static str> {
        self.table.get("id").map(|transaction| transaction.state.as_str())
    }

    fn fail_over(&mut self) {
        self.table = Table::default();
        self.log.iter().for_each(|batch| self.table.replay(&Batch::read(batch).unwrap()));
    }
}

fn ongoing() -> (Coordinator, ProducerEpoch) {
    let mut coordinator = Coordinator::default();
    let producer = coordinator.init(None).unwrap();
    coordinator.add(producer, 0).unwrap();
    (coordinator, producer)
}

#[test]
fn an_outcome_can_be_asked_for_again_and_never_changed() {
    let (mut coordinator, producer) = ongoing();
    assert_eq!(
        [true, true, false].map(|commit| coordinator.end(producer, commit)),
        [Ok(()), Ok(()), Err(InvalidTxnState)]
    );
    assert_eq!(coordinator.add(producer, 1), Err(ConcurrentTransactions));
    let first = coordinator.write_markers();
    assert_eq!([true, false].map(|commit| coordinator.end(producer, commit)), [Ok(()), Err(InvalidTxnState)]);

    coordinator.add(producer, 1).unwrap();
    coordinator.end(producer, true).unwrap();
    coordinator.table.complete("id", first, 0, appender(&mut coordinator.log));
    assert_eq!(coordinator.state(), Some("PrepareCommit"), "the first one's markers say nothing of the second");
}

#[test]
fn a_second_producer_aborts_and_fences_the_first() {
    let (mut coordinator, first) = ongoing();
    assert_eq!(coordinator.init(None), Err(ConcurrentTransactions));
    let ending = coordinator.write_markers();
    assert!(!ending.is_commit && ending.producer.epoch == first.epoch + 1);
    assert_eq!(coordinator.init(None), Ok(ProducerEpoch { epoch: 2, ..first }));
    assert_eq!([coordinator.end(first, true), coordinator.add(first, 0)], [Err(ProducerFenced); 2]);
    assert_eq!(coordinator.init(Some(first)), Err(ProducerFenced));
    assert_eq!(coordinator.add(ProducerEpoch { id: 5, epoch: 2 }, 0), Err(InvalidProducerIdMapping));
}

#[test]
fn a_producer_gets_the_same_next_epoch_however_often_it_asks() {
    let (mut coordinator, first) = ongoing();
    assert_eq!(coordinator.init(Some(first)), Err(ConcurrentTransactions));
    coordinator.write_markers();
    let next = coordinator.init(Some(first)).unwrap();
    coordinator.add(next, 0).unwrap();
    assert_eq!((coordinator.init(Some(first)), next.epoch, coordinator.state()), (Ok(next), 1, Some("Ongoing")));
}

#[test]
fn the_last_epoch_is_followed_by_a_new_producer_id() {
    let mut coordinator = Coordinator::default();
    let last = (0..i16::MAX).map(|_| coordinator.init(None).unwrap()).last().unwrap();
    let next = coordinator.init(Some(last)).unwrap();
    assert_eq!((last.epoch, next.epoch, next.id == last.id), (i16::MAX - 1, 0, false));
    assert_eq!(coordinator.init(Some(last)), Ok(next));
}

#[test]
fn only_an_acknowledged_partition_is_vouched_for() {
    let (mut coordinator, producer) = ongoing();
    let request = Request::Add { producer, partitions: vec![partition(1)] };
    let (write, ()) = coordinator.table.serve("id", &request, 0, appender(&mut coordinator.log)).unwrap();
    let vouched = |table: &Table| [0, 1].map(|index| table.vouch("id", producer, partition(index)));
    assert_eq!(vouched(&coordinator.table), [Ok(Serial(1)), Err(InvalidTxnState)]);
    coordinator.end(producer, false).unwrap();
    coordinator.table.confirm(&write);
    assert_eq!(vouched(&coordinator.table), [Err(InvalidTxnState); 2], "a late acknowledgement brings nothing back");
}

#[test]
fn time_aborts_a_transaction_and_then_forgets_its_id() {
    let (mut coordinator, producer) = ongoing();
    assert_eq!([4999, 5000, 5999, 6000].map(|now_ms| coordinator.tick_at(now_ms)), [0, 1, 0, 1]);
    assert_eq!(coordinator.end(producer, true), Err(ProducerFenced));
    coordinator.fail_over();
    assert_eq!(coordinator.tick_at(6001), 1, "a new coordinator takes it up at once");
    coordinator.write_markers();
    coordinator.tick_at(6000 + EXPIRY_MS);
    assert_eq!(coordinator.state(), Some("CompleteAbort"));
    coordinator.tick_at(6001 + EXPIRY_MS);
    coordinator.fail_over();
    assert_eq!(coordinator.state(), None);
}

#[test]
fn a_record_of_format_1_reads_and_a_later_one_is_not_guessed_at() {
    let mut stored = vec![1, 140, 1, 0, 0, 144, 78, 1, 1, 1, 16];
    stored.extend([0; 16].into_iter().chain([0, 1, 0, 0]));
    let table_of = |value: &[u8]| {
        let mut table = Table::default();
        table.replay(
            &Batch::read(&Builder::default().push(0, Some(b"\x01id"), Some(value)).finish(Producer::NONE)).unwrap(),
        );
        table
    };
    assert_eq!(table_of(&stored).get("id"), ongoing().0.table.get("id"));
    stored[0] = 2;
    assert!(table_of(&stored).is_unreadable());
}
