//! DeleteTopics.

use std::ops::RangeInclusive;

use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use uuid::Uuid;

use super::broker::CHANGES_AT_ONCE;
use super::{Broker, Call, Serve, millis, text};
use crate::ids::TopicId;
use crate::metadata::Refusal;
use crate::metadata::controller::{Command, TopicRef};

impl Serve for DeleteTopicsRequest {
    const SERVED: RangeInclusive<i16> = 1..=6;
    const STARTS_AT_ONCE: bool = true;

    async fn serve(self, broker: &Broker, _: &Call) -> DeleteTopicsResponse {
        let limit = millis(self.timeout_ms);
        let mut wanted: Vec<_> = self.topic_names.into_iter().map(|name| (Some(name), Uuid::nil())).collect();
        wanted.extend(self.topics.into_iter().map(|topic| (topic.name, topic.topic_id)));
        let results = stream::iter(wanted).map(|(name, id)| async move {
            let topic = name.as_ref().map_or(TopicRef::Id(TopicId(id)), |name| TopicRef::Name(name.to_string()));
            let outcome = match broker.config.delete_topics {
                true => broker.change(Command::DeleteTopic(topic), limit).await,
                false => Err(Refusal::new(ResponseError::TopicDeletionDisabled, "delete.topic.enable is false")),
            };
            let result = DeletableTopicResult::default().with_name(name).with_topic_id(id);
            match outcome {
                Ok(()) => result,
                Err(refusal) => result.with_error_code(refusal.code).with_error_message(Some(text(refusal))),
            }
        });
        DeleteTopicsResponse::default().with_responses(results.buffered(CHANGES_AT_ONCE).collect().await)
    }
}
