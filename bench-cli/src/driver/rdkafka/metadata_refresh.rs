//! Asks for new leaders during an outage. Left to itself, librdkafka asks once a second at best, and that
//! wait would be reported as the broker's.

use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::client::Client;

const PERIOD_NS: u64 = 50_000_000;
/// A large topic's metadata is large, and is asked for less often.
const PERIOD_PER_PARTITION_NS: u64 = 20_000;
/// How long after a connection broke a consumer keeps asking.
const ALERT_NS: u64 = 15_000_000_000;

pub(super) struct MetadataRefresh {
    period_ns: u64,
    next_ns: u64,
    alert_until_ns: u64,
}

impl MetadataRefresh {
    pub(super) fn new(partitions: usize) -> Self {
        Self::every(PERIOD_NS, partitions)
    }

    /// `period_ns` can only shorten the usual period.
    pub(super) fn every(period_ns: u64, partitions: usize) -> Self {
        let period_ns = period_ns.min(PERIOD_NS) + PERIOD_PER_PARTITION_NS * partitions as u64;
        Self { period_ns, next_ns: 0, alert_until_ns: 0 }
    }

    pub(super) fn alert(&mut self, now_ns: u64) {
        self.alert_until_ns = now_ns + ALERT_NS;
    }

    /// Call often. It asks once a period, while it is alert or `is_stuck`, and does not wait for the answer.
    pub(super) fn look<C: ClientContext>(
        &mut self,
        client: &Client<C>,
        topic: &str,
        now_ns: u64,
        is_stuck: impl FnOnce() -> bool,
    ) {
        if now_ns >= self.next_ns {
            self.next_ns = now_ns + self.period_ns;
            if now_ns < self.alert_until_ns || is_stuck() {
                let _ = client.fetch_metadata(Some(topic), Duration::ZERO);
            }
        }
    }
}
