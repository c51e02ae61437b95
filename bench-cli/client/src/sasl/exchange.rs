//! A login over SaslHandshake and SaslAuthenticate: the first on a connection, or a later one (KIP-368).

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use rsasl::prelude::{Mechname, SASLClient};

use super::{Credentials, Mechanism};
use crate::error::one_line;
use crate::{Connection, Error, Refusal, checked};

/// SCRAM takes three steps, the most of any mechanism.
const MOST_STEPS: usize = 3;

/// `Some` with the listener's mechanisms, if it does not offer that one.
async fn shake_hands(connection: &mut Connection, mechanism: &'static str) -> Result<Option<Vec<String>>, Error> {
    let request = SaslHandshakeRequest::default().with_mechanism(mechanism.into());
    let response = match connection.exchange(&request, 1..=1).await {
        Err(Error::Unsupported(_)) => return Err(Refusal::NoSasl.into()),
        response => response?,
    };
    match ResponseError::try_from_code(response.error_code) {
        None => Ok(None),
        Some(ResponseError::UnsupportedSaslMechanism) => {
            Ok(Some(response.mechanisms.iter().map(|name| one_line(name)).collect()))
        }
        Some(ResponseError::IllegalSaslState) => Err(Refusal::NoSasl.into()),
        Some(error) => Err(error.into()),
    }
}

/// `None` if the listener takes no login. The connection is of no use afterwards.
pub(crate) async fn offered_mechanisms(mut connection: Connection) -> Option<Vec<String>> {
    shake_hands(&mut connection, "").await.ok().flatten().filter(|offered| !offered.is_empty())
}

/// Gives how long the broker lets the session last, if it sets a limit.
pub(crate) async fn log_in(connection: &mut Connection, credentials: &Credentials) -> Result<Option<Duration>, Error> {
    let (mechanism, config) = credentials.for_one_login()?;
    if let Some(offered) = shake_hands(connection, mechanism.name()).await? {
        return Err(Refusal::Mechanism(mechanism.name(), offered).into());
    }
    let name = Mechname::parse(mechanism.name().as_bytes()).expect("the name is a mechanism's");
    let mut session = SASLClient::new(config).start_suggested(&[name]).expect("the mechanism is built in");
    let (mut challenge, mut lifetime_ms) = (None, 0);
    for _ in 0..MOST_STEPS {
        let mut message = Vec::new();
        let state = session
            .step(challenge.as_deref(), &mut message)
            .map_err(|error| Refusal::Password(format!("{} failed: {error}", mechanism.name())))?;
        if !message.is_empty() {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
            let response = connection.exchange(&request, 0..=2).await?;
            match checked(response.error_code, response.error_message.as_ref()) {
                Err(Error::Broker { error: ResponseError::SaslAuthenticationFailed, message }) => {
                    return Err(credentials.refusal(&message).into());
                }
                answer => answer?,
            }
            // Whatever a broker says to a token is why it refuses it.
            if mechanism == Mechanism::OAuthBearer && !response.auth_bytes.is_empty() {
                return Err(credentials.refusal(&String::from_utf8_lossy(&response.auth_bytes)).into());
            }
            (challenge, lifetime_ms) = (Some(response.auth_bytes), response.session_lifetime_ms);
        }
        if state.is_finished() {
            return Ok((lifetime_ms > 0).then(|| Duration::from_millis(lifetime_ms as u64)));
        }
    }
    Err(Error::malformed("the login does not come to an end"))
}
