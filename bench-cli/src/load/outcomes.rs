//! Which of a producer's messages belong to which transaction, and what a reader must not find of them.

use std::ops::Range;

use super::ranges::Ranges;

/// One producer's transactions in one partition.
#[derive(Debug, Clone, Default)]
pub(super) struct Outcomes {
    /// Each one's number, and the sequence at which the next begins.
    ends: Vec<(u64, u64)>,
    aborted: Ranges,
}

/// What a reader found of a partition's sequences. Those in neither may or may not be there.
pub(super) struct Found {
    pub(super) present: Ranges,
    pub(super) absent: Ranges,
}

/// What readers that read committed saw, and must not have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct WronglyRead {
    pub(crate) aborted_messages: u64,
    pub(crate) torn_transactions: u64,
}

impl WronglyRead {
    pub(crate) fn joined(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            aborted_messages: join(self.aborted_messages, other.aborted_messages),
            torn_transactions: join(self.torn_transactions, other.torn_transactions),
        }
    }
}

impl Outcomes {
    fn end(&self) -> u64 {
        self.ends.last().map_or(0, |(_, end)| *end)
    }

    /// The transaction holds all sequences from the end of the one before it up to `end`.
    pub(super) fn add(&mut self, number: u64, end: u64, is_aborted: bool) {
        if is_aborted {
            self.aborted.add(self.end()..end);
        }
        self.ends.push((number, end));
    }

    fn transactions(&self) -> impl Iterator<Item = (u64, Range<u64>)> {
        self.ends.iter().scan(0, |start, (number, end)| Some((*number, std::mem::replace(start, *end)..*end)))
    }
}

/// Sums up one producer's partitions.
#[derive(Default)]
pub(super) struct Examination {
    aborted_messages: u64,
    /// By transaction: whether some of it is present, and whether some is absent.
    seen: Vec<(bool, bool)>,
}

impl Examination {
    pub(super) fn add(&mut self, outcomes: &Outcomes, found: impl FnOnce() -> Found) {
        let Some((last, _)) = outcomes.ends.last() else { return };
        let Found { present, absent } = found();
        self.aborted_messages += outcomes.aborted.count() - outcomes.aborted.without(&present).count();
        self.seen.resize(self.seen.len().max(*last as usize + 1), (false, false));
        for (number, sequences) in outcomes.transactions() {
            let (has_present, has_absent) = &mut self.seen[number as usize];
            *has_present |= present.count_within(sequences.clone()) > 0;
            *has_absent |= absent.count_within(sequences) > 0;
        }
    }

    pub(super) fn close(&self) -> WronglyRead {
        let torn_transactions = self.seen.iter().filter(|seen| **seen == (true, true)).count() as u64;
        WronglyRead { aborted_messages: self.aborted_messages, torn_transactions }
    }
}
