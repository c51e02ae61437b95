//! Which broker coordinates a group or a transactional id.

use kafka_protocol::messages::FindCoordinatorRequest;

use super::address;
use crate::{Client, Error, checked};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Coordinator {
    pub id: i32,
    pub address: String,
}

impl Client {
    async fn coordinator_of(&self, key_type: i8, key: &str) -> Result<Coordinator, Error> {
        let request = FindCoordinatorRequest::default().with_key_type(key_type).with_key(key.to_owned().into());
        let response = self.call_any(&request, i16::from(key_type != GROUP)..=3).await?;
        checked(response.error_code, None)?;
        Ok(Coordinator { id: response.node_id.0, address: address(&response.host, response.port) })
    }

    pub async fn group_coordinator(&self, group: &str) -> Result<Coordinator, Error> {
        self.coordinator_of(GROUP, group).await
    }

    pub async fn transaction_coordinator(&self, transactional_id: &str) -> Result<Coordinator, Error> {
        self.coordinator_of(TRANSACTION, transactional_id).await
    }
}
