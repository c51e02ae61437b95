//! ListGroups: those that this node coordinates.

use std::ops::RangeInclusive;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Broker, Call, Serve, code, text};
use crate::metadata::Image;
use crate::metadata::Operation;
use crate::security::Resource;
use std::collections::HashSet;

impl Serve for ListGroupsRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;

    fn is_heavy(&self, _: &Image) -> bool {
        true
    }

    async fn serve(self, broker: &Broker, call: &Call) -> ListGroupsResponse {
        let lowered =
            |filter: &[StrBytes]| HashSet::<_>::from_iter(filter.iter().map(|wanted| wanted.to_ascii_lowercase()));
        let passes =
            |filter: &HashSet<String>, value: &str| filter.is_empty() || filter.contains(&value.to_ascii_lowercase());
        let (states, types) = (lowered(&self.states_filter), lowered(&self.types_filter));
        let (all, permissions) = (broker.groups.list(), broker.permissions(call));
        let wanted = all.iter().flatten().filter(|group| {
            let is_visible = permissions.check_either(Operation::Describe, Resource::Group(&group.id)).is_ok();
            is_visible && passes(&states, group.state) && passes(&types, group.group_type)
        });
        let groups = wanted.map(|group| {
            ListedGroup::default()
                .with_group_id(GroupId(text(&group.id)))
                .with_protocol_type(text(&group.protocol_type))
                .with_group_state(group.state.into())
                .with_group_type(group.group_type.into())
        });
        ListGroupsResponse::default().with_error_code(code(&all)).with_groups(groups.collect())
    }
}
