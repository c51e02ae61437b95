//! A client on librdkafka's C interface, and what its own threads tell through callbacks.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::atomic::{
    AtomicPtr, AtomicU64,
    Ordering::{Relaxed, Release},
};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::bindings as c;
use rdkafka::bindings::rd_kafka_resp_err_t as RawCode;
use rdkafka::client::Client;
use rdkafka::config::NativeClientConfig;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaType;
use rdkafka::{ClientConfig, ClientContext};

use super::answered::Answered;
use super::request_watchdog::RequestWatchdog;
use super::sockets::{self, Sockets};
use super::token_feed::WithTokens;
use crate::driver::reading::Fetches;
use crate::driver::traffic::{RequestLog, Throttle};
use crate::driver::{ControlClient, WireCounts};
use crate::plan::Plan;

pub(super) const OK: RawCode = RawCode::RD_KAFKA_RESP_ERR_NO_ERROR;
const PRODUCE_API: i16 = 0;
const FETCH_API: i16 = 1;
const SHARE_FETCH_API: i16 = 78;
/// librdkafka leaves a response's length and its correlation id out of its size.
const RESPONSE_HEAD_BYTES: usize = 8;
const INTERCEPTOR: &CStr = c"chronik-bench";

#[derive(Debug, Default)]
pub(super) struct Signals {
    /// Unparked when there is something to collect.
    pub(super) waiter: OnceLock<Thread>,
    pub(super) brokers_up: Mutex<BTreeSet<i32>>,
    /// Produce requests that have been answered, or have failed.
    pub(super) requests_ended: AtomicU64,
    pub(super) throttles: Mutex<Vec<Throttle>>,
    pub(super) answered: Mutex<Answered>,
    /// Kept only if `has_watchdog`.
    pub(super) watchdog: RequestWatchdog,
    pub(super) has_watchdog: bool,
    /// Not with `acks=0`.
    pub(super) awaits_answers: bool,
    /// Once the load has begun, with the origin of its clock.
    pub(super) produced: Mutex<Option<(RequestLog, Instant)>>,
    pub(super) fetched: Mutex<WireCounts>,
    /// Kept only if it `can_be_killed`.
    pub(super) sockets: Sockets,
    can_be_killed: bool,
    /// A share consumer gives no other way to it.
    pub(super) client: AtomicPtr<c::rd_kafka_t>,
}

impl Signals {
    pub(super) fn of_consumer(plan: &Plan) -> Self {
        Self { can_be_killed: plan.consumers.can_be_killed, ..Self::default() }
    }

    /// Those since the last call.
    pub(super) fn take_fetches(&self) -> Fetches {
        Fetches {
            counts: std::mem::take(&mut *self.fetched.lock()),
            throttles: std::mem::take(&mut *self.throttles.lock()),
        }
    }

    fn log(&self, enter: impl FnOnce(&mut RequestLog, u64)) {
        if let Some((log, origin)) = &mut *self.produced.lock() {
            enter(log, origin.elapsed().as_nanos() as u64);
        }
    }
}

/// Keeps the signals alive until the client has been destroyed.
pub(super) struct Context(pub(super) Arc<Signals>);

impl ClientContext for Context {}

/// `events` are those that come through its queues, beside errors.
pub(super) fn open(
    control: &ControlClient,
    config: &ClientConfig,
    kind: RDKafkaType,
    events: c_int,
    signals: Signals,
) -> KafkaResult<WithTokens<Client<Context>>> {
    open_with(control, config, kind, events, signals, |_| {})
}

/// Likewise, where `adjust` has the last word on the callbacks.
pub(super) fn open_with(
    control: &ControlClient,
    config: &ClientConfig,
    kind: RDKafkaType,
    events: c_int,
    signals: Signals,
    adjust: impl FnOnce(&NativeClientConfig),
) -> KafkaResult<WithTokens<Client<Context>>> {
    let context = Context(Arc::new(signals));
    let native = native_config(config, &context)?;
    adjust(&native);
    // SAFETY: the configuration is alive.
    unsafe { c::rd_kafka_conf_set_events(native.ptr(), events | c::RD_KAFKA_EVENT_ERROR) };
    Ok(WithTokens::new(control, Client::new(config, native, kind, context)?, |client| client))
}

/// With the callbacks that fill in the signals. The client that is made from it gets the context as its opaque.
pub(super) fn native_config(config: &ClientConfig, context: &Context) -> KafkaResult<NativeClientConfig> {
    let (native, opaque) = (config.create_native_config()?, Arc::as_ptr(&context.0).cast_mut().cast());
    // SAFETY: the configuration is alive, and each callback gets the opaque that it expects.
    unsafe {
        c::rd_kafka_conf_set_throttle_cb(native.ptr(), Some(on_throttle));
        c::rd_kafka_conf_interceptor_add_on_new(native.ptr(), INTERCEPTOR.as_ptr(), Some(on_new), opaque);
        if context.0.can_be_killed {
            sockets::watch(native.ptr());
        }
    }
    Ok(native)
}

pub(super) fn checked(code: RawCode) -> Result<(), Code> {
    if code == OK { Ok(()) } else { Err(code.into()) }
}

/// The error of one of librdkafka's newer calls.
pub(super) struct Failed {
    pub(super) code: Code,
    pub(super) text: String,
    pub(super) is_retriable: bool,
    pub(super) is_fatal: bool,
    pub(super) requires_abort: bool,
}

/// # Safety
/// `error` is null, or the caller's to destroy.
pub(super) unsafe fn checked_call(error: *mut c::rd_kafka_error_t) -> Result<(), Failed> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's word.
    unsafe {
        let failed = Failed {
            code: c::rd_kafka_error_code(error).into(),
            text: text_at(c::rd_kafka_error_string(error)),
            is_retriable: c::rd_kafka_error_is_retriable(error) != 0,
            is_fatal: c::rd_kafka_error_is_fatal(error) != 0,
            requires_abort: c::rd_kafka_error_txn_requires_abort(error) != 0,
        };
        c::rd_kafka_error_destroy(error);
        Err(failed)
    }
}

/// # Safety
/// The message is one of librdkafka's.
pub(super) unsafe fn payload_of(message: &c::rd_kafka_message_t) -> &[u8] {
    if message.payload.is_null() {
        &[]
    } else {
        // SAFETY: its payload lives as long as it does.
        unsafe { std::slice::from_raw_parts(message.payload.cast(), message.len) }
    }
}

/// # Safety
/// `opaque` points to the `Signals` in the calling client's context.
pub(super) unsafe fn signals<'a>(opaque: *mut c_void) -> &'a Signals {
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
        signals(opaque).client.store(client, Release);
        c::rd_kafka_interceptor_add_on_broker_state_change(client, INTERCEPTOR.as_ptr(), Some(on_state), opaque);
        c::rd_kafka_interceptor_add_on_request_sent(client, INTERCEPTOR.as_ptr(), Some(on_request), opaque);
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
    signals.watchdog.closed(broker);
    signals.log(|log, now_ns| log.closed(broker, now_ns));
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
    bytes: usize,
    opaque: *mut c_void,
) -> RawCode {
    // SAFETY: `on_new` passed the signals on.
    let signals = unsafe { signals(opaque) };
    match api {
        PRODUCE_API => {
            signals.log(|log, now_ns| {
                log.written(broker, bytes, now_ns);
                if !signals.awaits_answers {
                    signals.answered.lock().add(broker, log.unanswered(broker, now_ns));
                }
            });
            if signals.has_watchdog && socket >= 0 {
                // SAFETY: only the calling thread closes the socket.
                signals.watchdog.asked(broker, unsafe { BorrowedFd::borrow_raw(socket) });
            }
        }
        FETCH_API | SHARE_FETCH_API => signals.fetched.lock().bytes_sent += bytes as u64,
        _ => {}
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
    bytes: usize,
    _: i64,
    error: RawCode,
    opaque: *mut c_void,
) -> RawCode {
    // SAFETY: `on_new` passed the signals on.
    let (signals, bytes) = (unsafe { signals(opaque) }, RESPONSE_HEAD_BYTES + bytes);
    match api {
        PRODUCE_API => {
            signals.requests_ended.fetch_add(1, Relaxed);
            // A request that fails may never have been written. Those that were end with their connection.
            if error == OK {
                signals.log(|log, now_ns| {
                    if let Some(times) = log.answered(broker, bytes, now_ns) {
                        signals.answered.lock().add(broker, times);
                    }
                });
            }
            if signals.has_watchdog {
                signals.watchdog.answered(broker);
            }
        }
        FETCH_API | SHARE_FETCH_API if error == OK => {
            *signals.fetched.lock() +=
                WireCounts { requests: 1, bytes_received: bytes as u64, ..WireCounts::default() };
        }
        _ => {}
    }
    OK
}

unsafe extern "C" fn on_throttle(
    _: *mut c::rd_kafka_t,
    _: *const c_char,
    broker: i32,
    millis: c_int,
    opaque: *mut c_void,
) {
    // SAFETY: `Client::new` makes the context the client's opaque.
    let Context(signals) = unsafe { &*opaque.cast::<Context>() };
    if millis > 0 {
        signals.throttles.lock().push(Throttle::now(broker, millis as u64));
    }
}

pub(super) fn millis(time: Duration) -> c_int {
    time.as_millis().try_into().unwrap_or(c_int::MAX)
}

/// # Safety
/// `text` is null, or a C string.
pub(super) unsafe fn text_at(text: *const c_char) -> String {
    // SAFETY: the caller's word.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

/// # Safety
/// `list` is null, or outlives `'a` unchanged.
pub(super) unsafe fn elements_of<'a>(
    list: *const c::rd_kafka_topic_partition_list_t,
) -> &'a [c::rd_kafka_topic_partition_t] {
    // SAFETY: the caller's word; a list with elements points to them.
    unsafe {
        match list.as_ref().filter(|list| list.cnt > 0) {
            Some(list) => std::slice::from_raw_parts(list.elems, list.cnt as usize),
            None => &[],
        }
    }
}

/// One of a client's queues. Drop it before the client.
pub(super) struct Queue(pub(super) *mut c::rd_kafka_queue_t);

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl Send for Queue {}
// SAFETY: they take their own locks.
unsafe impl Sync for Queue {}

impl Queue {
    pub(super) fn poll(&self, timeout: Duration) -> Option<Event<'_>> {
        // SAFETY: the queue is alive.
        let event = unsafe { c::rd_kafka_queue_poll(self.0, millis(timeout)) };
        (!event.is_null()).then(|| Event(event, PhantomData))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the queue is ours, and is not used again.
        unsafe { c::rd_kafka_queue_destroy(self.0) }
    }
}

pub(super) struct Event<'a>(pub(super) *mut c::rd_kafka_event_t, PhantomData<&'a Queue>);

impl Event<'_> {
    pub(super) fn kind(&self) -> c_int {
        // SAFETY: the event is alive.
        unsafe { c::rd_kafka_event_type(self.0) }
    }

    pub(super) fn code(&self) -> Code {
        // SAFETY: the event is alive.
        unsafe { c::rd_kafka_event_error(self.0) }.into()
    }

    pub(super) fn reason(&self) -> String {
        // SAFETY: the event is alive, and so is its text.
        unsafe { text_at(c::rd_kafka_event_error_string(self.0)) }
    }

    /// Of a line of the log: its facility and its text.
    pub(super) fn logged(&self) -> Option<[String; 2]> {
        let (mut facility, mut text, mut level) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the event is alive, and so are its texts.
        unsafe {
            let is_line = c::rd_kafka_event_log(self.0, &raw mut facility, &raw mut text, &raw mut level) == 0;
            is_line.then(|| [text_at(facility), text_at(text)])
        }
    }
}

impl Drop for Event<'_> {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and its queue is still borrowed.
        unsafe { c::rd_kafka_event_destroy(self.0) }
    }
}
