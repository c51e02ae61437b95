//! A share consumer on librdkafka's C interface, which the Rust crate does not wrap. A poll acknowledges all that the
//! poll before it gave.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, TopicPartitionList};

use crate::driver::ControlClient;
use crate::driver::rdkafka::signals::{self, Context, Failed, OK, Signals, checked_call, millis, payload_of};
use crate::driver::rdkafka::token_feed::TokenFeed;

/// What one poll gave.
pub(super) struct Deliveries(*mut c::rd_kafka_messages_t);

pub(super) struct Delivery<'a>(&'a c::rd_kafka_message_t);

impl Deliveries {
    pub(super) fn iter(&self) -> impl Iterator<Item = Delivery<'_>> {
        // SAFETY: the list is alive, and keeps its messages.
        (0..unsafe { c::rd_kafka_messages_count(self.0) })
            .filter_map(|index| unsafe { c::rd_kafka_messages_get(self.0, index).as_ref() }.map(Delivery))
    }
}

impl Drop for Deliveries {
    fn drop(&mut self) {
        // SAFETY: the list is ours, and is not used again.
        unsafe { c::rd_kafka_messages_destroy(self.0) }
    }
}

impl Delivery<'_> {
    /// The partition, the offset and the payload.
    pub(super) fn parts(&self) -> Result<(i32, i64, &[u8]), Code> {
        if self.0.err == OK {
            // SAFETY: the message is librdkafka's own, and alive.
            Ok((self.0.partition, self.0.offset, unsafe { payload_of(self.0) }))
        } else {
            Err(self.0.err.into())
        }
    }

    pub(super) fn is_repeat(&self) -> bool {
        // SAFETY: the message is librdkafka's own, and alive.
        unsafe { c::rd_kafka_message_delivery_count(self.0) > 1 }
    }

    pub(super) fn broker(&self) -> Option<i32> {
        // SAFETY: the message is librdkafka's own, and alive.
        Some(unsafe { c::rd_kafka_message_broker_id(self.0) }).filter(|id| *id >= 0)
    }
}

pub(super) struct ShareHandle {
    share: *mut c::rd_kafka_share_t,
    feed: Option<TokenFeed>,
    /// Boxed, because librdkafka has its address.
    context: Box<Context>,
}

// SAFETY: any thread may use a share consumer.
unsafe impl Send for ShareHandle {}
// SAFETY: librdkafka refuses a call while another thread is in one.
unsafe impl Sync for ShareHandle {}

impl ShareHandle {
    pub(super) fn open(control: &ControlClient, config: &ClientConfig, signals: Signals) -> KafkaResult<Self> {
        let context = Box::new(Context(Arc::new(signals)));
        let (native, mut complaint) = (signals::native_config(config, &context)?, [0; 512]);
        // SAFETY: the context outlives the consumer, which takes over the configuration if it is made.
        let share = unsafe {
            c::rd_kafka_conf_set_opaque(native.ptr(), ptr::from_ref(&*context).cast_mut().cast());
            c::rd_kafka_share_consumer_new(native.ptr(), complaint.as_mut_ptr(), complaint.len())
        };
        if share.is_null() {
            // SAFETY: librdkafka ends its text with a zero byte.
            return Err(KafkaError::ClientCreation(unsafe { signals::text_at(complaint.as_ptr()) }));
        }
        std::mem::forget(native);
        // SAFETY: `drop` ends the feed before the client goes.
        let feed = unsafe { TokenFeed::start(control, context.0.client.load(Acquire)) };
        Ok(Self { share, feed, context })
    }

    pub(super) fn signals(&self) -> &Signals {
        &self.context.0
    }

    pub(super) fn subscribe(&self, topic: &str) -> Result<(), Code> {
        let mut topics = TopicPartitionList::new();
        topics.add_topic_unassigned(topic);
        // SAFETY: the consumer and the list are alive.
        signals::checked(unsafe { c::rd_kafka_share_subscribe(self.share, topics.ptr()) })
    }

    /// Acknowledges what it has been given, and leaves the group.
    pub(super) fn unsubscribe(&self) {
        // SAFETY: the consumer is alive.
        unsafe {
            let _ = checked_call(c::rd_kafka_share_commit_async(self.share));
            c::rd_kafka_share_unsubscribe(self.share);
        }
    }

    pub(super) fn poll(&self, timeout: Duration) -> Result<Option<Deliveries>, Failed> {
        let mut messages = ptr::null_mut();
        // SAFETY: the consumer is alive.
        unsafe { checked_call(c::rd_kafka_share_poll(self.share, millis(timeout), &raw mut messages)) }?;
        Ok((!messages.is_null()).then(|| Deliveries(messages)))
    }
}

impl Drop for ShareHandle {
    fn drop(&mut self) {
        self.signals().sockets.set_cut(false);
        // SAFETY: the consumer is ours, and is not used again.
        unsafe {
            let _ = checked_call(c::rd_kafka_share_consumer_close(self.share));
            self.feed = None;
            let _ = checked_call(c::rd_kafka_share_destroy(self.share));
        }
    }
}
