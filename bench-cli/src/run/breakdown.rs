//! The result's breakdown, and the part of its evidence that the threads of the load recorded.

use chronik_results::{Acks, Mode, RunResult};

use super::warnings::Observations;
use crate::load::Traces;
use crate::plan::Plan;

/// Of each phase, whether the headline latency has it and the driver can see it.
fn seen_phases(plan: &Plan) -> [bool; 6] {
    let (sends, reads) = (plan.mode != Mode::Consume, plan.mode != Mode::Produce);
    let is_answered = sends && plan.producers.acks != Acks::None;
    // librdkafka does not tell when it fetched a record.
    [sends, sends, is_answered, is_answered, reads, reads && plan.has_native_consumers()]
}

/// Call once the latencies and the intervals are known.
pub(super) fn add_breakdown(result: &mut RunResult, plan: &Plan, traces: &Traces, seen: &Observations) {
    if plan.mode == Mode::Metadata {
        result.evidence = None;
        return;
    }
    let is_seen = seen_phases(plan);
    let replicas = |key: (u32, u32)| Some(seen.layout.partitions.get(&key)?.replicas.clone());
    result.breakdown = traces.breakdown(is_seen, &plan.topics.names(), replicas);
    if let Some(breakdown) = &mut result.breakdown {
        breakdown.phases.broker_parts = seen.broker_parts.filter(|_| plan.mode != Mode::Consume);
    }
    result.keep_slow_messages(traces.sample(is_seen));
    let evidence = result.evidence.get_or_insert_default();
    evidence.add_spans(traces.spans.iter().copied());
    evidence.followers = seen.layout.followers();
}
