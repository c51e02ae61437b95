//! Variable-length integers: plain in message fields, zigzag inside records.

#[inline(always)]
pub(crate) fn read_unsigned(bytes: &mut &[u8]) -> Option<u64> {
    // Nearly every number in a record has one byte or two.
    let (value, rest) = match **bytes {
        [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => read_long(bytes)?,
    };
    *bytes = rest;
    Some(value)
}

fn read_long(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (at, byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * at);
        if *byte < 0x80 {
            return Some((value, &bytes[at + 1..]));
        }
    }
    None
}

#[inline(always)]
pub(crate) fn read_signed(bytes: &mut &[u8]) -> Option<i64> {
    read_unsigned(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline(always)]
pub(crate) fn write_unsigned(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
pub(crate) fn write_signed(out: &mut Vec<u8>, value: i64) {
    write_unsigned(out, zigzag(value));
}

/// Up to 16 bytes of numbers, held in registers: one wide store costs less than a store for each byte.
#[derive(Clone, Copy)]
pub(crate) struct Packed {
    bits: u128,
    pub(crate) bytes: usize,
}

impl Packed {
    pub(crate) const ZERO: Self = Self { bits: 0, bytes: 1 };

    #[inline(always)]
    pub(crate) fn signed(value: i64) -> Self {
        match zigzag(value) {
            small @ ..0x80 => Self { bits: small.into(), bytes: 1 },
            medium @ ..0x4000 => Self { bits: (medium & 0x7f | 0x80 | medium >> 7 << 8).into(), bytes: 2 },
            mut large => {
                let mut packed = Self { bits: 0, bytes: 0 };
                while large >= 0x80 {
                    packed = packed.then(Self { bits: (large as u8 | 0x80).into(), bytes: 1 });
                    large >>= 7;
                }
                packed.then(Self { bits: large.into(), bytes: 1 })
            }
        }
    }

    #[inline(always)]
    pub(crate) fn then(self, next: Self) -> Self {
        Self { bits: self.bits | next.bits << (8 * self.bytes), bytes: self.bytes + next.bytes }
    }

    #[inline(always)]
    pub(crate) fn append_to(self, out: &mut Vec<u8>) {
        let end = out.len() + self.bytes;
        out.extend_from_slice(&self.bits.to_le_bytes());
        out.truncate(end);
    }
}

/// How many bytes `write_signed` takes.
#[inline(always)]
pub(crate) fn signed_bytes(value: i64) -> usize {
    (((zigzag(value) | 1).ilog2() * 9 + 73) / 64) as usize
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_number_reads_back(value: i64, shift in 0..64u32) {
            let mut bytes = Vec::new();
            super::write_signed(&mut bytes, value >> shift);
            prop_assert_eq!(super::signed_bytes(value >> shift), bytes.len());
            let mut packed = Vec::new();
            super::Packed::signed(value >> shift).append_to(&mut packed);
            prop_assert_eq!(&packed, &bytes);
            let mut rest = &bytes[..];
            prop_assert_eq!(super::read_signed(&mut rest), Some(value >> shift));
            prop_assert!(rest.is_empty());
        }
    }
}
