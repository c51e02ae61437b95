//! Consumers that have their partitions before the clock starts: from their group, or dealt in turn.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::consumer::{RdkafkaConsumer, Topic};
use super::errors;
use super::settings::client_config;
use crate::driver::reading::{self, Consumer, Edge};
use crate::driver::{ClientError, ControlClient, TIMEOUT, TopicInfo};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::plan::Plan;

/// Kafka creates its offsets topic, and then delays a new group's first rebalance by 3 s or more.
const JOIN_TIMEOUT: Duration = Duration::from_secs(45);
/// A group with other members never gives us every partition.
const SETTLED: Duration = Duration::from_secs(3);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

/// Tries a step of the set-up until it works, or is refused for good. `operation` names the resource too.
fn insist<T>(operation: &str, mut ask: impl FnMut() -> Result<T, ClientError>) -> Outcome<T> {
    let mut last = ClientError::default();
    let found = interrupt::retry(TIMEOUT, || match ask() {
        Err(error) if error.is_fatal() => Err(error.refusal(operation)),
        answer => Ok(answer.map_err(|error| last = error).ok()),
    })?;
    found.ok_or_else(|| last.refusal(operation))
}

pub(crate) struct RdkafkaGroup {
    members: Vec<RdkafkaConsumer>,
    topic: Arc<Topic>,
    /// `None` if no group was joined.
    id: Option<String>,
}

impl RdkafkaGroup {
    /// Returns once every member has its partitions.
    pub(super) fn start(
        control: &ControlClient,
        plan: &Plan,
        id: &str,
        shape: &TopicInfo,
        size: usize,
    ) -> Outcome<Self> {
        if plan.consumers.assign {
            return Self::open(control, plan, None, shape, size);
        }
        let group = Self::open(control, plan, Some(id), shape, size)?;
        match group.join(id)? {
            None => Ok(group),
            // The application whose file this is may have a permission for its own group only.
            Some(Code::GroupAuthorizationFailed) if plan.consumers.group_prefix.is_some() => {
                drop(group);
                Self::open(control, plan, None, shape, size)
            }
            Some(code) => Err(errors::refusal(&format!("read topic `{}` in consumer group `{id}`", shape.name), code)),
        }
    }

    fn open(control: &ControlClient, plan: &Plan, id: Option<&str>, shape: &TopicInfo, size: usize) -> Outcome<Self> {
        let positions = (0..shape.partitions).map(|_| Default::default()).collect();
        let topic = Arc::new(Topic { name: shape.name.clone(), positions });
        let mut config = client_config(control, &plan.consumers.settings);
        match id {
            Some(id) => config.set("group.id", id),
            None => config.set("enable.auto.commit", "false"),
        };
        let mut group = Self { members: Vec::new(), topic, id: id.map(str::to_owned) };
        for number in 0..size {
            interrupt::check()?;
            let dealt = id.is_none().then(|| (number as i32..shape.partitions as i32).step_by(size).collect());
            group.members.push(RdkafkaConsumer::new(control, &config, &group.topic, dealt).map_err(errors::no_client)?);
        }
        if id.is_none() {
            // As a rebalance would, this has each learn the leaders before the clock starts.
            let learn = |member: &RdkafkaConsumer| {
                let own = member.partitions().filter(|own| !own.is_empty());
                own.map(|own| pollster::block_on(member.edges(&own, Edge::Start, TIMEOUT / 2))).transpose()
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
            .try_for_each(RdkafkaConsumer::subscribe)
            .map_err(|error| error.refusal(&format!("join consumer group `{id}`")))?;
        let mut incomplete_at = Instant::now();
        let joined = interrupt::retry(JOIN_TIMEOUT, || {
            if let Some(code) = self.members.iter().find_map(RdkafkaConsumer::serve_events) {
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

impl reading::ConsumerGroup for RdkafkaGroup {
    type Member = RdkafkaConsumer;

    fn members(&self) -> &[RdkafkaConsumer] {
        &self.members
    }

    fn has_joined(&self) -> bool {
        self.id.is_some()
    }

    fn end_offsets(&self) -> Outcome<Vec<i64>> {
        let ask = || pollster::block_on(self.members[0].edges(&self.partitions(), Edge::End, TIMEOUT / 2));
        insist(&format!("find the end of topic `{}`", self.topic.name), ask)
    }

    fn start_offsets(&self) -> Outcome<Vec<i64>> {
        insist(&format!("find the start of topic `{}`", self.topic.name), || {
            let (member, all) = (&self.members[0], self.partitions());
            let earliest = pollster::block_on(member.edges(&all, Edge::Start, TIMEOUT / 2))?;
            let committed = member.committed(&all, TIMEOUT / 2)?;
            Ok(committed.into_iter().zip(earliest).map(|(committed, earliest)| committed.max(earliest)).collect())
        })
    }

    fn seek(&self, offsets: &[i64]) {
        self.topic.positions.iter().zip(offsets).for_each(|(position, offset)| position.set(*offset));
    }
}

impl Drop for RdkafkaGroup {
    /// Commits and leaves. That waits for the coordinator, which may be dead.
    fn drop(&mut self) {
        let (leaving, left) = mpsc::channel::<()>();
        for member in self.members.drain(..) {
            let leaving = leaving.clone();
            let _ = thread::Builder::new().spawn(move || drop((member, leaving)));
        }
        drop(leaving);
        let _ = left.recv_timeout(LEAVE_TIMEOUT);
    }
}
