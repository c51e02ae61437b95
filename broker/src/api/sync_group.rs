//! SyncGroup.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{Broker, Serve};
use crate::group::Answer;

impl Serve for SyncGroupRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn serve(self, broker: &Broker, _: i16) -> SyncGroupResponse {
        let assignments = self.assignments.into_iter().map(|given| (given.member_id.to_string(), given.assignment)).collect();
        match broker.groups.sync(&self.group_id, &self.member_id, self.generation_id, assignments).await {
            Ok(Answer::Assigned(assignment)) => SyncGroupResponse::default().with_assignment(assignment),
            other => SyncGroupResponse::default().with_error_code(other.err().unwrap_or(ResponseError::RebalanceInProgress).code()),
        }
    }
}
