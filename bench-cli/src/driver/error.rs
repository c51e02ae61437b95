//! Errors under Kafka's names, and what to do about those that trying again will not cure.

use std::fmt::{self, Debug};

use chronik_client::{Error, Refusal};
use kafka_protocol::ResponseError;
use rustix::io::Errno;

use super::ErrorName;
use crate::failure::Failure;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ClientError {
    /// Such as `NOT_LEADER_OR_FOLLOWER`.
    pub(super) name: String,
    /// The broker's own words, or the client's.
    detail: Option<Detail>,
    kind: Kind,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Retriable,
    /// It says nothing of why no answer came.
    TimedOut,
    /// Trying again will not help, and the remedy may.
    Fatal { remedy: &'static str },
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Detail {
    AfterName(String),
    InPlaceOfName(String),
}

impl ClientError {
    /// One of the client's own. `words` are in camel case.
    pub(super) fn named(words: impl Debug) -> Self {
        let mut name = String::new();
        for letter in format!("{words:?}").chars() {
            name.extend((letter.is_ascii_uppercase() && !name.is_empty()).then_some('_'));
            name.push(letter.to_ascii_uppercase());
        }
        Self { name, ..Self::default() }
    }

    pub(super) fn of_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub(super) fn with_words(self, words: String) -> Self {
        Self { detail: Some(Detail::AfterName(words)), ..self }
    }

    /// For a transactional librdkafka producer, which cannot go on after that.
    pub(super) fn fenced(self) -> Self {
        let remedy = "A transaction outlasted its timeout. Raise -X transaction.timeout.ms, or use --driver native, which goes on.";
        self.of_kind(Kind::Fatal { remedy })
    }

    pub(super) fn timed_out() -> Self {
        Self::named(format_args!("MessageTimedOut")).of_kind(Kind::TimedOut)
    }

    /// For a message that was still in flight when the run had to end.
    pub(super) fn abandoned() -> Self {
        Self { name: ErrorName::AbandonedInFlight.as_str().to_owned(), ..Self::default() }
    }

    pub(super) fn old_format() -> Self {
        let remedy = "The topic holds messages from before Kafka 0.11. Use --driver rdkafka.";
        Self::named(ResponseError::UnsupportedForMessageFormat).of_kind(Kind::Fatal { remedy })
    }

    fn out_of_files() -> Self {
        let remedy = "Raise `ulimit -n`, or use fewer clients.";
        Self::named(format_args!("TooManyOpenFiles")).of_kind(Kind::Fatal { remedy })
    }

    pub(super) fn is_timeout(&self) -> bool {
        self.kind == Kind::TimedOut
    }

    pub(super) fn is_fatal(&self) -> bool {
        matches!(self.kind, Kind::Fatal { .. })
    }

    /// `operation` names the resource too: "create topic `t`".
    pub(crate) fn refusal(&self, operation: &str) -> Failure {
        let remedy = match self.kind {
            Kind::Fatal { remedy } => remedy,
            Kind::Retriable | Kind::TimedOut => "Check that the brokers are healthy; --verbose shows the client's log.",
        };
        Failure::could_not_run(format!("could not {operation}: {self}"), remedy)
    }
}

impl From<ResponseError> for ClientError {
    fn from(error: ResponseError) -> Self {
        match error {
            ResponseError::Unknown(code) => Self { name: format!("ERROR_{code}"), ..Self::default() },
            _ => Self::named(error).of_kind(kind_of(error)),
        }
    }
}

impl fmt::Display for ClientError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.detail {
            None => f.write_str(&self.name),
            Some(Detail::AfterName(words)) => write!(f, "{}: {words}", self.name),
            Some(Detail::InPlaceOfName(words)) => f.write_str(words),
        }
    }
}

impl From<&Error> for ClientError {
    fn from(error: &Error) -> Self {
        match error {
            Error::Broker { error, message } => {
                Self { detail: (!message.is_empty()).then(|| Detail::AfterName(message.clone())), ..(*error).into() }
            }
            Error::Unsupported(_) => ResponseError::UnsupportedVersion.into(),
            Error::TimedOut => ResponseError::RequestTimedOut.into(),
            Error::Connect(cause) if matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE)) => {
                Self::out_of_files()
            }
            Error::UnknownHost | Error::Connect(_) | Error::Io(_) => {
                Self { detail: Some(Detail::AfterName(error.to_string())), ..ResponseError::NetworkException.into() }
            }
            Error::Refused(refusal) => {
                let (name, remedy) = explain(refusal);
                Self {
                    name: name.to_owned(),
                    detail: Some(Detail::InPlaceOfName(refusal.to_string())),
                    kind: Kind::Fatal { remedy },
                }
            }
        }
    }
}

impl From<Error> for ClientError {
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}

/// Its name in a result, and its remedy.
fn explain(refusal: &Refusal) -> (&'static str, &'static str) {
    let tls = |remedy| ("SSL_HANDSHAKE_FAILED", remedy);
    let sasl = |remedy| ("SASL_AUTHENTICATION_FAILED", remedy);
    match refusal {
        Refusal::Untrusted(_) => tls("Give `ssl.truststore.location` a store with the CA that signed it."),
        Refusal::Expired => tls("Have it renewed, or check this machine's clock."),
        Refusal::NotYetValid => tls("Check this machine's clock."),
        Refusal::HostName(_) => {
            tls("Use a name that it lists, in the address and in the brokers' `advertised.listeners`. \
             An empty `ssl.endpoint.identification.algorithm` turns the check off.")
        }
        Refusal::ClientCertificate(_) => tls(
            "Give `ssl.keystore.location` a key whose certificate the broker trusts. Of several keys in a store, only the first is offered.",
        ),
        Refusal::Handshake(_) => {
            tls("Check that the listener takes TLS 1.2 or newer, and whether it wants a client certificate.")
        }
        Refusal::NoTls => {
            tls("Give the port of a listener with TLS, or set `security.protocol` to PLAINTEXT or SASL_PLAINTEXT.")
        }
        Refusal::ExpectsTls => tls("Give a --client-config whose `security.protocol` is SSL or SASL_SSL."),
        Refusal::NoSasl => {
            sasl("Give the port of a listener with SASL, or set `security.protocol` to SSL or PLAINTEXT.")
        }
        Refusal::ExpectsLogin(_) => {
            sasl("Give a --client-config with a login, and a `security.protocol` of SASL_SSL or SASL_PLAINTEXT.")
        }
        Refusal::Mechanism(..) => sasl("Set `sasl.mechanism` to one that the listener offers."),
        Refusal::Password(_) => sasl("Check the user name, the password and `sasl.mechanism`."),
        Refusal::Token(_) => sasl("Check the token's issuer, audience and scope against what the brokers expect."),
        Refusal::TokenCommand(_) => {
            sasl("Run the --token-command by hand, to see its own error. It has to print a token, and ask for nothing.")
        }
        Refusal::TokenEndpoint(_) => {
            sasl("Check `sasl.oauthbearer.token.endpoint.url`, and the client's id, secret and scope.")
        }
    }
}

pub(super) fn kind_of(error: ResponseError) -> Kind {
    use ResponseError::*;
    let remedy = match error {
        GroupAuthorizationFailed => {
            "Add --assign, which reads without a group. Or ask the cluster's operator for that permission."
        }
        TopicAuthorizationFailed | ClusterAuthorizationFailed => {
            "Ask the cluster's operator for that permission, or name a resource for which you have it."
        }
        TransactionalIdAuthorizationFailed => {
            "Give -X transactional.id=PREFIX with a prefix that this login may write. The run's own ids then start with it."
        }
        InvalidTransactionTimeout => {
            "Give an -X transaction.timeout.ms of at most the brokers' `transaction.max.timeout.ms`."
        }
        MessageTooLarge | RecordListTooLarge => {
            "Lower --message-size or --batch-size, or raise the topic's `max.message.bytes`."
        }
        InvalidReplicationFactor => "Give a --replication-factor of at most the number of live brokers.",
        InvalidConfig => "The cluster does not take one of the --topic-config settings, or its value.",
        InvalidPartitions => "Give fewer --partitions.",
        TopicDeletionDisabled => "Set `delete.topic.enable=true` on the brokers.",
        SecurityDisabled => "ACLs need an authorizer. Set `authorizer.class.name` on the cluster's nodes.",
        UnsupportedVersion => "This broker does not serve that request.",
        UnsupportedCompressionType => "Choose another --compression.",
        InvalidRecord => "The topic refuses these records. A compacted one needs a --key-pattern with keys.",
        InvalidTopicException | PolicyViolation => "Choose a --topic, and a shape for it, that the cluster allows.",
        RequestTimedOut => return Kind::TimedOut,
        _ => return Kind::Retriable,
    };
    Kind::Fatal { remedy }
}
