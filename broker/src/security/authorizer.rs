//! What one principal may do, by the settings and the ACLs of one image.

use std::net::IpAddr;
use std::sync::Arc;

use kafka_protocol::ResponseError;

use crate::config::Authorizer;
use crate::metadata::{Image, Operation, ResourceType, Subject, Verdict};

pub(crate) const CLUSTER_NAME: &str = "kafka-cluster";
/// What a response says of operations that were not asked for.
const NOT_ASKED: i32 = i32::MIN;

/// Who is on a connection, and from where.
#[derive(Debug)]
pub(crate) struct Principal {
    pub(crate) user: Arc<str>,
    /// As ACLs have it: `User:` and the user.
    name: String,
    pub(crate) host: String,
}

impl Principal {
    /// `None` is whoever has not said who they are.
    pub(crate) fn new(user: Option<&str>, peer: IpAddr) -> Self {
        let user = user.unwrap_or("ANONYMOUS");
        // As Java writes addresses, and so as ACLs that were made for Kafka have them.
        let host = match peer.to_canonical() {
            IpAddr::V4(address) => address.to_string(),
            IpAddr::V6(address) => address.segments().map(|segment| format!("{segment:x}")).join(":"),
        };
        Self { user: user.into(), name: format!("User:{user}"), host }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
    Cluster,
}

pub(crate) struct Permissions<'a> {
    who: Subject<'a>,
    /// `None` if everything is allowed.
    limits: Option<(&'a Authorizer, Arc<Image>)>,
}

impl<'a> Permissions<'a> {
    pub(crate) fn new(
        principal: &'a Principal,
        authorizer: Option<&'a Authorizer>,
        image: impl FnOnce() -> Arc<Image>,
    ) -> Self {
        let authorizer = authorizer.filter(|authorizer| !authorizer.super_users.contains(&principal.name));
        let who = Subject { principal: &principal.name, host: &principal.host };
        Self { who, limits: authorizer.map(|authorizer| (authorizer, image())) }
    }

    pub(crate) fn check(&self, operation: Operation, resource: Resource<'_>) -> Result<(), ResponseError> {
        let Some((authorizer, image)) = &self.limits else { return Ok(()) };
        let (kind, name, error) = match resource {
            Resource::Topic(name) => (ResourceType::Topic, name, ResponseError::TopicAuthorizationFailed),
            Resource::Group(name) => (ResourceType::Group, name, ResponseError::GroupAuthorizationFailed),
            Resource::TransactionalId(name) => {
                (ResourceType::TransactionalId, name, ResponseError::TransactionalIdAuthorizationFailed)
            }
            Resource::Cluster => (ResourceType::Cluster, CLUSTER_NAME, ResponseError::ClusterAuthorizationFailed),
        };
        match image.acls.judge(self.who, operation, kind, name) {
            Verdict::Allowed => Ok(()),
            Verdict::NoAcls if authorizer.allows_without_acls => Ok(()),
            Verdict::NoAcls | Verdict::Denied => Err(error),
        }
    }

    pub(crate) fn allows(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.check(operation, resource).is_ok()
    }

    /// The right on the cluster counts for each of its topics or groups.
    pub(crate) fn check_either(&self, operation: Operation, resource: Resource<'_>) -> Result<(), ResponseError> {
        self.check(operation, Resource::Cluster).or_else(|_| self.check(operation, resource))
    }

    pub(crate) fn allows_on_some_topic(&self, operation: Operation) -> bool {
        // No topic has this name, so it gets what holds for all of them.
        self.allows(operation, Resource::Topic("\0"))
            || self
                .limits
                .as_ref()
                .is_some_and(|(_, image)| image.acls.allow_any(self.who, operation, ResourceType::Topic))
    }

    /// For an `authorized_operations` field: a bit for each operation that is allowed.
    pub(crate) fn as_bits(&self, resource: Resource<'_>, is_asked: bool) -> i32 {
        use Operation::*;
        let possible: &[Operation] = match resource {
            _ if !is_asked => return NOT_ASKED,
            Resource::Cluster if !self.allows(Describe, resource) => &[],
            Resource::Cluster => {
                &[Create, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite, Alter, Describe]
            }
            Resource::Topic(_) => &[Read, Write, Create, Describe, Delete, Alter, DescribeConfigs, AlterConfigs],
            Resource::Group(_) => &[Read, Describe, Delete, DescribeConfigs, AlterConfigs],
            Resource::TransactionalId(_) => &[Describe, Write],
        };
        possible
            .iter()
            .filter(|operation| self.allows(**operation, resource))
            .map(|operation| 1 << *operation as i32)
            .sum()
    }
}
