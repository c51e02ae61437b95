//! The time that each record costs a consumer, and how producers without a rate wait for such consumers.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Job, SharedRecorder, TICK, event_loop};
use crate::plan::Plan;

/// A record that is taken this soon after the last was done had been waiting.
const BACK_TO_BACK_NS: u64 = 200_000;
/// The work that each consumer has waiting. With less, an unlucky run of keys would leave one idle.
const LEAD: Duration = Duration::from_millis(250);

/// It sleeps, as a consumer does that waits for a database. A sleep runs over a little, which the next makes up for
/// while records wait.
#[derive(Debug, Default)]
pub(super) struct ConsumerDelay {
    /// When the last record should have been done, and when it was.
    due_ns: u64,
    done_ns: u64,
}

impl ConsumerDelay {
    /// Gives the time at which the record is done, or `None` if the reader `is_over` by then.
    pub(super) async fn spend(
        &mut self,
        job: Job<'_>,
        recorder: &SharedRecorder,
        is_over: impl Fn(u64) -> bool,
    ) -> Option<u64> {
        let mut now_ns = job.timeline.now_ns();
        let start_ns = if now_ns < self.done_ns + BACK_TO_BACK_NS { self.due_ns } else { now_ns };
        self.due_ns = start_ns + job.plan.consumers.delay.as_nanos() as u64;
        while now_ns < self.due_ns && !is_over(now_ns) {
            event_loop::wait(Duration::from_nanos(self.due_ns - now_ns).min(TICK)).await;
            now_ns = job.timeline.now_ns();
            recorder.borrow_mut().advance(now_ns);
        }
        self.done_ns = now_ns;
        (!is_over(now_ns)).then_some(now_ns)
    }
}

/// Closes a loop without a rate at the consumers. They would fall behind without end.
#[derive(Debug)]
pub(super) struct Backpressure {
    most_unhandled: i64,
    /// The readable messages that the gate has been told of.
    told: u64,
}

impl Backpressure {
    pub(super) fn of(plan: &Plan) -> Option<Self> {
        let consumers = &plan.consumers;
        let is_closed = plan.reads_back() && plan.pace.rate_limit == 0 && consumers.backlog_bytes == 0;
        let each = LEAD.as_nanos().checked_div(consumers.delay.as_nanos()).filter(|_| is_closed)?.max(1) as i64;
        let count =
            i64::from(plan.topics.count) * i64::from(consumers.subscriptions) * i64::from(consumers.per_subscription);
        Some(Self { most_unhandled: each * count, told: 0 })
    }

    /// Whether the producer has to wait. `readable` counts its messages from the warm-up on.
    pub(super) fn holds(&mut self, job: Job<'_>, readable: u64) -> bool {
        let more = (readable - std::mem::replace(&mut self.told, readable)) as i64
            * i64::from(job.plan.consumers.subscriptions);
        job.gate.unhandled.fetch_add(more, Relaxed) + more >= self.most_unhandled
    }
}
