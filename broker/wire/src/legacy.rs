//! Message formats 0 and 1, which producers from before Kafka 0.11 send. They are converted on arrival.

use bytes::Buf;

use crate::batch::{BatchError, Builder, Producer};
use crate::codec::Codec;

const MAGIC_AT: usize = 16;
const CODEC_BITS: u8 = 0b111;
const NO_TIMESTAMP: i64 = -1;
const LZ4_FLAGS_AT: usize = 4;
const LZ4_HAS_SIZE: u8 = 0b1000;

struct Message<'a> {
    magic: u8,
    codec: Codec,
    timestamp: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

pub fn is_legacy(records: &[u8]) -> bool {
    records.get(MAGIC_AT).is_some_and(|magic| *magic < 2)
}

fn field<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match bytes.try_get_i32().ok()? {
        -1 => Some(None),
        length => bytes.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

fn read_message<'a>(set: &mut &'a [u8]) -> Result<Message<'a>, BatchError> {
    let mut body = set.try_get_i64().ok().and_then(|_offset| field(set)?).ok_or(BatchError::Truncated)?;
    if body.try_get_u32().ok() != Some(crc_fast::crc32_iso_hdlc(body)) {
        return Err(BatchError::Checksum);
    }
    let mut read = || {
        let magic = body.try_get_u8().ok().filter(|magic| *magic < 2)?;
        let codec = *Codec::ALL
            .get(usize::from(body.try_get_u8().ok()? & CODEC_BITS))
            .filter(|codec| **codec != Codec::Zstd)?;
        let timestamp = if magic == 0 { NO_TIMESTAMP } else { body.try_get_i64().ok()? };
        Some(Message { magic, codec, timestamp, key: field(&mut body)?, value: field(&mut body)? })
            .filter(|_| body.is_empty())
    };
    read().ok_or(BatchError::Inconsistent)
}

/// Format 0 took its LZ4 frame's header checksum over the wrong bytes.
fn with_lz4_header_mended(frame: &[u8]) -> Option<Vec<u8>> {
    let end = LZ4_FLAGS_AT + if frame.get(LZ4_FLAGS_AT)? & LZ4_HAS_SIZE == 0 { 2 } else { 10 };
    let (checksum, mut frame) = (twox_hash::XxHash32::oneshot(0, frame.get(LZ4_FLAGS_AT..end)?), frame.to_vec());
    *frame.get_mut(end)? = (checksum >> 8) as u8;
    Some(frame)
}

/// One batch of format 2 with the same records, compressed as they were.
pub fn convert(mut set: &[u8], max_inflated_bytes: usize) -> Result<Vec<u8>, BatchError> {
    let (mut builder, mut room_bytes, mut count) =
        (Builder::compressed(read_message(&mut { set })?.codec), max_inflated_bytes, 0);
    while !set.is_empty() {
        let outer = read_message(&mut set)?;
        let mut push = |message: &Message<'_>| {
            builder.push(message.timestamp, message.key, message.value);
            count += 1;
        };
        if outer.codec == Codec::None {
            push(&outer);
            continue;
        }
        let packed = outer.value.ok_or(BatchError::Inconsistent)?;
        let mended = (outer.magic == 0 && outer.codec == Codec::Lz4).then(|| with_lz4_header_mended(packed)).flatten();
        let inflated = outer.codec.inflate(mended.as_deref().unwrap_or(packed), room_bytes)?;
        room_bytes -= inflated.len();
        let mut inner = &inflated[..];
        while !inner.is_empty() {
            push(
                &Some(read_message(&mut inner)?)
                    .filter(|inner| inner.codec == Codec::None)
                    .ok_or(BatchError::Inconsistent)?,
            );
        }
    }
    if count == 0 { Err(BatchError::Inconsistent) } else { Ok(builder.finish(Producer::NONE)) }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::batch::Batch;

    fn message(magic: u8, codec: Codec, key: Option<&[u8]>, value: Option<&[u8]>) -> Vec<u8> {
        let mut body = vec![magic, codec as u8];
        body.extend(77i64.to_be_bytes().into_iter().filter(|_| magic == 1));
        for field in [key, value] {
            body.put_i32(field.map_or(-1, |bytes| bytes.len() as i32));
            body.extend(field.unwrap_or_default());
        }
        [&[0; 8][..], &(body.len() as u32 + 4).to_be_bytes(), &crc_fast::crc32_iso_hdlc(&body).to_be_bytes(), &body]
            .concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn old_messages_become_the_same_records_and_damage_is_noticed(
            records in prop::collection::vec(any::<(Option<Vec<u8>>, Option<Vec<u8>>)>(), 1..6),
            (magic, codec, at) in (0..2u8, 0..4usize, any::<usize>()),
        ) {
            let codec = Codec::ALL[codec];
            let mut set: Vec<_> = records.iter().flat_map(|(key, value)| message(magic, Codec::None, key.as_deref(), value.as_deref())).collect();
            if codec != Codec::None {
                let mut packed = Vec::new();
                codec.compress(&set, &mut packed);
                packed[6] ^= u8::from(magic == 0 && codec == Codec::Lz4);
                set = message(magic, codec, None, Some(&packed));
                prop_assert_eq!(convert(&set, 10), Err(BatchError::TooLarge));
            }
            let converted = convert(&set, 1 << 20).unwrap();
            let batch = Batch::read(&converted).unwrap();
            prop_assert!(is_legacy(&set) && batch.check(1 << 20).is_ok() && batch.header.codec() == Some(codec));
            let opened = batch.open(1 << 20).unwrap();
            let found = opened.records().map(|record| (record.key, record.value, record.timestamp));
            prop_assert!(found.eq(records.iter().map(|(key, value)| (key.as_deref(), value.as_deref(), [-1, 77][magic as usize]))));
            set[12 + at % 10] ^= 1;
            prop_assert!(convert(&set, 1 << 20).is_err());
        }
    }
}
