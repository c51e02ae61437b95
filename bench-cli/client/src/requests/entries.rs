//! Entries of a cluster's metadata other than topics, made to be load. Each has a name that nothing else on the
//! cluster has, so it changes nothing for any real user, client or broker.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterUserScramCredentialsRequest, CreateAclsRequest, DeleteAclsRequest,
    IncrementalAlterConfigsRequest,
};
use kafka_protocol::protocol::StrBytes;

use crate::{Connection, Error, checked};

// Kafka's codes.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const LITERAL: i8 = 3;
const DESCRIBE: i8 = 8;
const ALLOW: i8 = 3;
const SCRAM_SHA_256: i8 = 1;
const SET: i8 = 0;
const DELETE: i8 = 1;

const SCRAM_ITERATIONS: i32 = 4096;
const BYTE_RATE: f64 = 1e9;
/// No broker reads a setting with this prefix.
const SETTING_PREFIX: &str = "chronik.bench.";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum EntryKind {
    /// Lets the user of that name describe the topic of that name.
    Acl,
    /// A produce quota for the user of that name.
    Quota,
    /// A user with a random key, which is forgotten at once.
    Scram,
    /// A default of all brokers.
    Config,
}

fn text(value: impl Into<String>) -> StrBytes {
    value.into().into()
}

fn random_bytes() -> Result<bytes::Bytes, Error> {
    let mut bytes = vec![0; 32];
    openssl::rand::rand_bytes(&mut bytes).map_err(std::io::Error::other)?;
    Ok(bytes.into())
}

fn acl(name: &str) -> AclCreation {
    AclCreation::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text(name))
        .with_resource_pattern_type(LITERAL)
        .with_principal(text(format!("User:{name}")))
        .with_host("*".into())
        .with_operation(DESCRIBE)
        .with_permission_type(ALLOW)
}

/// It matches that ACL, and no other.
fn filter(acl: AclCreation) -> DeleteAclsFilter {
    DeleteAclsFilter::default()
        .with_resource_type_filter(acl.resource_type)
        .with_resource_name_filter(Some(acl.resource_name))
        .with_pattern_type_filter(acl.resource_pattern_type)
        .with_principal_filter(Some(acl.principal))
        .with_host_filter(Some(acl.host))
        .with_operation(acl.operation)
        .with_permission_type(acl.permission_type)
}

/// One that is gone already is no error.
fn all_done(mut answers: impl Iterator<Item = (i16, Option<StrBytes>)>) -> Result<(), Error> {
    answers.try_for_each(|(code, message)| match code == ResponseError::ResourceNotFound.code() {
        true => Ok(()),
        false => checked(code, message.as_ref()),
    })
}

impl Connection {
    async fn change_quotas(&mut self, names: &[String], is_removal: bool) -> Result<(), Error> {
        let entry = |name: &String| {
            let user = EntityData::default().with_entity_type("user".into()).with_entity_name(Some(text(name)));
            let change = OpData::default().with_key("producer_byte_rate".into()).with_value(BYTE_RATE);
            EntryData::default().with_entity(vec![user]).with_ops(vec![change.with_remove(is_removal)])
        };
        let request = AlterClientQuotasRequest::default().with_entries(names.iter().map(entry).collect());
        all_done(self.call(&request).await?.entries.into_iter().map(|one| (one.error_code, one.error_message)))
    }

    async fn change_credentials(&mut self, request: AlterUserScramCredentialsRequest) -> Result<(), Error> {
        all_done(self.call(&request).await?.results.into_iter().map(|one| (one.error_code, one.error_message)))
    }

    async fn change_defaults(&mut self, names: &[String], operation: i8) -> Result<(), Error> {
        let change = |name| {
            let config = AlterableConfig::default().with_name(text(format!("{SETTING_PREFIX}{name}")));
            config.with_config_operation(operation).with_value((operation == SET).then(|| "1".into()))
        };
        let all_brokers = AlterConfigsResource::default().with_resource_type(BROKER);
        let resources = vec![all_brokers.with_configs(names.iter().map(change).collect())];
        let response = self.call(&IncrementalAlterConfigsRequest::default().with_resources(resources)).await?;
        all_done(response.responses.into_iter().map(|one| (one.error_code, one.error_message)))
    }

    /// To do this twice does no harm.
    pub async fn create_entry(&mut self, kind: EntryKind, name: &str) -> Result<(), Error> {
        match kind {
            EntryKind::Acl => {
                let response = self.call(&CreateAclsRequest::default().with_creations(vec![acl(name)])).await?;
                all_done(response.results.into_iter().map(|one| (one.error_code, one.error_message)))
            }
            EntryKind::Quota => self.change_quotas(&[name.to_owned()], false).await,
            EntryKind::Scram => {
                let user = ScramCredentialUpsertion::default().with_name(text(name)).with_mechanism(SCRAM_SHA_256);
                let user = user
                    .with_iterations(SCRAM_ITERATIONS)
                    .with_salt(random_bytes()?)
                    .with_salted_password(random_bytes()?);
                self.change_credentials(AlterUserScramCredentialsRequest::default().with_upsertions(vec![user])).await
            }
            EntryKind::Config => self.change_defaults(&[name.to_owned()], SET).await,
        }
    }

    /// Nor does this.
    pub async fn delete_entries(&mut self, kind: EntryKind, names: &[String]) -> Result<(), Error> {
        match kind {
            EntryKind::Acl => {
                let filters = names.iter().map(|name| filter(acl(name))).collect();
                let results = self.call(&DeleteAclsRequest::default().with_filters(filters)).await?.filter_results;
                all_done(results.into_iter().flat_map(|one| {
                    let each = one.matching_acls.into_iter().map(|acl| (acl.error_code, acl.error_message));
                    each.chain([(one.error_code, one.error_message)])
                }))
            }
            EntryKind::Quota => self.change_quotas(names, true).await,
            EntryKind::Scram => {
                let user =
                    |name| ScramCredentialDeletion::default().with_name(text(name)).with_mechanism(SCRAM_SHA_256);
                let request =
                    AlterUserScramCredentialsRequest::default().with_deletions(names.iter().map(user).collect());
                self.change_credentials(request).await
            }
            EntryKind::Config => self.change_defaults(names, DELETE).await,
        }
    }
}
