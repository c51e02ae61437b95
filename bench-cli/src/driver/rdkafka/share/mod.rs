//! Share groups (KIP-932), on librdkafka's share consumer.

mod consumer;
mod handle;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use chronik_client::{Error, within};
use chronik_results::{Rebalance, Warning};
use consumer::ShareConsumer;
use handle::ShareHandle;
use tokio::task::AbortHandle;

use super::group::leave_all;
use super::settings::{client_config, consumer_settings};
use super::signals::Signals;
use super::{errors, side_by_side};
use crate::driver::control_client::insist;
use crate::driver::membership::{MemberChange, Membership, Presence, Standing, change_one};
use crate::driver::reading::Edge;
use crate::driver::{ClientError, ConsumerDriver, ConsumerGroup, ControlClient, Settings, TIMEOUT, TopicInfo};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::plan::Plan;

/// Kafka first creates a topic for their state, and members hear of their partitions every 5 s.
const JOIN_TIMEOUT: Duration = Duration::from_secs(60);
const JOIN_PAUSE: Duration = Duration::from_millis(200);

pub(crate) fn no_share_groups(target: &str) -> Failure {
    Failure::bad_input(
        format!("{target} has no share groups"),
        "They are in Apache Kafka from 4.2 on. Add --kafka 4.4.0, or name such a cluster with -b.",
    )
}

pub(crate) struct ShareGroups<'a>(pub(crate) &'a ControlClient);

pub(crate) struct ShareGroup {
    members: Vec<ShareConsumer>,
    id: String,
    /// Where the run's reading begins in each partition.
    starts: Vec<i64>,
    /// In a scenario: how many members the coordinator last told of, and the task that asks it.
    listed: Option<(Arc<AtomicUsize>, AbortHandle)>,
}

async fn keep_counting(control: ControlClient, id: String, count: Arc<AtomicUsize>) {
    loop {
        if let Ok(members) = within(TIMEOUT / 2, control.client.share_group_members(&id)).await {
            count.store(members.len(), Relaxed);
        }
        tokio::time::sleep(JOIN_PAUSE).await;
    }
}

impl ShareGroup {
    /// A share group cannot seek, so it is told where to start before it has members. One that the user named keeps its
    /// place, unless the run reads back.
    fn place(control: &ControlClient, plan: &Plan, id: &str, topic: &TopicInfo) -> Outcome<Vec<i64>> {
        let (client, all) = (&control.client, Vec::from_iter(0..topic.partitions as i32));
        let edge = if plan.reads_back() { Edge::End } else { Edge::Start };
        let operation = format!("read topic `{}` in share group `{id}`", topic.name);
        control.set_up(async {
            let is_served = async || match client.share_group_members(id).await {
                Err(Error::Unsupported(_)) => Ok(false),
                Err(error) if error.code() == Some(kafka_protocol::ResponseError::UnsupportedVersion) => Ok(false),
                other => other.map(|_| true),
            };
            if !insist(&operation, is_served).await? {
                return Err(no_share_groups(&format!("the cluster at {}", control.servers)));
            }
            let starts = insist(&operation, async || client.edges(&topic.name, &all, edge).await).await?;
            if plan.reads_back() || plan.consumers.group.is_none() {
                let set = async || client.start_share_group_at(id, &topic.name, &starts).await;
                // The first attempts may be spent on the cluster's own set-up.
                if insist(&operation, set).await.is_err() {
                    insist(&operation, set).await?;
                }
            }
            Ok(starts)
        })
    }

    fn start(control: &ControlClient, plan: &Plan, id: &str, topic: &TopicInfo, size: usize) -> Outcome<Self> {
        let mut group = Self {
            starts: Self::place(control, plan, id, topic)?,
            members: Vec::new(),
            id: id.to_owned(),
            listed: None,
        };
        let mut config = client_config(control, &plan.consumers.settings);
        // It would print its own lines.
        config.set("group.id", id).set("log_level", if tracing::enabled!(tracing::Level::DEBUG) { "6" } else { "0" });
        let operation = format!("join share group `{id}`");
        for number in 0..size + plan.consumers.spares {
            interrupt::check()?;
            let handle = ShareHandle::open(control, &config, Signals::of_consumer(plan)).map_err(errors::no_client)?;
            if number < size {
                handle.subscribe(&topic.name).map_err(|code| errors::refusal(&operation, code))?;
            }
            let (presence, control, topic) = (Presence::new(number < size), control.clone(), topic.name.clone());
            group.members.push(ShareConsumer { handle, presence, control, topic, is_reading: false.into() });
        }
        let joined = interrupt::retry(JOIN_TIMEOUT, || {
            std::thread::sleep(JOIN_PAUSE);
            match control.wait_for(TIMEOUT / 2, control.client.share_group_members(id)).map_err(ClientError::from) {
                Err(error) if error.is_fatal() => Err(error.refusal(&operation)),
                found => Ok(found
                    .ok()
                    .filter(|members| members.iter().filter(|has_partitions| **has_partitions).count() >= size)),
            }
        })?;
        group.listed = plan.scenario.as_ref().map(|_| {
            let count = Arc::new(AtomicUsize::new(size));
            let task = control.runtime.spawn(keep_counting(control.clone(), id.to_owned(), Arc::clone(&count)));
            (count, task.abort_handle())
        });
        joined.map(|_| group).ok_or_else(|| {
            Failure::could_not_run(
                format!("the members of share group `{id}` were given no partitions within {} s", JOIN_TIMEOUT.as_secs()),
                "Check the brokers' `group.share.max.size`, and that their `__share_group_state` topic has enough replicas.",
            )
        })
    }
}

impl ConsumerGroup for ShareGroup {
    type Member = ShareConsumer;

    fn members(&self) -> &[ShareConsumer] {
        &self.members
    }

    fn membership(&self) -> Option<&dyn Membership> {
        Some(self)
    }

    fn end_offsets(&self) -> Outcome<Vec<i64>> {
        Ok(self.starts.clone())
    }

    fn start_offsets(&self) -> Outcome<Vec<i64>> {
        Ok(self.starts.clone())
    }

    fn seek(&self, _: &[i64]) {}
}

impl Membership for ShareGroup {
    fn id(&self) -> &str {
        &self.id
    }

    fn change(&self, change: MemberChange) -> Result<(), String> {
        change_one(self.members.iter().map(|member| &member.presence), change)
    }

    fn is_settled(&self) -> bool {
        let is_member = |one: &ShareConsumer| Some(usize::from(one.presence.standing()? == Standing::Member));
        let count: Option<usize> = self.members.iter().map(is_member).sum();
        count.is_some() && self.listed.as_ref().is_none_or(|(listed, _)| Some(listed.load(Relaxed)) == count)
    }

    fn rebalances(&self, _: Instant) -> Option<Vec<(Rebalance, Range<f64>)>> {
        None
    }
}

impl Drop for ShareGroup {
    fn drop(&mut self) {
        self.listed.iter().for_each(|(_, task)| task.abort());
        leave_all(std::mem::take(&mut self.members));
    }
}

impl ConsumerDriver for ShareGroups<'_> {
    type Group = ShareGroup;

    fn consumer_settings(plan: &Plan, given: &Settings) -> Settings {
        consumer_settings(plan, given)
    }

    fn groups(&self, plan: &Plan, wanted: &[(&str, &TopicInfo)], size: usize) -> Outcome<Vec<ShareGroup>> {
        side_by_side(wanted.iter(), |(id, topic)| ShareGroup::start(self.0, plan, id, topic, size))
    }

    fn leave(&self, groups: Vec<ShareGroup>) -> Outcome<Vec<Warning>> {
        side_by_side(groups.into_iter(), |_| Ok(())).map(|_| Vec::new())
    }
}
