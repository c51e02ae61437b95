//! One producer's thread, whatever its driver: send what is due and has room, time what comes back, sleep in
//! between.

use chronik_results::Workload;

use super::ledger::Ledger;
use super::{Ending, Job, RequestTiming, WireCounts, sleep_precisely};
use crate::load::{Key, Keys, Pacer, Payloads, Pool, Receipts, Recorder, Share, Stamp, Step, Ticket, Timeline};

/// librdkafka looks for messages that have timed out once a second.
const TIMEOUT_SCAN_NS: u64 = 2_000_000_000;

/// A partition that acknowledges nothing for this long may have a new leader.
pub(super) fn stuck_ns(workload: &Workload) -> u64 {
    (workload.request_timeout_ms / 6).clamp(50, 250) * 1_000_000
}

/// A client that takes messages to one topic.
pub(crate) trait Carrier<'pool>: Send {
    /// Called first, on the thread that sends.
    fn begin(&mut self, timeline: &Timeline);
    /// Enters in the ledger what has come back.
    fn collect(&mut self, ledger: &mut Ledger<'_>);
    /// Takes some of what is due. Gives the pacer's last word, or `None` if there is no more room.
    fn send(&mut self, supply: &mut Supply<'pool>, ledger: &mut Ledger<'_>, now_ns: u64) -> Option<Step>;
    /// Goes on with what it has taken, once nothing more is to be sent.
    fn flush(&mut self, _ledger: &mut Ledger<'_>, _now_ns: u64) {}
    /// Returns at `until_ns` or after a tick, and sooner if there is something to collect.
    fn wait(&mut self, job: Job<'_>, until_ns: u64);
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
    pacer: Pacer,
    payloads: Payloads<'pool>,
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
        let Job { workload, timeline, run, .. } = ledger.job;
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
        if is_measured && workload.rate_limit > 0 {
            ledger.recorder.send_on_schedule(due_ns);
        }
        ledger.flight.depart(partition, now_ns);
        let sequence = stamp.map_or(0, |stamp| stamp.sequence);
        let ticket = Ticket { due_ns, sent_ns: now_ns, sequence, partition, count: 1, bytes: payload.len() as u64 };
        Ok(Message { ticket, key, payload, stamp })
    }
}

/// What one producer sends.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) topic: &'a str,
    pub(crate) partitions: u32,
    pub(crate) share: Share,
    /// Among its topic's producers.
    pub(crate) number: u16,
    /// If the run reads back.
    pub(crate) receipts: Option<&'a Receipts>,
}

pub(crate) fn produce<'pool>(
    carrier: &mut dyn Carrier<'pool>,
    part: Part<'pool>,
    job: Job<'_>,
    recorder: Recorder,
) -> Ending {
    sleep_precisely();
    let (Job { workload, timeline, .. }, Part { pool, partitions, share, .. }) = (job, part);
    let mut ledger = Ledger::new(job, part, recorder);
    let mut supply = Supply {
        pacer: Pacer::new(timeline.start_ns(), workload.rate_limit, workload.message_count).shared(share),
        payloads: pool.payloads(share),
        keys: Keys::shared(workload.key_pattern, partitions, share).like(workload.like),
        sequences: vec![0; if workload.reads_back() { partitions as usize } else { 0 }],
        producer: part.number,
    };
    carrier.begin(timeline);
    send_until_done(carrier, &mut supply, &mut ledger);
    let now_ns = drain(carrier, &mut ledger);
    let requests = carrier.finish(&mut ledger, now_ns);
    ledger.close(if supply.pacer.is_spent() { 0 } else { supply.pacer.unsent(timeline.end_ns()) }, requests)
}

fn send_until_done<'pool>(carrier: &mut dyn Carrier<'pool>, supply: &mut Supply<'pool>, ledger: &mut Ledger<'_>) {
    let job @ Job { timeline, .. } = ledger.job;
    loop {
        carrier.collect(ledger);
        ledger.tell_gate();
        let now_ns = ledger.now_ns();
        if now_ns >= timeline.end_ns() {
            // What fell due while this thread slept is not the target's fault: it goes, if it has room.
            while let Some(Step::Send { .. }) = carrier.send(supply, ledger, now_ns) {}
            return;
        }
        match carrier.send(supply, ledger, now_ns) {
            Some(Step::Send { .. }) => {}
            Some(Step::Wait { until_ns }) => carrier.wait(job, until_ns),
            Some(Step::Done) => return,
            None if supply.pacer.is_spent() && now_ns >= timeline.start_ns() => return,
            None => carrier.wait(job, timeline.end_ns()),
        }
    }
}

/// Gives the time at which it stopped waiting.
fn drain(carrier: &mut dyn Carrier<'_>, ledger: &mut Ledger<'_>) -> u64 {
    let job @ Job { workload, timeline, .. } = ledger.job;
    let deadline_ns = timeline.now_ns() + workload.message_timeout_ms * 1_000_000 + TIMEOUT_SCAN_NS;
    loop {
        carrier.collect(ledger);
        ledger.tell_gate();
        let now_ns = ledger.now_ns();
        if ledger.flight.count() == 0 || now_ns >= deadline_ns || timeline.has_given_up(now_ns) {
            return now_ns;
        }
        carrier.flush(ledger, now_ns);
        carrier.wait(job, deadline_ns);
    }
}
