//! LeaveGroup. From version 3, it names several members, each by its id or its instance.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::limits;
use super::{Broker, Call, Serve, code};
use crate::group::MemberIdentity;
use crate::metadata::Operation;
use crate::security::Resource;

impl Serve for LeaveGroupRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;

    async fn serve(self, broker: &Broker, call: &Call) -> LeaveGroupResponse {
        let named = self.members.iter().map(|member| (member.member_id.as_str(), member.group_instance_id.as_deref()));
        let named = named.chain((call.version < 3).then_some((self.member_id.as_str(), None)));
        let all: Vec<_> =
            named.map(|(member_id, instance_id)| MemberIdentity { member_id, instance_id, generation: -1 }).collect();
        let admitted = broker.permissions(call).check(Operation::Read, Resource::Group(&self.group_id));
        let admitted =
            admitted.and(if all.len() > limits::CHANGES { Err(ResponseError::InvalidRequest) } else { Ok(()) });
        match admitted.and_then(|()| broker.groups.leave(&self.group_id, &all)) {
            Err(error) => LeaveGroupResponse::default().with_error_code(error.code()),
            Ok(outcomes) if call.version < 3 => LeaveGroupResponse::default().with_error_code(code(&outcomes[0])),
            Ok(outcomes) => {
                let members = self.members.into_iter().zip(outcomes).map(|(member, outcome)| {
                    let answer =
                        MemberResponse::default().with_member_id(member.member_id).with_error_code(code(&outcome));
                    answer.with_group_instance_id(member.group_instance_id)
                });
                LeaveGroupResponse::default().with_members(members.collect())
            }
        }
    }
}
