//! Kafka's four compression codecs. What is inflated is bounded, whatever the input claims.

use std::cell::RefCell;
use std::io::{Cursor, Read, Write};

use bytes::Buf;

use crate::batch::BatchError;

/// Java's clients frame snappy blocks after this signature and two version numbers. librdkafka sends
/// one bare block.
const SNAPPY_SIGNATURE: &[u8] = b"\x82SNAPPY\0";
const SNAPPY_HEADER_BYTES: usize = 16;
/// Three bytes of a block stand for at most 64.
const SNAPPY_MOST_GROWTH: usize = 22;

/// In the order of their numbers in a batch's attributes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// Appends to `out`, at the level that Kafka's clients use by default.
    pub fn compress(self, bytes: &[u8], out: &mut Vec<u8>) {
        let written = match self {
            Self::None => out.write_all(bytes),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
                encoder.write_all(bytes).and_then(|()| encoder.try_finish())
            }
            Self::Snappy => {
                snap::raw::Encoder::new().compress_vec(bytes).map(|block| out.extend(block)).map_err(Into::into)
            }
            Self::Lz4 => {
                let frame = lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, out);
                encoder.write_all(bytes).and_then(|()| Ok(encoder.try_finish()?))
            }
            Self::Zstd => compress_zstd(bytes, out),
        };
        written.expect("memory takes any write, and a batch is under 4 GiB");
    }

    pub fn inflate(self, bytes: &[u8], max_bytes: usize) -> Result<Vec<u8>, BatchError> {
        let drain = |reader: &mut dyn Read| {
            let mut out = Vec::with_capacity(bytes.len().saturating_mul(4).min(max_bytes));
            reader
                .take((max_bytes as u64).saturating_add(1))
                .read_to_end(&mut out)
                .map_err(|_| BatchError::Compression)?;
            if out.len() > max_bytes { Err(BatchError::TooLarge) } else { Ok(out) }
        };
        match self {
            Self::None => drain(&mut { bytes }),
            Self::Gzip => drain(&mut flate2::bufread::MultiGzDecoder::new(bytes)),
            Self::Snappy => inflate_snappy(bytes, max_bytes),
            Self::Lz4 => drain(&mut lz4_flex::frame::FrameDecoder::new(bytes)),
            Self::Zstd => drain(&mut zstd::Decoder::with_buffer(bytes).map_err(|_| BatchError::Compression)?),
        }
    }
}

fn compress_zstd(bytes: &[u8], out: &mut Vec<u8>) -> std::io::Result<()> {
    thread_local! {
        /// Making one allocates and clears its tables, which for a small batch is most of the work.
        static COMPRESSOR: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
    }
    out.reserve(zstd::zstd_safe::compress_bound(bytes.len()));
    let mut rest = Cursor::new(out);
    rest.set_position(rest.get_ref().len() as u64);
    COMPRESSOR.with_borrow_mut(|compressor| compressor.compress_to_buffer(bytes, &mut rest).map(drop))
}

fn inflate_snappy(bytes: &[u8], max_bytes: usize) -> Result<Vec<u8>, BatchError> {
    let mut out = Vec::new();
    let mut add = |block: &[u8]| {
        let (start, length) = (out.len(), snap::raw::decompress_len(block).map_err(|_| BatchError::Compression)?);
        if length > block.len().saturating_mul(SNAPPY_MOST_GROWTH) {
            return Err(BatchError::Compression);
        } else if length > max_bytes - start {
            return Err(BatchError::TooLarge);
        }
        out.resize(start + length, 0);
        snap::raw::Decoder::new().decompress(block, &mut out[start..]).map(drop).map_err(|_| BatchError::Compression)
    };
    match bytes.get(SNAPPY_HEADER_BYTES..).filter(|_| bytes.starts_with(SNAPPY_SIGNATURE)) {
        None => add(bytes)?,
        Some(mut blocks) => {
            while !blocks.is_empty() {
                let block = blocks.try_get_u32().ok().and_then(|length| blocks.split_off(..length as usize));
                add(block.ok_or(BatchError::Compression)?)?;
            }
        }
    }
    Ok(out)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn compressed(codec: Codec, bytes: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        codec.compress(bytes, &mut out);
        out
    }

    #[test]
    fn snappy_in_javas_framing_is_read() {
        let mut framed = [SNAPPY_SIGNATURE, &[0, 0, 0, 1, 0, 0, 0, 1]].concat();
        for block in [&b"one "[..], b"two"].map(|text| compressed(Codec::Snappy, text)) {
            framed.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
        }
        assert_eq!(Codec::Snappy.inflate(&framed, 7).as_deref(), Ok(&b"one two"[..]));
        assert_eq!(Codec::Snappy.inflate(&framed, 6), Err(BatchError::TooLarge));
    }

    #[test]
    fn a_snappy_block_cannot_claim_more_than_it_could_hold() {
        assert_eq!(Codec::Snappy.inflate(&[0xff, 0xff, 0xff, 0xff, 0x07, 0], usize::MAX), Err(BatchError::Compression));
        assert_eq!(Codec::Snappy.inflate(&compressed(Codec::Snappy, &[0; 1 << 20]), 1 << 20), Ok(vec![0; 1 << 20]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn every_codec_gives_the_bytes_back_and_never_passes_the_limit(
            bytes in prop::collection::vec(0..4u8, 1..3000),
            (at, flip) in any::<(usize, u8)>(),
        ) {
            for codec in Codec::ALL {
                let mut packed = compressed(codec, &bytes);
                prop_assert_eq!(codec.inflate(&packed, bytes.len()), Ok(bytes.clone()));
                prop_assert_eq!(codec.inflate(&packed, bytes.len() - 1), Err(BatchError::TooLarge));
                let at = at % packed.len();
                packed[at] ^= flip;
                prop_assert!(codec.inflate(&packed, bytes.len()).unwrap_or_default().len() <= bytes.len());
            }
        }
    }
}
