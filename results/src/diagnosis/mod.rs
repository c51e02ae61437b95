//! Why messages were slow: a pure function of a stored result. `docs/diagnosis.md` gives the rules.
//!
//! Each sampled message is put down to the incident that covers its wait, or else to something that held for the
//! whole run. What neither explains is `unknown`, since a wrong name costs more than none.

mod incidents;
mod lasting;
mod sentences;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::evidence::Levels;
use crate::{Acks, Breakdown, Evidence, Mode, RunResult, SlowMessage, SpanKind};
use incidents::Incident;
use lasting::{Conditions, HotPartition};
pub(crate) use sentences::time_text;

/// An incident has to cover this share of a message's unusual wait.
const LEAST_COVER: f64 = 0.4;
/// The queue behind an incident drains, so none of its messages waits much longer than the incident's own.
const AFTERMATH_FACTOR: f64 = 1.2;
/// An incident that takes this share of the window counts even if it has become the run's usual state.
const LASTING_SHARE: f64 = 0.25;
/// Unexplained messages are mentioned if one took this many times the usual, and they are the worst or have that share.
const UNKNOWN_FACTOR: u64 = 5;
const LEAST_UNKNOWN_SHARE: f64 = 0.1;
const MOST_CAUSES: usize = 8;
const MOST_SPANS: usize = 50;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    Generator,
    ClientQueue,
    BrokerPause,
    SlowFollower,
    SlowDisk,
    Throttle,
    LeaderChange,
    Network,
    HotPartition,
    Overload,
    Rebalance,
    SlowConsumer,
    /// Also a cause that a later release added.
    #[default]
    #[serde(other)]
    Unknown = 255,
}

impl Cause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Generator => "generator",
            Self::ClientQueue => "client_queue",
            Self::BrokerPause => "broker_pause",
            Self::SlowFollower => "slow_follower",
            Self::SlowDisk => "slow_disk",
            Self::Throttle => "throttle",
            Self::LeaderChange => "leader_change",
            Self::Network => "network",
            Self::HotPartition => "hot_partition",
            Self::Overload => "overload",
            Self::Rebalance => "rebalance",
            Self::SlowConsumer => "slow_consumer",
            Self::Unknown => "unknown",
        }
    }
}

/// One cause of slow messages.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Diagnosis {
    pub cause: Cause,
    /// The one at fault, which need not be the leader.
    pub node: Option<i32>,
    pub partition: Option<i32>,
    /// Of the slowest 1%, from 0 to 1.
    pub share_of_tail: f64,
    /// Each is a start and an end, from the window's start.
    pub spans_s: Vec<[f64; 2]>,
    /// What was seen, in a sentence.
    pub evidence: String,
    /// What to do next.
    pub advice: String,
}

impl Diagnosis {
    /// What was seen, and how much that explains.
    pub fn summary(&self) -> String {
        match (self.cause, (self.share_of_tail * 100.0).round()) {
            (Cause::Unknown, percent) => format!("{} They are {percent}% of the slowest 1%.", self.evidence),
            (_, 0.0) => format!("{} That explains less than 1% of the slowest 1%.", self.evidence),
            (_, percent) => format!("{} That explains {percent}% of the slowest 1%.", self.evidence),
        }
    }
}

/// A cause, as finely as its sentence needs it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    GeneratorStall,
    GeneratorLate,
    Pause,
    Down,
    Failover,
    LeaderMove,
    Link,
    LinkBetweenBrokers,
    FarBroker,
    SlowFollower,
    /// Seen from outside.
    SlowLog,
    /// Told by the broker's metrics.
    SlowWrite,
    Flushing,
    ProducerQuota,
    ConsumerQuota,
    Rebalance,
    Redelivery,
    HotPartition,
    ClientRequests,
    ClientConcurrency,
    Commits,
    OpenTransactions,
    SlowConsumer,
    Overload,
    Unknown,
}

impl Reason {
    fn cause(self) -> Cause {
        match self {
            Self::GeneratorStall | Self::GeneratorLate => Cause::Generator,
            Self::Pause | Self::Down => Cause::BrokerPause,
            Self::Failover | Self::LeaderMove => Cause::LeaderChange,
            Self::Link | Self::LinkBetweenBrokers | Self::FarBroker => Cause::Network,
            Self::SlowFollower => Cause::SlowFollower,
            Self::SlowLog | Self::SlowWrite | Self::Flushing => Cause::SlowDisk,
            Self::ProducerQuota | Self::ConsumerQuota => Cause::Throttle,
            Self::Rebalance | Self::Redelivery => Cause::Rebalance,
            Self::HotPartition => Cause::HotPartition,
            Self::ClientRequests | Self::ClientConcurrency | Self::Commits | Self::OpenTransactions => {
                Cause::ClientQueue
            }
            Self::SlowConsumer => Cause::SlowConsumer,
            Self::Overload => Cause::Overload,
            Self::Unknown => Cause::Unknown,
        }
    }
}

/// A reason, and the node at fault.
type Blame = (Reason, Option<i32>);

/// The run that is being diagnosed.
#[derive(Clone, Copy)]
struct Case<'a> {
    result: &'a RunResult,
    evidence: &'a Evidence,
    breakdown: &'a Breakdown,
    levels: Levels,
}

impl Case<'_> {
    fn is_slow(&self, message: &SlowMessage) -> bool {
        message.latency_us >= self.levels.slow_us
    }

    fn leads(&self, node: i32) -> bool {
        self.breakdown.brokers.iter().any(|broker| broker.id == node && broker.messages > 0)
    }

    /// A consumer gets only what every in-sync replica has.
    fn waits_for_followers(&self) -> bool {
        self.result.mode != Mode::Produce || self.result.workload.acks == Acks::All
    }

    /// Whether trouble at `node` can have held the message up.
    fn involves(&self, node: Option<i32>, message: &SlowMessage) -> bool {
        let Some((node, broker)) = node.zip(message.broker) else { return true };
        let follows = self.evidence.followers.get(&broker).is_some_and(|followers| followers.contains(&node));
        let mut moves = self.evidence.spans.iter().filter(|span| span.kind == SpanKind::LeaderMove);
        node == broker
            || (follows && self.waits_for_followers())
            || (message.held_back && self.leads(node))
            || moves.any(|span| (span.node, span.peer) == (Some(node), Some(broker)))
    }
}

/// For each sampled message, the incident that explains it.
fn attribute(case: Case<'_>, incidents: &[Incident]) -> Vec<Option<usize>> {
    // By incident: when its last message was done, and its highest latency.
    let mut queues: BTreeMap<usize, (f64, u64)> = BTreeMap::new();
    let explain = |message: &SlowMessage| {
        let unusual_us = message.latency_us.saturating_sub(case.levels.usual_us).max(message.latency_us / 2);
        let scores = incidents.iter().enumerate().filter_map(|(index, incident)| {
            let cover_s = incident.reach_s[1].min(message.done_s()) - incident.reach_s[0].max(message.due_s);
            (cover_s >= LEAST_COVER * unusual_us as f64 / 1e6 && case.involves(incident.blame.1, message))
                .then_some((index, cover_s * incident.certainty))
        });
        let is_behind = |(_, (done_s, worst_us)): &(&usize, &(f64, u64))| {
            message.due_s <= *done_s && message.latency_us as f64 <= AFTERMATH_FACTOR * *worst_us as f64
        };
        let covering = scores.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index);
        let index =
            covering.or_else(|| queues.iter().filter(is_behind).max_by_key(|(_, queue)| queue.1).map(|one| *one.0))?;
        let (done_s, worst_us) = queues.entry(index).or_default();
        *done_s = done_s.max(message.done_s());
        if covering.is_some() {
            *worst_us = message.latency_us.max(*worst_us);
        }
        Some(index)
    };
    case.evidence.slow_messages.iter().map(explain).collect()
}

/// What is put down to one cause.
#[derive(Default)]
struct Account<'a> {
    messages: Vec<&'a SlowMessage>,
    spans_s: Vec<[f64; 2]>,
}

/// In order, and with those that overlap as one.
fn joined(mut spans_s: Vec<[f64; 2]>) -> Vec<[f64; 2]> {
    spans_s.sort_by(|a, b| a[0].total_cmp(&b[0]));
    spans_s.dedup_by(|next, kept| {
        let overlaps = next[0] <= kept[1];
        if overlaps {
            kept[1] = kept[1].max(next[1]);
        }
        overlaps
    });
    spans_s
}

fn accounts<'a>(case: Case<'a>, conditions: &Conditions<'a>) -> BTreeMap<Blame, Account<'a>> {
    let (messages, window_s) = (&case.evidence.slow_messages, case.result.duration.as_secs_f64());
    let incidents = incidents::find(case);
    let explained = attribute(case, &incidents);
    let mut counts: Vec<_> = incidents
        .iter()
        .map(|one| one.span_s[1] - one.span_s[0].max(0.0) >= LASTING_SHARE * window_s.max(4.0))
        .collect();
    for (message, index) in messages.iter().zip(&explained) {
        if let Some(index) = index {
            counts[*index] |= case.is_slow(message);
        }
    }
    let mut accounts = BTreeMap::<Blame, Account<'_>>::new();
    for (message, index) in messages.iter().zip(explained) {
        let (blame, span_s) = match index.filter(|index| counts[*index]) {
            Some(index) => (incidents[index].blame, incidents[index].span_s),
            None => match conditions.explain(message) {
                Some(found) => found,
                None if case.is_slow(message) || conditions.fell_behind() => {
                    ((Reason::Unknown, None), [message.due_s, message.done_s()])
                }
                None => continue,
            },
        };
        let account = accounts.entry(blame).or_default();
        account.messages.push(message);
        account.spans_s.push(span_s);
    }
    // The sample can miss one of several short pauses, which a node with a proven one has had all the same.
    for incident in incidents.iter().filter(|one| one.is_plain()) {
        if let Some(account) = accounts.get_mut(&incident.blame) {
            account.spans_s.push(incident.span_s);
        }
    }
    // Consumers that never run out of records have no waits, so no message can show this.
    if lasting::are_consumers_saturated(case) {
        accounts.entry((Reason::SlowConsumer, None)).or_default().spans_s.push([0.0, window_s]);
    }
    accounts
}

/// Largest first, and empty for a calm run. `None` if the result holds no evidence.
pub fn diagnose(result: &RunResult) -> Option<Vec<Diagnosis>> {
    let (evidence, breakdown) = (result.evidence.as_ref()?, result.breakdown.as_ref()?);
    let case = Case { result, evidence, breakdown, levels: Levels::of(result)? };
    let in_tail = |message: &SlowMessage| if message.latency_us >= case.levels.tail_us { message.weight } else { 0.0 };
    let tail: f64 = evidence.slow_messages.iter().map(in_tail).sum();
    let worst_us = evidence.slow_messages.iter().map(|message| message.latency_us).max();
    let (conditions, mut found) = (Conditions::of(case), Vec::new());
    for (blame, Account { messages, spans_s }) in accounts(case, &conditions) {
        let share = if tail > 0.0 { messages.iter().copied().map(in_tail).sum::<f64>() / tail } else { 0.0 };
        let waited: f64 = messages.iter().map(|message| message.weight * message.latency_us as f64).sum();
        let mut spans_s = joined(spans_s);
        let (evidence, advice) = sentences::describe(case, blame, &spans_s, &messages);
        spans_s.iter_mut().flatten().for_each(|time_s| *time_s = (time_s.max(0.0) * 1e3).round() / 1e3);
        spans_s.sort_by(|a, b| (b[1] - b[0]).total_cmp(&(a[1] - a[0])));
        spans_s.truncate(MOST_SPANS);
        let diagnosis = Diagnosis {
            cause: blame.0.cause(),
            node: blame.1,
            partition: HotPartition::of(case).filter(|_| blame.0 == Reason::HotPartition).map(|hot| hot.partition),
            share_of_tail: (share * 1e3).round() / 1e3,
            spans_s: joined(spans_s),
            evidence,
            advice,
        };
        let is_worst = messages.iter().any(|one| Some(one.latency_us) == worst_us);
        let stands_out = conditions.fell_behind()
            || messages.iter().any(|one| one.latency_us / UNKNOWN_FACTOR >= case.levels.usual_us);
        if diagnosis.cause != Cause::Unknown || (stands_out && (share >= LEAST_UNKNOWN_SHARE || is_worst)) {
            found.push((diagnosis, waited));
        }
    }
    found.sort_by(|a, b| b.0.share_of_tail.total_cmp(&a.0.share_of_tail).then(b.1.total_cmp(&a.1)));
    Some(found.into_iter().take(MOST_CAUSES).map(|(diagnosis, _)| diagnosis).collect())
}
