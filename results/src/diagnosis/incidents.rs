//! Turns the spans of the evidence into incidents: each with one culprit, and with what followed from it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Blame, Case, Reason, joined};
use crate::{EventKind, Mode, Span, SpanKind};

/// A node's lag, its slow writes and its lost leaderships are seen up to this long after what caused them.
const FOLLOWS_WITHIN_S: f64 = 0.6;
/// Brokers share a span if each has one over this much of it.
const SHARED_COVER: f64 = 0.6;
/// A lost segment of the load can be before or after that of a ping, and waits for its timeout.
const LINK_MARGIN_S: f64 = 0.3;
/// Metadata is read five times a second, and clients back off after a move.
const MOVE_MARGIN_S: f64 = 0.5;
/// One late reading may be chance.
const LEAST_LAG_S: f64 = 0.15;
/// Of the time that replicas lagged together, one node has to have a part in this much.
const COMMON_SHARE: f64 = 0.8;
/// A node's own writes are slow if it took this long to answer one while no follower of it lagged.
const SLOW_TURN_US: f64 = 40_000.0;
/// No noise of a machine looks like a pause of this length.
const PLAIN_PAUSE_S: f64 = 0.1;

#[derive(Debug, Clone, Copy)]
pub(super) struct Incident {
    pub(super) blame: Blame,
    /// When it was seen.
    pub(super) span_s: [f64; 2],
    /// When it can have held messages up.
    pub(super) reach_s: [f64; 2],
    /// Where several cover a wait, what was seen directly goes before what was inferred.
    pub(super) certainty: f64,
}

impl Incident {
    fn new(blame: Blame, span_s: [f64; 2], margin_s: f64, certainty: f64) -> Self {
        Self { blame, span_s, reach_s: [span_s[0] - margin_s, span_s[1] + margin_s], certainty }
    }

    pub(super) fn is_plain(&self) -> bool {
        matches!(self.blame.0, Reason::Pause | Reason::GeneratorStall)
            && self.span_s[1] - self.span_s[0] >= PLAIN_PAUSE_S
    }
}

fn times(span: &Span) -> [f64; 2] {
    [span.start_s, span.end_s]
}

fn overlap_s(a: [f64; 2], b: [f64; 2]) -> f64 {
    a[1].min(b[1]) - a[0].max(b[0])
}

fn of_kind<'a>(case: Case<'a>, kind: SpanKind) -> impl Iterator<Item = &'a Span> {
    case.evidence.spans.iter().filter(move |span| span.kind == kind)
}

/// `None` if every broker had the same at that time.
fn culprit(case: Case<'_>, span: &Span) -> Option<i32> {
    let pinged = case.evidence.pings.iter().flatten().filter(|pings| pings.answered > 0).count();
    let alike =
        of_kind(case, span.kind).filter(|other| overlap_s(times(other), times(span)) >= SHARED_COVER * span.length_s());
    let nodes: BTreeSet<_> = alike.map(|other| other.node).collect();
    span.node.filter(|_| pinged < 2 || nodes.len() < pinged)
}

/// What the pings and the generator's own clock showed.
fn direct(case: Case<'_>) -> Vec<Incident> {
    let incident = |span: &Span| {
        let (blame, margin_s) = match span.kind {
            SpanKind::GeneratorStall => ((Reason::GeneratorStall, None), 0.0),
            SpanKind::Silent => ((Reason::Pause, culprit(case, span)), 0.0),
            SpanKind::Unreached => ((Reason::Link, culprit(case, span)), LINK_MARGIN_S),
            SpanKind::Down => ((Reason::Down, span.node), 0.0),
            _ => return None,
        };
        // One lost segment of a ping is no rival for a pause that covers the same wait.
        Some(Incident::new(blame, times(span), margin_s, if span.kind == SpanKind::Unreached { 0.7 } else { 1.0 }))
    };
    case.evidence.spans.iter().filter_map(incident).collect()
}

/// Counts a span as the consequence of an incident at one of its nodes, if there is one that can account for it.
fn absorb(incidents: &mut [Incident], span: &Span) -> bool {
    let is_move = span.kind == SpanKind::LeaderMove;
    let accounts_for = |incident: &&mut Incident| {
        let ([start_s, end_s], (reason, node)) = (incident.span_s, incident.blame);
        let is_its_node = node == span.node || (!is_move && (node == span.peer || node.is_none()));
        let is_long_enough = is_move || end_s - start_s >= span.length_s() / 4.0;
        is_its_node
            && is_long_enough
            && (reason != Reason::GeneratorStall || !is_move)
            && overlap_s([start_s, incident.reach_s[1].max(end_s + FOLLOWS_WITHIN_S)], times(span)) >= 0.0
    };
    let longest =
        |a: &&mut Incident, b: &&mut Incident| (a.span_s[1] - a.span_s[0]).total_cmp(&(b.span_s[1] - b.span_s[0]));
    let Some(incident) = incidents.iter_mut().filter(accounts_for).max_by(longest) else { return false };
    incident.reach_s[1] = incident.reach_s[1].max(span.end_s + if is_move { MOVE_MARGIN_S } else { 0.0 });
    if is_move && incident.blame.0 == Reason::Down {
        incident.blame.0 = Reason::Failover;
    }
    if is_move && incident.blame.0 == Reason::Failover && span.end_s < incident.span_s[1] {
        // It may stay down, which no longer matters once others lead.
        incident.span_s[1] = span.end_s.max(incident.span_s[0]);
        incident.reach_s[1] = span.end_s + MOVE_MARGIN_S;
    }
    true
}

/// A replica that has left the in-sync sets holds up no write. `None` if it had left before the span.
fn while_in_sync(case: Case<'_>, mut span: Span) -> Option<Span> {
    let of_node = || case.result.control_plane.events.iter().filter(move |event| event.node == span.node);
    let changes = || of_node().filter(|event| matches!(event.kind, EventKind::IsrShrink | EventKind::IsrExpand));
    if changes().rfind(|event| event.at_s < span.start_s).is_some_and(|event| event.kind == EventKind::IsrShrink) {
        return None;
    }
    let left = changes().find(|event| event.kind == EventKind::IsrShrink && event.at_s >= span.start_s);
    span.end_s = left.map_or(span.end_s, |event| event.at_s.min(span.end_s));
    Some(span)
}

/// The node that replicas which lagged at one time have in common, and what is wrong with it.
fn lagging_node(case: Case<'_>, lags: &[&Span], span_s: [f64; 2]) -> Option<Blame> {
    // How long each node lagged, and how long others lagged behind it.
    let mut nodes: BTreeMap<i32, [f64; 2]> = BTreeMap::new();
    for lag in lags {
        nodes.entry(lag.node?).or_default()[0] += lag.length_s();
        nodes.entry(lag.peer?).or_default()[1] += lag.length_s();
    }
    let total_s: f64 = lags.iter().map(|lag| lag.length_s()).sum();
    let common = nodes.into_iter().filter(|(_, [own_s, others_s])| own_s + others_s >= COMMON_SHARE * total_s);
    let (node, [own_s, others_s]) = common.max_by(|a, b| a.1[0].total_cmp(&b.1[0]))?;
    let writes_slowly = case.evidence.slow_messages.iter().any(|message| {
        message.broker == Some(node)
            && message.phases.broker >= Some(SLOW_TURN_US)
            && overlap_s([message.due_s, message.done_s()], span_s) > 0.0
    });
    let reason = match () {
        () if own_s < 0.25 * total_s => return None,
        () if others_s >= 0.25 * total_s => Reason::LinkBetweenBrokers,
        () if writes_slowly => Reason::SlowLog,
        () => Reason::SlowFollower,
    };
    Some((reason, Some(node)))
}

fn throttles(case: Case<'_>, kind: SpanKind, reason: Reason) -> impl Iterator<Item = Incident> {
    let nodes: BTreeSet<_> = of_kind(case, kind).map(|span| span.node).collect();
    let node = nodes.first().copied().flatten().filter(|_| nodes.len() == 1);
    let spans_s = joined(of_kind(case, kind).map(times).collect());
    spans_s.into_iter().map(move |span_s| Incident::new((reason, node), span_s, 0.0, 0.9))
}

pub(super) fn find(case: Case<'_>) -> Vec<Incident> {
    let mut incidents = direct(case);
    let mut unabsorbed = |kind| of_kind(case, kind).filter(|span| !absorb(&mut incidents, span)).copied().collect();
    let [moves, writes, lags]: [Vec<Span>; 3] =
        [SpanKind::LeaderMove, SpanKind::SlowWrite, SpanKind::Lagging].map(&mut unabsorbed);

    incidents.extend(
        moves.iter().map(|span| Incident::new((Reason::LeaderMove, span.node), times(span), MOVE_MARGIN_S, 0.3)),
    );
    let slow_write = |span: &Span| Incident::new((Reason::SlowWrite, culprit(case, span)), times(span), 0.0, 0.7);
    incidents.extend(writes.iter().map(slow_write));
    let lags: Vec<_> = lags.into_iter().filter_map(|span| while_in_sync(case, span)).collect();
    for span_s in
        joined(lags.iter().map(times).collect()).into_iter().filter(|[from_s, to_s]| to_s - from_s >= LEAST_LAG_S)
    {
        let together: Vec<_> = lags.iter().filter(|lag| overlap_s(times(lag), span_s) >= 0.0).collect();
        incidents.extend(lagging_node(case, &together, span_s).map(|blame| Incident::new(blame, span_s, 0.05, 0.5)));
    }
    incidents.extend(throttles(case, SpanKind::ProducerThrottle, Reason::ProducerQuota));
    // Nothing that consumers meet delays an acknowledgement.
    if case.result.mode != Mode::Produce {
        incidents.extend(throttles(case, SpanKind::ConsumerThrottle, Reason::ConsumerQuota));
        let rebalances = of_kind(case, SpanKind::Rebalance);
        incidents.extend(rebalances.map(|span| Incident::new((Reason::Rebalance, None), times(span), 0.1, 0.4)));
    }
    incidents
}
