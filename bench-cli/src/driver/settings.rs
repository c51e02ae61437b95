//! What the client settings of both drivers have in common. Their names are librdkafka's.

use std::collections::BTreeMap;
use std::time::Duration;

use chronik_results::{Like, Mode};

use crate::plan::Plan;

pub(crate) type Settings = BTreeMap<String, String>;

pub(crate) const MAX_IN_FLIGHT: &str = "max.in.flight.requests.per.connection";
pub(super) const CLIENT_ID: &str = "client.id";
pub(crate) const FETCH_WAIT_MS: &str = "fetch.wait.max.ms";
pub(crate) const ISOLATION: &str = "isolation.level";
pub(crate) const READ_COMMITTED: &str = "read_committed";
pub(super) const READ_UNCOMMITTED: &str = "read_uncommitted";
pub(crate) const TRANSACTION_TIMEOUT_MS: &str = "transaction.timeout.ms";
/// That of Kafka's own clients.
const DEFAULT_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);
/// Kafka serves a connection's requests one at a time. With more in flight, each carries less, and they queue.
pub(crate) const DEFAULT_IN_FLIGHT: u64 = 5;
/// Each back-off, and the most that it grows to.
pub(super) const RETRY_BACKOFF: [&str; 2] = ["retry.backoff.ms", "retry.backoff.max.ms"];
pub(super) const RECONNECT_BACKOFF: [&str; 2] = ["reconnect.backoff.ms", "reconnect.backoff.max.ms"];
/// Room for a key, and for the headers of a record, a batch and a request.
const FRAMING_BYTES: u64 = 1024;
const DEFAULT_BATCH_LIMIT_BYTES: u64 = 1_000_000;

pub(crate) fn number(settings: &Settings, name: &str) -> Option<u64> {
    settings.get(name)?.parse().ok()
}

pub(crate) fn reads_committed(settings: &Settings) -> bool {
    settings.get(ISOLATION).is_some_and(|level| level == READ_COMMITTED)
}

pub(super) fn client_id(settings: &Settings) -> &str {
    settings.get(CLIENT_ID).map_or("chronik-bench", String::as_str)
}

pub(super) fn is_like_java(plan: &Plan) -> bool {
    plan.clients.like == Some(Like::Java)
}

/// The largest batch that a client may make, and so that a broker has to take.
pub(crate) fn batch_limit_bytes(plan: &Plan) -> u64 {
    ((plan.messages.largest_bytes() + plan.messages.header_bytes()).max(plan.producers.batch_bytes) + FRAMING_BYTES)
        .max(DEFAULT_BATCH_LIMIT_BYTES)
}

pub(crate) fn transaction_timeout(settings: &Settings) -> Duration {
    number(settings, TRANSACTION_TIMEOUT_MS).map_or(DEFAULT_TRANSACTION_TIMEOUT, Duration::from_millis)
}

/// `None` without transactions.
pub(super) fn default_transaction_timeout_ms(plan: &Plan) -> Option<u64> {
    let time = plan.producers.transactions.as_ref()?.time.unwrap_or_default();
    Some(DEFAULT_TRANSACTION_TIMEOUT.max(2 * time).as_millis() as u64)
}

/// How long a broker holds a fetch for which it has nothing.
pub(super) fn fetch_wait_ms(plan: &Plan) -> u64 {
    match () {
        // A consumer that goes round a local topic again must not wait out a fetch at the old place.
        () if plan.mode == Mode::Consume && plan.local_cluster.is_some() => 1,
        () if is_like_java(plan) => 500,
        () => 100,
    }
}

/// Keeps each back-off within its maximum. As in the Java client, a maximum that was given wins.
pub(super) fn order_backoffs(settings: &mut Settings, given: &Settings) {
    for [first, most] in [RETRY_BACKOFF, RECONNECT_BACKOFF] {
        if let Some((first_ms, most_ms)) = number(settings, first).zip(number(settings, most))
            && first_ms > most_ms
        {
            let (name, ms) = if given.contains_key(most) { (first, most_ms) } else { (most, first_ms) };
            settings.insert(name.to_owned(), ms.to_string());
        }
    }
}
