//! librdkafka's errors, under Kafka's names and with remedies.

use kafka_protocol::ResponseError;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::failure::Failure;

/// Kafka's name for an error that a broker sent, such as `NOT_LEADER_OR_FOLLOWER`, or librdkafka's for
/// one of its own, such as `MESSAGE_TIMED_OUT`.
pub(super) fn name(code: Code) -> String {
    let words = match ResponseError::try_from_code(code as i16).filter(|_| code as i32 >= -1) {
        None | Some(ResponseError::Unknown(_)) => format!("{code:?}"),
        Some(error) => format!("{error:?}"),
    };
    let mut name = String::new();
    for letter in words.chars() {
        name.extend((letter.is_ascii_uppercase() && !name.is_empty()).then_some('_'));
        name.push(letter.to_ascii_uppercase());
    }
    name
}

pub(super) fn code_of(error: &KafkaError) -> Code {
    match error {
        KafkaError::AdminOp(code) => *code,
        _ => error.rdkafka_error_code().unwrap_or(Code::Fail),
    }
}

/// What to do about an error that trying again will not cure.
fn remedy(code: Code) -> Option<&'static str> {
    Some(match code {
        Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed | Code::ClusterAuthorizationFailed => {
            "Ask the cluster's operator for that permission, or name a resource for which you have it."
        }
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            "Lower --message-size or --batch-size, or raise the topic's `max.message.bytes`."
        }
        Code::InvalidReplicationFactor => "Give a --replication-factor of at most the number of live brokers.",
        Code::InvalidConfig => "The cluster does not take one of the --topic-config settings, or its value.",
        Code::InvalidPartitions => "Give fewer --partitions.",
        Code::TopicDeletionDisabled => "Set `delete.topic.enable=true` on the brokers.",
        Code::UnsupportedFeature | Code::UnsupportedVersion => "This broker does not serve that request.",
        Code::UnsupportedCompressionType => "Choose another --compression.",
        Code::InvalidRecord => "The topic refuses these records. A compacted one needs a --key-pattern with keys.",
        Code::InvalidTopic | Code::PolicyViolation => "Choose a --topic, and a shape for it, that the cluster allows.",
        _ => return None,
    })
}

pub(super) const ABANDONED: &str = "ABANDONED_IN_FLIGHT";

pub(super) fn is_lasting(code: Code) -> bool {
    remedy(code).is_some()
}

/// `operation` names the resource too: "create topic `t`".
pub(super) fn refusal(operation: &str, code: Code) -> Failure {
    let remedy = remedy(code).unwrap_or("Check that the brokers are healthy; --verbose shows the client's log.");
    Failure::could_not_run(format!("could not {operation}: {}", name(code)), remedy)
}

pub(super) fn no_client(error: KafkaError) -> Failure {
    // Such an error shows the setting's value, which may be a secret.
    let why = if let KafkaError::ClientConfig(_, _, name, _) = &error {
        format!("it refuses `{name}`")
    } else {
        error.to_string()
    };
    let remedy = "Check the client's settings. With many clients, raise `ulimit -n` and `-u`.";
    Failure::could_not_run(format!("cannot start the Kafka client: {why}"), remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_have_kafkas_names() {
        let codes = [Code::NotLeaderForPartition, Code::MessageSizeTooLarge, Code::MessageTimedOut, Code::Unknown];
        assert_eq!(
            codes.map(name),
            ["NOT_LEADER_OR_FOLLOWER", "MESSAGE_TOO_LARGE", "MESSAGE_TIMED_OUT", "UNKNOWN_SERVER_ERROR"]
        );
    }
}
