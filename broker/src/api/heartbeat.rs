//! Heartbeat, of a group's member.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::{Broker, Serve, code};

impl Serve for HeartbeatRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn serve(self, broker: &Broker, _: i16) -> HeartbeatResponse {
        let outcome = broker.groups.heartbeat(&self.group_id, &self.member_id, self.generation_id);
        HeartbeatResponse::default().with_error_code(code(&outcome))
    }
}
