//! One producer's thread: send what is due and has room, time what comes back, sleep in between.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use chronik_results::{Acks, Mode, Workload};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::admin::{PATIENCE, Shape};
use super::errors;
use super::handle::{Handle, Outgoing};
use super::lookout::Lookout;
use super::settings::client_config;
use crate::driver::{Access, Ending, Job, park_until, sleep_precisely};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::load::{Acknowledged, Flight, Keys, Kind, Pacer, Payloads, Pool, Recorder, Share, Stamp, Step, Ticket};

/// The most that is sent before acknowledgements are looked at again.
const BURST_MESSAGES: usize = 256;
const BURST_BYTES: usize = 1 << 20;
/// librdkafka looks for messages that have timed out once a second.
const TIMEOUT_SCAN_NS: u64 = 2_000_000_000;
/// Kafka takes about 9 s to notice a dead broker.
const FAILOVER_PATIENCE: Duration = Duration::from_secs(15);
const FRICTION_PERIOD_NS: u64 = 100_000_000;
/// A broker that is up answers at the request's timeout, and that answer gets this long.
const ANSWER_GRACE: Duration = Duration::from_millis(50);

/// A partition that acknowledges nothing for this long may have a new leader.
fn stuck_ns(workload: &Workload) -> u64 {
    (workload.request_timeout_ms / 6).clamp(50, 250) * 1_000_000
}

/// Beside a longer timeout, librdkafka's own lateness does not matter.
fn hangs_up(workload: &Workload) -> bool {
    workload.request_timeout_ms <= 5000 && workload.acks != Acks::None
}

pub(crate) struct Producer<'a> {
    handle: Handle<'a>,
    pool: &'a Pool,
    topic: String,
    partitions: u32,
    share: Share,
    /// Among its topic's producers.
    number: u16,
}

impl<'a> Producer<'a> {
    /// Returns once the client knows the topic and is connected to its leaders.
    pub(crate) fn connect(
        access: &Access,
        workload: &Workload,
        shape: &Shape,
        pool: &'a Pool,
        share: Share,
        number: u16,
    ) -> Outcome<Self> {
        let config = client_config(access, &workload.producer_settings);
        let handle = Handle::open(&config, &shape.name, hangs_up(workload)).map_err(errors::no_client)?;
        let (mut leaders, topic) = (shape.leaders.clone(), &shape.name);
        let unreached = |leaders: &BTreeMap<i32, String>| {
            let up = handle.signals().brokers_up.lock();
            leaders.iter().find(|(id, _)| !up.contains(id)).map(|(id, address)| format!("broker {id} at {address}"))
        };
        // A leader that has just died is replaced meanwhile.
        let connected = interrupt::retry(FAILOVER_PATIENCE, || {
            let metadata = handle.client().fetch_metadata(Some(topic), PATIENCE / 3).ok();
            let Some(now) = metadata.and_then(|metadata| Shape::of(&metadata, topic)) else { return Ok(None) };
            leaders = now.leaders;
            Ok(unreached(&leaders).is_none().then_some(()))
        })?;
        match (connected, unreached(&leaders)) {
            (None, Some(broker)) => Err(Failure::could_not_run(
                format!("{broker} leads a partition of `{topic}`, and could not be reached within 15 s"),
                "Check that it is up, and that this machine can reach the address in its `advertised.listeners`.\n\
                 With many --producers, raise `ulimit -n`.",
            )),
            _ => Ok(Self { handle, pool, topic: topic.clone(), partitions: shape.partitions, share, number }),
        }
    }

    /// Also gives what was acknowledged in each partition, if the run reads back.
    pub(crate) fn run(&mut self, job: Job<'_>, recorder: Recorder) -> (Ending, Vec<Acknowledged>) {
        sleep_precisely();
        let _ = self.handle.signals().waiter.set(thread::current());
        let (Job { workload, timeline, .. }, partitions, share) = (job, self.partitions, self.share);
        let tracked = if workload.reads_back() { partitions as usize } else { 0 };
        let mut sender = Sender {
            handle: &mut self.handle,
            pacer: Pacer::new(timeline.start_ns(), workload.rate_limit, workload.message_count).shared(share),
            payloads: self.pool.payloads(share),
            keys: Keys::new(workload.key_pattern, partitions, share),
            burst: Vec::new(),
            stamps: Vec::new(),
            copies: Vec::new(),
            sequences: vec![0; tracked],
            producer: self.number,
            friction: Friction::default(),
            lookout: Lookout::every(stuck_ns(workload) / 5, partitions as usize),
            ledger: Ledger {
                job,
                topic: &self.topic,
                untold: 0,
                recorder,
                flight: Flight::new(share.part_of(workload.concurrency) as usize, partitions, timeline.start_ns()),
                acknowledged: vec![Acknowledged::default(); tracked],
                has_succeeded: false,
                refusal: None,
                last_error: (Code::NoError, String::new()),
            },
        };
        sender.ledger.flight.listed_ns = workload.scenario.as_ref().map(|_| Vec::new());
        sender.send_until_done();
        sender.drain();
        let Sender { pacer, ledger, .. } = sender;
        let ending = Ending {
            unsent: if pacer.is_spent() { 0 } else { pacer.unsent(timeline.end_ns()) },
            longest_outage_ns: ledger.flight.longest_outage_ns(),
            waits_ns: ledger.flight.listed_ns.unwrap_or_default(),
            refusal: ledger.refusal,
            ..Ending::default()
        };
        (ending, ledger.acknowledged)
    }
}

/// What is in flight, and what became of the rest.
struct Ledger<'a> {
    job: Job<'a>,
    topic: &'a str,
    /// Acknowledgements that the gate has not been told of.
    untold: u64,
    recorder: Recorder,
    flight: Flight,
    acknowledged: Vec<Acknowledged>,
    has_succeeded: bool,
    refusal: Option<Failure>,
    /// Failures come in runs of one kind, which then costs no allocation.
    last_error: (Code, String),
}

impl Ledger<'_> {
    fn now_ns(&mut self) -> u64 {
        let now_ns = self.job.timeline.now_ns();
        self.recorder.advance(now_ns);
        now_ns
    }

    /// The ticket, if the message is of the window.
    fn land(&mut self, number: usize, now_ns: u64, is_acknowledged: bool) -> Option<Ticket> {
        self.flight.land(number, now_ns, is_acknowledged).filter(|ticket| ticket.due_ns >= self.job.timeline.start_ns())
    }

    fn succeed(&mut self, number: usize, now_ns: u64, offset: i64, broker: impl FnOnce() -> Option<i32>) {
        self.has_succeeded = true;
        let Some(ticket) = self.land(number, now_ns, true) else { return };
        self.recorder.time(Kind::Ack, ticket.due_ns, || (broker(), Some(ticket.partition as i32)));
        self.recorder.time(Kind::Service, ticket.sent_ns, || (None, None));
        // In a round trip, a message succeeds when it is read.
        if self.job.workload.mode != Mode::RoundTrip {
            self.recorder.succeed(ticket.bytes.into());
        }
        self.untold += 1;
        if let Some(acknowledged) = self.acknowledged.get_mut(ticket.partition as usize) {
            acknowledged.add(ticket.sequence, offset);
        }
    }

    fn fail(&mut self, number: usize, now_ns: u64, code: Code) {
        if !self.has_succeeded && self.refusal.is_none() && errors::is_lasting(code) {
            self.refusal = Some(errors::refusal(&format!("write to topic `{}`", self.topic), code));
            self.job.timeline.stop(Duration::from_secs(1));
        }
        if self.land(number, now_ns, false).is_some() {
            if self.last_error.0 != code {
                self.last_error = (code, errors::name(code));
            }
            self.recorder.fail(&self.last_error.1);
        }
    }
}

/// Counts retries, which librdkafka does not report: they are the requests that ended without
/// settling their messages. A request whose reports are still on their way looks the same for a
/// moment, so the count is the least that was seen over a period.
#[derive(Default)]
struct Friction {
    requests_settled: u64,
    least_unsettled: Option<u64>,
    retries_recorded: u64,
    period_end_ns: u64,
}

struct Sender<'a, 'pool> {
    handle: &'a mut Handle<'pool>,
    pacer: Pacer,
    payloads: Payloads<'pool>,
    keys: Keys,
    burst: Vec<Outgoing<'pool>>,
    /// One for each message of the burst, if the run reads back.
    stamps: Vec<Stamp>,
    copies: Vec<u8>,
    sequences: Vec<u64>,
    producer: u16,
    friction: Friction,
    lookout: Lookout,
    ledger: Ledger<'a>,
}

impl Sender<'_, '_> {
    fn send_until_done(&mut self) {
        let timeline = self.ledger.job.timeline;
        loop {
            self.collect();
            let now_ns = self.ledger.now_ns();
            if now_ns >= timeline.end_ns() {
                // What fell due while this thread slept is not the target's fault: it goes, if it has room.
                while let Some(Step::Send { .. }) = self.send_burst(now_ns) {}
                return;
            }
            match self.send_burst(now_ns) {
                Some(Step::Send { .. }) => {}
                Some(Step::Wait { until_ns }) => park_until(timeline, until_ns),
                Some(Step::Done) => return,
                None if self.pacer.is_spent() && now_ns >= timeline.start_ns() => return,
                None => park_until(timeline, timeline.end_ns()),
            }
        }
    }

    fn drain(&mut self) {
        let Job { workload, timeline, .. } = self.ledger.job;
        let deadline_ns = timeline.now_ns() + workload.message_timeout_ms * 1_000_000 + TIMEOUT_SCAN_NS;
        loop {
            self.collect();
            let now_ns = self.ledger.now_ns();
            if self.ledger.flight.count() == 0 || now_ns >= deadline_ns || timeline.has_given_up(now_ns) {
                for number in self.ledger.flight.numbers() {
                    if self.ledger.land(number, now_ns, false).is_some() {
                        self.ledger.recorder.fail(errors::ABANDONED);
                    }
                }
                self.friction.least_unsettled = None;
                return self.note_friction(u64::MAX);
            }
            park_until(timeline, deadline_ns);
        }
    }

    fn collect(&mut self) {
        while let Some(mut reports) = self.handle.collect() {
            let now_ns = self.ledger.now_ns();
            self.friction.requests_settled += u64::from(reports.ends_a_request());
            while let Some(report) = reports.next() {
                match report.outcome() {
                    Ok(offset) => self.ledger.succeed(report.number(), now_ns, offset, || report.broker()),
                    Err(code) => self.ledger.fail(report.number(), now_ns, code),
                }
            }
        }
        let Job { workload, timeline, gate, .. } = self.ledger.job;
        if workload.backlog_bytes > 0 {
            gate.acknowledged.fetch_add(std::mem::take(&mut self.ledger.untold), Relaxed);
        }
        let now_ns = timeline.now_ns();
        self.note_friction(now_ns);
        if hangs_up(workload) {
            self.handle
                .signals()
                .lines
                .hang_up_after(Duration::from_millis(workload.request_timeout_ms) + ANSWER_GRACE);
        }
        let is_stuck = || {
            self.ledger
                .flight
                .has_waited_since(now_ns.saturating_sub(stuck_ns(workload) + workload.linger_ms * 1_000_000))
        };
        self.lookout.look(self.handle.client(), self.ledger.topic, now_ns, is_stuck);
    }

    fn note_friction(&mut self, now_ns: u64) {
        let (signals, friction) = (self.handle.signals(), &mut self.friction);
        let unsettled = signals.requests_ended.load(Relaxed).saturating_sub(friction.requests_settled);
        let least = friction.least_unsettled.unwrap_or(u64::MAX).min(unsettled);
        friction.least_unsettled = Some(least);
        if now_ns >= friction.period_end_ns {
            let retries = least.saturating_sub(friction.retries_recorded);
            friction.retries_recorded += retries;
            (friction.least_unsettled, friction.period_end_ns) =
                (Some(unsettled), now_ns.saturating_add(FRICTION_PERIOD_NS));
            self.ledger.recorder.friction(retries, signals.throttled_ms.swap(0, Relaxed));
        }
    }

    /// The pacer's last word, or `None` if there is no more room.
    fn send_burst(&mut self, now_ns: u64) -> Option<Step> {
        let Job { workload, timeline, run, .. } = self.ledger.job;
        let most = (BURST_BYTES / workload.message_size.max(1) as usize).clamp(1, BURST_MESSAGES);
        let (end_ns, mut last) = (timeline.end_ns(), None);
        for _ in 0..most.min(self.ledger.flight.room()) {
            last = Some(self.pacer.next(now_ns, end_ns));
            let Some(Step::Send { due_ns }) = last else { break };
            let (is_measured, (key, partition)) = (due_ns >= timeline.start_ns(), self.keys.next());
            let mut sequence = 0;
            if let Some(next) = self.sequences.get_mut(partition as usize) {
                sequence = std::mem::replace(next, *next + u64::from(is_measured));
                self.stamps.push(Stamp {
                    run,
                    producer: self.producer,
                    sequence,
                    due_wall_ns: timeline.to_wall_ns(due_ns),
                });
            }
            if is_measured && workload.rate_limit > 0 {
                self.ledger.recorder.send_on_schedule(due_ns);
            }
            let payload = self.payloads.next();
            let ticket = Ticket { due_ns, sent_ns: now_ns, sequence, partition, bytes: payload.len() as u32 };
            self.burst.push(Outgoing { number: self.ledger.flight.depart(ticket), partition, key, payload });
        }
        if !self.burst.is_empty() {
            self.hand_over(now_ns);
        }
        last
    }

    fn hand_over(&mut self, now_ns: u64) {
        let mut was_refused = false;
        let refused = |number, code| {
            was_refused = true;
            self.ledger.fail(number, now_ns, code);
        };
        if self.stamps.is_empty() {
            self.handle.send(&self.burst, refused);
            self.burst.clear();
        } else {
            self.copies.resize(self.burst.iter().map(|message| message.payload.len()).sum(), 0);
            let mut room = &mut self.copies[..];
            // The burst's own memory is reused for the messages that point to the copies.
            let mut burst: Vec<Outgoing<'_>> = std::mem::take(&mut self.burst);
            for (message, stamp) in burst.iter_mut().zip(self.stamps.drain(..)) {
                let copy = room.split_off_mut(..message.payload.len()).expect("there is room for all");
                copy.copy_from_slice(message.payload);
                stamp.write(copy);
                message.payload = copy;
            }
            self.handle.send_copies(&burst, refused);
            burst.clear();
            self.burst = burst.into_iter().map(|message| Outgoing { payload: &[], ..message }).collect();
        }
        if was_refused {
            // A refusal frees its room at once, and a closed loop would spin on it.
            thread::sleep(Duration::from_millis(1));
        }
    }
}
