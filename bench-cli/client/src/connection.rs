//! A connection to one broker that sends one request at a time, and logs in again before its session ends.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes};
use chronik_wire::client::{decode_response, encode_request};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use kafka_protocol::protocol::{Request, StrBytes};

use crate::sasl::{self, Credentials};
use crate::{Error, Transport};

const PREFIX_BYTES: usize = 4;
const MAX_RESPONSE_BYTES: usize = 128 << 20;
/// A session is renewed after this share of it, and up to a tenth more, so that connections do not all pause at once.
const RENEWAL_SHARE: f64 = 0.75;

/// After an error or a cancelled call, drop it.
pub struct Connection {
    transport: Transport,
    pub(crate) client_id: StrBytes,
    correlation_id: i32,
    /// Each API's key, and its oldest and newest version.
    served: Box<[[i16; 3]]>,
    credentials: Option<Arc<Credentials>>,
    login_due: Option<Instant>,
}

fn api_of<R: Request>() -> ApiKey {
    ApiKey::try_from(R::KEY).expect("a request has a known key")
}

impl Connection {
    /// Asks what the broker serves.
    pub(crate) async fn greet(
        transport: Transport,
        client_id: StrBytes,
        credentials: Option<Arc<Credentials>>,
    ) -> Result<Self, Error> {
        let served = Box::default();
        let mut connection = Self { transport, client_id, correlation_id: 0, served, credentials, login_due: None };
        let listed = connection.exchange_at(&ApiVersionsRequest::default(), 0).await?.api_keys;
        connection.served = listed.iter().map(|api| [api.api_key, api.min_version, api.max_version]).collect();
        Ok(connection)
    }

    /// No request may be in flight.
    pub async fn log_in(&mut self) -> Result<(), Error> {
        let (Some(credentials), began) = (self.credentials.clone(), Instant::now()) else { return Ok(()) };
        let lifetime = sasl::log_in(self, &credentials).await?;
        let share = RENEWAL_SHARE + fastrand::f64() / 10.0;
        self.login_due = lifetime.and_then(|lifetime| began.checked_add(lifetime.mul_f64(share)));
        Ok(())
    }

    /// Whether the next request has to be a login: a broker hangs up on any other once the session has ended.
    #[inline]
    pub fn is_login_due(&self) -> bool {
        self.login_due.is_some_and(|due| Instant::now() >= due)
    }

    /// The newest version of a request that both sides know.
    pub fn version_of<R: Request>(&self) -> Option<i16> {
        self.version_among(api_of::<R>(), R::VERSIONS.min..=R::VERSIONS.max)
    }

    /// The newest of `versions` that the broker serves.
    pub fn version_among(&self, api: ApiKey, versions: RangeInclusive<i16>) -> Option<i16> {
        let [_, oldest, newest] = self.served.iter().find(|[key, ..]| *key == api as i16)?;
        Some(*newest.min(versions.end())).filter(|version| version >= oldest.max(versions.start()))
    }

    /// For a caller that writes its own requests, and keeps several in flight.
    #[inline]
    pub fn transport(&mut self) -> &mut Transport {
        &mut self.transport
    }

    /// Sends a request at its newest version. One that the broker does not serve is not sent.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, Error> {
        self.call_among(request, R::VERSIONS.min..=R::VERSIONS.max).await
    }

    /// At the newest of `versions`.
    pub async fn call_among<R: Request>(
        &mut self,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response, Error> {
        if self.is_login_due() {
            self.log_in().await?;
        }
        self.exchange(request, versions).await
    }

    /// Whatever the state of the session.
    pub(crate) async fn exchange<R: Request>(
        &mut self,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response, Error> {
        let version = self.version_among(api_of::<R>(), versions).ok_or(Error::Unsupported(api_of::<R>()))?;
        self.exchange_at(request, version).await
    }

    async fn exchange_at<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response, Error> {
        self.correlation_id = self.correlation_id.wrapping_add(1) & i32::MAX;
        let out = encode_request(request, version, self.correlation_id, &self.client_id).map_err(Error::malformed)?;
        self.transport.write_all(&out).await?;
        decode_response::<R>(self.read_frame().await?, version, self.correlation_id).map_err(Error::malformed)
    }

    async fn read_frame(&mut self) -> Result<Bytes, Error> {
        let mut bytes = Vec::new();
        self.transport.read_at_least(&mut bytes, PREFIX_BYTES).await?;
        let length = (&bytes[..]).get_u32() as usize;
        if length > MAX_RESPONSE_BYTES {
            return Err(Error::malformed("the answer is not Kafka's, or is over the limit of 128 MiB"));
        }
        self.transport.read_at_least(&mut bytes, PREFIX_BYTES + length).await?;
        if bytes.len() > PREFIX_BYTES + length {
            return Err(Error::malformed("there is more than one answer to a request"));
        }
        Ok(Bytes::from(bytes).split_off(PREFIX_BYTES))
    }
}
