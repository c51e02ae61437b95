//! InitProducerId, for idempotent producers.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use super::{Broker, Call, Serve};

impl Serve for InitProducerIdRequest {
    const SERVED: RangeInclusive<i16> = 0..=4;

    async fn serve(self, broker: &Broker, _: &Call) -> InitProducerIdResponse {
        if self.transactional_id.is_some() {
            let error = ResponseError::TransactionalIdAuthorizationFailed;
            return InitProducerIdResponse::default().with_error_code(error.code()).with_producer_epoch(-1);
        }
        // No two starts of any nodes have the same epoch, so an id needs no word from the controller.
        let id = (broker.broker_epoch.0 << u32::BITS) | u64::from(broker.producers_started.fetch_add(1, Ordering::Relaxed));
        InitProducerIdResponse::default().with_producer_id(ProducerId(id as i64 & i64::MAX))
    }
}
