//! The messages of an open transaction. Each counts only once its transaction has committed.

use std::collections::BTreeMap;
use std::ops::Range;

use chronik_results::Transactions;

use super::Ledger;
use crate::driver::ErrorName;
use crate::load::{RequestTimes, Ticket};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TransactionOutcome {
    Committed,
    Aborted,
    Unknown,
}

/// When and where a ticket's messages were stored.
struct Answer {
    at_ns: u64,
    last_offset: i64,
    broker: Option<i32>,
}

/// A batch's phases, with the places of its tickets.
struct HeldTrace {
    tickets: Range<usize>,
    broker: i32,
    request: RequestTimes,
    full_at_ns: Option<u64>,
}

#[derive(Default)]
pub(super) struct OpenTransaction {
    /// Those that were acknowledged, each with its answer.
    tickets: Vec<Ticket>,
    answers: Vec<Answer>,
    traces: Vec<HeldTrace>,
    /// By partition: the sequence after its last message of the window.
    ends: BTreeMap<u32, u64>,
    has_failure: bool,
    /// Of those that have ended.
    pub(super) counts: Transactions,
    /// Messages, from the warm-up on.
    pub(super) all_committed: u64,
    /// The last one may still be open on the cluster.
    pub(super) is_left_open: bool,
}

impl OpenTransaction {
    /// Call it before the batch's tickets are held.
    pub(super) fn hold_trace(&mut self, count: usize, broker: i32, request: RequestTimes, full_at_ns: Option<u64>) {
        self.traces.push(HeldTrace {
            tickets: self.tickets.len()..self.tickets.len() + count,
            broker,
            request,
            full_at_ns,
        });
    }

    pub(super) fn hold(
        &mut self,
        ticket: &Ticket,
        is_measured: bool,
        at_ns: u64,
        last_offset: i64,
        broker: Option<i32>,
    ) {
        self.tickets.push(*ticket);
        self.answers.push(Answer { at_ns, last_offset, broker });
        self.reach(ticket, is_measured);
    }

    pub(super) fn note_failure(&mut self, ticket: &Ticket, is_measured: bool) {
        self.has_failure = true;
        self.reach(ticket, is_measured);
    }

    fn reach(&mut self, ticket: &Ticket, is_measured: bool) {
        if is_measured {
            let end = self.ends.entry(ticket.partition).or_default();
            *end = (*end).max(ticket.sequence + u64::from(ticket.count));
        }
    }
}

impl Ledger<'_> {
    pub(crate) fn has_failed_in_transaction(&self) -> bool {
        self.transaction.as_ref().is_some_and(|open| open.has_failure)
    }

    /// Of the window.
    pub(crate) fn transactions_ended(&self) -> u64 {
        self.transaction
            .as_ref()
            .map_or(0, |open| open.counts.committed + open.counts.aborted + open.counts.unknown_outcome)
    }

    /// Its end was asked for at `asked_ns`.
    pub(crate) fn end_transaction(&mut self, outcome: TransactionOutcome, asked_ns: u64, is_answered: bool) {
        let (number, now_ns, start_ns) = (self.transactions_ended(), self.now_ns(), self.job.timeline.start_ns());
        let Some(mut open) = self.transaction.take() else { return };
        // What fell due meanwhile was held back by the cluster, and not by the generator.
        self.in_flight.note_wait(asked_ns, now_ns);
        self.full_at_ns = Some(now_ns);
        for trace in open.traces.drain(..).filter(|_| outcome == TransactionOutcome::Committed) {
            self.enter_trace(&open.tickets[trace.tickets], trace.broker, trace.request, trace.full_at_ns);
        }
        for (ticket, Answer { at_ns, last_offset, broker }) in open.tickets.drain(..).zip(open.answers.drain(..)) {
            let count = u64::from(ticket.count);
            open.all_committed += if outcome == TransactionOutcome::Committed { count } else { 0 };
            match outcome {
                _ if ticket.due_ns < start_ns => continue,
                TransactionOutcome::Committed => {
                    self.count_success(&ticket, at_ns, last_offset, || broker);
                    continue;
                }
                TransactionOutcome::Aborted => open.counts.aborted_messages += count,
                TransactionOutcome::Unknown => {
                    self.recorder.borrow_mut().fail_all(count, ErrorName::CommitUnconfirmed.as_str())
                }
            }
            self.write_off(&ticket);
        }
        if !open.ends.is_empty() {
            *match outcome {
                TransactionOutcome::Committed => &mut open.counts.committed,
                TransactionOutcome::Aborted => &mut open.counts.aborted,
                TransactionOutcome::Unknown => &mut open.counts.unknown_outcome,
            } += 1;
            if outcome == TransactionOutcome::Committed {
                self.recorder.borrow_mut().time_commit(asked_ns);
            }
        }
        for (partition, end) in std::mem::take(&mut open.ends) {
            if let Some(clerk) = &mut self.clerk {
                clerk.end_transaction(number, partition as usize, end, outcome == TransactionOutcome::Aborted);
            }
        }
        (open.has_failure, open.is_left_open) = (false, !is_answered);
        self.transaction = Some(open);
        self.tell_gate();
    }
}
