//! What librdkafka is told. Each default that would measure the client, not the broker, is set here
//! on purpose, and lands in the result.

use chronik_results::{GroupProtocol, Like, Mode};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::KafkaError;
use rdkafka::producer::BaseProducer;
use rdkafka::types::RDKafkaConfRes;
use rdkafka::{ClientConfig, ClientContext};

use crate::driver::settings::{
    DEFAULT_IN_FLIGHT, ISOLATION, MAX_IN_FLIGHT, READ_COMMITTED, READ_UNCOMMITTED, Settings, TRANSACTION_TIMEOUT_MS,
    batch_limit_bytes, default_transaction_timeout_ms, fetch_wait_ms, is_like_java, number, order_backoffs,
    transaction_timeout,
};
use crate::driver::{Access, ControlClient};
use crate::plan::{Assignor, Plan};

pub(super) const STICKY_MS: &str = "sticky.partitioning.linger.ms";
const MOST_STICKY_MS: u64 = 900_000;
const OWN_IN_FLIGHT: u64 = 1_000_000;
const MOST_IDEMPOTENT_IN_FLIGHT: u64 = 5;
const REFRESH_MS: &str = "topic.metadata.refresh.interval.ms";
const STRATEGY: &str = "partition.assignment.strategy";
const MESSAGE_BYTES: &str = "message.max.bytes";
/// librdkafka's default for that, and the least that it takes.
const OWN_MESSAGE_BYTES: u64 = 1_000_000;
const LEAST_MESSAGE_BYTES: u64 = 1000;
const OWN_POLL_INTERVAL_MS: u64 = 300_000;

pub(crate) fn client_version() -> String {
    format!("librdkafka {}", rdkafka::util::get_rdkafka_version().1)
}

/// Keeps a number that is there at `most`.
fn cap(settings: &mut Settings, name: &str, most: u64) {
    if number(settings, name).is_some_and(|value| value > most) {
        settings.insert(name.to_owned(), most.to_string());
    }
}

/// Keeps a number that is there at `least`.
fn raise(settings: &mut Settings, name: &str, least: u64) {
    if number(settings, name).is_some_and(|value| value < least) {
        settings.insert(name.to_owned(), least.to_string());
    }
}

fn with_shared(plan: &Plan, given: &Settings, own: &[(&str, &dyn ToString)]) -> Settings {
    let shared: [(&str, &dyn ToString); _] = [
        ("client.id", &"chronik-bench"),
        // A request to a paused broker lasts this long: `request.timeout.ms` binds only the broker.
        ("socket.timeout.ms", &plan.clients.request_timeout_ms.clamp(1000, 300_000)),
        ("socket.nagle.disable", &true),
        ("reconnect.backoff.ms", &20),
        ("reconnect.backoff.max.ms", &200),
        ("retry.backoff.ms", &20),
        ("retry.backoff.max.ms", &100),
        (REFRESH_MS, &5000),
        ("topic.metadata.refresh.fast.interval.ms", &20),
        ("allow.auto.create.topics", &false),
        ("enable.metrics.push", &false),
    ];
    let ours = shared.iter().chain(own).map(|(name, value)| ((*name).to_owned(), value.to_string()));
    let mut settings = ours.chain(given.clone()).collect();
    order_backoffs(&mut settings, given);
    // librdkafka forgets metadata of that age, and the Java client renews it.
    if let Some(age_ms) = number(given, "metadata.max.age.ms").filter(|_| !given.contains_key(REFRESH_MS)) {
        cap(&mut settings, REFRESH_MS, age_ms.div_ceil(3));
    }
    settings
}

pub(super) fn admin_settings(plan: &Plan) -> Settings {
    with_shared(plan, &plan.clients.settings, &[])
}

pub(super) fn producer_settings(plan: &Plan, given: &Settings) -> Settings {
    let is_own = plan.clients.like == Some(Like::Librdkafka);
    let mut settings = with_shared(
        plan,
        given,
        &[
            (MAX_IN_FLIGHT, &if is_own { OWN_IN_FLIGHT } else { DEFAULT_IN_FLIGHT }),
            ("acks", &plan.producers.acks.as_str()),
            ("compression.type", &format!("{:?}", plan.producers.compression).to_lowercase()),
            ("linger.ms", &plan.producers.linger_ms),
            ("batch.size", &plan.producers.batch_bytes),
            ("batch.num.messages", &if is_own { 10_000 } else { 1_000_000 }),
            ("request.timeout.ms", &plan.clients.request_timeout_ms),
            ("message.timeout.ms", &plan.producers.message_timeout_ms),
            (MESSAGE_BYTES, &batch_limit_bytes(plan)),
            ("enable.idempotence", &plan.producers.idempotent),
            ("enable.sparse.connections", &false),
            // `--concurrency` is the only bound on the queue.
            ("queue.buffering.max.messages", &0),
            ("queue.buffering.max.kbytes", &i32::MAX),
        ],
    );
    if plan.clients.like.is_some() {
        settings
            .entry(STICKY_MS.to_owned())
            .or_insert_with(|| (2 * plan.producers.linger_ms).min(MOST_STICKY_MS).to_string());
    }
    if plan.producers.idempotent {
        cap(&mut settings, MAX_IN_FLIGHT, MOST_IDEMPOTENT_IN_FLIGHT);
    }
    if let Some(default_ms) = default_transaction_timeout_ms(plan) {
        settings.entry(TRANSACTION_TIMEOUT_MS.to_owned()).or_insert_with(|| default_ms.to_string());
        // librdkafka lets neither outlast a transaction.
        let timeout_ms = transaction_timeout(&settings).as_millis() as u64;
        cap(&mut settings, "message.timeout.ms", timeout_ms);
        cap(&mut settings, "socket.timeout.ms", timeout_ms.saturating_sub(100));
    }
    settings
}

/// Whether librdkafka refuses a consumer's setting under a group protocol.
pub(crate) fn is_foreign_to(protocol: GroupProtocol, name: &str) -> bool {
    const OF_CLASSIC: [&str; 3] = [STRATEGY, "session.timeout.ms", "heartbeat.interval.ms"];
    const OF_PARTITION_OWNERS: &str = "isolation.level enable.auto.commit auto.offset.reset enable.partition.eof queued.min.messages \
        queued.max.messages.kbytes fetch.queue.backoff.ms fetch.error.backoff.ms allow.auto.create.topics";
    match protocol {
        GroupProtocol::Consumer => OF_CLASSIC.contains(&name),
        GroupProtocol::Share => {
            OF_CLASSIC.contains(&name) || OF_PARTITION_OWNERS.split_whitespace().any(|known| known == name)
        }
        _ => false,
    }
}

pub(super) fn consumer_settings(plan: &Plan, given: &Settings) -> Settings {
    // Another producer's open transaction must not keep a run from its own messages.
    let has_transactions = plan.producers.transactions.is_some();
    let is_committed = has_transactions || (plan.mode == Mode::Consume && !is_like_java(plan));
    let mut settings = with_shared(
        plan,
        given,
        &[
            (ISOLATION, &if is_committed { READ_COMMITTED } else { READ_UNCOMMITTED }),
            ("enable.auto.commit", &(plan.consumers.auto_commit && !plan.consumers.assign)),
            ("enable.auto.offset.store", &false),
            ("auto.offset.reset", &"earliest"),
            ("enable.partition.eof", &(plan.mode == Mode::Consume || has_transactions)),
            (STRATEGY, &plan.consumers.assignor.unwrap_or(Assignor::Range).name()),
            ("session.timeout.ms", &10_000),
            ("heartbeat.interval.ms", &250),
            ("fetch.min.bytes", &1),
            ("fetch.wait.max.ms", &fetch_wait_ms(plan)),
            ("fetch.queue.backoff.ms", &1),
            ("fetch.error.backoff.ms", &20),
            ("queued.min.messages", &20_000),
            ("queued.max.messages.kbytes", &16_384),
        ],
    );
    let protocol = plan.consumers.protocol.unwrap_or_default();
    settings.retain(|name, _| !is_foreign_to(protocol, name));
    if protocol == GroupProtocol::Consumer {
        settings.insert("group.protocol".to_owned(), protocol.as_str().to_owned());
        settings.extend(
            plan.consumers.assignor.map(|assignor| ("group.remote.assignor".to_owned(), assignor.name().to_owned())),
        );
    }
    if is_like_java(plan) {
        settings.entry("check.crcs".to_owned()).or_insert_with(|| true.to_string());
    }
    raise(&mut settings, "fetch.min.bytes", 1);
    // librdkafka ties these together, where the Java client does not.
    raise(&mut settings, "fetch.max.bytes", LEAST_MESSAGE_BYTES);
    if let Some(bytes) = number(&settings, "fetch.max.bytes")
        && bytes < number(&settings, MESSAGE_BYTES).unwrap_or(OWN_MESSAGE_BYTES)
    {
        settings.insert(MESSAGE_BYTES.to_owned(), bytes.to_string());
    }
    if let Some(heartbeat_ms) =
        number(given, "heartbeat.interval.ms").filter(|_| !given.contains_key("session.timeout.ms"))
    {
        raise(&mut settings, "session.timeout.ms", 3 * heartbeat_ms);
    }
    if let Some(session_ms) = number(&settings, "session.timeout.ms") {
        if session_ms > OWN_POLL_INTERVAL_MS {
            settings.entry("max.poll.interval.ms".to_owned()).or_insert_with(|| session_ms.to_string());
        }
        raise(&mut settings, "max.poll.interval.ms", session_ms);
    }
    // A fetch that a broker holds must not time out.
    if let Some(wait_ms) = number(&settings, "fetch.wait.max.ms").filter(|_| given.contains_key("fetch.wait.max.ms")) {
        raise(&mut settings, "socket.timeout.ms", (wait_ms + 1000).min(300_000));
    }
    settings
}

/// It names no broker.
fn unaddressed_config(access: &Access, settings: &Settings) -> ClientConfig {
    let mut config = ClientConfig::from_iter(settings.clone().into_iter().chain(access.secrets.clone()));
    let is_verbose = tracing::enabled!(tracing::Level::DEBUG);
    config.set_log_level(if is_verbose { RDKafkaLogLevel::Info } else { RDKafkaLogLevel::Critical });
    config
}

pub(super) fn client_config(control: &ControlClient, settings: &Settings) -> ClientConfig {
    let mut config = unaddressed_config(&control.access, settings);
    config.set("bootstrap.servers", &*control.servers);
    config
}

/// Whether librdkafka has the setting. The error is its word on the value, and may quote that.
pub(crate) fn check_setting(name: &str, value: &str) -> Result<bool, String> {
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(true),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => Ok(false),
        Err(KafkaError::ClientConfig(_, why, ..)) => Err(why),
        Err(_) => Err("it holds a zero byte".to_owned()),
    }
}

/// Makes the plan's clients and tells them of no broker. That loads the certificates and keys, and
/// checks the settings against each other, which librdkafka does for each kind of client apart.
pub(crate) fn check_together(access: &Access, plan: &Plan) -> Result<(), String> {
    let config = |settings| unaddressed_config(access, settings);
    let (producer_settings, consumer_settings) = (&plan.producers.settings, &plan.consumers.settings);
    let admin_settings = admin_settings(plan);
    let mut made =
        config(if producer_settings.is_empty() || plan.is_native() { &admin_settings } else { producer_settings })
            .create::<BaseProducer>()
            .map(drop);
    if made.is_ok() && !consumer_settings.is_empty() {
        made = config(consumer_settings).create::<BaseConsumer>().map(drop);
    }
    match made {
        Ok(()) => Ok(()),
        Err(KafkaError::ClientConfig(_, why, ..) | KafkaError::ClientCreation(why)) => Err(why),
        Err(error) => Err(error.to_string()),
    }
}

/// Sends the client's log to `--verbose`.
pub(super) struct Logged;

impl ClientContext for Logged {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
    }
}
