//! Finds the nodes that a step means, when the step comes.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::lookout::{Lookout, PERIOD};
use super::script::{Action, Role, Step};
use crate::cluster::Condition;
use crate::quorum::{Description, Quorum};

/// For a role to have a holder: there may be an election under way.
const PATIENCE: Duration = Duration::from_secs(10);

/// Whether the action would do anything to a node in this condition.
fn applies(action: Action, condition: Condition) -> bool {
    match action {
        Action::Kill | Action::Stop => !condition.is_down,
        Action::Pause => !condition.is_down && !condition.is_paused,
        Action::Resume => condition.is_paused,
        Action::Cut => !condition.is_cut,
        Action::Heal => condition.is_cut,
        _ => true,
    }
}

impl Lookout<'_> {
    pub(super) async fn quorum(self) -> Option<Description> {
        let broker = fastrand::choice(self.brokers())?;
        timeout(PATIENCE / 2, async { Quorum::reach(&broker).await.ok()?.describe().await.ok() }).await.ok()?
    }

    async fn holder(self, role: Role, taken: &[i32]) -> Option<i32> {
        if role == Role::PartitionLeader {
            let (_, first) = self.partitions().await?.pop_first()?;
            return Some(first.leader_id.0).filter(|id| *id >= 0);
        }
        let (quorum, well) = (self.quorum().await?, self.well());
        let is_free =
            |id: &i32| *id != quorum.leader && !taken.contains(id) && well.iter().any(|place| place.id == *id);
        let mut voters = quorum.voters.iter().map(|voter| voter.id);
        match role {
            Role::Follower => voters.find(is_free),
            Role::Newest => voters.max(),
            Role::Broker => well.iter().filter(|place| place.kafka_port.is_some()).map(|place| place.id).find(is_free),
            _ => Some(quorum.leader).filter(|id| well.iter().any(|place| place.id == *id)),
        }
    }

    /// `previous` are the nodes of the last step that had any. The error says why there are none.
    pub(super) async fn resolve(self, step: &Step, previous: &[i32]) -> Result<Vec<i32>, String> {
        let those = |is_wanted: &dyn Fn(Condition) -> bool| {
            self.places(|_, condition| !condition.is_retired && is_wanted(condition)).into_iter().map(|place| place.id)
        };
        let mut ids = Vec::new();
        if step.roles.is_empty() {
            ids.extend(those(&|now| {
                if step.action == Action::Restart { now.is_down } else { applies(step.action, now) }
            }));
        }
        for role in &step.roles {
            match *role {
                Role::Id(id) => ids.push(id),
                Role::Same => ids.extend(previous),
                Role::All => ids.extend(those(&|now| applies(step.action, now))),
                Role::Each => ids.extend(those(&|now| !now.is_down)),
                role => {
                    let began = Instant::now();
                    let id = loop {
                        match self.holder(role, &ids).await {
                            Some(id) => break id,
                            None if began.elapsed() < PATIENCE => sleep(PERIOD).await,
                            None => return Err(format!("no node had the role `{role:?}` for 10 s").to_lowercase()),
                        }
                    };
                    ids.push(id);
                }
            }
        }
        ids.sort_unstable();
        ids.dedup();
        match self.places(|place, now| ids.contains(&place.id) && !applies(step.action, now)).first() {
            Some(place) => Err(format!("node {} is in no state for that", place.id)),
            None if ids.is_empty() => Err("there is no node to do that to".to_owned()),
            None => Ok(ids),
        }
    }
}
