//! The steps that add and remove brokers, and move partitions between them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use chronik_client::{Error, PartitionId, Resource, within};
use tokio::time::sleep;

use super::{Begun, Done, Executor};
use crate::cluster::{NotDone, Role};
use crate::observe::Event;
use crate::scenario::cluster_view::{Partitions, ms_since};
use crate::scenario::spread::spread;
use crate::scenario::step::{Action, Step};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a move is checked for progress.
const PROGRESS_PERIOD: Duration = Duration::from_secs(5);
/// Each for the leader's side and for the follower's.
const RATES: [&str; 2] = ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
const THROTTLED: [&str; 2] = ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];

type Moves = BTreeMap<PartitionId, Vec<i32>>;

/// The replicas that `moves` make, by their brokers.
fn new_replicas(before: &Partitions, moves: &Moves) -> BTreeMap<i32, Vec<PartitionId>> {
    let mut new = BTreeMap::<_, Vec<_>>::new();
    for (partition, replicas) in moves {
        for id in replicas.iter().filter(|id| !before[partition].replicas.contains(id)) {
            new.entry(*id).or_default().push(partition.clone());
        }
    }
    new
}

/// For each topic, the `partition:broker` of the replicas that send and of those that copy.
type Throttled<'a> = BTreeMap<&'a str, [Vec<String>; 2]>;

/// As Kafka's own tool names them. With `*`, Kafka would also hold back followers that are in sync, whenever a
/// leader epoch begins.
fn throttled_replicas<'a>(before: &Partitions, moves: &'a Moves) -> Throttled<'a> {
    let mut topics = Throttled::new();
    for (partition, replicas) in moves {
        let (old, named) = (&before[partition].replicas, |id: &i32| format!("{}:{id}", partition.1));
        let new: Vec<_> = replicas.iter().filter(|id| !old.contains(id)).map(named).collect();
        if !new.is_empty() {
            let [senders, copiers] = topics.entry(&partition.0).or_default();
            senders.extend(old.iter().map(named));
            copiers.extend(new);
        }
    }
    topics
}

impl Executor<'_> {
    /// Tries any broker, until one has an answer that is final.
    async fn ask<T>(&self, what: &str, call: impl AsyncFn(&str) -> Result<T, Error>) -> Result<T, NotDone> {
        let attempt = async || match within(CALL_TIMEOUT, call(&self.view.any_broker()?)).await {
            Err(error) if error.is_retriable() => Err(format!("could not {what} ({error})")),
            answer => Ok(answer),
        };
        self.view.insist(attempt).await?.map_err(|error| match error {
            Error::Unsupported(_) => NotDone::Unsupported(error.to_string()),
            _ => NotDone::Failed(format!("could not {what}: {error}")),
        })
    }

    /// The healthy brokers' addresses.
    fn brokers(&self) -> BTreeMap<i32, String> {
        self.view.healthy().into_iter().filter_map(|node| Some((node.id, node.kafka_address?))).collect()
    }

    async fn run_partitions(&self) -> Result<Partitions, String> {
        self.view
            .insist(async || self.view.partitions().await.ok_or("no broker listed the partitions".to_owned()))
            .await
    }

    /// Until every healthy broker lists the node, or none does.
    async fn until_listed(&self, id: i32, is_listed: bool) -> Result<(), String> {
        let attempt = async || {
            for address in self.view.brokers() {
                let listed = within(CALL_TIMEOUT, self.view.client.replicas_from(&address, Some(&[]))).await;
                if !listed.is_ok_and(|listed| listed.brokers.contains_key(&id) == is_listed) {
                    return Err(format!(
                        "broker {id} did not {} the cluster",
                        if is_listed { "join" } else { "leave" }
                    ));
                }
            }
            Ok(())
        };
        self.view.insist(attempt).await
    }

    pub(super) async fn add_broker(&self, line: usize, ids: &mut Vec<i32>) -> Done {
        let index = self.view.applied_index().await;
        *ids = vec![self.view.cluster.start_spare(Role::Broker)?];
        let (number, began) = self.begin(line, Action::AddBroker, ids);
        self.catch_up(ids.clone(), index, (number, began)).await?;
        self.until_listed(ids[0], true).await?;
        self.note(number, |report| report.took_ms = Some(ms_since(began)));
        Ok(())
    }

    /// Its replicas of every topic go to the others first.
    pub(super) async fn remove_broker(&self, step: &Step, id: i32) -> Done {
        if self.view.cluster.node(id).is_none_or(|node| node.kafka_address.is_none()) {
            return Err(format!("node {id} is no broker").into());
        }
        if self.view.insist(async || self.view.quorum().await).await?.voter(id).is_some() {
            return Err(format!("node {id} is a voter, and needs a `remove-controller` first").into());
        }
        let (client, (number, began)) = (self.view.client, self.begin(step.line, step.action, &[id]));
        let mut all =
            self.ask("list the partitions", async |broker| client.replicas_from(broker, None).await).await?.partitions;
        all.retain(|(topic, _), partition| self.view.topics.contains(topic) || partition.replicas.contains(&id));
        let others: Vec<_> = self.brokers().into_keys().filter(|other| *other != id).collect();
        self.spread_over(&others, &all, step.throttle, (number, began)).await?;
        self.view.cluster.retire(id);
        let _ = self.events.send(Event::NodeEnded(id));
        self.until_ended(&[id]).await?;
        self.ask("unregister the broker", async |broker| client.unregister_broker(broker, id).await).await?;
        self.until_listed(id, false).await?;
        self.note(number, |report| report.took_ms = Some(ms_since(began)));
        Ok(())
    }

    pub(super) async fn reassign(&self, step: &Step) -> Done {
        let (before, brokers) = (self.run_partitions().await?, Vec::from_iter(self.brokers().into_keys()));
        self.spread_over(&brokers, &before, step.throttle, self.begin(step.line, step.action, &[])).await
    }

    async fn spread_over(
        &self,
        brokers: &[i32],
        before: &Partitions,
        throttle: Option<u64>,
        (number, began): Begun,
    ) -> Done {
        let moves =
            spread(&before.iter().map(|(id, partition)| (id.clone(), partition.replicas.clone())).collect(), brokers)?;
        let (new, topics) = (new_replicas(before, &moves), throttled_replicas(before, &moves));
        if throttle.is_some() {
            self.set_throttle(&topics, throttle).await?;
        }
        let moved = self.move_partitions(&moves, &new).await;
        if moved.is_ok() {
            self.note(number, |report| report.took_ms = Some(ms_since(began)));
            let bytes = self.size_of(&new).await;
            self.note(number, |report| report.moved_bytes = bytes);
        }
        if throttle.is_some() {
            self.set_throttle(&topics, None).await?;
        }
        moved
    }

    /// `None` lifts the throttle.
    async fn set_throttle(&self, topics: &Throttled<'_>, bytes_per_s: Option<u64>) -> Done {
        let (client, what) = (self.view.client, "set the throttle");
        for (id, address) in self.brokers() {
            let rates = RATES.map(|name| (name, bytes_per_s.map(|rate| rate.to_string())));
            self.ask(what, async |_| client.change_settings(&address, Resource::Broker(id), &rates).await).await?;
        }
        for (topic, sides) in topics {
            let replicas = [0, 1].map(|side| (THROTTLED[side], bytes_per_s.map(|_| sides[side].join(","))));
            self.ask(what, async |broker| client.change_settings(broker, Resource::Topic(topic), &replicas).await)
                .await?;
        }
        Ok(())
    }

    /// It may take as long as it gains on the load.
    async fn move_partitions(&self, moves: &Moves, new: &BTreeMap<i32, Vec<PartitionId>>) -> Done {
        let (client, limit) = (self.view.client, self.view.timing().step_timeout);
        if moves.is_empty() {
            return Ok(());
        }
        self.ask("begin the reassignment", async |broker| client.reassign(broker, moves).await).await?;
        let (mut least_behind, mut gained_at, mut checked_at) = (u64::MAX, Instant::now(), Instant::now());
        loop {
            let moving = self.ask("list the reassignments", async |broker| client.reassignments(broker).await).await?;
            if !moving.iter().any(|partition| moves.contains_key(partition)) {
                return Ok(());
            }
            if checked_at.elapsed() > PROGRESS_PERIOD {
                checked_at = Instant::now();
                if let Some(behind) = self.bytes_behind(new).await.filter(|behind| *behind < least_behind) {
                    (least_behind, gained_at) = (behind, checked_at);
                }
            }
            if gained_at.elapsed() > limit {
                return Err(format!(
                    "the new replicas did not gain on the load for {} s; a `throttle` has to be above its rate",
                    limit.as_secs()
                )
                .into());
            }
            sleep(2 * self.view.timing().period).await;
        }
    }

    async fn sizes_on(&self, id: i32) -> Option<BTreeMap<PartitionId, u64>> {
        within(CALL_TIMEOUT, self.view.client.replica_sizes(self.brokers().get(&id)?)).await.ok()
    }

    /// `None` if a broker does not tell.
    async fn size_of(&self, replicas: &BTreeMap<i32, Vec<PartitionId>>) -> Option<u64> {
        let mut bytes = 0;
        for (id, partitions) in replicas {
            let sizes = self.sizes_on(*id).await?;
            bytes += partitions.iter().map(|partition| sizes.get(partition)).sum::<Option<u64>>()?;
        }
        Some(bytes)
    }

    /// What the `new` replicas lack of each partition's largest.
    async fn bytes_behind(&self, new: &BTreeMap<i32, Vec<PartitionId>>) -> Option<u64> {
        let mut sizes = BTreeMap::new();
        for id in self.brokers().into_keys() {
            sizes.insert(id, self.sizes_on(id).await?);
        }
        let size = |id: &i32, partition| sizes.get(id).and_then(|all| all.get(partition)).copied().unwrap_or(0);
        let largest = |partition| sizes.keys().map(|id| size(id, partition)).max().unwrap_or(0);
        let replicas = new.iter().flat_map(|(id, partitions)| partitions.iter().map(move |partition| (id, partition)));
        Some(replicas.map(|(id, partition)| largest(partition) - size(id, partition)).sum())
    }

    /// Of the run's partitions. One whose first replica is held by a fault keeps its leader.
    pub(super) async fn elect_preferred(&self, line: usize) -> Done {
        let (client, (number, began)) = (self.view.client, self.begin(line, Action::ElectPreferred, &[]));
        let misled = |partitions: Partitions| -> Vec<PartitionId> {
            let brokers = self.brokers();
            let should_lead = |leader, first: &i32| *first != leader && brokers.contains_key(first);
            let misled = partitions
                .into_iter()
                .filter(|(_, one)| one.replicas.first().is_some_and(|first| should_lead(one.leader, first)));
            misled.map(|(id, _)| id).collect()
        };
        // Of all, because the broker that was asked may not have heard of the step before.
        let mut partitions = self.run_partitions().await?;
        partitions.retain(|_, one| one.replicas.first().is_some_and(|first| self.brokers().contains_key(first)));
        let partitions = Vec::from_iter(partitions.into_keys());
        self.ask("elect the preferred leaders", async |broker| client.elect_preferred(broker, &partitions).await)
            .await?;
        let have_come = async || {
            self.view
                .partitions()
                .await
                .map(misled)
                .filter(Vec::is_empty)
                .ok_or("the preferred replicas did not lead".to_owned())
        };
        self.view.insist(have_come).await?;
        self.note(number, |report| report.took_ms = Some(ms_since(began)));
        Ok(())
    }
}
