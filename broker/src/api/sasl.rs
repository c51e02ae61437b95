//! SaslHandshake and SaslAuthenticate.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chronik_wire::frame::{self, Header};
use chronik_wire::{Malformed, decode_within};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::{Broker, Session, code, text};
use crate::metadata::Refusal;

pub(super) const HANDSHAKE_SERVED: RangeInclusive<i16> = 0..=1;
pub(super) const AUTHENTICATE_SERVED: RangeInclusive<i16> = 0..=2;
const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// Slows down whoever guesses passwords. It is Kafka's default.
const REFUSAL_DELAY: Duration = Duration::from_millis(100);

pub(super) fn handshake(
    session: &mut Session,
    header: Header,
    mut body: Bytes,
    out: &mut Vec<u8>,
) -> Result<(), Malformed> {
    let request: SaslHandshakeRequest = decode_within(&mut body, header.version, MAX_MESSAGE_BYTES)?;
    session.has_bare_tokens = header.version == 0;
    let outcome =
        session.login.as_mut().map_or(Err(ResponseError::IllegalSaslState), |login| login.begin(&request.mechanism));
    let offered = session.login.iter().flat_map(|login| login.mechanisms()).map(|mechanism| mechanism.name().into());
    header.respond(
        out,
        &SaslHandshakeResponse::default().with_error_code(code(&outcome)).with_mechanisms(offered.collect()),
    )
}

fn step(broker: &Broker, session: &mut Session, message: &[u8]) -> Result<String, Refusal> {
    let no_login = || Refusal::new(ResponseError::IllegalSaslState, "this listener takes no SASL login");
    let now = Instant::now();
    let answer = session.login.as_mut().ok_or_else(no_login)?.step(message, &broker.replicas.image(), now)?;
    session.adopt_login(now);
    Ok(answer)
}

pub(super) async fn authenticate(
    broker: &Broker,
    session: &mut Session,
    header: Header,
    mut body: Bytes,
    out: &mut Vec<u8>,
) -> Result<(), Malformed> {
    let request: SaslAuthenticateRequest = decode_within(&mut body, header.version, MAX_MESSAGE_BYTES)?;
    let response = match step(broker, session, &request.auth_bytes) {
        Ok(answer) => {
            let lifetime = session.login.as_ref().and_then(|login| login.lifetime()).unwrap_or_default();
            let response = SaslAuthenticateResponse::default().with_error_message(None).with_auth_bytes(answer.into());
            response.with_session_lifetime_ms(lifetime.as_millis() as i64)
        }
        Err(refusal) => {
            tokio::time::sleep(REFUSAL_DELAY).await;
            SaslAuthenticateResponse::default().with_error_code(refusal.code).with_error_message(Some(text(refusal)))
        }
    };
    header.respond(out, &response)
}

/// No error can be sent in this form, so a refusal closes the connection.
pub(super) fn bare_token(
    broker: &Broker,
    session: &mut Session,
    token: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), Malformed> {
    let answer = step(broker, session, token).map_err(Malformed::because)?;
    frame::write(out, |out| out.extend_from_slice(answer.as_bytes()));
    Ok(())
}
