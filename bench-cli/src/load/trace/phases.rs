//! Splits a latency into phases, and sums them by latency, so that any tail's means can be read afterwards.

use chronik_results::Phases;

use super::Place;

const PHASES: usize = 6;
/// Times count as alike if they lie within one part in 2 to this power of the latency.
const ALIKE_BITS: u32 = 5;

#[inline]
pub(crate) fn leeway_ns(latency_ns: u64) -> u64 {
    latency_ns >> ALIKE_BITS
}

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
    /// It takes messages that were due up to this long after the first.
    width_ns: u64,
    /// How often each counts in the distributions. With 0, it is only in the sums and the maxima.
    pub(super) weight: u64,
    /// Sums over the messages: from the first one's due time to their own, and from that until they were handed over.
    dues_ns: u64,
    schedules_ns: u64,
}

impl Group {
    #[inline]
    pub(super) fn new(due_ns: u64, width_ns: u64, weight: u64) -> Self {
        Self { first_due_ns: due_ns, last_due_ns: due_ns, width_ns, weight, ..Self::default() }
    }

    /// Of one wait that began then.
    pub(crate) fn single(due_ns: u64) -> Self {
        Self { count: 1, ..Self::new(due_ns, 0, 1) }
    }

    #[inline]
    pub(crate) fn takes(&self, due_ns: u64) -> bool {
        due_ns.wrapping_sub(self.first_due_ns) <= self.width_ns
    }

    #[inline]
    pub(crate) fn add(&mut self, count: u64, due_ns: u64, schedule_ns: u64) {
        self.count += count;
        self.last_due_ns = self.last_due_ns.max(due_ns);
        self.dues_ns = self.dues_ns.saturating_add((due_ns - self.first_due_ns).saturating_mul(count));
        self.schedules_ns = self.schedules_ns.saturating_add(schedule_ns.saturating_mul(count));
    }

    #[inline]
    pub(super) fn mean_due_ns(&self) -> u64 {
        if self.dues_ns == 0 { self.first_due_ns } else { self.first_due_ns + self.dues_ns / self.count }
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

impl Row {
    #[inline]
    fn add(&mut self, other: &Self, weight: u64) {
        self.count += other.count * weight;
        self.sums_ns.iter_mut().zip(other.sums_ns).for_each(|(sum, more)| *sum += more * weight as f64);
    }

    fn mean(&self, is_seen: [bool; PHASES]) -> Phases {
        seen(is_seen, |index| (self.sums_ns[index] / self.count as f64).round() / 1e3)
    }
}

#[derive(Debug, Default)]
pub(super) struct PhaseTable {
    all: Row,
    /// By latency bucket, and weighted.
    rows: Vec<Row>,
}

impl PhaseTable {
    #[inline]
    fn row(&mut self, bucket: usize) -> &mut Row {
        if bucket >= self.rows.len() {
            self.rows.resize(bucket + 1, Row::default());
        }
        &mut self.rows[bucket]
    }

    #[inline]
    pub(super) fn add_to_all(&mut self, count: u64, sums_ns: [f64; PHASES]) {
        self.all.add(&Row { count, sums_ns }, 1);
    }

    #[inline]
    pub(super) fn add_to_bucket(&mut self, latency_us: u64, group: &Group, sums_ns: [f64; PHASES]) {
        self.row(bucket(latency_us)).add(&Row { count: group.count, sums_ns }, group.weight);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.all.add(&other.all, 1);
        other.rows.iter().enumerate().for_each(|(bucket, row)| self.row(bucket).add(row, 1));
    }

    /// The latency from which on about that many in a hundred lie.
    pub(super) fn start_of_slowest_us(&self, percent: u64) -> u64 {
        let mut seen = 0;
        let reaches = |row: &Row| {
            seen += row.count;
            seen >= self.all.count * percent / 100
        };
        self.rows.iter().rposition(reaches).map_or(0, bucket_start_us)
    }

    fn slowest_hundredth(&self) -> Row {
        let (count, mut slowest) = (self.all.count.div_ceil(100), Row::default());
        for row in self.rows.iter().rev().filter(|row| row.count > 0) {
            let taken = row.count.min(count - slowest.count);
            slowest
                .add(&Row { count: taken, sums_ns: row.sums_ns.map(|sum| sum * taken as f64 / row.count as f64) }, 1);
        }
        slowest
    }

    /// Of all messages, and of the slowest 1%.
    pub(super) fn means(&self, is_seen: [bool; PHASES]) -> Option<[Phases; 2]> {
        (self.all.count > 0).then(|| [self.all, self.slowest_hundredth()].map(|row| row.mean(is_seen)))
    }
}
