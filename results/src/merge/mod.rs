//! The results of a run's shards, as one.

mod breakdown;
mod workloads;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::latency::added;
use crate::{Backlog, Interval, Latency, Mode, RunResult, Traffic, Warning, WarningCode, settings_of};

const SLOWEST_SECONDS: usize = 20;
const MAX_INTERVALS: f64 = 10_000.0;
/// Windows that open further apart than this were not one load.
const TOGETHER_S: f64 = 0.5;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct MergeError {
    pub cause: String,
    pub remedy: &'static str,
}

/// What all shards of one run have in common.
fn identity(result: &RunResult) -> BTreeMap<String, String> {
    let mut settings = settings_of(result);
    // A consumer records the size that it found.
    let is_own =
        |name: &str| name == "workload.shard" || (name == "workload.message_size" && result.mode == Mode::Consume);
    settings.retain(|name, _| name.starts_with("workload.") && !is_own(name));
    settings.insert("bootstrap_servers".to_owned(), result.target.bootstrap_servers.clone());
    settings
}

/// Puts the shards in order.
fn check<'a>(shards: &[(&'a str, &'a RunResult)]) -> Result<Vec<&'a RunResult>, MergeError> {
    let refuse = |cause, remedy| Err(MergeError { cause, remedy });
    let Some((first_name, first)) = shards.first() else {
        return refuse("there is no result".into(), "Give each shard's.");
    };
    let (expected, mut ordered) = (identity(first), BTreeMap::new());
    for (name, result) in shards {
        let Some(index) = result.workload.shard.filter(|index| Some(*index) < result.workload.shards) else {
            return refuse(format!("{name} is not the result of a shard"), "Give only results of runs with --shard.");
        };
        let found = identity(result);
        if let Some(key) = found.keys().chain(expected.keys()).find(|key| found.get(*key) != expected.get(*key)) {
            let [theirs, ours] = [&found, &expected].map(|all| all.get(key).map_or("unset", String::as_str));
            let key = key.trim_start_matches("workload.");
            let cause = format!("{name} does not match {first_name}: its {key} is {theirs}, not {ours}");
            return refuse(cause, "Give the shards of one run.");
        }
        if let Some((twin, _)) = ordered.insert(index, (name, *result)) {
            return refuse(format!("shard {index} is there twice: in {twin} and in {name}"), "Give each shard once.");
        }
    }
    let count = first.workload.shards.unwrap_or(0);
    let missing: Vec<_> =
        (0..count).filter(|index| !ordered.contains_key(index)).take(20).map(|i| i.to_string()).collect();
    if !missing.is_empty() {
        let cause = format!("of {count} shards, these are missing: {}", missing.join(", "));
        return refuse(cause, "Give every shard's result. `kubectl logs` needs --tail=-1 with a selector.");
    }
    Ok(ordered.into_values().map(|(_, result)| result).collect())
}

/// Each shard's intervals go to the merged one that holds their middle.
fn intervals(shards: &[(f64, &RunResult)], end_s: f64) -> Vec<Interval> {
    let widths = shards.iter().filter_map(|(_, result)| Some(result.intervals.get(1)?.start_s));
    let width_s = widths.fold(1.0, f64::max).max((end_s / MAX_INTERVALS).ceil());
    let count = (end_s / width_s).round().max(1.0) as usize;
    let mut merged = vec![Interval::default(); count];
    for (offset_s, result) in shards {
        let mut own: BTreeMap<usize, Interval> = BTreeMap::new();
        for interval in &result.intervals {
            let place = ((offset_s + interval.start_s + interval.length_s.min(width_s) / 2.0) / width_s) as usize;
            own.entry(place.min(count - 1)).or_default().extend_with(interval);
        }
        for (place, interval) in own {
            let lag = merged[place].consumer_lag.into_iter().chain(interval.consumer_lag).reduce(u64::saturating_add);
            merged[place].extend_with(&interval);
            merged[place].consumer_lag = lag;
        }
    }
    for (interval, place) in merged.iter_mut().zip(0..) {
        interval.start_s = f64::from(place) * width_s;
        interval.length_s = if place as usize + 1 == count { end_s - interval.start_s } else { width_s };
    }
    merged
}

/// `shards` are named for their files. Counts and histograms are added; what every shard saw of the cluster counts once.
pub fn merge(shards: &[(&str, &RunResult)]) -> Result<RunResult, MergeError> {
    let shards = check(shards)?;
    let start = shards.iter().map(|result| result.started_at).min().unwrap_or_default();
    let offset = |result: &RunResult| result.started_at.duration_since(start).unsigned_abs();
    let timed: Vec<_> = shards.iter().map(|result| (offset(result).as_secs_f64(), *result)).collect();
    let total =
        |count: &dyn Fn(&RunResult) -> u64| shards.iter().map(|result| count(result)).fold(0, u64::saturating_add);

    let mut all = shards[0].clone();
    (all.workload.shard, all.started_at, all.complete) = (None, start, shards.iter().all(|result| result.complete));
    all.duration =
        shards.iter().map(|result| offset(result).saturating_add(result.duration)).max().unwrap_or(Duration::ZERO);
    (all.total_messages, all.total_bytes) = (total(&|one| one.total_messages), total(&|one| one.total_bytes));
    (all.failed_messages, all.unsent_messages) = (total(&|one| one.failed_messages), total(&|one| one.unsent_messages));
    all.longest_outage_ms = shards.iter().filter_map(|result| result.longest_outage_ms).reduce(f64::max);
    all.target.software = shards.iter().find_map(|result| result.target.software.clone());
    all.target.warmed_s = shards.iter().filter_map(|result| result.target.warmed_s).reduce(f64::max);
    let by_name = |counts: fn(&RunResult) -> &BTreeMap<String, u64>| {
        let names = shards.iter().flat_map(|result| counts(result).keys());
        names.map(|name| (name.clone(), total(&|one| counts(one).get(name).copied().unwrap_or(0)))).collect()
    };
    (all.errors, all.timeout_causes) = (by_name(|one| &one.errors), by_name(|one| &one.timeout_causes));
    all.integrity = shards.iter().filter_map(|result| result.integrity).reduce(|a, b| a.joined(b, u64::saturating_add));
    all.traffic = Traffic::added(&shards.iter().map(|result| result.traffic).collect::<Vec<_>>());

    if let Some(backlog) = &mut all.backlog {
        let latest = |time: fn(Backlog) -> Option<f64>| {
            timed
                .iter()
                .try_fold(0.0, |latest: f64, (offset_s, result)| Some(latest.max(offset_s + time(result.backlog?)?)))
        };
        backlog.bytes = total(&|one| one.backlog.map_or(0, |backlog| backlog.bytes));
        (backlog.built_s, backlog.drained_s) = (latest(|one| one.built_s), latest(|one| one.drained_s));
    }

    let kinds: [fn(&RunResult) -> &Option<Latency>; 7] = [
        |one| &one.latency.ack,
        |one| &one.latency.service,
        |one| &one.latency.end_to_end,
        |one| &one.latency.poll,
        |one| &one.latency.operation,
        |one| &one.latency.lateness,
        |one| &one.latency.commit,
    ];
    let latency = &mut all.latency;
    [
        latency.ack,
        latency.service,
        latency.end_to_end,
        latency.poll,
        latency.operation,
        latency.lateness,
        latency.commit,
    ] = kinds.map(|kind| Latency::of(&added(shards.iter().filter_map(|result| Some(&kind(result).as_ref()?.hdr)))?));
    all.intervals = intervals(&timed, all.duration.as_secs_f64());
    all.slowest.clear();
    for (offset_s, result) in &timed {
        all.slowest.extend(result.slowest.iter().map(|slow| crate::SlowSecond { at_s: slow.at_s + offset_s, ..*slow }));
    }
    all.slowest.sort_by_key(|slow| std::cmp::Reverse(slow.latency_us));
    let mut seconds = std::collections::BTreeSet::new();
    all.slowest.retain(|slow| seconds.len() < SLOWEST_SECONDS && seconds.insert(slow.at_s as u64));

    let most = |count: fn(&RunResult) -> Option<u64>| shards.iter().filter_map(|result| count(result)).max();
    let (offset_s, witness) =
        timed.iter().max_by_key(|(_, result)| result.control_plane.events.len()).unwrap_or(&timed[0]);
    let control = &mut all.control_plane;
    control.clone_from(&witness.control_plane);
    control.events.iter_mut().for_each(|event| event.at_s += offset_s);
    control.elections = most(|one| one.control_plane.elections);
    control.partition_leader_changes = most(|one| one.control_plane.partition_leader_changes);
    control.metadata_entries = most(|one| one.control_plane.metadata_entries);
    control.snapshots_created = most(|one| one.control_plane.snapshots_created);
    control.snapshots_installed = most(|one| one.control_plane.snapshots_installed);
    all.resources.generator.cpu_s = shards.iter().map(|result| result.resources.generator.cpu_s).sum();
    all.resources.generator.peak_memory_bytes = most(|one| one.resources.generator.peak_memory_bytes);

    all.warnings.clear();
    for (index, result) in shards.iter().enumerate() {
        for warning in &result.warnings {
            let is_said = all.warnings.iter().any(|said| said.message.ends_with(&warning.message));
            // The whole has more samples than any shard.
            if !is_said && !warning.is(WarningCode::FewSamples) {
                all.warnings.push(Warning::new(&warning.code, format!("Shard {index}: {}", warning.message)));
            }
        }
    }
    let apart_s = timed.iter().map(|(offset_s, _)| *offset_s).fold(0.0, f64::max);
    if apart_s > TOGETHER_S {
        let message = format!(
            "The shards' windows opened up to {apart_s:.1} s apart. The duration spans them all, so the rate is too low. \
             Give them one --start-at, far enough ahead."
        );
        all.warnings.push(Warning::of(WarningCode::ShardsApart, message));
    }
    workloads::add_workloads(&mut all, &timed);
    all.derive_headline();
    breakdown::add_breakdown(&mut all, &timed);
    Ok(all)
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn a_late_shard_is_aligned_and_what_both_saw_counts_once() {
        let shard = |index: u32| {
            let mut result = RunResult::default();
            (result.workload.shard, result.workload.shards) = (Some(index), Some(2));
            result.started_at += SignedDuration::from_secs(index.into());
            (result.duration, result.total_messages, result.control_plane.elections) =
                (Duration::from_secs(2), 30, Some(1));
            result.backlog =
                Some(Backlog { bytes: 5, built_s: Some(1.0), drained_s: Some(1.5).filter(|_| index == 0) });
            let second = |(start_s, messages)| Interval {
                start_s,
                length_s: 1.0,
                messages,
                consumer_lag: Some(4),
                ..Interval::default()
            };
            result.intervals = [(0.0, 10), (1.0, 20)].map(second).into();
            if index == 1 {
                result.target.software = Some(crate::Software { name: "apache-kafka".into(), version: None });
                result.target.warmed_s = Some(12.0);
                let kind = crate::EventKind::IsrShrink;
                result.control_plane.events = vec![crate::Event { at_s: 0.5, kind, node: None, detail: String::new() }];
            }
            result
        };
        let all = merge(&[("b", &shard(1)), ("a", &shard(0))]).unwrap();
        let seconds: Vec<_> = all.intervals.iter().map(|one| (one.messages, one.consumer_lag.unwrap())).collect();
        assert_eq!((seconds, all.throughput_msg_per_sec), (vec![(10, 4), (30, 8), (20, 4)], 20.0));
        assert_eq!(all.backlog, Some(Backlog { bytes: 10, built_s: Some(2.0), drained_s: None }));
        assert_eq!((all.control_plane.elections, all.warnings[0].code.as_str()), (Some(1), "shards_apart"));
        assert_eq!((all.target.software.unwrap().name.as_str(), all.target.warmed_s), ("apache-kafka", Some(12.0)));
        let event = &all.control_plane.events[0];
        assert_eq!((event.kind, event.at_s), (crate::EventKind::IsrShrink, 1.5));
    }
}
