//! The steps that change the quorum.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::sleep;

use super::{Begun, Done, Executor};
use crate::cluster::{Kind, Role};
use crate::observe::Event;
use crate::quorum::Description;
use crate::scenario::cluster_view::ms_since;
use crate::scenario::step::{Action, Step};

/// For a learner that has caught up to become a voter.
const ADD_TIMEOUT: Duration = Duration::from_secs(30);
/// Between two tries at a change that Kafka has refused.
const BACKOFF: Duration = Duration::from_millis(250);

impl Executor<'_> {
    pub(super) async fn add_controller(&self, step: &Step, ids: &mut Vec<i32>) -> Done {
        let (index, cluster) = (self.view.applied_index().await, self.view.cluster);
        if step.spare().is_some() {
            *ids = vec![cluster.start_spare(Role::Controller)?];
        } else if cluster.node(ids[0]).is_some_and(|node| node.condition.is_down) {
            self.start_again(ids).await?;
        }
        let begun = self.begin(step.line, step.action, ids);
        self.catch_up(ids.clone(), index, begun).await?;
        self.change_quorum(step.action, ids[0], begun).await
    }

    pub(super) async fn remove_controller(&self, line: usize, id: i32) -> Done {
        let (action, led_in) = (Action::RemoveController, self.view.leaderships(&[id]).await.quorum_term);
        let (number, began) = self.begin(line, action, &[id]);
        let succession = async {
            if let Some(term) = led_in {
                self.view.until_leader_after(term).await?;
                self.note(number, |report| report.new_quorum_leader_ms = Some(ms_since(began)));
            }
            Ok(())
        };
        tokio::try_join!(self.change_quorum(action, id, (number, began)), succession)?;
        if self.view.cluster.node(id).is_some_and(|node| node.kafka_address.is_none()) {
            self.view.cluster.retire(id);
            let _ = self.events.send(Event::NodeEnded(id));
        }
        Ok(())
    }

    async fn request_change(&self, action: Action, id: i32) -> Result<(), String> {
        let quorum = self.view.quorum_through(&self.view.any_broker()?);
        let changed = match action {
            Action::AddController => {
                quorum.add(id, self.view.cluster.controller_listener(id).as_ref(), ADD_TIMEOUT).await
            }
            Action::RemoveController => quorum.remove(id).await,
            _ => quorum.move_leader(id).await,
        };
        changed.map_err(|failure| failure.cause)
    }

    /// Kafka refuses a change while a new leader settles in or a learner is an entry behind, and a leader that
    /// removes itself may not answer. So the change is asked for until the voters show it.
    async fn insist_on_change(&self, action: Action, id: i32) -> Result<(), String> {
        let (is_adding, has_asked) = (action == Action::AddController, Cell::new(false));
        let is_done = |quorum: &Description| quorum.voter(id).is_some() == is_adding;
        let before = self.view.insist(async || self.view.quorum().await).await?;
        if is_done(&before) || before.is_static() || (!is_adding && before.voters.len() == 1) {
            // Its refusal is final, and names the cause.
            return self.request_change(action, id).await;
        }
        let attempt = async || {
            if has_asked.replace(true) {
                sleep(BACKOFF).await;
                if is_done(&self.view.quorum().await?) {
                    return Ok(());
                }
            }
            self.request_change(action, id).await.inspect_err(|why| tracing::debug!("{why}"))
        };
        self.view.insist(attempt).await
    }

    pub(super) async fn change_quorum(&self, action: Action, id: i32, (number, began): Begun) -> Done {
        match self.view.cluster.kind() {
            Kind::Builtin => self.request_change(action, id).await?,
            _ => self.insist_on_change(action, id).await?,
        }
        self.note(number, |report| report.took_ms = Some(ms_since(began)));
        let voters = self.view.insist(async || self.view.quorum().await).await?.voters;
        self.note(number, |report| report.voters = Some(voters.iter().map(|voter| voter.id).collect()));
        Ok(())
    }
}
