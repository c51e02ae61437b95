//! One consumer, in a group or with partitions that it was dealt. It reads only when it is told to.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::consumer_handle::{ConsumerHandle, Polled};
use super::errors::{self, code_of};
use super::metadata_refresh::MetadataRefresh;
use crate::driver::reading::{Consumer, Damage, Edge, Fetches, Next, Notice, Position, Reader, Record};
use crate::driver::{COMMIT_MARK, ClientError, ControlClient};

/// Positions are shared, so that a rebalance in mid-run neither repeats nor skips a record.
pub(super) struct Topic {
    pub(super) name: String,
    pub(super) positions: Vec<Position>,
}

pub(crate) struct RdkafkaConsumer {
    handle: ConsumerHandle,
    topic: Arc<Topic>,
    /// `None` during a rebalance.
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
        config: &ClientConfig,
        topic: &Arc<Topic>,
        dealt: Option<Vec<i32>>,
    ) -> KafkaResult<Self> {
        Ok(Self {
            handle: ConsumerHandle::open(control, config, &topic.name)?,
            topic: Arc::clone(topic),
            assigned: Mutex::new(dealt),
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

    fn apply(&self) {
        if let Err(code) = self.handle.read(Some(&self.own_positions())) {
            tracing::debug!("librdkafka: {code}");
        }
    }

    fn rebalance(&self, given: Option<Vec<i32>>) {
        let Some(mut given) = given else {
            *self.assigned.lock() = None;
            let _ = self.handle.read(None);
            return;
        };
        // Partitions that were added during the run are left alone.
        given.retain(|partition| (*partition as usize) < self.topic.positions.len());
        *self.assigned.lock() = Some(given);
        self.apply();
    }

    /// Lets a rebalance go on, while nothing is read. Gives a refusal, if one has come.
    pub(super) fn serve_events(&self) -> Option<Code> {
        loop {
            match self.handle.poll(Duration::ZERO)? {
                Polled::Error(code, _) if errors::is_fatal(code) => return Some(code),
                Polled::Rebalance(given) => self.rebalance(given),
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

    fn notice(&self, code: Code, place: Option<(i32, i64)>) -> Option<Notice> {
        match (code, place) {
            (Code::PartitionEOF, Some((partition, _))) => Some(Notice::End(partition)),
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
        self.apply();
    }

    async fn poll(&self, timeout: Duration, reader: &mut impl Reader) -> bool {
        let Some(polled) = self.handle.poll(timeout) else { return false };
        match polled {
            Polled::Other => return false,
            Polled::Rebalance(given) => {
                self.rebalance(given);
                return false;
            }
            _ if !reader.arrive() => {}
            Polled::Error(code, place) => self.notice(code, place).into_iter().for_each(|notice| reader.note(notice)),
            Polled::Message(message) => {
                let (partition, offset, payload) = message.parts();
                let position = &self.topic.positions[partition as usize];
                let next = reader.take(Record { partition, offset, payload, is_damaged: false }, || message.broker());
                match if next == Next::Later { reader.resume().await } else { next } {
                    Next::Go | Next::Later => position.set(offset + 1),
                    Next::Stop => {}
                    Next::Seek(offset) => {
                        position.set(offset);
                        self.handle.seek(partition, offset);
                    }
                }
            }
        }
        true
    }

    fn maintain(&self) {
        self.refresh.lock().look(self.handle.client(), self.topic(), self.now_ns(), || false);
    }

    fn take_fetches(&self) -> Fetches {
        let signals = self.handle.signals();
        let counts = std::mem::take(&mut *signals.fetched.lock());
        let throttles = std::mem::take(&mut *signals.throttles.lock());
        Fetches { counts, throttles, is_rebalancing: self.assigned.lock().is_none() }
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
