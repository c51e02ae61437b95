//! `producerRateList`: the rate at some times of a day, and a straight line from each to the next.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::config::rate_schedule;
use crate::config::yaml::text_of;
use crate::plan::{RatePart, Schedule};
use crate::values::count;

const DAY_MINUTES: u64 = 24 * 60;
const FORM: &str = "give a list of [minutes, rate], or of [hour, minute, rate], at different times within a day";

/// The minute of the day, and the rate.
fn point(item: &Value) -> Result<(u64, u64), String> {
    let numbers = item.as_array().ok_or(FORM)?.iter().map(|value| count(&text_of(value)?));
    match numbers.collect::<Result<Vec<_>, _>>()?[..] {
        [minute, rate] if minute < DAY_MINUTES => Ok((minute, rate)),
        [hour @ ..24, minute @ ..60, rate] => Ok((hour * 60 + minute, rate)),
        _ => Err(FORM.to_owned()),
    }
}

/// The day begins with the window. After its last point, the rate heads for the first of the next day.
pub(super) fn schedule(list: &Value) -> Result<Arc<Schedule>, String> {
    let mut points = list.as_array().ok_or(FORM)?.iter().map(point).collect::<Result<Vec<_>, _>>()?;
    points.sort_unstable();
    let (&(first, first_rate), &(last, last_rate)) = points.first().zip(points.last()).ok_or(FORM)?;
    if points.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        return Err(FORM.to_owned());
    }
    let progress = (DAY_MINUTES - last) as f64 / (DAY_MINUTES - last + first) as f64;
    let at_midnight = (last_rate as f64 + (first_rate as f64 - last_rate as f64) * progress).round() as u64;
    points.insert(0, (0, at_midnight));
    points.push((DAY_MINUTES, at_midnight));
    let part = |pair: &[(u64, u64)]| RatePart {
        from: pair[0].1,
        to: pair[1].1,
        length: Duration::from_mins(pair[1].0 - pair[0].0),
    };
    rate_schedule::of_parts(&Vec::from_iter(points.windows(2).map(part).filter(|part| !part.length.is_zero())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_rate_runs_straight_from_point_to_point_and_round_midnight() {
        let text = |list| schedule(&list).map(|schedule| schedule.to_string());
        assert_eq!(text(json!([[0, 100], [10, 200]])).unwrap(), "100-200:600s,200-100:85800s");
        assert_eq!(text(json!([[18, 0, 300], [6, 0, 100]])).unwrap(), "200-100:21600s,100-300:43200s,300-200:21600s");
        for bad in [json!([]), json!([[1, 2], [1, 3]]), json!([[24, 0, 1]]), json!([5, 6]), json!([[0, 0]])] {
            assert!(text(bad.clone()).is_err(), "{bad}");
        }
    }
}
