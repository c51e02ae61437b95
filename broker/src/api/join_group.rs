//! JoinGroup. A new member gets its id with its first generation, without a second round trip.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use uuid::Uuid;

use super::limits::MANY_FIELDS;
use super::{Broker, Call, Serve, millis, text};
use crate::group::{GroupResponse, Join};
use crate::metadata::Operation;
use crate::security::Resource;
use bytes::Bytes;

impl Serve for JoinGroupRequest {
    const SERVED: RangeInclusive<i16> = 0..=6;
    const MAX_FIELDS: usize = MANY_FIELDS;

    async fn serve(self, broker: &Broker, call: &Call) -> JoinGroupResponse {
        if let Err(error) = broker.permissions(call).check(Operation::Read, Resource::Group(&self.group_id)) {
            return JoinGroupResponse::default().with_error_code(error.code());
        }
        let is_new = self.member_id.is_empty();
        let member_id = if is_new {
            format!("{:.200}-{}", call.caller.client_id, Uuid::new_v4())
        } else {
            self.member_id.to_string()
        };
        let join = Join {
            member_id: member_id.clone(),
            is_new,
            instance_id: self.group_instance_id.map(|id| id.to_string()),
            client_id: call.caller.client_id.to_string(),
            client_host: format!("/{}", call.caller.principal.host),
            session_timeout: millis(self.session_timeout_ms),
            rebalance_timeout: millis(if call.version == 0 {
                self.session_timeout_ms
            } else {
                self.rebalance_timeout_ms
            }),
            protocol_type: self.protocol_type.to_string(),
            // Copies, which do not keep the whole request in memory.
            protocols: self
                .protocols
                .into_iter()
                .map(|protocol| (protocol.name.to_string(), Bytes::copy_from_slice(&protocol.metadata)))
                .collect(),
        };
        match broker.groups.join(&self.group_id, join).await {
            Ok(GroupResponse::Joined { generation, protocol, leader, members }) => {
                let members = members.into_iter().map(|(id, instance_id, metadata)| {
                    let member = JoinGroupResponseMember::default().with_member_id(text(id)).with_metadata(metadata);
                    member.with_group_instance_id(instance_id.filter(|_| call.version >= 5).map(text))
                });
                JoinGroupResponse::default()
                    .with_generation_id(generation)
                    .with_protocol_name(Some(text(protocol)))
                    .with_leader(text(leader))
                    .with_member_id(text(member_id))
                    .with_members(members.collect())
            }
            other => {
                let error = other.err().unwrap_or(ResponseError::RebalanceInProgress);
                JoinGroupResponse::default().with_error_code(error.code()).with_member_id(self.member_id)
            }
        }
    }
}
