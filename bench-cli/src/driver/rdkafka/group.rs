//! Consumers that have their partitions before the clock starts: from their group, or dealt in turn.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use chronik_results::{Warning, Workload};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::errors;
use super::member::{Consumer, Topic};
use super::settings::client_config;
use crate::driver::reading::{self, Edge, Member};
use crate::driver::{Access, PATIENCE, Shape, insist};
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
    /// `None` if no group was joined.
    id: Option<String>,
}

impl Group {
    /// Returns once every member has its partitions.
    pub(super) fn start(access: &Access, workload: &Workload, id: &str, shape: &Shape, size: usize) -> Outcome<Self> {
        if workload.assign {
            return Self::open(access, workload, None, shape, size);
        }
        let group = Self::open(access, workload, Some(id), shape, size)?;
        match group.join(id)? {
            None => Ok(group),
            // The application whose file this is may have a permission for its own group only.
            Some(Code::GroupAuthorizationFailed) if workload.group_prefix.is_some() => {
                drop(group);
                Self::open(access, workload, None, shape, size)
            }
            Some(code) => Err(errors::refusal(&format!("read topic `{}` in consumer group `{id}`", shape.name), code)),
        }
    }

    fn open(access: &Access, workload: &Workload, id: Option<&str>, shape: &Shape, size: usize) -> Outcome<Self> {
        let positions = (0..shape.partitions).map(|_| Default::default()).collect();
        let topic = Arc::new(Topic { name: shape.name.clone(), positions });
        let mut config = client_config(access, &workload.consumer_settings);
        match id {
            Some(id) => config.set("group.id", id),
            None => config.set("enable.auto.commit", "false"),
        };
        let mut group = Self { members: Vec::new(), topic, id: id.map(str::to_owned) };
        for number in 0..size {
            interrupt::check()?;
            let dealt = id.is_none().then(|| (number as i32..shape.partitions as i32).step_by(size).collect());
            group.members.push(Consumer::new(&config, &group.topic, dealt).map_err(errors::no_client)?);
        }
        if id.is_none() {
            // As a rebalance would, this has each learn the leaders before the clock starts.
            let learn = |member: &Consumer| {
                let own = member.partitions().filter(|own| !own.is_empty());
                own.map(|own| member.edges(&own, Edge::Start, PATIENCE / 2)).transpose()
            };
            let operation = format!("read topic `{}`", shape.name);
            group.members.iter().try_for_each(|member| insist(&operation, || learn(member)).map(drop))?;
        }
        Ok(group)
    }

    /// Gives the cluster's refusal, if there is one.
    fn join(&self, id: &str) -> Outcome<Option<Code>> {
        let Topic { name, positions } = &*self.topic;
        self.members
            .iter()
            .try_for_each(Consumer::subscribe)
            .map_err(|fault| fault.refusal(&format!("join consumer group `{id}`")))?;
        let mut incomplete_at = Instant::now();
        let joined = interrupt::retry(JOIN_PATIENCE, || {
            if let Some(code) =
                self.members.iter().filter_map(Consumer::serve_events).find(|code| errors::is_lasting(*code))
            {
                return Ok(Some(Err(code)));
            }
            let held: Option<usize> = self.members.iter().map(|member| Some(member.partitions()?.len())).sum();
            if held.is_none() {
                incomplete_at = Instant::now();
            }
            Ok(held.filter(|held| *held == positions.len() || incomplete_at.elapsed() >= SETTLED).map(Ok))
        })?;
        match joined {
            Some(Ok(1..)) => Ok(None),
            Some(Err(code)) => Ok(Some(code)),
            _ => Err(Failure::could_not_run(
                format!("consumer group `{id}` was given no partition of `{name}`"),
                "Check that the brokers serve consumer groups, and that no other member holds the partitions.\n\
                 --assign reads without a group.",
            )),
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

    fn has_joined(&self) -> bool {
        self.id.is_some()
    }

    fn end_offsets(&self) -> Outcome<Vec<i64>> {
        let ask = || self.members[0].edges(&self.partitions(), Edge::End, PATIENCE / 2);
        insist(&format!("find the end of topic `{}`", self.topic.name), ask)
    }

    fn start_offsets(&self) -> Outcome<Vec<i64>> {
        insist(&format!("find the start of topic `{}`", self.topic.name), || {
            let (member, all) = (&self.members[0], self.partitions());
            let earliest = member.edges(&all, Edge::Start, PATIENCE / 2)?;
            let committed = member.committed(&all, PATIENCE / 2)?;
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
