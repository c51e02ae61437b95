//! The topics of `metadata` mode: created and deleted by librdkafka, and none left behind.

use std::thread;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication, TopicResult};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};

use super::errors::{self, code_of, refusal};
use super::settings::{Logged, admin_settings, client_config};
use super::token_feed::WithTokens;
use crate::driver::{Admin, Churn, ClientError, Creation, TIMEOUT};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::load::RunId;
use crate::plan::{Plan, Topics};

const SWEEP_TOPICS: usize = 100;
/// After a signal, how long the first creation may take, so that its topic is deleted again.
const SIGNAL_GRACE: Duration = Duration::from_secs(2);
/// A broker may list a new topic a moment after the controller has created it.
const LISTING_LAG: Duration = Duration::from_millis(200);

pub(crate) struct TopicChurn<'a> {
    admin: &'a Admin<'a>,
    /// For the operations that are timed.
    client: WithTokens<AdminClient<Logged>>,
    topics: &'a Topics,
    prefix: String,
}

fn options(timeout: Duration) -> AdminOptions {
    AdminOptions::new().request_timeout(Some(timeout)).operation_timeout(Some(timeout))
}

fn first_error(results: KafkaResult<Vec<TopicResult>>) -> Result<(), Code> {
    let results = results.map_err(|error| code_of(&error))?;
    results.into_iter().try_for_each(|result| result.map(drop).map_err(|(_, code)| code))
}

impl<'a> TopicChurn<'a> {
    /// Proves one create and one delete, so that a run cannot fill a cluster that it cannot empty.
    pub(crate) fn prove(admin: &'a Admin<'a>, plan: &'a Plan, run: RunId) -> Outcome<Self> {
        let client = client_config(admin.control, &admin_settings(plan))
            .create_with_context(Logged)
            .map_err(errors::no_client)?;
        let client = WithTokens::new(admin.control, client, AdminClient::inner);
        let churn = Self { admin, client, topics: &plan.topics, prefix: format!("{}-{run}-", plan.topics.name) };
        let first = format!("{}0", churn.prefix);
        interrupt::check()?;
        match admin.create(std::slice::from_ref(&first), SIGNAL_GRACE).remove(0) {
            Creation::Created | Creation::Existed => {}
            Creation::Unsupported => return Err(refusal(&format!("create topic `{first}`"), Code::UnsupportedFeature)),
            Creation::Refused(failure) => return Err(failure),
            Creation::Unconfirmed(failure) => {
                let remedy = format!("Topic `{first}` may have been created. Delete it once the cluster answers.");
                return Err(Failure { remedy, ..interrupt::check().err().unwrap_or(failure) });
            }
        }
        pollster::block_on(churn.delete(&first, TIMEOUT)).map_err(|error| {
            let failure = error.refusal(&format!("delete topic `{first}`"));
            Failure { cause: format!("{}, so it is still there", failure.cause), ..failure }
        })?;
        Ok(churn)
    }
}

impl Churn for TopicChurn<'_> {
    fn noun(&self) -> &'static str {
        "topic"
    }

    fn prefix(&self) -> &str {
        &self.prefix
    }

    async fn create(&self, topic: &str, timeout: Duration) -> Result<(), ClientError> {
        // `default` stands for a count that was not given.
        let create = async |default: i32| {
            let replication = TopicReplication::Fixed(self.topics.replication_factor.map_or(default, i32::from));
            let new = NewTopic::new(topic, self.topics.partitions.map_or(default, |count| count as i32), replication);
            let new = self.topics.config.iter().fold(new, |new, (name, value)| new.set(name, value));
            first_error(self.client.create_topics([&new], &options(timeout)).await)
        };
        // Before CreateTopics v4, a request cannot leave the shape to the cluster. Kafka's default is 1.
        let outcome = match create(-1).await {
            Err(Code::UnsupportedFeature) => create(1).await,
            outcome => outcome,
        };
        outcome.map_err(errors::client_error)
    }

    async fn delete(&self, topic: &str, timeout: Duration) -> Result<(), ClientError> {
        first_error(self.client.delete_topics(&[topic], &options(timeout)).await).map_err(errors::client_error)
    }

    /// It gives up once 10 s pass without progress.
    fn sweep(&self) -> Result<(), String> {
        let (mut progress, mut fewest) = (Instant::now(), usize::MAX);
        while progress.elapsed() < TIMEOUT {
            thread::sleep(LISTING_LAG);
            let Some(left) = self.admin.topics_starting(&self.prefix) else { continue };
            if left.is_empty() {
                return Ok(());
            }
            for topics in left.chunks(SWEEP_TOPICS) {
                if self.admin.delete(topics).is_err() {
                    break;
                }
            }
            if left.len() < fewest {
                (progress, fewest) = (Instant::now(), left.len());
            }
        }
        Err(format!(
            "Topics whose names start with `{}` may be left. Delete them once the cluster lets you.",
            self.prefix
        ))
    }
}
