//! Splits a latency into phases, and sums them by latency, so that any tail's means can be read afterwards.

use chronik_results::Phases;

use super::Place;
use crate::load::Ticket;

const PHASES: usize = 6;
/// A group's latencies lie within one part in 2 to this power of its first.
const GROUP_BITS: u32 = 5;

/// Buckets that grow with the latency, 64 to each doubling.
#[inline]
pub(super) fn bucket(latency_us: u64) -> usize {
    ((latency_us.max(1) as f32).to_bits() >> 17) as usize - (127 << 6)
}

/// The least latency in a bucket.
pub(super) fn bucket_start_us(bucket: usize) -> u64 {
    f32::from_bits(((bucket + (127 << 6)) as u32) << 17) as u64
}

/// Of the request that a batch was last sent in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct RequestTimes {
    pub(crate) written_ns: u64,
    /// When it had been written, and the one before it had been answered.
    pub(crate) turn_ns: u64,
    pub(crate) answered_ns: u64,
}

/// What the messages of one batch share.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Trip {
    pub(crate) place: Place,
    pub(crate) request: RequestTimes,
    pub(crate) fetched_ns: u64,
    /// When their latency ends.
    pub(crate) end_ns: u64,
    /// When the producer last had no room for a message.
    pub(crate) full_at_ns: Option<u64>,
}

impl Trip {
    /// A record can be read before its producer has the answer. Its phases then end where its latency does.
    #[inline]
    pub(super) fn phase_sums_ns(&self, group: &Group) -> [f64; PHASES] {
        let (count, RequestTimes { written_ns, turn_ns, answered_ns }) = (group.count as f64, self.request);
        let since_due = |time_ns: u64| time_ns.saturating_sub(group.first_due_ns) as f64 * count;
        let (mut reached, end) = (group.dues_ns as f64, since_due(self.end_ns));
        let fetched = since_due(self.fetched_ns).min(end);
        let handed_over = (group.dues_ns + group.schedules_ns) as f64;
        let [written, turn, answered] = [written_ns, turn_ns, answered_ns].map(since_due);
        let marks =
            [handed_over.min(fetched), written.min(fetched), turn.min(fetched), answered.min(fetched), fetched, end];
        marks.map(|mark| {
            let phase = (mark - reached).max(0.0);
            reached += phase;
            phase
        })
    }
}

/// Messages of one trip that were due at about the same time.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Group {
    pub(crate) count: u64,
    pub(crate) first_due_ns: u64,
    pub(super) last_due_ns: u64,
    /// Sums over the messages: from the first one's due time to their own, and from that until they were handed over.
    dues_ns: u64,
    schedules_ns: u64,
}

impl Group {
    #[inline]
    pub(crate) fn at(due_ns: u64) -> Self {
        Self { first_due_ns: due_ns, last_due_ns: due_ns, ..Self::default() }
    }

    #[inline]
    pub(crate) fn takes(&self, due_ns: u64, end_ns: u64) -> bool {
        due_ns.wrapping_sub(self.first_due_ns) <= end_ns.saturating_sub(self.first_due_ns) >> GROUP_BITS
    }

    #[inline]
    pub(crate) fn add(&mut self, count: u64, due_ns: u64, schedule_ns: u64) {
        self.count += count;
        self.last_due_ns = self.last_due_ns.max(due_ns);
        self.dues_ns = self.dues_ns.saturating_add((due_ns - self.first_due_ns).saturating_mul(count));
        self.schedules_ns = self.schedules_ns.saturating_add(schedule_ns.saturating_mul(count));
    }

    #[inline]
    pub(crate) fn mean_due_ns(&self) -> u64 {
        if self.dues_ns == 0 { self.first_due_ns } else { self.first_due_ns + self.dues_ns / self.count }
    }

    pub(crate) fn mean_schedule_ns(&self) -> u64 {
        self.schedules_ns / self.count
    }

    /// Shows `each` the groups of those `tickets` that were due from `start_ns` on.
    #[inline]
    pub(crate) fn for_each(tickets: &[Ticket], start_ns: u64, end_ns: u64, mut each: impl FnMut(&Self, &[Ticket])) {
        let mut rest = tickets;
        while let Some(first) = rest.first() {
            if first.due_ns < start_ns {
                rest = &rest[1..];
                continue;
            }
            let (mut group, mut members) = (Self::at(first.due_ns), 0);
            while let Some(ticket) = rest.get(members).filter(|ticket| group.takes(ticket.due_ns, end_ns)) {
                group.add(ticket.count.into(), ticket.due_ns, ticket.sent_ns.saturating_sub(ticket.due_ns));
                members += 1;
            }
            each(&group, &rest[..members]);
            rest = &rest[members..];
        }
    }
}

/// The time of a phase that is not seen counts in the last one before it that is.
pub(super) fn seen(is_seen: [bool; PHASES], micros: impl Fn(usize) -> f64) -> Phases {
    let end = |index: usize| (index + 1..PHASES).find(|next| is_seen[*next]).unwrap_or(PHASES);
    Phases::from_fn(|index| is_seen[index].then(|| (index..end(index)).map(&micros).sum()))
}

#[derive(Debug, Clone, Copy, Default)]
struct Row {
    count: u64,
    sums_ns: [f64; PHASES],
}

/// By latency bucket.
#[derive(Debug, Default)]
pub(super) struct PhaseTable(Vec<Row>);

impl PhaseTable {
    #[inline]
    fn add_to(&mut self, bucket: usize, count: u64, sums_ns: [f64; PHASES]) {
        if bucket >= self.0.len() {
            self.0.resize(bucket + 1, Row::default());
        }
        let row = &mut self.0[bucket];
        row.count += count;
        row.sums_ns.iter_mut().zip(sums_ns).for_each(|(sum, more)| *sum += more);
    }

    #[inline]
    pub(super) fn add(&mut self, latency_us: u64, count: u64, sums_ns: [f64; PHASES]) {
        self.add_to(bucket(latency_us), count, sums_ns);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        other.0.iter().enumerate().for_each(|(bucket, row)| self.add_to(bucket, row.count, row.sums_ns));
    }

    fn mean_of_slowest(&self, count: u64, is_seen: [bool; PHASES]) -> Phases {
        let (mut left, mut sums_ns) = (count, [0.0; PHASES]);
        for row in self.0.iter().rev().filter(|row| row.count > 0) {
            let taken = left.min(row.count);
            sums_ns.iter_mut().zip(row.sums_ns).for_each(|(sum, more)| *sum += more * taken as f64 / row.count as f64);
            left -= taken;
        }
        seen(is_seen, |index| (sums_ns[index] / count as f64).round() / 1e3)
    }

    /// Of all messages, and of the slowest 1%.
    pub(super) fn means(&self, is_seen: [bool; PHASES]) -> Option<[Phases; 2]> {
        let count: u64 = self.0.iter().map(|row| row.count).sum();
        (count > 0).then(|| [count, count.div_ceil(100)].map(|count| self.mean_of_slowest(count, is_seen)))
    }
}
