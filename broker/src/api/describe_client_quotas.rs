//! DescribeClientQuotas.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use super::alter_client_quotas::{CLIENT_ID, USER};
use super::limits::Allowance;
use super::{Broker, Call, Serve, text};
use crate::metadata::{EntityName, Image, Operation, QuotaEntity, Refusal};

/// Kafka has quotas for addresses too. There are never any here.
const ADDRESS: &str = "ip";
const BY_NAME: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

fn parts(entity: &QuotaEntity) -> impl Iterator<Item = (&'static str, Option<&str>)> {
    [(USER, &entity.user), (CLIENT_ID, &entity.client_id)].into_iter().filter_map(|(kind, name)| {
        match name.as_ref()? {
            EntityName::Default => Some((kind, None)),
            EntityName::Named(name) => Some((kind, Some(&**name))),
        }
    })
}

fn check(components: &[ComponentData]) -> Result<(), Refusal> {
    for (place, component) in components.iter().enumerate() {
        if ![USER, CLIENT_ID, ADDRESS].contains(&component.entity_type.as_str()) {
            return Err(Refusal::new(ResponseError::UnsupportedVersion, "quotas here are for users and client ids"));
        }
        let is_repeated = components[..place].iter().any(|earlier| earlier.entity_type == component.entity_type);
        if is_repeated
            || !matches!((component.match_type, &component._match), (BY_NAME, Some(_)) | (DEFAULT | ANY, None))
        {
            return Err(Refusal::new(
                ResponseError::InvalidRequest,
                "a filter has each type once, with a name only to match one",
            ));
        }
    }
    Ok(())
}

async fn describe(
    request: DescribeClientQuotasRequest,
    broker: &Broker,
    call: &Call,
) -> Result<Vec<EntryData>, Refusal> {
    broker.check_cluster(call, Operation::DescribeConfigs)?;
    check(&request.components)?;
    broker.catch_up().await;
    let has = |entity, wanted: &ComponentData| {
        parts(entity).any(|(kind, name)| {
            wanted.entity_type == *kind && (wanted.match_type == ANY || wanted._match.as_deref() == name)
        })
    };
    let (image, mut allowance) = (broker.replicas.image(), Allowance::for_answer());
    let found = image.quotas.iter().filter(|(entity, ..)| {
        let has_more = parts(entity).count() > request.components.len();
        request.components.iter().all(|wanted| has(entity, wanted)) && !(request.strict && has_more)
    });
    let mut entries = Vec::new();
    for quotas in Vec::from_iter(found).chunk_by(|one, next| one.0 == next.0) {
        let entity = quotas[0].0;
        allowance.take_entries(2, parts(entity).filter_map(|(_, name)| name).map(str::len).sum())?;
        let entity = parts(entity)
            .map(|(kind, name)| EntityData::default().with_entity_type(kind.into()).with_entity_name(name.map(text)));
        let values = quotas
            .iter()
            .map(|(_, kind, rate)| ValueData::default().with_key(kind.key().into()).with_value(*rate as f64));
        entries.push(EntryData::default().with_entity(entity.collect()).with_values(values.collect()));
    }
    Ok(entries)
}

impl Serve for DescribeClientQuotasRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;

    fn is_heavy(&self, _: &Image) -> bool {
        true
    }

    async fn serve(self, broker: &Broker, call: &Call) -> DescribeClientQuotasResponse {
        let response = DescribeClientQuotasResponse::default();
        match describe(self, broker, call).await {
            Ok(entries) => response.with_error_message(None).with_entries(Some(entries)),
            Err(refusal) => {
                response.with_error_code(refusal.code).with_error_message(Some(text(refusal))).with_entries(None)
            }
        }
    }
}
