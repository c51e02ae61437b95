//! A backlog: readers wait until enough has been written, and the window goes on once they have caught up.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};

use chronik_results::Backlog as Report;

use super::timeline::{SECOND_NS, Timeline};
use crate::plan::Plan;

/// This many messages behind counts as caught up, or a tenth of a second's if that is more.
const CAUGHT_UP_MESSAGES: u64 = 1000;
const DRAIN_TIMEOUT_BUILDS: u64 = 10;

/// What the threads of a run tell each other of its messages.
#[derive(Debug, Default)]
pub(crate) struct Gate {
    pub(crate) acknowledged: AtomicU64,
    /// Acknowledged messages that the readers have moved past, summed over subscriptions.
    pub(crate) passed: AtomicU64,
    /// Where consumers cost time: what they can read and have not, from the warm-up on and over all subscriptions.
    pub(crate) unhandled: AtomicI64,
    /// The producers have ended, and a reader has been waiting for some of their messages.
    pub(crate) is_reader_waiting: AtomicBool,
    is_released: AtomicBool,
}

impl Gate {
    pub(crate) fn holds_readers(&self, plan: &Plan, timeline: &Timeline, now_ns: u64) -> bool {
        plan.consumers.backlog_bytes > 0
            && (timeline.start_ns()..timeline.end_ns()).contains(&now_ns)
            && !self.is_released.load(Relaxed)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Backlog {
    pub(crate) report: Report,
    /// The count of acknowledged messages, and when it last grew.
    progress: (u64, u64),
    is_over: bool,
}

impl Backlog {
    /// Call often. Gives a line for the user when a phase has ended.
    pub(crate) fn tend(&mut self, plan: &Plan, timeline: &Timeline, gate: &Gate) -> Option<&'static str> {
        let now_ns = timeline.now_ns();
        let elapsed_ns =
            now_ns.checked_sub(timeline.start_ns()).filter(|_| plan.consumers.backlog_bytes > 0 && !self.is_over)?;
        let (acknowledged, size) = (gate.acknowledged.load(Relaxed), plan.messages.size_bytes.max(1));
        let (wanted, elapsed_s) =
            (plan.consumers.backlog_bytes / plan.pace.shard_count() / size, elapsed_ns as f64 / 1e9);
        let duration_ns = plan.pace.duration.as_nanos() as u64;
        if acknowledged > self.progress.0 {
            self.progress = (acknowledged, elapsed_ns);
        }
        let behind =
            acknowledged.saturating_sub(gate.passed.load(Relaxed) / u64::from(plan.consumers.subscriptions.max(1)));
        let left = (wanted as f64 * (1.0 - plan.consumers.backlog_drain.unwrap_or(1.0))) as u64;
        let floor = CAUGHT_UP_MESSAGES.max(plan.pace.rate_limit / 10).min(wanted / 2);
        let (line, tail_ns) = match self.report.built_s {
            None if acknowledged >= wanted => {
                (self.report.built_s, self.report.bytes) = (Some(elapsed_s), acknowledged * size);
                gate.is_released.store(true, Relaxed);
                return Some("The backlog is built, and the consumers begin");
            }
            None if elapsed_ns - self.progress.1 > plan.producers.message_timeout_ms * 1_000_000 => {
                ("The backlog does not grow", 0)
            }
            Some(_) if behind <= left.max(floor) => {
                self.report.drained_s = Some(elapsed_s);
                ("The backlog is drained", duration_ns)
            }
            Some(built_s)
                if elapsed_ns > ((built_s * 1e9) as u64 * DRAIN_TIMEOUT_BUILDS).max(10 * SECOND_NS) + duration_ns =>
            {
                ("The consumers do not catch up", 0)
            }
            _ => return None,
        };
        self.is_over = true;
        if duration_ns > 0 {
            timeline.close_at(now_ns + tail_ns);
        }
        Some(line)
    }
}
