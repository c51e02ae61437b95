//! The client settings that the native driver has, under librdkafka's names. Any other is refused.

use chronik_results::{Mode, Workload};

use crate::driver::{Settings, batch_limit_bytes, fetch_wait_ms};
use crate::failure::{Failure, Outcome};

pub(super) const MAX_IN_FLIGHT: &str = "max.in.flight.requests.per.connection";
pub(super) const RETRIES: &str = "retries";
pub(super) const RETRY_BACKOFF_MS: &str = "retry.backoff.ms";
pub(super) const REQUEST_BYTES: &str = "message.max.bytes";
pub(super) const FETCH_WAIT_MS: &str = "fetch.wait.max.ms";
pub(super) const FETCH_MIN_BYTES: &str = "fetch.min.bytes";
pub(super) const FETCH_MAX_BYTES: &str = "fetch.max.bytes";
pub(super) const PARTITION_BYTES: &str = "max.partition.fetch.bytes";
const CLIENT_ID: &str = "client.id";
const USE_RDKAFKA: &str = "use --driver rdkafka.";

fn producer_defaults(workload: &Workload) -> [(&'static str, u64); 4] {
    [
        // `--concurrency` is the only bound, as with the other driver.
        (MAX_IN_FLIGHT, 1_000_000),
        (RETRIES, i32::MAX as u64),
        (RETRY_BACKOFF_MS, 20),
        (REQUEST_BYTES, batch_limit_bytes(workload)),
    ]
}

fn consumer_defaults(workload: &Workload) -> [(&'static str, u64); 4] {
    [
        (FETCH_WAIT_MS, fetch_wait_ms(workload)),
        (FETCH_MIN_BYTES, 1),
        (FETCH_MAX_BYTES, 50 << 20),
        (PARTITION_BYTES, 1 << 20),
    ]
}

fn with_given(defaults: [(&str, u64); 4], workload: &Workload) -> Settings {
    let defaults = defaults.map(|(name, value)| (name.to_owned(), value.to_string()));
    defaults.into_iter().chain(workload.client_settings.clone()).collect()
}

pub(super) fn for_producer(workload: &Workload) -> Settings {
    with_given(producer_defaults(workload), workload)
}

pub(super) fn for_consumer(workload: &Workload) -> Settings {
    with_given(consumer_defaults(workload), workload)
}

pub(super) fn client_id(settings: &Settings) -> &str {
    settings.get(CLIENT_ID).map_or("chronik-bench", String::as_str)
}

/// `check` has seen to it that the setting is a number.
pub(super) fn number(settings: &Settings, name: &str) -> i32 {
    settings.get(name).and_then(|value| value.parse().ok()).unwrap_or(i32::MAX)
}

/// Whether the native driver can do all that the workload asks for.
pub(crate) fn check(workload: &Workload) -> Outcome {
    let refuse = |cause: String, first: &str| Err(Failure::bad_input(cause, format!("{first} {USE_RDKAFKA}")));
    if workload.mode == Mode::Metadata {
        return refuse("--driver native only produces and consumes".to_owned(), "For --mode metadata,");
    }
    if crate::run::is_secured(workload) {
        return refuse("--driver native has neither TLS nor SASL".to_owned(), "For this `security.protocol`,");
    }
    let numbers = [producer_defaults(workload), consumer_defaults(workload)].concat();
    let largest = workload.largest_message_bytes();
    // The other driver's own settings are no concern of this one.
    let own =
        [&workload.producer_settings, &workload.consumer_settings].into_iter().filter(|_| super::drives(workload));
    for (name, value) in own.chain([&workload.client_settings]).flatten() {
        match name.as_str() {
            CLIENT_ID if value.len() > i16::MAX as usize => {
                return Err(Failure::bad_input("`client.id` is too long for a request", "Give a shorter one."));
            }
            // Only `earliest` and `plaintext` get this far, and plaintext uses no login and no certificate.
            CLIENT_ID | "auto.offset.reset" | "security.protocol" => {}
            _ if name.starts_with("ssl.") || name.starts_with("sasl.") => {}
            _ if numbers.iter().all(|(known, _)| known != name) => {
                return refuse(format!("--driver native does not have the setting `{name}`"), "Leave it out, or");
            }
            REQUEST_BYTES if workload.mode != Mode::Consume && value.parse().is_ok_and(|most: u64| most < largest) => {
                let cause = format!("a message of {largest} bytes does not fit `{name}`, which is {value}");
                return Err(Failure::bad_input(cause, "Raise that setting, or give a smaller --message-size."));
            }
            _ if value.parse::<i32>().is_ok_and(|number| number >= 0) => {}
            _ => {
                let remedy = format!("Give a whole number from 0 to {}, with no unit.", i32::MAX);
                return Err(Failure::bad_input(format!("`{name}` cannot be `{value}`"), remedy));
            }
        }
    }
    Ok(())
}
