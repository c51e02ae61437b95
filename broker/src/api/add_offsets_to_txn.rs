//! AddOffsetsToTxn: adds the group's partition of the offsets topic to a transaction.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::{Broker, Call, Serve, code, fenced_as_of};
use crate::metadata::{OFFSETS_TOPIC, Operation};
use crate::security::Resource;
use crate::transaction::{ProducerEpoch, Request};

impl Serve for AddOffsetsToTxnRequest {
    const SERVED: RangeInclusive<i16> = 0..=3;

    async fn serve(self, broker: &Broker, call: &Call) -> AddOffsetsToTxnResponse {
        let add = async {
            let permissions = broker.permissions(call);
            permissions.check(Operation::Write, Resource::TransactionalId(&self.transactional_id))?;
            permissions.check(Operation::Read, Resource::Group(&self.group_id))?;
            broker.make_sure_of(OFFSETS_TOPIC).await;
            let shard = broker.groups.shard_of(&self.group_id).map_err(|_| ResponseError::CoordinatorNotAvailable)?;
            let producer = ProducerEpoch { id: self.producer_id.0, epoch: self.producer_epoch };
            broker.transactions.serve(&self.transactional_id, &Request::Add { producer, partitions: vec![shard] }).await
        };
        AddOffsetsToTxnResponse::default()
            .with_error_code(code(&add.await.map_err(|error| fenced_as_of(2, call, error))))
    }
}
