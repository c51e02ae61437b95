//! The driver on librdkafka.

mod answered;
mod consumer;
mod consumer_batch;
mod consumer_handle;
mod errors;
mod group;
mod handle;
mod login;
mod metadata_refresh;
mod producer;
mod request_watchdog;
mod settings;
mod share;
mod signals;
mod sockets;
mod token_feed;
mod topic_churn;
mod transactions;

use std::thread;

use chronik_results::Warning;

pub(crate) use login::log_in;
pub(crate) use settings::{check_setting, check_together, client_version, is_foreign_to};
pub(crate) use share::{ShareGroups, no_share_groups};
pub(crate) use topic_churn::TopicChurn;

use super::{ConsumerDriver, ControlClient, ProducerDriver, Settings, TopicInfo, transactional_id};
use crate::failure::Outcome;
use crate::load::RunId;
use crate::plan::Plan;
use crate::threads::no_thread;

pub(crate) struct Rdkafka<'a>(pub(crate) &'a ControlClient);

impl ProducerDriver for Rdkafka<'_> {
    type Producer<'pool> = producer::RdkafkaProducer<'pool>;

    fn producer_settings(plan: &Plan, given: &Settings) -> Settings {
        settings::producer_settings(plan, given)
    }

    fn producers<'pool>(&self, plan: &Plan, run: RunId, topics: &[&TopicInfo]) -> Outcome<Vec<Self::Producer<'pool>>> {
        side_by_side(topics.iter().enumerate(), |(number, topic)| {
            producer::RdkafkaProducer::connect(self.0, plan, topic, transactional_id(plan, run, number))
        })
    }
}

impl ConsumerDriver for Rdkafka<'_> {
    type Group = group::RdkafkaGroup;

    fn consumer_settings(plan: &Plan, given: &Settings) -> Settings {
        settings::consumer_settings(plan, given)
    }

    fn groups(&self, plan: &Plan, wanted: &[(&str, &TopicInfo)], size: usize) -> Outcome<Vec<Self::Group>> {
        side_by_side(wanted.iter(), |(id, topic)| group::RdkafkaGroup::start(self.0, plan, id, topic, size))
    }

    /// Dropping a group does that.
    fn leave(&self, groups: Vec<Self::Group>) -> Outcome<Vec<Warning>> {
        side_by_side(groups.into_iter(), |_| Ok(())).map(|_| Vec::new())
    }
}

/// Does `work` for all at once: each may wait seconds for the cluster.
fn side_by_side<A: Send, T: Send>(
    all: impl Iterator<Item = A>,
    work: impl Fn(A) -> Outcome<T> + Sync,
) -> Outcome<Vec<T>> {
    thread::scope(|scope| {
        let threads: Vec<_> = all.map(|one| thread::Builder::new().spawn_scoped(scope, || work(one))).collect();
        let join = |thread: std::io::Result<thread::ScopedJoinHandle<'_, _>>| {
            thread.map_err(no_thread)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(join).collect()
    })
}
