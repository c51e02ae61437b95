//! Finds the nodes that a step means, when the step comes.

use std::time::{Duration, Instant};

use chronik_client::Client;
use tokio::time::timeout;

use super::cluster_view::ClusterView;
use super::step::{Action, NodeSelector, Step};
use crate::cluster::Condition;
use crate::quorum::Description;

const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(5);

impl ClusterView<'_> {
    pub(super) async fn quorum(self) -> Result<Description, String> {
        let described = timeout(DESCRIBE_TIMEOUT, self.quorum_through(&self.any_broker()?).describe()).await;
        described.map_err(|_| "the quorum was not described".to_owned())?.map_err(|failure| failure.cause)
    }

    async fn coordinator(self) -> Option<i32> {
        let client = Client::new(self.client.connector().clone(), &self.any_broker().ok()?);
        let found = match self.clients.transactional_id {
            Some(id) => timeout(DESCRIBE_TIMEOUT, client.transaction_coordinator(id)).await,
            None => timeout(DESCRIBE_TIMEOUT, client.group_coordinator(self.clients.groups.first()?.id())).await,
        };
        Some(found.ok()?.ok()?.id).filter(|id| self.healthy().iter().any(|node| node.id == *id))
    }

    pub(super) async fn holder(self, selector: NodeSelector, taken: &[i32]) -> Option<i32> {
        if selector == NodeSelector::Coordinator {
            return self.coordinator().await;
        }
        if selector == NodeSelector::PartitionLeader {
            let first = self.partitions().await?.remove(&(self.topics.first()?.clone(), 0))?;
            return Some(first.leader).filter(|id| *id >= 0);
        }
        let (quorum, healthy) = (self.quorum().await.ok()?, self.healthy());
        let is_free =
            |id: &i32| *id != quorum.leader && !taken.contains(id) && healthy.iter().any(|node| node.id == *id);
        let mut voters = quorum.voters.iter().map(|voter| voter.id);
        match selector {
            NodeSelector::Follower => voters.find(is_free),
            NodeSelector::Newest => voters.max(),
            NodeSelector::Broker => {
                healthy.iter().filter(|node| node.kafka_address.is_some()).map(|node| node.id).find(is_free)
            }
            _ => Some(quorum.leader).filter(|id| healthy.iter().any(|node| node.id == *id)),
        }
    }

    /// `previous` are the nodes of the last step that had any. The error says why there are none.
    pub(super) async fn select(self, step: &Step, previous: &[i32]) -> Result<Vec<i32>, String> {
        let those = |is_wanted: &dyn Fn(Condition) -> bool| {
            self.nodes(|node| !node.condition.is_retired && is_wanted(node.condition)).into_iter().map(|node| node.id)
        };
        let mut ids = Vec::new();
        if step.selectors.is_empty() && step.action == Action::RemoveBroker {
            let brokers = self.nodes(|node| !node.condition.is_retired && node.kafka_address.is_some());
            ids.extend(brokers.iter().map(|node| node.id).max());
        } else if step.selectors.is_empty() {
            ids.extend(those(&|now| {
                if step.action == Action::Restart { now.is_down } else { step.action.applies_to(now) }
            }));
        }
        for selector in &step.selectors {
            match *selector {
                NodeSelector::Id(id) => ids.push(id),
                NodeSelector::Same => ids.extend(previous),
                NodeSelector::All => ids.extend(those(&|now| step.action.applies_to(now))),
                NodeSelector::Each => ids.extend(those(&|now| !now.is_down)),
                selector => {
                    let (began, limit) = (Instant::now(), self.timing().role_timeout);
                    let id = loop {
                        match self.holder(selector, &ids).await {
                            Some(id) => break id,
                            None if began.elapsed() < limit => self.pause().await,
                            None => return Err(format!("no node had the role `{selector}` for {} s", limit.as_secs())),
                        }
                    };
                    ids.push(id);
                }
            }
        }
        ids.sort_unstable();
        ids.dedup();
        match self.nodes(|node| ids.contains(&node.id) && !step.action.applies_to(node.condition)).first() {
            Some(node) => Err(format!("node {} is in no state for that", node.id)),
            None if ids.is_empty() => Err("there is no node to do that to".to_owned()),
            None => Ok(ids),
        }
    }
}
