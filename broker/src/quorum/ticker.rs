//! Raft's clock: heartbeats from a leader, and elections when they stop.

use std::time::Instant;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use tokio::time::sleep_until;

use super::Inner;
use super::types::Types;

pub(super) async fn run(quorum: &Inner) -> Result<(), Fatal<Types>> {
    let (Inner { raft, timer, .. }, config) = (quorum, &quorum.dialer.config);
    let (mut planned, mut has_asked) = (Instant::now(), false);
    loop {
        let (is_leader, members) = {
            let metrics = raft.server_metrics();
            let metrics = metrics.borrow_watched();
            (metrics.state.is_leader(), metrics.membership_config.clone())
        };
        let now = Instant::now();
        let is_due = {
            let mut timer = timer.lock();
            timer.woke(planned, now);
            if is_leader {
                timer.lead(now);
            }
            let voters = || members.voter_ids().filter_map(|id| Some(members.get_node(&id)?.node));
            // The only voter has nobody to wait for.
            let is_alone = !is_leader && !has_asked && members.voter_ids().eq([quorum.raft_id]);
            let is_due = is_alone || timer.due_at(config.node_id, voters()) <= now;
            if is_due {
                timer.attempt(now);
            }
            planned = timer.due_at(config.node_id, voters()).min(now + config.quorum_heartbeat);
            is_due
        };
        if is_leader {
            raft.trigger().heartbeat().await?;
        } else if is_due {
            // With a pre-vote, so that a node that is cut off begins no term. On a learner this does nothing.
            raft.trigger().elect(true).await?;
            has_asked = true;
        }
        sleep_until(planned.into()).await;
    }
}
