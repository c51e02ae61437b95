//! The settings of a topic or a broker.

use std::collections::BTreeMap;

use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;

use crate::{Client, Error, checked};

#[derive(Debug, Clone, Copy)]
pub enum Resource<'a> {
    Topic(&'a str),
    /// A broker describes only itself.
    Broker(i32),
}

impl Client {
    /// Asks the broker at `address` for those of `names` that have a value, or for all.
    pub async fn settings(
        &self,
        address: &str,
        resource: Resource<'_>,
        names: Option<&[&'static str]>,
    ) -> Result<BTreeMap<String, String>, Error> {
        let (kind, name) = match resource {
            Resource::Topic(name) => (2, name.to_owned()),
            Resource::Broker(id) => (4, id.to_string()),
        };
        let wanted = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name.into())
            .with_configuration_keys(names.map(|names| names.iter().map(|name| (*name).into()).collect()));
        let request = DescribeConfigsRequest::default().with_resources(vec![wanted]);
        let found = self.call(address, &request, 1..=4).await?.results.pop();
        let found = found.ok_or_else(|| Error::malformed("the answer describes nothing"))?;
        checked(found.error_code, found.error_message.as_ref())?;
        let asked = found.configs.into_iter().filter(|one| names.is_none_or(|names| names.contains(&&*one.name)));
        Ok(asked.filter_map(|one| Some((one.name.to_string(), one.value?.to_string()))).collect())
    }
}
