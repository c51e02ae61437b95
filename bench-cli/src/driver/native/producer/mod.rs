//! Moves a producer's messages into batches, batches onto links, and answers into the ledger.

mod answers;
mod batching;
mod transaction;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use chronik_results::{Acks, Compression};
use chronik_wire::batch::{self, RecordHeaders};
use chronik_wire::classic::produce::{self, Answer};
use chronik_wire::codec::Codec;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use self::transaction::Transaction;
use super::batch_pool::BatchPool;
use super::compression_estimate::CompressionEstimate;
use super::coordinator::Coordinator;
use super::encoder::Encoder;
use super::metadata_refresh::WatchedTopic;
use super::network::Network;
use super::partition_queue::PartitionQueue;
use super::partitioner::StickyPartitioner;
use super::pipeline::{Pipeline, Rules};
use super::settings::Backoff;
use super::{MS, settings};
use crate::driver::control_client::insist;
use crate::driver::ledger::Ledger;
use crate::driver::sender::{Supply, stuck_ns};
use crate::driver::settings::{MAX_IN_FLIGHT, RETRY_BACKOFF, client_id, is_like_java};
use crate::driver::traffic::RequestLog;
use crate::driver::transactions::End;
use crate::driver::{
    ANSWER_GRACE, ClientError, ControlClient, Job, Producer, RequestTiming, TICK, WireCounts, event_loop,
};
use crate::failure::Outcome;
use crate::load::{RequestTimes, Step, Timeline, record_headers};
use crate::plan::Plan;

const MAINTENANCE_PERIOD_NS: u64 = 10 * MS;
/// The search for a partition that is stuck visits them all, and is made less often where they are many.
const REFRESH_PER_PARTITION_NS: u64 = 20_000;
/// A request gets this long, however little time its messages have left.
const LEAST_TIMEOUT_NS: u64 = 100 * MS;

/// What only the Java client's way of sending needs.
struct JavaState {
    partitioner: StickyPartitioner,
    estimate: CompressionEstimate,
}

pub(crate) struct NativeProducer<'pool> {
    network: Network,
    rules: Rules,
    /// By partition.
    queues: Vec<PartitionQueue<'pool>>,
    /// By link.
    pipelines: Vec<Pipeline<'pool>>,
    batch_pool: BatchPool<'pool>,
    /// If messages are deferred.
    encoder: Option<Encoder<'pool>>,
    java: Option<JavaState>,
    transaction: Option<Box<Transaction>>,
    headers: Option<RecordHeaders>,
    /// What those add to a record.
    header_bytes: usize,
    log: RequestLog,
    /// When each open batch is ripe, with its partition and serial. All linger as long, so they are in order.
    lingering: VecDeque<(u64, u32, u64)>,
    /// When each queue has rested.
    resting: BinaryHeap<Reverse<(u64, u32)>>,
    answers: Vec<Answer>,
    /// Of the request whose batches are being settled.
    answered: RequestTimes,
    batch_bytes: usize,
    linger_ns: u64,
    /// Under a rate, messages are taken at most this often, and not again before that time.
    pacing_interval_ns: u64,
    paced_until_ns: u64,
    backoff: Backoff,
    message_timeout_ns: u64,
    most_retries: u32,
    maintenance_ns: u64,
    refresh_ns: u64,
    /// No waiting batch expires before this time.
    expiry_ns: u64,
    retries: u64,
    throttled_ms: u64,
}

impl NativeProducer<'_> {
    pub(super) async fn connect(
        control: &ControlClient,
        topic: &Arc<WatchedTopic>,
        plan: &Plan,
        transactional_id: Option<String>,
    ) -> Outcome<Self> {
        let (api, partitions) = ((ApiKey::Produce, produce::VERSIONS), topic.partitions());
        let network = Network::connect(control, topic, &plan.producers.settings, 0..partitions, api).await?;
        let codec = match plan.producers.compression {
            Compression::None => Codec::None,
            Compression::Gzip => Codec::Gzip,
            Compression::Snappy => Codec::Snappy,
            Compression::Lz4 => Codec::Lz4,
            Compression::Zstd => Codec::Zstd,
        };
        let oldest = network.links.iter().filter_map(|link| link.version()).min();
        if codec == Codec::Zstd && oldest < Some(produce::FIRST_VERSION_WITH_ZSTD) {
            return Err(
                ClientError::from(ResponseError::UnsupportedCompressionType).refusal("send zstd to this cluster")
            );
        }
        let (identity, transaction) = match &transactional_id {
            Some(id) => {
                let (coordinator, identity) =
                    Coordinator::connect(control, plan, (id, &topic.name), Arc::clone(&network.notification)).await?;
                (identity, Some(Box::new(Transaction::new(coordinator, identity, partitions))))
            }
            None if plan.producers.idempotent => (
                insist("get an id for an idempotent producer", async || control.client.producer_id().await).await?,
                None,
            ),
            None => (batch::Producer::NONE, None),
        };
        let new_queue = |_| {
            let mut queue = PartitionQueue::new(identity);
            queue.is_transactional = transaction.is_some();
            queue
        };
        let headers = plan.messages.headers.map(record_headers);
        let number = |name| settings::number(&plan.producers.settings, name);
        let rules = Rules {
            client_id: client_id(&plan.producers.settings).to_owned(),
            topic: topic.name.clone(),
            transactional_id,
            acks: [(Acks::Leader, 1), (Acks::All, -1)]
                .iter()
                .find(|(acks, _)| *acks == plan.producers.acks)
                .map_or(0, |one| one.1),
            timeout_ms: plan.clients.request_timeout_ms as i32,
            most_in_flight: number(MAX_IN_FLIGHT).max(1) as usize,
            request_bytes: number(settings::REQUEST_BYTES) as usize,
            takes_lingering: is_like_java(plan),
        };
        let batch_bytes = rules.request_bytes.min(plan.producers.batch_bytes as usize);
        let java = is_like_java(plan).then(|| JavaState {
            partitioner: StickyPartitioner::new(partitions, batch_bytes, fastrand::Rng::new()),
            estimate: CompressionEstimate::new(codec),
        });
        Ok(Self {
            queues: (0..partitions).map(new_queue).collect(),
            pipelines: network.links.iter().map(|_| Pipeline::default()).collect(),
            batch_pool: BatchPool::new(codec, plan),
            encoder: None,
            lingering: VecDeque::new(),
            java,
            transaction,
            header_bytes: headers.as_ref().map_or(0, RecordHeaders::size_bytes),
            headers,
            log: RequestLog::default(),
            resting: BinaryHeap::new(),
            answers: Vec::new(),
            answered: RequestTimes::default(),
            batch_bytes,
            linger_ns: plan.producers.linger_ms * MS,
            pacing_interval_ns: settings::pacing_interval_ns(plan),
            paced_until_ns: 0,
            backoff: Backoff::of(&plan.producers.settings, RETRY_BACKOFF),
            message_timeout_ns: plan.producers.message_timeout_ms * MS,
            most_retries: number(settings::RETRIES) as u32,
            maintenance_ns: 0,
            refresh_ns: 0,
            expiry_ns: 0,
            retries: 0,
            throttled_ms: 0,
            network,
            rules,
        })
    }

    /// Lists a partition with an open batch with its leader's link, if that batch may join another's request.
    fn offer_lingering(&mut self, partition: u32) {
        let queue = &mut self.queues[partition as usize];
        if self.rules.takes_lingering
            && !queue.is_lingering
            && let Some(link) = self.network.route(partition)
        {
            queue.is_lingering = true;
            self.pipelines[link].lingering.push_back(partition);
        }
    }

    /// Lists a partition that may have something to send with its leader's link.
    fn offer(&mut self, partition: u32) {
        let queue = &mut self.queues[partition as usize];
        if !queue.is_listed
            && let Some(link) = self.network.route(partition)
        {
            queue.is_listed = true;
            self.pipelines[link].ready.push_back(partition);
        }
    }

    fn reroute(&mut self) {
        self.pipelines.resize_with(self.network.links.len(), Pipeline::default);
        for pipeline in &mut self.pipelines {
            pipeline.ready.clear();
            pipeline.lingering.clear();
        }
        for partition in 0..self.queues.len() as u32 {
            let queue = &mut self.queues[partition as usize];
            (queue.is_listed, queue.is_lingering) = (false, false);
            if queue.oldest_ns().is_some() {
                // The Java client does not back off before it tries a new leader.
                if self.java.is_some() && self.network.route(partition).is_some_and(|link| queue.has_moved_to(link)) {
                    queue.rest_until_ns = 0;
                }
                self.offer(partition);
                self.offer_lingering(partition);
            }
        }
    }

    /// Sends what is ready, as far as the links take it.
    fn dispatch(&mut self, ledger: &mut Ledger<'_>, now_ns: u64) {
        if self.transaction.is_some() {
            self.add_partitions(ledger, now_ns);
        }
        while let Some(&(ripe_ns, partition, serial)) = self.lingering.front() {
            let queue = &mut self.queues[partition as usize];
            if queue.open.as_ref().is_some_and(|batch| batch.serial == serial) {
                if now_ns < ripe_ns {
                    break;
                }
                queue.is_ripe = true;
                self.offer(partition);
            }
            self.lingering.pop_front();
        }
        while let Some(&Reverse((until_ns, partition))) = self.resting.peek()
            && until_ns <= now_ns
        {
            self.resting.pop();
            self.offer(partition);
        }
        for index in 0..self.pipelines.len() {
            let pipeline = &mut self.pipelines[index];
            if pipeline.oldest().is_none() {
                self.network.log_in_if_due(index);
            }
            if !pipeline.ready.is_empty() {
                self.network.raise(index);
            }
            let link = &mut self.network.links[index];
            if pipeline.can_advance(link, &self.rules, now_ns)
                && let Err(error) = pipeline.advance(
                    (index, link),
                    (&mut self.queues, &mut self.encoder),
                    &self.rules,
                    (&mut self.log, ledger.job.timeline),
                    now_ns,
                )
            {
                self.hang_up(index, &error, ledger, now_ns);
            }
        }
    }

    fn maintain(&mut self, ledger: &mut Ledger<'_>, now_ns: u64) {
        self.maintenance_ns = now_ns + MAINTENANCE_PERIOD_NS;
        let timeout_ns = self.rules.timeout_ms as u64 * MS + ANSWER_GRACE.as_nanos() as u64;
        for link in 0..self.pipelines.len() {
            let pipeline = &self.pipelines[link];
            let born_ns = pipeline.oldest().and_then(|request| request.batches.iter().map(|one| one.born_ns()).min());
            let deadline_ns = born_ns.map(|born_ns| {
                let since_ns = pipeline.silent_since_ns;
                (born_ns + self.message_timeout_ns).max(since_ns + LEAST_TIMEOUT_NS).min(since_ns + timeout_ns)
            });
            // A broker that refuses connections gives no error to any request.
            if !pipeline.ready.is_empty() && self.network.links[link].failures > 1 {
                ledger.note_retry(self.network.last_error.clone(), now_ns);
            }
            if deadline_ns.is_some_and(|deadline_ns| now_ns >= deadline_ns) {
                self.hang_up(link, &io::ErrorKind::TimedOut.into(), ledger, now_ns);
            }
        }
        if now_ns >= self.expiry_ns {
            self.give_up_before(
                now_ns.saturating_sub(self.message_timeout_ns),
                &ClientError::timed_out(),
                ledger,
                now_ns,
            );
            let oldest_ns = self.queues.iter().filter_map(PartitionQueue::oldest_ns).min();
            self.expiry_ns = oldest_ns.unwrap_or(now_ns) + self.message_timeout_ns;
        }
        if now_ns >= self.refresh_ns {
            self.refresh_ns =
                now_ns + stuck_ns(ledger.job.plan) / 5 + REFRESH_PER_PARTITION_NS * self.queues.len() as u64;
            if ledger.is_stuck(now_ns) {
                self.network.doubt();
            }
        }
        self.record_retries(ledger);
    }

    fn record_retries(&mut self, ledger: &mut Ledger<'_>) {
        ledger
            .recorder
            .borrow_mut()
            .retry_and_throttle(std::mem::take(&mut self.retries), std::mem::take(&mut self.throttled_ms));
    }

    /// Fails the batches that are not in flight, and were begun before `time_ns`.
    fn give_up_before(&mut self, time_ns: u64, error: &ClientError, ledger: &mut Ledger<'_>, now_ns: u64) {
        for partition in 0..self.queues.len() {
            while self.queues[partition].oldest_ns().is_some_and(|oldest_ns| oldest_ns < time_ns)
                && let Some(batch) = self.queues[partition].give_up()
            {
                self.fail(batch, error, ledger, now_ns);
            }
        }
    }
}

impl<'pool> Producer<'pool> for NativeProducer<'pool> {
    fn begin(&mut self, timeline: &Timeline) {
        self.log = RequestLog::new(timeline.start_ns());
    }

    fn collect(&mut self, ledger: &mut Ledger<'_>) {
        for link in 0..self.pipelines.len() {
            while self.rules.acks == 0
                && let Some(request) = self.pipelines[link].take_written()
            {
                let now_ns = ledger.now_ns();
                self.pipelines[link].silent_since_ns = now_ns;
                self.answered = self.log.unanswered(self.network.links[link].broker, now_ns);
                self.settle_all(request, link, ledger, now_ns, |_, _| Ok(-1));
            }
            if self.network.links[link].is_readable
                && let Err(error) = self.read(link, ledger)
            {
                let now_ns = ledger.now_ns();
                self.hang_up(link, &error, ledger, now_ns);
            }
        }
        if self.network.take_news() || self.pipelines.len() < self.network.links.len() {
            self.reroute();
        }
        let now_ns = ledger.now_ns();
        if now_ns >= self.maintenance_ns {
            self.maintain(ledger, now_ns);
        }
    }

    fn send(&mut self, supply: &mut Supply<'pool>, ledger: &mut Ledger<'_>, began_ns: u64) -> Option<Step> {
        if self.encoder.is_none() && supply.payloads.is_deferrable() {
            self.encoder = Some(Encoder::new(supply.payloads.clone(), self.headers.clone(), ledger.job.timeline));
        }
        if began_ns < self.paced_until_ns.min(ledger.job.timeline.end_ns()) {
            self.dispatch(ledger, began_ns);
            return Some(Step::Wait { until_ns: self.paced_until_ns.min(ledger.job.timeline.end_ns()) });
        }
        let sent_before = supply.pacer.sent();
        let (mut last, now_ns) = self.take_due(supply, ledger, began_ns);
        if let Some(Step::Wait { until_ns }) = &mut last
            && supply.pacer.sent() > sent_before
        {
            self.paced_until_ns = began_ns + self.pacing_interval_ns;
            *until_ns = self.paced_until_ns.min(ledger.job.timeline.end_ns()).max(*until_ns);
        }
        self.dispatch(ledger, now_ns);
        last
    }

    fn flush(&mut self, ledger: &mut Ledger<'_>, now_ns: u64) {
        self.dispatch(ledger, now_ns);
    }

    fn end_lingering(&mut self, _: &Plan) {
        self.lingering.iter_mut().for_each(|(ripe_ns, ..)| *ripe_ns = 0);
    }

    async fn begin_transaction(&mut self, job: Job<'_>) -> Result<bool, ClientError> {
        let is_ready = self.transaction.as_mut().is_none_or(|transaction| transaction.is_ready());
        if !is_ready {
            self.wait(job, u64::MAX).await;
        }
        Ok(is_ready)
    }

    fn end_transaction(&mut self, how: End) {
        self.transaction.iter_mut().for_each(|transaction| transaction.end(how));
    }

    async fn await_end(&mut self, job: Job<'_>) -> Option<Result<(), ClientError>> {
        if let Some(answer) = self.transaction.as_mut()?.take_end() {
            return Some(answer);
        }
        self.wait(job, u64::MAX).await;
        None
    }

    async fn wait(&mut self, job: Job<'_>, until_ns: u64) {
        let now_ns = job.timeline.now_ns();
        let timers = [self.lingering.front().map(|first| first.0), self.resting.peek().map(|first| first.0.0)];
        let mut until_ns = timers.into_iter().flatten().fold(until_ns, u64::min);
        for (pipeline, link) in self.pipelines.iter().zip(&self.network.links) {
            if pipeline.can_advance(link, &self.rules, now_ns) || (self.rules.acks == 0 && pipeline.has_written()) {
                until_ns = now_ns;
            } else if pipeline.throttled_until_ns > now_ns {
                until_ns = until_ns.min(pipeline.throttled_until_ns);
            }
        }
        self.network
            .wait(Duration::from_nanos(until_ns.saturating_sub(now_ns)).min(event_loop::idle_time(TICK / 2)))
            .await;
    }

    fn finish(&mut self, ledger: &mut Ledger<'_>, now_ns: u64) -> (WireCounts, Vec<RequestTiming>) {
        let abandoned = ClientError::abandoned();
        for link in 0..self.pipelines.len() {
            self.pipelines[link].reset().for_each(|batch| self.fail(batch, &abandoned, ledger, now_ns));
        }
        self.give_up_before(u64::MAX, &abandoned, ledger, now_ns);
        self.record_retries(ledger);
        std::mem::take(&mut self.log).finish(now_ns)
    }
}
