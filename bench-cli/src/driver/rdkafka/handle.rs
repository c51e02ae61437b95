//! A producer on librdkafka's C interface.
//!
//! `BaseProducer` copies every payload, and its `poll` either spins or sleeps a whole millisecond,
//! which would cap 128 in flight near 128,000 messages a second. This one sends from the pool
//! without a copy, and wakes its thread when an acknowledgement comes.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int, c_void};
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaType;

use super::signals::{self, Context, Event, OK, Queue, Signals, checked_call, signals};
use super::token_feed::WithTokens;
use crate::driver::ControlClient;
use crate::load::Key;

unsafe extern "C" fn on_queue_filled(_: *mut c::rd_kafka_t, opaque: *mut c_void) {
    // SAFETY: `Handle::open` passed the signals.
    if let Some(waiter) = unsafe { signals(opaque) }.waiter.get() {
        waiter.unpark();
    }
}

pub(super) struct Outgoing<'a> {
    /// Comes back in the message's `Report`.
    pub(super) number: usize,
    pub(super) partition: u32,
    pub(super) key: Option<Key>,
    pub(super) payload: &'a [u8],
}

/// What became of one message.
pub(super) struct Report<'a>(&'a c::rd_kafka_message_t);

impl Report<'_> {
    pub(super) fn number(&self) -> usize {
        self.0._private.addr()
    }

    /// The offset, which is negative with `acks=0`.
    pub(super) fn outcome(&self) -> Result<i64, Code> {
        if self.0.err == OK { Ok(self.0.offset) } else { Err(self.0.err.into()) }
    }

    pub(super) fn broker(&self) -> Option<i32> {
        // SAFETY: the message is librdkafka's own, and its event is alive.
        Some(unsafe { c::rd_kafka_message_broker_id(self.0) }).filter(|id| *id >= 0)
    }
}

/// The reports that came together: as a rule, those of one request.
pub(super) struct Reports<'a>(Event<'a>);

impl Reports<'_> {
    pub(super) fn next(&mut self) -> Option<Report<'_>> {
        // SAFETY: the event is alive, and keeps the messages that it hands out until it is destroyed.
        unsafe { c::rd_kafka_event_message_next(self.0.0).as_ref() }.map(Report)
    }

    /// False for messages that timed out in the client's queue.
    pub(super) fn ends_a_request(&self) -> bool {
        self.0.code() != Code::MessageTimedOut
    }
}

pub(super) enum Collected<'a> {
    Reports(Reports<'a>),
    /// An error after which the client tries again.
    Retry(Code),
    /// An idempotent client has begun a new epoch, under which it sends again all that is not acknowledged.
    NewEpoch,
}

fn from_log(facility: &str, line: &str) -> Option<Collected<'static>> {
    match facility {
        "REQERR" => retried_error(line).map(Collected::Retry),
        "DRAIN" if line.contains("bumped epoch") => Some(Collected::NewEpoch),
        _ => None,
    }
}

fn retried_error(line: &str) -> Option<Code> {
    let (_, rest) = line.split_once("ProduceRequest failed: ")?;
    let mut codes = (1..200).filter_map(|number| c::rd_kafka_resp_err_t::try_from(number).ok());
    // SAFETY: librdkafka has a text for every code.
    codes
        .find(|code| rest.starts_with(&(unsafe { signals::text_at(c::rd_kafka_err2str(*code)) } + ": ")))
        .map(Code::from)
}

/// A producer for one topic. Payloads that it does not copy live for `'pool`.
pub(super) struct Handle<'pool> {
    topic: *mut c::rd_kafka_topic_t,
    queue: Queue,
    staged: Vec<c::rd_kafka_message_t>,
    /// On each record: a name and a value.
    pub(super) headers: Vec<(CString, Vec<u8>)>,
    client: WithTokens<Client<Context>>,
    /// Invariant, so that a shorter borrow cannot pass for the pool's.
    pool: PhantomData<&'pool mut &'pool [u8]>,
}

// SAFETY: librdkafka's handles may be used from any thread, and `staged` is read only within `produce`.
unsafe impl Send for Handle<'_> {}

impl<'pool> Handle<'pool> {
    pub(super) fn open(
        control: &ControlClient,
        config: &ClientConfig,
        topic: &str,
        signals: Signals,
    ) -> KafkaResult<Self> {
        let name = CString::new(topic)?;
        let client = signals::open(control, config, RDKafkaType::RD_KAFKA_PRODUCER, c::RD_KAFKA_EVENT_DR, signals)?;
        let opaque = Arc::as_ptr(&client.context().0).cast_mut().cast();
        // SAFETY: the client is alive, and both handles are given back before it goes.
        unsafe {
            let topic = c::rd_kafka_topic_new(client.native_ptr(), name.as_ptr(), ptr::null_mut());
            if topic.is_null() {
                return Err(KafkaError::ClientCreation(Code::from(c::rd_kafka_last_error()).to_string()));
            }
            let queue = Queue(c::rd_kafka_queue_get_main(client.native_ptr()));
            c::rd_kafka_queue_cb_event_enable(queue.0, Some(on_queue_filled), opaque);
            Ok(Self { topic, queue, staged: Vec::new(), headers: Vec::new(), client, pool: PhantomData })
        }
    }

    pub(super) fn signals(&self) -> &Signals {
        &self.client.context().0
    }

    pub(super) fn client(&self) -> &Client<Context> {
        &self.client
    }

    /// `refused` gets the number of each message that the client does not take.
    pub(super) fn send(&mut self, messages: &[Outgoing<'pool>], refused: impl FnMut(usize, Code)) {
        self.produce(messages, 0, refused);
    }

    pub(super) fn send_copies(&mut self, messages: &[Outgoing<'_>], refused: impl FnMut(usize, Code)) {
        self.produce(messages, c::RD_KAFKA_MSG_F_COPY, refused);
    }

    fn produce(&mut self, messages: &[Outgoing<'_>], flags: c_int, mut refused: impl FnMut(usize, Code)) {
        self.staged.clear();
        self.staged.extend(messages.iter().zip(0..).map(|(message, order)| c::rd_kafka_message_t {
            err: OK,
            rkt: ptr::null_mut(),
            partition: message.partition as i32,
            payload: message.payload.as_ptr().cast_mut().cast(),
            len: message.payload.len(),
            key: message.key.as_ref().map_or(ptr::null(), |key| key.as_ptr()).cast_mut().cast(),
            key_len: message.key.map_or(0, |key| key.len()),
            offset: order,
            _private: ptr::without_provenance_mut(message.number),
        }));
        // A partition's messages go in together, so that its broker's thread wakes to all of them.
        self.staged.sort_unstable_by_key(|message| (message.partition, message.offset));
        if !self.headers.is_empty() {
            return self.produce_with_headers(flags, refused);
        }
        let (flags, count) = (flags | c::RD_KAFKA_MSG_F_PARTITION, self.staged.len() as c_int);
        // SAFETY: librdkafka only reads payloads, and always copies keys. A payload that it does not
        // copy came through `send`, and so outlives this handle.
        if unsafe { c::rd_kafka_produce_batch(self.topic, -1, flags, self.staged.as_mut_ptr(), count) } < count {
            for message in self.staged.iter().filter(|message| message.err != OK) {
                refused(message._private.addr(), message.err.into());
            }
        }
    }

    /// One call for each staged message, since the call for many takes no headers.
    fn produce_with_headers(&self, flags: c_int, mut refused: impl FnMut(usize, Code)) {
        use c::rd_kafka_vtype_t::*;
        use c::{
            rd_kafka_vu_s__bindgen_ty_1 as Value, rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 as Memory,
            rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_2 as Header,
        };
        let field = |vtype, u| c::rd_kafka_vu_t { vtype, u };
        let mut fields = vec![
            field(RD_KAFKA_VTYPE_RKT, Value { rkt: self.topic }),
            field(RD_KAFKA_VTYPE_MSGFLAGS, Value { i: flags }),
        ];
        fields.extend(self.headers.iter().map(|(name, value)| {
            let header = Header { name: name.as_ptr(), val: value.as_ptr().cast(), size: value.len() as isize };
            field(RD_KAFKA_VTYPE_HEADER, Value { header })
        }));
        let shared = fields.len();
        for message in &self.staged {
            fields.truncate(shared);
            fields.extend([
                field(RD_KAFKA_VTYPE_PARTITION, Value { i32_: message.partition }),
                field(RD_KAFKA_VTYPE_KEY, Value { mem: Memory { ptr: message.key, size: message.key_len } }),
                field(RD_KAFKA_VTYPE_VALUE, Value { mem: Memory { ptr: message.payload, size: message.len } }),
                field(RD_KAFKA_VTYPE_OPAQUE, Value { ptr: message._private }),
            ]);
            if let Err(failed) =
                // SAFETY: as for the call in `produce`; and librdkafka copies the headers.
                unsafe {
                    checked_call(c::rd_kafka_produceva(self.client.native_ptr(), fields.as_ptr(), fields.len()))
                }
            {
                refused(message._private.addr(), failed.code);
            }
        }
    }

    /// The next thing that is waiting, if any.
    pub(super) fn collect(&self) -> Option<Collected<'_>> {
        loop {
            let event = self.queue.poll(Duration::ZERO)?;
            let collected = match event.kind() {
                c::RD_KAFKA_EVENT_DR => Some(Collected::Reports(Reports(event))),
                c::RD_KAFKA_EVENT_ERROR => {
                    tracing::debug!("librdkafka: {}", event.reason());
                    (event.code() == Code::BrokerTransportFailure).then_some(Collected::Retry(Code::NetworkException))
                }
                _ => event.logged().and_then(|[facility, line]| from_log(&facility, &line)),
            };
            if collected.is_some() {
                return collected;
            }
        }
    }
}

impl Drop for Handle<'_> {
    fn drop(&mut self) {
        let everything = c::RD_KAFKA_PURGE_F_QUEUE | c::RD_KAFKA_PURGE_F_INFLIGHT;
        // SAFETY: the client is alive. Messages hold on to the topic, so they go first.
        unsafe { c::rd_kafka_purge(self.client.native_ptr(), everything) };
        while self.collect().is_some() {}
        // SAFETY: the queue is alive; the topic is ours, and is not used again.
        unsafe {
            c::rd_kafka_queue_cb_event_enable(self.queue.0, None, ptr::null_mut());
            c::rd_kafka_topic_destroy(self.topic);
        }
    }
}
