//! CreateTopics and DescribeConfigs on librdkafka's C interface.
//!
//! The Rust `AdminClient` drops the message that a broker sends with a refusal, and reports a DescribeConfigs that
//! was denied as a success without settings.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::time::Duration;

use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::super::settings::Logged;

const POLL_MS: c_int = 50;

#[derive(Debug, Clone)]
pub(crate) struct AdminError {
    pub(super) code: Code,
    /// The broker's own words, or librdkafka's. It may be empty.
    pub(super) message: String,
}

type Answer<T = ()> = Result<T, AdminError>;

impl From<Code> for AdminError {
    fn from(code: Code) -> Self {
        Self { code, message: String::new() }
    }
}

/// An object of librdkafka's, which is destroyed when this is dropped.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    /// `object` is null, or is the caller's to give to `destroy` at any time while the result lives.
    unsafe fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Answer<Self> {
        if object.is_null() { Err(Code::InvalidArgument.into()) } else { Ok(Self(object, destroy)) }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the caller of `new` promised it.
        unsafe { (self.1)(self.0) }
    }
}

fn c_string(text: &str) -> Answer<CString> {
    CString::new(text).map_err(|_| Code::InvalidArgument.into())
}

/// # Safety
/// `text` is null or a C string.
unsafe fn string(text: *const c_char) -> Option<String> {
    // SAFETY: the caller promised it.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// # Safety
/// `message` is null or a C string.
unsafe fn checked(code: c::rd_kafka_resp_err_t, message: *const c_char) -> Answer {
    match Code::from(code) {
        Code::NoError => Ok(()),
        // SAFETY: the caller promised it.
        code => Err(AdminError { code, message: unsafe { string(message) }.unwrap_or_default() }),
    }
}

/// The items of an array that librdkafka returns beside its length.
///
/// # Safety
/// `get` returns null, or an array of the length that it writes.
unsafe fn items<T>(get: impl FnOnce(*mut usize) -> *mut *const T) -> Vec<*const T> {
    let mut count = 0;
    let first = get(&raw mut count);
    // SAFETY: the caller promised it.
    if first.is_null() { Vec::new() } else { unsafe { std::slice::from_raw_parts(first, count) }.to_vec() }
}

/// Has `send` make a request with these options and this queue, and gives the result's event to `read`. librdkafka
/// ends the request after `timeout`; `gives_up` ends the wait sooner.
fn call<T>(
    client: &Client<Logged>,
    timeout: Duration,
    mut gives_up: impl FnMut() -> bool,
    send: impl FnOnce(*const c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
    read: impl FnOnce(*mut c::rd_kafka_event_t) -> Answer<T>,
) -> Answer<T> {
    let (client, timeout_ms, mut complaint) = (client.native_ptr(), timeout.as_millis() as c_int, [0; 256]);
    // SAFETY: the client is borrowed for longer than the options, the queue and the event live. A request that is
    // given up holds a reference of its own to the queue.
    unsafe {
        let options = c::rd_kafka_AdminOptions_new(client, c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        let options = Owned::new(options, c::rd_kafka_AdminOptions_destroy)?;
        for set in [c::rd_kafka_AdminOptions_set_request_timeout, c::rd_kafka_AdminOptions_set_operation_timeout] {
            checked(set(options.0, timeout_ms, complaint.as_mut_ptr(), complaint.len()), complaint.as_ptr())?;
        }
        let queue = Owned::new(c::rd_kafka_queue_new(client), c::rd_kafka_queue_destroy)?;
        send(options.0, queue.0);
        loop {
            if let Ok(event) = Owned::new(c::rd_kafka_queue_poll(queue.0, POLL_MS), c::rd_kafka_event_destroy) {
                checked(c::rd_kafka_event_error(event.0), c::rd_kafka_event_error_string(event.0))?;
                return read(event.0);
            }
            if gives_up() {
                return Err(Code::OperationTimedOut.into());
            }
        }
    }
}

fn native_topic(topic: &NewTopic<'_>) -> Answer<Owned<c::rd_kafka_NewTopic_t>> {
    let TopicReplication::Fixed(replicas) = topic.replication else { return Err(Code::InvalidArgument.into()) };
    let (name, mut complaint) = (c_string(topic.name)?, [0; 256]);
    // SAFETY: librdkafka copies the strings, and writes a C string of at most that length into `complaint`.
    unsafe {
        let (text, length) = (complaint.as_mut_ptr(), complaint.len());
        let native = c::rd_kafka_NewTopic_new(name.as_ptr(), topic.num_partitions, replicas, text, length);
        let native = Owned::new(native, c::rd_kafka_NewTopic_destroy)
            .map_err(|error| AdminError { message: string(text).unwrap_or_default(), ..error })?;
        for (name, value) in &topic.config {
            let code = c::rd_kafka_NewTopic_set_config(native.0, c_string(name)?.as_ptr(), c_string(value)?.as_ptr());
            checked(code, std::ptr::null())?;
        }
        Ok(native)
    }
}

/// One request for all of `topics`. Gives what became of each, by name.
pub(super) fn create_topics(
    client: &Client<Logged>,
    topics: &[NewTopic<'_>],
    timeout: Duration,
    gives_up: impl FnMut() -> bool,
) -> Answer<BTreeMap<String, Answer>> {
    let topics = topics.iter().map(native_topic).collect::<Answer<Vec<_>>>()?;
    let mut pointers: Vec<_> = topics.iter().map(|topic| topic.0).collect();
    // SAFETY: the topics are alive, and librdkafka copies them.
    let send = |options, queue| unsafe {
        c::rd_kafka_CreateTopics(client.native_ptr(), pointers.as_mut_ptr(), pointers.len(), options, queue);
    };
    // SAFETY: the event is this request's result, and owns all that is read from it.
    let read = |event| unsafe {
        let result = c::rd_kafka_event_CreateTopics_result(event);
        if result.is_null() {
            return Err(Code::BadMessage.into());
        }
        let outcome = |topic| {
            let answer = checked(c::rd_kafka_topic_result_error(topic), c::rd_kafka_topic_result_error_string(topic));
            Some((string(c::rd_kafka_topic_result_name(topic))?, answer))
        };
        let topics = items(|count| c::rd_kafka_CreateTopics_result_topics(result, count));
        Ok(topics.into_iter().filter(|topic| !topic.is_null()).filter_map(outcome).collect())
    };
    call(client, timeout, gives_up, send, read)
}

/// A topic's settings that have a value.
pub(super) fn describe_configs(
    client: &Client<Logged>,
    topic: &str,
    timeout: Duration,
    gives_up: impl FnMut() -> bool,
) -> Answer<BTreeMap<String, String>> {
    let (kind, name) = (c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, c_string(topic)?);
    // SAFETY: librdkafka copies the name, and the resource is ours.
    let resource =
        unsafe { Owned::new(c::rd_kafka_ConfigResource_new(kind, name.as_ptr()), c::rd_kafka_ConfigResource_destroy) }?;
    // SAFETY: the resource is alive, and librdkafka copies it.
    let send = |options, queue| unsafe {
        c::rd_kafka_DescribeConfigs(client.native_ptr(), [resource.0].as_mut_ptr(), 1, options, queue);
    };
    // SAFETY: the event is this request's result, and owns all that is read from it.
    let read = |event| unsafe {
        let result = c::rd_kafka_event_DescribeConfigs_result(event);
        if result.is_null() {
            return Err(Code::BadMessage.into());
        }
        let resources = items(|count| c::rd_kafka_DescribeConfigs_result_resources(result, count));
        let found = resources.into_iter().find(|found| !found.is_null()).ok_or(Code::BadMessage)?;
        checked(c::rd_kafka_ConfigResource_error(found), c::rd_kafka_ConfigResource_error_string(found))?;
        let setting =
            |entry| string(c::rd_kafka_ConfigEntry_name(entry)).zip(string(c::rd_kafka_ConfigEntry_value(entry)));
        Ok(items(|count| c::rd_kafka_ConfigResource_configs(found, count)).into_iter().filter_map(setting).collect())
    };
    call(client, timeout, gives_up, send, read)
}
