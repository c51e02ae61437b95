//! The filter with which DescribeAcls and DeleteAcls pick ACLs.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;

use super::Broker;
use super::limits::Allowance;
use crate::metadata::{Acl, Acls, Operation, PatternType, Permission, Refusal, ResourceType};

const ANY: i8 = 1;
/// As a pattern type: every pattern that the named resource matches.
const MATCH: i8 = 2;
/// ACLs that the filters of one request may be compared with.
const MAX_COMPARISONS: usize = 10_000_000;

/// Kafka says this before it looks at a request's content.
pub(super) fn check_enabled(broker: &Broker) -> Result<(), Refusal> {
    let disabled =
        || Refusal::new(ResponseError::SecurityDisabled, "there is no authorizer; set `authorizer.class.name`");
    broker.config.authorizer.as_ref().map(drop).ok_or_else(disabled)
}

/// `None` for any.
fn wanted<T>(code: i8, from_code: fn(i8) -> Option<T>) -> Result<Option<T>, Refusal> {
    let unknown = || Refusal::new(ResponseError::InvalidRequest, "the filter has an unknown code");
    (code != ANY).then(|| from_code(code).ok_or_else(unknown)).transpose()
}

pub(super) struct AclSearch<'a> {
    acls: &'a Acls,
    comparisons: Allowance,
}

impl<'a> AclSearch<'a> {
    pub(super) fn new(acls: &'a Acls) -> Self {
        Self { acls, comparisons: Allowance(MAX_COMPARISONS.max(acls.len())) }
    }

    /// In their order, in which those of one resource are next to each other.
    pub(super) fn find(&mut self, filter: &DeleteAclsFilter) -> Result<Vec<Arc<Acl>>, Refusal> {
        let is_match = filter.pattern_type_filter == MATCH;
        let kind = wanted(filter.resource_type_filter, ResourceType::from_code)?;
        let pattern_type = if is_match { None } else { wanted(filter.pattern_type_filter, PatternType::from_code)? };
        let operation = wanted(filter.operation, Operation::from_code)?;
        let permission = wanted(filter.permission_type, Permission::from_code)?;
        let name = filter.resource_name_filter.as_deref();
        let candidates: Box<dyn Iterator<Item = &Arc<Acl>>> = match (kind, pattern_type, name) {
            (Some(kind), Some(pattern_type), Some(name)) => Box::new(self.acls.of_pattern((kind, pattern_type, name))),
            _ => Box::new(self.acls.iter()),
        };
        let mut found = Vec::new();
        for acl in candidates {
            self.comparisons.take(1)?;
            let passes = kind.is_none_or(|kind| kind == acl.resource_type)
                && pattern_type.is_none_or(|pattern_type| pattern_type == acl.pattern_type)
                && name.is_none_or(|name| if is_match { acl.applies_to(name) } else { acl.name == name })
                && filter.principal_filter.as_deref().is_none_or(|principal| acl.principal == principal)
                && filter.host_filter.as_deref().is_none_or(|host| acl.host == host)
                && operation.is_none_or(|operation| operation == acl.operation)
                && permission.is_none_or(|permission| permission == acl.permission);
            found.extend(passes.then(|| Arc::clone(acl)));
        }
        Ok(found)
    }
}

pub(super) fn text_bytes(acls: &[Arc<Acl>]) -> usize {
    acls.iter().map(|acl| acl.name.len() + acl.principal.len() + acl.host.len()).sum()
}
