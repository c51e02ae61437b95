//! librdkafka's errors, as faults and failures.

use kafka_protocol::ResponseError;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::driver::Fault;
use crate::failure::Failure;

/// Under Kafka's name if a broker sent it, such as `NOT_LEADER_OR_FOLLOWER`, and under librdkafka's if it is
/// the client's own, such as `MESSAGE_TIMED_OUT`.
pub(super) fn fault(code: Code) -> Fault {
    match ResponseError::try_from_code(code as i16).filter(|_| code as i32 >= -1) {
        None if code == Code::UnsupportedFeature => Fault::named(code).like(ResponseError::UnsupportedVersion),
        None | Some(ResponseError::Unknown(_)) => Fault::named(code),
        Some(error) => error.into(),
    }
}

pub(super) fn name(code: Code) -> String {
    fault(code).name
}

pub(super) fn code_of(error: &KafkaError) -> Code {
    match error {
        KafkaError::AdminOp(code) => *code,
        _ => error.rdkafka_error_code().unwrap_or(Code::Fail),
    }
}

pub(super) fn is_lasting(code: Code) -> bool {
    fault(code).is_lasting()
}

/// `operation` names the resource too: "create topic `t`".
pub(super) fn refusal(operation: &str, code: Code) -> Failure {
    fault(code).refusal(operation)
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
