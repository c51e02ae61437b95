//! Hands a producer's messages to librdkafka in bursts, and reads its reports.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use chronik_results::{Acks, Compression, KeyPattern};
use chronik_wire::batch::{HEADER_BYTES, RecordHeaders, record_bytes};
use fastrand::Rng;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::metadata::Metadata;
use slab::Slab;

use super::errors;
use super::handle::{Collected, Handle, Outgoing};
use super::metadata_refresh::MetadataRefresh;
use super::settings::{STICKY_MS, client_config};
use super::signals::Signals;
use super::transactions::{self, Transactions};
use crate::driver::ledger::Ledger;
use crate::driver::sender::{Supply, stuck_ns};
use crate::driver::settings::number;
use crate::driver::traffic::RequestLog;
use crate::driver::transactions::End;
use crate::driver::{
    ANSWER_GRACE, ClientError, ControlClient, FAILOVER_TIMEOUT, Job, Producer, RequestTiming, TIMEOUT, TopicInfo,
    WireCounts, park_until, unreachable_leader,
};
use crate::failure::Outcome;
use crate::interrupt;
use crate::load::{Key, NO_BROKER, Stamp, Step, Ticket, Timeline, header_pairs};
use crate::plan::Plan;

/// The most that is sent before acknowledgements are looked at again.
const BURST_MESSAGES: usize = 256;
const BURST_BYTES: usize = 1 << 20;
const RETRY_COUNT_PERIOD_NS: u64 = 100_000_000;
/// What a Produce request holds besides its batch and its client's id, within a few bytes whatever its version.
/// From version 13 on, the topic's id stands in place of its name.
const REQUEST_FRAMING_BYTES: usize = 48;

/// Beside a longer timeout, librdkafka's own lateness does not matter.
fn hangs_up(plan: &Plan) -> bool {
    plan.clients.request_timeout_ms <= 5000 && plan.producers.acks != Acks::None
}

/// The address of each broker that leads a partition. `None` while a partition has no leader.
fn leaders_of(metadata: &Metadata, topic: &str) -> Option<BTreeMap<i32, String>> {
    let partitions = metadata.topics().iter().find(|found| found.name() == topic)?.partitions();
    let address_of = |id| {
        let broker = metadata.brokers().iter().find(|broker| broker.id() == id)?;
        Some((id, format!("{}:{}", broker.host(), broker.port())))
    };
    partitions.first()?;
    partitions.iter().map(|partition| address_of(partition.leader())).collect()
}

/// The tickets of the messages in flight, by the number under which the client knows each.
#[derive(Default)]
struct Tickets {
    held: Slab<Ticket>,
    /// Failures come in runs of one kind, which then costs no allocation.
    last_failure: Option<(Code, ClientError)>,
}

impl Tickets {
    fn fail(&mut self, number: usize, code: Code, ledger: &mut Ledger<'_>, now_ns: u64) {
        let Some(ticket) = self.held.try_remove(number) else { return };
        self.last_failure.take_if(|(last, _)| *last != code);
        ledger.fail(&ticket, now_ns, &self.last_failure.get_or_insert_with(|| (code, errors::client_error(code))).1);
    }
}

/// Counts retries, which librdkafka does not report: they are the requests that ended without
/// settling their messages. A request whose reports are still on their way looks the same for a
/// moment, so the count is the least that was seen over a period.
#[derive(Default)]
struct RetryCount {
    requests_settled: u64,
    least_unsettled: Option<u64>,
    retries_recorded: u64,
    period_end_ns: u64,
}

/// librdkafka's own rule for messages without a key: they stay on a random partition for a time.
struct StickyPartition {
    partitions: u32,
    period_ns: u64,
    partition: u32,
    until_ns: u64,
    rng: Rng,
}

impl StickyPartition {
    fn at(&mut self, now_ns: u64) -> u32 {
        if now_ns >= self.until_ns {
            (self.partition, self.until_ns) = (self.rng.u32(..self.partitions), now_ns + self.period_ns);
        }
        self.partition
    }
}

/// librdkafka tells the size of its requests, but not of their batches. Each has one, which holds the
/// messages of one delivery report.
#[derive(Default)]
struct BatchSizes {
    stored: u64,
    plain_bytes: u64,
    framing_bytes: u64,
}

impl BatchSizes {
    fn complete(&self, counts: WireCounts, compression: Compression) -> WireCounts {
        if compression == Compression::None {
            return WireCounts { batch_bytes: self.plain_bytes, plain_bytes: self.plain_bytes, ..counts };
        }
        // Requests that were sent again stored nothing.
        let sent_bytes = counts.bytes_sent.saturating_sub(counts.requests * self.framing_bytes);
        let batch_bytes = (u128::from(sent_bytes) * u128::from(self.stored)).checked_div(counts.requests.into());
        WireCounts { batch_bytes: batch_bytes.unwrap_or(0) as u64, plain_bytes: self.plain_bytes, ..counts }
    }
}

pub(crate) struct RdkafkaProducer<'pool> {
    handle: Handle<'pool>,
    topic: String,
    tickets: Tickets,
    /// Of the report that is being read, with their offsets.
    stored: (Vec<Ticket>, Vec<i64>),
    burst: Vec<Outgoing<'pool>>,
    /// One for each message of the burst, if the run reads back.
    stamps: Vec<Stamp>,
    copies: Vec<u8>,
    retry_count: RetryCount,
    refresh: MetadataRefresh,
    sticky: Option<StickyPartition>,
    batches: BatchSizes,
    transactions: Option<Transactions>,
    /// What the headers add to a record.
    header_bytes: usize,
    /// A transaction's last batches are not to linger.
    is_hurrying: bool,
}

impl RdkafkaProducer<'_> {
    /// Returns once the client knows the topic and is connected to its leaders.
    pub(super) fn connect(
        control: &ControlClient,
        plan: &Plan,
        shape: &TopicInfo,
        transactional_id: Option<String>,
    ) -> Outcome<Self> {
        let settings = &plan.producers.settings;
        let mut config = client_config(control, settings);
        // Only this log tells of an error that is retried, and of a new epoch. It is silent while all goes well.
        config.set("debug", "broker,eos").set_log_level(RDKafkaLogLevel::Debug);
        if let Some(id) = &transactional_id {
            // Each transaction would write many lines, and a new epoch follows an abort, so it makes no copies.
            config.set("transactional.id", id).set("debug", "broker");
        }
        let mut signals = Signals::default();
        (signals.has_watchdog, signals.awaits_answers) = (hangs_up(plan), plan.producers.acks != Acks::None);
        let mut handle = Handle::open(control, &config, &shape.name, signals).map_err(errors::no_client)?;
        let headers = plan.messages.headers.map(header_pairs).unwrap_or_default();
        let header_bytes =
            RecordHeaders::new(headers.iter().map(|(name, value)| (name.as_str(), &value[..]))).size_bytes();
        handle.headers =
            headers.into_iter().filter_map(|(name, value)| Some((CString::new(name).ok()?, value))).collect();
        let (mut leaders, topic) = (shape.leaders.clone(), &shape.name);
        let unreached = |leaders: &BTreeMap<i32, String>| {
            let up = handle.signals().brokers_up.lock();
            leaders.iter().find(|(id, _)| !up.contains(id)).map(|(id, address)| (*id, address.clone()))
        };
        // A leader that has just died is replaced meanwhile.
        let connected = interrupt::retry(FAILOVER_TIMEOUT, || {
            let metadata = handle.client().fetch_metadata(Some(topic), TIMEOUT / 3).ok();
            let Some(now) = metadata.and_then(|metadata| leaders_of(&metadata, topic)) else { return Ok(None) };
            leaders = now;
            Ok(unreached(&leaders).is_none().then_some(()))
        })?;
        if let (None, Some((broker, address))) = (connected, unreached(&leaders)) {
            return Err(unreachable_leader(broker, &address, topic));
        }
        Ok(Self {
            transactions: transactional_id.as_ref().map(|id| Transactions::init(handle.client(), id)).transpose()?,
            header_bytes,
            is_hurrying: false,
            handle,
            topic: topic.clone(),
            tickets: Tickets::default(),
            stored: Default::default(),
            burst: Vec::new(),
            stamps: Vec::new(),
            copies: Vec::new(),
            retry_count: RetryCount::default(),
            refresh: MetadataRefresh::every(stuck_ns(plan) / 5, shape.partitions as usize),
            sticky: plan.clients.like.and(number(settings, STICKY_MS)).map(|millis| StickyPartition {
                partitions: shape.partitions,
                period_ns: millis * 1_000_000,
                partition: 0,
                until_ns: 0,
                rng: Rng::new(),
            }),
            batches: BatchSizes {
                framing_bytes: (REQUEST_FRAMING_BYTES
                    + settings.get("client.id").into_iter().chain(&transactional_id).map(String::len).sum::<usize>())
                    as u64,
                ..BatchSizes::default()
            },
        })
    }

    fn record_retries(&mut self, ledger: &mut Ledger<'_>, now_ns: u64) {
        let (signals, retry_count) = (self.handle.signals(), &mut self.retry_count);
        let unsettled = signals.requests_ended.load(Relaxed).saturating_sub(retry_count.requests_settled);
        let least = retry_count.least_unsettled.unwrap_or(u64::MAX).min(unsettled);
        retry_count.least_unsettled = Some(least);
        if now_ns >= retry_count.period_end_ns {
            let retries = least.saturating_sub(retry_count.retries_recorded);
            retry_count.retries_recorded += retries;
            (retry_count.least_unsettled, retry_count.period_end_ns) =
                (Some(unsettled), now_ns.saturating_add(RETRY_COUNT_PERIOD_NS));
            let throttles = std::mem::take(&mut *signals.throttles.lock());
            ledger.recorder.borrow_mut().retry_and_throttle(retries, throttles.iter().map(|one| one.millis).sum());
            for throttle in throttles {
                ledger.note_throttle(throttle.broker, throttle.at_ns(ledger.job.timeline), throttle.millis);
            }
        }
    }

    fn hand_over(&mut self, ledger: &mut Ledger<'_>, now_ns: u64) {
        let mut was_refused = false;
        let refused = |number, code| {
            was_refused = true;
            self.tickets.fail(number, code, ledger, now_ns);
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

impl<'pool> Producer<'pool> for RdkafkaProducer<'pool> {
    fn begin(&mut self, timeline: &Timeline) {
        let signals = self.handle.signals();
        signals.waiter.get_or_init(thread::current);
        *signals.produced.lock() = Some((RequestLog::new(timeline.start_ns()), timeline.origin()));
    }

    fn collect(&mut self, ledger: &mut Ledger<'_>) {
        let Job { plan, timeline, .. } = ledger.job;
        let key_bytes = (plan.messages.key_pattern != KeyPattern::None).then_some(size_of::<Key>());
        let began_ns = timeline.now_ns();
        while let Some(collected) = self.handle.collect() {
            let now_ns = ledger.now_ns();
            let mut reports = match collected {
                Collected::Reports(reports) => reports,
                Collected::Retry(code) => {
                    ledger.note_retry(errors::client_error(code), now_ns);
                    continue;
                }
                Collected::NewEpoch => {
                    ledger.note_renumbering();
                    continue;
                }
            };
            let (mut records, mut plain_bytes, mut broker) = (0, HEADER_BYTES, None);
            let (tickets, offsets) = &mut self.stored;
            self.retry_count.requests_settled += u64::from(reports.ends_a_request());
            while let Some(report) = reports.next() {
                match report.outcome() {
                    Ok(offset) => {
                        if let Some(ticket) = self.tickets.held.try_remove(report.number()) {
                            broker = broker.or_else(|| report.broker());
                            tickets.push(ticket);
                            offsets.push(offset);
                            plain_bytes += record_bytes(records, key_bytes, ticket.bytes as usize + self.header_bytes);
                            records += 1;
                        }
                    }
                    Err(code) => self.tickets.fail(report.number(), code, ledger, now_ns),
                }
            }
            if let Some(last) = tickets.last() {
                let id = broker.unwrap_or(NO_BROKER);
                let request = self.handle.signals().answered.lock().take(id, last.sent_ns);
                ledger.trace(tickets, id, request, now_ns);
            }
            for (ticket, offset) in tickets.drain(..).zip(offsets.drain(..)) {
                ledger.succeed(&ticket, now_ns, offset, || broker);
            }
            if records > 0 && now_ns >= timeline.start_ns() {
                self.batches.stored += 1;
                self.batches.plain_bytes += plain_bytes as u64;
            }
        }
        self.handle.signals().answered.lock().forget_before(began_ns);
        let now_ns = timeline.now_ns();
        self.record_retries(ledger, now_ns);
        if hangs_up(plan) {
            let timeout = Duration::from_millis(plan.clients.request_timeout_ms) + ANSWER_GRACE;
            self.handle.signals().watchdog.hang_up_after(timeout);
        }
        self.refresh.look(self.handle.client(), &self.topic, now_ns, || ledger.is_stuck(now_ns));
    }

    fn send(&mut self, supply: &mut Supply<'pool>, ledger: &mut Ledger<'_>, now_ns: u64) -> Option<Step> {
        let Job { plan, timeline, .. } = ledger.job;
        let most = (BURST_BYTES / plan.messages.size_bytes.max(1) as usize).clamp(1, BURST_MESSAGES);
        let (end_ns, mut last) = (timeline.end_ns(), None);
        for _ in 0..most.min(ledger.in_flight.room()) {
            let message = match supply.next(ledger, now_ns, end_ns, |_| Some(self.sticky.as_mut()?.at(now_ns))) {
                Ok(message) => message,
                Err(step) => {
                    last = Some(step);
                    break;
                }
            };
            last = Some(Step::Send { due_ns: message.ticket.due_ns });
            self.stamps.extend(message.stamp);
            let (number, partition) = (self.tickets.held.insert(message.ticket), message.ticket.partition);
            self.burst.push(Outgoing { number, partition, key: message.key, payload: message.payload });
        }
        if !self.burst.is_empty() {
            self.hand_over(ledger, now_ns);
        }
        last
    }

    fn end_lingering(&mut self, plan: &Plan) {
        self.is_hurrying = plan.producers.linger_ms > 0;
    }

    async fn begin_transaction(&mut self, _: Job<'_>) -> Result<bool, ClientError> {
        self.transactions.as_mut().map_or(Ok(true), |transactions| transactions.begin(self.handle.client()))
    }

    fn end_transaction(&mut self, how: End) {
        self.transactions.iter_mut().for_each(|transactions| transactions.end(how));
    }

    async fn await_end(&mut self, _: Job<'_>) -> Option<Result<(), ClientError>> {
        self.transactions.as_mut()?.await_end(self.handle.client())
    }

    async fn wait(&mut self, job: Job<'_>, until_ns: u64) {
        if std::mem::take(&mut self.is_hurrying) {
            return transactions::end_lingering(self.handle.client());
        }
        park_until(job.timeline, until_ns);
    }

    fn finish(&mut self, ledger: &mut Ledger<'_>, now_ns: u64) -> (WireCounts, Vec<RequestTiming>) {
        let abandoned = ClientError::abandoned();
        self.tickets.held.drain().for_each(|ticket| ledger.fail(&ticket, now_ns, &abandoned));
        self.retry_count.least_unsettled = None;
        self.record_retries(ledger, u64::MAX);
        let log = self.handle.signals().produced.lock().take().map(|(log, _)| log);
        let (counts, timings) = log.unwrap_or_default().finish(now_ns);
        (self.batches.complete(counts, ledger.job.plan.producers.compression), timings)
    }
}
