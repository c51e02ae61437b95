//! A consumer group that has joined before the clock starts.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use chronik_results::{Warning, Workload};

use super::errors::{self, code_of};
use super::member::{Consumer, Topic};
use super::settings::client_config;
use crate::driver::reading::{self, Edge, Member};
use crate::driver::{Access, Fault, PATIENCE, Shape, insist};
use crate::failure::{Failure, Outcome};
use crate::interrupt;

/// Kafka creates its offsets topic, and then delays a new group's first rebalance by 3 s or more.
const JOIN_PATIENCE: Duration = Duration::from_secs(45);
/// A group with other members never gives us every partition.
const SETTLED: Duration = Duration::from_secs(3);
const LEAVE_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Group {
    members: Vec<Consumer>,
    topic: Arc<Topic>,
    id: String,
}

impl Group {
    /// Returns once every member has its partitions.
    pub(super) fn join(access: &Access, workload: &Workload, id: &str, shape: &Shape, size: usize) -> Outcome<Self> {
        let Shape { name, partitions, .. } = shape.clone();
        let topic = Topic { name: name.clone(), positions: (0..partitions).map(|_| Default::default()).collect() };
        let mut config = client_config(access, &workload.consumer_settings);
        config.set("group.id", id);
        let mut group = Self { members: Vec::new(), topic: Arc::new(topic), id: id.to_owned() };
        for _ in 0..size {
            group.members.push(Consumer::new(&config, &group.topic).map_err(errors::no_client)?);
        }
        group.members.iter().try_for_each(Consumer::subscribe).map_err(errors::no_client)?;

        let mut incomplete_at = Instant::now();
        let joined = interrupt::retry(JOIN_PATIENCE, || {
            group.serve_events()?;
            let held: Option<usize> = group.members.iter().map(|member| Some(member.partitions()?.len())).sum();
            if held.is_none() {
                incomplete_at = Instant::now();
            }
            Ok(held.filter(|held| *held == partitions as usize || incomplete_at.elapsed() >= SETTLED))
        })?;
        match joined {
            Some(1..) => Ok(group),
            _ => Err(Failure::could_not_run(
                format!("consumer group `{id}` was given no partition of `{name}`"),
                "Check that the brokers serve consumer groups, and that no other member holds the partitions.",
            )),
        }
    }

    fn serve_events(&self) -> Outcome {
        match self.members.iter().filter_map(Consumer::serve_events).find(Fault::is_lasting) {
            Some(fault) => {
                Err(fault.refusal(&format!("read topic `{}` in consumer group `{}`", self.topic.name, self.id)))
            }
            None => Ok(()),
        }
    }

    fn partitions(&self) -> Vec<i32> {
        (0..self.topic.positions.len() as i32).collect()
    }
}

impl reading::Group for Group {
    type Member = Consumer;

    fn members(&self) -> &[Consumer] {
        &self.members
    }

    fn end_offsets(&self) -> Outcome<Vec<i64>> {
        let ask = || self.members[0].edges(&self.partitions(), Edge::End, PATIENCE / 2);
        insist(&format!("find the end of topic `{}`", self.topic.name), ask)
    }

    fn start_offsets(&self) -> Outcome<Vec<i64>> {
        insist(&format!("find the start of topic `{}`", self.topic.name), || {
            let (member, all) = (&self.members[0], self.partitions());
            let earliest = member.edges(&all, Edge::Start, PATIENCE / 2)?;
            let committed = member.committed(&all, PATIENCE / 2).map_err(|error| errors::fault(code_of(&error)))?;
            Ok(committed.into_iter().zip(earliest).map(|(committed, earliest)| committed.max(earliest)).collect())
        })
    }

    fn seek(&self, offsets: &[i64]) {
        self.topic.positions.iter().zip(offsets).for_each(|(position, offset)| position.set(*offset));
    }

    /// Dropping it does that.
    fn leave(self) -> Option<Warning> {
        None
    }
}

impl Drop for Group {
    /// Commits and leaves. That waits for the coordinator, which may be dead.
    fn drop(&mut self) {
        let (leaving, left) = mpsc::channel::<()>();
        for member in self.members.drain(..) {
            let leaving = leaving.clone();
            let _ = thread::Builder::new().spawn(move || drop((member, leaving)));
        }
        drop(leaving);
        let _ = left.recv_timeout(LEAVE_PATIENCE);
    }
}
