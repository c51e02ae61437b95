//! What can go wrong between this client and a cluster. No error holds a secret.

use std::io;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// With the broker's own words, which may be empty.
    #[error("{error:?}{}{message}", if message.is_empty() { "" } else { ": " })]
    Broker { error: ResponseError, message: String },
    /// The request was not sent.
    #[error("the broker does not serve {0:?}")]
    Unsupported(ApiKey),
    #[error("timed out")]
    TimedOut,
    #[error("the host name is unknown")]
    UnknownHost,
    /// No connection was made, so nothing was sent.
    #[error("{}", .0.kind())]
    Connect(io::Error),
    /// The connection broke, or its answer made no sense.
    #[error("{0}")]
    Io(io::Error),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// Why the two sides do not let each other in. Trying again with the same settings will not help.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the server's certificate is not trusted ({0})")]
    Untrusted(&'static str),
    #[error("the server's certificate has expired")]
    Expired,
    #[error("the server's certificate is not valid yet")]
    NotYetValid,
    #[error("the server's certificate does not list the host name {0} in its subjectAltName")]
    HostName(String),
    #[error("the server wants a client certificate, and got none that it trusts ({0})")]
    ClientCertificate(String),
    #[error("the TLS handshake failed ({0})")]
    Handshake(String),
    #[error("the listener does not speak TLS")]
    NoTls,
    #[error("the listener expects TLS")]
    ExpectsTls,
    #[error("the listener takes no SASL login")]
    NoSasl,
    #[error("the listener expects a login, by {}", .0.join(" or "))]
    ExpectsLogin(Vec<String>),
    #[error("the login was refused: the listener does not offer {0}, only {offered}", offered = .1.join(" and "))]
    Mechanism(&'static str, Vec<String>),
    #[error("the login was refused ({0})")]
    Password(String),
    #[error("the login was refused: the broker does not accept the token ({0})")]
    Token(String),
    #[error("the token command {0}")]
    TokenCommand(String),
    #[error("the token endpoint {0}")]
    TokenEndpoint(String),
}

impl Error {
    /// Whether the same request may work later. Any other error is fatal to it.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Broker { error, .. } => error.is_retriable(),
            Self::TimedOut | Self::UnknownHost | Self::Connect(_) | Self::Io(_) => true,
            Self::Unsupported(_) | Self::Refused(_) => false,
        }
    }

    /// The error code, if a broker gave one.
    pub fn code(&self) -> Option<ResponseError> {
        if let Self::Broker { error, .. } = self { Some(*error) } else { None }
    }

    /// For an error on the way to a request, which was therefore never sent.
    pub fn unsent(self) -> Self {
        if let Self::Io(error) = self { Self::Connect(error) } else { self }
    }

    pub(crate) fn malformed(why: impl std::fmt::Display) -> Self {
        Self::Io(io::Error::new(io::ErrorKind::InvalidData, why.to_string()))
    }
}

impl From<ResponseError> for Error {
    fn from(error: ResponseError) -> Self {
        Self::Broker { error, message: String::new() }
    }
}

impl From<io::Error> for Error {
    /// A TLS alert arrives as an I/O error with a [`Refusal`] inside.
    fn from(error: io::Error) -> Self {
        error.downcast::<Refusal>().map_or_else(Self::Io, Self::Refused)
    }
}

/// Another party's words, fit for one line of an error.
pub(crate) fn one_line(text: &str) -> String {
    const MOST_LETTERS: usize = 500;
    let line: String = text.replace(char::is_control, " ").chars().take(MOST_LETTERS).collect();
    line.trim().trim_end_matches('.').to_owned()
}

/// An answer's error code, with its message.
pub fn checked(error_code: i16, message: Option<&StrBytes>) -> Result<(), Error> {
    let Some(error) = ResponseError::try_from_code(error_code) else { return Ok(()) };
    Err(Error::Broker { error, message: message.map_or_else(String::new, |message| one_line(message)) })
}

pub async fn within<T>(timeout: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(timeout, work).await.unwrap_or(Err(Error::TimedOut))
}
