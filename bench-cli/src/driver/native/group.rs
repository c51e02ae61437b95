//! Consumers that are dealt a topic's partitions, with no group to join. A group that the user named still gives
//! the offsets to start from, and gets the commits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chronik_client::{Error, within};
use chronik_results::{Warning, WarningCode};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::fetcher::Fetcher;
use super::metadata_refresh::WatchedTopic;
use crate::driver::control_client::insist;
use crate::driver::reading::{self, Consumer, Edge, Fetches, Position, Reader};
use crate::driver::{COMMIT_MARK, ClientError, ControlClient, Membership};
use crate::failure::Outcome;
use crate::plan::Plan;

/// As often as Kafka's clients commit.
const COMMIT_PERIOD: Duration = Duration::from_secs(5);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(3);

struct Topic {
    control: ControlClient,
    watched: Arc<WatchedTopic>,
    positions: Vec<Position>,
    /// By partition, where a member has found that retention moved it.
    starts: Arc<Mutex<BTreeMap<i32, i64>>>,
    /// `None` unless the user named one.
    group: Option<String>,
    /// `None` if nothing is committed.
    commits: Option<Mutex<Commits>>,
}

struct Commits {
    stored: BTreeMap<i32, i64>,
    last_began: Instant,
    /// One at a time, so that an older one cannot land last.
    under_way: Option<JoinHandle<()>>,
}

impl Topic {
    async fn commit(&self) -> Result<(), Error> {
        let stored = self.commits.as_ref().map(|commits| commits.lock().stored.clone());
        match self.group.as_ref().zip(stored.filter(|stored| !stored.is_empty())) {
            Some((group, stored)) => self.control.client.commit(group, &self.watched.name, &stored, COMMIT_MARK).await,
            None => Ok(()),
        }
    }

    /// Of every partition. `which` names the edge.
    async fn edges(&self, edge: Edge, which: &str) -> Outcome<Vec<i64>> {
        let (name, all) = (&self.watched.name, self.partitions());
        insist(&format!("find the {which} of topic `{name}`"), async || {
            self.control.client.edges(name, &all, edge).await
        })
        .await
    }

    fn partitions(&self) -> Vec<i32> {
        (0..self.positions.len() as i32).collect()
    }
}

pub(crate) struct NativeConsumer {
    topic: Arc<Topic>,
    partitions: Vec<i32>,
    /// Only the consumer's own task takes it.
    fetcher: Mutex<Fetcher>,
}

impl Consumer for NativeConsumer {
    fn topic(&self) -> &str {
        &self.topic.watched.name
    }

    fn partitions(&self) -> Option<Vec<i32>> {
        Some(self.partitions.clone())
    }

    fn set_reading(&self, is_reading: bool) {
        self.fetcher.lock().set_reading(is_reading, &self.topic.positions);
    }

    #[expect(clippy::await_holding_lock, reason = "no other task takes the lock")]
    async fn poll(&self, timeout: Duration, reader: &mut impl Reader) -> bool {
        self.fetcher.lock().poll(timeout, &self.topic.positions, reader).await
    }

    fn take_fetches(&self) -> Fetches {
        std::mem::take(&mut self.fetcher.lock().fetches)
    }

    fn store_positions(&self) {
        let Some(mut commits) = self.topic.commits.as_ref().map(Mutex::lock) else { return };
        let position = |partition: &i32| (*partition, self.topic.positions[*partition as usize].get());
        commits.stored.extend(self.partitions.iter().map(position));
        if commits.last_began.elapsed() >= COMMIT_PERIOD
            && commits.under_way.as_ref().is_none_or(JoinHandle::is_finished)
        {
            let topic = Arc::clone(&self.topic);
            let commit = async move { drop(within(COMMIT_TIMEOUT, topic.commit()).await) };
            (commits.last_began, commits.under_way) = (Instant::now(), Some(self.topic.control.runtime.spawn(commit)));
        }
    }

    fn known_start(&self, partition: i32) -> i64 {
        self.topic.starts.lock().get(&partition).copied().unwrap_or(0)
    }

    async fn edges(&self, partitions: &[i32], edge: Edge, timeout: Duration) -> Result<Vec<i64>, ClientError> {
        self.topic.control.edges(&self.topic.watched.name, partitions, edge, timeout).await
    }
}

pub(crate) struct NativeGroup {
    topic: Arc<Topic>,
    pub(super) members: Vec<NativeConsumer>,
}

impl NativeGroup {
    /// Without members.
    pub(super) fn new(control: &ControlClient, watched: &Arc<WatchedTopic>, plan: &Plan, id: &str) -> Self {
        let group = plan.consumers.group.as_ref().map(|_| id.to_owned());
        let commits = Commits { stored: BTreeMap::new(), last_began: Instant::now(), under_way: None };
        let topic = Arc::new(Topic {
            control: control.clone(),
            watched: Arc::clone(watched),
            positions: (0..watched.partitions()).map(|_| Position::default()).collect(),
            starts: Arc::default(),
            commits: (group.is_some() && plan.consumers.auto_commit).then(|| Mutex::new(commits)),
            group,
        });
        Self { topic, members: Vec::new() }
    }

    /// Member `number` of `size`.
    pub(super) async fn connect(&self, plan: &Plan, number: usize, size: usize) -> Outcome<NativeConsumer> {
        let Topic { control, watched, starts, .. } = &*self.topic;
        let partitions: Vec<_> = (number as i32..watched.partitions() as i32).step_by(size).collect();
        let fetcher = Fetcher::connect(control, watched, plan, &partitions, Arc::clone(starts)).await?;
        Ok(NativeConsumer { topic: Arc::clone(&self.topic), partitions, fetcher: Mutex::new(fetcher) })
    }

    /// Commits what has been read.
    pub(super) async fn leave(&self) -> Option<Warning> {
        let Topic { group: Some(group), commits: Some(commits), .. } = &*self.topic else { return None };
        let (under_way, mut last) = (commits.lock().under_way.take(), None);
        let committed = within(COMMIT_TIMEOUT, async {
            if let Some(earlier) = under_way {
                let _ = earlier.await;
            }
            // A coordinator may be moving, or still loading.
            while let Err(error) = self.topic.commit().await {
                last = Some(error);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Ok(())
        });
        let late = committed.await.err()?;
        let message = format!(
            "The run could not commit for consumer group `{group}`: {}. \
             If the group has other members, use --driver rdkafka, which joins it.",
            ClientError::from(last.unwrap_or(late))
        );
        Some(Warning::of(WarningCode::NotCommitted, message))
    }
}

impl reading::ConsumerGroup for NativeGroup {
    type Member = NativeConsumer;

    fn members(&self) -> &[NativeConsumer] {
        &self.members
    }

    fn membership(&self) -> Option<&dyn Membership> {
        None
    }

    fn end_offsets(&self) -> Outcome<Vec<i64>> {
        self.topic.control.set_up(self.topic.edges(Edge::End, "end"))
    }

    fn start_offsets(&self) -> Outcome<Vec<i64>> {
        let (Topic { control, watched, group, .. }, all) = (&*self.topic, self.topic.partitions());
        let earliest = control.set_up(self.topic.edges(Edge::Start, "start"))?;
        let Some(group) = group else { return Ok(earliest) };
        let ask = async || control.client.committed(group, &watched.name, &all).await;
        let committed = control.set_up(insist(&format!("read the offsets of consumer group `{group}`"), ask))?;
        Ok(committed.into_iter().zip(earliest).map(|(committed, earliest)| committed.max(earliest)).collect())
    }

    fn seek(&self, offsets: &[i64]) {
        self.topic.positions.iter().zip(offsets).for_each(|(position, offset)| position.set(*offset));
    }
}
