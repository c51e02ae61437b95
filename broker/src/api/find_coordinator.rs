//! FindCoordinator. The first one creates the offsets topic.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::{Broker, Call, Serve, text};
use crate::group;
use crate::metadata::OFFSETS_TOPIC;
use crate::metadata::Operation;
use crate::security::Resource;

const GROUP: i8 = 0;

impl Serve for FindCoordinatorRequest {
    const SERVED: RangeInclusive<i16> = 0..=3;

    async fn serve(self, broker: &Broker, call: &Call) -> FindCoordinatorResponse {
        let nobody = FindCoordinatorResponse::default().with_node_id(BrokerId(-1)).with_port(-1);
        if self.key_type != GROUP {
            // Clients give up at this error, where they would retry most others.
            let message = Some("this broker has no transactions".into());
            return nobody
                .with_error_code(ResponseError::TransactionalIdAuthorizationFailed.code())
                .with_error_message(message);
        }
        if let Err(error) = broker.permissions(call).check(Operation::Describe, Resource::Group(&self.key)) {
            return nobody.with_error_code(error.code()).with_error_message(Some(text(error)));
        }
        if broker.replicas.image().topic_named(OFFSETS_TOPIC).is_none()
            && let Some(Err(refusal)) = broker.create_by_default(&[OFFSETS_TOPIC]).await.pop()
        {
            tracing::warn!("cannot create {OFFSETS_TOPIC}: {refusal}");
        }
        let image = broker.replicas.image();
        let coordinator = image.topic_named(OFFSETS_TOPIC).and_then(|topic| {
            let leader = topic.partitions[group::partition_of(&self.key, topic.partitions.len())].leader?;
            Some((leader, image.node(leader)?.address_on(&call.caller.listener.name)?))
        });
        match coordinator {
            Some((id, address)) => {
                nobody.with_node_id(BrokerId(id.0)).with_host(text(&address.host)).with_port(address.port.into())
            }
            None => nobody.with_error_code(ResponseError::CoordinatorNotAvailable.code()),
        }
    }
}
