//! Waiting for `--start-at`, so that the windows of a run's shards open together.

use std::time::Duration;

use chronik_dashboards::latency_text;
use chronik_results::{Warning, WarningCode};
use jiff::{SignedDuration, Timestamp};

use crate::failure::Outcome;
use crate::plan::Plan;
use crate::{console, interrupt};

/// Clients connect this long before the start. Any sooner, and their connections and groups would go stale.
const SET_UP: Duration = Duration::from_secs(60);
const TOLERANCE: Duration = Duration::from_millis(100);

fn sleep_until(time: Timestamp, lead: Duration) -> Outcome {
    loop {
        interrupt::check()?;
        match Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default().saturating_sub(lead) {
            Duration::ZERO => return Ok(()),
            left => std::thread::sleep(left.min(Duration::from_millis(100))),
        }
    }
}

pub(super) fn await_set_up(plan: &Plan) -> Outcome {
    let Some(start) = plan.pace.start_at else { return Ok(()) };
    if start > Timestamp::now() {
        console::say(format_args!("Starting at {start}"));
    }
    sleep_until(start, SET_UP)
}

/// Waits until `warmup` before the window is due, and gives how much warm-up there is time for.
pub(super) fn await_warmup(plan: &Plan, warmup: Duration, warnings: &mut Vec<Warning>) -> Outcome<Duration> {
    let Some(start) = plan.pace.start_at else { return Ok(warmup) };
    let window = start.checked_add(plan.pace.warmup).unwrap_or(start);
    sleep_until(window, warmup)?;
    let left = window.duration_since(Timestamp::now());
    let late = Duration::try_from(SignedDuration::try_from(warmup).unwrap_or_default() - left).unwrap_or_default();
    if late > TOLERANCE {
        let effect =
            if left.is_negative() { "its window opened after the others'" } else { "its warm-up was cut short" };
        let time = latency_text(late.as_micros() as u64);
        let message =
            format!("This run started {time} after --start-at, so {effect}. Give a later time, and check the clocks.");
        console::say(format_args!("warning: {message}"));
        warnings.push(Warning::of(WarningCode::LateStart, message));
    }
    Ok(Duration::try_from(left).unwrap_or_default().min(warmup))
}
