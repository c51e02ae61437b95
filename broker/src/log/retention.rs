//! Which segments have outlived a topic's retention settings.

use super::Summary;
use crate::config::TopicSettings;
use crate::ids::Offset;

/// The offset below which whole segments may go. As in Kafka, a log stays at or above its size
/// limit, and a segment is as old as its newest record.
pub(crate) fn expired_below(
    segments: impl Iterator<Item = Summary> + Clone,
    settings: &TopicSettings,
    now_ms: i64,
) -> Option<Offset> {
    let mut size_bytes: u64 = segments.clone().map(|segment| segment.size_bytes).sum();
    let expired = segments.take_while(|segment| {
        size_bytes -= segment.size_bytes;
        let age_ms = u128::try_from(now_ms.saturating_sub(segment.max_timestamp)).unwrap_or(0);
        let is_old = segment.max_timestamp >= 0 && settings.retention.is_some_and(|kept| age_ms > kept.as_millis());
        is_old || settings.retention_bytes.is_some_and(|limit| size_bytes >= limit)
    });
    expired.last().map(|segment| segment.end)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn segments_go_oldest_first_by_size_or_age() {
        let segments = (0..4).map(|n| Summary {
            base: Offset(n * 10),
            end: Offset(n * 10 + 10),
            size_bytes: 100,
            max_timestamp: n * 1000,
            indexed_position: 0,
        });
        let defaults = crate::config::tests::config(&[]).unwrap().topic_defaults;
        for (retention_bytes, age_ms, expected) in [
            (None, None, None),
            (Some(301), None, None),
            (Some(200), None, Some(20)),
            (None, Some(3500), Some(10)),
            (Some(300), Some(1500), Some(30)),
            (None, Some(0), Some(40)),
        ] {
            let settings = TopicSettings { retention_bytes, retention: age_ms.map(Duration::from_millis), ..defaults };
            assert_eq!(expired_below(segments.clone(), &settings, 4000), expected.map(Offset));
        }
    }
}
