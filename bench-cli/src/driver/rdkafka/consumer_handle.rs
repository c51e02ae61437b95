//! A consumer on librdkafka's C interface.
//!
//! `BaseConsumer` takes no interceptor and no callback for throttling, drops the partition from an error, and
//! reads nothing without a group.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::CString;
use std::ptr;
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;
use rdkafka::bindings as c;
use rdkafka::bindings::rd_kafka_resp_err_t as RawCode;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaType;
use rdkafka::{ClientConfig, TopicPartitionList};

use super::consumer_batch::{self, MessageBatch};
use super::signals::{
    self, Context, Event, OK, Queue, Signals, checked, checked_call, elements_of, millis, payload_of,
};
use super::token_feed::WithTokens;
use crate::driver::ControlClient;

const CLOSE_POLL: Duration = Duration::from_millis(100);
/// A minute's worth. A coordinator that is dead ends the wait after a session's timeout.
const MOST_CLOSE_POLLS: u32 = 600;

pub(super) enum Polled<'a> {
    Message(Message<'a>),
    /// With its partition and offset, if it has those.
    Error(Code, Option<(i32, i64)>),
    /// `read` has to follow.
    Rebalance(Handover, Vec<i32>),
    Other,
}

/// What a group does with some partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Handover {
    Given,
    Taken,
}

pub(super) struct Message<'a> {
    raw: *const c::rd_kafka_message_t,
    /// `None` for one that its batch keeps alive.
    _event: Option<Event<'a>>,
}

impl<'a> Polled<'a> {
    /// # Safety
    /// The message is alive for as long as the event is, or else for `'a`.
    pub(super) unsafe fn fetched(raw: *const c::rd_kafka_message_t, event: Option<Event<'a>>) -> Self {
        // SAFETY: the caller has seen to it.
        match unsafe { raw.as_ref() } {
            Some(raw) if raw.err == OK => Self::Message(Message { raw, _event: event }),
            Some(raw) => Self::Error(raw.err.into(), (!raw.rkt.is_null()).then_some((raw.partition, raw.offset))),
            None => Self::Other,
        }
    }

    /// # Safety
    /// The list is alive.
    pub(super) unsafe fn rebalance(code: RawCode, list: *mut c::rd_kafka_topic_partition_list_t) -> Self {
        let is_given = code == RawCode::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        // SAFETY: the caller has seen to it.
        let partitions = unsafe { elements_of(list) }.iter().map(|element| element.partition).collect();
        Self::Rebalance(if is_given { Handover::Given } else { Handover::Taken }, partitions)
    }
}

impl Message<'_> {
    /// The partition, the offset and the payload.
    pub(super) fn parts(&self) -> (i32, i64, &[u8]) {
        // SAFETY: the event or the batch keeps the message and its payload alive.
        unsafe { ((*self.raw).partition, (*self.raw).offset, payload_of(&*self.raw)) }
    }

    /// By its timestamp.
    pub(super) fn age(&self) -> Duration {
        // SAFETY: the event or the batch keeps the message alive.
        let stamped_ms = unsafe { c::rd_kafka_message_timestamp(self.raw, ptr::null_mut()) };
        UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(Duration::from_millis(stamped_ms.max(0) as u64))
    }

    pub(super) fn broker(&self) -> Option<i32> {
        // SAFETY: the event or the batch keeps the message alive.
        Some(unsafe { c::rd_kafka_message_broker_id(self.raw) }).filter(|id| *id >= 0)
    }
}

/// Whether a group gives and takes some partitions at a time, where an eager one takes all and gives anew.
pub(super) fn is_incremental(config: &ClientConfig) -> bool {
    let is_cooperative = config.get("partition.assignment.strategy") == Some("cooperative-sticky");
    config.get("group.id").is_some() && (is_cooperative || config.get("group.protocol") == Some("consumer"))
}

/// A consumer of one topic. It is in a group if its configuration has a `group.id`.
pub(super) struct ConsumerHandle {
    name: CString,
    topic: *mut c::rd_kafka_topic_t,
    /// The partitions that are being fetched, if there is no group.
    started: Option<Mutex<Vec<i32>>>,
    /// Likewise, in an incremental group.
    fetching: Option<Mutex<BTreeSet<i32>>>,
    queue: Queue,
    client: WithTokens<Client<Context>>,
}

// SAFETY: librdkafka's handles may be used from any thread.
unsafe impl Send for ConsumerHandle {}
// SAFETY: they take their own locks.
unsafe impl Sync for ConsumerHandle {}

impl ConsumerHandle {
    pub(super) fn open(
        control: &ControlClient,
        config: &ClientConfig,
        topic: &str,
        signals: Signals,
    ) -> KafkaResult<Self> {
        let (name, has_group) = (CString::new(topic)?, config.get("group.id").is_some());
        let (kind, events) = (RDKafkaType::RD_KAFKA_CONSUMER, c::RD_KAFKA_EVENT_REBALANCE);
        let client = signals::open_with(control, config, kind, events, signals, consumer_batch::set_callbacks)?;
        // SAFETY: the client is alive, and the topic and the queue are given back before it goes.
        unsafe {
            let topic = c::rd_kafka_topic_new(client.native_ptr(), name.as_ptr(), ptr::null_mut());
            if topic.is_null() {
                return Err(KafkaError::ClientCreation(Code::from(c::rd_kafka_last_error()).to_string()));
            }
            let queue = Queue(if has_group {
                c::rd_kafka_poll_set_consumer(client.native_ptr());
                c::rd_kafka_queue_get_consumer(client.native_ptr())
            } else {
                c::rd_kafka_queue_get_main(client.native_ptr())
            });
            Ok(Self {
                name,
                topic,
                started: (!has_group).then(Mutex::default),
                fetching: is_incremental(config).then(Mutex::default),
                queue,
                client,
            })
        }
    }

    pub(super) fn client(&self) -> &Client<Context> {
        &self.client
    }

    pub(super) fn signals(&self) -> &Signals {
        &self.client.context().0
    }

    pub(super) fn has_group(&self) -> bool {
        self.started.is_none()
    }

    pub(super) fn subscribe(&self) -> Result<(), Code> {
        let mut topics = TopicPartitionList::new();
        topics.add_topic_unassigned(&self.name.to_string_lossy());
        // SAFETY: the client and the list are alive.
        checked(unsafe { c::rd_kafka_subscribe(self.client.native_ptr(), topics.ptr()) })
    }

    /// Leaves the group, which first takes its partitions.
    pub(super) fn unsubscribe(&self) {
        // SAFETY: the client is alive.
        unsafe { c::rd_kafka_unsubscribe(self.client.native_ptr()) };
    }

    /// A handover is answered with the call of its kind, even if that changes nothing.
    fn read_incrementally(
        &self,
        fetching: &mut BTreeSet<i32>,
        list: &TopicPartitionList,
        answers: Option<Handover>,
    ) -> Result<(), Code> {
        let (mut gone, mut new, name) =
            (TopicPartitionList::new(), TopicPartitionList::new(), self.name.to_string_lossy());
        let before = std::mem::take(fetching);
        for element in list.elements() {
            fetching.insert(element.partition());
            if !before.contains(&element.partition()) {
                let _ = new.add_partition(&name, element.partition()).set_offset(element.offset());
            }
        }
        for partition in before.difference(fetching) {
            gone.add_partition(&name, *partition);
        }
        let calls = [(Handover::Taken, gone), (Handover::Given, new)];
        for (kind, list) in calls.into_iter().filter(|(kind, list)| list.count() > 0 || answers == Some(*kind)) {
            let call =
                if kind == Handover::Given { c::rd_kafka_incremental_assign } else { c::rd_kafka_incremental_unassign };
            // SAFETY: the client and the list are alive.
            unsafe { checked_call(call(self.client.native_ptr(), list.ptr())) }.map_err(|failed| failed.code)?;
        }
        Ok(())
    }

    /// From now on, reads these partitions from their offsets, and no others. In an incremental group, those that it
    /// reads already go on from where they are.
    pub(super) fn read(&self, list: &TopicPartitionList, answers: Option<Handover>) -> Result<(), Code> {
        if let Some(fetching) = &self.fetching {
            return self.read_incrementally(&mut fetching.lock(), list, answers);
        }
        let Some(mut started) = self.started.as_ref().map(Mutex::lock) else {
            let list = if answers == Some(Handover::Taken) { ptr::null_mut() } else { list.ptr() };
            // SAFETY: the client and the list are alive.
            return checked(unsafe { c::rd_kafka_assign(self.client.native_ptr(), list) });
        };
        // SAFETY: the topic and the queue are alive, and `drop` stops what is started.
        unsafe {
            for partition in started.drain(..) {
                c::rd_kafka_consume_stop(self.topic, partition);
            }
            for element in elements_of(list.ptr()) {
                if c::rd_kafka_consume_start_queue(self.topic, element.partition, element.offset, self.queue.0) < 0 {
                    return Err(c::rd_kafka_last_error().into());
                }
                started.push(element.partition);
            }
        }
        Ok(())
    }

    pub(super) fn set_paused(&self, list: &TopicPartitionList, is_paused: bool) {
        let call = if is_paused { c::rd_kafka_pause_partitions } else { c::rd_kafka_resume_partitions };
        // SAFETY: the client and the list are alive.
        unsafe { call(self.client.native_ptr(), list.ptr()) };
    }

    /// It does not wait.
    pub(super) fn seek(&self, partition: i32, offset: i64) {
        // SAFETY: the topic is alive.
        unsafe { c::rd_kafka_seek(self.topic, partition, offset, 0) };
    }

    /// For the next commit.
    pub(super) fn store(&self, list: &TopicPartitionList) {
        // SAFETY: the client and the list are alive.
        unsafe { c::rd_kafka_offsets_store(self.client.native_ptr(), list.ptr()) };
    }

    /// Fills in the list's offsets.
    pub(super) fn committed(&self, list: &mut TopicPartitionList, timeout: Duration) -> Result<(), Code> {
        // SAFETY: the client and the list are alive.
        checked(unsafe { c::rd_kafka_committed(self.client.native_ptr(), list.ptr(), millis(timeout)) })
    }

    /// Replaces the list's times with offsets.
    pub(super) fn offsets_for_times(&self, list: &mut TopicPartitionList, timeout: Duration) -> Result<(), Code> {
        // SAFETY: the client and the list are alive.
        checked(unsafe { c::rd_kafka_offsets_for_times(self.client.native_ptr(), list.ptr(), millis(timeout)) })
    }

    /// As of the last fetch, and negative before the first.
    pub(super) fn high_watermark(&self, partition: i32) -> i64 {
        let (mut low, mut high) = (-1, -1);
        // SAFETY: the client and the name are alive.
        unsafe {
            c::rd_kafka_get_watermark_offsets(
                self.client.native_ptr(),
                self.name.as_ptr(),
                partition,
                &raw mut low,
                &raw mut high,
            )
        };
        high
    }

    pub(super) fn poll(&self, timeout: Duration) -> Option<Polled<'_>> {
        let event = self.queue.poll(timeout)?;
        // SAFETY: the event is alive, and is of the kind that each call is for.
        Some(unsafe {
            match event.kind() {
                c::RD_KAFKA_EVENT_FETCH => Polled::fetched(c::rd_kafka_event_message_next(event.0), Some(event)),
                c::RD_KAFKA_EVENT_ERROR => {
                    if event.code() != Code::PartitionEOF {
                        tracing::debug!("librdkafka: {}", event.reason());
                    }
                    let place = c::rd_kafka_event_topic_partition(event.0).as_mut().map(|place| {
                        let found = (place.partition, place.offset);
                        c::rd_kafka_topic_partition_destroy(place);
                        found
                    });
                    Polled::Error(event.code(), place)
                }
                c::RD_KAFKA_EVENT_REBALANCE => {
                    Polled::rebalance(c::rd_kafka_event_error(event.0), c::rd_kafka_event_topic_partition_list(event.0))
                }
                _ => {
                    if let Some([facility, text]) = event.logged() {
                        tracing::debug!("librdkafka {facility}: {text}");
                    }
                    Polled::Other
                }
            }
        })
    }

    /// What has come already. It does not wait.
    pub(super) fn poll_batch(&self) -> MessageBatch<'_> {
        MessageBatch::take(&self.queue)
    }

    /// Commits, and leaves the group.
    fn close(&self) {
        self.signals().sockets.set_cut(false);
        // SAFETY: the client and the queue are alive, and an error is ours to destroy.
        if unsafe { checked_call(c::rd_kafka_consumer_close_queue(self.client.native_ptr(), self.queue.0)) }.is_err() {
            return;
        }
        let mut idle_polls = 0;
        // SAFETY: the client is alive.
        while idle_polls < MOST_CLOSE_POLLS && unsafe { c::rd_kafka_consumer_closed(self.client.native_ptr()) } == 0 {
            match self.poll(CLOSE_POLL) {
                Some(Polled::Rebalance(..)) => drop(self.read(&TopicPartitionList::new(), Some(Handover::Taken))),
                Some(_) => {}
                None => idle_polls += 1,
            }
        }
    }
}

impl Drop for ConsumerHandle {
    fn drop(&mut self) {
        if self.has_group() {
            self.close();
        } else {
            let _ = self.read(&TopicPartitionList::new(), None);
            // Records that were fetched hold on to the topic.
            while self.queue.poll(Duration::ZERO).is_some() {}
        }
        // SAFETY: the topic is ours, and is not used again.
        unsafe { c::rd_kafka_topic_destroy(self.topic) };
    }
}
