//! DeleteGroups.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::limits;
use super::{Broker, Call, Serve, code};
use crate::metadata::Operation;
use crate::security::Resource;
use futures_util::{StreamExt, stream};

/// Their deletions share a flush.
const GROUPS_AT_ONCE: usize = 256;

impl Serve for DeleteGroupsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn serve(mut self, broker: &Broker, call: &Call) -> DeleteGroupsResponse {
        limits::drop_repeats(&mut self.groups_names, Clone::clone);
        let permissions = &broker.permissions(call);
        let results = stream::iter(self.groups_names).map(|group_id| async move {
            let outcome = match permissions.check(Operation::Delete, Resource::Group(&group_id)) {
                Ok(()) => broker.groups.delete(&group_id).await,
                denied => denied,
            };
            DeletableGroupResult::default().with_group_id(group_id).with_error_code(code(&outcome))
        });
        let results = results.buffered(GROUPS_AT_ONCE).collect().await;
        DeleteGroupsResponse::default().with_results(results)
    }
}
