//! Checks that librdkafka gets in where the control client did. It is stricter about a trust store, and its
//! producers would only time out.

use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer, ProducerContext};

use super::errors::{self, code_of};
use super::settings::{Logged, admin_settings, client_config};
use super::token_feed::WithTokens;
use crate::driver::ControlClient;
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::plan::Plan;

/// So that the run has ended 10 s after it began.
const TIMEOUT: Duration = Duration::from_secs(8);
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
    Some(match code {
        _ if reason.contains("certificate verify failed") => (
            "the broker's certificate is not trusted",
            "librdkafka needs the root CA in the trust store. Add it, or use --driver native.",
        ),
        Code::Authentication => ("the login was refused", "Use --driver native, whose login the broker takes."),
        _ => return None,
    })
}

pub(crate) fn log_in(control: &ControlClient, plan: &Plan) -> Outcome {
    let config = client_config(control, &admin_settings(plan));
    let client: BaseProducer<_> = config.create_with_context(Complaints::default()).map_err(errors::no_client)?;
    let client = WithTokens::new(control, client, BaseProducer::client);
    let mut last = "nothing answered".to_owned();
    let entered = interrupt::retry(TIMEOUT, || {
        if client.client().fetch_metadata(Some(&plan.topics.name), ATTEMPT).is_ok() {
            return Ok(Some(()));
        }
        client.poll(ATTEMPT / 10);
        for (code, reason) in client.context().0.lock().drain(..) {
            if let Some((cause, remedy)) = diagnose(code, &reason) {
                return Err(Failure::could_not_run(format!("for librdkafka, {cause}"), remedy));
            }
            last = reason;
        }
        Ok(None)
    })?;
    entered.ok_or_else(|| {
        let cause = format!("no broker let librdkafka in at {} within 8 s: {last}", control.servers);
        Failure::could_not_run(cause, "Check that `security.protocol` is that of the listener on this port.")
    })
}
