//! The run's one clock. Times are nanoseconds since the warm-up began.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

pub(crate) const SECOND_NS: u64 = 1_000_000_000;

/// Shared by every thread of a run. Only its ends move, and only towards the start.
#[derive(Debug)]
pub(crate) struct Timeline {
    origin: Instant,
    /// The wall clock is read once, so that a step in it cannot move a measurement.
    wall_origin_ns: u64,
    start_ns: u64,
    end_ns: AtomicU64,
    give_up_ns: AtomicU64,
}

impl Timeline {
    /// Starts the warm-up now. Without a `window`, the run goes on until it is stopped.
    pub(crate) fn begin(warmup: Duration, window: Option<Duration>) -> Self {
        let start_ns = warmup.as_nanos() as u64;
        Self {
            origin: Instant::now(),
            wall_origin_ns: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64),
            start_ns,
            end_ns: AtomicU64::new(window.map_or(u64::MAX, |window| start_ns + window.as_nanos() as u64)),
            give_up_ns: AtomicU64::new(u64::MAX),
        }
    }

    pub(crate) fn now_ns(&self) -> u64 {
        let elapsed = self.origin.elapsed();
        elapsed.as_secs() * SECOND_NS + u64::from(elapsed.subsec_nanos())
    }

    /// Time 0.
    pub(crate) fn origin(&self) -> Instant {
        self.origin
    }

    /// When the window opens.
    pub(crate) fn start_ns(&self) -> u64 {
        self.start_ns
    }

    pub(crate) fn start(&self) -> Instant {
        self.origin + Duration::from_nanos(self.start_ns)
    }

    /// When the window closes; `u64::MAX` while that is open.
    pub(crate) fn end_ns(&self) -> u64 {
        self.end_ns.load(Relaxed)
    }

    /// Closes the window at a time that is still to come.
    pub(crate) fn close_at(&self, end_ns: u64) {
        self.end_ns.fetch_min(end_ns, Relaxed);
    }

    /// Closes the window now, and gives what is in flight `grace` to land.
    pub(crate) fn stop(&self, grace: Duration) {
        let now_ns = self.now_ns();
        self.end_ns.fetch_min(now_ns, Relaxed);
        self.give_up_ns.fetch_min(now_ns + grace.as_nanos() as u64, Relaxed);
    }

    /// Whether the run was stopped, and its grace is over.
    pub(crate) fn has_given_up(&self, now_ns: u64) -> bool {
        now_ns >= self.give_up_ns.load(Relaxed)
    }

    /// A time of this run in nanoseconds since 1970.
    pub(crate) fn to_wall_ns(&self, time_ns: u64) -> u64 {
        self.wall_origin_ns + time_ns
    }

    /// The time of a wall clock's reading, if it lies in or after the window.
    pub(crate) fn in_window(&self, wall_ns: u64) -> Option<u64> {
        wall_ns.checked_sub(self.wall_origin_ns).filter(|time_ns| *time_ns >= self.start_ns)
    }
}
