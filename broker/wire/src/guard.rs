//! Decoding that a false length cannot turn into a huge allocation.
//!
//! `kafka-protocol` reserves room for an array from the count in the message before it reads an
//! item, so a few bytes could abort the process. A trial pass therefore reads the message through
//! a buffer that never reports a count above the bytes that are left. Values do not steer the
//! decoder, only lengths do, so if the trial succeeds then every length in the message is true.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use crate::{Malformed, varint};

/// Decodes a message from the front of `bytes`.
pub fn decode<M: Decodable>(bytes: &mut Bytes, version: i16) -> Result<M, Malformed> {
    decode_within(bytes, version, usize::MAX)
}

/// Likewise, unless it has more than `max_fields` numbers and lengths, or a field of more than that many bytes.
/// An item of one byte can take a hundred in memory, so a message's size alone does not bound what it costs.
pub fn decode_within<M: Decodable>(bytes: &mut Bytes, version: i16, max_fields: usize) -> Result<M, Malformed> {
    let mut dry_run =
        DryRun { bytes: bytes.clone(), inside_varint: false, max_fields, fields: 0, has_long_field: false };
    let outcome = M::decode(&mut dry_run, version).map(drop);
    if dry_run.fields > max_fields || dry_run.has_long_field {
        return Err(Malformed(format!("it is over the limit of {max_fields} fields, or of as many bytes in one")));
    }
    outcome.map_err(Malformed::because)?;
    M::decode(bytes, version).map_err(Malformed::because)
}

struct DryRun {
    bytes: Bytes,
    inside_varint: bool,
    max_fields: usize,
    fields: usize,
    has_long_field: bool,
}

impl DryRun {
    fn count_field(&mut self) {
        self.fields += 1;
        if self.fields > self.max_fields {
            self.bytes.clear();
        }
    }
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
        self.count_field();
    }

    /// Classic lengths come through here. One more than what is left, or than the limit, is sure to fail.
    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let value = self.bytes.try_get_i32()?;
        self.count_field();
        Ok(value.min(i32::try_from(self.bytes.len().min(self.max_fields) + 1).unwrap_or(i32::MAX)))
    }

    /// Compact lengths come through here, a byte at a time.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        if !self.inside_varint && self.bytes.first().is_some_and(|first| *first >= 0x80) {
            let available = self.bytes.len();
            let claimed = varint::read_unsigned(&mut &self.bytes[..]).unwrap_or(u64::MAX);
            if claimed > available.min(self.max_fields) as u64 {
                self.has_long_field = claimed <= available as u64;
                return Err(TryGetError { requested: claimed as usize, available });
            }
        }
        let byte = self.bytes.try_get_u8()?;
        self.count_field();
        self.inside_varint = byte >= 0x80;
        Ok(byte)
    }

    fn try_get_i8(&mut self) -> Result<i8, TryGetError> {
        self.bytes.try_get_i8().inspect(|_| self.count_field())
    }
}

impl ByteBuf for DryRun {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        if size > self.bytes.len() {
            return Err(NotEnoughBytesError);
        }
        self.has_long_field |= size > self.max_fields;
        if self.has_long_field { Err(NotEnoughBytesError) } else { Ok(self.get_bytes(size)) }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::create_topics_request::CreatableTopic;
    use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
    use kafka_protocol::messages::{CreateTopicsRequest, FetchRequest, JoinGroupRequest, MetadataRequest, TopicName};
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

    #[test]
    fn a_message_over_the_limit_of_fields_is_refused_in_either_encoding() {
        let topics = |count| CreateTopicsRequest::default().with_topics(vec![CreatableTopic::default(); count]);
        let join = |bytes| {
            let protocol = JoinGroupRequestProtocol::default().with_metadata(vec![0; bytes].into());
            JoinGroupRequest::default().with_protocols(vec![protocol])
        };
        fn passes<M: Encodable + Decodable>(message: M, version: i16) -> bool {
            let mut bytes = Vec::new();
            message.encode(&mut bytes, version).unwrap();
            decode_within::<M>(&mut bytes.into(), version, 1000).inspect_err(|e| assert!(e.0.contains("limit"))).is_ok()
        }
        for version in [4, 7] {
            assert_eq!([100, 300, 2000].map(|count| passes(topics(count), version)), [true, false, false]);
            assert_eq!([900, 1100].map(|bytes| passes(join(bytes), version)), [true, false]);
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
