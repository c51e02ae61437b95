//! The loop of `metadata` mode: it creates things and deletes them again, and times each operation.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};

use super::workers::sleep_precisely;
use super::{ClientError, Ending, Job, TIMEOUT, park_until};
use crate::load::{Kind, Pacer, Recorder, Share, Step};

/// What is created and deleted.
pub(crate) trait Churn: Sync {
    /// For a sentence: "topic".
    fn noun(&self) -> &'static str;
    /// Unique to the run: everything whose name starts with it is ours.
    fn prefix(&self) -> &str;
    async fn create(&self, name: &str, timeout: Duration) -> Result<(), ClientError>;
    async fn delete(&self, name: &str, timeout: Duration) -> Result<(), ClientError>;
    /// Deletes what the run has left. The error says what may remain.
    fn sweep(&self) -> Result<(), String>;
}

struct Operation {
    name: String,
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

pub(crate) fn churn(subject: &impl Churn, job: Job<'_>, mut recorder: Recorder) -> Ending {
    sleep_precisely();
    let Job { plan, timeline, .. } = job;
    let (timeout, waker) =
        (Duration::from_millis(plan.clients.request_timeout_ms), Waker::from(Arc::new(Unpark(thread::current()))));
    let perform = async |operation: Operation| match operation.is_delete {
        true => (subject.delete(&operation.name, timeout).await, operation),
        false => (subject.create(&operation.name, timeout).await, operation),
    };
    let share = Share::of_shard(plan);
    let mut pacer = Pacer::of(&plan.pace, timeline.start_ns(), share);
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
                    let name = standing.pop().unwrap_or_else(|| format!("{}{named}", subject.prefix()));
                    pending.push(perform(Operation { name, is_delete, due_ns, sent_ns: now_ns }));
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
        let Poll::Ready(Some((outcome, operation))) = pending.poll_next_unpin(&mut Context::from_waker(&waker)) else {
            park_until(timeline, wake_ns);
            continue;
        };
        recorder.advance(timeline.now_ns());
        if operation.due_ns >= timeline.start_ns() {
            measured_pending -= 1;
            record(&mut recorder, &operation, &outcome);
        }
        match outcome {
            Ok(()) if !operation.is_delete => standing.push(operation.name),
            Err(error) if operation.is_delete && error.is_fatal() => {
                ending.refusal = Some(error.refusal(&format!("delete {} `{}`", subject.noun(), operation.name)));
                timeline.stop(TIMEOUT);
            }
            _ => {}
        }
    }
    (0..measured_pending).for_each(|_| recorder.fail(&ClientError::abandoned().name));
    Ending { unsent: if pacer.is_spent() { 0 } else { pacer.unsent(timeline.end_ns()) }, ..ending }
}

fn record(recorder: &mut Recorder, operation: &Operation, outcome: &Result<(), ClientError>) {
    match outcome {
        Ok(()) => {
            recorder.time(Kind::Operation, operation.due_ns, || (None, None));
            recorder.time(Kind::Service, operation.sent_ns, || (None, None));
            recorder.succeed(0);
        }
        Err(error) => recorder.fail(&error.name),
    }
}
