//! UnregisterBroker.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::broker::CONTROLLER_TIMEOUT;
use super::{Broker, Call, Serve, verdict};
use crate::ids::NodeId;
use crate::metadata::controller::Command;

impl Serve for UnregisterBrokerRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    async fn serve(self, broker: &Broker, _: &Call) -> UnregisterBrokerResponse {
        let command = Command::UnregisterBroker(NodeId(self.broker_id.0));
        let (code, message) = verdict(broker.change(command, CONTROLLER_TIMEOUT).await);
        UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
    }
}
