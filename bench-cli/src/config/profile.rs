//! Which client a run stands for: the driver and the defaults that `--like` brings.

use chronik_results::{Acks, Like, Mode, Warning, WarningCode};

use super::client_settings::{Client, FileKind, TRANSACTIONAL_ID};
use super::flags::LoadFlags;
use super::java_properties;
use crate::driver::native;
use crate::driver::settings::{ISOLATION, reads_committed};
use crate::failure::{Failure, Outcome};
use crate::plan::{DriverKind, Plan};
use crate::values::only;

/// Unless the rdkafka driver is asked for.
const MOST_RDKAFKA_CLIENTS: u64 = 1000;
const JAVA_LINGER_MS: u64 = 5;
const JAVA_BATCH_BYTES: u64 = 16_384;

fn defaults(like: Like, client: &Client) -> LoadFlags {
    let mut flags = LoadFlags { acks: Some(only(Acks::All)), linger_ms: Some(JAVA_LINGER_MS), ..LoadFlags::default() };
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
    Warning::of(WarningCode::DefaultsDiffer, message)
}

/// Which of the settings with another default in Java the user has stated.
#[derive(Clone, Copy)]
pub(super) struct Stated {
    acks: bool,
    idempotence: bool,
    linger: bool,
    batch_size: bool,
}

/// Whether there are more producers or consumers than librdkafka, with several threads for each, is fit for.
fn has_many_clients(load: &LoadFlags) -> bool {
    let [topics, producers, groups, consumers] =
        [load.topics, load.producers, load.subscriptions, load.consumers].map(|count| count.unwrap_or(1));
    topics.saturating_mul(producers.max(groups.saturating_mul(consumers))) > MOST_RDKAFKA_CLIENTS
}

/// Settles the profile and the driver, and puts the profile's defaults under `load`.
pub(super) fn apply(
    mut load: LoadFlags,
    client: &mut Client,
    warnings: &mut Vec<Warning>,
) -> Outcome<(LoadFlags, Stated)> {
    let stated = Stated {
        acks: load.acks.is_some(),
        idempotence: load.idempotent || client.idempotence.is_some(),
        linger: load.linger_ms.is_some(),
        batch_size: load.batch_size.is_some(),
    };
    let has_clients = load.mode != Some(Mode::Metadata);
    if client.file_kind == Some(FileKind::OpenMessaging) && load.like != Some(Like::Java) && has_clients {
        let foreign =
            client.given().map(|(name, _)| name).find(|name| !native::takes(name) && !java_properties::shares(name));
        let obstacle = match (load.like, load.driver) {
            (Some(_), _) => Some("--like was given".to_owned()),
            (None, Some(_)) => Some("--driver was given".to_owned()),
            (None, None) => foreign.map(|name| format!("`{name}` needs librdkafka")),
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
        (Some(Like::Librdkafka), Some(DriverKind::Native)) => {
            return Err(Failure::bad_input("--like librdkafka runs on librdkafka", "Leave out --driver native."));
        }
        (Some(Like::Java), None) if has_clients => load.driver = Some(DriverKind::Native),
        (None, None) if has_clients && has_many_clients(&load) => load.driver = Some(DriverKind::Native),
        (Some(Like::Java), Some(DriverKind::Rdkafka)) if has_clients => warnings.push(differs(
            "--driver rdkafka was given, so the rdkafka driver stands in for the Java client. It has Java's defaults and keys, but sends one \
             partition in each request and keeps fewer batches in flight, so it can be slower than an application.".to_owned()
        )),
        _ => {}
    }
    load.suit_settings_to_group(client);
    if load.implied.transaction_prefix.is_some() && !load.has_transactions() {
        client.ignore(TRANSACTIONAL_ID, "The run has no transactions. Add --transaction-size or --transaction-time.");
    }
    if client.idempotence == Some(false) && load.has_transactions() {
        client.ignore("enable.idempotence", "Transactions need it.");
    }
    if load.driver == Some(DriverKind::Native) && load.protocol().is_none() {
        client.leave_out(
            |name| java_properties::shares(name) && !native::takes(name),
            "The native driver has no use for it.",
        );
    }
    let under = load.like.map(|like| defaults(like, client)).unwrap_or_default();
    Ok((load.over(under), stated))
}

/// For a Java client's properties file without `--like java`: where it is silent, and the run is not as Java.
pub(super) fn silent_differences(plan: &Plan, client: &Client, stated: Stated) -> Option<Warning> {
    if client.file_kind != Some(FileKind::Java) || plan.clients.like == Some(Like::Java) {
        return None;
    }
    let sends = !plan.producers.settings.is_empty();
    let would_be_idempotent = plan.producers.acks == Acks::All || !stated.acks;
    let differences = [
        (
            sends && !stated.acks && plan.producers.acks != Acks::All,
            format!("acks is {} (Java: all)", plan.producers.acks.as_str()),
        ),
        (
            sends && !stated.idempotence && would_be_idempotent && !plan.producers.idempotent,
            "enable.idempotence is false (Java: true)".to_owned(),
        ),
        (
            sends && !stated.linger && plan.producers.linger_ms != JAVA_LINGER_MS,
            format!("linger.ms is {} (Java: {JAVA_LINGER_MS})", plan.producers.linger_ms),
        ),
        (
            sends && !stated.batch_size && plan.producers.batch_bytes != JAVA_BATCH_BYTES,
            format!("batch.size is {} (Java: {JAVA_BATCH_BYTES})", plan.producers.batch_bytes),
        ),
        (
            reads_committed(&plan.consumers.settings)
                && plan.producers.transactions.is_none()
                && !client.given().any(|(name, _)| name == ISOLATION),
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
