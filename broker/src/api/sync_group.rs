//! SyncGroup.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::limits::MANY_FIELDS;
use super::{Broker, Call, Serve};
use crate::group::{GroupResponse, MemberIdentity};
use crate::metadata::Operation;
use crate::security::Resource;
use bytes::Bytes;

impl Serve for SyncGroupRequest {
    const SERVED: RangeInclusive<i16> = 0..=4;
    const MAX_FIELDS: usize = MANY_FIELDS;

    async fn serve(self, broker: &Broker, call: &Call) -> SyncGroupResponse {
        if let Err(error) = broker.permissions(call).check(Operation::Read, Resource::Group(&self.group_id)) {
            return SyncGroupResponse::default().with_error_code(error.code());
        }
        // Copies, which do not keep the whole request in memory.
        let assignments = self
            .assignments
            .into_iter()
            .map(|given| (given.member_id.to_string(), Bytes::copy_from_slice(&given.assignment)))
            .collect();
        let who = MemberIdentity {
            member_id: &self.member_id,
            instance_id: self.group_instance_id.as_deref(),
            generation: self.generation_id,
        };
        match broker.groups.sync(&self.group_id, who, assignments).await {
            Ok(GroupResponse::Assigned(assignment)) => SyncGroupResponse::default().with_assignment(assignment),
            other => SyncGroupResponse::default()
                .with_error_code(other.err().unwrap_or(ResponseError::RebalanceInProgress).code()),
        }
    }
}
