//! One member of a consumer group, which reads only when it is told to.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use super::errors::{self, code_of};
use super::handle::source_of;
use super::lookout::Lookout;
use super::settings::Logged;
use crate::driver::Fault;
use crate::driver::reading::{Edge, Member, Next, Notice, Position, Reader, Record};

/// Positions are shared, so that a rebalance in mid-run neither repeats nor skips a record.
pub(super) struct Topic {
    pub(super) name: String,
    pub(super) positions: Vec<Position>,
}

struct Context {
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
        self.list(own, |partition| Offset::Offset(self.topic.positions[partition as usize].get()))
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

pub(crate) struct Consumer {
    client: BaseConsumer<Context>,
    lookout: Mutex<Lookout>,
    /// Where the lookout's clock starts.
    born: Instant,
}

fn offsets_in(list: &TopicPartitionList) -> KafkaResult<Vec<i64>> {
    list.elements().iter().map(|element| element.error().map(|()| element.offset().to_raw().unwrap_or(-1))).collect()
}

impl Consumer {
    pub(super) fn new(config: &ClientConfig, topic: &Arc<Topic>) -> KafkaResult<Self> {
        let context = Context { topic: Arc::clone(topic), assigned: Mutex::new(None), is_reading: false.into() };
        let lookout = Mutex::new(Lookout::new(topic.positions.len()));
        Ok(Self { client: config.create_with_context(context)?, lookout, born: Instant::now() })
    }

    pub(super) fn subscribe(&self) -> KafkaResult<()> {
        self.client.subscribe(&[self.topic()])
    }

    /// Lets a rebalance go on, while nothing is read.
    pub(super) fn serve_events(&self) -> Option<Fault> {
        let error = self.client.poll(Duration::ZERO)?.err()?;
        tracing::debug!("librdkafka: {error}");
        Some(errors::fault(code_of(&error)))
    }

    /// Negative where nothing is committed.
    pub(super) fn committed(&self, partitions: &[i32], patience: Duration) -> KafkaResult<Vec<i64>> {
        let list = self.client.context().list(partitions.iter().copied(), |_| Offset::Invalid);
        let list = self.client.committed_offsets(list, patience)?;
        Ok(list.elements().iter().map(|element| element.offset().to_raw().unwrap_or(-1)).collect())
    }

    fn now_ns(&self) -> u64 {
        self.born.elapsed().as_nanos() as u64
    }

    fn notice(&self, error: &KafkaError) -> Option<Notice> {
        match (error, code_of(error)) {
            (KafkaError::PartitionEOF(partition), _) => Some(Notice::End(*partition)),
            (_, code) if errors::is_lasting(code) => Some(Notice::Refused(errors::fault(code))),
            (_, code @ (Code::BadMessage | Code::BadCompression | Code::InvalidMessage)) => {
                Some(Notice::Unreadable(errors::fault(code)))
            }
            _ => {
                tracing::debug!("librdkafka: {error}");
                self.lookout.lock().alert(self.now_ns());
                None
            }
        }
    }
}

impl Member for Consumer {
    fn topic(&self) -> &str {
        &self.client.context().topic.name
    }

    fn partitions(&self) -> Option<Vec<i32>> {
        self.client.context().assigned.lock().clone()
    }

    fn set_reading(&self, is_reading: bool) {
        self.client.context().is_reading.store(is_reading, Relaxed);
        self.client.context().apply(&self.client);
    }

    fn poll(&self, patience: Duration, reader: &mut impl Reader) -> bool {
        let Some(polled) = self.client.poll(patience) else { return false };
        match (polled, reader.arrive()) {
            (_, false) => {}
            (Err(error), _) => self.notice(&error).into_iter().for_each(|notice| reader.note(notice)),
            (Ok(message), _) => {
                let (partition, offset) = (message.partition(), message.offset());
                let payload = message.payload().unwrap_or_default();
                let position = &self.client.context().topic.positions[partition as usize];
                match reader.take(Record { partition, offset, payload, is_damaged: false }, || source_of(&message)) {
                    Next::Go => position.set(offset + 1),
                    Next::Stop => {}
                    Next::Seek(offset) => {
                        position.set(offset);
                        let _ = self.client.seek(self.topic(), partition, Offset::Offset(offset), Duration::ZERO);
                    }
                }
            }
        }
        true
    }

    fn upkeep(&self) {
        self.lookout.lock().look(self.client.client(), self.topic(), self.now_ns(), || false);
    }

    fn store_positions(&self) {
        let _ = self.client.store_offsets(&self.client.context().own_positions());
    }

    fn edges(&self, partitions: &[i32], edge: Edge, patience: Duration) -> Result<Vec<i64>, Fault> {
        let time = if edge == Edge::Start { Offset::Beginning } else { Offset::End };
        let list = self.client.context().list(partitions.iter().copied(), |_| time);
        let found = self.client.offsets_for_times(list, patience).and_then(|list| offsets_in(&list));
        found.map_err(|error| errors::fault(code_of(&error)))
    }
}
