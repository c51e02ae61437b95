//! SyncGroup.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{Broker, Call, Serve};
use crate::group::{GroupResponse, MemberIdentity};

impl Serve for SyncGroupRequest {
    const SERVED: RangeInclusive<i16> = 0..=4;

    async fn serve(self, broker: &Broker, _: &Call) -> SyncGroupResponse {
        let assignments = self.assignments.into_iter().map(|given| (given.member_id.to_string(), given.assignment)).collect();
        let who = MemberIdentity { member_id: &self.member_id, instance_id: self.group_instance_id.as_deref(), generation: self.generation_id };
        match broker.groups.sync(&self.group_id, who, assignments).await {
            Ok(GroupResponse::Assigned(assignment)) => SyncGroupResponse::default().with_assignment(assignment),
            other => SyncGroupResponse::default().with_error_code(other.err().unwrap_or(ResponseError::RebalanceInProgress).code()),
        }
    }
}
