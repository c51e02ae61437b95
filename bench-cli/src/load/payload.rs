//! Payloads, which are cut from a pool that is made before the clock starts.

use std::ops::Range;

use chronik_results::{Compression, KeyPattern, PayloadPattern};
use fastrand::Rng;

use super::{Prepared, STAMP_BYTES, Share, record_headers};
use crate::plan::{Messages, Plan};

/// Larger than any codec's window over a batch of ordinary size, so that none sees a repeat.
pub(super) const POOL_BYTES: usize = 8 << 20;
/// Enough to give each size of a distribution its weight to a thousandth.
const LISTED_PAYLOADS: u64 = 1000;
const MOST_LISTED_BYTES: u64 = 256 << 20;
const VOCABULARY_WORDS: usize = 8192;

#[derive(Debug)]
pub struct Pool {
    bytes: Vec<u8>,
    message_bytes: usize,
    /// The payloads, where they are not cut one after another at one size.
    listed: Vec<Range<usize>>,
    /// The plan's messages differ only in their payloads' content, and can be made at any time after they are due.
    is_deferrable: bool,
    prepared: Option<Prepared>,
}

impl Pool {
    fn with(bytes: Vec<u8>, message_bytes: usize, listed: Vec<Range<usize>>) -> Self {
        Self { bytes, message_bytes, listed, is_deferrable: false, prepared: None }
    }

    /// The seed is fixed: two runs compress the same bytes.
    pub fn new(pattern: PayloadPattern, message_bytes: usize) -> Self {
        let (mut rng, length) = (Rng::with_seed(0x5eed), POOL_BYTES + message_bytes);
        let bytes = match pattern {
            PayloadPattern::Zeros => vec![0; length],
            PayloadPattern::Text => text(&mut rng, length),
            _ => {
                let mut bytes = vec![0; length];
                rng.fill(&mut bytes);
                bytes
            }
        };
        Self::with(bytes, message_bytes, Vec::new())
    }

    /// A line that is too short for a stamp gets spaces after it.
    fn of_lines(file: &[u8], least_bytes: usize) -> Self {
        let mut pool = Self::with(Vec::new(), 0, Vec::new());
        for line in file.split(|byte| *byte == b'\n') {
            let start = pool.bytes.len();
            pool.bytes.extend_from_slice(line);
            pool.bytes.resize(start + line.len().max(least_bytes), b' ');
            pool.listed.push(start..pool.bytes.len());
        }
        pool
    }

    /// `file` is the content of the plan's payload file, which is repeated or cut to each size; or its payload lines.
    pub(crate) fn of(plan: &Plan, file: Option<&[u8]>) -> Self {
        if let Some(lines) = file.filter(|_| plan.messages.payload_lines.is_some()) {
            return Self::of_lines(lines, if plan.reads_back() { STAMP_BYTES } else { 0 });
        }
        let Messages { size_distribution: sizes, random_share, payload_pool, size_bytes: mean, .. } = &plan.messages;
        let plain = Self::new(plan.messages.payload_pattern, plan.messages.largest_bytes() as usize);
        if sizes.is_empty() && file.is_none() && random_share.is_none() && payload_pool.is_none() {
            return plain.ready_for(plan);
        }
        let enough = (POOL_BYTES as u64 / (*mean).max(32)).max(LISTED_PAYLOADS);
        let count = payload_pool.unwrap_or(if file.is_some() && sizes.is_empty() { 1 } else { enough });
        let (count, mut rng) = (count.min(MOST_LISTED_BYTES / (*mean).max(1)).max(1), Rng::with_seed(0x5eed));
        let total: u64 = sizes.iter().map(|(_, weight)| weight).sum();
        // Evenly spaced over the weights, so that a short list has the right mix too.
        let size = |number: u64| {
            let mut place = ((number as f64 + 0.5) / count as f64 * total as f64) as u64;
            let found = sizes.iter().find(|(_, weight)| place.checked_sub(*weight).map(|rest| place = rest).is_none());
            found.map_or(*mean, |(bytes, _)| *bytes) as usize
        };
        let (mut lengths, mut bytes): (Vec<_>, Vec<u8>) = ((0..count).map(size).collect(), Vec::new());
        rng.shuffle(&mut lengths);
        let cut = |length: usize| {
            let start = bytes.len();
            match (file, random_share) {
                (Some(file), _) => bytes.extend(file.iter().cycle().take(length)),
                (None, Some(share)) => bytes.extend((0..(length as f64 * share) as usize).map(|_| rng.u8(..))),
                (None, None) => bytes.extend_from_slice(&plain.bytes[start % POOL_BYTES..][..length]),
            }
            bytes.resize(start + length, 0);
            start..bytes.len()
        };
        let listed = lengths.into_iter().map(cut).collect();
        Self::with(bytes, 0, listed)
    }

    fn ready_for(mut self, plan: &Plan) -> Self {
        self.is_deferrable = plan.is_native()
            && plan.messages.key_pattern == KeyPattern::None
            && plan.producers.compression == Compression::None
            && !plan.reads_back();
        if self.is_deferrable {
            self.prepared = Prepared::of(plan, self.cycle(), plan.messages.headers.map(record_headers).as_ref());
        }
        self
    }

    pub fn cycle(&self) -> impl Iterator<Item = &[u8]> {
        let mut payloads = self.payloads(Share::WHOLE);
        std::iter::repeat_with(move || payloads.next())
    }

    /// Each sender starts at another place.
    pub(crate) fn payloads(&self, share: Share) -> Payloads<'_> {
        let places = if self.listed.is_empty() { POOL_BYTES } else { self.listed.len() };
        Payloads { pool: self, at: places * share.index as usize / share.of as usize }
    }
}

/// Invented words, drawn as often as Zipf's law draws real ones.
fn text(rng: &mut Rng, length: usize) -> Vec<u8> {
    let word = |rank: usize| {
        let letters = 2 + (rank + 1).ilog2() as usize / 3 + rng.usize(..3);
        let alphabets: [&[u8]; 2] = [b"ttnnsshrrdlcmwfgypbvk", b"eeeaaooiiu"];
        alphabets.iter().cycle().take(letters).map(|alphabet| alphabet[rng.usize(..alphabet.len())]).collect()
    };
    let words: Vec<Vec<u8>> = (0..VOCABULARY_WORDS).map(word).collect();
    let mut bytes = Vec::with_capacity(length + 16);
    while bytes.len() < length {
        bytes.extend(&words[(VOCABULARY_WORDS as f32).powf(rng.f32()) as usize - 1]);
        bytes.push(b' ');
    }
    bytes.truncate(length);
    bytes
}

/// One sender's walk through the pool.
#[derive(Debug, Clone)]
pub(crate) struct Payloads<'a> {
    pool: &'a Pool,
    at: usize,
}

impl<'a> Payloads<'a> {
    pub(crate) fn is_deferrable(&self) -> bool {
        self.pool.is_deferrable
    }

    pub(crate) fn prepared(&self) -> Option<&'a Prepared> {
        self.pool.prepared.as_ref()
    }

    /// Of each one, if they are deferrable.
    pub(crate) fn size_bytes(&self) -> usize {
        self.pool.message_bytes
    }

    #[inline]
    pub(crate) fn next(&mut self) -> &'a [u8] {
        if let Some(range) = self.pool.listed.get(self.at) {
            self.at = if self.at + 1 == self.pool.listed.len() { 0 } else { self.at + 1 };
            return &self.pool.bytes[range.clone()];
        }
        let payload = &self.pool.bytes[self.at..self.at + self.pool.message_bytes];
        self.at += payload.len();
        if self.at >= POOL_BYTES {
            // One byte further on each lap, so that the next lap cuts other payloads.
            self.at = (self.at + 1) % POOL_BYTES;
        }
        payload
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn payloads_have_the_size_and_do_not_repeat_from_lap_to_lap() {
        let pool = Pool::new(PayloadPattern::Random, 1 << 20);
        let mut payloads = pool.payloads(Share::WHOLE);
        let seen: BTreeSet<_> = (0..40).map(|_| payloads.next()).collect();
        assert!(seen.len() == 40 && seen.iter().all(|payload| payload.len() == 1 << 20));
    }

    #[test]
    fn each_payload_pattern_is_what_it_says() {
        let distinct = |pattern| BTreeSet::from_iter(Pool::new(pattern, 9999).payloads(Share::WHOLE).next().to_vec());
        assert_eq!(distinct(PayloadPattern::Zeros), BTreeSet::from([0]));
        assert_eq!(distinct(PayloadPattern::Random).len(), 256);
        assert!(distinct(PayloadPattern::Text).iter().all(|byte| byte.is_ascii_lowercase() || *byte == b' '));
    }

    #[test]
    fn listed_payloads_have_the_mix_the_content_and_the_variety_that_were_asked_for() {
        let mut plan = Plan::default();
        (plan.messages.size_bytes, plan.messages.random_share, plan.messages.payload_pool) = (400, Some(0.25), Some(7));
        let pool = Pool::of(&plan, None);
        let seen: BTreeSet<_> = pool.cycle().take(70).collect();
        assert!(seen.len() == 7 && seen.iter().all(|one| one[100..] == [0; 300] && one[90..100] != [0; 10]));

        (plan.messages.size_distribution, plan.messages.payload_pool) = (vec![(100, 3), (7, 0), (1300, 1)], Some(1000));
        let pool = Pool::of(&plan, Some(b"abc"));
        assert_eq!(pool.cycle().take(1000).map(<[u8]>::len).sum::<usize>(), 400_000);
        assert!(pool.cycle().take(1000).all(|one| one.starts_with(b"abcabc") && one.ends_with(b"abca")));
    }
}
