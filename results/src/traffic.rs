//! What crossed the wire between the run's clients and the brokers.

use serde::{Deserialize, Serialize};

/// Of the window. What was not observed is `None`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Traffic {
    /// Produce requests, retries included. In `consume`, Fetch requests.
    pub requests: Option<u64>,
    pub records_per_request: Option<f64>,
    /// Of all Produce and Fetch requests, and of their responses, without TCP's and TLS's own bytes.
    pub wire_bytes_sent: Option<u64>,
    pub wire_bytes_received: Option<u64>,
    /// The size of the record batches before compression, divided by `batch_bytes`.
    pub compression_ratio: Option<f64>,
    /// The record batches that `requests` carried, as they crossed the wire.
    pub batch_bytes: Option<u64>,
}

impl Traffic {
    /// That of all `parts` together. A figure that one of them lacks is unknown.
    pub(crate) fn added(parts: &[Self]) -> Self {
        let total = |count: fn(&Self) -> Option<u64>| {
            parts.iter().try_fold(0, |total: u64, part| Some(total.saturating_add(count(part)?)))
        };
        let mean = |figure: fn(&Self) -> Option<f64>, weight: fn(&Self) -> Option<u64>| {
            let weighted = parts.iter().filter(|part| weight(part) != Some(0));
            let sum: Option<f64> = weighted.map(|part| Some(figure(part)? * weight(part)? as f64)).sum();
            Some(sum? / total(weight).filter(|total| *total > 0)? as f64)
        };
        Self {
            requests: total(|part| part.requests),
            records_per_request: mean(|part| part.records_per_request, |part| part.requests),
            wire_bytes_sent: total(|part| part.wire_bytes_sent),
            wire_bytes_received: total(|part| part.wire_bytes_received),
            compression_ratio: mean(|part| part.compression_ratio, |part| part.batch_bytes),
            batch_bytes: total(|part| part.batch_bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn means_are_weighted_and_a_figure_that_one_part_lacks_is_unknown() {
        let part = |requests, records_per_request, batch_bytes, compression_ratio, wire_bytes_sent| Traffic {
            requests: Some(requests),
            records_per_request,
            wire_bytes_sent,
            wire_bytes_received: Some(1),
            compression_ratio,
            batch_bytes: Some(batch_bytes),
        };
        let idle = part(0, None, 0, None, Some(0));
        let all = Traffic::added(&[
            part(1, Some(10.0), 30, Some(1.0), None),
            part(3, Some(2.0), 10, Some(5.0), Some(9)),
            idle,
        ]);
        assert_eq!(all, Traffic { wire_bytes_received: Some(3), ..part(4, Some(4.0), 40, Some(2.0), None) });
    }
}
