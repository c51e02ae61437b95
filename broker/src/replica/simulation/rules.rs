//! What must hold after every step, and the history of leaders that it is judged by.

use std::collections::BTreeMap;
use std::io;

use super::mirror::{Mirror, Records};
use super::trace::Count;
use super::world::{World, node_id, partition_id};
use crate::ids::{LeaderEpoch, Offset};
use crate::replica::clients::ReadableRange;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rule {
    /// One run of one node leads an epoch.
    OneLeaderPerEpoch,
    /// They are at their offsets on every later leader, and on every replica that could become one.
    AcknowledgedWritesSurvive,
    ReplicasAgreeBelowHighWatermark,
    /// Within an epoch never. A later leader has every record that was below it, and reports no less once it
    /// is settled. The one exception: the last in-sync replica loses power and then leads, in which case what
    /// it had not flushed is gone. That never includes an acknowledged write.
    HighWatermarkNeverGoesBack,
    SnapshotPlusTailIsFullReplay,
    /// Every log holds each idempotent producer's records without a gap or a repeat.
    OnceAndInOrder,
    /// A restart finds the log as it was, or after a power cut a prefix of it.
    RecoveryIsFaithful,
    /// No panic, no unreadable log and no malformed message.
    NothingFails,
    Converges,
    /// Nor are those of a transaction whose producer has not asked to commit.
    AbortedRecordsAreNeverRead,
    /// Each once, if the commit was acknowledged.
    CommittedRecordsAreRead,
    /// All readers find all of a transaction's records readable, or all find none.
    TransactionsAreAtomic,
    FencedProducersCommitNothing,
    /// After the faults, every transaction ends, in its coordinator and in each partition.
    NoTransactionHangs,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Violation {
    pub(super) rule: Rule,
    pub(super) detail: String,
}

pub(super) type Checked = Result<(), Violation>;

impl Rule {
    pub(super) fn broken(self, detail: impl Into<String>) -> Violation {
        Violation { rule: self, detail: detail.into() }
    }

    pub(super) fn require(self, holds: bool, detail: impl FnOnce() -> String) -> Checked {
        if holds { Ok(()) } else { Err(self.broken(detail())) }
    }
}

pub(super) trait OrViolation<T> {
    fn or_violation(self) -> Result<T, Violation>;
}

impl<T> OrViolation<T> for io::Result<T> {
    fn or_violation(self) -> Result<T, Violation> {
        self.map_err(|error| Rule::NothingFails.broken(error.to_string()))
    }
}

/// One leadership. A deposed leader may act long after its successors, so "later" goes by epoch, not by time.
struct LeaderTenure {
    /// The node and its run.
    leader: (usize, u32),
    records: Records,
    high_watermark: Offset,
    /// The first high watermark that it reported as settled.
    settled_at: Option<Offset>,
    /// The end of the last write that it acknowledged.
    acknowledged: Offset,
    /// It began as the last in-sync replica, after a power cut had ended its log here.
    lost_from: Option<Offset>,
}

pub(super) struct History {
    partition: usize,
    tenures: BTreeMap<LeaderEpoch, LeaderTenure>,
    /// The epoch that acknowledged the furthest write.
    furthest: Option<(Offset, LeaderEpoch)>,
}

impl History {
    pub(super) fn new(partition: usize) -> Self {
        Self { partition, tenures: BTreeMap::new(), furthest: None }
    }

    /// Each leader owes what the one before it promised or owed.
    fn check_succession(&self) -> Checked {
        let (mut acknowledged, mut visible, mut before) = (Offset(0), Offset(0), &Records::default());
        for (epoch, tenure) in &self.tenures {
            let who = || format!("node {}, leading partition {} in epoch {epoch},", tenure.leader.0, self.partition);
            visible = visible.min(tenure.lost_from.unwrap_or(visible));
            Rule::AcknowledgedWritesSurvive.require(tenure.records.agree_below(before, acknowledged), || {
                format!("{} lacks writes that were acknowledged below offset {acknowledged}", who())
            })?;
            Rule::HighWatermarkNeverGoesBack.require(tenure.records.agree_below(before, visible), || {
                format!("{} lacks records that were readable below offset {visible}", who())
            })?;
            Rule::HighWatermarkNeverGoesBack.require(tenure.settled_at.is_none_or(|first| first >= visible), || {
                format!("{} settled at {:?}, below the earlier {visible}", who(), tenure.settled_at)
            })?;
            (acknowledged, visible) = (acknowledged.max(tenure.acknowledged), visible.max(tenure.high_watermark));
            before = &tenure.records;
        }
        Ok(())
    }

    /// A replica's high watermark, less what has been excused since it learned that.
    fn vouched_for(&self, mirror: &Mirror) -> Offset {
        let later = self.tenures.range(LeaderEpoch(mirror.marked_under.0 + 1)..);
        later.filter_map(|(_, tenure)| tenure.lost_from).fold(mirror.view.high_watermark, Offset::min)
    }
}

impl World {
    /// `readable` is what the leader tells clients.
    pub(super) fn observe_leader(&mut self, node: usize, partition: usize, readable: ReadableRange) -> Checked {
        let (own, history, epoch) = (&mut self.nodes[node], &mut self.histories[partition], readable.leader_epoch);
        let given = own.running().image.partition(partition_id(partition));
        let is_alone = given.is_some_and(|given| given.in_sync == [node_id(node)]);
        let (leader, mirror) = ((node, own.run), &mut own.mirrors[partition]);
        let lost_from = mirror.lost_from.take().filter(|_| is_alone);
        if let Some((end, (_, last))) = lost_from.zip(history.tenures.range(..epoch).next_back()) {
            self.trace.count(Count::VisibleRecordsLost, (last.high_watermark.0 - end.0).max(0) as usize);
        }
        let tenure = history.tenures.entry(epoch).or_insert_with(|| LeaderTenure {
            leader,
            records: Records::default(),
            high_watermark: readable.high_watermark,
            settled_at: None,
            acknowledged: Offset(0),
            lost_from,
        });
        let which = || format!("partition {partition} in epoch {epoch}");
        Rule::OneLeaderPerEpoch.require(tenure.leader == leader, || {
            format!("{} is led by (node, run) {:?} and by {leader:?}", which(), tenure.leader)
        })?;
        let has_kept_all = mirror.records.agree_below(&tenure.records, tenure.records.end());
        Rule::HighWatermarkNeverGoesBack
            .require(has_kept_all && readable.high_watermark >= tenure.high_watermark, || {
                format!("the leader of {} cut its log, or went from {} to {readable:?}", which(), tenure.high_watermark)
            })?;
        tenure.records.0.extend_from_slice(&mirror.records.0[tenure.records.0.len()..]);
        tenure.high_watermark = readable.high_watermark;
        tenure.settled_at = tenure.settled_at.or(readable.is_settled.then_some(readable.high_watermark));
        history.check_succession()
    }

    pub(super) fn observe_acknowledgement(
        &mut self,
        node: usize,
        partition: usize,
        base: Offset,
        content: u32,
    ) -> Checked {
        let history = &mut self.histories[partition];
        let tenure = history.tenures.iter_mut().rfind(|(_, tenure)| tenure.leader.0 == node);
        let is_there = |tenure: &LeaderTenure| {
            tenure.records.0.get(base.0 as usize).is_some_and(|first| first.content == Some(content))
        };
        let (epoch, tenure) = tenure.filter(|(_, tenure)| is_there(tenure)).ok_or_else(|| {
            Rule::AcknowledgedWritesSurvive.broken(format!(
                "node {node} acknowledged offset {base} of partition {partition}, which is another write"
            ))
        })?;
        let rest = tenure.records.0[base.0 as usize + 1..].iter().take_while(|entry| entry.content.is_none());
        let end = Offset(base.0 + 1 + rest.count() as i64);
        tenure.acknowledged = tenure.acknowledged.max(end);
        history.furthest = history.furthest.max(Some((end, *epoch)));
        history.check_succession()?;
        self.check_replicas(partition)
    }

    /// A node that is down is judged by what it had, and again by what it recovers.
    pub(super) fn check_replicas(&self, partition: usize) -> Checked {
        let Some(given) = self.quorum.committed().partition(partition_id(partition)) else { return Ok(()) };
        let history = &self.histories[partition];
        let mirror = |node: i32| &self.nodes[node as usize].mirrors[partition];
        if let Some((end, epoch)) = history.furthest {
            let promised = &history.tenures[&epoch].records;
            for node in &given.in_sync {
                Rule::AcknowledgedWritesSurvive.require(mirror(node.0).records.agree_below(promised, end), || {
                    format!("node {node} is in sync for partition {partition}, and lacks writes acknowledged below offset {end}")
                })?;
            }
        }
        for (place, one) in given.replicas.iter().enumerate() {
            for other in &given.replicas[..place] {
                let (own, theirs) = (mirror(one.0), mirror(other.0));
                let agree_below = |end| own.records.agree_below(&theirs.records, end);
                let agree = agree_below(own.view.high_watermark.min(theirs.view.high_watermark))
                    || agree_below(history.vouched_for(own).min(history.vouched_for(theirs)));
                Rule::ReplicasAgreeBelowHighWatermark.require(agree, || {
                    format!(
                        "partition {partition} differs on nodes {one} and {other}: {:?}, {:?}",
                        own.view, theirs.view
                    )
                })?;
            }
        }
        Ok(())
    }
}
