//! `metadata` mode: creates and deletes topics, and leaves none behind.

use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, StreamExt};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::admin::{Admin, Creation, block_on, waker_of_this_thread};
use super::errors::{self, refusal};
use crate::driver::{Ending, Fault, Job, PATIENCE, park_until, sleep_precisely};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::load::{Kind, Pacer, Recorder, RunId, Share, Step};

const SWEEP_TOPICS: usize = 100;
/// After a signal, how long the first creation may take, so that its topic is deleted again.
const SIGNAL_GRACE: Duration = Duration::from_secs(2);
/// A broker may list a new topic a moment after the controller has created it.
const LISTING_LAG: Duration = Duration::from_millis(200);

pub(crate) struct Churn<'a> {
    admin: &'a Admin,
    /// Unique to the run: every topic that starts with it is ours.
    prefix: String,
}

struct Operation {
    topic: String,
    is_delete: bool,
    due_ns: u64,
    sent_ns: u64,
}

impl<'a> Churn<'a> {
    /// Proves one create and one delete, so that a run cannot fill a cluster that it cannot empty.
    pub(crate) fn prove(admin: &'a Admin, topic: &str, run: RunId) -> Outcome<Self> {
        let churn = Self { admin, prefix: format!("{topic}-{run}-") };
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
        block_on(admin.try_delete(&[&first], PATIENCE)).map_err(|code| {
            let failure = refusal(&format!("delete topic `{first}`"), code);
            Failure { cause: format!("{}, so it is still there", failure.cause), ..failure }
        })?;
        Ok(churn)
    }

    pub(crate) fn run(&self, job: Job<'_>, mut recorder: Recorder) -> Ending {
        sleep_precisely();
        let Job { workload, timeline, .. } = job;
        let (patience, waker) = (Duration::from_millis(workload.request_timeout_ms), waker_of_this_thread());
        let perform = async |operation: Operation| match operation.is_delete {
            true => (self.admin.try_delete(&[&operation.topic], patience).await, operation),
            false => (self.admin.try_create(&operation.topic, patience).await, operation),
        };
        let share = Share::of_shard(workload);
        let mut pacer = Pacer::new(timeline.start_ns(), workload.rate_limit, workload.message_count).shared(share);
        let (mut pending, mut standing, mut named) = (FuturesUnordered::new(), Vec::new(), 0u64);
        let (mut ending, mut is_sending) = (Ending::default(), true);
        let mut measured_pending = 0u64;
        loop {
            let (now_ns, end_ns, mut wake_ns) = (timeline.now_ns(), timeline.end_ns(), u64::MAX);
            recorder.advance(now_ns);
            while is_sending && (pending.len() as u64) < share.part_of(workload.concurrency) {
                match pacer.next(now_ns, end_ns) {
                    Step::Send { due_ns } => {
                        if workload.rate_limit > 0 && due_ns >= timeline.start_ns() {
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
                Err(code) if operation.is_delete && errors::is_lasting(code) => {
                    ending.refusal = Some(refusal(&format!("delete topic `{}`", operation.topic), code));
                    timeline.stop(PATIENCE);
                }
                _ => {}
            }
        }
        (0..measured_pending).for_each(|_| recorder.fail(&Fault::abandoned().name));
        Ending { unsent: if pacer.is_spent() { 0 } else { pacer.unsent(timeline.end_ns()) }, ..ending }
    }

    /// Deletes what the run has left. It gives up once 10 s pass without progress.
    pub(crate) fn sweep(&self) -> Result<(), String> {
        let (mut progress, mut fewest) = (Instant::now(), usize::MAX);
        while progress.elapsed() < PATIENCE {
            std::thread::sleep(LISTING_LAG);
            let Some(left) = self.admin.topics_starting(&self.prefix) else { continue };
            if left.is_empty() {
                return Ok(());
            }
            for topics in left.chunks(SWEEP_TOPICS) {
                let topics: Vec<_> = topics.iter().map(String::as_str).collect();
                if block_on(self.admin.try_delete(&topics, PATIENCE)) == Err(Code::OperationTimedOut) {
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
