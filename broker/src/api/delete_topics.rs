//! DeleteTopics.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use uuid::Uuid;

use super::{Broker, Call, Serve, limits, millis, text, verdict};
use crate::ids::TopicId;
use crate::metadata::controller::{Command, TopicRef};
use crate::metadata::{Image, Operation, Refusal, Topic};
use crate::security::{Permissions, Resource};

/// A name, or else an id.
type Wanted = (Option<TopicName>, Uuid);

fn find<'a>(image: &'a Image, (name, id): &Wanted) -> Option<&'a Topic> {
    name.as_ref().map_or_else(|| image.topic(TopicId(*id)), |name| image.topic_named(name)).map(AsRef::as_ref)
}

/// Whoever may not describe a topic does not learn whether it exists.
fn command(image: &Image, permissions: &Permissions<'_>, wanted: &Wanted) -> Result<Command, Refusal> {
    let (topic, has_all) = (find(image, wanted), permissions.allows(Operation::Delete, Resource::Cluster));
    let unknown = |error| Err(Refusal::new(error, "the topic does not exist"));
    match topic.map(|topic| topic.name.as_str()).or(wanted.0.as_ref().map(|name| name.as_str())) {
        _ if has_all => {}
        None => return unknown(ResponseError::UnknownTopicId),
        Some(name) => match permissions.check(Operation::Delete, Resource::Topic(name)) {
            Err(_) if topic.is_none() && permissions.allows(Operation::Describe, Resource::Topic(name)) => {
                return unknown(ResponseError::UnknownTopicOrPartition);
            }
            outcome => outcome?,
        },
    }
    let named = wanted.0.as_ref().map(|name| TopicRef::Name(name.to_string()));
    Ok(Command::DeleteTopic(named.unwrap_or(TopicRef::Id(TopicId(wanted.1)))))
}

impl Serve for DeleteTopicsRequest {
    const SERVED: RangeInclusive<i16> = 1..=6;
    const STARTS_AT_ONCE: bool = true;

    async fn serve(self, broker: &Broker, call: &Call) -> DeleteTopicsResponse {
        let mut wanted: Vec<Wanted> = self.topic_names.into_iter().map(|name| (Some(name), Uuid::nil())).collect();
        wanted.extend(self.topics.into_iter().map(|topic| (topic.name, topic.topic_id)));
        let (wanted, image, permissions) =
            (limits::once_each(wanted, Clone::clone), broker.replicas.image(), broker.permissions(call));
        let commands = wanted.iter().map(|(one, is_once)| match broker.config.delete_topics {
            true => is_once.clone().and_then(|()| command(&image, &permissions, one)),
            false => Err(Refusal::new(ResponseError::TopicDeletionDisabled, "delete.topic.enable is false")),
        });
        let outcomes = broker.change_each(Vec::from_iter(commands), millis(self.timeout_ms)).await;
        let results = wanted.into_iter().zip(outcomes).map(|((one, _), outcome)| {
            let deleted = find(&image, &one).filter(|_| outcome.is_ok());
            let ((name, id), (code, message)) =
                (deleted.map_or(one, |topic| (Some(TopicName(text(&topic.name))), topic.id.0)), verdict(outcome));
            DeletableTopicResult::default()
                .with_name(name)
                .with_topic_id(id)
                .with_error_code(code)
                .with_error_message(message)
        });
        DeleteTopicsResponse::default().with_responses(results.collect())
    }
}
