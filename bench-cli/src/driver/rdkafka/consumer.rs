//! One consumer's thread in `consume` mode.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::errors::{self, code_of};
use super::group::{Member, STORE_PERIOD_NS};
use super::handle::source_of;
use super::lookout::Lookout;
use crate::driver::{Ending, Job, TICK, park_until, sleep_precisely};
use crate::load::{Kind, Reading, Recorder, Share, Stamp};

const DRAINED_AFTER_NS: u64 = 5_000_000_000;
const UPKEEP_PERIOD_NS: u64 = 50_000_000;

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

struct Reader<'a> {
    member: &'a Member,
    topic: usize,
    share: Share,
    job: Job<'a>,
    pass: &'a Pass,
    recorder: Recorder,
    /// When the consumer ran out of records, while it waits.
    ran_out_ns: Option<u64>,
    at_end: BTreeSet<i32>,
    is_dry: bool,
    lookout: Lookout,
    store_ns: u64,
    ending: Ending,
}

pub(crate) fn consume(member: &Member, topic: usize, job: Job<'_>, pass: &Pass, recorder: Recorder) -> Ending {
    sleep_precisely();
    let (ran_out_ns, at_end) = (Some(job.timeline.now_ns()), BTreeSet::new());
    let mut reader = Reader {
        member,
        topic,
        share: Share::of_shard(job.workload),
        job,
        pass,
        recorder,
        ran_out_ns,
        at_end,
        is_dry: false,
        lookout: member.lookout(),
        store_ns: 0,
        ending: Ending::default(),
    };
    member.set_reading(true);
    let mut upkeep_ns = 0;
    loop {
        let polled = member.0.poll(if reader.ran_out_ns.is_some() { TICK } else { Duration::ZERO });
        let now_ns = job.timeline.now_ns();
        reader.recorder.advance(now_ns);
        if now_ns >= job.timeline.end_ns() {
            break;
        }
        match polled {
            Some(Ok(message)) if !reader.take(&message, now_ns) => break,
            Some(Ok(_)) => {}
            Some(Err(error)) => reader.note(&error, now_ns),
            None => drop(reader.ran_out_ns.get_or_insert(now_ns)),
        }
        if now_ns >= upkeep_ns {
            upkeep_ns = now_ns + UPKEEP_PERIOD_NS;
            reader.upkeep(now_ns);
        }
    }
    // A window shorter than the wait can also outlast the topic.
    let end_ns = job.timeline.end_ns();
    reader.ending.is_drained = reader.is_dry || (end_ns < u64::MAX && reader.has_read_all(end_ns, end_ns / 10));
    if !pass.is_warmup {
        member.store_positions();
    }
    member.set_reading(false);
    reader.ending
}

impl Reader<'_> {
    /// False if the record lies beyond the count or the schedule.
    fn take(&mut self, message: &BorrowedMessage<'_>, now_ns: u64) -> bool {
        let (partition, offset) = (message.partition(), message.offset());
        let lap = self.pass.laps.as_ref().map(|laps| laps[self.topic][partition as usize]);
        let place = || (source_of(message), Some(partition));
        let payload = message.payload().unwrap_or_default();
        let Some(number) = self.claim() else { return false };
        if let Some(ran_out_ns) = self.ran_out_ns.take() {
            self.recorder.time(Kind::Poll, ran_out_ns, place);
        }
        if let Reading::Whole(stamp) = Stamp::read(payload)
            && let Some(due_ns) = self.job.timeline.in_window(stamp.due_wall_ns).filter(|due_ns| *due_ns <= now_ns)
        {
            self.recorder.time(Kind::EndToEnd, due_ns, place);
        }
        if !self.wait_for_turn(number) {
            return false;
        }
        self.recorder.succeed(payload.len() as u64);
        self.at_end.remove(&partition);
        match lap {
            Some((start, end)) if offset + 1 >= end => {
                self.member.set_position(partition, start);
                let _ = self.member.0.seek(self.member.topic(), partition, Offset::Offset(start), Duration::ZERO);
            }
            _ => self.member.set_position(partition, offset + 1),
        }
        true
    }

    /// The record's number among all consumers', where that matters.
    fn claim(&self) -> Option<u64> {
        let workload = self.job.workload;
        let count = if self.pass.is_warmup { 0 } else { self.share.part_of(workload.message_count) };
        if count == 0 && workload.rate_limit == 0 {
            return Some(0);
        }
        Some(self.pass.taken.fetch_add(1, Relaxed)).filter(|number| count == 0 || *number < count)
    }

    /// `None` without a rate.
    fn due_ns(&self, number: u64) -> Option<u64> {
        (u128::from(number * self.share.of + self.share.index) * 1_000_000_000)
            .checked_div(self.job.workload.rate_limit.into())
            .map(|ns| ns as u64)
    }

    /// False if the window closes first.
    fn wait_for_turn(&mut self, number: u64) -> bool {
        let (timeline, Some(due_ns)) = (self.job.timeline, self.due_ns(number)) else { return true };
        while due_ns < timeline.end_ns() {
            let now_ns = timeline.now_ns();
            self.recorder.advance(now_ns);
            if now_ns >= due_ns {
                self.recorder.send_on_schedule(due_ns);
                return true;
            }
            park_until(timeline, due_ns);
        }
        false
    }

    fn note(&mut self, error: &KafkaError, now_ns: u64) {
        match (error, code_of(error)) {
            (KafkaError::PartitionEOF(partition), _) => drop(self.at_end.insert(*partition)),
            (_, code) if errors::is_lasting(code) => {
                self.ending.refusal = Some(errors::refusal(&format!("read topic `{}`", self.member.topic()), code));
                self.job.timeline.stop(Duration::ZERO);
            }
            (_, code @ (Code::BadMessage | Code::BadCompression | Code::InvalidMessage)) if self.claim().is_some() => {
                self.recorder.fail(&errors::name(code));
            }
            _ => {
                tracing::debug!("librdkafka: {error}");
                self.lookout.alert(now_ns);
            }
        }
    }

    /// Whether the consumer has been at the end of its partitions for `idle_ns`. Silence alone could
    /// be an outage, so their leaders have to answer too.
    fn has_read_all(&self, now_ns: u64, idle_ns: u64) -> bool {
        let is_idle = self.pass.laps.is_none() && self.ran_out_ns.is_some_and(|since_ns| now_ns >= since_ns + idle_ns);
        let Some(own) = self.member.partitions().filter(|_| is_idle) else { return false };
        own.iter().all(|partition| self.at_end.contains(partition))
            && (self.is_dry || own.is_empty() || self.member.edges(&own, Offset::End, Duration::from_secs(1)).is_ok())
    }

    fn upkeep(&mut self, now_ns: u64) {
        let Job { workload, timeline, .. } = self.job;
        let is_dry = self.has_read_all(now_ns, if self.pass.is_warmup { 0 } else { DRAINED_AFTER_NS });
        match (std::mem::replace(&mut self.is_dry, is_dry), is_dry) {
            (false, true) if self.pass.dry.fetch_add(1, Relaxed) + 1 == self.pass.consumers => {
                timeline.stop(Duration::ZERO)
            }
            (true, false) => drop(self.pass.dry.fetch_sub(1, Relaxed)),
            _ => {}
        }
        self.lookout.look(self.member.0.client(), self.member.topic(), now_ns, || false);
        if !self.pass.is_warmup {
            if now_ns >= self.store_ns {
                self.member.store_positions();
                self.store_ns = timeline.now_ns() + STORE_PERIOD_NS;
            }
            // A consumer with nothing to read would not notice that the others have reached the count.
            let count = self.share.part_of(workload.message_count);
            if (1..=self.pass.taken.load(Relaxed)).contains(&count) && self.due_ns(count) <= Some(now_ns) {
                timeline.stop(Duration::ZERO);
            }
        }
    }
}
