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
            let mut rest = &bytes[..];
            prop_assert_eq!(super::read_signed(&mut rest), Some(value >> shift));
            prop_assert!(rest.is_empty());
        }
    }
}
