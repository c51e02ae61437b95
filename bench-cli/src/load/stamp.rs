//! The stamp at the front of a payload that will be read back.
//!
//! Big-endian: a signature with the format's version (4 bytes), the CRC-32C of the rest of the
//! payload (4), the run (6), the producer (2), the sequence (8), and the due time (8).

use std::fmt;

use chronik_wire::crc32c;

pub(crate) const STAMP_BYTES: usize = 32;
const SIGNATURE: [u8; 4] = *b"\xc7CB1";

/// Tells this run's records, topics and group from those of others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RunId(u64);

impl RunId {
    pub(crate) fn random() -> Self {
        Self(uuid::Uuid::new_v4().as_u64_pair().0 >> 16)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:012x}", self.0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) run: RunId,
    pub(crate) producer: u16,
    /// Counts the window's messages from one producer to one partition.
    pub(crate) sequence: u64,
    /// In nanoseconds since 1970.
    pub(crate) due_wall_ns: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    Unstamped,
    Whole(Stamp),
    /// The checksum is wrong, so any field may be.
    Damaged(Stamp),
}

impl Stamp {
    /// Overwrites the front of a payload of at least `STAMP_BYTES`.
    pub(crate) fn write(&self, payload: &mut [u8]) {
        let words = [self.run.0 << 16 | u64::from(self.producer), self.sequence, self.due_wall_ns];
        payload[..4].copy_from_slice(&SIGNATURE);
        payload[8..STAMP_BYTES].copy_from_slice(words.map(u64::to_be_bytes).as_flattened());
        let checksum = crc32c(&payload[8..]);
        payload[4..8].copy_from_slice(&checksum.to_be_bytes());
    }

    #[inline(always)]
    pub(crate) fn is_on(payload: &[u8]) -> bool {
        payload.len() >= STAMP_BYTES && payload[..4] == SIGNATURE
    }

    #[inline]
    pub(crate) fn read(payload: &[u8]) -> Reading {
        if !Self::is_on(payload) {
            return Reading::Unstamped;
        }
        let (words, _) = payload.as_chunks::<8>();
        let [sender, sequence, due_wall_ns] = [1, 2, 3].map(|index| u64::from_be_bytes(words[index]));
        let stamp = Self { run: RunId(sender >> 16), producer: sender as u16, sequence, due_wall_ns };
        if payload[4..8] == crc32c(&payload[8..]).to_be_bytes() {
            Reading::Whole(stamp)
        } else {
            Reading::Damaged(stamp)
        }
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
        fn a_stamp_reads_back_until_any_bit_flips(
            mut payload in prop::collection::vec(any::<u8>(), STAMP_BYTES..200),
            (run, producer, sequence, due_wall_ns, bit) in any::<(u64, u16, u64, u64, usize)>(),
        ) {
            let stamp = Stamp { run: RunId(run >> 16), producer, sequence, due_wall_ns };
            stamp.write(&mut payload);
            prop_assert_eq!(Stamp::read(&payload), Reading::Whole(stamp));
            let at = bit / 8 % payload.len();
            payload[at] ^= 1 << (bit % 8);
            prop_assert!(!matches!(Stamp::read(&payload), Reading::Whole(_)));
        }
    }
}
