//! librdkafka's errors, as client errors and failures.

use kafka_protocol::ResponseError;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::driver::ClientError;
use crate::driver::error::{Kind, kind_of};
use crate::failure::Failure;

/// Under Kafka's name if a broker sent it, such as `NOT_LEADER_OR_FOLLOWER`, and under librdkafka's if it is
/// the client's own, such as `MESSAGE_TIMED_OUT`.
pub(super) fn client_error(code: Code) -> ClientError {
    match ResponseError::try_from_code(code as i16).filter(|_| code as i32 >= -1) {
        None if code == Code::UnsupportedFeature => {
            ClientError::named(code).of_kind(kind_of(ResponseError::UnsupportedVersion))
        }
        None if matches!(code, Code::MessageTimedOut | Code::OperationTimedOut) => {
            ClientError::named(code).of_kind(Kind::TimedOut)
        }
        None | Some(ResponseError::Unknown(_)) => ClientError::named(code),
        Some(error) => error.into(),
    }
}

pub(super) fn code_of(error: &KafkaError) -> Code {
    match error {
        KafkaError::AdminOp(code) => *code,
        _ => error.rdkafka_error_code().unwrap_or(Code::Fail),
    }
}

pub(super) fn is_fatal(code: Code) -> bool {
    client_error(code).is_fatal()
}

/// `operation` names the resource too: "create topic `t`".
pub(super) fn refusal(operation: &str, code: Code) -> Failure {
    client_error(code).refusal(operation)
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

    fn name(code: Code) -> String {
        client_error(code).name
    }

    #[test]
    fn errors_have_kafkas_names() {
        let codes = [Code::NotLeaderForPartition, Code::MessageSizeTooLarge, Code::MessageTimedOut, Code::Unknown];
        assert_eq!(
            codes.map(name),
            ["NOT_LEADER_OR_FOLLOWER", "MESSAGE_TOO_LARGE", "MESSAGE_TIMED_OUT", "UNKNOWN_SERVER_ERROR"]
        );
    }
}
