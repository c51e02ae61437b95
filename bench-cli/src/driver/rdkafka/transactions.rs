//! librdkafka's calls for transactions. Each waits only briefly and is then made again, which librdkafka allows, so
//! that the producer's thread can read its reports in between.
#![allow(unsafe_code)]

use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::errors;
use super::signals::{Context, Failed, checked_call, millis};
use crate::driver::transactions::End;
use crate::driver::{ClientError, FIRST_TRANSACTION_TIMEOUT};
use crate::failure::Outcome;
use crate::interrupt;

const CALL_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Transactions {
    /// While one is ending: whether it is being committed.
    ending: Option<bool>,
    /// Why a commit has become an abort.
    refused_commit: Option<ClientError>,
}

fn as_client_error(client: &Client<Context>, failed: Failed) -> ClientError {
    // Only the fatal error says why the producer is in no state for a call.
    let (code, text) = client.fatal_error().unwrap_or((failed.code, failed.text));
    let error = errors::client_error(code).with_words(text);
    if code == Code::Fenced { error.fenced() } else { error }
}

impl Transactions {
    pub(super) fn init(client: &Client<Context>, id: &str) -> Outcome<Self> {
        let mut last = ClientError::timed_out();
        let operation = format!("use the transactional id `{id}`");
        let ready = interrupt::retry(FIRST_TRANSACTION_TIMEOUT, || {
            // SAFETY: the client is alive.
            match unsafe { checked_call(c::rd_kafka_init_transactions(client.native_ptr(), millis(10 * CALL_TIMEOUT))) }
            {
                Ok(()) => Ok(Some(Self::default())),
                Err(failed) if failed.is_retriable => {
                    last = as_client_error(client, failed);
                    Ok(None)
                }
                Err(failed) => Err(as_client_error(client, failed).refusal(&operation)),
            }
        })?;
        ready.ok_or_else(|| last.refusal(&operation))
    }

    /// False while the last one is still ending.
    pub(super) fn begin(&mut self, client: &Client<Context>) -> Result<bool, ClientError> {
        if self.ending.is_some() && self.await_end(client).is_none() {
            return Ok(false);
        }
        // SAFETY: the client is alive.
        let begun = unsafe { checked_call(c::rd_kafka_begin_transaction(client.native_ptr())) };
        begun.map(|()| true).map_err(|failed| as_client_error(client, failed))
    }

    pub(super) fn end(&mut self, how: End) {
        self.ending = Some(how == End::Commit);
    }

    pub(super) fn await_end(&mut self, client: &Client<Context>) -> Option<Result<(), ClientError>> {
        let call = if self.ending? { c::rd_kafka_commit_transaction } else { c::rd_kafka_abort_transaction };
        // SAFETY: the client is alive.
        let outcome = match unsafe { checked_call(call(client.native_ptr(), millis(CALL_TIMEOUT))) } {
            Ok(()) => Ok(()),
            Err(failed) if failed.is_retriable => return None,
            Err(failed) if failed.requires_abort => {
                self.refused_commit =
                    self.refused_commit.take().or(self.ending?.then(|| as_client_error(client, failed)));
                self.ending = Some(false);
                return None;
            }
            Err(failed) => Err(as_client_error(client, failed)),
        };
        self.ending = None;
        Some(self.refused_commit.take().map_or(outcome, Err))
    }
}

/// Has batches sent although they have not lingered for their time. It takes a millisecond.
pub(super) fn end_lingering(client: &Client<Context>) {
    // SAFETY: the client is alive.
    unsafe { c::rd_kafka_flush(client.native_ptr(), 1) };
}
