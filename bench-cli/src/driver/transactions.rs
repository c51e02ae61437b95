//! One producer's loop in a run with transactions. As in an application, it has one open at a time, and sends nothing
//! while that ends. What falls due meanwhile is late, and is timed from when it was due.

use std::time::Duration;

use super::ledger::{Ledger, TransactionOutcome};
use super::sender::{Producer, Supply, drain, send_until_done};
use super::settings::transaction_timeout;
use super::{ClientError, Job};
use crate::interrupt;
use crate::load::RunId;
use crate::plan::{Plan, Transactions};

/// A transaction's messages are remembered until it ends.
pub(crate) const MOST_TRANSACTION_MESSAGES: u64 = 10_000_000;
/// After the window has closed, further transactions take what was due in it for this long.
const CATCH_UP_NS: u64 = 1_000_000_000;
/// A run that has been stopped still waits this long for a transaction to end.
const LAST_END_NS: u64 = 5_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Commit,
    Abort,
    /// Some message may still be on its way, so the producer needs a new epoch too.
    AbortAfterFailure,
}

/// No application has it, so none is fenced. `number` is the producer's, among all of the run's.
pub(crate) fn transactional_id(plan: &Plan, run: RunId, number: usize) -> Option<String> {
    let prefix = plan.producers.transactions.as_ref()?.id_prefix.as_ref();
    Some(format!("{}chronik-bench-{run}-{number}", prefix.map_or(String::new(), |prefix| format!("{prefix}-"))))
}

/// Aborts are evenly spaced, so that any stretch of a run has its share.
fn is_aborted(number: u64, share: f64) -> bool {
    let aborts_before = |number: u64| (number as f64 * share + 1e-9).floor();
    aborts_before(number + 1) > aborts_before(number)
}

/// `first_number` sets this producer's aborts apart from the others'.
pub(super) async fn send_in_transactions<'pool>(
    producer: &mut impl Producer<'pool>,
    supply: &mut Supply<'pool>,
    ledger: &mut Ledger<'_>,
    (rules, first_number): (&Transactions, u64),
) {
    let Job { timeline, .. } = ledger.job;
    while !supply.pacer.is_spent() && begin(producer, ledger).await {
        let sent_before = supply.pacer.sent();
        let is_done = fill(producer, supply, ledger, rules).await;
        if supply.pacer.sent() == sent_before {
            return;
        }
        drain(producer, ledger, true).await;
        let how = match () {
            () if ledger.has_failed_in_transaction() || ledger.in_flight.count() > 0 => End::AbortAfterFailure,
            () if interrupt::has_come() => End::Abort,
            () if is_aborted(first_number + ledger.transactions_ended(), rules.abort_share) => End::Abort,
            () => End::Commit,
        };
        end(producer, ledger, how).await;
        let (now_ns, end_ns) = (timeline.now_ns(), timeline.end_ns());
        let catches_up =
            now_ns < end_ns.saturating_add(CATCH_UP_NS) && !supply.pacer.is_spent() && supply.pacer.unsent(end_ns) > 0;
        if (is_done && !catches_up)
            || interrupt::has_come()
            || timeline.has_given_up(now_ns)
            || ledger.in_flight.count() > 0
        {
            return;
        }
    }
}

/// False if the run is over first.
async fn begin<'pool>(producer: &mut impl Producer<'pool>, ledger: &mut Ledger<'_>) -> bool {
    let job @ Job { plan, timeline, .. } = ledger.job;
    // No message fails meanwhile, so a count alone would never be reached.
    let is_endless = plan.pace.message_count > 0 && timeline.end_ns() == u64::MAX;
    let deadline_ns = timeline.now_ns() + plan.producers.message_timeout_ms * 1_000_000;
    let error = loop {
        match producer.begin_transaction(job).await {
            Ok(true) => return true,
            Ok(false) if is_endless && ledger.now_ns() >= deadline_ns => break ClientError::timed_out(),
            Ok(false) if ledger.now_ns() < timeline.end_ns() => producer.collect(ledger),
            Ok(false) => return false,
            Err(error) => break error,
        }
    };
    ledger.refuse(error.refusal("begin the next transaction"));
    false
}

/// Sends until the transaction is full. True if the window has closed, or the count is reached.
async fn fill<'pool>(
    producer: &mut impl Producer<'pool>,
    supply: &mut Supply<'pool>,
    ledger: &mut Ledger<'_>,
    rules: &Transactions,
) -> bool {
    let (most_in_flight, sent_before) = (ledger.in_flight.limit, supply.pacer.sent());
    let size = rules.size.unwrap_or(MOST_TRANSACTION_MESSAGES);
    // The coordinator would abort a slow one.
    let time = rules.time.unwrap_or(Duration::MAX).min(transaction_timeout(&ledger.job.plan.producers.settings) / 2);
    let mut deadline_ns = None;
    let is_done = send_until_done(producer, supply, ledger, |supply, ledger, now_ns| {
        let sent = supply.pacer.sent() - sent_before;
        // One that is open would keep records from the consumers for which it waits.
        let room = if sent == 0 && ledger.awaits_consumers() { 0 } else { (size - sent) as usize };
        ledger.in_flight.limit = most_in_flight.min(ledger.in_flight.count() + room);
        let deadline_ns =
            if sent == 0 { u64::MAX } else { *deadline_ns.get_or_insert(now_ns + time.as_nanos() as u64) };
        (sent < size && now_ns < deadline_ns && !ledger.has_failed_in_transaction()).then_some(deadline_ns)
    })
    .await;
    ledger.in_flight.limit = most_in_flight;
    is_done
}

async fn end<'pool>(producer: &mut impl Producer<'pool>, ledger: &mut Ledger<'_>, how: End) {
    let job @ Job { plan, timeline, .. } = ledger.job;
    let began_ns = timeline.now_ns();
    let mut deadline_ns = began_ns + plan.producers.message_timeout_ms * 1_000_000;
    producer.end_transaction(how);
    let answer = loop {
        if let Some(answer) = producer.await_end(job).await {
            break answer;
        }
        producer.collect(ledger);
        let now_ns = ledger.now_ns();
        if timeline.has_given_up(now_ns) {
            deadline_ns = deadline_ns.min(now_ns + LAST_END_NS);
        }
        if now_ns >= deadline_ns {
            break Err(ClientError::timed_out());
        }
    };
    if let Err(error) = &answer {
        tracing::debug!("a transaction did not end as asked ({how:?}): {error}");
    }
    let outcome = match how {
        End::Commit if answer.is_ok() => TransactionOutcome::Committed,
        // Even a refusal may follow an attempt that got through.
        End::Commit => TransactionOutcome::Unknown,
        End::Abort | End::AbortAfterFailure => TransactionOutcome::Aborted,
    };
    ledger.end_transaction(outcome, began_ns, answer.is_ok());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenth_is_every_tenth() {
        let aborted = |share| Vec::from_iter((0..30).filter(|number| is_aborted(*number, share)));
        assert_eq!([0.0, 0.1].map(aborted), [vec![], vec![9, 19, 29]]);
        assert_eq!((0..1000).filter(|number| is_aborted(*number, 0.335)).count(), 335);
    }
}
