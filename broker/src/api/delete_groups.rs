//! DeleteGroups.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::{Broker, Call, Serve, code};

impl Serve for DeleteGroupsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn serve(self, broker: &Broker, _: &Call) -> DeleteGroupsResponse {
        let mut results = Vec::new();
        for group_id in self.groups_names {
            let outcome = broker.groups.delete(&group_id).await;
            results.push(DeletableGroupResult::default().with_group_id(group_id).with_error_code(code(&outcome)));
        }
        DeleteGroupsResponse::default().with_results(results)
    }
}
