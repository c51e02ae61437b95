//! What a leader asks of a producer's batch. It needs no partition, so any thread can do it.

use chronik_wire::batch::{self, Batch, BatchError, Header};
use chronik_wire::produce::BadRecords;
use kafka_protocol::ResponseError;

use crate::config::TopicSettings;
use crate::ids::wall_clock_ms;

/// Of one batch. Clients take any further ones for good records that failed with the bad.
const MAX_BAD_RECORDS: usize = 10_000;

#[derive(Debug)]
pub(crate) struct Accepted {
    pub(crate) header: Header,
    /// To be stored in place of what was sent, if the topic has a codec of its own.
    pub(crate) recompressed: Option<Vec<u8>>,
}

#[derive(Debug)]
pub(crate) struct Rejection {
    pub(crate) error: ResponseError,
    pub(crate) bad_records: Option<BadRecords>,
}

impl From<ResponseError> for Rejection {
    fn from(error: ResponseError) -> Self {
        Self { error, bad_records: None }
    }
}

impl From<BatchError> for Rejection {
    fn from(error: BatchError) -> Self {
        Self::from(match error {
            BatchError::TooLarge => ResponseError::MessageTooLarge,
            BatchError::Inconsistent | BatchError::Format(_) => ResponseError::InvalidRecord,
            BatchError::Checksum | BatchError::Truncated | BatchError::Compression => ResponseError::CorruptMessage,
        })
    }
}

/// Also sets the batch's time, where the topic or a careless producer calls for that. `coded_bytes` grows by what
/// was inflated or compressed, and by the limit where inflating broke off.
pub(crate) fn validate(
    records: &mut [u8],
    settings: &TopicSettings,
    max_inflated_bytes: usize,
    coded_bytes: &mut usize,
) -> Result<Accepted, Rejection> {
    if records.len() > settings.max_batch_bytes {
        return Err(ResponseError::MessageTooLarge.into());
    }
    let batch = Batch::read(records)?;
    let (header, outcome) = (batch.header, batch.open_checked(max_inflated_bytes));
    if header.codec() != Some(Default::default()) {
        *coded_bytes += outcome.as_ref().map_or(max_inflated_bytes, |(opened, _)| opened.plain_bytes());
    }
    let (opened, checked) = outcome?;
    let producer = header.producer;
    let lacks_identity = if producer.id < 0 { header.is_transactional() } else { producer.base_sequence < 0 };
    if header.size_bytes != records.len() || header.is_control() || lacks_identity {
        return Err(ResponseError::InvalidRecord.into());
    } else if header.is_append_time() {
        return Err(ResponseError::InvalidTimestamp.into());
    } else if settings.compacts && checked.lacks_a_key {
        let keyless = (0..).zip(opened.records()).filter(|(_, record)| record.key.is_none());
        let keyless = keyless.map(|(index, _)| index).take(MAX_BAD_RECORDS).collect();
        let bad_records = Some((keyless, "a compacted topic takes no record without a key"));
        return Err(Rejection { error: ResponseError::InvalidRecord, bad_records });
    }
    let mut recompressed = settings.codec.filter(|codec| header.codec() != Some(*codec)).map(|codec| {
        // Compressing takes a few times as long as inflating.
        *coded_bytes += 3 * opened.plain_bytes();
        opened.with_codec(codec)
    });
    let stored = recompressed.as_deref_mut().unwrap_or(records);
    if stored.len() > settings.max_batch_bytes {
        return Err(ResponseError::MessageTooLarge.into());
    }
    // Retention goes by the batch's time, so records that have none count as new.
    let is_stamped_here = settings.is_append_time || checked.max_timestamp < 0;
    let max_timestamp = if is_stamped_here { wall_clock_ms() } else { checked.max_timestamp };
    if settings.is_append_time || max_timestamp != header.max_timestamp {
        batch::set_time(stored, max_timestamp, settings.is_append_time);
    }
    Ok(Accepted { header: Header::read(stored)?, recompressed })
}
