//! One sender's messages in flight, and how long each partition has kept it waiting.

use std::ops::Range;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Ticket {
    pub(crate) due_ns: u64,
    pub(crate) sent_ns: u64,
    pub(crate) sequence: u64,
    pub(crate) partition: u32,
    pub(crate) bytes: u32,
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
pub(crate) struct Flight {
    tickets: Vec<Option<Ticket>>,
    free: Vec<usize>,
    limit: usize,
    waits: Vec<Wait>,
    window_start_ns: u64,
    longest_outage_ns: Option<u64>,
    /// If this is `Some`, it gets the partitions' waits, from the window's start.
    pub(crate) listed_ns: Option<Vec<Range<u64>>>,
}

impl Flight {
    pub(crate) fn new(limit: usize, partitions: u32, window_start_ns: u64) -> Self {
        let waits = vec![Wait::default(); partitions as usize];
        Self {
            tickets: Vec::new(),
            free: Vec::new(),
            limit,
            waits,
            window_start_ns,
            longest_outage_ns: None,
            listed_ns: None,
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.tickets.len() - self.free.len()
    }

    pub(crate) fn room(&self) -> usize {
        self.limit - self.count()
    }

    /// The number under which the client knows the message.
    pub(crate) fn depart(&mut self, ticket: Ticket) -> usize {
        let wait = &mut self.waits[ticket.partition as usize];
        if wait.messages == 0 && wait.failed_ns.take().is_none_or(|failed_ns| ticket.sent_ns > failed_ns + AT_ONCE_NS) {
            wait.since_ns = ticket.sent_ns;
        }
        wait.messages += 1;
        let number = self.free.pop().unwrap_or_else(|| {
            self.tickets.push(None);
            self.tickets.len() - 1
        });
        self.tickets[number] = Some(ticket);
        number
    }

    /// `None` if the message has landed already.
    pub(crate) fn land(&mut self, number: usize, now_ns: u64, is_acknowledged: bool) -> Option<Ticket> {
        let ticket = self.tickets.get_mut(number)?.take()?;
        self.free.push(number);
        let wait = &mut self.waits[ticket.partition as usize];
        wait.messages -= 1;
        let waited_ns = now_ns.checked_sub(wait.since_ns.max(self.window_start_ns));
        self.longest_outage_ns = self.longest_outage_ns.max(waited_ns);
        if let Some((listed, waited_ns)) = self.listed_ns.as_mut().zip(waited_ns) {
            let end = now_ns - self.window_start_ns;
            match listed.last_mut().filter(|last| last.end / LISTING_GRAIN_NS == end / LISTING_GRAIN_NS) {
                Some(last) if last.end - last.start >= waited_ns => {}
                Some(last) => *last = end - waited_ns..end,
                None => listed.push(end - waited_ns..end),
            }
        }
        if is_acknowledged {
            wait.since_ns = now_ns;
        }
        wait.failed_ns = (!is_acknowledged).then_some(now_ns);
        Some(ticket)
    }

    /// Whether some partition has acknowledged nothing since before `time_ns`, with messages waiting.
    pub(crate) fn has_waited_since(&self, time_ns: u64) -> bool {
        self.waits.iter().any(|wait| wait.messages > 0 && wait.since_ns < time_ns)
    }

    /// The numbers of the messages in flight.
    pub(crate) fn numbers(&self) -> Vec<usize> {
        (0..self.tickets.len()).filter(|number| self.tickets[*number].is_some()).collect()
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
        let (mut flight, mut numbers) = (Flight::new(9, 2, window_start_ms * MS), vec![0; messages.len()]);
        for now in 0..1000 {
            for (number, &(partition, sent, landed, is_acknowledged)) in numbers.iter_mut().zip(messages) {
                if sent == now {
                    *number =
                        flight.depart(Ticket { due_ns: now * MS, sent_ns: now * MS, sequence: 0, partition, bytes: 0 });
                } else if landed == now {
                    flight.land(*number, now * MS, is_acknowledged).unwrap();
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
