//! Variable-length integers: plain in message fields, zigzag inside records.

use bytes::BufMut;

pub(crate) fn read_unsigned(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let (&byte, rest) = bytes.split_first()?;
        *bytes = rest;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

pub(crate) fn read_signed(bytes: &mut &[u8]) -> Option<i64> {
    read_unsigned(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

pub(crate) fn write_unsigned(out: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

pub(crate) fn write_signed(out: &mut impl BufMut, value: i64) {
    write_unsigned(out, ((value << 1) ^ (value >> 63)) as u64);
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
            let mut rest = &bytes[..];
            prop_assert_eq!(super::read_signed(&mut rest), Some(value >> shift));
            prop_assert!(rest.is_empty());
        }
    }
}
