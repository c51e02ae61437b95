//! A producer on librdkafka's C interface.
//!
//! `BaseProducer` copies every payload, and its `poll` either spins or sleeps a whole millisecond,
//! which would cap 128 in flight near 128,000 messages a second. This one sends from the pool
//! without a copy, and wakes its thread when an acknowledgement comes.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use parking_lot::Mutex;
use rdkafka::bindings as c;
use rdkafka::bindings::rd_kafka_resp_err_t as RawCode;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaType;
use rdkafka::{ClientConfig, ClientContext};

use super::lines::Lines;
use crate::load::Key;

const OK: RawCode = RawCode::RD_KAFKA_RESP_ERR_NO_ERROR;
const PRODUCE_API: i16 = 0;
const INTERCEPTOR: &CStr = c"chronik-bench";

/// What librdkafka's own threads tell.
#[derive(Debug, Default)]
pub(super) struct Signals {
    /// Unparked when there is something to collect.
    pub(super) waiter: OnceLock<Thread>,
    pub(super) brokers_up: Mutex<BTreeSet<i32>>,
    /// Produce requests that have been answered, or have failed.
    pub(super) requests_ended: AtomicU64,
    pub(super) throttled_ms: AtomicU64,
    /// Kept only if `follows_lines`.
    pub(super) lines: Lines,
    follows_lines: bool,
}

/// Keeps the signals alive until the client has been destroyed.
struct Context(Arc<Signals>);

impl ClientContext for Context {}

/// # Safety
/// `opaque` points to the `Signals` in the calling client's context.
unsafe fn signals<'a>(opaque: *mut c_void) -> &'a Signals {
    // SAFETY: `Client` destroys the client, and with it every caller, before it drops the context.
    unsafe { &*opaque.cast() }
}

unsafe extern "C" fn on_new(
    client: *mut c::rd_kafka_t,
    _: *const c::rd_kafka_conf_t,
    opaque: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> RawCode {
    // SAFETY: this is the one place where librdkafka lets interceptors be added to a client.
    unsafe {
        c::rd_kafka_interceptor_add_on_broker_state_change(client, INTERCEPTOR.as_ptr(), Some(on_state), opaque);
        if signals(opaque).follows_lines {
            c::rd_kafka_interceptor_add_on_request_sent(client, INTERCEPTOR.as_ptr(), Some(on_request), opaque);
        }
        c::rd_kafka_interceptor_add_on_response_received(client, INTERCEPTOR.as_ptr(), Some(on_response), opaque)
    }
}

unsafe extern "C" fn on_state(
    _: *mut c::rd_kafka_t,
    broker: i32,
    _: *const c_char,
    _: *const c_char,
    _: c_int,
    state: *const c_char,
    opaque: *mut c_void,
) -> RawCode {
    // SAFETY: `on_new` passed the signals on, and the state is one of librdkafka's static names.
    let (signals, state) = unsafe { (signals(opaque), CStr::from_ptr(state)) };
    signals.lines.closed(broker);
    let mut up = signals.brokers_up.lock();
    let _ = if state == c"UP" { up.insert(broker) } else { up.remove(&broker) };
    OK
}

unsafe extern "C" fn on_request(
    _: *mut c::rd_kafka_t,
    socket: c_int,
    _: *const c_char,
    broker: i32,
    api: i16,
    _: i16,
    _: i32,
    _: usize,
    opaque: *mut c_void,
) -> RawCode {
    if api == PRODUCE_API && socket >= 0 {
        // SAFETY: `on_new` passed the signals on, and only the calling thread closes the socket.
        unsafe { signals(opaque).lines.asked(broker, BorrowedFd::borrow_raw(socket)) };
    }
    OK
}

unsafe extern "C" fn on_response(
    _: *mut c::rd_kafka_t,
    _: c_int,
    _: *const c_char,
    broker: i32,
    api: i16,
    _: i16,
    _: i32,
    _: usize,
    _: i64,
    _: RawCode,
    opaque: *mut c_void,
) -> RawCode {
    // SAFETY: `on_new` passed the signals on.
    let signals = unsafe { signals(opaque) };
    signals.requests_ended.fetch_add((api == PRODUCE_API).into(), Relaxed);
    if api == PRODUCE_API && signals.follows_lines {
        signals.lines.answered(broker);
    }
    OK
}

unsafe extern "C" fn on_throttle(_: *mut c::rd_kafka_t, _: *const c_char, _: i32, millis: c_int, opaque: *mut c_void) {
    // SAFETY: `Client::new` makes the context the client's opaque.
    unsafe { &*opaque.cast::<Context>() }.0.throttled_ms.fetch_add(millis.max(0) as u64, Relaxed);
}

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

/// The broker that a consumer got a message from.
pub(super) fn source_of(message: &BorrowedMessage<'_>) -> Option<i32> {
    // SAFETY: the pointer is valid while the message is borrowed.
    Some(unsafe { c::rd_kafka_message_broker_id(message.ptr()) }).filter(|id| *id >= 0)
}

/// The reports that came together: as a rule, those of one request.
pub(super) struct Reports<'a>(*mut c::rd_kafka_event_t, PhantomData<&'a ()>);

impl Reports<'_> {
    pub(super) fn next(&mut self) -> Option<Report<'_>> {
        // SAFETY: the event is alive, and keeps the messages that it hands out until it is destroyed.
        unsafe { c::rd_kafka_event_message_next(self.0).as_ref() }.map(Report)
    }

    /// False for messages that timed out in the client's queue.
    pub(super) fn ends_a_request(&self) -> bool {
        // SAFETY: the event is alive.
        unsafe { c::rd_kafka_event_error(self.0) != RawCode::RD_KAFKA_RESP_ERR__MSG_TIMED_OUT }
    }
}

impl Drop for Reports<'_> {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and its client is still borrowed.
        unsafe { c::rd_kafka_event_destroy(self.0) }
    }
}

/// A producer for one topic. Payloads that it does not copy live for `'pool`.
pub(super) struct Handle<'pool> {
    topic: *mut c::rd_kafka_topic_t,
    queue: *mut c::rd_kafka_queue_t,
    staged: Vec<c::rd_kafka_message_t>,
    client: Client<Context>,
    /// Invariant, so that a shorter borrow cannot pass for the pool's.
    pool: PhantomData<&'pool mut &'pool [u8]>,
}

// SAFETY: librdkafka's handles may be used from any thread, and `staged` is read only within `produce`.
unsafe impl Send for Handle<'_> {}

impl<'pool> Handle<'pool> {
    pub(super) fn open(config: &ClientConfig, topic: &str, follows_lines: bool) -> KafkaResult<Self> {
        let (native, name) = (config.create_native_config()?, CString::new(topic)?);
        let context = Context(Arc::new(Signals { follows_lines, ..Signals::default() }));
        let opaque = Arc::as_ptr(&context.0).cast_mut().cast();
        // SAFETY: the configuration is alive, and each callback gets the opaque that it expects.
        unsafe {
            c::rd_kafka_conf_set_events(native.ptr(), c::RD_KAFKA_EVENT_DR | c::RD_KAFKA_EVENT_ERROR);
            c::rd_kafka_conf_set_throttle_cb(native.ptr(), Some(on_throttle));
            c::rd_kafka_conf_interceptor_add_on_new(native.ptr(), INTERCEPTOR.as_ptr(), Some(on_new), opaque);
        }
        let client = Client::new(config, native, RDKafkaType::RD_KAFKA_PRODUCER, context)?;
        // SAFETY: the client is alive, and `drop` gives both handles back before it goes.
        unsafe {
            let topic = c::rd_kafka_topic_new(client.native_ptr(), name.as_ptr(), ptr::null_mut());
            if topic.is_null() {
                return Err(KafkaError::ClientCreation(Code::from(c::rd_kafka_last_error()).to_string()));
            }
            let queue = c::rd_kafka_queue_get_main(client.native_ptr());
            c::rd_kafka_queue_cb_event_enable(queue, Some(on_queue_filled), opaque);
            Ok(Self { topic, queue, staged: Vec::new(), client, pool: PhantomData })
        }
    }

    pub(super) fn signals(&self) -> &Signals {
        &self.client.context().0
    }

    pub(super) fn client(&self) -> &Client<impl ClientContext + use<>> {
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
        let (flags, count) = (flags | c::RD_KAFKA_MSG_F_PARTITION, self.staged.len() as c_int);
        // SAFETY: librdkafka only reads payloads, and always copies keys. A payload that it does not
        // copy came through `send`, and so outlives this handle.
        if unsafe { c::rd_kafka_produce_batch(self.topic, -1, flags, self.staged.as_mut_ptr(), count) } < count {
            for message in self.staged.iter().filter(|message| message.err != OK) {
                refused(message._private.addr(), message.err.into());
            }
        }
    }

    /// The next reports that are waiting, if any.
    pub(super) fn collect(&self) -> Option<Reports<'_>> {
        // SAFETY: the queue is alive; `Reports` destroys each event, after its strings have been read.
        unsafe {
            loop {
                let event = Reports(ptr::NonNull::new(c::rd_kafka_queue_poll(self.queue, 0))?.as_ptr(), PhantomData);
                match c::rd_kafka_event_type(event.0) {
                    c::RD_KAFKA_EVENT_DR => return Some(event),
                    c::RD_KAFKA_EVENT_ERROR => {
                        let reason = CStr::from_ptr(c::rd_kafka_event_error_string(event.0));
                        tracing::debug!("librdkafka: {}", reason.to_string_lossy());
                    }
                    _ => {}
                }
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
        // SAFETY: both handles are ours, and are not used again.
        unsafe {
            c::rd_kafka_queue_cb_event_enable(self.queue, None, ptr::null_mut());
            c::rd_kafka_queue_destroy(self.queue);
            c::rd_kafka_topic_destroy(self.topic);
        }
    }
}
