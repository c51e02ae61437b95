//! What one request may ask for. Its size does not bound that: a few bytes can name much, and name it again.

use std::collections::HashSet;
use std::hash::Hash;

use kafka_protocol::ResponseError;

use crate::metadata::Refusal;

/// Numbers and lengths in a request.
pub(super) const FIELDS: usize = 1 << 18;
/// For requests that name each of a node's partitions, or carry a group's assignment.
pub(super) const MANY_FIELDS: usize = 1 << 20;
/// Changes to the metadata. It is Kafka's limit too.
pub(super) const CHANGES: usize = 10_000;
pub(super) const NEW_PARTITIONS: usize = 100_000;
/// A name or a value in the metadata, which older versions of an API have to be able to carry.
pub(super) const TEXT_BYTES: usize = i16::MAX as usize;
const ANSWER_BYTES: usize = 64 << 20;
/// About what one entry of an answer takes in memory, besides its text.
const ENTRY_BYTES: usize = 200;

pub(super) fn too_much() -> Refusal {
    Refusal::new(ResponseError::PolicyViolation, "too much for one request; split it")
}

/// An amount that a request uses up.
pub(super) struct Allowance(pub(super) usize);

impl Allowance {
    /// For an answer that copies what the node has stored.
    pub(super) fn for_answer() -> Self {
        Self(ANSWER_BYTES)
    }

    pub(super) fn is_spent(&self) -> bool {
        self.0 == 0
    }

    /// After one refusal, all is refused.
    pub(super) fn take(&mut self, amount: usize) -> Result<(), Refusal> {
        let left = self.0.checked_sub(amount);
        self.0 = left.unwrap_or(0);
        left.map(drop).ok_or_else(too_much)
    }

    /// Text counts twice, since it is also in the encoded answer.
    pub(super) fn take_entries(&mut self, entries: usize, text_bytes: usize) -> Result<(), Refusal> {
        self.take(entries * ENTRY_BYTES + 2 * text_bytes)
    }
}

/// Keeps the first of each key.
pub(super) fn drop_repeats<T, K: Hash + Eq>(items: &mut Vec<T>, key: impl Fn(&T) -> K) {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(key(item)));
}

/// Likewise, and says of each whether it may go ahead. As in Kafka, a change that is named twice is refused.
pub(super) fn once_each<T, K: Hash + Eq>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, Result<(), Refusal>)> {
    let (mut seen, mut repeated) = (HashSet::new(), HashSet::new());
    items.retain(|item| {
        let is_new = seen.insert(key(item));
        repeated.extend((!is_new).then(|| key(item)));
        is_new
    });
    let checked = |item: T| {
        let twice = || Refusal::new(ResponseError::InvalidRequest, "the request names it twice");
        let outcome = if repeated.contains(&key(&item)) { Err(twice()) } else { Ok(()) };
        (item, outcome)
    };
    items.into_iter().map(checked).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_change_is_answered_once_and_refused() {
        let outcomes = once_each(vec![1, 2, 1, 3, 1], |item| *item);
        assert_eq!(
            Vec::from_iter(outcomes.iter().map(|(item, outcome)| (*item, outcome.is_ok()))),
            [(1, false), (2, true), (3, true)]
        );
    }

    #[test]
    fn an_allowance_that_has_refused_stays_spent() {
        let mut allowance = Allowance(10);
        assert_eq!([4, 7, 1].map(|amount| allowance.take(amount).is_ok()), [true, false, false]);
    }
}
