//! CreateAcls.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};

use super::acl_filter::check_enabled;
use super::broker::CONTROLLER_TIMEOUT;
use super::limits::{self, Allowance};
use super::{Broker, Call, Serve, verdict};
use crate::metadata::controller::Command;
use crate::metadata::{Acl, Operation, PatternType, Permission, Refusal, ResourceType};
use crate::security::CLUSTER_NAME;

fn read(given: &AclCreation) -> Result<Arc<Acl>, Refusal> {
    let invalid = |message| Refusal::new(ResponseError::InvalidRequest, message);
    let coded = || {
        Some(Acl {
            resource_type: ResourceType::from_code(given.resource_type)?,
            pattern_type: PatternType::from_code(given.resource_pattern_type)?,
            name: given.resource_name.to_string(),
            principal: given.principal.to_string(),
            host: given.host.to_string(),
            operation: Operation::from_code(given.operation)?,
            permission: Permission::from_code(given.permission_type)?,
        })
    };
    let acl = coded().ok_or_else(|| invalid("an ACL has one resource type, pattern type, operation and permission"))?;
    if acl.name.is_empty() || (acl.resource_type == ResourceType::Cluster && acl.name != CLUSTER_NAME) {
        Err(invalid("a resource has a name, and the cluster's is `kafka-cluster`"))
    } else if !acl.principal.contains(':') {
        Err(invalid("a principal is written as `User:name`"))
    } else if [&acl.name, &acl.principal, &acl.host].iter().any(|text| text.len() > limits::TEXT_BYTES) {
        Err(invalid("a name is too long"))
    } else {
        Ok(Arc::new(acl))
    }
}

impl Serve for CreateAclsRequest {
    const SERVED: RangeInclusive<i16> = 1..=3;

    async fn serve(self, broker: &Broker, call: &Call) -> CreateAclsResponse {
        let admitted = broker.check_cluster(call, Operation::Alter).and_then(|()| check_enabled(broker));
        let admitted = admitted.and_then(|()| Allowance(limits::CHANGES).take(self.creations.len()));
        let acls: Vec<_> = self.creations.iter().map(|given| admitted.clone().and_then(|()| read(given))).collect();
        let valid: Vec<_> = acls.iter().flatten().cloned().collect();
        let outcome =
            if valid.is_empty() { Ok(()) } else { broker.change(Command::CreateAcls(valid), CONTROLLER_TIMEOUT).await };
        let results = acls.into_iter().map(|acl| {
            let (code, message) = verdict(acl.and(outcome.clone()));
            AclCreationResult::default().with_error_code(code).with_error_message(message)
        });
        CreateAclsResponse::default().with_results(results.collect())
    }
}
