//! Payloads and keys. Payloads are cut from a pool that is made before the clock starts.

use chronik_results::{KeyPattern, PayloadPattern};
use fastrand::Rng;

use super::Share;

/// Larger than any codec's window over a batch of ordinary size, so that none sees a repeat.
const POOL_BYTES: usize = 8 << 20;
const VOCABULARY_WORDS: usize = 8192;

#[derive(Debug)]
pub struct Pool {
    bytes: Vec<u8>,
    message_bytes: usize,
}

impl Pool {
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
        Self { bytes, message_bytes }
    }

    pub fn cycle(&self) -> impl Iterator<Item = &[u8]> {
        let mut payloads = self.payloads(Share::WHOLE);
        std::iter::repeat_with(move || payloads.next())
    }

    /// Each sender starts at another place.
    pub(crate) fn payloads(&self, share: Share) -> Payloads<'_> {
        Payloads { pool: self, at: POOL_BYTES / share.of as usize * share.index as usize }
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
#[derive(Debug)]
pub(crate) struct Payloads<'a> {
    pool: &'a Pool,
    at: usize,
}

impl<'a> Payloads<'a> {
    pub(crate) fn next(&mut self) -> &'a [u8] {
        let payload = &self.pool.bytes[self.at..self.at + self.pool.message_bytes];
        self.at += payload.len();
        if self.at >= POOL_BYTES {
            // One byte further on each lap, so that the next lap cuts other payloads.
            self.at = (self.at + 1) % POOL_BYTES;
        }
        payload
    }
}

/// Sixteen hexadecimal digits.
pub(crate) type Key = [u8; 16];

/// One sender's keys, and the partitions that they lead to.
#[derive(Debug)]
pub(crate) struct Keys {
    pattern: KeyPattern,
    partitions: u32,
    rng: Rng,
    number: u64,
    stride: u64,
}

impl Keys {
    pub(crate) fn new(pattern: KeyPattern, partitions: u32, share: Share) -> Self {
        let stride = if pattern == KeyPattern::None { 1 } else { share.of };
        Self { pattern, partitions, rng: Rng::with_seed(share.index), number: share.index, stride }
    }

    /// A key goes where librdkafka's default partitioner would send it. Messages without a key take
    /// the partitions in turn.
    pub(crate) fn next(&mut self) -> (Option<Key>, u32) {
        let number = self.number;
        self.number += self.stride;
        let value = match self.pattern {
            KeyPattern::None => return (None, (number % u64::from(self.partitions)) as u32),
            KeyPattern::Fixed => 0,
            KeyPattern::Sequential => number,
            _ => self.rng.u64(..),
        };
        let key: Key = std::array::from_fn(|place| b"0123456789abcdef"[(value >> (60 - 4 * place)) as usize & 15]);
        (Some(key), crc_fast::crc32_iso_hdlc(&key) % self.partitions)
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
    fn keys_spread_evenly_unless_fixed() {
        let spread = |pattern| {
            let (mut keys, mut counts) = (Keys::new(pattern, 3, Share::WHOLE), [0; 3]);
            (0..9000).for_each(|_| counts[keys.next().1 as usize] += 1);
            counts
        };
        for pattern in [KeyPattern::Random, KeyPattern::Sequential, KeyPattern::None] {
            assert!(spread(pattern).iter().all(|count| (2800..3200).contains(count)), "{pattern:?}");
        }
        assert!(spread(KeyPattern::Fixed).contains(&9000));
    }
}
