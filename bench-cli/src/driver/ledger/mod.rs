//! What one producer has in flight, and what became of the rest.

mod transaction;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use chronik_results::{Mode, SpanKind};
use transaction::OpenTransaction;
pub(super) use transaction::TransactionOutcome;

use super::consumer_delay::Backpressure;
use super::sender::stuck_ns;
use super::{ClientError, Ending, Job, Part, RequestTiming, SharedRecorder, WireCounts};
use crate::failure::Failure;
use crate::load::{Clerk, Departure, InFlight, Kind, Place, Receipts, RequestTimes, Ticket, Trip};

/// In a round trip, so many departures are kept for the readers: in all, and for one partition.
const MOST_DEPARTURES: u64 = 1 << 19;
const DEPARTURES_OF_A_PARTITION: (u64, u64) = (4, 4096);

pub(crate) struct Ledger<'a> {
    pub(super) job: Job<'a>,
    pub(super) recorder: &'a SharedRecorder,
    pub(super) in_flight: InFlight,
    topic: String,
    /// Its place among the run's.
    topic_number: u32,
    /// When there was last no room for another message.
    pub(super) full_at_ns: Option<u64>,
    /// In a round trip, with how many departures each partition keeps.
    receipts: Option<(&'a Receipts, usize)>,
    /// From the warm-up on.
    all_acknowledged: u64,
    /// Acknowledgements that the gate has not been told of.
    untold: u64,
    /// If the run reads back.
    clerk: Option<Clerk<'a>>,
    has_succeeded: bool,
    /// Messages that were acknowledged once the window had opened, whether they are of it or not.
    acknowledged: u64,
    /// The last error after which the client tried again, and its time.
    last_error: Option<(ClientError, u64)>,
    renumbered: u64,
    refusal: Option<Failure>,
    /// If the run has transactions.
    transaction: Option<Box<OpenTransaction>>,
    backpressure: Option<Backpressure>,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(job: Job<'a>, part: Part<'a>, recorder: &'a SharedRecorder) -> Self {
        let Job { plan, timeline, .. } = job;
        let mut in_flight =
            InFlight::new(part.share.part_of(plan.pace.concurrency) as usize, part.partitions, timeline.start_ns());
        in_flight.listed_ns = plan.scenario.as_ref().map(|_| Vec::new());
        let (topic, clerk) = (part.topic.to_owned(), part.receipts.map(|receipts| receipts.clerk()));
        let (least, most) = DEPARTURES_OF_A_PARTITION;
        let departures =
            (MOST_DEPARTURES * plan.pace.shard_count() / part.share.of / u64::from(part.partitions)).clamp(least, most);
        Self {
            topic_number: part.topic_number,
            full_at_ns: None,
            receipts: part
                .receipts
                .filter(|_| plan.mode == Mode::RoundTrip)
                .map(|receipts| (receipts, departures as usize)),
            all_acknowledged: 0,
            job,
            recorder,
            in_flight,
            topic,
            untold: 0,
            clerk,
            has_succeeded: false,
            acknowledged: 0,
            last_error: None,
            renumbered: 0,
            refusal: None,
            transaction: plan.producers.transactions.as_ref().map(|_| Box::default()),
            backpressure: Backpressure::of(plan),
        }
    }

    /// Reads the clock. What is entered next happened at this time.
    pub(super) fn now_ns(&mut self) -> u64 {
        let now_ns = self.job.timeline.now_ns();
        self.recorder.borrow_mut().advance(now_ns);
        now_ns
    }

    /// Whether the messages are of the window.
    #[inline]
    fn land(&mut self, ticket: &Ticket, now_ns: u64, is_acknowledged: bool) -> bool {
        self.in_flight.land(ticket, now_ns, is_acknowledged);
        ticket.due_ns >= self.job.timeline.start_ns()
    }

    /// Enters the phases of a batch that `broker` has acknowledged. Call it before its tickets succeed.
    #[inline]
    pub(super) fn trace(&mut self, tickets: &[Ticket], broker: i32, request: RequestTimes, now_ns: u64) {
        let request = RequestTimes { answered_ns: now_ns, ..request };
        match &mut self.transaction {
            Some(open) => open.hold_trace(tickets.len(), broker, request, self.full_at_ns),
            None => self.enter_trace(tickets, broker, request, self.full_at_ns),
        }
    }

    #[inline]
    fn enter_trace(&mut self, tickets: &[Ticket], broker: i32, request: RequestTimes, full_at_ns: Option<u64>) {
        let (Some(first), now_ns) = (tickets.first(), request.answered_ns) else { return };
        let Some((receipts, most)) = self.receipts else {
            let place = Place { topic: self.topic_number, partition: first.partition, broker };
            let trip = Trip { place, request, fetched_ns: now_ns, end_ns: now_ns, full_at_ns };
            return self.recorder.borrow_mut().trace.add_batch(&trip, tickets);
        };
        Departure::all_of(Ticket::due_from(tickets, self.job.timeline.start_ns()), request, full_at_ns)
            .for_each(|departure| receipts.departures(first.partition as usize).add(departure, most));
    }

    pub(super) fn note_throttle(&mut self, broker: i32, at_ns: u64, millis: u64) {
        self.recorder.borrow_mut().trace.throttle(SpanKind::ProducerThrottle, broker, at_ns, millis);
    }

    /// `last_offset` is that of the ticket's last message, and negative if the broker named none.
    #[inline]
    pub(super) fn succeed(
        &mut self,
        ticket: &Ticket,
        now_ns: u64,
        last_offset: i64,
        broker: impl FnOnce() -> Option<i32>,
    ) {
        self.has_succeeded = true;
        let count = u64::from(ticket.count);
        self.all_acknowledged += count;
        if now_ns >= self.job.timeline.start_ns() {
            self.acknowledged += count;
        }
        let is_measured = self.land(ticket, now_ns, true);
        if !is_measured {
            self.recorder.borrow_mut().warm_up(count);
        }
        match &mut self.transaction {
            Some(open) => open.hold(ticket, is_measured, now_ns, last_offset, broker()),
            None if is_measured => self.count_success(ticket, now_ns, last_offset, broker),
            None => {}
        }
    }

    /// For messages of the window, which were acknowledged at `at_ns`.
    #[inline]
    fn count_success(&mut self, ticket: &Ticket, at_ns: u64, last_offset: i64, broker: impl FnOnce() -> Option<i32>) {
        let count = u64::from(ticket.count);
        self.recorder
            .borrow_mut()
            .time_span(count, Kind::Ack, ticket.due_ns..at_ns, || (broker(), Some(ticket.partition as i32)));
        self.recorder.borrow_mut().time_span(count, Kind::Service, ticket.sent_ns..at_ns, || (None, None));
        // In a round trip, a message succeeds when it is read.
        if self.job.plan.mode != Mode::RoundTrip {
            self.recorder.borrow_mut().succeed_all(count, ticket.bytes);
        }
        self.untold += count;
        if let Some(clerk) = &mut self.clerk {
            clerk.acknowledge(ticket.partition as usize, ticket.sequence..ticket.sequence + count, last_offset);
        }
    }

    pub(super) fn fail(&mut self, ticket: &Ticket, now_ns: u64, error: &ClientError) {
        if !self.has_succeeded && self.refusal.is_none() && error.is_fatal() {
            self.refuse(error.refusal(&format!("write to topic `{}`", self.topic)));
        }
        let is_measured = self.land(ticket, now_ns, false);
        if let Some(open) = &mut self.transaction {
            open.note_failure(ticket, is_measured);
        }
        if !is_measured {
            return;
        }
        self.recorder.borrow_mut().fail_all(ticket.count.into(), &error.name);
        if let Some((cause, _)) =
            self.last_error.as_ref().filter(|(_, at_ns)| *at_ns >= ticket.sent_ns && error.is_timeout())
        {
            self.recorder.borrow_mut().explain_timeout(ticket.count.into(), &cause.name);
        }
        self.write_off(ticket);
    }

    /// Stops the run.
    pub(super) fn refuse(&mut self, why: Failure) {
        self.refusal.get_or_insert(why);
        self.job.timeline.stop(Duration::from_secs(1));
    }

    /// No reader is to wait for these messages, or to count them.
    fn write_off(&mut self, ticket: &Ticket) {
        if let Some(clerk) = &mut self.clerk {
            clerk.fail(ticket.partition as usize, ticket.sequence..ticket.sequence + u64::from(ticket.count));
        }
    }

    /// The client has met an error, and tries again. A message that times out later is put down to it.
    pub(super) fn note_retry(&mut self, error: ClientError, now_ns: u64) {
        if !error.is_timeout() {
            self.last_error = Some((error, now_ns));
        }
    }

    /// The client gives new sequence numbers to all that is in flight, even to what a broker may have stored.
    pub(super) fn note_renumbering(&mut self) {
        self.renumbered += self.in_flight.count() as u64;
    }

    /// Whether some partition has acknowledged nothing for so long that it may have a new leader.
    pub(super) fn is_stuck(&self, now_ns: u64) -> bool {
        let plan = self.job.plan;
        self.in_flight.has_waited_since(now_ns.saturating_sub(stuck_ns(plan) + plan.producers.linger_ms * 1_000_000))
    }

    /// Whether consumers that cost time have enough to do.
    #[inline]
    pub(super) fn awaits_consumers(&mut self) -> bool {
        let Some(backpressure) = &mut self.backpressure else { return false };
        backpressure.holds(self.job, self.transaction.as_ref().map_or(self.all_acknowledged, |open| open.all_committed))
    }

    pub(super) fn tell_gate(&mut self) {
        if self.job.plan.consumers.backlog_bytes > 0 {
            self.job.gate.acknowledged.fetch_add(std::mem::take(&mut self.untold), Relaxed);
        }
    }

    pub(super) fn close(self, unsent: u64, (counts, timings): (WireCounts, Vec<RequestTiming>)) -> Ending {
        Ending {
            unsent,
            acknowledged: self.all_acknowledged,
            produced: Some(WireCounts { records: self.acknowledged, ..counts }),
            timings,
            longest_outage_ns: self.in_flight.longest_outage_ns(),
            waits_ns: self.in_flight.listed_ns.unwrap_or_default(),
            renumbered: self.renumbered,
            refusal: self.refusal,
            transactions: self.transaction.as_ref().map(|open| open.counts),
            leaves_transaction_open: self.transaction.is_some_and(|open| open.is_left_open),
            ..Ending::default()
        }
    }
}
