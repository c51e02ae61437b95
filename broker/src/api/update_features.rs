//! UpdateFeatures. A request's updates are made together, or not at all.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};

use super::{Broker, Call, Serve, millis, verdict};
use crate::metadata::controller::{Command, Direction, FeatureUpdate};
use crate::metadata::{Feature, Operation, Refusal};

const UPGRADE: i8 = 1;
/// Safe and unsafe. No level here loses metadata either way.
const DOWNGRADES: RangeInclusive<i8> = 2..=3;

fn command(request: &UpdateFeaturesRequest) -> Result<Command, Refusal> {
    let invalid = |message: String| Refusal::new(ResponseError::InvalidUpdateVersion, message);
    let mut updates: Vec<FeatureUpdate> = Vec::new();
    for wanted in &request.feature_updates {
        let (name, level) = (wanted.feature.as_str(), wanted.max_version_level);
        let direction = match wanted.upgrade_type {
            code if wanted.allow_downgrade || DOWNGRADES.contains(&code) => Direction::Down,
            UPGRADE => Direction::Up,
            _ => return Err(invalid("the type of upgrade is unknown".to_owned())),
        };
        match Feature::ALL.into_iter().find(|feature| feature.name() == name) {
            Some(feature) if updates.iter().any(|earlier| earlier.feature == feature) => {
                return Err(Refusal::new(ResponseError::InvalidRequest, "the request names a feature twice"));
            }
            Some(feature) => updates.push(FeatureUpdate { feature, level, direction }),
            // Any feature that this broker lacks is off already.
            None if level == 0 => {}
            None => return Err(invalid(format!("this broker does not support {name:.200}"))),
        }
    }
    Ok(Command::UpdateFeatures { updates, validate_only: request.validate_only })
}

impl Serve for UpdateFeaturesRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn serve(self, broker: &Broker, call: &Call) -> UpdateFeaturesResponse {
        let update = async {
            broker.check_cluster(call, Operation::Alter)?;
            broker.change(command(&self)?, millis(self.timeout_ms)).await
        };
        let (code, message) = verdict(update.await);
        let each = self.feature_updates.into_iter().filter(|_| code == 0 && call.version < 2);
        let results =
            each.map(|wanted| UpdatableFeatureResult::default().with_feature(wanted.feature).with_error_message(None));
        UpdateFeaturesResponse::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_results(results.collect())
    }
}
