//! Looking at topics, and creating and deleting them.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use chronik_results::Workload;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication, TopicResult};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;

use super::errors::{self, code_of, refusal};
use super::settings::{Logged, admin_settings, client_config};
use crate::driver::{Access, PATIENCE, Shape};
use crate::failure::Outcome;
use crate::interrupt;

impl Shape {
    pub(super) fn of(metadata: &Metadata, topic: &str) -> Option<Self> {
        let partitions = metadata.topics().iter().find(|found| found.name() == topic)?.partitions();
        let address_of = |id| {
            let broker = metadata.brokers().iter().find(|broker| broker.id() == id)?;
            Some((id, format!("{}:{}", broker.host(), broker.port())))
        };
        Some(Self {
            name: topic.to_owned(),
            partitions: partitions.len() as u32,
            replication: partitions.first()?.replicas().len() as u16,
            leaders: partitions.iter().map(|partition| address_of(partition.leader())).collect::<Option<_>>()?,
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum TopicState {
    Missing,
    Leaderless,
    Ready(Shape),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Creation {
    Created,
    Existed,
    /// The broker does not serve CreateTopics.
    Unsupported,
}

pub(crate) struct Admin {
    client: AdminClient<Logged>,
    partitions: Option<u32>,
    replication: Option<u16>,
    topic_config: BTreeMap<String, String>,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub(super) fn waker_of_this_thread() -> Waker {
    Arc::new(Unpark(thread::current())).into()
}

/// librdkafka ends every admin request at its timeout, so this wait is bounded.
pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (mut future, waker) = (pin!(future), waker_of_this_thread());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}

fn options(patience: Duration) -> AdminOptions {
    AdminOptions::new().request_timeout(Some(patience)).operation_timeout(Some(patience))
}

fn first_error(results: KafkaResult<Vec<TopicResult>>) -> Result<(), Code> {
    let results = results.map_err(|error| code_of(&error))?;
    results.into_iter().try_for_each(|result| result.map(drop).map_err(|(_, code)| code))
}

impl Admin {
    /// With `creates_on_demand`, looking at a topic asks the cluster to create it, as a first produce does.
    pub(crate) fn new(access: &Access, workload: &Workload, creates_on_demand: bool) -> Outcome<Self> {
        let config = client_config(access, &admin_settings(workload, creates_on_demand));
        let client = config.create_with_context(Logged).map_err(errors::no_client)?;
        Ok(Self {
            client,
            partitions: workload.partitions,
            replication: workload.replication_factor,
            topic_config: workload.topic_config.clone(),
        })
    }

    fn metadata(&self, topic: Option<&str>, patience: Duration) -> Option<Metadata> {
        self.client.inner().fetch_metadata(topic, patience).ok()
    }

    /// How many brokers the cluster lists, or `None` if none answered.
    pub(crate) fn count_brokers(&self, topic: &str, patience: Duration) -> Option<u32> {
        self.metadata(Some(topic), patience).map(|metadata| metadata.brokers().len() as u32)
    }

    /// Each partition of the topics, counted through, with its leader.
    pub(crate) fn leaders(&self, topics: &[String], patience: Duration) -> Option<Vec<(i32, i32)>> {
        let metadata = self.metadata(if let [topic] = topics { Some(topic) } else { None }, patience)?;
        let mut leaders = Vec::new();
        for topic in topics {
            let found = metadata.topics().iter().find(|found| found.name() == topic && found.error().is_none())?;
            let first = leaders.len() as i32;
            leaders.extend(found.partitions().iter().map(|partition| (first + partition.id(), partition.leader())));
        }
        Some(leaders).filter(|leaders| !leaders.is_empty())
    }

    /// Empty if the cluster does not tell them.
    pub(crate) fn topic_settings(&self, topic: &str, patience: Duration) -> BTreeMap<String, String> {
        let options = AdminOptions::new().request_timeout(Some(patience));
        let found = block_on(self.client.describe_configs([&ResourceSpecifier::Topic(topic)], &options));
        let entries = found.into_iter().flatten().flatten().flat_map(|resource| resource.entries);
        entries.filter_map(|entry| Some((entry.name, entry.value?))).collect()
    }

    /// `None` if no broker answered.
    pub(crate) fn look_at(&self, topic: &str) -> Outcome<Option<TopicState>> {
        let Some(metadata) = self.metadata(Some(topic), PATIENCE / 2) else { return Ok(None) };
        let Some(found) = metadata.topics().iter().find(|found| found.name() == topic) else {
            return Ok(Some(TopicState::Missing));
        };
        match found.error().map(Code::from) {
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => return Ok(Some(TopicState::Missing)),
            Some(code) if errors::is_lasting(code) => {
                return Err(refusal(&format!("describe or create topic `{topic}`"), code));
            }
            _ => {}
        }
        Ok(Some(Shape::of(&metadata, topic).map_or(TopicState::Leaderless, TopicState::Ready)))
    }

    pub(super) async fn try_create(&self, topic: &str, patience: Duration) -> Result<(), Code> {
        let create = async |default: i32| {
            let replication = TopicReplication::Fixed(self.replication.map_or(default, i32::from));
            let new = NewTopic::new(topic, self.partitions.map_or(default, |count| count as i32), replication);
            let new = self.topic_config.iter().fold(new, |new, (name, value)| new.set(name, value));
            first_error(self.client.create_topics([&new], &options(patience)).await)
        };
        // Before CreateTopics v4, a request cannot leave the shape to the cluster. Kafka's default is 1.
        match create(-1).await {
            Err(Code::UnsupportedFeature) => create(1).await,
            outcome => outcome,
        }
    }

    pub(super) async fn try_delete(&self, topics: &[&str], patience: Duration) -> Result<(), Code> {
        first_error(self.client.delete_topics(topics, &options(patience)).await)
    }

    pub(crate) fn create(&self, topic: &str) -> Outcome<Creation> {
        interrupt::check()?;
        match block_on(self.try_create(topic, 3 * PATIENCE)) {
            Ok(()) => Ok(Creation::Created),
            Err(Code::TopicAlreadyExists) => Ok(Creation::Existed),
            Err(Code::UnsupportedFeature) => Ok(Creation::Unsupported),
            Err(code) => Err(refusal(&format!("create topic `{topic}`"), code)),
        }
    }

    pub(crate) fn delete(&self, topic: &str) -> Outcome {
        block_on(self.try_delete(&[topic], PATIENCE)).map_err(|code| refusal(&format!("delete topic `{topic}`"), code))
    }

    /// A group that never committed may be gone already, which is no failure.
    pub(crate) fn delete_group(&self, group: &str) -> Outcome {
        match first_error(block_on(self.client.delete_groups(&[group], &options(PATIENCE / 3)))) {
            Ok(()) | Err(Code::GroupIdNotFound) => Ok(()),
            Err(code) => Err(refusal(&format!("delete consumer group `{group}`"), code)),
        }
    }

    /// `None` if no broker answered.
    pub(super) fn topics_starting(&self, prefix: &str) -> Option<Vec<String>> {
        let metadata = self.metadata(None, PATIENCE / 2)?;
        let names = metadata.topics().iter().map(|topic| topic.name());
        Some(names.filter(|name| name.starts_with(prefix)).map(str::to_owned).collect())
    }
}
