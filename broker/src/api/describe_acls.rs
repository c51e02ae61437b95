//! DescribeAcls.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};

use super::acl_filter::{AclSearch, check_enabled, text_bytes};
use super::limits::Allowance;
use super::{Broker, Call, Serve, text};
use crate::metadata::{Acl, Image, Operation, Refusal};

async fn describe(
    request: DescribeAclsRequest,
    broker: &Broker,
    call: &Call,
) -> Result<Vec<DescribeAclsResource>, Refusal> {
    broker.check_cluster(call, Operation::Describe)?;
    check_enabled(broker)?;
    broker.catch_up().await;
    let filter = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let found = AclSearch::new(&broker.replicas.image().acls).find(&filter)?;
    Allowance::for_answer().take_entries(found.len(), text_bytes(&found))?;
    let entry = |acl: &Acl| {
        let entry = AclDescription::default().with_principal(text(&acl.principal)).with_host(text(&acl.host));
        entry.with_operation(acl.operation as i8).with_permission_type(acl.permission as i8)
    };
    let resources = found.chunk_by(|one, next| one.pattern() == next.pattern()).map(|acls| {
        DescribeAclsResource::default()
            .with_resource_type(acls[0].resource_type as i8)
            .with_resource_name(text(&acls[0].name))
            .with_pattern_type(acls[0].pattern_type as i8)
            .with_acls(acls.iter().map(|acl| entry(acl)).collect())
    });
    Ok(resources.collect())
}

impl Serve for DescribeAclsRequest {
    const SERVED: RangeInclusive<i16> = 1..=3;

    fn is_heavy(&self, _: &Image) -> bool {
        true
    }

    async fn serve(self, broker: &Broker, call: &Call) -> DescribeAclsResponse {
        match describe(self, broker, call).await {
            Ok(resources) => DescribeAclsResponse::default().with_error_message(None).with_resources(resources),
            Err(refusal) => {
                DescribeAclsResponse::default().with_error_code(refusal.code).with_error_message(Some(text(refusal)))
            }
        }
    }
}
