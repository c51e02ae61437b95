//! A set of numbers, held as ranges: its size follows the gaps, not the count.

use std::ops::Range;

/// Sorted, and no two ranges touch.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Ranges(Vec<Range<u64>>);

impl Ranges {
    /// False if the number was there already.
    pub(crate) fn insert(&mut self, number: u64) -> bool {
        if let Some(last) = self.0.last_mut().filter(|last| last.end == number) {
            last.end += 1;
            return true;
        }
        let is_new = !self.contains(number);
        self.add(number..number + 1);
        is_new
    }

    /// False if the number was not there.
    pub(crate) fn remove(&mut self, number: u64) -> bool {
        let was_there = self.contains(number);
        if was_there {
            *self = self.without(&Self(std::iter::once(number..number + 1).collect()));
        }
        was_there
    }

    pub(crate) fn add(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        if let Some(last) = self.0.last_mut().filter(|last| last.end == range.start) {
            last.end = range.end;
            return;
        }
        let touched = self.0.partition_point(|held| held.end < range.start)
            ..self.0.partition_point(|held| held.start <= range.end);
        let joined = self.0[touched.clone()].iter().fold(range, |a, b| a.start.min(b.start)..a.end.max(b.end));
        self.0.splice(touched, [joined]);
    }

    pub(crate) fn contains(&self, number: u64) -> bool {
        self.0.get(self.0.partition_point(|held| held.end <= number)).is_some_and(|held| held.start <= number)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().cloned()
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    pub(crate) fn count_within(&self, within: Range<u64>) -> u64 {
        let after = &self.0[self.0.partition_point(|held| held.end <= within.start)..];
        let inside = after.iter().take_while(|held| held.start < within.end);
        inside.map(|held| held.end.min(within.end) - held.start.max(within.start)).sum()
    }

    /// The lowest number that is not there.
    pub(crate) fn first_missing(&self) -> u64 {
        self.0.first().filter(|first| first.start == 0).map_or(0, |first| first.end)
    }

    /// The lowest number, or `u64::MAX`.
    pub(crate) fn start(&self) -> u64 {
        self.0.first().map_or(u64::MAX, |first| first.start)
    }

    /// One past the highest number.
    pub(crate) fn end(&self) -> u64 {
        self.0.last().map_or(0, |last| last.end)
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        let mut left = Self::default();
        for range in &self.0 {
            let mut from = range.start;
            let after = &other.0[other.0.partition_point(|held| held.end <= from)..];
            for hole in after.iter().take_while(|hole| hole.start < range.end) {
                left.add(from..hole.start);
                from = hole.end;
            }
            left.add(from..range.end);
        }
        left
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn ranges_behave_as_a_set(
            numbers in prop::collection::vec(0..60u64, 0..90),
            holes in prop::collection::vec((0..60u64, 0..9u64), 0..9),
        ) {
            let (mut ranges, mut model, mut other) = (Ranges::default(), BTreeSet::new(), Ranges::default());
            for number in numbers {
                prop_assert_eq!(ranges.insert(number), model.insert(number));
            }
            for (start, length) in holes {
                other.add(start..start + length);
                model.retain(|number| !(start..start + length).contains(number));
            }
            let left = ranges.without(&other);
            prop_assert_eq!((0..70).filter(|number| left.contains(*number)).collect::<BTreeSet<_>>(), model.clone());
            prop_assert_eq!(left.count(), model.len() as u64);
            prop_assert_eq!(left.count_within(17..41), model.range(17..41).count() as u64);
            prop_assert_eq!(Some(left.first_missing()), (0..70).find(|number| !model.contains(number)));
            prop_assert!(ranges.0.windows(2).all(|pair| pair[0].end < pair[1].start));
        }
    }
}
