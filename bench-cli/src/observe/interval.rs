//! How often a `--metrics-url` is read. A JMX exporter works inside the broker for as long as a reading takes.

use std::time::Duration;

use chronik_dashboards::latency_text;

const USUAL: Duration = Duration::from_secs(1);
const SHORTEST: Duration = Duration::from_millis(200);
const LONGEST: Duration = Duration::from_secs(60);
/// The pause after a reading is this many times its cost, which keeps the exporter busy for 2% of the time.
const PAUSE_PER_COST: u32 = 50;
/// A reading is slow if it takes more than one part in this many of the interval that was asked for.
const SLOW_PARTS: u32 = 10;

#[derive(Debug)]
pub(super) struct Interval {
    /// `--metrics-interval`.
    given: Option<Duration>,
    /// Of the last two readings, the newer first.
    costs: [Option<Duration>; 2],
    least_cost: Option<Duration>,
}

impl Interval {
    pub(super) fn new(given: Option<Duration>) -> Self {
        Self { given: given.map(|given| given.max(SHORTEST)), costs: [None; 2], least_cost: None }
    }

    pub(super) fn record(&mut self, cost: Duration) {
        self.costs = [Some(cost), self.costs[0]];
        self.least_cost = Some(self.least_cost.map_or(cost, |least| least.min(cost)));
    }

    pub(super) fn last_cost(&self) -> Duration {
        self.costs[0].unwrap_or_default()
    }

    /// From the end of one reading to the start of the next. One slow reading does not lengthen it: a JVM's first
    /// is several times slower than the rest.
    pub(super) fn pause(&self) -> Duration {
        let cost = self.costs[0].min(self.costs[1]).unwrap_or_default();
        self.given.unwrap_or((cost * PAUSE_PER_COST).clamp(USUAL, LONGEST))
    }

    /// The text of `slow_scrape`, if every reading has been slow.
    pub(super) fn complaint(&self, address: &str) -> Option<String> {
        let cost = self.least_cost.filter(|cost| *cost > self.given.unwrap_or(USUAL) / SLOW_PARTS)?;
        let [cost, pause] = [cost, self.pause()].map(|time| latency_text(time.as_micros() as u64));
        let advice = match self.given {
            Some(_) => format!("and one was made every {pause}. Raise --metrics-interval, or leave it out"),
            None => format!(
                "so they were spaced {pause} apart, and an election's time can be that late. Have the exporter \
                 serve fewer metrics"
            ),
        };
        Some(format!(
            "Each reading of the --metrics-url at {address} kept the target busy for {cost} or more, {advice}."
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pause in milliseconds, and whether there is a warning.
    fn after(given_ms: Option<u64>, costs_ms: &[u64]) -> (u128, bool) {
        let mut interval = Interval::new(given_ms.map(Duration::from_millis));
        costs_ms.iter().for_each(|cost| interval.record(Duration::from_millis(*cost)));
        (interval.pause().as_millis(), interval.complaint("host:1").is_some())
    }

    #[test]
    fn the_pause_follows_the_cost_unless_it_is_given() {
        assert_eq!(after(None, &[3, 3]), (1000, false));
        assert_eq!(after(None, &[2000, 60]), (3000, false));
        assert_eq!(after(None, &[3, 900]), (1000, false));
        assert_eq!(after(None, &[400, 400]), (20_000, true));
        assert_eq!(after(None, &[5000, 5000]), (60_000, true));
        assert_eq!(after(Some(1000), &[400, 400]), (1000, true));
        assert_eq!(after(Some(30_000), &[400, 400]), (30_000, false));
        assert_eq!(after(Some(0), &[1, 1]), (200, false));
    }
}
