//! The client settings that the native driver has, under librdkafka's names. Any other is refused.

use chronik_results::Mode;

use super::MS;
use crate::driver::settings::{
    self as shared, CLIENT_ID, DEFAULT_IN_FLIGHT, FETCH_WAIT_MS, ISOLATION, MAX_IN_FLIGHT, READ_COMMITTED,
    READ_UNCOMMITTED, RECONNECT_BACKOFF, RETRY_BACKOFF, Settings, TRANSACTION_TIMEOUT_MS, batch_limit_bytes,
    default_transaction_timeout_ms, fetch_wait_ms, is_like_java, order_backoffs,
};
use crate::failure::{Failure, Outcome};
use crate::plan::{Plan, entry_kind};

pub(super) const RETRIES: &str = "retries";
pub(super) const REQUEST_BYTES: &str = "message.max.bytes";
pub(super) const FETCH_MIN_BYTES: &str = "fetch.min.bytes";
pub(super) const FETCH_MAX_BYTES: &str = "fetch.max.bytes";
pub(super) const PARTITION_BYTES: &str = "max.partition.fetch.bytes";
/// 0 leaves the size to the kernel.
pub(super) const SEND_BUFFER_BYTES: &str = "socket.send.buffer.bytes";
pub(super) const RECEIVE_BUFFER_BYTES: &str = "socket.receive.buffer.bytes";
pub(super) const CHECKS_CRCS: &str = "check.crcs";
pub(super) const RACK: &str = "client.rack";
/// The driver's own: no Kafka client keeps a schedule.
pub(crate) const PACING_INTERVAL_US: &str = "pacing.interval.us";
/// Messages are then half of this late on average, and 10,000 of them a second take about 6,000 wake-ups.
const DEFAULT_PACING_INTERVAL_US: u64 = 150;
const USE_RDKAFKA: &str = "use --driver rdkafka.";

/// A number's name, our default, and the Java client's.
type DefaultNumber = (&'static str, u64, u64);

fn connection_defaults(java_receive_buffer_bytes: u64) -> [DefaultNumber; 4] {
    [
        // A maximum of 0 becomes the back-off itself.
        (RECONNECT_BACKOFF[0], 20, 50),
        (RECONNECT_BACKOFF[1], 0, 1000),
        (SEND_BUFFER_BYTES, 0, 128 << 10),
        (RECEIVE_BUFFER_BYTES, 0, java_receive_buffer_bytes),
    ]
}

fn producer_defaults(plan: &Plan) -> Vec<DefaultNumber> {
    let request_bytes = batch_limit_bytes(plan);
    let own = [
        (MAX_IN_FLIGHT, DEFAULT_IN_FLIGHT, 5),
        (RETRIES, i32::MAX as u64, i32::MAX as u64),
        (RETRY_BACKOFF[0], 20, 100),
        (RETRY_BACKOFF[1], 0, 1000),
        (REQUEST_BYTES, request_bytes, request_bytes.max(1 << 20)),
        (PACING_INTERVAL_US, DEFAULT_PACING_INTERVAL_US, DEFAULT_PACING_INTERVAL_US),
    ];
    [&own[..], &connection_defaults(32 << 10)].concat()
}

fn consumer_defaults(plan: &Plan) -> Vec<DefaultNumber> {
    let own = [
        (FETCH_WAIT_MS, fetch_wait_ms(plan), fetch_wait_ms(plan)),
        (FETCH_MIN_BYTES, 1, 1),
        (FETCH_MAX_BYTES, 50 << 20, 50 << 20),
        (PARTITION_BYTES, 1 << 20, 1 << 20),
    ];
    [own, connection_defaults(64 << 10)].concat()
}

/// Of what is given, only that which this kind of client uses is kept. `texts` are its settings that have no default here.
fn with_given(defaults: Vec<DefaultNumber>, texts: &[&str], plan: &Plan, given: &Settings) -> Settings {
    let default = |(name, ours, java): DefaultNumber| (name.to_owned(), if is_like_java(plan) { java } else { ours });
    let mut settings: Settings = defaults.into_iter().map(default).map(|(name, n)| (name, n.to_string())).collect();
    for (name, value) in given {
        if settings.contains_key(name) || texts.contains(&name.as_str()) {
            settings.insert(name.clone(), value.clone());
        }
    }
    order_backoffs(&mut settings, given);
    settings
}

pub(super) fn for_producer(plan: &Plan, given: &Settings) -> Settings {
    let mut defaults = producer_defaults(plan);
    defaults.extend(default_transaction_timeout_ms(plan).map(|millis| (TRANSACTION_TIMEOUT_MS, millis, millis)));
    with_given(defaults, &[CLIENT_ID], plan, given)
}

pub(super) fn for_consumer(plan: &Plan, given: &Settings) -> Settings {
    let mut settings = with_given(consumer_defaults(plan), &[CLIENT_ID, RACK, ISOLATION, CHECKS_CRCS], plan, given);
    let level = if plan.producers.transactions.is_some() { READ_COMMITTED } else { READ_UNCOMMITTED };
    settings.entry(ISOLATION.to_owned()).or_insert_with(|| level.to_owned());
    settings
}

/// `check` has seen to it that the setting is a number.
pub(super) fn number(settings: &Settings, name: &str) -> i32 {
    shared::number(settings, name).and_then(|number| number.try_into().ok()).unwrap_or(i32::MAX)
}

pub(super) fn pacing_interval_ns(plan: &Plan) -> u64 {
    1000 * shared::number(&plan.producers.settings, PACING_INTERVAL_US).unwrap_or(DEFAULT_PACING_INTERVAL_US)
}

/// A wait that doubles with each failure in a row, up to a maximum.
#[derive(Debug, Clone, Copy)]
pub(super) struct Backoff {
    first_ns: u64,
    most_ns: u64,
}

impl Backoff {
    pub(super) fn of(settings: &Settings, names: [&str; 2]) -> Self {
        let [first_ns, most_ns] = names.map(|name| number(settings, name) as u64 * MS);
        Self { first_ns, most_ns }
    }

    pub(super) fn after(self, failures: u32) -> u64 {
        self.first_ns.saturating_mul(2u64.saturating_pow(failures.saturating_sub(1))).min(self.most_ns)
    }
}

fn is_number(name: &str) -> bool {
    let plan = &Plan::default();
    producer_defaults(plan).into_iter().chain(consumer_defaults(plan)).any(|(known, ..)| known == name)
        || name == TRANSACTION_TIMEOUT_MS
}

/// Whether the driver has the setting, or has no need of it.
pub(crate) fn takes(name: &str) -> bool {
    // Only `earliest` gets this far. The connector has all that is about security.
    [
        CLIENT_ID,
        RACK,
        ISOLATION,
        CHECKS_CRCS,
        "auto.offset.reset",
        "security.protocol",
        "enable.ssl.certificate.verification",
    ]
    .contains(&name)
        || name.starts_with("ssl.")
        || name.starts_with("sasl.")
        || is_number(name)
}

/// Whether the native driver can do all that the plan asks for, with the settings that were `given`.
pub(crate) fn check<'a>(plan: &Plan, given: impl IntoIterator<Item = (&'a String, &'a String)>) -> Outcome {
    let refuse = |cause: String, first: &str| Err(Failure::bad_input(cause, format!("{first} {USE_RDKAFKA}")));
    if plan.mode == Mode::Metadata && entry_kind(plan.metadata_kind).is_none() {
        return refuse("--driver native only produces and consumes".to_owned(), "For --mode metadata,");
    }
    let largest = plan.messages.largest_bytes();
    for (name, value) in given {
        match name.as_str() {
            CLIENT_ID | RACK if value.len() > i16::MAX as usize => {
                return Err(Failure::bad_input(format!("`{name}` is too long for a request"), "Give a shorter one."));
            }
            // The consumers are librdkafka's, which has it.
            _ if !takes(name) && plan.consumers.protocol.is_some() => {}
            _ if !takes(name) => {
                return refuse(format!("--driver native does not have the setting `{name}`"), "Leave it out, or");
            }
            REQUEST_BYTES if plan.mode != Mode::Consume && value.parse().is_ok_and(|most: u64| most < largest) => {
                let cause = format!("a message of {largest} bytes does not fit `{name}`, which is {value}");
                return Err(Failure::bad_input(cause, "Raise that setting, or give a smaller --message-size."));
            }
            _ if !is_number(name) || value.parse::<i32>().is_ok_and(|number| number >= 0) => {}
            _ => {
                let remedy = format!("Give a whole number from 0 to {}, with no unit.", i32::MAX);
                return Err(Failure::bad_input(format!("`{name}` cannot be `{value}`"), remedy));
            }
        }
    }
    Ok(())
}
