//! AlterClientQuotas: byte rates, by user and client id.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_client_quotas_request::EntryData;
use kafka_protocol::messages::{AlterClientQuotasRequest, AlterClientQuotasResponse, alter_client_quotas_response};

use super::broker::CONTROLLER_TIMEOUT;
use super::{Broker, Call, Serve, limits, verdict};
use crate::metadata::controller::Command;
use crate::metadata::{EntityName, Operation, QuotaEntity, QuotaKind, Refusal};

pub(super) const USER: &str = "user";
pub(super) const CLIENT_ID: &str = "client-id";

fn command(entry: &EntryData) -> Result<Command, Refusal> {
    let invalid = |message| Refusal::new(ResponseError::InvalidRequest, message);
    let mut entity = QuotaEntity::default();
    for part in &entry.entity {
        let slot = match part.entity_type.as_str() {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            _ => return Err(invalid("quotas here are for users and client ids")),
        };
        let name = part.entity_name.as_deref();
        let is_valid = name.is_none_or(|name| (1..=limits::TEXT_BYTES).contains(&name.len()));
        if slot.replace(name.map_or(EntityName::Default, |name| EntityName::Named(name.into()))).is_some() || !is_valid
        {
            return Err(invalid("a quota names a user and a client id at most once, and not by an empty name"));
        }
    }
    let mut rates = BTreeMap::new();
    for change in &entry.ops {
        let kind = QuotaKind::BOTH.into_iter().find(|kind| change.key == *kind.key());
        let kind =
            kind.ok_or_else(|| invalid("this broker has the quotas producer_byte_rate and consumer_byte_rate"))?;
        let is_whole = (1.0..=i64::MAX as f64).contains(&change.value) && change.value.fract() == 0.0;
        if rates.insert(kind, (!change.remove).then_some(change.value as u64)).is_some() || !(change.remove || is_whole)
        {
            return Err(invalid("a rate is given once, as a whole number above 0"));
        }
    }
    if entry.entity.is_empty() {
        Err(invalid("a quota names a user or a client id"))
    } else {
        Ok(Command::SetQuotas(entity, rates))
    }
}

impl Serve for AlterClientQuotasRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;

    async fn serve(self, broker: &Broker, call: &Call) -> AlterClientQuotasResponse {
        let admitted = broker.check_cluster(call, Operation::AlterConfigs);
        let commands = self.entries.iter().map(|entry| {
            admitted.clone()?;
            Ok(Some(command(entry)?).filter(|_| !self.validate_only))
        });
        let outcomes = broker.change_some(Vec::from_iter(commands), CONTROLLER_TIMEOUT).await;
        let entries = self.entries.into_iter().zip(outcomes).map(|(entry, outcome)| {
            let entity = entry.entity.into_iter().map(|part| {
                let answer = alter_client_quotas_response::EntityData::default();
                answer.with_entity_type(part.entity_type).with_entity_name(part.entity_name)
            });
            let (answer, (code, message)) = (alter_client_quotas_response::EntryData::default(), verdict(outcome));
            answer.with_error_code(code).with_error_message(message).with_entity(entity.collect())
        });
        AlterClientQuotasResponse::default().with_entries(entries.collect())
    }
}
