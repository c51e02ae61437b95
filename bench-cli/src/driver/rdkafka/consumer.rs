//! One consumer, in a group or with partitions that it was dealt. It reads only when it is told to.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::consumer_handle::{ConsumerHandle, Handover, Polled, is_incremental};
use super::errors::{self, code_of};
use super::metadata_refresh::MetadataRefresh;
use super::signals::Signals;
use crate::driver::membership::{Presence, Standing};
use crate::driver::reading::{Consumer, Damage, Edge, Fetches, Next, Notice, Position, Reader, Record};
use crate::driver::{COMMIT_MARK, ClientError, ControlClient};
use crate::load::Ownership;

/// Positions are shared, so that a rebalance in mid-run neither repeats nor skips a record.
pub(super) struct Topic {
    pub(super) name: String,
    pub(super) positions: Vec<Position>,
    pub(super) ownership: Mutex<Ownership>,
    /// By partition: it has been given to a member, which has read nothing of it yet.
    pub(super) is_resuming: Vec<AtomicBool>,
}

pub(crate) struct RdkafkaConsumer {
    handle: ConsumerHandle,
    topic: Arc<Topic>,
    /// Its place among its group's members.
    number: usize,
    pub(super) presence: Presence,
    pub(super) is_incremental: bool,
    /// `None` during an eager rebalance.
    assigned: Mutex<Option<Vec<i32>>>,
    is_reading: AtomicBool,
    /// Partitions that are paused at a damaged batch.
    blocked: Mutex<BTreeSet<i32>>,
    refresh: Mutex<MetadataRefresh>,
    /// Where the refresh's clock starts.
    born: Instant,
}

fn offsets_in(list: &TopicPartitionList) -> KafkaResult<Vec<i64>> {
    list.elements().iter().map(|element| element.error().map(|()| element.offset().to_raw().unwrap_or(-1))).collect()
}

impl RdkafkaConsumer {
    /// Without a `group.id` in `config`, it reads the partitions that it was `dealt`.
    pub(super) fn new(
        control: &ControlClient,
        (config, signals): (&ClientConfig, Signals),
        topic: &Arc<Topic>,
        (number, presence): (usize, Presence),
        dealt: Option<Vec<i32>>,
    ) -> KafkaResult<Self> {
        Ok(Self {
            handle: ConsumerHandle::open(control, config, &topic.name, signals)?,
            topic: Arc::clone(topic),
            number,
            presence,
            is_incremental: is_incremental(config),
            assigned: Mutex::new(dealt.or(is_incremental(config).then(Vec::new))),
            is_reading: false.into(),
            blocked: Mutex::default(),
            refresh: Mutex::new(MetadataRefresh::new(topic.positions.len())),
            born: Instant::now(),
        })
    }

    pub(super) fn subscribe(&self) -> Result<(), ClientError> {
        self.handle.subscribe().map_err(errors::client_error)
    }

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
        self.list(own, |partition| Offset::Offset(self.topic.positions[partition as usize].get()))
    }

    fn apply(&self, answers: Option<Handover>) {
        if let Err(code) = self.handle.read(&self.own_positions(), answers) {
            tracing::debug!("librdkafka: {code}");
        }
    }

    fn give_up(&self, is_lost: impl Fn(i32) -> bool) {
        let mut assigned = self.assigned.lock();
        let lost: Vec<_> =
            assigned.iter_mut().flat_map(|own| own.extract_if(.., |partition| is_lost(*partition))).collect();
        self.topic.ownership.lock().lose(self.number, &lost, Instant::now());
        assigned.take_if(|_| !self.is_incremental);
    }

    fn rebalance(&self, handover: Handover, mut partitions: Vec<i32>) {
        // Partitions that were added during the run are left alone.
        partitions.retain(|partition| (*partition as usize) < self.topic.positions.len());
        partitions.sort_unstable();
        match handover {
            Handover::Taken => {
                self.give_up(|partition| !self.is_incremental || partitions.binary_search(&partition).is_ok())
            }
            // That was under way when it died.
            Handover::Given if self.presence.standing() == Some(Standing::Dead) => {}
            Handover::Given => {
                self.topic.ownership.lock().gain(self.number, &partitions, Instant::now());
                partitions
                    .iter()
                    .for_each(|partition| self.topic.is_resuming[*partition as usize].store(true, Relaxed));
                let mut assigned = self.assigned.lock();
                partitions.extend(assigned.take().into_iter().flatten().filter(|_| self.is_incremental));
                *assigned = Some(partitions);
            }
        }
        self.apply(Some(handover));
    }

    #[cold]
    fn note_resumed(&self, partition: i32, record_age: Duration) {
        self.topic.is_resuming[partition as usize].store(false, Relaxed);
        self.topic.ownership.lock().resume(partition, record_age, Instant::now());
    }

    fn take_standing(&self, standing: Standing) {
        match standing {
            Standing::Member => drop(self.subscribe()),
            Standing::Outside => self.handle.unsubscribe(),
            Standing::Dead => {
                self.handle.signals().sockets.set_cut(true);
                self.give_up(|_| true);
                self.apply(None);
            }
        }
    }

    /// Lets a rebalance go on, while nothing is read. Gives a refusal, if one has come.
    pub(super) fn serve_events(&self) -> Option<Code> {
        loop {
            match self.handle.poll(Duration::ZERO)? {
                Polled::Error(code, _) if errors::is_fatal(code) => return Some(code),
                Polled::Rebalance(handover, partitions) => self.rebalance(handover, partitions),
                Polled::Error(..) | Polled::Message(_) | Polled::Other => {}
            }
        }
    }

    /// Negative where nothing is committed.
    pub(super) fn committed(&self, partitions: &[i32], timeout: Duration) -> Result<Vec<i64>, ClientError> {
        let mut list = self.list(partitions.iter().copied(), |_| Offset::Invalid);
        if self.handle.has_group() {
            self.handle.committed(&mut list, timeout).map_err(errors::client_error)?;
        }
        Ok(list.elements().iter().map(|element| element.offset().to_raw().unwrap_or(-1)).collect())
    }

    fn now_ns(&self) -> u64 {
        self.born.elapsed().as_nanos() as u64
    }

    /// `None` if `reader` was not concerned. `arrived` is the partition that it was last told of an arrival from.
    #[inline(always)]
    async fn deliver(&self, polled: Polled<'_>, reader: &mut impl Reader, arrived: &mut Option<i32>) -> Option<Next> {
        let message = match polled {
            Polled::Message(message) => message,
            Polled::Other => return None,
            Polled::Rebalance(handover, partitions) => {
                self.rebalance(handover, partitions);
                return None;
            }
            Polled::Error(..) if !reader.arrive() => return Some(Next::Stop),
            Polled::Error(code, place) => {
                self.notice(code, place).into_iter().for_each(|notice| reader.note(notice));
                return Some(Next::Go);
            }
        };
        let (partition, offset, payload) = message.parts();
        if arrived.replace(partition) != Some(partition) && !reader.arrive() {
            return Some(Next::Stop);
        }
        let position = &self.topic.positions[partition as usize];
        if self.topic.is_resuming[partition as usize].load(Relaxed) {
            self.note_resumed(partition, message.age());
        }
        let record = Record { partition, offset, payload, is_damaged: false, is_redelivered: false };
        let next = reader.take(record, || message.broker());
        let next = if next == Next::Later { reader.resume().await } else { next };
        match next {
            Next::Go | Next::Later => position.set(offset + 1),
            Next::Stop => {}
            Next::Seek(offset) => {
                position.set(offset);
                self.handle.seek(partition, offset);
            }
        }
        Some(next)
    }

    async fn deliver_batch(&self, reader: &mut impl Reader) {
        let (mut batch, mut arrived, mut rewound) = (self.handle.poll_batch(), None, Vec::new());
        for polled in batch.messages() {
            let partition = match &polled {
                Polled::Message(message) => Some(message.parts().0),
                Polled::Error(_, place) => place.map(|(partition, _)| partition),
                _ => None,
            };
            // What follows a seek in the batch was fetched before it.
            if !rewound.contains(&partition) {
                match self.deliver(polled, reader, &mut arrived).await {
                    Some(Next::Stop) => break,
                    Some(Next::Seek(_)) => rewound.push(partition),
                    _ => {}
                }
            }
        }
        for polled in std::mem::take(&mut batch.others) {
            self.deliver(polled, reader, &mut arrived).await;
        }
    }

    fn notice(&self, code: Code, place: Option<(i32, i64)>) -> Option<Notice> {
        // In a batch, librdkafka does not name a fatal error's cause.
        let cause = (code == Code::Fatal).then(|| self.handle.client().fatal_error()).flatten();
        let code = cause.map_or(code, |(code, _)| code);
        match (code, place) {
            (Code::PartitionEOF, Some((partition, offset))) => Some(Notice::End(partition, offset)),
            (_, _) if errors::is_fatal(code) => Some(Notice::Refused(errors::client_error(code))),
            // librdkafka would fetch the same batch again and again.
            (
                Code::BadMessage | Code::BadCompression | Code::InvalidMessage | Code::NotImplemented,
                Some((partition, offset)),
            ) => self.blocked.lock().insert(partition).then(|| {
                self.handle.set_paused(&self.list([partition], |_| Offset::Invalid), true);
                Notice::Blocked(Damage { partition, offset, error: ResponseError::CorruptMessage.into() })
            }),
            _ => {
                self.refresh.lock().alert(self.now_ns());
                None
            }
        }
    }
}

impl Consumer for RdkafkaConsumer {
    fn topic(&self) -> &str {
        &self.topic.name
    }

    fn partitions(&self) -> Option<Vec<i32>> {
        self.assigned.lock().clone()
    }

    fn set_reading(&self, is_reading: bool) {
        let blocked = std::mem::take(&mut *self.blocked.lock());
        if !blocked.is_empty() {
            self.handle.set_paused(&self.list(blocked, |_| Offset::Invalid), false);
        }
        self.is_reading.store(is_reading, Relaxed);
        self.apply(None);
    }

    async fn poll(&self, timeout: Duration, reader: &mut impl Reader) -> bool {
        let Some(polled) = self.handle.poll(timeout) else { return false };
        let is_message = matches!(polled, Polled::Message(_));
        let Some(next) = self.deliver(polled, reader, &mut None).await else { return false };
        // In an incremental group, librdkafka would resume a partition from before a batch that a rebalance interrupts.
        if is_message && next == Next::Go && reader.is_only_counting() && !self.is_incremental {
            self.deliver_batch(reader).await;
        }
        true
    }

    fn maintain(&self) {
        if self.presence.follow(|standing| self.take_standing(standing)) != Standing::Dead {
            self.refresh.lock().look(self.handle.client(), self.topic(), self.now_ns(), || false);
        }
    }

    fn take_fetches(&self) -> Fetches {
        self.handle.signals().take_fetches()
    }

    fn store_positions(&self) {
        if self.handle.has_group() {
            let list = self.own_positions();
            list.elements().iter_mut().for_each(|element| element.set_metadata(COMMIT_MARK));
            self.handle.store(&list);
        }
    }

    async fn edges(&self, partitions: &[i32], edge: Edge, timeout: Duration) -> Result<Vec<i64>, ClientError> {
        let time = if edge == Edge::Start { Offset::Beginning } else { Offset::End };
        let mut list = self.list(partitions.iter().copied(), |_| time);
        self.handle.offsets_for_times(&mut list, timeout).map_err(errors::client_error)?;
        let mut offsets = offsets_in(&list).map_err(|error| errors::client_error(code_of(&error)))?;
        // Under `read_committed`, the end that librdkafka asks for is the last stable offset.
        for (offset, partition) in offsets.iter_mut().zip(partitions).filter(|_| edge == Edge::End) {
            *offset = self.handle.high_watermark(*partition).max(*offset);
        }
        Ok(offsets)
    }
}
