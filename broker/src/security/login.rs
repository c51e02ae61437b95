//! The SASL login of one connection, and each later one (KIP-368). Messages and time come in as arguments.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chronik_client::ExposeSecret;
use chronik_client::sasl::Mechanism;
use kafka_protocol::ResponseError;
use openssl::sha::sha256;
use uuid::Uuid;

use super::scram::Challenge;
use crate::config::SaslSettings;
use crate::metadata::{Image, Refusal, ScramMechanism};

enum Stage {
    AwaitsHandshake,
    AwaitsFirstMessage(Mechanism),
    AwaitsProof(Mechanism, Box<Challenge>),
    LoggedIn {
        until: Option<Instant>,
    },
    /// Nothing follows this one.
    Refused,
}

pub(crate) struct Login {
    settings: Arc<SaslSettings>,
    stage: Stage,
    /// Of the first login. A later one has to be the same.
    identity: Option<(Mechanism, String)>,
}

impl Login {
    pub(crate) fn new(settings: Arc<SaslSettings>) -> Self {
        Self { settings, stage: Stage::AwaitsHandshake, identity: None }
    }

    pub(crate) fn mechanisms(&self) -> &[Mechanism] {
        &self.settings.mechanisms
    }

    /// Whose requests are served now: nobody's during a login, or once the session has ended.
    pub(crate) fn user(&self, now: Instant) -> Option<&str> {
        let is_valid = matches!(self.stage, Stage::LoggedIn { until } if until.is_none_or(|until| now < until));
        self.identity.as_ref().filter(|_| is_valid).map(|(_, user)| user.as_str())
    }

    pub(crate) fn has_succeeded_once(&self) -> bool {
        self.identity.is_some()
    }

    pub(crate) fn is_under_way(&self) -> bool {
        matches!(self.stage, Stage::AwaitsFirstMessage(_) | Stage::AwaitsProof(..))
    }

    pub(crate) fn is_refused(&self) -> bool {
        matches!(self.stage, Stage::Refused)
    }

    /// How long a login that has just succeeded lasts, if there is a limit.
    pub(crate) fn lifetime(&self) -> Option<Duration> {
        self.settings.session_lifetime.filter(|_| matches!(self.stage, Stage::LoggedIn { .. }))
    }

    pub(crate) fn begin(&mut self, mechanism: &str) -> Result<(), ResponseError> {
        let before = std::mem::replace(&mut self.stage, Stage::Refused);
        if !matches!(before, Stage::AwaitsHandshake | Stage::LoggedIn { .. }) {
            return Err(ResponseError::IllegalSaslState);
        }
        let offered = self.mechanisms().iter().find(|offered| offered.name() == mechanism);
        self.stage = Stage::AwaitsFirstMessage(*offered.ok_or(ResponseError::UnsupportedSaslMechanism)?);
        Ok(())
    }

    /// Takes the client's next message, and gives the answer. An error is the same for any wrong credentials.
    pub(crate) fn step(&mut self, message: &[u8], image: &Image, now: Instant) -> Result<String, Refusal> {
        let text = str::from_utf8(message).unwrap_or_default();
        let (mechanism, proved) = match std::mem::replace(&mut self.stage, Stage::Refused) {
            Stage::AwaitsFirstMessage(Mechanism::Plain) => (Mechanism::Plain, self.check_password(text)),
            Stage::AwaitsFirstMessage(mechanism) => {
                let scram =
                    if mechanism == Mechanism::ScramSha256 { ScramMechanism::Sha256 } else { ScramMechanism::Sha512 };
                if let Some(challenge) = Challenge::new(scram, text, image, &Uuid::new_v4().simple().to_string()) {
                    let answer = challenge.text.clone();
                    self.stage = Stage::AwaitsProof(mechanism, Box::new(challenge));
                    return Ok(answer);
                }
                (mechanism, None)
            }
            Stage::AwaitsProof(mechanism, challenge) => (mechanism, challenge.verify(text)),
            _ => return Err(Refusal::new(ResponseError::IllegalSaslState, "a login begins with SaslHandshake")),
        };
        let failed =
            |why| Refusal::new(ResponseError::SaslAuthenticationFailed, format!("Authentication failed: {why}"));
        let (user, answer) = proved.ok_or_else(|| failed("Invalid username or password"))?;
        if *self.identity.get_or_insert_with(|| (mechanism, user.clone())) != (mechanism, user) {
            return Err(failed("a connection cannot change its user or its mechanism"));
        }
        self.stage = Stage::LoggedIn { until: self.settings.session_lifetime.map(|lifetime| now + lifetime) };
        Ok(answer)
    }

    /// PLAIN's one message (RFC 4616). Its answer is empty.
    fn check_password(&self, message: &str) -> Option<(String, String)> {
        let (acting_for, rest) = message.split_once('\0')?;
        let (user, password) = rest.split_once('\0')?;
        let expected = self.settings.passwords.get(user)?.expose_secret();
        // The digests are of one length, so the time that this takes tells nothing.
        let is_right = openssl::memcmp::eq(&sha256(password.as_bytes()), &sha256(expected.as_bytes()));
        (is_right && !password.is_empty() && ["", user].contains(&acting_for)).then(|| (user.to_owned(), String::new()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new_login() -> Login {
        let passwords = [("al", "secret"), ("bo", "other")].map(|(user, password)| (user.to_owned(), password.into()));
        let (mechanisms, session_lifetime) = (vec![Mechanism::Plain], Some(Duration::from_secs(60)));
        Login::new(Arc::new(SaslSettings { mechanisms, passwords: passwords.into(), session_lifetime }))
    }

    fn log_in(login: &mut Login, message: &str, now: Instant) -> bool {
        login.begin("PLAIN").is_ok() && login.step(message.as_bytes(), &Image::default(), now).is_ok()
    }

    #[test]
    fn only_a_users_own_password_logs_in_and_a_refusal_is_final() {
        let now = Instant::now();
        assert!(log_in(&mut new_login(), "\0al\0secret", now) && log_in(&mut new_login(), "al\0al\0secret", now));
        for wrong in ["\0al\0other", "\0al\0", "\0cy\0secret", "bo\0al\0secret", "\0al\0secret\0", "al", ""] {
            let mut login = new_login();
            assert!(!log_in(&mut login, wrong, now) && !log_in(&mut login, "\0al\0secret", now), "{wrong:?}");
            assert!(login.is_refused() && login.user(now).is_none());
        }
        assert!(new_login().step(b"\0al\0secret", &Image::default(), now).is_err());
        assert_eq!(new_login().begin("SCRAM-SHA-256"), Err(ResponseError::UnsupportedSaslMechanism));
    }

    #[test]
    fn a_session_ends_unless_the_same_user_logs_in_again() {
        let (mut login, start) = (new_login(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert!(log_in(&mut login, "\0al\0secret", start));
        assert_eq!([59, 60].map(|seconds| login.user(at(seconds))), [Some("al"), None]);
        assert!(log_in(&mut login, "\0al\0secret", at(61)) && login.user(at(120)) == Some("al"));
        assert!(login.begin("PLAIN").is_ok() && login.user(at(62)).is_none());
        assert!(login.step(b"\0bo\0other", &Image::default(), at(62)).is_err() && login.is_refused());
    }
}
