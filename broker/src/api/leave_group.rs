//! LeaveGroup. From version 3, it names several members, each by its id or its instance.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::{Broker, Call, Serve, code};
use crate::group::MemberIdentity;

impl Serve for LeaveGroupRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;

    async fn serve(self, broker: &Broker, call: &Call) -> LeaveGroupResponse {
        let leave = |member_id: &str, instance_id: Option<&str>| broker.groups.leave(&self.group_id, MemberIdentity { member_id, instance_id, generation: -1 });
        if call.version < 3 {
            return LeaveGroupResponse::default().with_error_code(code(&leave(&self.member_id, None)));
        }
        let mut response = LeaveGroupResponse::default();
        for member in &self.members {
            match leave(&member.member_id, member.group_instance_id.as_deref()) {
                outcome @ (Ok(()) | Err(ResponseError::UnknownMemberId | ResponseError::FencedInstanceId)) => {
                    let answer = MemberResponse::default().with_member_id(member.member_id.clone()).with_error_code(code(&outcome));
                    response.members.push(answer.with_group_instance_id(member.group_instance_id.clone()));
                }
                Err(error) => return LeaveGroupResponse::default().with_error_code(error.code()),
            }
        }
        response
    }
}
