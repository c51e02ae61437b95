//! Consumers that have their partitions before the clock starts: from their group, or dealt in turn.

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use chronik_client::Error;
use chronik_results::{GroupProtocol, Rebalance};
use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::consumer::{RdkafkaConsumer, Topic};
use super::consumer_handle::is_incremental;
use super::errors;
use super::settings::client_config;
use super::signals::Signals;
use crate::driver::membership::{MemberChange, Membership, Presence, Standing, change_one};
use crate::driver::reading::{self, Consumer, Edge};
use crate::driver::{ClientError, ControlClient, TIMEOUT, TopicInfo};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::load::Ownership;
use crate::plan::Plan;

/// Kafka creates its offsets topic, and then delays a new group's first rebalance by 3 s or more.
const JOIN_TIMEOUT: Duration = Duration::from_secs(45);
/// A group with other members never gives us every partition.
const SETTLED: Duration = Duration::from_secs(3);
/// How far apart the members of one rebalance may hand over. Under KIP-848, Kafka has them ask every 5 s.
const CLASSIC_SPREAD: Duration = Duration::from_secs(1);
const CONSUMER_SPREAD: Duration = Duration::from_secs(6);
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

fn spread(plan: &Plan) -> Duration {
    if plan.consumers.protocol == Some(GroupProtocol::Consumer) { CONSUMER_SPREAD } else { CLASSIC_SPREAD }
}

/// librdkafka would only go on trying.
fn check_consumer_protocol(control: &ControlClient, id: &str) -> Outcome {
    match control.wait_for(TIMEOUT, control.client.check_consumer_protocol(id)) {
        Err(Error::Unsupported(_)) => Err(Failure::could_not_run(
            format!("the cluster at {} does not have the consumer protocol of KIP-848", control.servers),
            "It is in Apache Kafka from 4.0 on. Give --group-protocol classic.",
        )),
        _ => Ok(()),
    }
}

/// Each commits and leaves. That waits for the coordinator, which may be dead.
pub(super) fn leave_all(members: Vec<impl Send + 'static>) {
    let (leaving, left) = mpsc::channel::<()>();
    for member in members {
        let leaving = leaving.clone();
        let _ = thread::Builder::new().spawn(move || drop((member, leaving)));
    }
    drop(leaving);
    let _ = left.recv_timeout(LEAVE_TIMEOUT);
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
        if plan.consumers.protocol == Some(GroupProtocol::Consumer) {
            check_consumer_protocol(control, id)?;
        }
        let group = Self::open(control, plan, Some(id), shape, size)?;
        match group.join(id, size, SETTLED.max(2 * spread(plan)))? {
            None => Ok(group),
            // The application whose file this is may have a permission for its own group only.
            Some(Code::GroupAuthorizationFailed)
                if plan.consumers.group_prefix.is_some() && plan.consumers.protocol.is_none() =>
            {
                drop(group);
                Self::open(control, plan, None, shape, size)
            }
            Some(code) => Err(errors::refusal(&format!("read topic `{}` in consumer group `{id}`", shape.name), code)),
        }
    }

    fn open(control: &ControlClient, plan: &Plan, id: Option<&str>, shape: &TopicInfo, size: usize) -> Outcome<Self> {
        let mut config = client_config(control, &plan.consumers.settings);
        match id {
            Some(id) => config.set("group.id", id),
            None => config.set("enable.auto.commit", "false"),
        };
        let topic = Arc::new(Topic {
            name: shape.name.clone(),
            positions: (0..shape.partitions).map(|_| Default::default()).collect(),
            ownership: Mutex::new(Ownership::new(shape.partitions as usize, spread(plan), is_incremental(&config))),
            is_resuming: (0..shape.partitions).map(|_| false.into()).collect(),
        });
        let mut group = Self { members: Vec::new(), topic, id: id.map(str::to_owned) };
        for number in 0..size + plan.consumers.spares {
            interrupt::check()?;
            let dealt = id.is_none().then(|| (number as i32..shape.partitions as i32).step_by(size).collect());
            let (client, place) = ((&config, Signals::of_consumer(plan)), (number, Presence::new(number < size)));
            group
                .members
                .push(RdkafkaConsumer::new(control, client, &group.topic, place, dealt).map_err(errors::no_client)?);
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

    /// How many partitions each member has. `None` while a member comes or goes, or an eager rebalance goes on.
    fn shares(&self) -> Option<Vec<usize>> {
        let share = |member: &RdkafkaConsumer| match (member.presence.standing()?, member.partitions()) {
            (Standing::Member, own) => Some(Some(own?.len())),
            (_, own) => own.is_none_or(|own| own.is_empty()).then_some(None),
        };
        Some(self.members.iter().map(share).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// Gives the cluster's refusal, if there is one. Shares that stay as they are for `calm` are taken as final.
    fn join(&self, id: &str, size: usize, calm: Duration) -> Outcome<Option<Code>> {
        let name = &self.topic.name;
        self.members[..size]
            .iter()
            .try_for_each(RdkafkaConsumer::subscribe)
            .map_err(|error| error.refusal(&format!("join consumer group `{id}`")))?;
        let (mut shares, mut changed_at) = (None, Instant::now());
        let joined = interrupt::retry(JOIN_TIMEOUT, || {
            if let Some(code) = self.members.iter().find_map(RdkafkaConsumer::serve_events) {
                return Ok(Some(Err(code)));
            }
            if std::mem::replace(&mut shares, self.shares()) != shares {
                changed_at = Instant::now();
            }
            // A member of an incremental group has nothing before it has joined, either.
            let held = shares.as_ref().map(|shares| shares.iter().sum::<usize>());
            let held = held.filter(|held| *held > 0 || !self.members[0].is_incremental);
            Ok(held.filter(|_| self.is_settled() || changed_at.elapsed() >= calm).map(Ok))
        })?;
        self.topic.ownership.lock().forget_rebalances();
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

    fn membership(&self) -> Option<&dyn Membership> {
        self.id.as_ref().map(|_| self as &dyn Membership)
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

impl Membership for RdkafkaGroup {
    fn id(&self) -> &str {
        self.id.as_deref().unwrap_or_default()
    }

    fn change(&self, change: MemberChange) -> Result<(), String> {
        self.topic.ownership.lock().expect_rebalance();
        change_one(self.members.iter().map(|member| &member.presence), change)
    }

    fn is_settled(&self) -> bool {
        self.shares().is_some_and(|shares| {
            let spread = shares.iter().max().zip(shares.iter().min()).map(|(most, least)| most - least);
            shares.iter().sum::<usize>() == self.topic.positions.len() && spread <= Some(1)
        })
    }

    fn rebalances(&self, start: Instant) -> Option<Vec<(Rebalance, Range<f64>)>> {
        Some(self.topic.ownership.lock().rebalances(start, Instant::now()))
    }
}

impl Drop for RdkafkaGroup {
    fn drop(&mut self) {
        leave_all(std::mem::take(&mut self.members));
    }
}
