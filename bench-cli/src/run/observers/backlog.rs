//! Follows the readers of a run that reads back: the phases of a backlog, and a wait for unread messages.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use chronik_results::RunResult;

use super::{Observations, Observer, Tick};
use crate::load::Backlog;
use crate::observe::Event;

#[derive(Default)]
pub(super) struct BacklogPhases(Backlog);

impl Observer for BacklogPhases {
    fn tick(&mut self, Tick { job, .. }: Tick<'_>, events: &mut Vec<Event>) {
        if let Some(line) = self.0.tend(job.plan, job.timeline, job.gate) {
            events.push(Event::Notice(line.to_owned()));
        }
    }

    fn finish(self: Box<Self>, result: &mut RunResult, _: &mut Observations) {
        result.backlog = Some(self.0.report);
    }
}

/// Says once why a run goes on after its producers have ended.
#[derive(Default)]
pub(super) struct UnreadMessages {
    has_told: bool,
}

impl Observer for UnreadMessages {
    fn tick(&mut self, Tick { job, .. }: Tick<'_>, events: &mut Vec<Event>) {
        if !self.has_told && job.gate.is_reader_waiting.load(Relaxed) {
            self.has_told = true;
            events.push(Event::Notice(format!(
                "Some acknowledged messages have not been read back; waiting up to {} (--message-timeout-ms)",
                humantime::format_duration(Duration::from_millis(job.plan.producers.message_timeout_ms))
            )));
        }
    }
}
