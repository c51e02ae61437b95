//! ListGroups: those that this node coordinates.

use std::ops::RangeInclusive;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Broker, Call, Serve, code, text};

const GROUP_TYPE: &str = "classic";

impl Serve for ListGroupsRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;

    async fn serve(self, broker: &Broker, _: &Call) -> ListGroupsResponse {
        let passes = |filter: &[StrBytes], value: &str| filter.is_empty() || filter.iter().any(|wanted| wanted.eq_ignore_ascii_case(value));
        let all = broker.groups.list();
        let wanted = all.iter().flatten().filter(|(_, group)| passes(&self.states_filter, group.state.as_str()) && passes(&self.types_filter, GROUP_TYPE));
        let groups = wanted.map(|(id, group)| {
            let listed = ListedGroup::default().with_group_id(GroupId(text(id))).with_protocol_type(text(&group.protocol_type));
            listed.with_group_state(group.state.as_str().into()).with_group_type(GROUP_TYPE.into())
        });
        ListGroupsResponse::default().with_error_code(code(&all)).with_groups(groups.collect())
    }
}
