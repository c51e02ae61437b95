//! What happened in a run: counts always, and lines of text only when asked, because they are slow.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use super::world::Variant;

macro_rules! counts {
    ($($name:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(super) enum Count { $($name,)* }

        const COUNTS: &[Count] = &[$(Count::$name,)*];
    };
}

counts! {
    Steps,
    AcknowledgedWrites,
    RetriesRecognised,
    UnawaitedWrites,
    LeaderChanges,
    Truncations,
    UnsyncedBytesLost,
    VisibleRecordsLost,
    Kills,
    PowerCuts,
    CleanStops,
    Pauses,
    NetworkCuts,
    DroppedConnections,
    SlowDisks,
    ControllerFailovers,
    UncommittedChangesLost,
    CommandsRepeated,
    LateRegistrations,
    SnapshotsRestored,
    MovesCompleted,
    MovesCancelled,
    PreferredElections,
    LogsRemoved,
    AclRecords,
    ScramRecords,
    QuotaRecords,
    FeatureRecords,
    SettingRecords,
    ListenerRecords,
    Commits,
    Aborts,
    ProducersRefused,
    EndingsByTime,
    MarkersRepeated,
    LateWritesRefused,
    RecordsRead,
    RecordsPassedOver,
}

impl Count {
    /// The operator's come after the common ones, and those of transactions last.
    pub(super) fn is_expected_in(self, variant: Variant) -> bool {
        match variant {
            Variant::Faults => (self as usize) < Self::MovesCompleted as usize,
            Variant::Operator => (self as usize) < Self::Commits as usize,
            Variant::Transactions => !matches!(self, Self::AcknowledgedWrites | Self::RetriesRecognised),
        }
    }
}

pub(super) struct Totals([u64; COUNTS.len()]);

impl Default for Totals {
    fn default() -> Self {
        Self([0; COUNTS.len()])
    }
}

impl Totals {
    pub(super) fn of(&self, count: Count) -> u64 {
        self.0[count as usize]
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }

    pub(super) fn never_seen(&self) -> Vec<Count> {
        COUNTS.iter().copied().filter(|count| self.of(*count) == 0).collect()
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        COUNTS.iter().try_for_each(|count| writeln!(f, "{:>12} {count:?}", self.of(*count)))
    }
}

#[derive(Default)]
pub(super) struct Trace {
    pub(super) totals: Totals,
    is_kept: bool,
    now: Duration,
    lines: Vec<String>,
}

impl Trace {
    pub(super) fn kept() -> Self {
        Self { is_kept: true, ..Self::default() }
    }

    pub(super) fn step(&mut self, now: Duration) {
        self.now = now;
        self.count(Count::Steps, 1);
    }

    pub(super) fn count(&mut self, count: Count, more: usize) {
        self.totals.0[count as usize] += more as u64;
    }

    pub(super) fn note(&mut self, what: impl FnOnce() -> String) {
        if self.is_kept {
            let line = format!("{:>6} {:>10.6} s  {}", self.totals.of(Count::Steps), self.now.as_secs_f64(), what());
            self.lines.push(line);
        }
    }

    pub(super) fn digest(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(&self.lines)
    }

    pub(super) fn tail(&self, count: usize) -> String {
        self.lines[self.lines.len().saturating_sub(count)..].join("\n")
    }
}
