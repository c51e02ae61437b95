//! A rate that changes over time, and when each message is due under it.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

/// It holds a rate, or ramps evenly from one to another. Rates are in messages a second.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RatePart {
    pub(crate) from: u64,
    pub(crate) to: u64,
    pub(crate) length: Duration,
}

impl RatePart {
    fn messages(&self) -> f64 {
        (self.from + self.to) as f64 / 2.0 * self.length.as_secs_f64()
    }

    pub(crate) fn rate_after(&self, seconds: f64) -> f64 {
        self.from as f64 + (self.to as f64 - self.from as f64) * seconds / self.length.as_secs_f64()
    }

    /// The time in which it sends that many.
    fn seconds_for(&self, messages: f64) -> f64 {
        let (from, slope) = (self.from as f64, (self.to as f64 - self.from as f64) / self.length.as_secs_f64());
        // The root of from·t + slope·t²/2 = messages, in the form that also holds for a slope of 0.
        let reached = (from * from + 2.0 * slope * messages).max(0.0).sqrt();
        if messages > 0.0 { 2.0 * messages / (from + reached) } else { 0.0 }
    }
}

/// After its last part, it begins again.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Schedule {
    /// Each with the time and the messages before it.
    parts: Vec<(RatePart, u64, f64)>,
    length_ns: u64,
    messages: f64,
}

impl Schedule {
    /// `None` if it would send nothing. Each part has a length.
    pub(crate) fn new(parts: &[RatePart]) -> Option<Self> {
        let mut schedule = Self { parts: Vec::new(), length_ns: 0, messages: 0.0 };
        for part in parts {
            schedule.parts.push((*part, schedule.length_ns, schedule.messages));
            schedule.length_ns += part.length.as_nanos() as u64;
            schedule.messages += part.messages();
        }
        (schedule.messages > 0.0).then_some(schedule)
    }

    pub(crate) fn length(&self) -> Duration {
        Duration::from_nanos(self.length_ns)
    }

    pub(crate) fn first_rate(&self) -> u64 {
        self.parts[0].0.from
    }

    /// From its start.
    pub(crate) fn mean_rate(&self, time: Duration) -> f64 {
        self.count_before(time.as_nanos() as u64) as f64 / time.as_secs_f64()
    }

    /// When a message is due. They are numbered from 0.
    pub(crate) fn offset_ns(&self, number: u64) -> u64 {
        let (round, within) = ((number as f64).div_euclid(self.messages), (number as f64).rem_euclid(self.messages));
        let (part, start_ns, before) = self.parts[self.parts.partition_point(|(.., before)| *before <= within) - 1];
        let within_ns =
            ((part.seconds_for(within - before) * 1e9).round() as u64).min(part.length.as_nanos() as u64 - 1);
        (round as u64).saturating_mul(self.length_ns).saturating_add(start_ns + within_ns)
    }

    /// How many messages are due before a time.
    pub(crate) fn count_before(&self, time_ns: u64) -> u64 {
        let (mut low, mut high) = (0, ((time_ns / self.length_ns + 1) as f64 * self.messages) as u64 + 1);
        while low < high {
            let middle = low.midpoint(high);
            if self.offset_ns(middle) < time_ns { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// The part that holds a time, with its number and its times. Each round's parts have numbers of their own.
    pub(crate) fn segment_at(&self, time_ns: u64) -> (u64, Range<u64>, RatePart) {
        let (round, within_ns) = (time_ns / self.length_ns, time_ns % self.length_ns);
        let place = self.parts.partition_point(|(_, start_ns, _)| *start_ns <= within_ns) - 1;
        let (part, start_ns) = (self.parts[place].0, round * self.length_ns + self.parts[place].1);
        (round * self.parts.len() as u64 + place as u64, start_ns..start_ns + part.length.as_nanos() as u64, part)
    }
}

/// As `--rate-schedule` takes it.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |(RatePart { from, to, length }, ..): &(RatePart, u64, f64)| match from == to {
            true => format!("{from}:{}s", length.as_secs_f64()),
            false => format!("{from}-{to}:{}s", length.as_secs_f64()),
        };
        f.write_str(&Vec::from_iter(self.parts.iter().map(text)).join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(15), ..ProptestConfig::default() })]

        #[test]
        fn each_second_gets_the_area_under_the_rate(parts in vec((0..3u64, 0..3u64, 1..700u64, 1..4u64), 1..5)) {
            let part = |&(from, to, scale, seconds)| RatePart { from: from * scale, to: to * scale, length: Duration::from_secs(seconds) };
            let parts: Vec<_> = parts.iter().map(part).collect();
            let Some(schedule) = Schedule::new(&parts) else { return Ok(()) };
            let seconds = parts.iter().flat_map(|part| (0..part.length.as_secs()).map(|second| part.rate_after(second as f64 + 0.5)));
            let mut area = 0.0;
            for (second, rate) in (1..30).zip(seconds.cycle()) {
                area += rate;
                let due = schedule.count_before(second * 1_000_000_000);
                prop_assert!((area - 1e-6..=area + 1.0 + 1e-6).contains(&(due as f64)), "{due} by {second} s, for {area}");
            }
            prop_assert!((0..area as u64).map(|number| schedule.offset_ns(number)).is_sorted());
        }
    }

    #[test]
    fn a_steady_part_is_the_fixed_rate_and_a_pause_is_passed_over() {
        let hold = |rate| RatePart { from: rate, to: rate, length: Duration::from_secs(1) };
        let schedule = Schedule::new(&[hold(1000), hold(0)]).unwrap();
        assert_eq!(
            [0, 1, 999, 1000].map(|number| schedule.offset_ns(number)),
            [0, 1_000_000, 999_000_000, 2_000_000_000]
        );
        assert_eq!((schedule.segment_at(3_500_000_000).0, schedule.to_string()), (3, "1000:1s,0:1s".to_owned()));
        assert_eq!(Schedule::new(&[hold(0)]), None);
    }
}
