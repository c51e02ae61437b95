//! The checks of the flags for transactions.

use std::time::Duration;

use chronik_results::{Acks, Mode};

use super::flags::LoadFlags;
use super::resolve::{refuse_if, within};
use crate::driver::MOST_TRANSACTION_MESSAGES;
use crate::failure::Outcome;
use crate::plan::{Plan, Transactions};

/// A transaction's timeout is twice its time, and Kafka allows 15 minutes.
const TIMES: std::ops::RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(7 * 60);

impl LoadFlags {
    pub(crate) fn has_transactions(&self) -> bool {
        self.transaction_size.is_some() || self.transaction_time.is_some()
    }

    /// Call once the producers' other settings are known.
    pub(super) fn resolve_transactions(&self, plan: &mut Plan) -> Outcome {
        if !self.has_transactions() {
            let remedy = "Add --transaction-size or --transaction-time.";
            return refuse_if(self.abort_share > Some(0.0), "--abort-share is for transactions", remedy);
        }
        refuse_if(
            !matches!(plan.mode, Mode::Produce | Mode::RoundTrip),
            "transactions are for a --mode that sends messages",
            "Use produce or round-trip. `consume` reads committed with -X isolation.level=read_committed.",
        )?;
        refuse_if(
            self.acks.is_some() && plan.producers.acks != Acks::All,
            "transactions need every in-sync replica's acknowledgement",
            "Give --acks all.",
        )?;
        refuse_if(
            self.transaction_time.is_some_and(|time| !TIMES.contains(&time)),
            "--transaction-time is out of range",
            "Give a time from 1ms to 7m.",
        )?;
        let checked = |size| within("--transaction-size", size, 1..=MOST_TRANSACTION_MESSAGES, "10,000,000 messages");
        (plan.producers.acks, plan.producers.idempotent) = (Acks::All, true);
        plan.producers.transactions = Some(Transactions {
            size: self.transaction_size.map(checked).transpose()?,
            time: self.transaction_time,
            abort_share: self.abort_share.unwrap_or(0.0),
            id_prefix: self.implied.transaction_prefix.clone(),
        });
        Ok(())
    }
}
