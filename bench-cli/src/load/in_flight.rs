//! One sender's messages in flight, and how long each partition has kept it waiting.

use std::ops::Range;

/// Messages for one partition that were due and sent at the same times, and so have one latency.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ticket {
    pub(crate) due_ns: u64,
    pub(crate) sent_ns: u64,
    /// Of the first message.
    pub(crate) sequence: u64,
    pub(crate) partition: u32,
    pub(crate) count: u32,
    /// Of all the payloads.
    pub(crate) bytes: u64,
}

impl Ticket {
    /// Of a batch's, which are in the order of their due times.
    #[inline]
    pub(crate) fn due_from(tickets: &[Self], start_ns: u64) -> &[Self] {
        &tickets[tickets.iter().take_while(|ticket| ticket.due_ns < start_ns).count()..]
    }

    /// Adds the partition's next messages, if their times are the same.
    #[inline]
    pub(crate) fn join(&mut self, next: &Self) -> bool {
        let is_alike = self.due_ns == next.due_ns && self.sent_ns == next.sent_ns;
        if is_alike {
            self.count += next.count;
            self.bytes += next.bytes;
        }
        is_alike
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Wait {
    messages: u64,
    /// Since when nothing has been acknowledged, while `messages` is not 0.
    since_ns: u64,
    /// When the last waiting message failed. One that replaces it at once goes on with its wait.
    failed_ns: Option<u64>,
}

/// A failed message's replacement is sent well within this.
const AT_ONCE_NS: u64 = 10_000_000;
/// Of the waits that end within one such time, only the longest is listed.
const LISTING_GRAIN_NS: u64 = 20_000_000;

#[derive(Debug)]
pub(crate) struct InFlight {
    count: usize,
    /// Lowered while a transaction is about to be full.
    pub(crate) limit: usize,
    waits: Vec<Wait>,
    window_start_ns: u64,
    longest_outage_ns: Option<u64>,
    /// If this is `Some`, it gets the partitions' waits, from the window's start.
    pub(crate) listed_ns: Option<Vec<Range<u64>>>,
}

impl InFlight {
    pub(crate) fn new(limit: usize, partitions: u32, window_start_ns: u64) -> Self {
        let waits = vec![Wait::default(); partitions as usize];
        Self { count: 0, limit, waits, window_start_ns, longest_outage_ns: None, listed_ns: None }
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn room(&self) -> usize {
        self.limit - self.count()
    }

    #[inline]
    pub(crate) fn depart(&mut self, partition: u32, sent_ns: u64) {
        self.depart_all(1, partition, sent_ns);
    }

    #[inline]
    pub(crate) fn depart_all(&mut self, count: u32, partition: u32, sent_ns: u64) {
        let wait = &mut self.waits[partition as usize];
        if wait.messages == 0 && wait.failed_ns.take().is_none_or(|failed_ns| sent_ns > failed_ns + AT_ONCE_NS) {
            wait.since_ns = sent_ns;
        }
        wait.messages += u64::from(count);
        self.count += count as usize;
    }

    #[inline]
    pub(crate) fn land(&mut self, ticket: &Ticket, now_ns: u64, is_acknowledged: bool) {
        let wait = &mut self.waits[ticket.partition as usize];
        wait.messages -= u64::from(ticket.count);
        self.count -= ticket.count as usize;
        let since_ns = wait.since_ns;
        if is_acknowledged {
            wait.since_ns = now_ns;
        }
        wait.failed_ns = (!is_acknowledged).then_some(now_ns);
        self.note_wait(since_ns, now_ns);
    }

    /// Messages have been kept waiting from `since_ns` until now.
    #[inline]
    pub(crate) fn note_wait(&mut self, since_ns: u64, now_ns: u64) {
        let waited_ns = now_ns.checked_sub(since_ns.max(self.window_start_ns));
        self.longest_outage_ns = self.longest_outage_ns.max(waited_ns);
        if let Some((listed, waited_ns)) = self.listed_ns.as_mut().zip(waited_ns) {
            let end = now_ns - self.window_start_ns;
            match listed.last_mut().filter(|last| last.end / LISTING_GRAIN_NS == end / LISTING_GRAIN_NS) {
                Some(last) if last.end - last.start >= waited_ns => {}
                Some(last) => *last = end - waited_ns..end,
                None => listed.push(end - waited_ns..end),
            }
        }
    }

    /// Whether some partition has acknowledged nothing since before `time_ns`, with messages waiting.
    pub(crate) fn has_waited_since(&self, time_ns: u64) -> bool {
        self.waits.iter().any(|wait| wait.messages > 0 && wait.since_ns < time_ns)
    }

    /// The longest time, from the window's start on, that one partition had messages waiting and
    /// acknowledged none.
    pub(crate) fn longest_outage_ns(&self) -> Option<u64> {
        self.longest_outage_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Each message is (partition, sent, landed, acknowledged), with times in milliseconds.
    fn outage_ms(window_start_ms: u64, messages: &[(u32, u64, u64, bool)]) -> Option<u64> {
        let mut flight = InFlight::new(9, 2, window_start_ms * MS);
        for now in 0..1000 {
            for &(partition, sent, landed, is_acknowledged) in messages {
                if sent == now {
                    flight.depart(partition, now * MS);
                } else if landed == now {
                    let ticket = Ticket { due_ns: 0, sent_ns: 0, sequence: 0, partition, count: 1, bytes: 0 };
                    flight.land(&ticket, now * MS, is_acknowledged);
                }
            }
        }
        assert_eq!(flight.room(), 9);
        flight.longest_outage_ns().map(|ns| ns / MS)
    }

    #[test]
    fn an_outage_is_one_partitions_wait_without_an_acknowledgement() {
        assert_eq!(outage_ms(0, &[(0, 0, 5, true), (0, 900, 907, true)]), Some(7), "idle time is no outage");
        assert_eq!(outage_ms(0, &[(0, 0, 500, true), (1, 100, 101, true)]), Some(500), "others do not end it");
        assert_eq!(outage_ms(0, &[(0, 0, 300, true), (0, 1, 500, true)]), Some(300), "its own do");
        assert_eq!(outage_ms(0, &[(0, 0, 300, false), (0, 300, 700, true)]), Some(700), "a failure does not");
        assert_eq!(outage_ms(400, &[(0, 0, 500, true)]), Some(100), "the warm-up is left out");
        assert_eq!(outage_ms(600, &[(0, 0, 500, true)]), None);
    }
}
