//! InitProducerId, for idempotent producers.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use super::{Broker, Call, Serve};
use crate::metadata::Image;
use crate::metadata::Operation;
use crate::security::Resource;

/// Whether a principal may write any topic takes a look at each ACL.
const MANY_ACLS: usize = 1000;

impl Serve for InitProducerIdRequest {
    const SERVED: RangeInclusive<i16> = 0..=4;

    fn is_heavy(&self, image: &Image) -> bool {
        image.acls.len() > MANY_ACLS
    }

    async fn serve(self, broker: &Broker, call: &Call) -> InitProducerIdResponse {
        let permissions = broker.permissions(call);
        let admitted = match permissions.check(Operation::IdempotentWrite, Resource::Cluster) {
            _ if self.transactional_id.is_some() => Err(ResponseError::TransactionalIdAuthorizationFailed),
            Err(_) if permissions.allows_on_some_topic(Operation::Write) => Ok(()),
            outcome => outcome,
        };
        if let Err(error) = admitted {
            return InitProducerIdResponse::default().with_error_code(error.code()).with_producer_epoch(-1);
        }
        // No two starts of any nodes have the same epoch, so an id needs no word from the controller.
        let id =
            (broker.broker_epoch.0 << u32::BITS) | u64::from(broker.producers_started.fetch_add(1, Ordering::Relaxed));
        InitProducerIdResponse::default().with_producer_id(ProducerId(id as i64 & i64::MAX))
    }
}
