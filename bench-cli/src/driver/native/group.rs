//! Consumers that are dealt a topic's partitions, with no group to join. A group that the user named still gives
//! the offsets to start from, and gets the commits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chronik_results::{Warning, Workload};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::fetcher::Fetcher;
use super::scout::{Scout, within};
use crate::driver::reading::{self, Edge, Fetches, Member, Position, Reader};
use crate::driver::{Fault, PATIENCE, Shape, insist, side_by_side};
use crate::failure::Outcome;

/// As often as Kafka's clients commit.
const COMMIT_PERIOD: Duration = Duration::from_secs(5);
const COMMIT_PATIENCE: Duration = Duration::from_secs(3);

struct Topic {
    scout: Scout,
    name: String,
    positions: Vec<Position>,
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
    async fn commit(&self) -> Result<(), Fault> {
        let stored = self.commits.as_ref().map(|commits| commits.lock().stored.clone());
        match self.group.as_ref().zip(stored.filter(|stored| !stored.is_empty())) {
            Some((group, stored)) => self.scout.commit(group, &self.name, &stored).await,
            None => Ok(()),
        }
    }

    fn edges(&self, partitions: &[i32], edge: Edge, patience: Duration) -> Result<Vec<i64>, Fault> {
        self.scout.wait_for(patience, self.scout.edges(&self.name, partitions, edge))
    }

    fn partitions(&self) -> Vec<i32> {
        (0..self.positions.len() as i32).collect()
    }
}

pub(crate) struct Consumer {
    topic: Arc<Topic>,
    partitions: Vec<i32>,
    /// Only the consumer's own thread takes it.
    fetcher: Mutex<Fetcher>,
}

impl Member for Consumer {
    fn topic(&self) -> &str {
        &self.topic.name
    }

    fn partitions(&self) -> Option<Vec<i32>> {
        Some(self.partitions.clone())
    }

    fn set_reading(&self, is_reading: bool) {
        self.fetcher.lock().set_reading(is_reading, &self.topic.positions);
    }

    fn poll(&self, patience: Duration, reader: &mut impl Reader) -> bool {
        self.fetcher.lock().poll(patience, &self.topic.positions, reader)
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
            let commit = async move { drop(within(COMMIT_PATIENCE, topic.commit()).await) };
            (commits.last_began, commits.under_way) = (Instant::now(), Some(self.topic.scout.runtime.spawn(commit)));
        }
    }

    fn edges(&self, partitions: &[i32], edge: Edge, patience: Duration) -> Result<Vec<i64>, Fault> {
        self.topic.edges(partitions, edge, patience)
    }
}

pub(crate) struct Group {
    topic: Arc<Topic>,
    members: Vec<Consumer>,
}

impl Group {
    pub(super) fn assign(scout: &Scout, workload: &Workload, id: &str, shape: &Shape, size: usize) -> Outcome<Self> {
        let group = workload.consumer_group.as_ref().map(|_| id.to_owned());
        let commits = Commits { stored: BTreeMap::new(), last_began: Instant::now(), under_way: None };
        let topic = Arc::new(Topic {
            scout: scout.clone(),
            name: shape.name.clone(),
            positions: (0..shape.partitions).map(|_| Position::default()).collect(),
            commits: (group.is_some() && workload.auto_commit).then(|| Mutex::new(commits)),
            group,
        });
        let member = |number: usize| {
            let partitions: Vec<_> = (number as i32..shape.partitions as i32).step_by(size).collect();
            let fetcher = Mutex::new(Fetcher::connect(scout, workload, shape, &partitions)?);
            Ok(Consumer { topic: Arc::clone(&topic), partitions, fetcher })
        };
        Ok(Self { members: side_by_side(0..size, member)?, topic })
    }
}

impl reading::Group for Group {
    type Member = Consumer;

    fn members(&self) -> &[Consumer] {
        &self.members
    }

    fn has_joined(&self) -> bool {
        false
    }

    fn end_offsets(&self) -> Outcome<Vec<i64>> {
        let ask = || self.topic.edges(&self.topic.partitions(), Edge::End, PATIENCE / 2);
        insist(&format!("find the end of topic `{}`", self.topic.name), ask)
    }

    fn start_offsets(&self) -> Outcome<Vec<i64>> {
        let (Topic { scout, name, group, .. }, all) = (&*self.topic, self.topic.partitions());
        let ask = || self.topic.edges(&all, Edge::Start, PATIENCE / 2);
        let earliest = insist(&format!("find the start of topic `{name}`"), ask)?;
        let Some(group) = group else { return Ok(earliest) };
        let ask = || scout.wait_for(PATIENCE / 2, scout.committed(group, name, &all));
        let committed = insist(&format!("read the offsets of consumer group `{group}`"), ask)?;
        Ok(committed.into_iter().zip(earliest).map(|(committed, earliest)| committed.max(earliest)).collect())
    }

    fn seek(&self, offsets: &[i64]) {
        self.topic.positions.iter().zip(offsets).for_each(|(position, offset)| position.set(*offset));
    }

    fn leave(self) -> Option<Warning> {
        let Topic { scout, group: Some(group), commits: Some(commits), .. } = &*self.topic else { return None };
        let (under_way, mut last) = (commits.lock().under_way.take(), None);
        let committed = scout.wait_for(COMMIT_PATIENCE, async {
            if let Some(earlier) = under_way {
                let _ = earlier.await;
            }
            // A coordinator may be moving, or still loading.
            while let Err(fault) = self.topic.commit().await {
                last = Some(fault);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Ok(())
        });
        let cause = last.unwrap_or(committed.err()?).name;
        let message = format!(
            "The run could not commit for consumer group `{group}`: {cause}. \
             If the group has other members, use --driver rdkafka, which joins it."
        );
        Some(Warning::new("not_committed", message))
    }
}
