//! What librdkafka is told. Each default that would measure the client, not the broker, is set here
//! on purpose, and lands in the result.

use chronik_results::{Mode, Workload};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::producer::BaseProducer;
use rdkafka::types::RDKafkaConfRes;
use rdkafka::{ClientConfig, ClientContext};

use crate::driver::{Access, Settings, batch_limit_bytes, fetch_wait_ms};

pub(crate) fn client_version() -> String {
    format!("librdkafka {}", rdkafka::util::get_rdkafka_version().1)
}

fn with_shared(workload: &Workload, own: &[(&str, &dyn ToString)]) -> Settings {
    let shared: [(&str, &dyn ToString); _] = [
        ("client.id", &"chronik-bench"),
        // A request to a paused broker lasts this long: `request.timeout.ms` binds only the broker.
        ("socket.timeout.ms", &workload.request_timeout_ms.clamp(1000, 300_000)),
        ("socket.nagle.disable", &true),
        ("reconnect.backoff.ms", &20),
        ("reconnect.backoff.max.ms", &200),
        ("retry.backoff.ms", &20),
        ("retry.backoff.max.ms", &100),
        ("topic.metadata.refresh.interval.ms", &5000),
        ("topic.metadata.refresh.fast.interval.ms", &20),
        ("allow.auto.create.topics", &false),
        ("enable.metrics.push", &false),
    ];
    let ours = shared.iter().chain(own).map(|(name, value)| ((*name).to_owned(), value.to_string()));
    ours.chain(workload.client_settings.clone()).collect()
}

pub(super) fn admin_settings(workload: &Workload, creates_on_demand: bool) -> Settings {
    with_shared(workload, &[("allow.auto.create.topics", &creates_on_demand)])
}

pub(super) fn producer_settings(workload: &Workload) -> Settings {
    with_shared(
        workload,
        &[
            ("acks", &workload.acks.as_str()),
            ("compression.type", &format!("{:?}", workload.compression).to_lowercase()),
            ("linger.ms", &workload.linger_ms),
            ("batch.size", &workload.batch_size),
            ("batch.num.messages", &1_000_000),
            ("request.timeout.ms", &workload.request_timeout_ms),
            ("message.timeout.ms", &workload.message_timeout_ms),
            ("message.max.bytes", &batch_limit_bytes(workload)),
            ("enable.idempotence", &workload.idempotent),
            ("enable.sparse.connections", &false),
            // `--concurrency` is the only bound on the queue.
            ("queue.buffering.max.messages", &0),
            ("queue.buffering.max.kbytes", &i32::MAX),
        ],
    )
}

pub(super) fn consumer_settings(workload: &Workload) -> Settings {
    with_shared(
        workload,
        &[
            ("enable.auto.commit", &workload.auto_commit),
            ("enable.auto.offset.store", &false),
            ("auto.offset.reset", &"earliest"),
            ("enable.partition.eof", &(workload.mode == Mode::Consume)),
            ("partition.assignment.strategy", &"range"),
            ("session.timeout.ms", &10_000),
            ("heartbeat.interval.ms", &250),
            ("fetch.min.bytes", &1),
            ("fetch.wait.max.ms", &fetch_wait_ms(workload)),
            ("fetch.queue.backoff.ms", &1),
            ("fetch.error.backoff.ms", &20),
            ("queued.min.messages", &20_000),
            ("queued.max.messages.kbytes", &16_384),
        ],
    )
}

pub(super) fn client_config(access: &Access, settings: &Settings) -> ClientConfig {
    let mut config = ClientConfig::from_iter(settings.clone().into_iter().chain(access.secrets.clone()));
    let is_verbose = tracing::enabled!(tracing::Level::DEBUG);
    config.set_log_level(if is_verbose { RDKafkaLogLevel::Info } else { RDKafkaLogLevel::Critical });
    config.set("bootstrap.servers", &access.servers);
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

/// Makes a client that is told of no broker, which loads the certificates and keys.
pub(crate) fn check_together(access: &Access, settings: &Settings) -> Result<(), String> {
    match client_config(access, settings).remove("bootstrap.servers").create::<BaseProducer>() {
        Ok(_) => Ok(()),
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
