//! Finds the request that a delivery report is about. librdkafka sends one batch in each request, and reports on a
//! broker's batches in the order of its answers.

use std::collections::{BTreeMap, VecDeque};

use crate::load::RequestTimes;

/// By broker, the requests that have had no report yet.
#[derive(Debug, Default)]
pub(super) struct Answered(BTreeMap<i32, VecDeque<RequestTimes>>);

impl Answered {
    pub(super) fn add(&mut self, broker: i32, times: RequestTimes) {
        self.0.entry(broker).or_default().push_back(times);
    }

    /// For a batch whose last message was handed over at `sent_ns`. If none fits, its wait counts as the broker's.
    pub(super) fn take(&mut self, broker: i32, sent_ns: u64) -> RequestTimes {
        let waiting = self.0.entry(broker).or_default();
        let found = std::iter::from_fn(|| waiting.pop_front()).find(|times| times.written_ns >= sent_ns);
        found.unwrap_or(RequestTimes { written_ns: sent_ns, turn_ns: sent_ns, answered_ns: sent_ns })
    }

    /// Call it once all reports that existed at `time_ns` have been read. A request that failed or is sent again
    /// gets no such report, and one is made before the broker's next answer is looked at.
    pub(super) fn forget_before(&mut self, time_ns: u64) {
        for waiting in self.0.values_mut() {
            while waiting.get(1).is_some_and(|next| next.answered_ns < time_ns) {
                waiting.pop_front();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_without_a_report_does_not_shift_the_later_ones() {
        let mut answered = Answered::default();
        for written_ns in [10, 20, 30, 40] {
            answered.add(1, RequestTimes { written_ns, turn_ns: written_ns, answered_ns: written_ns + 5 });
        }
        assert_eq!(answered.take(1, 15).written_ns, 20);
        answered.forget_before(50);
        assert_eq!([answered.take(1, 0).written_ns, answered.take(1, 7).written_ns], [40, 7]);
    }
}
