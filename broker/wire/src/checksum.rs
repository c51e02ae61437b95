//! Joining the CRC-32C of two byte strings into that of both, without reading either again.
//!
//! The CRC crates do this by squaring matrices, which for one batch takes longer than reading its bytes would.

/// Bit-reversed, like the checksums themselves: the highest bit is the coefficient of x⁰.
const POLYNOMIAL: u32 = 0x82f6_3b78;

/// Modulo the polynomial.
const fn multiply(mut left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    while left != 0 {
        product ^= right & (left >> 31).wrapping_neg();
        left <<= 1;
        right = (right >> 1) ^ (POLYNOMIAL & (right & 1).wrapping_neg());
    }
    product
}

/// Entry `n` is what 2ⁿ bytes that follow multiply a checksum by.
const SHIFTS: [u32; usize::BITS as usize] = {
    let mut shifts = [1 << (31 - 8); usize::BITS as usize];
    let mut index = 1;
    while index < shifts.len() {
        shifts[index] = multiply(shifts[index - 1], shifts[index - 1]);
        index += 1;
    }
    shifts
};

pub(crate) fn join(first: u32, second: u32, second_bytes: usize) -> u32 {
    let shifts = SHIFTS.iter().enumerate().filter(|(bit, _)| second_bytes >> bit & 1 == 1);
    shifts.fold(first, |checksum, (_, shift)| multiply(checksum, *shift)) ^ second
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use crate::crc32c;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn joined_checksums_are_the_checksum_of_the_whole(first: Vec<u8>, piece: Vec<u8>, repeats in 0..20_000usize) {
            let second = piece.repeat(repeats);
            let joined = super::join(crc32c(&first), crc32c(&second), second.len());
            prop_assert_eq!(joined, crc32c(&[first, second].concat()));
        }
    }
}
