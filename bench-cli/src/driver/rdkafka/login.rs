//! Finds out why a client cannot get in. An admin client only times out, and keeps the reason to itself.

use std::time::Duration;

use chronik_results::Workload;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer, ProducerContext};

use super::errors::{self, code_of};
use super::settings::{Logged, admin_settings, client_config};
use crate::driver::Access;
use crate::failure::{Failure, Outcome};
use crate::interrupt;

/// So that the run has ended 10 s after it began.
const PATIENCE: Duration = Duration::from_secs(8);
const ATTEMPT: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Complaints(Mutex<Vec<(Code, String)>>);

impl ClientContext for Complaints {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        Logged.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if code_of(&error) != Code::AllBrokersDown {
            self.0.lock().push((code_of(&error), reason.to_owned()));
        }
    }
}

impl ProducerContext for Complaints {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

/// What to do about a refusal that trying again will not lift.
fn diagnose(code: Code, reason: &str) -> Option<(&'static str, &'static str)> {
    let says = |words: &[&str]| words.iter().any(|word| reason.to_lowercase().contains(word));
    Some(match code {
        _ if says(&["certificate verify failed"]) => (
            "the broker's certificate is not trusted",
            "Give `ssl.truststore.location` the CA that signed it, and use a host name that it lists.",
        ),
        _ if says(&["alert"]) && says(&["certificate", "unknown ca"]) => (
            "the broker refused this client's certificate",
            "Give `ssl.keystore.location` a key whose certificate the broker trusts.",
        ),
        Code::Authentication if says(&["mechanism"]) && says(&["unsupported", "supported mechanisms"]) => {
            ("the login was refused", "Set `sasl.mechanism` to one that the listener offers.")
        }
        Code::Authentication => ("the login was refused", "Check the user name, the password and `sasl.mechanism`."),
        _ => return None,
    })
}

pub(crate) fn log_in(access: &Access, workload: &Workload) -> Outcome {
    let config = client_config(access, &admin_settings(workload, false));
    let client: BaseProducer<_> = config.create_with_context(Complaints::default()).map_err(errors::no_client)?;
    let mut last = "nothing answered".to_owned();
    let entered = interrupt::retry(PATIENCE, || {
        if client.client().fetch_metadata(Some(&workload.topic), ATTEMPT).is_ok() {
            return Ok(Some(()));
        }
        client.poll(ATTEMPT / 10);
        for (code, reason) in client.context().0.lock().drain(..) {
            if let Some((cause, remedy)) = diagnose(code, &reason) {
                return Err(Failure::could_not_run(format!("{cause}: {reason}"), remedy));
            }
            last = reason;
        }
        Ok(None)
    })?;
    entered.ok_or_else(|| {
        let cause = format!("no broker let this client in at {} within 8 s: {last}", access.servers);
        Failure::could_not_run(cause, "Check that `security.protocol` is that of the listener on this port.")
    })
}
