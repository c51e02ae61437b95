//! Notices that the whole generator stood still: its main thread never sleeps longer than a tick of its own accord.

use std::time::Duration;

use chronik_results::RunResult;

use super::{Observations, Observer, Tick};
use crate::observe::Event;

#[derive(Default)]
pub(super) struct Stalls {
    last_tick_ns: u64,
    longest: Duration,
}

impl Observer for Stalls {
    fn tick(&mut self, Tick { job, now_ns, busy }: Tick<'_>, _: &mut Vec<Event>) {
        let asleep_ns = job.timeline.start_ns().max(self.last_tick_ns + busy.as_nanos() as u64);
        self.longest = self.longest.max(Duration::from_nanos(now_ns.saturating_sub(asleep_ns)));
        self.last_tick_ns = now_ns;
    }

    fn finish(self: Box<Self>, _: &mut RunResult, seen: &mut Observations) {
        seen.pause = self.longest;
    }
}
