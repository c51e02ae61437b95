//! A bounded sample of messages. Each range of latencies has its own, so that the rare slow ones are all kept.

use chronik_results::SlowMessage;

use super::phases::bucket;

/// Four ranges to each doubling of the latency.
const BUCKETS_IN_A_RANGE: usize = 16;
const MOST_IN_A_RANGE: usize = 64;

/// Keeps one message for each `stride` of them, and doubles that whenever it is full.
#[derive(Debug, Default)]
struct Range {
    messages: Vec<SlowMessage>,
    stride: u64,
    /// Since the last one that was kept.
    passed: u64,
}

#[derive(Debug, Default)]
pub(super) struct Sample(Vec<Range>);

impl Sample {
    #[inline]
    pub(super) fn offer(&mut self, latency_us: u64, count: u64, message: impl FnOnce() -> SlowMessage) {
        let index = bucket(latency_us) / BUCKETS_IN_A_RANGE;
        if index >= self.0.len() {
            self.0.resize_with(index + 1, Range::default);
        }
        let range = &mut self.0[index];
        range.passed += count;
        if range.passed >= range.stride {
            range.keep(message());
        }
    }

    pub(super) fn into_messages(self) -> impl Iterator<Item = SlowMessage> {
        self.0.into_iter().flat_map(|mut range| {
            if let Some(last) = range.messages.last_mut() {
                last.weight += range.passed as f64;
            }
            range.messages
        })
    }
}

impl Range {
    #[cold]
    fn keep(&mut self, mut message: SlowMessage) {
        message.weight = std::mem::take(&mut self.passed) as f64;
        self.messages.push(message);
        if self.messages.len() < MOST_IN_A_RANGE {
            return;
        }
        let pairs = self.messages.as_chunks::<2>().0.iter().map(|[first, second]| {
            let mut kept = if first.weight > second.weight { *first } else { *second };
            kept.weight = first.weight + second.weight;
            kept
        });
        self.messages = pairs.collect();
        self.stride = (self.messages.iter().map(|kept| kept.weight).sum::<f64>() / self.messages.len() as f64) as u64;
    }
}
