//! ApiVersions.

use std::ops::RangeInclusive;

use chronik_wire::Malformed;
use chronik_wire::frame::Header;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use super::{Broker, Call, Serve};
use crate::metadata::Feature;

impl Serve for ApiVersionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=4;

    async fn serve(self, broker: &Broker, call: &Call) -> ApiVersionsResponse {
        if call.version < 3 {
            return served();
        }
        let image = broker.replicas.image();
        // Clients of version 3 fail on a lowest level of 0.
        let shown = Feature::ALL.into_iter().filter(|feature| call.version > 3 || *feature.supported().start() > 0);
        let supported = shown.map(|feature| {
            let (key, levels) = (SupportedFeatureKey::default().with_name(feature.name().into()), feature.supported());
            key.with_min_version(*levels.start()).with_max_version(*levels.end())
        });
        let finalized = Feature::ALL.into_iter().filter(|feature| image.feature_level(*feature) > 0).map(|feature| {
            let (key, level) =
                (FinalizedFeatureKey::default().with_name(feature.name().into()), image.feature_level(feature));
            key.with_min_version_level(level).with_max_version_level(level)
        });
        served()
            .with_supported_features(supported.collect())
            .with_finalized_features_epoch(image.features_epoch().0 as i64)
            .with_finalized_features(finalized.collect())
    }
}

fn served() -> ApiVersionsResponse {
    let apis = super::SERVED.iter().map(|(key, versions)| {
        ApiVersion::default().with_api_key(*key).with_min_version(*versions.start()).with_max_version(*versions.end())
    });
    ApiVersionsResponse::default().with_api_keys(apis.collect())
}

/// A request that is too new is answered in version 0, which every client reads.
pub(super) fn refuse(header: Header, out: &mut Vec<u8>) -> Result<(), Malformed> {
    Header { version: 0, ..header }.respond(out, &served().with_error_code(ResponseError::UnsupportedVersion.code()))
}
