//! Progress on stderr: a bar for a terminal, and plain lines for a pipe.

use std::io::IsTerminal;

use chronik_dashboards::{grouped, latency_text};
use chronik_results::percentile;
use indicatif::{ProgressBar, ProgressStyle};

use super::{Observer, Second, Tick};
use crate::console;
use crate::load::{Share, Slice, Totals};
use crate::observe::Event;
use crate::plan::Plan;

const BAR_STEPS: u64 = 1000;

pub(super) struct Progress {
    bar: Option<ProgressBar>,
    message_count: u64,
    /// A scenario's window may outlast it.
    duration_s: f64,
    outcomes: u64,
    interval_s: u64,
    since_last_line: Slice,
}

/// No label here ends in a colon: scripts that grep the report may have stderr mixed in.
fn summary(slice: &Slice, seconds: u64, totals: &Totals) -> String {
    let at = |percent| {
        slice.histogram(totals.headline).and_then(|all| percentile(all, percent)).map_or("-".into(), latency_text)
    };
    // The warm-up's last messages always land in the first second, which is no news.
    let warmup = match slice.late_warmup > slice.messages {
        true => {
            format!("; working off the warm-up's backlog at {} msg/s", grouped(slice.late_warmup.div_ceil(seconds)))
        }
        false => String::new(),
    };
    format!(
        "{} msg/s, p50 {}, p99 {}, {} failed{warmup}",
        grouped(slice.messages / seconds),
        at(50.0),
        at(99.0),
        grouped(totals.sum.failed)
    )
}

impl Progress {
    pub(super) fn new(plan: &Plan, interval_s: u64) -> Self {
        let style = ProgressStyle::with_template("{prefix:>9} [{bar:20}] {wide_msg}").expect("the template is valid");
        let bar = std::io::stderr()
            .is_terminal()
            .then(|| ProgressBar::new(BAR_STEPS).with_style(style.progress_chars("=> ")));
        let bar = bar.filter(|bar| !bar.is_hidden());
        Self {
            bar,
            message_count: Share::of_shard(plan).part_of(plan.pace.message_count),
            duration_s: plan.pace.duration.as_secs_f64(),
            outcomes: 0,
            interval_s,
            since_last_line: Slice::default(),
        }
    }

    fn say(&self, line: &str) {
        match &self.bar {
            Some(bar) => bar.println(line),
            None => console::say(line),
        }
    }
}

impl Observer for Progress {
    fn tick(&mut self, Tick { job, now_ns }: Tick<'_>, _: &mut Vec<Event>) {
        let (Some(bar), start_ns, end_ns) = (&self.bar, job.timeline.start_ns(), job.timeline.end_ns()) else { return };
        let (phase, done) = match now_ns.checked_sub(start_ns) {
            None => ("warm-up".to_owned(), now_ns as f64 / start_ns as f64),
            Some(_) if now_ns >= end_ns => ("draining".to_owned(), 1.0),
            Some(elapsed_ns) => {
                let by_count =
                    if self.message_count > 0 { self.outcomes as f64 / self.message_count as f64 } else { 0.0 };
                (
                    format!("{} s", elapsed_ns / 1_000_000_000),
                    by_count.max(if self.duration_s > 0.0 { elapsed_ns as f64 / 1e9 / self.duration_s } else { 0.0 }),
                )
            }
        };
        bar.set_position((done * BAR_STEPS as f64) as u64);
        bar.set_prefix(phase);
    }

    fn event(&mut self, event: &Event) {
        match event {
            Event::Notice(line) => self.say(line),
            Event::Step { at_s, title, .. } => self.say(&format!("At {at_s:.2} s: {title}")),
            Event::NodeEnded(_) | Event::Elected { .. } | Event::Snapshots { .. } => {}
        }
    }

    fn second(&mut self, &Second { slice, totals, .. }: &Second<'_>) {
        self.outcomes = totals.sum.messages + totals.sum.failed;
        match &self.bar {
            Some(bar) => bar.set_message(summary(slice, 1, totals)),
            None if self.interval_s == 0 => {}
            None => {
                self.since_last_line.add(slice);
                if totals.seconds.is_multiple_of(self.interval_s) {
                    let line = summary(&std::mem::take(&mut self.since_last_line), self.interval_s, totals);
                    console::say(format_args!("[{:>4} s] {line}", totals.seconds));
                }
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
