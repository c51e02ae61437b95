//! Heartbeat, of a group's member.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::{Broker, Call, Serve, code};
use crate::group::MemberIdentity;

impl Serve for HeartbeatRequest {
    const SERVED: RangeInclusive<i16> = 0..=4;

    async fn serve(self, broker: &Broker, _: &Call) -> HeartbeatResponse {
        let who = MemberIdentity { member_id: &self.member_id, instance_id: self.group_instance_id.as_deref(), generation: self.generation_id };
        let outcome = broker.groups.heartbeat(&self.group_id, who);
        HeartbeatResponse::default().with_error_code(code(&outcome))
    }
}
