//! The loops that read back what the run's producers send.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use chronik_results::Mode;

use super::consumer_delay::ConsumerDelay;
use super::reading::{Consumer, Edge, Next, Notice, Reader, Record, STORE_PERIOD_NS};
use super::{Ending, Findings, Job, SharedRecorder, TICK};
use crate::load::{
    Acknowledged, Audit, Deliveries, Delivery, Kind, NO_BROKER, Reading, Receipts, Sighting, Stamp, Tail,
};
use crate::plan::Plan;

const MAINTENANCE_PERIOD_NS: u64 = 10_000_000;
/// The user is told of a longer wait for the last messages.
const QUIET_WAIT_NS: u64 = 2_000_000_000;
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

/// What the consumers of one group share.
pub(crate) struct Subscription<'a> {
    topic: usize,
    /// Of a topic's subscriptions, only one counts a message as a success.
    counts: bool,
    /// Compaction may remove messages from the middle of the log.
    is_compacted: bool,
    audit: Audit,
    /// Of each of the topic's producers.
    receipts: &'a [Receipts],
    /// When a record of this run was last read.
    progress_ns: AtomicU64,
    is_over: AtomicBool,
}

impl<'a> Subscription<'a> {
    pub(crate) fn new(
        plan: &Plan,
        topic: usize,
        counts: bool,
        is_compacted: bool,
        starts: &[i64],
        receipts: &'a [Receipts],
    ) -> Self {
        let audit = if plan.has_share_group() { Audit::unordered } else { Audit::new }(starts, receipts.len());
        Self { topic, counts, is_compacted, audit, receipts, progress_ns: 0.into(), is_over: false.into() }
    }
}

/// A message that has been read whole. It counts if its producer was acknowledged for it.
#[derive(Clone, Copy)]
struct Arrival {
    producer: u16,
    partition: i32,
    sequence: u64,
    /// The reader has moved past all from this sequence on. It is the higher one if the message came out of order.
    expected: u64,
    fetched_ns: u64,
    at_ns: u64,
    due_ns: u64,
    bytes: u64,
}

struct Verifier<'a, M> {
    member: &'a M,
    job: Job<'a>,
    subscription: &'a Subscription<'a>,
    recorder: &'a SharedRecorder,
    now_ns: u64,
    /// When the last answer to a fetch came, if the client tells.
    fetched_ns: Option<u64>,
    deliveries: Deliveries,
    progress_ns: u64,
    ending: Ending,
    /// Read before their producers had an answer, each with its broker.
    early: VecDeque<(Arrival, Option<i32>)>,
    /// The record that is being handled while records cost time, if it counts.
    in_hand: Option<(Arrival, Option<i32>)>,
    delay: Option<ConsumerDelay>,
    /// Acknowledged messages that the reader has moved past, and that the gate has not been told of.
    passed: u64,
    /// By partition: where its last gap began, and whether that was removed. Each producer's messages ask the same.
    last_gaps: RefCell<BTreeMap<i32, (i64, bool)>>,
    /// All that was acknowledged, once the producers have ended, and how many partitions have yielded it.
    goal: Option<(Vec<Vec<Acknowledged>>, usize)>,
}

/// Reads until the producers have ended, and all that they were acknowledged has been read or cannot be.
/// One member of the group `is_judge` of that.
pub(crate) async fn read_back(
    member: &impl Consumer,
    is_judge: bool,
    job: Job<'_>,
    subscription: &Subscription<'_>,
    recorder: &SharedRecorder,
) -> Ending {
    let mut verifier = Verifier {
        member,
        job,
        subscription,
        recorder,
        now_ns: 0,
        fetched_ns: None,
        deliveries: Deliveries::new(job.plan.consumers.subscriptions == 1 && !job.plan.has_share_group()),
        progress_ns: 0,
        ending: Ending::default(),
        early: VecDeque::new(),
        in_hand: None,
        delay: (!job.plan.consumers.delay.is_zero()).then(ConsumerDelay::default),
        passed: 0,
        last_gaps: RefCell::default(),
        goal: None,
    };
    let (mut maintenance_ns, mut store_ns, mut is_reading) = (0, 0, true);
    member.set_reading(true);
    while !subscription.is_over.load(Acquire) {
        if !member.poll(TICK, &mut verifier).await {
            verifier.arrive();
        }
        let now_ns = verifier.now_ns;
        if now_ns < maintenance_ns {
            continue;
        }
        maintenance_ns = now_ns + MAINTENANCE_PERIOD_NS;
        member.maintain();
        verifier.note_fetches();
        if now_ns >= store_ns {
            member.store_positions();
            store_ns = job.timeline.now_ns() + STORE_PERIOD_NS;
        }
        verifier.count_early();
        job.gate.passed.fetch_add(std::mem::take(&mut verifier.passed), Relaxed);
        subscription.progress_ns.fetch_max(verifier.progress_ns, Relaxed);
        let is_sending = || subscription.receipts.iter().any(|receipts| receipts.acknowledged().is_none());
        if is_reading == (job.gate.holds_readers(job.plan, job.timeline, now_ns) && is_sending()) {
            is_reading = !is_reading;
            member.set_reading(is_reading);
        }
        if is_judge && !is_sending() && verifier.has_read_all(now_ns) {
            subscription.is_over.store(true, Release);
        }
    }
    verifier.count_early();
    verifier.deliveries.flush(&mut recorder.borrow_mut().trace);
    member.store_positions();
    member.set_reading(false);
    verifier.note_fetches();
    Ending { audit: verifier.close(), ..verifier.ending }
}

impl<M: Consumer> Verifier<'_, M> {
    /// False if its producer has had no answer yet.
    #[inline]
    fn count(&mut self, arrival: Arrival, broker: impl Fn() -> Option<i32>) -> bool {
        let Arrival { producer, partition, sequence, expected, fetched_ns, at_ns, due_ns, bytes } = arrival;
        let receipts = &self.subscription.receipts[usize::from(producer)];
        let Some(fate) = receipts.fate(partition as usize, expected.min(sequence)..sequence + 1) else { return false };
        if expected <= sequence {
            self.recorder.borrow_mut().pass(fate.acknowledged);
            self.passed += fate.acknowledged;
        }
        if fate.is_last_acknowledged {
            // The wait for the producer's answer is no part of the latency.
            self.recorder.borrow_mut().time_span(1, Kind::EndToEnd, due_ns..at_ns, || (broker(), Some(partition)));
            if self.job.plan.mode == Mode::RoundTrip {
                let (topic, partition) = (self.subscription.topic as u32, partition as u32);
                let delivery = Delivery { topic, partition, producer, sequence, due_ns, fetched_ns, at_ns };
                if !self.deliveries.repeats(&delivery) {
                    let (trace, sent) =
                        (&mut self.recorder.borrow_mut().trace, receipts.departures(partition as usize));
                    self.deliveries.add(trace, sent, delivery, || broker().unwrap_or(NO_BROKER));
                }
                if self.subscription.counts {
                    self.recorder.borrow_mut().succeed_as_of(at_ns, bytes);
                }
            }
        }
        true
    }

    fn note_fetches(&mut self) {
        let fetches = self.member.take_fetches();
        if self.now_ns >= self.job.timeline.start_ns() {
            fetches.record(&mut self.ending.fetched, &mut self.recorder.borrow_mut(), self.job.timeline);
        }
    }

    fn count_early(&mut self) {
        let mut early = std::mem::take(&mut self.early);
        early.retain(|(arrival, broker)| !self.count(*arrival, || *broker));
        self.early = early;
    }

    /// Or cannot read more. Call it once the producers have ended.
    fn has_read_all(&mut self, now_ns: u64) -> bool {
        let (Subscription { audit, receipts, progress_ns, .. }, Job { plan, timeline, gate, .. }) =
            (self.subscription, self.job);
        let (all, settled) = self.goal.get_or_insert_with(|| {
            progress_ns.fetch_max(now_ns, Relaxed);
            (receipts.iter().filter_map(Receipts::acknowledged).cloned().collect(), 0)
        });
        *settled += (*settled..audit.partition_count()).take_while(|partition| !audit.awaits(*partition, all)).count();
        let idle_ns = now_ns.saturating_sub(progress_ns.load(Relaxed));
        gate.is_reader_waiting.fetch_or(idle_ns >= QUIET_WAIT_NS, Relaxed);
        let is_stuck = idle_ns >= plan.producers.message_timeout_ms * 1_000_000;
        *settled == audit.partition_count() || is_stuck || timeline.has_given_up(now_ns)
    }

    fn close(&self) -> Option<Findings> {
        let ((all, _), audit, timeline) = (self.goal.as_ref()?, &self.subscription.audit, self.job.timeline);
        let mut is_reachable = !timeline.has_given_up(timeline.now_ns());
        let tail = |partition: usize| {
            let end = is_reachable.then(|| self.edge(partition as i32, Edge::End)).flatten();
            is_reachable = end.is_some();
            // A share group has no position. It has been given all that it will get, as it has waited in vain.
            if end.is_some_and(|end| end <= audit.next_offset(partition) || audit.is_unordered()) {
                Tail::Read
            } else {
                Tail::OutOfReach
            }
        };
        let found = audit.close(all, tail, |partition, offset| self.was_removed(partition as i32, offset));
        Some(Findings { topic: self.subscription.topic, found })
    }

    /// Whether retention or compaction explains a gap at `offset`. Where that cannot be learned, nothing is called lost.
    fn was_removed(&self, partition: i32, offset: i64) -> bool {
        if self.subscription.is_compacted || self.member.known_start(partition) > offset {
            return true;
        }
        let known = self.last_gaps.borrow().get(&partition).copied().filter(|(from, _)| *from == offset);
        let ask = || (offset, self.edge(partition, Edge::Start).is_none_or(|start| start > offset));
        let gap @ (_, was_removed) = known.unwrap_or_else(ask);
        self.last_gaps.borrow_mut().insert(partition, gap);
        was_removed
    }

    /// Likewise, where these of a producer's sequences are missing too. Aborted ones are meant to be.
    #[cold]
    fn were_removed(&self, (partition, offset): (i32, i64), producer: u16, missing: Range<u64>) -> bool {
        let fate = self.subscription.receipts[usize::from(producer)].fate(partition as usize, missing);
        fate.is_none_or(|fate| fate.acknowledged > 0) && self.was_removed(partition, offset)
    }

    /// This holds up the whole thread, and is called only where acknowledged messages are missing.
    fn edge(&self, partition: i32, edge: Edge) -> Option<i64> {
        pollster::block_on(self.member.edges(&[partition], edge, QUERY_TIMEOUT)).ok()?.pop()
    }
}

impl<M: Consumer> Reader for Verifier<'_, M> {
    fn fetched(&mut self) {
        self.fetched_ns = Some(self.job.timeline.now_ns());
    }

    fn arrive(&mut self) -> bool {
        self.now_ns = self.job.timeline.now_ns();
        self.recorder.borrow_mut().advance(self.now_ns);
        while let Some(&(arrival, broker)) = self.early.front()
            && self.count(arrival, || broker)
        {
            self.early.pop_front();
        }
        true
    }

    /// Records that cannot be made out are found missing.
    fn note(&mut self, notice: Notice) {
        match notice {
            Notice::Refused(error) => {
                self.ending.refusal = Some(error.refusal(&format!("read topic `{}`", self.member.topic())));
                self.job.timeline.stop(Duration::from_secs(1));
            }
            Notice::Blocked(damage) => {
                self.subscription.audit.block(damage.partition as usize);
                self.ending.blocked.push(damage.describe(self.member.topic()));
            }
            // Its log may end in markers and aborted records, which no reader is given.
            Notice::End(partition, offset) if self.job.plan.producers.transactions.is_some() => {
                self.subscription.audit.pass_to(partition as usize, offset);
            }
            Notice::End(..) | Notice::Unreadable(_) => {}
        }
    }

    /// A stamp's checksum tells damage more exactly than its batch's does.
    fn take(&mut self, record: Record<'_>, broker: impl Fn() -> Option<i32>) -> Next {
        let (Job { timeline, run, .. }, audit) = (self.job, &self.subscription.audit);
        if self.delay.is_some() && timeline.has_given_up(self.now_ns) {
            return Next::Stop;
        }
        let Record { partition, offset, payload, is_redelivered, .. } = record;
        let (stamp, is_whole) = match Stamp::read(payload) {
            Reading::Whole(stamp) => (Some(stamp), true),
            Reading::Damaged(stamp) => (Some(stamp), false),
            Reading::Unstamped => (None, false),
        };
        let stamp = stamp.filter(|stamp| stamp.run == run);
        if stamp.is_some() {
            self.progress_ns = self.now_ns;
        }
        let measured = stamp.and_then(|stamp| Some((stamp, timeline.in_window(stamp.due_wall_ns)?)));
        let sighting = measured.map(|(Stamp { producer, sequence, .. }, _)| Sighting { producer, sequence, is_whole });
        let expected = match sighting {
            _ if !audit.is_unordered() => audit.see(partition as usize, offset, sighting, |from, missing| {
                sighting.is_some_and(|one| self.were_removed((partition, from), one.producer, missing))
            }),
            Some(sighting) => {
                self.ending.redelivered += u64::from(is_redelivered);
                audit.see_unordered(partition as usize, sighting, is_redelivered).then_some(sighting.sequence)
            }
            None => None,
        };
        if let Some((expected, (stamp, due_ns))) = expected.zip(measured) {
            let (Stamp { producer, sequence, .. }, at_ns, bytes) = (stamp, self.now_ns, payload.len() as u64);
            let fetched_ns = self.fetched_ns.unwrap_or(at_ns);
            let arrival = Arrival { producer, partition, sequence, expected, fetched_ns, at_ns, due_ns, bytes };
            if self.delay.is_some() {
                self.in_hand = Some((arrival, broker()));
            } else if !self.count(arrival, &broker) {
                self.early.push_back((arrival, broker()));
            }
        }
        if self.delay.is_none() {
            return Next::Go;
        }
        self.job.gate.unhandled.fetch_sub(stamp.is_some().into(), Relaxed);
        // What the warm-up has left would take time from the window, and not count in it.
        let is_left_over = stamp.is_some() && measured.is_none() && self.now_ns >= timeline.start_ns();
        if is_left_over { Next::Go } else { Next::Later }
    }

    /// A record has arrived once it has been handled.
    async fn resume(&mut self) -> Next {
        let (job, Some(delay)) = (self.job, &mut self.delay) else { return Next::Go };
        let done = delay.spend(job, self.recorder, |now_ns| job.timeline.has_given_up(now_ns)).await;
        // What is left could take hours.
        if done >= Some(job.timeline.end_ns().saturating_add(job.plan.producers.message_timeout_ms * 1_000_000)) {
            job.timeline.stop(Duration::ZERO);
        }
        self.arrive();
        self.subscription.progress_ns.fetch_max(self.now_ns, Relaxed);
        if let Some((arrival, broker)) =
            self.in_hand.take().map(|(arrival, broker)| (Arrival { at_ns: self.now_ns, ..arrival }, broker))
            && !self.count(arrival, || broker)
        {
            self.early.push_back((arrival, broker));
        }
        if done.is_some() { Next::Go } else { Next::Stop }
    }
}
