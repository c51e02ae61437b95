//! The steps that kill, stop, pause and cut off nodes, and those that bring them back.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::{Begun, Done, Executor, FollowUps, POLL_PERIOD};
use crate::cluster::{Node, NodeAction, NodeStatus};
use crate::observe::Event;
use crate::observe::resources::peak_memory_bytes_of;
use crate::scenario::cluster_view::ms_since;
use crate::scenario::definition::TAIL;
use crate::scenario::step::Action;

/// The last fetch of a Kafka node that has ended can wait this long at the leader, and then counts as news of it.
const LAST_FETCH: Duration = Duration::from_millis(600);

/// Whether a status may be from before the node came back at `began`. A broker has answered itself by then.
fn is_stale(node: &Node, status: &NodeStatus, began: Instant, is_new_process: bool) -> bool {
    let since = if is_new_process { began + LAST_FETCH } else { began };
    node.kafka_address.is_none() && status.heard_at.is_some_and(|heard_at| heard_at < since)
}

impl Executor<'_> {
    pub(super) async fn inject_fault<'s>(
        &'s self,
        line: usize,
        action: Action,
        ids: &[i32],
        follow_ups: &FollowUps<'s>,
    ) -> Done {
        let (view, ends) = (self.view, matches!(action, Action::Kill | Action::Stop));
        for node in view.nodes(|node| ids.contains(&node.id) && node.condition.is_healthy() && !ends) {
            if let Some(status) = view.status(node.id).await {
                self.state.counters.borrow_mut().insert(node.id, status);
            }
        }
        let before = view.leaderships(ids).await;
        let (number, began) = self.begin(line, action, ids);
        // Leaders may move while a node command still runs.
        let applying = view.cluster.apply(action.node_action().expect("each fault has one"), ids);
        let (faulty, led) = (ids.to_vec(), before.clone());
        let watch = async move {
            let quorum = view.new_quorum_leader(&faulty, &led, began);
            let partitions = view.new_partition_leaders(&faulty, &led, began);
            tokio::join!(
                quorum.map(|found| {
                    if let Some((ms, (term, leader))) = found {
                        self.note(number, |report| report.new_quorum_leader_ms = Some(ms));
                        let _ = self.events.send(Event::Elected { term, leader });
                    }
                }),
                partitions.map(|ms| self.note(number, |report| report.new_partition_leaders_ms = ms)),
            );
        };
        let _ = follow_ups.send(watch.boxed_local());
        applying.await?;
        self.state.last_fault.replace(Some((ids.to_vec(), before)));
        if ends {
            ids.iter().for_each(|id| drop(self.events.send(Event::NodeEnded(*id))));
            self.until_ended(ids).await?;
        }
        Ok(())
    }

    /// `resume` and `heal`.
    pub(super) async fn lift_fault<'s>(
        &'s self,
        line: usize,
        action: Action,
        ids: &[i32],
        follow_ups: &FollowUps<'s>,
    ) -> Done {
        let index = self.view.applied_index().await;
        let begun = self.begin(line, action, ids);
        self.view.cluster.apply(action.node_action().expect("each recovery has one"), ids).await?;
        self.follow_up(line, follow_ups, self.catch_up(ids.to_vec(), index, begun));
        Ok(())
    }

    pub(super) async fn until_ended(&self, ids: &[i32]) -> Result<(), String> {
        let (began, limit) = (Instant::now(), self.view.timing().step_timeout);
        while let Some(id) = ids.iter().find(|id| self.view.cluster.is_running(**id)) {
            if began.elapsed() > limit {
                return Err(format!("node {id} did not end within {} s", limit.as_secs()));
            }
            sleep(POLL_PERIOD).await;
        }
        Ok(())
    }

    pub(super) async fn start_again(&self, ids: &[i32]) -> Done {
        self.until_ended(ids).await?;
        self.state.counters.borrow_mut().retain(|id, _| !ids.contains(id));
        self.view.cluster.apply(NodeAction::Start, ids).await
    }

    /// Nodes that run are stopped first.
    pub(super) async fn restart<'s>(&'s self, line: usize, ids: &[i32], follow_ups: &FollowUps<'s>) -> Done {
        let running = self.view.nodes(|node| ids.contains(&node.id) && !node.condition.is_down);
        if !running.is_empty() {
            let running: Vec<_> = running.iter().map(|node| node.id).collect();
            self.inject_fault(line, Action::Stop, &running, follow_ups).await?;
            self.state.last_fault.take();
        }
        let index = self.view.applied_index().await;
        let begun = self.begin(line, Action::Restart, ids);
        self.start_again(ids).await?;
        self.follow_up(line, follow_ups, self.catch_up(ids.to_vec(), index, begun));
        Ok(())
    }

    pub(super) async fn restart_each<'s>(&'s self, line: usize, ids: &[i32], follow_ups: &FollowUps<'s>) -> Done {
        for id in ids {
            let problems = self.state.problems.borrow().len();
            self.restart(line, &[*id], follow_ups).await?;
            self.settle().await;
            if self.state.problems.borrow().len() > problems {
                return Err(format!("no further node was stopped after node {id}").into());
            }
            // Its partitions move back to it, and that outage is this node's too.
            sleep(TAIL / 4).await;
        }
        Ok(())
    }

    /// A node that another fault still holds, or holds again, is not waited for.
    pub(super) async fn catch_up(
        &self,
        ids: Vec<i32>,
        index: Option<i64>,
        (number, began): Begun,
    ) -> Result<(), String> {
        let (view, timing) = (self.view, self.view.timing());
        let action = Action::from_name(&self.state.reports.borrow()[number].action);
        let is_new_process = !matches!(action, Some(Action::Resume | Action::Heal));
        let one = async |id: &i32| loop {
            let Some(node) = view.healthy().into_iter().find(|node| node.id == *id) else { return Ok(None) };
            match view.caught_up(node.clone(), index).await.filter(|now| !is_stale(&node, now, began, is_new_process)) {
                Some(now) => {
                    let before = self.state.counters.borrow_mut().remove(id).unwrap_or_default();
                    let growth = |now: Option<u64>, before: Option<u64>| Some(now?.saturating_sub(before.unwrap_or(0)));
                    let memory = view.cluster.node(*id).and_then(|node| peak_memory_bytes_of(node.pid?));
                    let installed = growth(now.snapshots_installed, before.snapshots_installed);
                    return Ok(Some([installed, growth(now.received_bytes, before.received_bytes), memory]));
                }
                None if began.elapsed() > timing.step_timeout => {
                    return Err(format!("node {id} did not catch up within {} s", timing.step_timeout.as_secs()));
                }
                None => sleep((timing.period / 2).max(began.elapsed() / 100)).await,
            }
        };
        let all = join_all(ids.iter().map(one)).await.into_iter().collect::<Result<Option<Vec<_>>, _>>()?;
        if let Some(all) = all {
            self.note(number, |report| {
                report.catch_up_ms = Some(ms_since(began));
                report.snapshots_installed = all.iter().map(|[installed, ..]| *installed).sum();
                report.received_bytes = all.iter().map(|[_, bytes, _]| *bytes).sum();
                report.peak_memory_bytes = all.iter().filter_map(|[.., memory]| *memory).max();
            });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_leader_heard_from_a_controllers_last_process_is_no_catch_up() {
        let (began, node) =
            (Instant::now(), Node { id: 101, pid: None, kafka_address: None, condition: Default::default() });
        let stale = |after_ms, is_new_process| {
            let heard_at = Some(began + Duration::from_millis(after_ms));
            is_stale(
                &node,
                &NodeStatus { heard_at, ..NodeStatus::default() },
                began + Duration::from_secs(1),
                is_new_process,
            )
        };
        assert_eq!([stale(900, true), stale(1400, true), stale(1700, true)], [true, true, false]);
        assert_eq!([stale(900, false), stale(1010, false)], [true, false]);
    }
}
