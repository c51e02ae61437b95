//! Whether this machine can hold a run's clients, which is checked before any of them connects.

mod memory;
mod open_files;
mod ports;

use std::collections::BTreeMap;

use chronik_results::Mode;

use crate::console;
use crate::driver::TopicInfo;
use crate::failure::Outcome;
use crate::plan::Plan;

#[derive(Debug, Clone, Copy)]
pub(super) struct Target {
    brokers: u64,
    bootstrap_servers: u64,
}

/// The clients of one topic.
#[derive(Debug, Clone, Copy)]
struct TopicLoad {
    partitions: u64,
    /// The brokers that lead any of them.
    leaders: u64,
    producers: u64,
    groups: u64,
    /// At least 1.
    group_size: u64,
}

impl TopicLoad {
    fn of(plan: &Plan, partitions: u64, leaders: u64) -> Self {
        let (producers, groups, group_size) = match plan.mode {
            Mode::Consume => (0, 1, plan.consume_group_size(partitions)),
            _ if plan.reads_back() => {
                (plan.producers.per_topic, plan.consumers.subscriptions, plan.consumers.per_subscription.into())
            }
            _ => (plan.producers.per_topic, 0, 1),
        };
        Self { partitions, leaders, producers: producers.into(), groups: groups.into(), group_size: group_size.max(1) }
    }

    fn consumers(self) -> u64 {
        self.groups * self.group_size
    }

    fn clients(self) -> u64 {
        self.producers + self.consumers()
    }

    /// To each leader, at least: one of each producer, and one of some member of each group.
    fn connections_per_leader(self) -> u64 {
        self.producers + self.groups
    }
}

impl Target {
    pub(super) fn new(servers: &str, brokers: u32) -> Self {
        Self { brokers: u64::from(brokers).max(1), bootstrap_servers: servers.split(',').count() as u64 }
    }

    /// Refuses, before any topic is made, a run that would not fit even if each topic had one partition.
    pub(super) fn check_before_topics(self, plan: &Plan) -> Outcome {
        let count = plan.topics.count.max(1) as usize;
        let smallest = vec![TopicLoad::of(plan, 1, 1); count];
        // The advice has to do for the topics that the run will have.
        let partitions = plan.topics.partitions.map_or(self.brokers, u64::from);
        let likely = vec![TopicLoad::of(plan, partitions, partitions.min(self.brokers)); count];
        open_files::check(plan, self, &smallest, &likely)?;
        ports::check(smallest[0].connections_per_leader() * (count as u64).div_ceil(self.brokers))?;
        memory::check(plan, self, &smallest)
    }

    /// Refuses a run that cannot fit. One that may lack open files is warned at once, and the warning's text is
    /// returned.
    pub(super) fn check(self, plan: &Plan, topics: &[TopicInfo]) -> Outcome<Option<String>> {
        let load = |topic: &TopicInfo| TopicLoad::of(plan, topic.partitions.into(), topic.leaders().count() as u64);
        let (loads, mut by_broker) = (Vec::from_iter(topics.iter().map(load)), BTreeMap::<i32, u64>::new());
        for (topic, load) in topics.iter().zip(&loads) {
            topic.leaders().for_each(|id| *by_broker.entry(id).or_default() += load.connections_per_leader());
        }
        let note = open_files::check(plan, self, &loads, &loads)?;
        ports::check(by_broker.into_values().max().unwrap_or(0))?;
        memory::check(plan, self, &loads)?;
        if let Some(note) = &note {
            console::say(format_args!("warning: {note}"));
        }
        Ok(note)
    }
}
