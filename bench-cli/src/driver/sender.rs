//! One producer's loop, whatever its driver: send what is due and has room, time what comes back, sleep in
//! between.

use super::ledger::Ledger;
use super::transactions::{End, send_in_transactions};
use super::{ClientError, Ending, Job, RequestTiming, SharedRecorder, WireCounts};
use crate::load::{Key, Keys, Pacer, Payloads, Pool, Receipts, Share, Stamp, Step, Ticket, Timeline};
use crate::plan::Plan;

/// librdkafka looks for messages that have timed out once a second.
const TIMEOUT_SCAN_NS: u64 = 2_000_000_000;

/// A partition that acknowledges nothing for this long may have a new leader.
pub(super) fn stuck_ns(plan: &Plan) -> u64 {
    (plan.clients.request_timeout_ms / 6).clamp(50, 250) * 1_000_000
}

/// A client that takes messages to one topic.
pub(crate) trait Producer<'pool>: Send {
    /// Called first, on the thread that sends.
    fn begin(&mut self, timeline: &Timeline);
    /// Enters in the ledger what has come back.
    fn collect(&mut self, ledger: &mut Ledger<'_>);
    /// Takes some of what is due. Gives the pacer's last word, or `None` if there is no more room.
    fn send(&mut self, supply: &mut Supply<'pool>, ledger: &mut Ledger<'_>, now_ns: u64) -> Option<Step>;
    /// Goes on with what it has taken, once nothing more is to be sent.
    fn flush(&mut self, _ledger: &mut Ledger<'_>, _now_ns: u64) {}
    /// No more messages will join the batches that linger.
    fn end_lingering(&mut self, plan: &Plan);
    /// False if the last one is still ending. The error says why there can be no more.
    async fn begin_transaction(&mut self, job: Job<'_>) -> Result<bool, ClientError>;
    /// Asks for the end. Nothing is in flight, unless it is an abort.
    fn end_transaction(&mut self, how: End);
    /// Waits for a moment at most.
    async fn await_end(&mut self, job: Job<'_>) -> Option<Result<(), ClientError>>;
    /// Returns at `until_ns` or after a tick, and sooner if there is something to collect. Other clients of the
    /// thread run meanwhile.
    async fn wait(&mut self, job: Job<'_>, until_ns: u64);
    /// Gives up on what is still in flight, and tells of the requests.
    fn finish(&mut self, ledger: &mut Ledger<'_>, now_ns: u64) -> (WireCounts, Vec<RequestTiming>);
}

pub(super) struct Message<'pool> {
    pub(super) ticket: Ticket,
    pub(super) key: Option<Key>,
    pub(super) payload: &'pool [u8],
    /// For the front of the payload's copy, if the run reads back.
    pub(super) stamp: Option<Stamp>,
}

/// One producer's messages.
pub(crate) struct Supply<'pool> {
    pub(super) pacer: Pacer,
    pub(super) payloads: Payloads<'pool>,
    keys: Keys,
    /// For each partition, if the run reads back.
    sequences: Vec<u64>,
    producer: u16,
}

impl<'pool> Supply<'pool> {
    /// The next message, which is in flight from now on; or the pacer's word that none is due. Ask only with
    /// room for it. For a message without a key, `place` may choose the partition by the payload's size.
    #[inline(always)]
    pub(super) fn next(
        &mut self,
        ledger: &mut Ledger<'_>,
        now_ns: u64,
        end_ns: u64,
        place: impl FnOnce(usize) -> Option<u32>,
    ) -> Result<Message<'pool>, Step> {
        let Job { plan, timeline, run, .. } = ledger.job;
        let due_ns = match self.pacer.next(now_ns, end_ns) {
            Step::Send { due_ns } => due_ns,
            other => return Err(other),
        };
        let (is_measured, (key, partition)) = (due_ns >= timeline.start_ns(), self.keys.draw());
        let payload = self.payloads.next();
        let partition = if key.is_none() { place(payload.len()).unwrap_or(partition) } else { partition };
        let stamp = self.sequences.get_mut(partition as usize).map(|next| Stamp {
            run,
            producer: self.producer,
            sequence: std::mem::replace(next, *next + u64::from(is_measured)),
            due_wall_ns: timeline.to_wall_ns(due_ns),
        });
        if is_measured && plan.pace.rate_limit > 0 {
            ledger.recorder.borrow_mut().send_on_schedule(due_ns);
        }
        ledger.in_flight.depart(partition, now_ns);
        let sequence = stamp.map_or(0, |stamp| stamp.sequence);
        let ticket = Ticket { due_ns, sent_ns: now_ns, sequence, partition, count: 1, bytes: payload.len() as u64 };
        Ok(Message { ticket, key, payload, stamp })
    }

    /// For deferrable messages without a rate: as many calls of `next` as there is room for, up to `most`, with a
    /// ticket for each partition.
    pub(super) fn next_all(
        &mut self,
        ledger: &mut Ledger<'_>,
        (now_ns, end_ns): (u64, u64),
        most: usize,
        mut each: impl FnMut(Ticket),
    ) -> Result<(), Step> {
        let Some(more) = most.min(ledger.in_flight.room()).checked_sub(1) else { return Ok(()) };
        let due_ns = match self.pacer.next(now_ns, end_ns) {
            Step::Send { due_ns } => due_ns,
            other => return Err(other),
        };
        for (partition, count) in self.keys.spread(1 + self.pacer.also_send(now_ns, more as u64)) {
            ledger.in_flight.depart_all(count, partition, now_ns);
            let bytes = u64::from(count) * self.payloads.size_bytes() as u64;
            each(Ticket { due_ns, sent_ns: now_ns, sequence: 0, partition, count, bytes });
        }
        Ok(())
    }
}

/// What one producer sends.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) topic: &'a str,
    /// Its place among the run's.
    pub(crate) topic_number: u32,
    pub(crate) partitions: u32,
    pub(crate) share: Share,
    /// Among its topic's producers.
    pub(crate) number: u16,
    /// If the run reads back.
    pub(crate) receipts: Option<&'a Receipts>,
}

pub(crate) async fn produce<'pool>(
    producer: &mut impl Producer<'pool>,
    part: Part<'pool>,
    job: Job<'_>,
    recorder: &SharedRecorder,
) -> Ending {
    let (Job { plan, timeline, .. }, Part { pool, partitions, share, .. }) = (job, part);
    let mut ledger = Ledger::new(job, part, recorder);
    let mut supply = Supply {
        pacer: Pacer::of(&plan.pace, timeline.start_ns(), share),
        payloads: pool.payloads(share),
        keys: Keys::of(&plan.messages, partitions, share).like(plan.clients.like),
        sequences: vec![0; if plan.reads_back() { partitions as usize } else { 0 }],
        producer: part.number,
    };
    producer.begin(timeline);
    match &plan.producers.transactions {
        Some(rules) => Box::pin(send_in_transactions(producer, &mut supply, &mut ledger, (rules, share.index))).await,
        None => {
            let most_in_flight = ledger.in_flight.limit;
            send_until_done(producer, &mut supply, &mut ledger, |_, ledger, _| {
                ledger.in_flight.limit =
                    if ledger.awaits_consumers() { ledger.in_flight.count() } else { most_in_flight };
                Some(u64::MAX)
            })
            .await;
        }
    }
    let now_ns = drain(producer, &mut ledger, false).await;
    let requests = producer.finish(&mut ledger, now_ns);
    ledger.close(if supply.pacer.is_spent() { 0 } else { supply.pacer.unsent(timeline.end_ns()) }, requests)
}

/// `goes_on` is asked before and after each turn. It gives the time by which it has to be asked again, or `None`, which
/// makes this return false.
pub(super) async fn send_until_done<'pool>(
    producer: &mut impl Producer<'pool>,
    supply: &mut Supply<'pool>,
    ledger: &mut Ledger<'_>,
    mut goes_on: impl FnMut(&Supply<'pool>, &mut Ledger<'_>, u64) -> Option<u64>,
) -> bool {
    let job @ Job { timeline, .. } = ledger.job;
    loop {
        producer.collect(ledger);
        ledger.tell_gate();
        let now_ns = ledger.now_ns();
        if goes_on(supply, ledger, now_ns).is_none() {
            return now_ns >= timeline.end_ns();
        }
        if now_ns >= timeline.end_ns() {
            // What fell due while this thread slept is not the target's error: it goes, if it has room.
            while let Some(Step::Send { .. }) = producer.send(supply, ledger, now_ns) {}
            return true;
        }
        let step = producer.send(supply, ledger, now_ns);
        if ledger.in_flight.room() == 0 {
            ledger.full_at_ns = Some(now_ns);
        }
        let Some(latest_ns) = goes_on(supply, ledger, now_ns) else { return false };
        match step {
            Some(Step::Send { .. }) => producer.wait(job, 0).await,
            Some(Step::Wait { until_ns }) => producer.wait(job, until_ns.min(latest_ns)).await,
            Some(Step::Done) => return true,
            None if supply.pacer.is_spent() && now_ns >= timeline.start_ns() => return true,
            None => producer.wait(job, timeline.end_ns().min(latest_ns)).await,
        }
    }
}

/// Gives the time at which it stopped waiting. At a transaction's end, batches do not linger.
pub(super) async fn drain<'pool>(
    producer: &mut impl Producer<'pool>,
    ledger: &mut Ledger<'_>,
    ends_transaction: bool,
) -> u64 {
    let job @ Job { plan, timeline, .. } = ledger.job;
    let deadline_ns = timeline.now_ns() + plan.producers.message_timeout_ms * 1_000_000 + TIMEOUT_SCAN_NS;
    loop {
        producer.collect(ledger);
        ledger.tell_gate();
        let now_ns = ledger.now_ns();
        if ledger.in_flight.count() == 0 || now_ns >= deadline_ns || timeline.has_given_up(now_ns) {
            return now_ns;
        }
        if ends_transaction {
            producer.end_lingering(plan);
        }
        producer.flush(ledger, now_ns);
        producer.wait(job, deadline_ns).await;
    }
}
