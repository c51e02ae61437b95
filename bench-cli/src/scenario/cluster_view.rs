//! Watches the cluster after a step, more closely than the probe does.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use chronik_client::{Client, PartitionId, Placement};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, Kind, Node, NodeStatus};
use crate::driver::Membership;
use crate::quorum::Quorum;

/// A fault that has been undone for this long will cause no new leader any more.
const AFTERMATH: Duration = Duration::from_secs(3);

pub(super) fn ms_since(began: Instant) -> f64 {
    began.elapsed().as_micros() as f64 / 1e3
}

#[derive(Clone, Copy)]
pub(super) struct Timing {
    /// How often it looks, and so how exact its times are.
    pub(super) period: Duration,
    pub(super) read_timeout: Duration,
    /// For a role to have a holder: there may be an election under way.
    pub(super) role_timeout: Duration,
    /// For a node to stop or to catch up, and for the cluster to absorb a step.
    pub(super) step_timeout: Duration,
}

const OF_BUILTIN: Timing = Timing {
    period: Duration::from_millis(10),
    read_timeout: Duration::from_millis(500),
    role_timeout: Duration::from_secs(10),
    step_timeout: Duration::from_secs(30),
};
/// A JVM takes seconds to start, and each request costs it more.
const OF_OTHERS: Timing = Timing {
    period: Duration::from_millis(50),
    read_timeout: Duration::from_secs(1),
    role_timeout: Duration::from_secs(30),
    step_timeout: Duration::from_secs(120),
};

#[derive(Clone, Copy)]
pub(super) struct ClusterView<'a> {
    pub(super) cluster: &'a dyn Cluster,
    pub(super) client: &'a Client,
    pub(super) topics: &'a [String],
    pub(super) clients: Clients<'a>,
}

/// What steps need to know of the load's clients.
#[derive(Clone, Copy, Default)]
pub(crate) struct Clients<'a> {
    pub(crate) groups: &'a [&'a dyn Membership],
    /// The first producer's.
    pub(crate) transactional_id: Option<&'a str>,
}

pub(super) type Partitions = BTreeMap<PartitionId, Placement>;

/// What some nodes led before a fault.
#[derive(Clone, Default)]
pub(super) struct Leaderships {
    pub(super) quorum_term: Option<u64>,
    /// Each partition's leader epoch.
    pub(super) partitions: BTreeMap<PartitionId, i32>,
}

impl ClusterView<'_> {
    pub(super) fn timing(self) -> Timing {
        if self.cluster.kind() == Kind::Builtin { OF_BUILTIN } else { OF_OTHERS }
    }

    pub(super) async fn pause(self) {
        sleep(self.timing().period).await;
    }

    /// Tries until it succeeds, or a step's time is over. Gives the last error then.
    pub(super) async fn insist<T>(self, attempt: impl AsyncFn() -> Result<T, String>) -> Result<T, String> {
        let (began, limit) = (Instant::now(), self.timing().step_timeout);
        loop {
            match timeout(limit, attempt()).await.unwrap_or(Err("the cluster did not answer".to_owned())) {
                Err(why) if began.elapsed() > limit => return Err(format!("{why} within {} s", limit.as_secs())),
                Err(_) => self.pause().await,
                done => return done,
            }
        }
    }

    pub(super) fn nodes(self, is_wanted: impl Fn(&Node) -> bool) -> Vec<Node> {
        self.cluster.nodes().into_iter().filter(is_wanted).collect()
    }

    pub(super) fn healthy(self) -> Vec<Node> {
        self.nodes(|node| node.condition.is_healthy())
    }

    /// The brokers that no fault holds, as `host:port`.
    pub(super) fn brokers(self) -> Vec<String> {
        self.healthy().into_iter().filter_map(|node| node.kafka_address).collect()
    }

    pub(super) fn any_broker(self) -> Result<String, String> {
        fastrand::choice(self.brokers()).ok_or("no broker is up to ask".to_owned())
    }

    pub(super) fn quorum_through(self, broker: &str) -> Quorum {
        Quorum(Client::new(self.client.connector().clone(), broker))
    }

    pub(super) async fn status(self, id: i32) -> Option<NodeStatus> {
        timeout(self.timing().read_timeout, self.cluster.status(id)).await.ok()?
    }

    /// Of each healthy node that answers, with its id.
    async fn statuses(self) -> impl Iterator<Item = (i32, NodeStatus)> {
        let read = async |node: Node| Some((node.id, self.status(node.id).await?));
        join_all(self.healthy().into_iter().map(read)).await.into_iter().flatten()
    }

    /// The partitions of the run's topics as one broker knows them. `None` unless it knows every topic.
    async fn partitions_at(self, address: &str) -> Option<Partitions> {
        let ask = self.client.replicas_from(address, Some(self.topics));
        let partitions = timeout(self.timing().read_timeout, ask).await.ok()?.ok()?.partitions;
        self.topics.iter().all(|name| partitions.contains_key(&(name.clone(), 0))).then_some(partitions)
    }

    pub(super) async fn partitions(self) -> Option<Partitions> {
        self.partitions_at(&self.any_broker().ok()?).await
    }

    pub(super) async fn leaderships(self, ids: &[i32]) -> Leaderships {
        let leaders = self.statuses().await.filter(|(id, status)| status.leader == Some(*id));
        let terms = leaders.filter(|(id, _)| ids.contains(id)).filter_map(|(_, status)| status.term);
        let led =
            self.partitions().await.into_iter().flatten().filter(|(_, partition)| ids.contains(&partition.leader));
        Leaderships { quorum_term: terms.max(), partitions: led.map(|(id, partition)| (id, partition.epoch)).collect() }
    }

    /// Milliseconds from `began` until `has_come`. `None` if the nodes recovered and it did not.
    async fn until(self, ids: &[i32], began: Instant, has_come: impl AsyncFn() -> bool) -> Option<f64> {
        let mut faulty_at = Instant::now();
        while faulty_at.elapsed() < AFTERMATH {
            if has_come().await {
                return Some(ms_since(began));
            }
            // A JVM that has been started takes seconds to serve.
            let is_faulty = !self.nodes(|node| ids.contains(&node.id) && !node.condition.is_healthy()).is_empty();
            if is_faulty || (self.cluster.kind() != Kind::Builtin && !self.are_back(ids).await) {
                faulty_at = Instant::now();
            }
            sleep(self.timing().period.max(began.elapsed() / 100)).await;
        }
        None
    }

    async fn are_back(self, ids: &[i32]) -> bool {
        let nodes = self.nodes(|node| ids.contains(&node.id));
        join_all(nodes.into_iter().map(|node| self.caught_up(node, None))).await.iter().all(Option::is_some)
    }

    /// A later term than `term`, and its leader.
    async fn leader_after(self, term: u64) -> Option<(u64, i32)> {
        self.statuses().await.find_map(|(_, status)| status.term.filter(|now| *now > term).zip(status.leader))
    }

    pub(super) async fn until_leader_after(self, term: u64) -> Result<(), String> {
        let missing = || "the quorum had no new leader".to_owned();
        self.insist(async || self.leader_after(term).await.map(drop).ok_or_else(missing)).await
    }

    /// The milliseconds that it took, and the new term with its leader.
    pub(super) async fn new_quorum_leader(
        self,
        ids: &[i32],
        before: &Leaderships,
        began: Instant,
    ) -> Option<(f64, (u64, i32))> {
        let (term, elected) = (before.quorum_term?, Cell::new(None));
        let has_come = async || {
            elected.set(self.leader_after(term).await);
            elected.get().is_some()
        };
        self.until(ids, began, has_come).await.zip(elected.get())
    }

    pub(super) async fn new_partition_leaders(self, ids: &[i32], before: &Leaderships, began: Instant) -> Option<f64> {
        before.partitions.first_key_value()?;
        let has_moved = |(id, now): (&PartitionId, &Placement)| {
            before.partitions.get(id).is_none_or(|epoch| now.epoch > *epoch && now.leader >= 0)
        };
        self.until(ids, began, async || self.partitions().await.is_some_and(|all| all.iter().all(has_moved))).await
    }

    /// The last entry that any healthy node has. `None` if none tells.
    pub(super) async fn applied_index(self) -> Option<i64> {
        self.statuses().await.filter_map(|(_, status)| status.applied_index).max()
    }

    /// The node's status, if it has the entries up to `index` and is in sync for the topics.
    pub(super) async fn caught_up(self, node: Node, index: Option<i64>) -> Option<NodeStatus> {
        // A user's cluster may not describe its quorum.
        let status = match self.status(node.id).await {
            None if index.is_none() && self.cluster.kind() == Kind::External && node.kafka_address.is_some() => {
                NodeStatus::default()
            }
            status => status.filter(|status| status.is_serving && status.applied_index >= index.or(Some(0)))?,
        };
        let Some(address) = node.kafka_address else { return Some(status) };
        let is_in_sync = |partition: &Placement| {
            !partition.replicas.contains(&node.id) || (partition.in_sync.contains(&node.id) && partition.leader >= 0)
        };
        self.partitions_at(&address).await?.values().all(is_in_sync).then_some(status)
    }
}
