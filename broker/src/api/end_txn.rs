//! EndTxn. As in Kafka, it is answered once the outcome is durable, and the markers follow.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::{Broker, Call, Serve, code, fenced_as_of};
use crate::metadata::Operation;
use crate::security::Resource;
use crate::transaction::{ProducerEpoch, Request};

impl Serve for EndTxnRequest {
    const SERVED: RangeInclusive<i16> = 0..=3;

    async fn serve(self, broker: &Broker, call: &Call) -> EndTxnResponse {
        let end = async {
            broker.permissions(call).check(Operation::Write, Resource::TransactionalId(&self.transactional_id))?;
            let producer = ProducerEpoch { id: self.producer_id.0, epoch: self.producer_epoch };
            broker
                .transactions
                .serve(&self.transactional_id, &Request::End { producer, is_commit: self.committed })
                .await
        };
        EndTxnResponse::default().with_error_code(code(&end.await.map_err(|error| fenced_as_of(2, call, error))))
    }
}
