//! UnregisterBroker.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::broker::CONTROLLER_TIMEOUT;
use super::{Broker, Call, Serve, verdict};
use crate::ids::NodeId;
use crate::metadata::Operation;
use crate::metadata::controller::Command;

impl Serve for UnregisterBrokerRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    async fn serve(self, broker: &Broker, call: &Call) -> UnregisterBrokerResponse {
        let unregister = async {
            broker.check_cluster(call, Operation::Alter)?;
            broker.change(Command::UnregisterBroker(NodeId(self.broker_id.0)), CONTROLLER_TIMEOUT).await
        };
        let (code, message) = verdict(unregister.await);
        UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
    }
}
