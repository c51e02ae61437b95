//! Committed offsets as records of the offsets topic, in Kafka's own layout: key version 1 and
//! value version 3, followed by the topic's id. A record without a value removes its key.

use bytes::{Buf, BufMut};

use crate::ids::{LeaderEpoch, Offset, TopicId};

const KEY_VERSION: i16 = 1;
const VALUE_VERSION: i16 = 3;

/// A topic's name and a partition's index.
pub(crate) type TopicPartition = (String, i32);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Committed {
    /// A later topic of the same name does not inherit the offset.
    pub(crate) topic: TopicId,
    pub(crate) offset: Offset,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) metadata: String,
    /// When it was committed, since 1970.
    pub(crate) at_ms: i64,
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

fn get_text(bytes: &mut &[u8]) -> Option<String> {
    let length = usize::try_from(bytes.try_get_i16().ok()?).ok()?;
    Some(str::from_utf8(bytes.split_off(..length)?).ok()?.to_owned())
}

pub(super) fn encode_key(group: &str, (topic, index): &TopicPartition) -> Vec<u8> {
    let mut out = KEY_VERSION.to_be_bytes().to_vec();
    put_text(&mut out, group);
    put_text(&mut out, topic);
    out.put_i32(*index);
    out
}

pub(super) fn decode_key(bytes: &[u8]) -> Option<(String, TopicPartition)> {
    let mut bytes = bytes.strip_prefix(&KEY_VERSION.to_be_bytes())?;
    Some((get_text(&mut bytes)?, (get_text(&mut bytes)?, bytes.try_get_i32().ok()?)))
}

pub(super) fn encode_value(committed: &Committed) -> Vec<u8> {
    let mut out = VALUE_VERSION.to_be_bytes().to_vec();
    out.put_i64(committed.offset.0);
    out.put_i32(committed.leader_epoch.0);
    put_text(&mut out, &committed.metadata);
    out.put_i64(committed.at_ms);
    out.put_u128(committed.topic.0.as_u128());
    out
}

pub(super) fn decode_value(bytes: &[u8]) -> Option<Committed> {
    let mut bytes = bytes.strip_prefix(&VALUE_VERSION.to_be_bytes())?;
    let (offset, leader_epoch) = (Offset(bytes.try_get_i64().ok()?), LeaderEpoch(bytes.try_get_i32().ok()?));
    let (metadata, at_ms) = (get_text(&mut bytes)?, bytes.try_get_i64().ok()?);
    Some(Committed {
        topic: TopicId(uuid::Uuid::from_u128(bytes.try_get_u128().ok()?)),
        offset,
        leader_epoch,
        metadata,
        at_ms,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), ..Default::default() })]

        #[test]
        fn a_commit_reads_back(group: String, place: TopicPartition, offset: i64, epoch: i32, metadata: String) {
            let committed = Committed { topic: TopicId(uuid::Uuid::from_u128(offset as u128)), offset: Offset(offset), leader_epoch: LeaderEpoch(epoch), metadata, at_ms: !offset };
            prop_assert_eq!(decode_key(&encode_key(&group, &place)), Some((group, place)));
            prop_assert_eq!(decode_value(&encode_value(&committed)), Some(committed));
        }
    }
}
