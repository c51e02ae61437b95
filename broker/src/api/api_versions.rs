//! ApiVersions.

use std::ops::RangeInclusive;

use chronik_wire::Malformed;
use chronik_wire::frame::Header;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use super::{Broker, Call, Serve};

impl Serve for ApiVersionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=4;

    async fn serve(self, _: &Broker, _: &Call) -> ApiVersionsResponse {
        served()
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
