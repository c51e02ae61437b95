//! Decoding that a false length cannot turn into a huge allocation.
//!
//! `kafka-protocol` reserves room for an array from the count in the message before it reads an
//! item, so a few bytes could abort the process. A trial pass therefore reads the message through
//! a buffer that never reports a count above the bytes that are left. Values do not steer the
//! decoder, only lengths do, so if the trial succeeds then every length in the message is true.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::{Decodable, buf::ByteBuf};

use crate::{Malformed, varint};

/// Decodes a message from the front of `bytes`.
pub fn decode<M: Decodable>(bytes: &mut Bytes, version: i16) -> Result<M, Malformed> {
    let mut dry_run = DryRun { bytes: bytes.clone(), inside_varint: false };
    M::decode(&mut dry_run, version).map_err(Malformed::because)?;
    M::decode(bytes, version).map_err(Malformed::because)
}

struct DryRun {
    bytes: Bytes,
    inside_varint: bool,
}

impl Buf for DryRun {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    /// Classic lengths come through here. One more than what is left is sure to fail.
    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let value = self.bytes.try_get_i32()?;
        Ok(value.min(i32::try_from(self.bytes.len() + 1).unwrap_or(i32::MAX)))
    }

    /// Compact lengths come through here, a byte at a time.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        if !self.inside_varint && self.bytes.first().is_some_and(|first| *first >= 0x80) {
            let available = self.bytes.len();
            let claimed = varint::read_unsigned(&mut &self.bytes[..]).unwrap_or(u64::MAX);
            if claimed > available as u64 {
                return Err(TryGetError { requested: claimed as usize, available });
            }
        }
        let byte = self.bytes.try_get_u8()?;
        self.inside_varint = byte >= 0x80;
        Ok(byte)
    }

    fn try_get_i8(&mut self) -> Result<i8, TryGetError> {
        self.bytes.try_get_i8()
    }
}

impl ByteBuf for DryRun {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::create_topics_request::CreatableTopic;
    use kafka_protocol::messages::{CreateTopicsRequest, FetchRequest, MetadataRequest, TopicName};
    use kafka_protocol::protocol::Encodable;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_claim_of_two_billion_items_is_refused() {
        let classic = [0x7f, 0xff, 0xff, 0xff, 0, 0];
        assert!(decode::<CreateTopicsRequest>(&mut Bytes::copy_from_slice(&classic), 4).is_err());
        let compact = [0xff, 0xff, 0xff, 0xff, 0x07, 0, 0];
        assert!(decode::<CreateTopicsRequest>(&mut Bytes::copy_from_slice(&compact), 7).is_err());
    }

    #[test]
    fn large_values_that_are_not_lengths_survive() {
        let topic = CreatableTopic::default().with_name(TopicName("t".repeat(200).into())).with_num_partitions(100_000);
        let request = CreateTopicsRequest::default().with_topics(vec![topic; 300]).with_timeout_ms(i32::MAX);
        for version in [4, 7] {
            let mut bytes = Vec::new();
            request.encode(&mut bytes, version).unwrap();
            assert_eq!(decode::<CreateTopicsRequest>(&mut bytes.into(), version).unwrap(), request);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), cases: 2000, ..Default::default() })]

        #[test]
        fn noise_never_yields_more_items_than_bytes(noise: Vec<u8>, version in 4..13i16) {
            if let Ok(request) = decode::<MetadataRequest>(&mut noise.clone().into(), version) {
                prop_assert!(request.topics.map_or(0, |topics| topics.capacity()) <= noise.len());
            }
            if let Ok(request) = decode::<FetchRequest>(&mut noise.clone().into(), version) {
                prop_assert!(request.topics.capacity() <= noise.len());
            }
        }
    }
}
