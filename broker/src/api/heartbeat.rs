//! Heartbeat, of a group's member.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::{Broker, Call, Serve, code};
use crate::group::MemberIdentity;
use crate::metadata::Operation;
use crate::security::Resource;

impl Serve for HeartbeatRequest {
    const SERVED: RangeInclusive<i16> = 0..=4;

    async fn serve(self, broker: &Broker, call: &Call) -> HeartbeatResponse {
        let who = MemberIdentity {
            member_id: &self.member_id,
            instance_id: self.group_instance_id.as_deref(),
            generation: self.generation_id,
        };
        let admitted = broker.permissions(call).check(Operation::Read, Resource::Group(&self.group_id));
        let outcome = admitted.and_then(|()| broker.groups.heartbeat(&self.group_id, who));
        HeartbeatResponse::default().with_error_code(code(&outcome))
    }
}
