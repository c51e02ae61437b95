//! Which client a run stands for: the driver and the defaults that `--like` brings.

use chronik_results::{Acks, Like, Mode, Warning, Workload};

use super::presets::{Client, FileKind, java};
use super::workload::{DRIVERS, Flags};
use crate::driver::native;
use crate::driver::settings::{ISOLATION, READ_COMMITTED, Settings};
use crate::failure::{Failure, Outcome};
use crate::values::only;

const RDKAFKA: &str = DRIVERS[0].1;
const JAVA_LINGER_MS: u64 = 5;
const JAVA_BATCH_BYTES: u64 = 16_384;

fn defaults(like: Like, client: &Client) -> Flags {
    let mut flags = Flags { acks: Some(only(Acks::All)), linger_ms: Some(JAVA_LINGER_MS), ..Flags::default() };
    if like == Like::Librdkafka {
        (flags.batch_size, flags.message_timeout_ms) = (Some(1_000_000), Some(300_000));
        return flags;
    }
    let retries = client.producer.get("retries").or(client.common.get("retries"));
    flags.implied.is_idempotent = client.idempotence != Some(false) && retries.is_none_or(|count| count != "0");
    (flags.message_timeout_ms, flags.implied.buffer_bytes) = (Some(120_000), Some(32 << 20));
    flags
}

fn differs(message: String) -> Warning {
    Warning::new("defaults_differ", message)
}

/// Which of the settings with another default in Java the user has stated.
#[derive(Clone, Copy)]
pub(super) struct Stated {
    acks: bool,
    idempotence: bool,
    linger: bool,
    batch_size: bool,
}

/// Settles the profile and the driver, and puts the profile's defaults under `load`.
pub(super) fn apply(mut load: Flags, client: &mut Client, warnings: &mut Vec<Warning>) -> Outcome<(Flags, Stated)> {
    let stated = Stated {
        acks: load.acks.is_some(),
        idempotence: load.idempotent || client.idempotence.is_some(),
        linger: load.linger_ms.is_some(),
        batch_size: load.batch_size.is_some(),
    };
    let has_clients = load.mode != Some(Mode::Metadata);
    let security = client.is_secured().then(|| "TLS and SASL need librdkafka".to_owned());
    if client.file_kind == Some(FileKind::OpenMessaging) && load.like != Some(Like::Java) && has_clients {
        let foreign = client.given().map(|(name, _)| name).find(|name| !native::takes(name) && !java::shares(name));
        let obstacle = match (load.like, load.driver) {
            (Some(_), _) => Some("--like was given".to_owned()),
            (None, Some(_)) => Some("--driver was given".to_owned()),
            (None, None) => security.clone().or(foreign.map(|name| format!("`{name}` needs librdkafka"))),
        };
        match obstacle {
            None => load.like = Some(Like::Java),
            Some(why) => warnings.push(differs(format!(
                "A driver file is for the Java client, but {why}. The run has another client's defaults and way of \
                 sending, so its figures can differ from OpenMessaging's. --like java comes closer."
            ))),
        }
    }
    match (load.like, load.driver) {
        (Some(Like::Librdkafka), Some(native::NAME)) => {
            return Err(Failure::bad_input("--like librdkafka runs on librdkafka", "Leave out --driver native."));
        }
        (Some(Like::Java), None) if has_clients && security.is_none() => load.driver = Some(native::NAME),
        (Some(Like::Java), None | Some(RDKAFKA)) if has_clients => warnings.push(differs(format!(
            "{}, so the rdkafka driver stands in for the Java client. It has Java's defaults and keys, but sends one \
             partition in each request and keeps fewer batches in flight, so it can be slower than an application.",
            security.unwrap_or("--driver rdkafka was given".to_owned())
        ))),
        _ => {}
    }
    if load.driver == Some(native::NAME) {
        client.leave_out(|name| java::shares(name) && !native::takes(name), "The native driver has no use for it.");
    }
    let under = load.like.map(|like| defaults(like, client)).unwrap_or_default();
    Ok((load.over(under), stated))
}

/// For a Java client's properties file without `--like java`: where it is silent, and the run is not as Java.
pub(super) fn silent_differences(workload: &Workload, client: &Client, stated: Stated) -> Option<Warning> {
    if client.file_kind != Some(FileKind::Java) || workload.like == Some(Like::Java) {
        return None;
    }
    let sends = !workload.producer_settings.is_empty();
    let is_committed = |settings: &Settings| settings.get(ISOLATION).is_some_and(|level| level == READ_COMMITTED);
    let would_be_idempotent = workload.acks == Acks::All || !stated.acks;
    let differences = [
        (
            sends && !stated.acks && workload.acks != Acks::All,
            format!("acks is {} (Java: all)", workload.acks.as_str()),
        ),
        (
            sends && !stated.idempotence && would_be_idempotent && !workload.idempotent,
            "enable.idempotence is false (Java: true)".to_owned(),
        ),
        (
            sends && !stated.linger && workload.linger_ms != JAVA_LINGER_MS,
            format!("linger.ms is {} (Java: {JAVA_LINGER_MS})", workload.linger_ms),
        ),
        (
            sends && !stated.batch_size && workload.batch_size != JAVA_BATCH_BYTES,
            format!("batch.size is {} (Java: {JAVA_BATCH_BYTES})", workload.batch_size),
        ),
        (
            is_committed(&workload.consumer_settings) && !client.given().any(|(name, _)| name == ISOLATION),
            "isolation.level is read_committed (Java: read_uncommitted)".to_owned(),
        ),
    ];
    let found: Vec<_> = differences.into_iter().filter_map(|(differs, text)| differs.then_some(text)).collect();
    (!found.is_empty()).then(|| {
        differs(format!(
            "Where the client's file is silent, the run's defaults are not the Java client's: {}. \
             Add --like java to measure what a Java application sees.",
            found.join(", ")
        ))
    })
}
