//! FindCoordinator. The first one of each kind creates that coordinator's topic.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::{Broker, Call, Serve, text};
use crate::metadata::{OFFSETS_TOPIC, Operation, TRANSACTIONS_TOPIC};
use crate::replica::partition_for;
use crate::security::Resource;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

impl Serve for FindCoordinatorRequest {
    const SERVED: RangeInclusive<i16> = 0..=3;

    async fn serve(self, broker: &Broker, call: &Call) -> FindCoordinatorResponse {
        let nobody = FindCoordinatorResponse::default().with_node_id(BrokerId(-1)).with_port(-1);
        let admitted = match self.key_type {
            GROUP => Ok((OFFSETS_TOPIC, Resource::Group(&self.key))),
            TRANSACTION => Ok((TRANSACTIONS_TOPIC, Resource::TransactionalId(&self.key))),
            _ => Err(ResponseError::InvalidRequest),
        };
        let permissions = broker.permissions(call);
        let topic = match admitted.and_then(|(topic, key)| permissions.check(Operation::Describe, key).map(|()| topic))
        {
            Ok(topic) => topic,
            Err(error) => return nobody.with_error_code(error.code()).with_error_message(Some(text(error))),
        };
        broker.make_sure_of(topic).await;
        let image = broker.replicas.image();
        let coordinator = partition_for(&image, topic, &self.key).and_then(|(_, state)| {
            Some((state.leader?, image.node(state.leader?)?.address_on(&call.caller.listener.name)?))
        });
        match coordinator {
            Some((id, address)) => {
                nobody.with_node_id(BrokerId(id.0)).with_host(text(&address.host)).with_port(address.port.into())
            }
            None => nobody.with_error_code(ResponseError::CoordinatorNotAvailable.code()),
        }
    }
}
