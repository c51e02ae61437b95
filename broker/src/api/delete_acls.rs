//! DeleteAcls. The filters are applied here, so that the controller is only told which ACLs go.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};

use super::acl_filter::{AclSearch, check_enabled, text_bytes};
use super::broker::CONTROLLER_TIMEOUT;
use super::limits::{self, Allowance};
use super::{Broker, Call, Serve, text};
use crate::metadata::controller::Command;
use crate::metadata::{Acl, Image, Operation};

fn matching(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.resource_type as i8)
        .with_resource_name(text(&acl.name))
        .with_pattern_type(acl.pattern_type as i8)
        .with_principal(text(&acl.principal))
        .with_host(text(&acl.host))
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}

impl Serve for DeleteAclsRequest {
    const SERVED: RangeInclusive<i16> = 1..=3;

    fn is_heavy(&self, _: &Image) -> bool {
        true
    }

    async fn serve(self, broker: &Broker, call: &Call) -> DeleteAclsResponse {
        // On an old image, an ACL that has just been created would stay.
        let image = match broker.check_cluster(call, Operation::Alter).and_then(|()| check_enabled(broker)) {
            Ok(()) => broker.latest_image(CONTROLLER_TIMEOUT).await,
            Err(refusal) => Err(refusal),
        };
        let mut search = image.as_ref().map(|image| AclSearch::new(&image.acls));
        let (mut changes, mut allowance) = (Allowance(limits::CHANGES), Allowance::for_answer());
        let found = self.filters.iter().map(|filter| {
            let search = search.as_mut().map_err(|refusal| refusal.clone())?;
            let found =
                if changes.is_spent() || allowance.is_spent() { Err(limits::too_much()) } else { search.find(filter) }?;
            changes
                .take(found.len())
                .and_then(|()| allowance.take_entries(found.len(), text_bytes(&found)))
                .map(|()| found)
        });
        let found = Vec::from_iter(found);
        let doomed: Vec<_> = found.iter().flatten().flatten().cloned().collect();
        let outcome = if doomed.is_empty() {
            Ok(())
        } else {
            broker.change(Command::DeleteAcls(doomed), CONTROLLER_TIMEOUT).await
        };
        let results = found.into_iter().map(|found| match found.and_then(|found| outcome.clone().map(|()| found)) {
            Ok(found) => DeleteAclsFilterResult::default()
                .with_error_message(None)
                .with_matching_acls(found.iter().map(|acl| matching(acl)).collect()),
            Err(refusal) => {
                DeleteAclsFilterResult::default().with_error_code(refusal.code).with_error_message(Some(text(refusal)))
            }
        });
        DeleteAclsResponse::default().with_filter_results(results.collect())
    }
}
