//! Which message was read at which offset of a partition, so that a truncation of its log can be noticed and counted.

use std::collections::VecDeque;
use std::ops::Range;

/// A message of the run: its producer and its sequence.
pub(super) type MessageId = (u16, u64);

/// Messages of one producer whose sequences and offsets both follow one another.
#[derive(Debug, Clone, Copy)]
struct Span {
    offset: i64,
    sequence: u64,
    count: u32,
    producer: u16,
    /// Each was read at a lower offset too.
    is_copy: bool,
}

impl Span {
    fn end(&self) -> i64 {
        self.offset + i64::from(self.count)
    }

    fn sequence_at(&self, offset: i64) -> u64 {
        self.sequence + (offset - self.offset) as u64
    }
}

#[derive(Debug, Clone)]
pub(super) struct Placements {
    /// In the order of their offsets.
    spans: VecDeque<Span>,
    most_spans: usize,
    /// What was below this offset is forgotten.
    known_from: i64,
}

impl Placements {
    pub(super) fn new(most_spans: usize) -> Self {
        Self { spans: VecDeque::new(), most_spans, known_from: i64::MIN }
    }

    /// `offset` is above every earlier one that has not been cut.
    #[inline]
    pub(super) fn add(&mut self, offset: i64, (producer, sequence): MessageId, is_copy: bool) {
        if let Some(last) = self.spans.back_mut()
            && (last.end(), last.producer, last.is_copy) == (offset, producer, is_copy)
            && last.sequence_at(offset) == sequence
            && last.count < u32::MAX
        {
            last.count += 1;
            return;
        }
        if self.spans.len() >= self.most_spans
            && let Some(oldest) = self.spans.pop_front()
        {
            self.known_from = oldest.end();
        }
        self.spans.push_back(Span { offset, sequence, count: 1, producer, is_copy });
    }

    /// Whether something else than `message` was read at `offset`. `None` is a record that is not the run's.
    pub(super) fn contradicts(&self, offset: i64, message: Option<MessageId>) -> bool {
        let span = self.spans.get(self.spans.partition_point(|span| span.end() <= offset));
        let before = span.filter(|span| span.offset <= offset).map(|span| (span.producer, span.sequence_at(offset)));
        offset >= self.known_from && before != message
    }

    /// Forgets all from `offset` on, and tells `gone` of the messages that have no place below it.
    pub(super) fn cut(&mut self, offset: i64, mut gone: impl FnMut(u16, Range<u64>)) {
        while let Some(mut last) = self.spans.pop_back_if(|last| last.end() > offset) {
            if !last.is_copy {
                gone(last.producer, last.sequence_at(offset.max(last.offset))..last.sequence_at(last.end()));
            }
            if last.offset < offset {
                last.count = (offset - last.offset) as u32;
                self.spans.push_back(last);
            }
        }
        self.known_from = self.known_from.min(offset);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn spans_tell_what_a_list_would(producers in prop::collection::vec(prop::option::of(0..2u16), 1..60), at in 0..60usize) {
            let (mut placements, mut next) = (Placements::new(60), [0, 0]);
            let mut log = Vec::new();
            for (offset, producer) in (0..).zip(producers) {
                let message = producer.map(|producer| (producer, next[usize::from(producer)]));
                if let Some(message) = message {
                    next[usize::from(message.0)] += 1;
                    placements.add(offset, message, false);
                }
                log.push(message);
            }
            let mut gone = Vec::new();
            placements.cut(at as i64, |producer, sequences| gone.extend(sequences.map(|sequence| (producer, sequence))));
            let mut cut: Vec<_> = log.split_off(at.min(log.len())).into_iter().flatten().collect();
            gone.sort_unstable();
            cut.sort_unstable();
            prop_assert_eq!(gone, cut);
            for (offset, message) in (0..).zip(log) {
                prop_assert!(!placements.contradicts(offset, message) && placements.contradicts(offset, Some((9, 0))));
            }
        }
    }

    #[test]
    fn what_is_forgotten_contradicts_nothing() {
        let mut placements = Placements::new(2);
        (0..5).for_each(|offset| placements.add(offset, (offset as u16, 0), false));
        assert_eq!([2, 3].map(|offset| placements.contradicts(offset, None)), [false, true]);
    }
}
