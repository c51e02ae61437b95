//! Produce requests and responses, versions 0 to 11.
//!
//! Written by hand because `kafka-protocol` starts at version 3, and because it hands out records
//! as immutable bytes, where the broker patches offsets in place.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, BytesMut};

use crate::frame::{self, Header};
use crate::{Malformed, varint};

const FIRST_FLEXIBLE_VERSION: i16 = 9;
/// Topics and partitions in one request. Each takes more memory than it has bytes.
const MAX_ITEMS: usize = 1 << 18;

#[derive(Debug, PartialEq, Eq)]
pub struct Request {
    pub is_transactional: bool,
    pub acks: i16,
    pub timeout_ms: i32,
    pub topics: Vec<Topic<BytesMut>>,
}

/// One topic's part of a request or a response: something for each partition index.
#[derive(Debug, PartialEq, Eq)]
pub struct Topic<T> {
    pub name: String,
    pub partitions: Vec<(i32, T)>,
}

/// What became of one partition's records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outcome {
    pub error_code: i16,
    pub base_offset: i64,
    /// -1 unless the broker stamped the records.
    pub log_append_time_ms: i64,
    pub log_start_offset: i64,
}

/// What a response says besides each partition's outcome.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Details {
    pub throttle_time_ms: i32,
    /// By the place of the topic in the response, and of the partition in the topic.
    pub bad_records: BTreeMap<(usize, usize), BadRecords>,
}

/// Which records of a batch had it refused, and why. Clients tell those from the others in the batch.
pub type BadRecords = (Vec<i32>, &'static str);

struct Reader {
    body: BytesMut,
    items: usize,
    is_flexible: bool,
}

impl Reader {
    /// A length or count; `None` is null.
    fn length(&mut self, is_short: bool) -> Result<Option<usize>, Malformed> {
        Ok(match (self.is_flexible, is_short) {
            (true, _) => frame::read_varint(&mut self.body)?.checked_sub(1),
            (false, true) => usize::try_from(self.body.try_get_i16()?).ok(),
            (false, false) => usize::try_from(self.body.try_get_i32()?).ok(),
        })
    }

    fn bytes(&mut self, is_short: bool) -> Result<Option<BytesMut>, Malformed> {
        self.length(is_short)?.map(|length| frame::split(&mut self.body, length)).transpose()
    }

    fn array<T>(&mut self, item: impl Fn(&mut Self) -> Result<T, Malformed>) -> Result<Vec<T>, Malformed> {
        let (mut items, count) = (Vec::new(), self.length(false)?.unwrap_or(0));
        self.items = self.items.saturating_add(count);
        if self.items > MAX_ITEMS {
            return Err(Malformed(format!("it is over the limit of {MAX_ITEMS} topics and partitions")));
        }
        for _ in 0..count {
            items.push(item(self)?);
            if self.is_flexible {
                frame::skip_tagged_fields(&mut self.body)?;
            }
        }
        Ok(items)
    }
}

impl Request {
    pub fn read(body: BytesMut, version: i16) -> Result<Self, Malformed> {
        Ok(Self::read_with_transactional_id(body, version)?.0)
    }

    pub fn read_with_transactional_id(body: BytesMut, version: i16) -> Result<(Self, Option<String>), Malformed> {
        let mut reader = Reader { body, items: 0, is_flexible: version >= FIRST_FLEXIBLE_VERSION };
        let id = if version >= 3 { reader.bytes(true)? } else { None };
        let id = id.map(|id| String::from_utf8(id.into())).transpose().map_err(Malformed::because)?;
        let request = Self {
            is_transactional: id.is_some(),
            acks: reader.body.try_get_i16()?,
            timeout_ms: reader.body.try_get_i32()?,
            topics: reader.array(|reader| {
                let name = reader.bytes(true)?.unwrap_or_default();
                Ok(Topic {
                    name: str::from_utf8(&name).map_err(Malformed::because)?.to_owned(),
                    partitions: reader
                        .array(|reader| Ok((reader.body.try_get_i32()?, reader.bytes(false)?.unwrap_or_default())))?,
                })
            })?,
        };
        Ok((request, id))
    }
}

/// Appends the frame that answers a produce request.
pub fn respond(out: &mut Vec<u8>, header: Header, topics: &[Topic<Outcome>]) {
    respond_with(out, header, topics, &Details::default());
}

/// Likewise, with a throttle time and the records that were at fault.
pub fn respond_with(out: &mut Vec<u8>, header: Header, topics: &[Topic<Outcome>], details: &Details) {
    let version = header.version;
    let is_flexible = version >= FIRST_FLEXIBLE_VERSION;
    let put_count = |out: &mut Vec<u8>, count: usize| match is_flexible {
        true => varint::write_unsigned(out, count as u64 + 1),
        false => out.put_i32(count as i32),
    };
    let put_no_tags = |out: &mut Vec<u8>| out.put_bytes(0, usize::from(is_flexible));
    let put_text = |out: &mut Vec<u8>, text: Option<&str>| {
        match is_flexible {
            true => varint::write_unsigned(out, text.map_or(0, |text| text.len() as u64 + 1)),
            false => out.put_i16(text.map_or(-1, |text| text.len() as i16)),
        }
        out.put_slice(text.unwrap_or_default().as_bytes());
    };
    frame::write(out, |out| {
        out.put_i32(header.correlation_id);
        put_no_tags(out);
        put_count(out, topics.len());
        for (topic_place, topic) in topics.iter().enumerate() {
            put_text(out, Some(&topic.name));
            put_count(out, topic.partitions.len());
            for (place, (index, outcome)) in topic.partitions.iter().enumerate() {
                out.put_i32(*index);
                out.put_i16(outcome.error_code);
                out.put_i64(outcome.base_offset);
                if version >= 2 {
                    out.put_i64(outcome.log_append_time_ms);
                }
                if version >= 5 {
                    out.put_i64(outcome.log_start_offset);
                }
                if version >= 8 {
                    let bad = details.bad_records.get(&(topic_place, place));
                    let (records, why) = (bad.map_or(&[][..], |(records, _)| records), bad.map(|(_, why)| *why));
                    put_count(out, records.len());
                    for record in records {
                        out.put_i32(*record);
                        put_text(out, why);
                        put_no_tags(out);
                    }
                    put_text(out, why);
                }
                put_no_tags(out);
            }
            put_no_tags(out);
        }
        if version >= 1 {
            out.put_i32(details.throttle_time_ms);
        }
        put_no_tags(out);
    });
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse, ResponseHeader, TopicName};
    use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn requests_agree_with_the_library_and_a_cut_one_is_refused(
            version in 3..=11i16,
            topics in vec(("[a-z]{1,200}", vec((any::<i32>(), vec(any::<u8>(), 0..200)), 0..4)), 0..4),
        ) {
            let data = topics.iter().map(|(name, partitions)| {
                let partitions = partitions.iter().map(|(index, records)| {
                    PartitionProduceData::default().with_index(*index).with_records(Some(records.clone().into()))
                });
                TopicProduceData::default().with_name(TopicName(name.clone().into())).with_partition_data(partitions.collect())
            });
            let mut body = BytesMut::new();
            let sent = ProduceRequest::default().with_acks(-1).with_timeout_ms(77).with_topic_data(data.collect());
            sent.encode(&mut body, version).unwrap();

            let topics = topics.into_iter().map(|(name, partitions)| Topic {
                name,
                partitions: partitions.into_iter().map(|(index, records)| (index, records[..].into())).collect(),
            });
            let expected = Request { is_transactional: false, acks: -1, timeout_ms: 77, topics: topics.collect() };
            prop_assert_eq!(Request::read(body.clone(), version).unwrap(), expected);
            body.truncate(body.len() - 2);
            prop_assert!(Request::read(body, version).is_err());
        }

        #[test]
        fn responses_agree_with_the_library(version in 3..=11i16, name in "[a-z]{1,200}", base_offset: i64) {
            let outcome = Outcome { error_code: 6, base_offset, log_append_time_ms: -1, log_start_offset: 3 };
            let mut out = Vec::new();
            let header = Header { api: ApiKey::Produce, version, correlation_id: 9 };
            let details = Details { throttle_time_ms: 8, bad_records: [((0, 0), (vec![3, 5], "why"))].into() };
            let topics = [Topic { name: name.clone(), partitions: vec![(1, outcome), (2, outcome)] }];
            respond_with(&mut out, header, &topics, &details);

            let mut bytes = Bytes::from(out).split_off(4);
            let header = ResponseHeader::decode(&mut bytes, ProduceResponse::header_version(version)).unwrap();
            let response = ProduceResponse::decode(&mut bytes, version).unwrap();
            let partition = &response.responses[0].partition_responses[1];
            let bad = response.responses[0].partition_responses[0].record_errors.iter().map(|error| error.batch_index);
            prop_assert_eq!(bad.collect::<Vec<_>>(), if version >= 8 { vec![3, 5] } else { vec![] });
            prop_assert!(bytes.is_empty() && response.throttle_time_ms == 8 && partition.record_errors.is_empty());
            prop_assert_eq!(response.responses[0].name.as_str(), name);
            prop_assert_eq!((header.correlation_id, partition.index), (9, 2));
            prop_assert_eq!((partition.error_code, partition.base_offset), (6, base_offset));
        }
    }
}
