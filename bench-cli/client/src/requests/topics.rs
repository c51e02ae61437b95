//! Creating and deleting topics.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest};

use super::topic_name;
use crate::{Client, Error, checked};

/// What became of each topic, by name.
type Answers = BTreeMap<String, Result<(), Error>>;

/// Topics of one shape. A count that is not given is the cluster's default.
#[derive(Debug, Clone, Default)]
pub struct NewTopics {
    pub names: Vec<String>,
    pub partitions: Option<u32>,
    pub replication: Option<u16>,
    pub settings: BTreeMap<String, String>,
}

impl NewTopics {
    /// `default` stands for a count that was not given.
    fn request(&self, default: i16, timeout: Duration) -> CreateTopicsRequest {
        let setting = |(name, value): (&String, &String)| {
            CreatableTopicConfig::default().with_name(name.clone().into()).with_value(Some(value.clone().into()))
        };
        let topic = |name: &String| {
            CreatableTopic::default()
                .with_name(topic_name(name))
                .with_num_partitions(self.partitions.map_or(default.into(), |count| count as i32))
                .with_replication_factor(self.replication.map_or(default, |count| count as i16))
                .with_configs(self.settings.iter().map(setting).collect())
        };
        let request = CreateTopicsRequest::default().with_topics(self.names.iter().map(topic).collect());
        request.with_timeout_ms(timeout.as_millis() as i32)
    }
}

impl Client {
    /// With ZooKeeper, only the controller takes these requests. With KRaft, it is any broker.
    async fn controller(&self) -> Result<String, Error> {
        let mut metadata = self.metadata(Some(&[])).await?;
        let named = metadata.brokers.remove(&metadata.controller);
        named.or(metadata.brokers.into_values().next()).ok_or(ResponseError::NotController.into())
    }

    /// One request, which is sent at most once. The cluster may work on it for `timeout`.
    pub async fn create_topics(&self, topics: &NewTopics, timeout: Duration) -> Result<Answers, Error> {
        let controller = self.controller().await.map_err(Error::unsent)?;
        let response = match self.call_once(&controller, &topics.request(-1, timeout), 4..=7).await {
            // Before version 4, a request cannot leave the shape to the cluster. Kafka's default is 1.
            Err(Error::Unsupported(_)) => self.call_once(&controller, &topics.request(1, timeout), 2..=3).await?,
            response => response?,
        };
        let answers = response.topics.iter();
        Ok(answers.map(|one| (one.name.to_string(), checked(one.error_code, one.error_message.as_ref()))).collect())
    }

    pub async fn delete_topics(&self, topics: &[String], timeout: Duration) -> Result<Answers, Error> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(topics.iter().map(|name| topic_name(name)).collect())
            .with_timeout_ms(timeout.as_millis() as i32);
        let response = self.call(&self.controller().await?, &request, 1..=5).await?;
        let answers = response.responses.iter().filter_map(|one| {
            Some((one.name.as_ref()?.to_string(), checked(one.error_code, one.error_message.as_ref())))
        });
        Ok(answers.collect())
    }
}
