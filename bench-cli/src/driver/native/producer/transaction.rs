//! A partition's batches wait until the coordinator has added that partition to the open transaction.

use chronik_wire::batch::Producer;

use super::NativeProducer;
use crate::driver::ClientError;
use crate::driver::ledger::Ledger;
use crate::driver::native::coordinator::Coordinator;
use crate::driver::transactions::End;

pub(super) struct Transaction {
    coordinator: Coordinator,
    producer: Producer,
    /// By partition: whether it has a batch in the open transaction.
    is_used: Vec<bool>,
    /// Those partitions, in the order of their first batches.
    used: Vec<u32>,
    /// How many of them have been added, and how many were asked for.
    added: usize,
    asked: usize,
    is_ending: bool,
}

impl Transaction {
    pub(super) fn new(coordinator: Coordinator, producer: Producer, partitions: u32) -> Self {
        Self {
            coordinator,
            producer,
            is_used: vec![false; partitions as usize],
            used: Vec::new(),
            added: 0,
            asked: 0,
            is_ending: false,
        }
    }

    /// True the first time in a transaction.
    pub(super) fn begin_using(&mut self, partition: u32) -> bool {
        let is_first = !std::mem::replace(&mut self.is_used[partition as usize], true);
        self.used.extend(is_first.then_some(partition));
        is_first
    }

    pub(super) fn end(&mut self, how: End) {
        self.used.drain(..).for_each(|partition| self.is_used[partition as usize] = false);
        (self.added, self.asked, self.is_ending) = (0, 0, true);
        self.coordinator.end(how);
    }

    pub(super) fn take_end(&mut self) -> Option<Result<(), ClientError>> {
        let answer = self.coordinator.take_answer()?;
        self.is_ending = false;
        Some(answer.map(drop))
    }

    /// False while an end that the run no longer waits for is under way.
    pub(super) fn is_ready(&mut self) -> bool {
        !self.is_ending || self.take_end().is_some()
    }
}

impl NativeProducer<'_> {
    /// Releases the partitions that have been added, and asks for those that have not.
    #[inline(never)]
    pub(super) fn add_partitions(&mut self, ledger: &mut Ledger<'_>, now_ns: u64) {
        let Some(mut transaction) = self.transaction.take_if(|transaction| !transaction.is_ending) else { return };
        match transaction.coordinator.take_answer() {
            None => {}
            Some(Ok(producer)) => {
                if std::mem::replace(&mut transaction.producer, producer) != producer {
                    self.queues.iter_mut().for_each(|queue| queue.start_over_as(producer));
                }
                for partition in transaction.used[transaction.added..transaction.asked].iter().copied() {
                    self.queues[partition as usize].awaits_coordinator = false;
                    self.offer(partition);
                    self.offer_lingering(partition);
                }
                transaction.added = transaction.asked;
            }
            Some(Err(error)) => {
                self.give_up_before(u64::MAX, &error, ledger, now_ns);
                transaction.asked = transaction.added;
            }
        }
        if transaction.asked < transaction.used.len()
            && !transaction.coordinator.is_busy()
            && !ledger.has_failed_in_transaction()
        {
            transaction
                .coordinator
                .add(transaction.used[transaction.asked..].iter().map(|partition| *partition as i32).collect());
            transaction.asked = transaction.used.len();
        }
        self.transaction = Some(transaction);
    }
}
