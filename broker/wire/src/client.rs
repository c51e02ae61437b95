//! A plaintext connection that sends one Kafka request at a time, for what client libraries do
//! not offer. It sets no deadline: the caller does.

use std::io;
use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::frame::{self, Frames};
use crate::{Malformed, decode};

const MAX_RESPONSE_BYTES: usize = 128 << 20;

/// The whole frame of a request.
pub fn encode_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &StrBytes,
) -> Result<Vec<u8>, Malformed> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id.clone()));
    let mut out = Vec::new();
    frame::write(&mut out, |out| {
        header.encode(out, R::header_version(version))?;
        request.encode(out, version)
    })
    .map_err(Malformed::because)?;
    Ok(out)
}

/// The answer to the request with that correlation id, from a frame without its length.
pub fn decode_response<R: Request>(
    mut body: Bytes,
    version: i16,
    correlation_id: i32,
) -> Result<R::Response, Malformed> {
    let header: ResponseHeader = decode(&mut body, R::Response::header_version(version))?;
    if header.correlation_id != correlation_id {
        return Err(Malformed::because("the answer is to another request"));
    }
    decode(&mut body, version)
}

/// After an error or a cancelled call, drop the connection.
#[derive(Debug)]
pub struct Connection {
    stream: TcpStream,
    frames: Frames,
    correlation_id: i32,
    served: Vec<ApiVersion>,
    client_id: StrBytes,
}

impl Connection {
    /// Connects to `host:port`, and asks what the broker serves.
    pub async fn open(address: &str) -> io::Result<Self> {
        Self::open_as(address, "chronik-bench").await
    }

    pub async fn open_as(address: &str, client_id: &str) -> io::Result<Self> {
        let client_id = client_id.to_owned().into();
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let frames = Frames::new(MAX_RESPONSE_BYTES);
        let mut connection = Self { stream, frames, correlation_id: 0, served: Vec::new(), client_id };
        connection.served = connection.call_at(&ApiVersionsRequest::default(), 0).await?.api_keys;
        Ok(connection)
    }

    /// The newest version of a request that both sides know.
    pub fn version_of<R: Request>(&self) -> Option<i16> {
        self.version_among(ApiKey::try_from(R::KEY).ok()?, R::VERSIONS.min..=R::VERSIONS.max)
    }

    /// The newest of `versions` that the broker serves.
    pub fn version_among(&self, api: ApiKey, versions: RangeInclusive<i16>) -> Option<i16> {
        let served = self.served.iter().find(|served| served.api_key == api as i16)?;
        versions.rev().find(|version| (served.min_version..=served.max_version).contains(version))
    }

    /// The socket, which does not block, for a caller that goes on by itself.
    pub fn into_socket(self) -> io::Result<std::net::TcpStream> {
        self.stream.into_std()
    }

    /// Sends a request at its newest version. One that the broker does not serve is not sent.
    pub async fn call<R: Request>(&mut self, request: &R) -> io::Result<R::Response> {
        let version = self.version_of::<R>().ok_or_else(|| {
            io::Error::new(io::ErrorKind::Unsupported, format!("the broker does not serve API {}", R::KEY))
        })?;
        self.call_at(request, version).await
    }

    pub async fn call_at<R: Request>(&mut self, request: &R, version: i16) -> io::Result<R::Response> {
        let invalid = |error: Malformed| io::Error::new(io::ErrorKind::InvalidData, error);
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let out = encode_request(request, version, self.correlation_id, &self.client_id).map_err(invalid)?;
        self.stream.write_all(&out).await?;
        let body = self.frames.next(&mut self.stream).await?.freeze();
        decode_response::<R>(body, version, self.correlation_id).map_err(invalid)
    }
}
