//! The shards' breakdowns and evidence, as one. Brokers' histograms and the mean phases are exact.

use std::collections::BTreeMap;

use crate::latency::added;
use crate::{
    Breakdown, BrokerLatency, Evidence, HeatMap, PartitionLatency, PhaseMeans, Phases, RunResult, SlowMessage,
    diagnose, notable_partitions,
};

const APPROXIMATE: [&str; 5] = ["partitions", "phases.slowest_1pct", "phases.broker_parts", "heat_map", "diagnosis"];
const MOST_SLOTS: f64 = 1280.0;

/// A shard's breakdown, with the seconds by which its window opened later.
type Part<'a> = (f64, &'a RunResult, &'a Breakdown);

fn brokers(parts: &[Part<'_>]) -> Vec<BrokerLatency> {
    let mut by_id: BTreeMap<i32, Vec<&BrokerLatency>> = BTreeMap::new();
    parts.iter().flat_map(|part| &part.2.brokers).for_each(|one| by_id.entry(one.id).or_default().push(one));
    let merged = by_id.into_iter().map(|(id, each)| {
        let messages = each.iter().map(|one| one.messages).fold(0, u64::saturating_add);
        let throttled_ms = each.iter().filter_map(|one| one.throttled_ms).reduce(u64::saturating_add);
        let mut broker = BrokerLatency { id, messages, throttled_ms, ..BrokerLatency::default() };
        broker.set_latency(added(each.iter().flat_map(|one| &one.hdr)).as_ref());
        broker
    });
    merged.collect()
}

/// A partition's p99 is that of its worst shard, and its messages are those of the shards that list it.
fn partitions(parts: &[Part<'_>]) -> Vec<PartitionLatency> {
    let mut merged: BTreeMap<(&str, i32), PartitionLatency> = BTreeMap::new();
    for one in parts.iter().flat_map(|part| &part.2.partitions) {
        let all = merged.entry((&one.topic, one.partition)).or_insert(PartitionLatency { messages: 0, ..one.clone() });
        all.messages = all.messages.saturating_add(one.messages);
        (all.p99_us, all.max_us) = (all.p99_us.max(one.p99_us), all.max_us.max(one.max_us));
    }
    notable_partitions(merged.into_values().collect(), |one| (one.p99_us, one.messages))
}

fn phases(parts: &[Part<'_>]) -> PhaseMeans {
    let mean = |chosen: fn(&PhaseMeans) -> Phases| {
        let samples = |result: &RunResult| result.headline().1.map_or(0.0, |latency| latency.count as f64);
        Phases::mean(&parts.iter().map(|(_, result, own)| (chosen(&own.phases), samples(result))).collect::<Vec<_>>())
    };
    PhaseMeans {
        all: mean(|phases| phases.all),
        slowest_1pct: mean(|phases| phases.slowest_1pct),
        // Each shard read the same brokers' counters.
        broker_parts: parts.iter().find_map(|part| part.2.phases.broker_parts),
    }
}

fn heat_map(parts: &[Part<'_>]) -> HeatMap {
    let cells = || {
        parts.iter().flat_map(|(offset_s, _, own)| {
            let middle_s = move |slot: usize| offset_s + (slot as f64 + 0.5) * own.heat_map.slot_s;
            own.heat_map.rows.iter().flat_map(move |row| {
                row.max_us.iter().enumerate().map(move |(slot, max_us)| (row.broker, middle_s(slot), *max_us))
            })
        })
    };
    let end_s = cells().map(|(_, middle_s, _)| middle_s).fold(0.0, f64::max);
    let slot_s = parts.iter().map(|part| part.2.heat_map.slot_s).fold(0.1, f64::max).max(end_s / MOST_SLOTS);
    let mut rows: BTreeMap<i32, Vec<Option<u64>>> = BTreeMap::new();
    for (broker, middle_s, max_us) in cells() {
        let (row, slot) = (rows.entry(broker).or_default(), (middle_s / slot_s) as usize);
        row.resize(row.len().max(slot + 1), None);
        row[slot] = row[slot].max(max_us);
    }
    HeatMap::new(slot_s, rows.into_iter())
}

/// `all` has its other figures and its warnings. If a shard lacks a breakdown, so does the whole.
pub(super) fn add_breakdown(all: &mut RunResult, shards: &[(f64, &RunResult)]) {
    (all.breakdown, all.evidence, all.diagnosis) = (None, None, None);
    let measured = shards.iter().filter(|(_, result)| result.headline().1.is_some());
    let parts: Option<Vec<_>> =
        measured.map(|(offset_s, result)| Some((*offset_s, *result, result.breakdown.as_ref()?))).collect();
    let Some(parts) = parts.filter(|parts| !parts.is_empty()) else { return };
    all.breakdown = Some(Breakdown {
        brokers: brokers(&parts),
        partitions: partitions(&parts),
        phases: phases(&parts),
        heat_map: heat_map(&parts),
        approximate: APPROXIMATE.map(str::to_owned).into(),
    });

    let each = || shards.iter().filter_map(|(offset_s, result)| Some((*offset_s, result.evidence.as_ref()?)));
    // Only the first shard pings. The end offsets of one say nothing of what the others were acknowledged.
    let first = each().next().map(|(_, evidence)| evidence.clone()).unwrap_or_default();
    let mut evidence = Evidence { spans: Vec::new(), ..first };
    evidence.end_offsets.iter_mut().for_each(|ends| ends.acknowledged = None);
    evidence.add_spans(each().flat_map(|(offset_s, own)| own.spans.iter().map(move |span| span.shifted(offset_s))));
    all.evidence = Some(evidence);
    let messages = each().flat_map(|(offset_s, own)| {
        own.slow_messages.iter().map(move |message| SlowMessage { due_s: message.due_s + offset_s, ..*message })
    });
    all.keep_slow_messages(messages.collect());
    all.diagnosis = diagnose(all);
}
