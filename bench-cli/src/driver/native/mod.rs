//! The driver that speaks the protocol itself.
//!
//! Each client has connections of its own, and is a task on one of a few threads. Whatever could block those, such
//! as connecting, logging in or asking for leaders, is done by the control thread.

mod batch;
mod batch_pool;
mod compression_estimate;
mod coordinator;
mod cursor;
mod deferred;
mod encoder;
mod fetcher;
mod group;
mod link;
mod metadata_refresh;
mod network;
mod partition_queue;
mod partitioner;
mod pipeline;
mod producer;
mod records;
mod settings;

use std::time::{Duration, Instant};

use chronik_dashboards::grouped;
use chronik_results::Warning;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio::task::AbortHandle;

pub(crate) use settings::{PACING_INTERVAL_US, check, takes};

use super::sender::stuck_ns;
use super::{ConsumerDriver, ControlClient, ProducerDriver, Settings, TopicInfo, transactional_id};
use crate::console;
use crate::failure::Outcome;
use crate::load::RunId;
use crate::plan::Plan;
use group::NativeGroup;
use metadata_refresh::MetadataRefresh;
use producer::NativeProducer;

const MS: u64 = 1_000_000;
/// So many clients connect at a time, which bounds the handshakes that a broker has to serve.
const CONNECTING_AT_ONCE: usize = 32;
const PROGRESS_PERIOD: Duration = Duration::from_secs(5);

pub(crate) struct Native<'a> {
    control: &'a ControlClient,
    refresh: MetadataRefresh,
    refreshing: AbortHandle,
}

impl<'a> Native<'a> {
    pub(crate) fn start(control: &'a ControlClient, plan: &Plan, topics: &[TopicInfo]) -> Self {
        let (refresh, period) = (MetadataRefresh::new(topics), Duration::from_nanos(stuck_ns(plan) / 5));
        let refreshing = control.runtime.spawn(refresh.clone().keep_refreshing(control.client.clone(), period));
        Self { control, refresh, refreshing: refreshing.abort_handle() }
    }

    /// `kind` names them, in the plural.
    fn connect_all<T>(
        &self,
        kind: &str,
        all: impl Iterator<Item = impl Future<Output = Outcome<T>>>,
    ) -> Outcome<Vec<T>> {
        let (mut shown_at, mut count) = (Instant::now(), 0);
        let connected = stream::iter(all).buffered(CONNECTING_AT_ONCE).inspect_ok(|_| {
            count += 1;
            if shown_at.elapsed() >= PROGRESS_PERIOD {
                shown_at = Instant::now();
                console::say(format_args!("{} {kind} are connected", grouped(count)));
            }
        });
        self.control.set_up(connected.try_collect())
    }
}

impl Drop for Native<'_> {
    fn drop(&mut self) {
        self.refreshing.abort();
    }
}

impl ProducerDriver for Native<'_> {
    type Producer<'pool> = NativeProducer<'pool>;

    fn producer_settings(plan: &Plan, given: &Settings) -> Settings {
        settings::for_producer(plan, given)
    }

    fn producers<'pool>(&self, plan: &Plan, run: RunId, topics: &[&TopicInfo]) -> Outcome<Vec<Self::Producer<'pool>>> {
        let connect = |(number, topic): (usize, &&TopicInfo)| {
            NativeProducer::connect(
                self.control,
                self.refresh.topic(&topic.name),
                plan,
                transactional_id(plan, run, number),
            )
        };
        self.connect_all("producers", topics.iter().enumerate().map(connect))
    }
}

impl ConsumerDriver for Native<'_> {
    type Group = NativeGroup;

    fn consumer_settings(plan: &Plan, given: &Settings) -> Settings {
        settings::for_consumer(plan, given)
    }

    fn groups(&self, plan: &Plan, wanted: &[(&str, &TopicInfo)], size: usize) -> Outcome<Vec<NativeGroup>> {
        let empty = |(id, topic): &(&str, &TopicInfo)| {
            NativeGroup::new(self.control, self.refresh.topic(&topic.name), plan, id)
        };
        let mut groups: Vec<_> = wanted.iter().map(empty).collect();
        let members = groups.iter().flat_map(|group| (0..size).map(move |number| group.connect(plan, number, size)));
        let mut members = self.connect_all("consumers", members)?.into_iter();
        groups.iter_mut().for_each(|group| group.members.extend(members.by_ref().take(size)));
        Ok(groups)
    }

    fn leave(&self, groups: Vec<NativeGroup>) -> Outcome<Vec<Warning>> {
        let left = stream::iter(&groups).map(NativeGroup::leave).buffered(CONNECTING_AT_ONCE).collect::<Vec<_>>();
        Ok(self.control.runtime.block_on(left).into_iter().flatten().collect())
    }
}
