//! Looking at topics, and creating and deleting them.

mod requests;

use std::collections::BTreeMap;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use chronik_results::Workload;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication, TopicResult};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;

use super::errors::{self, code_of, refusal};
use super::settings::{Logged, admin_settings, client_config};
use crate::driver::{Access, PATIENCE, Shape, side_by_side};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use requests::AdminError;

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

    /// How many brokers lead its partitions.
    pub(crate) fn leader_count(&self) -> usize {
        self.leaders.len()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum TopicState {
    Missing,
    Leaderless,
    Ready(Shape),
}

#[derive(Debug)]
pub(crate) enum Creation {
    Created,
    Existed,
    /// The broker does not serve CreateTopics.
    Unsupported,
    Refused(Failure),
    /// No answer came, so the topic may exist.
    Unconfirmed(Failure),
}

impl Creation {
    fn of(topic: &str, answer: Result<(), AdminError>) -> Self {
        let Err(error) = answer else { return Self::Created };
        let remedy = errors::refusal("", error.code).remedy;
        let failure = Failure::could_not_run(format!("could not create topic `{topic}`: {error}"), remedy);
        match error.code {
            Code::TopicAlreadyExists => Self::Existed,
            Code::UnsupportedFeature => Self::Unsupported,
            Code::OperationTimedOut | Code::RequestTimedOut | Code::BrokerTransportFailure | Code::BadMessage => {
                Self::Unconfirmed(failure)
            }
            _ => Self::Refused(failure),
        }
    }
}

impl AdminError {
    pub(crate) fn is_denial(&self) -> bool {
        matches!(self.code, Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed)
    }
}

impl fmt::Display for AdminError {
    /// The error's name, and then the broker's words on one line.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, message) = (errors::name(self.code), self.message.replace(char::is_control, " "));
        match message.trim().trim_end_matches('.') {
            "" => write!(f, "{name}"),
            message => write!(f, "{name}: {message}"),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Admin {
    client: Arc<AdminClient<Logged>>,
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
        let client = Arc::new(config.create_with_context(Logged).map_err(errors::no_client)?);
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

    /// Each partition of the topics: its topic's place among them, its number and its leader.
    pub(crate) fn leaders(&self, topics: &[String], patience: Duration) -> Option<Vec<(usize, i32, i32)>> {
        let metadata = self.metadata(if let [topic] = topics { Some(topic) } else { None }, patience)?;
        let listed: BTreeMap<_, _> = metadata.topics().iter().map(|found| (found.name(), found)).collect();
        let mut leaders = Vec::new();
        for (place, topic) in topics.iter().enumerate() {
            let found = listed.get(topic.as_str()).filter(|found| found.error().is_none())?;
            leaders.extend(found.partitions().iter().map(|partition| (place, partition.id(), partition.leader())));
        }
        Some(leaders).filter(|leaders| !leaders.is_empty())
    }

    /// A signal ends the wait.
    pub(crate) fn topic_settings(
        &self,
        topic: &str,
        patience: Duration,
    ) -> Result<BTreeMap<String, String>, AdminError> {
        requests::describe_configs(self.client.inner(), topic, patience, interrupt::has_come)
    }

    /// Asks about all of `topics` at once. `None` if no broker answered.
    pub(crate) fn look_at(&self, topics: &[String]) -> Outcome<Option<Vec<TopicState>>> {
        let (admin, topics) = (self.clone(), topics.to_vec());
        let states = interrupt::abandon_on_signal(move || side_by_side(topics.iter(), |topic| admin.state_of(topic)))?;
        Ok(states?.into_iter().collect())
    }

    fn state_of(&self, topic: &str) -> Outcome<Option<TopicState>> {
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

    /// `default` stands for a count that was not given.
    fn new_topic<'a>(&'a self, topic: &'a str, default: i32) -> NewTopic<'a> {
        let replication = TopicReplication::Fixed(self.replication.map_or(default, i32::from));
        let new = NewTopic::new(topic, self.partitions.map_or(default, |count| count as i32), replication);
        self.topic_config.iter().fold(new, |new, (name, value)| new.set(name, value))
    }

    pub(super) async fn try_create(&self, topic: &str, patience: Duration) -> Result<(), Code> {
        let create = async |default: i32| {
            first_error(self.client.create_topics([&self.new_topic(topic, default)], &options(patience)).await)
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

    /// One request for all of `topics`, and what became of each. After a signal, the answer gets `grace`.
    pub(crate) fn create(&self, topics: &[String], grace: Duration) -> Vec<Creation> {
        let mut signalled_at = None;
        let mut gives_up = || interrupt::has_come() && signalled_at.get_or_insert_with(Instant::now).elapsed() >= grace;
        let mut create = |default: i32| {
            let wanted: Vec<_> = topics.iter().map(|topic| self.new_topic(topic, default)).collect();
            requests::create_topics(self.client.inner(), &wanted, 3 * PATIENCE, &mut gives_up)
        };
        // As in `try_create`.
        let answers = match create(-1) {
            Err(AdminError { code: Code::UnsupportedFeature, .. }) => create(1),
            answers => answers,
        };
        let answer = |topic: &String| match &answers {
            Ok(answers) => answers.get(topic).cloned().unwrap_or_else(|| Err(Code::BadMessage.into())),
            Err(error) => Err(error.clone()),
        };
        topics.iter().map(|topic| Creation::of(topic, answer(topic))).collect()
    }

    /// One request for all of `topics`. Gives those that the cluster did not delete.
    pub(crate) fn delete(&self, topics: &[String]) -> Result<Vec<(String, AdminError)>, AdminError> {
        let topics: Vec<_> = topics.iter().map(String::as_str).collect();
        let results = block_on(self.client.delete_topics(&topics, &options(PATIENCE)));
        let refused = results.map_err(|error| code_of(&error))?.into_iter().filter_map(Result::err);
        let left = refused.filter(|(_, code)| *code != Code::UnknownTopicOrPartition);
        Ok(left.map(|(topic, code)| (topic, code.into())).collect())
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
