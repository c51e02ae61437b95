//! Results from before a default changed, beside later ones.

use crate::{Like, Mode, Record, RunResult, Warning, WarningCode, Workload};

const MAX_IN_FLIGHT: &str = "max.in.flight.requests.per.connection";
const PACING_INTERVAL: &str = "pacing.interval.us";
/// Up to this rate, one producer's messages are further apart than the default pacing interval.
const UNSHARED_RATE: u64 = 6666;

/// The client settings that an earlier result leaves out where they have the client's own default.
const LEFT_OUT: [&str; 7] = [
    MAX_IN_FLIGHT,
    "isolation.level",
    "reconnect.backoff.ms",
    "reconnect.backoff.max.ms",
    "retry.backoff.max.ms",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
];

/// Every later run that sends or reads counts its requests.
fn is_earlier(result: &RunResult) -> bool {
    result.traffic.requests.is_none() && result.mode != Mode::Metadata && result.complete
}

/// An earlier result leaves librdkafka's own default out.
fn requests_in_flight(workload: &Workload) -> Option<&str> {
    let own = if workload.idempotent { "5" } else { "1000000" };
    let settings = &workload.producer_settings;
    (!settings.is_empty()).then(|| settings.get(MAX_IN_FLIGHT).map_or(own, String::as_str))
}

/// Whether the run is from before the native driver had a pacing interval, and at a rate at which that matters.
pub fn woke_for_each_message(workload: &Workload) -> bool {
    let (settings, producers) =
        (&workload.producer_settings, u64::from(workload.producers) * u64::from(workload.topics));
    let is_dense = workload.rate_schedule.is_some() || workload.rate_limit > UNSHARED_RATE * producers;
    workload.driver == "native" && !settings.is_empty() && !settings.contains_key(PACING_INTERVAL) && is_dense
}

fn has_gained_pacing(old: &Workload, new: &Workload) -> bool {
    woke_for_each_message(old) && new.producer_settings.get(PACING_INTERVAL).is_some_and(|micros| micros != "0")
}

/// Whether `new` may be the same command with an OpenMessaging driver file, which has come to imply `--like java`.
fn has_gained_profile(old: &Workload, new: &Workload) -> bool {
    old.client_config.is_some() && new.client_config.is_some() && old.like.is_none() && new.like == Some(Like::Java)
}

pub(super) fn is_now_like_java(earlier: &Record, later: &Record) -> bool {
    let both = earlier.whole.as_deref().zip(later.whole.as_deref());
    both.is_some_and(|(earlier, later)| is_earlier(earlier) && has_gained_profile(&earlier.workload, &later.workload))
}

/// Names each default that `new` has and an earlier build's result had not, and the flag that brings the old one back.
pub fn defaults_changed_since(result: &RunResult, new: &Workload) -> Vec<String> {
    let (old, mut changes) = (&result.workload, Vec::new());
    if has_gained_pacing(old, new) {
        changes.push(format!("messages now share wake-ups, which adds lateness (-X {PACING_INTERVAL}=0 undoes that)"));
    }
    if !is_earlier(result) {
        return changes;
    }
    if let Some((before, now)) =
        requests_in_flight(old).zip(requests_in_flight(new)).filter(|(before, now)| before != now)
    {
        changes.push(format!(
            "requests in flight were {before} and are {now} (-X {MAX_IN_FLIGHT}={before} brings that back)"
        ));
    }
    if has_gained_profile(old, new) && old.driver != new.driver {
        changes.push(format!("a driver file now implies --like java (--driver {} brings that back)", old.driver));
    }
    if old.consumer_group.is_some() && old.consumer_group == new.group_prefix && !new.consumer_settings.is_empty() {
        changes.push("a file's group.id is no longer joined (--consumer-group brings that back)".to_owned());
    }
    changes
}

pub(super) fn changed_defaults(a: &Record, b: &Record) -> Option<Warning> {
    let (a, b) = (a.whole.as_deref()?, b.whole.as_deref()?);
    let (old, new) = if is_earlier(a) || has_gained_pacing(&a.workload, &b.workload) { (a, b) } else { (b, a) };
    let changes = defaults_changed_since(old, &new.workload);
    let message =
        format!("Defaults changed between these results, which may explain a change: {}.", changes.join("; "));
    (!changes.is_empty() && !is_earlier(new)).then(|| Warning::of(WarningCode::DefaultsChanged, message))
}

/// Whether `result` is of the workload `planned`. The client settings that an earlier build left out, or
/// derived in another way from the same command, are set aside for its results.
pub fn has_workload(result: &RunResult, planned: &Workload) -> bool {
    let (found, mut planned) = (&result.workload, planned.clone());
    let has_no_interval = !found.producer_settings.is_empty() && !found.producer_settings.contains_key(PACING_INTERVAL);
    if has_no_interval && !has_gained_pacing(found, &planned) {
        let given = [&mut planned.client_overrides, &mut planned.client_settings];
        given.into_iter().for_each(|settings| settings.retain(|name, micros| name != PACING_INTERVAL || micros != "0"));
        planned.producer_settings.remove(PACING_INTERVAL);
    }
    let planned = &planned;
    // A run that was cut short may be an earlier build's too.
    if result.traffic.requests.is_some() {
        return found == planned;
    }
    let rest = |workload: &Workload| {
        let mut rest = workload.clone();
        if !rest.producer_settings.is_empty() {
            rest.client_overrides.remove(MAX_IN_FLIGHT);
            rest.client_settings.remove(MAX_IN_FLIGHT);
        }
        if rest.consumer_settings.is_empty() {
            (rest.consumer_group, rest.group_prefix) = (None, None);
        }
        for (settings, stated) in [
            (&mut rest.producer_settings, &found.producer_settings),
            (&mut rest.consumer_settings, &found.consumer_settings),
        ] {
            settings.remove("topic.metadata.refresh.interval.ms");
            settings.retain(|name, _| stated.contains_key(name) || !LEFT_OUT.contains(&name.as_str()));
        }
        rest
    };
    requests_in_flight(found) == requests_in_flight(planned) && rest(found) == rest(planned)
}
