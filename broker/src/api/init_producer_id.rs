//! InitProducerId, for idempotent and transactional producers.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use super::limits::TEXT_BYTES;
use super::{Broker, Call, Serve, code, fenced_as_of, millis};
use crate::metadata::{Image, Operation};
use crate::security::Resource;
use crate::transaction::{ProducerEpoch, Request};

/// Whether a principal may write any topic takes a look at each ACL.
const MANY_ACLS: usize = 1000;

impl Serve for InitProducerIdRequest {
    const SERVED: RangeInclusive<i16> = 0..=4;

    fn is_heavy(&self, image: &Image) -> bool {
        image.acls.len() > MANY_ACLS
    }

    async fn serve(self, broker: &Broker, call: &Call) -> InitProducerIdResponse {
        let outcome = match &self.transactional_id {
            Some(id) => transactional(&self, id, broker, call).await.map_err(|error| fenced_as_of(4, call, error)),
            None => idempotent(broker, call),
        };
        let producer = outcome.unwrap_or(ProducerEpoch { id: -1, epoch: -1 });
        let response = InitProducerIdResponse::default().with_error_code(code(&outcome));
        response.with_producer_id(ProducerId(producer.id)).with_producer_epoch(producer.epoch)
    }
}

/// No two starts of any nodes have the same epoch, so an id needs no word from the controller.
fn unused_id(broker: &Broker) -> i64 {
    let number = broker.producers_started.fetch_add(1, Ordering::Relaxed);
    ((broker.broker_epoch.0 << u32::BITS) | u64::from(number)) as i64 & i64::MAX
}

fn idempotent(broker: &Broker, call: &Call) -> Result<ProducerEpoch, ResponseError> {
    let permissions = broker.permissions(call);
    match permissions.check(Operation::IdempotentWrite, Resource::Cluster) {
        Err(error) if !permissions.allows_on_some_topic(Operation::Write) => Err(error),
        _ => Ok(ProducerEpoch { id: unused_id(broker), epoch: 0 }),
    }
}

async fn transactional(
    request: &InitProducerIdRequest,
    id: &str,
    broker: &Broker,
    call: &Call,
) -> Result<ProducerEpoch, ResponseError> {
    broker.permissions(call).check(Operation::Write, Resource::TransactionalId(id))?;
    let (current, timeout_ms) =
        (ProducerEpoch { id: request.producer_id.0, epoch: request.producer_epoch }, request.transaction_timeout_ms);
    if id.is_empty() || id.len() > TEXT_BYTES || (current.id < 0) != (current.epoch < 0) {
        return Err(ResponseError::InvalidRequest);
    } else if timeout_ms <= 0 || millis(timeout_ms) > broker.config.transaction_max_timeout {
        return Err(ResponseError::InvalidTransactionTimeout);
    }
    let current = Some(current).filter(|current| current.id >= 0);
    broker.transactions.serve(id, &Request::Init { timeout_ms, current, unused_id: unused_id(broker) }).await
}
