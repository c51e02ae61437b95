//! Notices when this process does not run, so that no broker is blamed for it.

use std::time::Duration;

use chronik_results::{Span, SpanKind};

pub(super) const PERIOD: Duration = Duration::from_millis(25);
/// A longer time between two beats is a stall.
const LONGEST_GAP_S: f64 = 0.055;

#[derive(Debug, Default)]
pub(super) struct Heartbeat {
    last_s: Option<f64>,
    /// When the latest stall began and ended.
    stall_s: (f64, f64),
}

impl Heartbeat {
    /// Gives a stall that has just ended.
    pub(super) fn beat(&mut self, now_s: f64) -> Option<Span> {
        let last_s = self.last_s.replace(now_s).filter(|last_s| now_s - last_s > LONGEST_GAP_S)?;
        self.stall_s = (last_s + PERIOD.as_secs_f64() / 2.0, now_s);
        Some(Span::new(SpanKind::GeneratorStall, None, self.stall_s.0, now_s))
    }

    /// How much of the time since `from_s` the latest stall took.
    pub(super) fn stalled_since(&self, from_s: f64) -> f64 {
        (self.stall_s.1 - self.stall_s.0.max(from_s)).max(0.0)
    }
}
