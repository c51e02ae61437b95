//! A rate schedule as people type it.

use std::sync::Arc;
use std::time::Duration;

use super::resolve::MAX_RATE;
use crate::plan::{RatePart, Schedule};
use crate::values::{count, duration};

const MOST_PARTS: usize = 500;
const LENGTHS: std::ops::RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(30 * 86_400);

fn part(text: &str) -> Result<RatePart, String> {
    let (rates, length) = text
        .split_once(':')
        .ok_or("give RATE:TIME or FROM-TO:TIME with commas between, such as 10k:30s,10k-50k:1m,50k:30s")?;
    let (from, to) = rates.split_once('-').unwrap_or((rates, rates));
    Ok(RatePart { from: count(from)?, to: count(to)?, length: duration(length)? })
}

/// The error is half a sentence, as from a parser of values.
pub(super) fn of_parts(parts: &[RatePart]) -> Result<Arc<Schedule>, String> {
    let remedy = match () {
        () if parts.len() > MOST_PARTS => "give at most 500 parts",
        () if parts.iter().any(|part| part.from.max(part.to) > MAX_RATE) => "give rates of at most a billion a second",
        () if !parts.iter().all(|part| LENGTHS.contains(&part.length)) => "give each part from 1 ms to 30 days",
        () => return Schedule::new(parts).map(Arc::new).ok_or_else(|| "give some rate above 0".to_owned()),
    };
    Err(remedy.to_owned())
}

pub(super) fn parse(text: &str) -> Result<Arc<Schedule>, String> {
    of_parts(&text.trim().trim_end_matches(',').split(',').map(part).collect::<Result<Vec<_>, _>>()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_reads_back_as_it_is_written() {
        let schedule = parse(" 10k:30s, 10K - 50_000 : 1m ,0:500ms,").unwrap();
        assert_eq!(schedule.to_string(), "10000:30s,10000-50000:60s,0:0.5s");
        assert_eq!(parse(&schedule.to_string()), Ok(schedule));
        for bad in ["", "10k", "10,000:30s", "0:1s", "1:0s", "-1:1s", "1-2-3:1s", "2g:1s", "1:31d", &"1:1,".repeat(501)]
        {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
