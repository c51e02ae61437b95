//! The SASL mechanisms, and what each logs in with.
//!
//! A new one is a variant of [`Mechanism`], with its credentials in `credentials.rs`. The benchmark reads them from a
//! user's settings in `config/security.rs`.

mod credentials;
mod exchange;
mod jaas;

use std::sync::Arc;

pub(crate) use credentials::Credentials;
pub(crate) use exchange::{log_in, offered_mechanisms};
pub use jaas::jaas_options;

use crate::Secret;
use crate::oauth::TokenSource;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    OAuthBearer,
}

impl Mechanism {
    pub const ALL: [Self; 4] = [Self::Plain, Self::ScramSha256, Self::ScramSha512, Self::OAuthBearer];

    /// As `sasl.mechanism` and the protocol spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }
}

#[derive(Debug, Clone)]
pub enum Login {
    /// For PLAIN and SCRAM. Some clusters use an API key for the name.
    Password { mechanism: Mechanism, username: Secret, password: Secret },
    /// For OAUTHBEARER, with the extensions of KIP-342.
    Token { source: Arc<TokenSource>, extensions: Vec<(String, String)> },
}

impl Login {
    pub fn mechanism(&self) -> Mechanism {
        match self {
            Self::Password { mechanism, .. } => *mechanism,
            Self::Token { .. } => Mechanism::OAuthBearer,
        }
    }
}
