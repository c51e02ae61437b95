//! DescribeGroups.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::limits::{self, Allowance};
use super::{Broker, Call, Serve, text};
use crate::group::{Described, GroupDescription};
use crate::metadata::Operation;
use crate::metadata::{Image, Refusal};
use crate::security::Resource;

/// As in Kafka, a group of KIP-848 is not there for this request.
fn fit(group: Option<Described>, allowance: &mut Allowance) -> Result<Option<GroupDescription>, Refusal> {
    let Some(Described::Classic(group)) = group else { return Ok(None) };
    let members = &group.members;
    let text_bytes = members.iter().map(|(join, _, assignment)| join.size_bytes() + assignment.len()).sum();
    allowance.take_entries(members.len(), text_bytes).map(|()| Some(group))
}

impl Serve for DescribeGroupsRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;

    fn is_heavy(&self, _: &Image) -> bool {
        true
    }

    async fn serve(mut self, broker: &Broker, call: &Call) -> DescribeGroupsResponse {
        limits::drop_repeats(&mut self.groups, Clone::clone);
        let (permissions, mut allowance) = (broker.permissions(call), Allowance::for_answer());
        let groups = self.groups.into_iter().map(|id| {
            let admitted = permissions.check(Operation::Describe, Resource::Group(&id));
            let described = match admitted
                .and_then(|()| broker.groups.describe(&id))
                .map_err(Refusal::from)
                .and_then(|group| fit(group, &mut allowance))
            {
                Err(refusal) => return DescribedGroup::default().with_error_code(refusal.code).with_group_id(id),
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
                    let described = DescribedGroup::default()
                        .with_group_state(group.state.as_str().into())
                        .with_members(members.collect());
                    described.with_protocol_type(text(group.protocol_type)).with_protocol_data(text(group.protocol))
                }
            };
            let operations = permissions.as_bits(Resource::Group(&id), self.include_authorized_operations);
            described.with_authorized_operations(operations).with_group_id(id)
        });
        DescribeGroupsResponse::default().with_groups(groups.collect())
    }
}
