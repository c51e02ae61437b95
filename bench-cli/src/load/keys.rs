//! Keys, and the partitions that they lead to.

use chronik_results::{KeyPattern, Like};
use crc32fast::Hasher;
use fastrand::Rng;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand_distr::{Distribution, Zipf};

use super::Share;
use crate::plan::Messages;

/// Sixteen hexadecimal digits.
pub(crate) type Key = [u8; 16];

/// Eight digits at once, one in each byte of a word.
#[inline(always)]
fn digits(half: u32) -> u64 {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let spread = [(16, 0x0000_ffff_0000_ffff), (8, 0x00ff_00ff_00ff_00ff), (4, 15 * EACH)]
        .into_iter()
        .fold(u64::from(half), |word, (shift, mask)| (word | word << shift) & mask);
    let letters = (spread + 6 * EACH) >> 4 & EACH;
    spread + u64::from(b'0') * EACH + letters * u64::from(b'a' - b'9' - 1)
}

#[inline(always)]
fn hexadecimal(value: u64) -> Key {
    (u128::from(digits((value >> 32) as u32)) << 64 | u128::from(digits(value as u32))).to_be_bytes()
}

/// One sender's keys.
#[derive(Debug)]
pub struct Keys {
    pattern: KeyPattern,
    partitions: u32,
    rng: Rng,
    number: u64,
    stride: u64,
    hash: Hash,
    bounded: Option<Box<Bounded>>,
}

/// Keys are then the numbers below `count`.
#[derive(Debug)]
struct Bounded {
    count: u64,
    /// Key 0 is the commonest.
    zipf: Option<(Zipf<f64>, SmallRng)>,
}

#[derive(Debug)]
enum Hash {
    /// librdkafka's. Making a hasher looks at the processor's features, so a blank one is kept.
    Crc32(Hasher),
    /// The Java client's.
    Murmur2,
}

impl Keys {
    /// For a sender that has the whole load.
    pub fn new(pattern: KeyPattern, partitions: u32) -> Self {
        Self::shared(pattern, partitions, Share::WHOLE)
    }

    fn shared(pattern: KeyPattern, partitions: u32, share: Share) -> Self {
        let (stride, rng) = (if pattern == KeyPattern::None { 1 } else { share.of }, Rng::with_seed(share.index));
        Self { pattern, partitions, rng, number: share.index, stride, hash: Hash::Crc32(Hasher::new()), bounded: None }
    }

    pub(crate) fn of(messages: &Messages, partitions: u32, share: Share) -> Self {
        let bounded = messages.keys.map(|count| {
            let zipf =
                messages.zipf_exponent.map(|exponent| Zipf::new(count as f64, exponent).expect("the plan is checked"));
            Box::new(Bounded { count, zipf: zipf.map(|zipf| (zipf, SmallRng::seed_from_u64(share.index))) })
        });
        Self { bounded, ..Self::shared(messages.key_pattern, partitions, share) }
    }

    #[inline(never)]
    fn draw_bounded(&mut self, number: u64) -> u64 {
        match self.bounded.as_deref_mut() {
            Some(Bounded { zipf: Some((zipf, rng)), .. }) => zipf.sample(rng) as u64 - 1,
            Some(Bounded { count, .. }) if self.pattern == KeyPattern::Random => self.rng.u64(..*count),
            Some(Bounded { count, .. }) => number % *count,
            None => number,
        }
    }

    pub(crate) fn like(self, like: Option<Like>) -> Self {
        if like == Some(Like::Java) { Self { hash: Hash::Murmur2, ..self } } else { self }
    }

    /// Spreads messages without a key as that many calls of `draw` would. Gives each partition with its count.
    pub(crate) fn spread(&mut self, count: u64) -> impl Iterator<Item = (u32, u32)> + use<> {
        let partitions = u64::from(self.partitions);
        let (first, each, rest) = (self.number % partitions, count / partitions, count % partitions);
        self.number += count;
        (0..count.min(partitions)).map(move |turn| {
            let partition = if first + turn < partitions { first + turn } else { first + turn - partitions };
            (partition as u32, (each + u64::from(turn < rest)) as u32)
        })
    }

    /// A key goes where the default partitioner of librdkafka, or of the Java client, would send it. Messages
    /// without a key take the partitions in turn.
    #[inline(always)]
    pub fn draw(&mut self) -> (Option<Key>, u32) {
        let number = self.number;
        self.number += self.stride;
        let key = hexadecimal(match self.pattern {
            KeyPattern::None => return (None, (number % u64::from(self.partitions)) as u32),
            KeyPattern::Fixed => 0,
            _ if self.bounded.is_some() => self.draw_bounded(number),
            KeyPattern::Sequential => number,
            _ => self.rng.u64(..),
        });
        let hash = match &self.hash {
            Hash::Crc32(blank) => {
                let mut hasher = blank.clone();
                hasher.update(&key);
                hasher.finalize()
            }
            Hash::Murmur2 => murmur2::murmur2(&key, murmur2::KAFKA_SEED) & i32::MAX as u32,
        };
        (Some(key), hash % self.partitions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_its_number_in_hexadecimal() {
        let mut rng = Rng::with_seed(7);
        for value in (0..64).map(|shift| u64::MAX >> shift).chain((0..1000).map(|_| rng.u64(..))) {
            assert_eq!(hexadecimal(value), format!("{value:016x}").as_bytes());
        }
    }

    #[test]
    fn the_partition_is_zlibs_crc_of_the_key() {
        assert_eq!(Keys::new(KeyPattern::Fixed, u32::MAX).draw(), (Some(*b"0000000000000000"), 0xa200_6b64));
    }

    #[test]
    fn like_java_a_key_goes_where_kafkas_partitioner_sends_it() {
        // From `BuiltInPartitioner.partitionForKey` of Kafka 4.4.
        let mut keys = Keys::new(KeyPattern::Sequential, 100).like(Some(Like::Java));
        assert_eq!([(); 8].map(|()| keys.draw().1), [22, 66, 95, 75, 40, 88, 21, 79]);
    }

    #[test]
    fn messages_that_are_spread_together_go_where_they_would_one_by_one() {
        let (mut together, mut singly) = (Keys::new(KeyPattern::None, 7), Keys::new(KeyPattern::None, 7));
        for count in [0, 1, 3, 7, 5, 100, 6] {
            let mut counts = [0i64; 7];
            together.spread(count).for_each(|(partition, count)| counts[partition as usize] += i64::from(count));
            (0..count).for_each(|_| counts[singly.draw().1 as usize] -= 1);
            assert_eq!(counts, [0; 7], "{count}");
        }
    }

    #[test]
    fn keys_spread_evenly_unless_fixed() {
        let spread = |pattern| {
            let (mut keys, mut counts) = (Keys::new(pattern, 3), [0; 3]);
            (0..9000).for_each(|_| counts[keys.draw().1 as usize] += 1);
            counts
        };
        for pattern in [KeyPattern::Random, KeyPattern::Sequential, KeyPattern::None] {
            assert!(spread(pattern).iter().all(|count| (2800..3200).contains(count)), "{pattern:?}");
        }
        assert!(spread(KeyPattern::Fixed).contains(&9000));
    }
}
