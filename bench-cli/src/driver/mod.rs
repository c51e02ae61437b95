//! How load reaches a broker.

mod access;
pub(crate) mod rdkafka;

use std::time::Duration;

use chronik_results::Workload;

pub(crate) use access::Access;

use crate::load::{Gate, RunId, Timeline};

/// The longest that a thread of the load sleeps before it looks at the timeline again.
const TICK: Duration = Duration::from_millis(20);

/// What every thread of one run is given.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Job<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) timeline: &'a Timeline,
    pub(crate) gate: &'a Gate,
    pub(crate) run: RunId,
}

/// What a thread knows at its end, besides what it recorded.
#[derive(Debug, Default)]
pub(crate) struct Ending {
    pub(crate) unsent: u64,
    pub(crate) longest_outage_ns: Option<u64>,
    /// In a scenario: when partitions waited for an acknowledgement, from the window's start.
    pub(crate) waits_ns: Vec<std::ops::Range<u64>>,
    /// The consumer had read all that the topic held.
    pub(crate) is_drained: bool,
    /// Why the run was stopped: the cluster refuses what it needs.
    pub(crate) refusal: Option<crate::failure::Failure>,
    pub(crate) audit: Option<Findings>,
}

/// What one subscription found when it read back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Findings {
    pub(crate) topic: usize,
    pub(crate) integrity: chronik_results::Integrity,
    /// Acknowledged messages that arrived whole.
    pub(crate) arrived: u64,
}

/// Linux lets a sleep run 50 µs over by default, which a schedule would show as lateness.
fn sleep_precisely() {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1000));
}

/// Sleeps until `until_ns` or for a `TICK`, or until the thread is unparked.
fn park_until(timeline: &Timeline, until_ns: u64) {
    let left = Duration::from_nanos(until_ns.saturating_sub(timeline.now_ns()));
    if !left.is_zero() {
        std::thread::park_timeout(left.min(TICK));
    }
}
