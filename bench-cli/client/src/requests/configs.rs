//! The settings of a topic or a broker.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};

use crate::{Client, Error, checked};

const UNKNOWN_TYPE: i8 = 0;
const SET: i8 = 0;
const DELETE: i8 = 1;

#[derive(Debug, Clone, Copy)]
pub enum Resource<'a> {
    Topic(&'a str),
    /// A broker describes and changes only itself.
    Broker(i32),
}

impl Resource<'_> {
    fn kind_and_name(self) -> (i8, String) {
        match self {
            Self::Topic(name) => (2, name.to_owned()),
            Self::Broker(id) => (4, id.to_string()),
        }
    }
}

impl Client {
    async fn describe_settings(
        &self,
        address: &str,
        resource: Resource<'_>,
        names: Option<&[&'static str]>,
    ) -> Result<Vec<DescribeConfigsResourceResult>, Error> {
        let (kind, name) = resource.kind_and_name();
        let wanted = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name.into())
            .with_configuration_keys(names.map(|names| names.iter().map(|name| (*name).into()).collect()));
        let request = DescribeConfigsRequest::default().with_resources(vec![wanted]);
        let found = self.call(address, &request, 1..=4).await?.results.pop();
        let found = found.ok_or_else(|| Error::malformed("the answer describes nothing"))?;
        checked(found.error_code, found.error_message.as_ref())?;
        Ok(found.configs)
    }

    /// Asks the broker at `address` for those of `names` that have a value, or for all.
    pub async fn settings(
        &self,
        address: &str,
        resource: Resource<'_>,
        names: Option<&[&'static str]>,
    ) -> Result<BTreeMap<String, String>, Error> {
        let found = self.describe_settings(address, resource, names).await?;
        let asked = found.into_iter().filter(|one| names.is_none_or(|names| names.contains(&&*one.name)));
        Ok(asked.filter_map(|one| Some((one.name.to_string(), one.value?.to_string()))).collect())
    }

    /// The names that a broker has a type for. Apache Kafka also lists whatever else its file holds.
    pub async fn known_settings(&self, address: &str, broker: i32) -> Result<BTreeSet<String>, Error> {
        let found = self.describe_settings(address, Resource::Broker(broker), None).await?;
        Ok(found.iter().filter(|one| one.config_type != UNKNOWN_TYPE).map(|one| one.name.to_string()).collect())
    }

    /// A value of `None` removes the setting.
    pub async fn change_settings(
        &self,
        address: &str,
        resource: Resource<'_>,
        changes: &[(&'static str, Option<String>)],
    ) -> Result<(), Error> {
        let change = |(name, value): &(&'static str, Option<String>)| {
            let config = AlterableConfig::default().with_name((*name).into()).with_value(value.clone().map(Into::into));
            config.with_config_operation(if value.is_some() { SET } else { DELETE })
        };
        let (kind, name) = resource.kind_and_name();
        let resource = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(name.into());
        let resources = vec![resource.with_configs(changes.iter().map(change).collect())];
        let response =
            self.call(address, &IncrementalAlterConfigsRequest::default().with_resources(resources), 0..=1).await?;
        response.responses.iter().try_for_each(|one| checked(one.error_code, one.error_message.as_ref()))
    }
}
