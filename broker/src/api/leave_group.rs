//! LeaveGroup.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::{Broker, Serve, code};

impl Serve for LeaveGroupRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn serve(self, broker: &Broker, _: i16) -> LeaveGroupResponse {
        LeaveGroupResponse::default().with_error_code(code(&broker.groups.leave(&self.group_id, &self.member_id)))
    }
}
