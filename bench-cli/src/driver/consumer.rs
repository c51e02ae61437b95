//! One consumer's loop in `consume` mode.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::consumer_delay::ConsumerDelay;
use super::reading::{Consumer, Edge, Next, Notice, Reader, Record, STORE_PERIOD_NS, Unstamped};
use super::{ClientError, Ending, Job, SharedRecorder, TICK, event_loop};
use crate::load::{Group, Kind, NO_BROKER, Place, Reading, Share, Stamp, Trip};

const DRAINED_AFTER_NS: u64 = 5_000_000_000;
const MAINTENANCE_PERIOD_NS: u64 = 50_000_000;

/// What the consumers of one pass over the topic share.
pub(crate) struct Pass {
    consumers: usize,
    is_warmup: bool,
    /// Where each partition of each topic starts and ends, if they are read round and round.
    laps: Option<Vec<Vec<(i64, i64)>>>,
    /// Counted only under a rate or a count.
    taken: AtomicU64,
    /// Consumers that have found nothing more to read for long enough.
    dry: AtomicUsize,
}

impl Pass {
    /// A warm-up commits nothing, takes no count, and ends as soon as the topic does.
    pub(crate) fn new(consumers: usize, is_warmup: bool, laps: Option<Vec<Vec<(i64, i64)>>>) -> Self {
        Self { consumers, is_warmup, laps, taken: 0.into(), dry: 0.into() }
    }
}

/// What counts of a record.
#[derive(Debug, Clone, Copy)]
struct Taken {
    partition: i32,
    offset: i64,
    bytes: u64,
    is_damaged: bool,
}

struct ConsumeLoop<'a, M> {
    member: &'a M,
    /// Where each partition starts and ends, if they are read round and round.
    laps: &'a [(i64, i64)],
    share: Share,
    /// How many records this pass takes; 0 is no limit.
    count: u64,
    job: Job<'a>,
    pass: &'a Pass,
    recorder: &'a SharedRecorder,
    /// The record that waits for its turn, with its number.
    early: Option<(u64, Taken)>,
    /// Whether records wait at all: for their turn, or for what they cost.
    has_waits: bool,
    delay: ConsumerDelay,
    now_ns: u64,
    /// When the last answer to a fetch came, if the client tells.
    fetched_ns: Option<u64>,
    /// Of the records that arrived last.
    place: Place,
    /// No record has been taken since they arrived.
    is_new_arrival: bool,
    /// When the consumer ran out of records, while it waits.
    ran_out_ns: Option<u64>,
    /// By partition, as far as any has been at its end.
    is_at_end: Vec<bool>,
    /// When the leaders last failed to answer.
    outage_ns: u64,
    is_dry: bool,
    is_done: bool,
    store_ns: u64,
    ending: Ending,
}

pub(crate) async fn consume(
    member: &impl Consumer,
    topic: usize,
    job: Job<'_>,
    pass: &Pass,
    recorder: &SharedRecorder,
) -> Ending {
    let (share, now_ns) = (Share::of_shard(job.plan), job.timeline.now_ns());
    let mut consumer = ConsumeLoop {
        member,
        laps: pass.laps.as_ref().map_or(&[], |laps| &laps[topic]),
        share,
        count: if pass.is_warmup { 0 } else { share.part_of(job.plan.pace.message_count) },
        job,
        pass,
        recorder,
        early: None,
        has_waits: job.plan.pace.rate_limit > 0 || !job.plan.consumers.delay.is_zero(),
        delay: ConsumerDelay::default(),
        now_ns,
        fetched_ns: None,
        place: Place { topic: topic as u32, ..Place::default() },
        is_new_arrival: true,
        ran_out_ns: Some(now_ns),
        is_at_end: Vec::new(),
        outage_ns: 0,
        is_dry: false,
        is_done: false,
        store_ns: 0,
        ending: Ending::default(),
    };
    // Those of an earlier pass are not this one's.
    member.take_fetches();
    member.set_reading(true);
    let mut maintenance_ns = 0;
    loop {
        let timeout = if consumer.ran_out_ns.is_some() { TICK } else { Duration::ZERO };
        if !member.poll(timeout, &mut consumer).await && consumer.arrive() {
            consumer.ran_out_ns.get_or_insert(consumer.now_ns);
        }
        if consumer.is_done {
            break;
        }
        if consumer.now_ns >= maintenance_ns {
            maintenance_ns = consumer.now_ns + MAINTENANCE_PERIOD_NS;
            consumer.maintain(consumer.now_ns).await;
        }
    }
    // A window shorter than the wait can also outlast the topic.
    let end_ns = job.timeline.end_ns();
    consumer.ending.is_drained =
        consumer.is_dry || (end_ns < u64::MAX && consumer.has_read_all(end_ns, end_ns / 10).await);
    if !pass.is_warmup {
        member.store_positions();
    }
    member.set_reading(false);
    member.take_fetches().record(&mut consumer.ending.fetched, &mut recorder.borrow_mut(), job.timeline);
    consumer.ending
}

impl<M: Consumer> Reader for ConsumeLoop<'_, M> {
    fn fetched(&mut self) {
        self.fetched_ns = Some(self.job.timeline.now_ns());
    }

    fn arrive(&mut self) -> bool {
        self.is_new_arrival = true;
        self.now_ns = self.job.timeline.now_ns();
        self.recorder.borrow_mut().advance(self.now_ns);
        self.is_done |= self.now_ns >= self.job.timeline.end_ns();
        !self.is_done
    }

    /// It stops at a record that lies beyond the count or the schedule.
    #[inline(always)]
    fn take(&mut self, record: Record<'_>, broker: impl Fn() -> Option<i32>) -> Next {
        let (Record { partition, offset, payload, is_damaged, is_redelivered }, now_ns) = (record, self.now_ns);
        let place = || (broker(), Some(partition));
        let Some(number) = self.claim() else { return self.stop() };
        if is_redelivered {
            self.ending.redelivered += 1;
        }
        if self.is_new_arrival {
            self.note_arrival(partition, broker());
        }
        if let Reading::Whole(stamp) = Stamp::read(payload)
            && let Some(due_ns) = self.job.timeline.in_window(stamp.due_wall_ns).filter(|due_ns| *due_ns <= now_ns)
        {
            self.recorder.borrow_mut().time(Kind::EndToEnd, due_ns, place);
        }
        let taken = Taken { partition, offset, bytes: payload.len() as u64, is_damaged };
        if self.has_waits {
            self.early = Some((number, taken));
            return Next::Later;
        }
        self.count_record(taken)
    }

    fn is_only_counting(&self) -> bool {
        !self.has_waits
    }

    fn take_all(&mut self, Unstamped { partition, last_offset, count, bytes }: Unstamped, broker: i32) -> Option<Next> {
        if self.laps.get(partition as usize).is_some_and(|(_, end)| last_offset >= *end) {
            return None;
        }
        if self.count > 0 {
            let within_count = |taken: u64| Some(taken + count).filter(|taken| *taken <= self.count);
            self.pass.taken.fetch_update(Relaxed, Relaxed, within_count).ok()?;
        }
        if self.is_new_arrival {
            self.note_arrival(partition, Some(broker));
        }
        self.recorder.borrow_mut().succeed_all(count, bytes);
        Some(self.move_past(partition, last_offset))
    }

    async fn resume(&mut self) -> Next {
        let Some((number, taken)) = self.early.take() else { return Next::Go };
        if !self.wait_for_turn(number).await {
            return self.stop();
        }
        if !self.job.plan.consumers.delay.is_zero() {
            let timeline = self.job.timeline;
            let done = self.delay.spend(self.job, self.recorder, |now_ns| now_ns >= timeline.end_ns()).await;
            let Some(done_ns) = done else { return self.stop() };
            self.now_ns = done_ns;
        }
        // The thread's other consumers have read meanwhile.
        self.recorder.borrow_mut().read_from(self.place);
        self.count_record(taken)
    }

    fn note(&mut self, notice: Notice) {
        match notice {
            Notice::End(partition, _) => {
                self.is_at_end.resize(self.is_at_end.len().max(partition as usize + 1), false);
                self.is_at_end[partition as usize] = true;
            }
            Notice::Blocked(damage) => {
                self.ending.blocked.push(damage.describe(self.member.topic()));
                self.note(Notice::End(damage.partition, damage.offset));
                self.note(Notice::Unreadable(damage.error));
            }
            Notice::Refused(error) => {
                self.ending.refusal = Some(error.refusal(&format!("read topic `{}`", self.member.topic())));
                self.job.timeline.stop(Duration::ZERO);
            }
            Notice::Unreadable(error) => {
                self.claim().into_iter().for_each(|_| self.recorder.borrow_mut().fail(&error.name))
            }
        }
    }
}

impl<M: Consumer> ConsumeLoop<'_, M> {
    /// With the first record that is taken after an arrival. It ends the wait of a consumer that had run out.
    #[inline(never)]
    fn note_arrival(&mut self, partition: i32, broker: Option<i32>) {
        let (mut recorder, end_ns) = (self.recorder.borrow_mut(), self.now_ns);
        self.is_new_arrival = false;
        self.place = Place { partition: partition as u32, broker: broker.unwrap_or(NO_BROKER), ..self.place };
        recorder.read_from(self.place);
        let Some(ran_out_ns) = self.ran_out_ns.take() else { return };
        recorder.time(Kind::Poll, ran_out_ns, || (broker, Some(partition)));
        let (wait, fetched_ns) = (Group::single(ran_out_ns), self.fetched_ns.unwrap_or(end_ns));
        recorder.trace.time(self.place.broker, end_ns.saturating_sub(ran_out_ns), 1);
        recorder.trace.add_group(&Trip { place: self.place, fetched_ns, end_ns, ..Trip::default() }, &wait);
    }

    fn stop(&mut self) -> Next {
        self.is_done = true;
        Next::Stop
    }

    #[inline(always)]
    fn count_record(&mut self, Taken { partition, offset, bytes, is_damaged }: Taken) -> Next {
        match is_damaged {
            true => self.recorder.borrow_mut().fail(&ClientError::from(ResponseError::CorruptMessage).name),
            false => self.recorder.borrow_mut().succeed(bytes),
        }
        self.move_past(partition, offset)
    }

    #[inline(always)]
    fn move_past(&mut self, partition: i32, offset: i64) -> Next {
        if let Some(is_at_end) = self.is_at_end.get_mut(partition as usize) {
            *is_at_end = false;
        }
        match self.laps.get(partition as usize) {
            Some((start, end)) if offset + 1 >= *end => Next::Seek(*start),
            _ => Next::Go,
        }
    }

    /// The record's number among all consumers', where that matters.
    #[inline(always)]
    fn claim(&self) -> Option<u64> {
        if self.count == 0 && self.job.plan.pace.rate_limit == 0 {
            return Some(0);
        }
        Some(self.pass.taken.fetch_add(1, Relaxed)).filter(|number| self.count == 0 || *number < self.count)
    }

    /// `None` without a rate.
    fn due_ns(&self, number: u64) -> Option<u64> {
        self.job.plan.pace.offset_ns(number * self.share.of + self.share.index)
    }

    /// False if the window closes first.
    async fn wait_for_turn(&mut self, number: u64) -> bool {
        let (timeline, Some(due_ns)) = (self.job.timeline, self.due_ns(number)) else { return true };
        // A schedule's last pause is part of the window.
        let is_pausing = || self.job.plan.pace.schedule.is_some() && timeline.now_ns() < timeline.end_ns();
        while due_ns < timeline.end_ns() || is_pausing() {
            let now_ns = timeline.now_ns();
            self.recorder.borrow_mut().advance(now_ns);
            if now_ns >= due_ns && due_ns < timeline.end_ns() {
                self.recorder.borrow_mut().send_on_schedule(due_ns);
                return true;
            }
            event_loop::wait(Duration::from_nanos(due_ns.saturating_sub(now_ns)).min(TICK)).await;
        }
        false
    }

    /// Whether the consumer has been at the end of its partitions for `idle_ns`. Silence alone could
    /// be an outage, so their leaders have to answer too, and the wait begins again if they do not.
    async fn has_read_all(&mut self, now_ns: u64, idle_ns: u64) -> bool {
        let since_ns =
            self.ran_out_ns.filter(|_| self.pass.laps.is_none()).map(|since_ns| since_ns.max(self.outage_ns));
        let is_idle = since_ns.is_some_and(|since_ns| now_ns >= since_ns + idle_ns);
        let Some(own) = self.member.partitions().filter(|_| is_idle) else { return false };
        if !own.iter().all(|partition| self.is_at_end.get(*partition as usize) == Some(&true)) {
            return false;
        }
        let is_served =
            self.is_dry || own.is_empty() || self.member.edges(&own, Edge::End, Duration::from_secs(1)).await.is_ok();
        if !is_served {
            self.outage_ns = self.job.timeline.now_ns();
        }
        is_served
    }

    async fn maintain(&mut self, now_ns: u64) {
        let timeline = self.job.timeline;
        let is_dry = self.has_read_all(now_ns, if self.pass.is_warmup { 0 } else { DRAINED_AFTER_NS }).await;
        match (std::mem::replace(&mut self.is_dry, is_dry), is_dry) {
            (false, true) if self.pass.dry.fetch_add(1, Relaxed) + 1 == self.pass.consumers => {
                timeline.stop(Duration::ZERO)
            }
            (true, false) => drop(self.pass.dry.fetch_sub(1, Relaxed)),
            _ => {}
        }
        self.member.maintain();
        self.member.take_fetches().record(&mut self.ending.fetched, &mut self.recorder.borrow_mut(), timeline);
        if !self.pass.is_warmup {
            if now_ns >= self.store_ns {
                self.member.store_positions();
                self.store_ns = timeline.now_ns() + STORE_PERIOD_NS;
            }
            // A consumer with nothing to read would not notice that the others have reached the count.
            if (1..=self.pass.taken.load(Relaxed)).contains(&self.count) && self.due_ns(self.count) <= Some(now_ns) {
                timeline.stop(Duration::ZERO);
            }
        }
    }
}
