//! DescribeGroups.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::{Broker, Call, Serve, text};

impl Serve for DescribeGroupsRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;

    async fn serve(self, broker: &Broker, _: &Call) -> DescribeGroupsResponse {
        let groups = self.groups.into_iter().map(|id| {
            let described = match broker.groups.describe(&id) {
                Err(error) => DescribedGroup::default().with_error_code(error.code()),
                Ok(None) => DescribedGroup::default().with_group_state("Dead".into()),
                Ok(Some(group)) => {
                    let members = group.members.into_iter().map(|(join, metadata, assignment)| {
                        DescribedGroupMember::default()
                            .with_member_id(text(join.member_id))
                            .with_group_instance_id(join.instance_id.map(text))
                            .with_client_id(text(join.client_id))
                            .with_client_host(text(join.client_host))
                            .with_member_metadata(metadata)
                            .with_member_assignment(assignment)
                    });
                    let described = DescribedGroup::default().with_group_state(group.state.as_str().into()).with_members(members.collect());
                    described.with_protocol_type(text(group.protocol_type)).with_protocol_data(text(group.protocol))
                }
            };
            described.with_group_id(id)
        });
        DescribeGroupsResponse::default().with_groups(groups.collect())
    }
}
