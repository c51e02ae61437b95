//! `metadata` mode: creates and deletes topics, and leaves none behind.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, StreamExt};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication, TopicResult};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};

use super::errors::{self, code_of, refusal};
use super::settings::{Logged, admin_settings, client_config};
use super::token_feed::WithTokens;
use crate::driver::workers::sleep_precisely;
use crate::driver::{Admin, ClientError, Creation, Ending, Job, TIMEOUT, park_until};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::load::{Kind, Pacer, Recorder, RunId, Share, Step};
use crate::plan::{Plan, Topics};

const SWEEP_TOPICS: usize = 100;
/// After a signal, how long the first creation may take, so that its topic is deleted again.
const SIGNAL_GRACE: Duration = Duration::from_secs(2);
/// A broker may list a new topic a moment after the controller has created it.
const LISTING_LAG: Duration = Duration::from_millis(200);

pub(crate) struct Churn<'a> {
    admin: &'a Admin<'a>,
    /// For the operations that are timed.
    client: WithTokens<AdminClient<Logged>>,
    topics: &'a Topics,
    /// Unique to the run: every topic that starts with it is ours.
    prefix: String,
}

struct Operation {
    topic: String,
    is_delete: bool,
    due_ns: u64,
    sent_ns: u64,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn options(timeout: Duration) -> AdminOptions {
    AdminOptions::new().request_timeout(Some(timeout)).operation_timeout(Some(timeout))
}

fn first_error(results: KafkaResult<Vec<TopicResult>>) -> Result<(), Code> {
    let results = results.map_err(|error| code_of(&error))?;
    results.into_iter().try_for_each(|result| result.map(drop).map_err(|(_, code)| code))
}

impl<'a> Churn<'a> {
    /// Proves one create and one delete, so that a run cannot fill a cluster that it cannot empty.
    pub(crate) fn prove(admin: &'a Admin<'a>, plan: &'a Plan, run: RunId) -> Outcome<Self> {
        let client = client_config(admin.control, &admin_settings(plan))
            .create_with_context(Logged)
            .map_err(errors::no_client)?;
        let client = WithTokens::new(admin.control, client, AdminClient::inner);
        let churn = Self { admin, client, topics: &plan.topics, prefix: format!("{}-{run}-", plan.topics.name) };
        let first = format!("{}0", churn.prefix);
        interrupt::check()?;
        match admin.create(std::slice::from_ref(&first), SIGNAL_GRACE).remove(0) {
            Creation::Created | Creation::Existed => {}
            Creation::Unsupported => return Err(refusal(&format!("create topic `{first}`"), Code::UnsupportedFeature)),
            Creation::Refused(failure) => return Err(failure),
            Creation::Unconfirmed(failure) => {
                let remedy = format!("Topic `{first}` may have been created. Delete it once the cluster answers.");
                return Err(Failure { remedy, ..interrupt::check().err().unwrap_or(failure) });
            }
        }
        pollster::block_on(churn.delete(&first, TIMEOUT)).map_err(|code| {
            let failure = refusal(&format!("delete topic `{first}`"), code);
            Failure { cause: format!("{}, so it is still there", failure.cause), ..failure }
        })?;
        Ok(churn)
    }

    async fn create(&self, topic: &str, timeout: Duration) -> Result<(), Code> {
        // `default` stands for a count that was not given.
        let create = async |default: i32| {
            let replication = TopicReplication::Fixed(self.topics.replication_factor.map_or(default, i32::from));
            let new = NewTopic::new(topic, self.topics.partitions.map_or(default, |count| count as i32), replication);
            let new = self.topics.config.iter().fold(new, |new, (name, value)| new.set(name, value));
            first_error(self.client.create_topics([&new], &options(timeout)).await)
        };
        // Before CreateTopics v4, a request cannot leave the shape to the cluster. Kafka's default is 1.
        match create(-1).await {
            Err(Code::UnsupportedFeature) => create(1).await,
            outcome => outcome,
        }
    }

    async fn delete(&self, topic: &str, timeout: Duration) -> Result<(), Code> {
        first_error(self.client.delete_topics(&[topic], &options(timeout)).await)
    }

    pub(crate) fn run(&self, job: Job<'_>, mut recorder: Recorder) -> Ending {
        sleep_precisely();
        let Job { plan, timeline, .. } = job;
        let (timeout, waker) =
            (Duration::from_millis(plan.clients.request_timeout_ms), Waker::from(Arc::new(Unpark(thread::current()))));
        let perform = async |operation: Operation| match operation.is_delete {
            true => (self.delete(&operation.topic, timeout).await, operation),
            false => (self.create(&operation.topic, timeout).await, operation),
        };
        let share = Share::of_shard(plan);
        let mut pacer = Pacer::new(timeline.start_ns(), plan.pace.rate_limit, plan.pace.message_count).shared(share);
        let (mut pending, mut standing, mut named) = (FuturesUnordered::new(), Vec::new(), 0u64);
        let (mut ending, mut is_sending) = (Ending::default(), true);
        let mut measured_pending = 0u64;
        loop {
            let (now_ns, end_ns, mut wake_ns) = (timeline.now_ns(), timeline.end_ns(), u64::MAX);
            recorder.advance(now_ns);
            while is_sending && (pending.len() as u64) < share.part_of(plan.pace.concurrency) {
                match pacer.next(now_ns, end_ns) {
                    Step::Send { due_ns } => {
                        if plan.pace.rate_limit > 0 && due_ns >= timeline.start_ns() {
                            recorder.send_on_schedule(due_ns);
                        }
                        measured_pending += u64::from(due_ns >= timeline.start_ns());
                        let is_delete = !standing.is_empty();
                        named += u64::from(!is_delete);
                        let topic = standing.pop().unwrap_or_else(|| format!("{}{named}", self.prefix));
                        pending.push(perform(Operation { topic, is_delete, due_ns, sent_ns: now_ns }));
                    }
                    Step::Wait { until_ns } => {
                        wake_ns = until_ns;
                        break;
                    }
                    Step::Done => is_sending = false,
                }
            }
            is_sending &= now_ns < end_ns;
            if (!is_sending && pending.is_empty()) || timeline.has_given_up(now_ns) {
                break;
            }
            let Poll::Ready(Some((outcome, operation))) = pending.poll_next_unpin(&mut Context::from_waker(&waker))
            else {
                park_until(timeline, wake_ns);
                continue;
            };
            recorder.advance(timeline.now_ns());
            if operation.due_ns >= timeline.start_ns() {
                measured_pending -= 1;
                record(&mut recorder, &operation, outcome);
            }
            match outcome {
                Ok(()) if !operation.is_delete => standing.push(operation.topic),
                Err(code) if operation.is_delete && errors::is_fatal(code) => {
                    ending.refusal = Some(refusal(&format!("delete topic `{}`", operation.topic), code));
                    timeline.stop(TIMEOUT);
                }
                _ => {}
            }
        }
        (0..measured_pending).for_each(|_| recorder.fail(&ClientError::abandoned().name));
        Ending { unsent: if pacer.is_spent() { 0 } else { pacer.unsent(timeline.end_ns()) }, ..ending }
    }

    /// Deletes what the run has left. It gives up once 10 s pass without progress.
    pub(crate) fn sweep(&self) -> Result<(), String> {
        let (mut progress, mut fewest) = (Instant::now(), usize::MAX);
        while progress.elapsed() < TIMEOUT {
            thread::sleep(LISTING_LAG);
            let Some(left) = self.admin.topics_starting(&self.prefix) else { continue };
            if left.is_empty() {
                return Ok(());
            }
            for topics in left.chunks(SWEEP_TOPICS) {
                if self.admin.delete(topics).is_err() {
                    break;
                }
            }
            if left.len() < fewest {
                (progress, fewest) = (Instant::now(), left.len());
            }
        }
        Err(format!(
            "Topics whose names start with `{}` may be left. Delete them once the cluster lets you.",
            self.prefix
        ))
    }
}

fn record(recorder: &mut Recorder, operation: &Operation, outcome: Result<(), Code>) {
    match outcome {
        Ok(()) => {
            recorder.time(Kind::Operation, operation.due_ns, || (None, None));
            recorder.time(Kind::Service, operation.sent_ns, || (None, None));
            recorder.succeed(0);
        }
        Err(code) => recorder.fail(&errors::name(code)),
    }
}
