//! Errors under Kafka's names, and what to do about those that trying again will not cure.

use std::fmt::Debug;

use kafka_protocol::ResponseError;

use crate::failure::Failure;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Fault {
    /// Such as `NOT_LEADER_OR_FOLLOWER`.
    pub(super) name: String,
    remedy: Option<&'static str>,
}

impl Fault {
    /// One of the client's own. `words` are in camel case.
    pub(super) fn named(words: impl Debug) -> Self {
        let mut name = String::new();
        for letter in format!("{words:?}").chars() {
            name.extend((letter.is_ascii_uppercase() && !name.is_empty()).then_some('_'));
            name.push(letter.to_ascii_uppercase());
        }
        Self { name, remedy: None }
    }

    pub(super) fn timed_out() -> Self {
        Self::named(format_args!("MessageTimedOut"))
    }

    /// For a message that was still in flight when the run had to end.
    pub(super) fn abandoned() -> Self {
        Self::named(format_args!("AbandonedInFlight"))
    }

    pub(super) fn old_format() -> Self {
        let remedy = Some("The topic holds messages from before Kafka 0.11. Use --driver rdkafka.");
        Self { remedy, ..Self::named(ResponseError::UnsupportedForMessageFormat) }
    }

    pub(super) fn out_of_files() -> Self {
        let remedy = Some("Raise `ulimit -n`, or use fewer clients.");
        Self { remedy, ..Self::named(format_args!("TooManyOpenFiles")) }
    }

    /// The same remedy as for a broker's `error`.
    pub(super) fn like(self, error: ResponseError) -> Self {
        Self { remedy: remedy(error), ..self }
    }

    pub(super) fn is_timeout(&self) -> bool {
        self.name.ends_with("_TIMED_OUT")
    }

    pub(super) fn is_lasting(&self) -> bool {
        self.remedy.is_some()
    }

    /// `operation` names the resource too: "create topic `t`".
    pub(super) fn refusal(&self, operation: &str) -> Failure {
        let remedy = self.remedy.unwrap_or("Check that the brokers are healthy; --verbose shows the client's log.");
        Failure::could_not_run(format!("could not {operation}: {}", self.name), remedy)
    }
}

impl From<ResponseError> for Fault {
    fn from(error: ResponseError) -> Self {
        match error {
            ResponseError::Unknown(code) => Self { name: format!("ERROR_{code}"), remedy: None },
            _ => Self::named(error).like(error),
        }
    }
}

fn remedy(error: ResponseError) -> Option<&'static str> {
    use ResponseError::*;
    Some(match error {
        GroupAuthorizationFailed => {
            "Add --assign, which reads without a group. Or ask the cluster's operator for that permission."
        }
        TopicAuthorizationFailed | ClusterAuthorizationFailed => {
            "Ask the cluster's operator for that permission, or name a resource for which you have it."
        }
        MessageTooLarge | RecordListTooLarge => {
            "Lower --message-size or --batch-size, or raise the topic's `max.message.bytes`."
        }
        InvalidReplicationFactor => "Give a --replication-factor of at most the number of live brokers.",
        InvalidConfig => "The cluster does not take one of the --topic-config settings, or its value.",
        InvalidPartitions => "Give fewer --partitions.",
        TopicDeletionDisabled => "Set `delete.topic.enable=true` on the brokers.",
        UnsupportedVersion => "This broker does not serve that request.",
        UnsupportedCompressionType => "Choose another --compression.",
        InvalidRecord => "The topic refuses these records. A compacted one needs a --key-pattern with keys.",
        InvalidTopicException | PolicyViolation => "Choose a --topic, and a shape for it, that the cluster allows.",
        _ => return None,
    })
}
