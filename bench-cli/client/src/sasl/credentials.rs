//! Answers rsasl's questions for each mechanism.

use std::sync::Arc;

use openssl::hash::MessageDigest;
use parking_lot::Mutex;
use rsasl::callback::{Context, Request, SessionCallback, SessionData};
use rsasl::mechanisms::scram::properties::{Iterations, Salt, SaltedPassword};
use rsasl::prelude::{SASLConfig, SessionError};
use rsasl::property::{AuthId, OAuthBearerKV, OAuthBearerToken, Password};

use super::{Login, Mechanism};
use crate::oauth::Tokens;
use crate::{ExposeSecret, Refusal, Secret};

/// Kafka takes 16,384 at most. A server that asks for billions would hold a thread for hours.
const MOST_ITERATIONS: u32 = 1_000_000;

/// SCRAM's slow step, which is the same for every connection.
struct Salted {
    salt: Vec<u8>,
    iterations: u32,
    password: Vec<u8>,
}

struct PasswordAnswers {
    mechanism: Mechanism,
    username: Secret,
    password: Secret,
    salted: Mutex<Option<Salted>>,
}

impl PasswordAnswers {
    fn salted(&self, salt: &[u8], iterations: u32) -> Option<Vec<u8>> {
        let mut kept = self.salted.lock();
        if kept.as_ref().is_none_or(|kept| kept.salt != salt || kept.iterations != iterations) {
            let digest = match self.mechanism {
                Mechanism::ScramSha256 => MessageDigest::sha256(),
                Mechanism::ScramSha512 => MessageDigest::sha512(),
                Mechanism::Plain | Mechanism::OAuthBearer => return None,
            };
            let (plain, mut password) = (self.password.expose_secret().as_bytes(), vec![0; digest.size()]);
            openssl::pkcs5::pbkdf2_hmac(plain, salt, iterations as usize, digest, &mut password).ok()?;
            *kept = Some(Salted { salt: salt.to_vec(), iterations, password });
        }
        kept.as_ref().map(|kept| kept.password.clone())
    }
}

impl SessionCallback for PasswordAnswers {
    fn callback(&self, _: &SessionData, context: &Context<'_>, request: &mut Request<'_>) -> Result<(), SessionError> {
        request.satisfy::<AuthId>(self.username.expose_secret())?;
        match context.get_ref::<Salt>().zip(context.get_ref::<Iterations>()) {
            None => drop(request.satisfy::<Password>(self.password.expose_secret().as_bytes())?),
            Some((salt, iterations @ ..=MOST_ITERATIONS)) => {
                request.satisfy::<SaltedPassword>(&self.salted(salt, *iterations).unwrap_or_default())?;
            }
            Some(_) => {}
        }
        Ok(())
    }
}

struct TokenAnswers {
    token: Secret,
    extensions: Vec<(String, String)>,
}

impl SessionCallback for TokenAnswers {
    fn callback(&self, _: &SessionData, _: &Context<'_>, request: &mut Request<'_>) -> Result<(), SessionError> {
        let extensions: Vec<_> = self.extensions.iter().map(|(name, value)| (&name[..], &value[..])).collect();
        request.satisfy::<OAuthBearerToken>(self.token.expose_secret())?;
        request.satisfy::<OAuthBearerKV>(&extensions[..])?;
        Ok(())
    }
}

fn config_with(answers: impl SessionCallback + 'static) -> Arc<SASLConfig> {
    SASLConfig::builder().with_defaults().with_callback(answers).expect("the mechanisms are built in")
}

/// A login that is ready for use.
pub(crate) enum Credentials {
    Password(Mechanism, Arc<SASLConfig>),
    Token(Tokens),
}

impl Credentials {
    /// Gets the first token, and renews it on the present runtime from then on.
    pub(crate) async fn prepare(login: &Login) -> Result<Self, Refusal> {
        Ok(match login.clone() {
            Login::Password { mechanism, username, password } => {
                let answers = PasswordAnswers { mechanism, username, password, salted: Mutex::default() };
                Self::Password(mechanism, config_with(answers))
            }
            Login::Token { source, extensions } => Self::Token(Tokens::start(source, extensions).await?),
        })
    }

    pub(super) fn for_one_login(&self) -> Result<(Mechanism, Arc<SASLConfig>), Refusal> {
        Ok(match self {
            Self::Password(mechanism, config) => (*mechanism, Arc::clone(config)),
            Self::Token(tokens) => {
                let answers = TokenAnswers { token: tokens.current()?.value, extensions: tokens.extensions().to_vec() };
                (Mechanism::OAuthBearer, config_with(answers))
            }
        })
    }

    /// `words` are the broker's, which repeat a user's name and may repeat a token.
    pub(super) fn refusal(&self, words: &str) -> Refusal {
        match self {
            Self::Password(..) => Refusal::Password("the user name or the password is wrong".to_owned()),
            Self::Token(_) => {
                let answer: serde_json::Value = serde_json::from_str(words).unwrap_or_default();
                Refusal::Token(crate::oauth::error_code(&answer["status"]).unwrap_or("no reason was given").to_owned())
            }
        }
    }
}
