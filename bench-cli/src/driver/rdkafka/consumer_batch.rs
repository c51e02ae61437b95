//! Taking many messages from a consumer's queue in one call, which spares two readings of the clock for each.
//!
//! That call hands rebalances, errors and log lines to callbacks, where a single poll returns them as events.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr;

use rdkafka::bindings as c;
use rdkafka::config::NativeClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::RDKafkaRespErr;

use super::consumer_handle::Polled;
use super::signals::{Queue, text_at};

const MOST_MESSAGES: usize = 256;

thread_local! {
    /// What the callbacks are told while this thread takes a batch.
    static TOLD: RefCell<Option<Vec<Polled<'static>>>> = const { RefCell::new(None) };
}

/// False unless a batch is being taken.
fn tell(polled: Polled<'static>) -> bool {
    TOLD.with_borrow_mut(|told| told.as_mut().map(|told| told.push(polled)).is_some())
}

unsafe extern "C" fn on_rebalance(
    client: *mut c::rd_kafka_t,
    code: c::rd_kafka_resp_err_t,
    partitions: *mut c::rd_kafka_topic_partition_list_t,
    _: *mut c_void,
) {
    // SAFETY: librdkafka keeps the client and the list alive during the call.
    unsafe {
        // Otherwise the client is being destroyed, and waits for an answer.
        if !tell(Polled::rebalance(code, partitions)) {
            c::rd_kafka_assign(client, ptr::null());
        }
    }
}

unsafe extern "C" fn on_error(_: *mut c::rd_kafka_t, code: c_int, reason: *const c_char, _: *mut c_void) {
    // SAFETY: librdkafka keeps the text alive during the call.
    tracing::debug!("librdkafka: {}", unsafe { text_at(reason) });
    tell(Polled::Error(RDKafkaRespErr::try_from(code).map_or(Code::Unknown, Code::from), None));
}

unsafe extern "C" fn on_log(_: *const c::rd_kafka_t, _: c_int, facility: *const c_char, text: *const c_char) {
    // SAFETY: librdkafka keeps the texts alive during the call.
    let (facility, text) = unsafe { (text_at(facility), text_at(text)) };
    tracing::debug!("librdkafka {facility}: {text}");
}

pub(super) fn set_callbacks(config: &NativeClientConfig) {
    // SAFETY: the configuration is alive, and no callback uses its opaque.
    unsafe {
        c::rd_kafka_conf_set_rebalance_cb(config.ptr(), Some(on_rebalance));
        c::rd_kafka_conf_set_error_cb(config.ptr(), Some(on_error));
        c::rd_kafka_conf_set_log_cb(config.ptr(), Some(on_log));
    }
}

pub(super) struct MessageBatch<'a> {
    messages: [*mut c::rd_kafka_message_t; MOST_MESSAGES],
    count: usize,
    /// What came besides the messages. A rebalance among it has to be answered.
    pub(super) others: Vec<Polled<'static>>,
    queue: PhantomData<&'a Queue>,
}

impl<'a> MessageBatch<'a> {
    pub(super) fn take(queue: &'a Queue) -> Self {
        let mut messages = [ptr::null_mut(); MOST_MESSAGES];
        TOLD.set(Some(Vec::new()));
        // SAFETY: the queue is alive, and the array has that much room.
        let count = unsafe { c::rd_kafka_consume_batch_queue(queue.0, 0, messages.as_mut_ptr(), MOST_MESSAGES) };
        Self { messages, count: count.max(0) as usize, others: TOLD.take().unwrap_or_default(), queue: PhantomData }
    }

    /// With the errors of their partitions between them.
    pub(super) fn messages(&self) -> impl Iterator<Item = Polled<'_>> {
        // SAFETY: the batch keeps them alive.
        self.messages[..self.count].iter().map(|raw| unsafe { Polled::fetched(*raw, None) })
    }
}

impl Drop for MessageBatch<'_> {
    fn drop(&mut self) {
        for message in &self.messages[..self.count] {
            // SAFETY: the message is ours, and is not used again.
            unsafe { c::rd_kafka_message_destroy(*message) };
        }
    }
}
