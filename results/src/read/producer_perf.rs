//! The saved output of `kafka-producer-perf-test`, and of sarama's `kafka-producer-performance`, whose lines
//! begin alike.

use super::{Found, damaged, local_number};
use crate::{Mode, Origin, Percentiles, Record, Stretch, Warning, WarningCode};

/// No line of either tool has more words after its count.
const MAX_WORDS: usize = 40;
/// Sarama's tool prints its first progress line after 5 s, so an earlier line ended a run.
const SARAMA_FIRST_PROGRESS_S: f64 = 4.5;

/// From `N records sent,` to the next such phrase.
struct Line<'a> {
    words: &'a [&'a str],
    count: Option<f64>,
    /// With `--warmup-records`, a second summary leaves the warm-up out.
    is_steady: bool,
}

impl Line<'_> {
    fn place_of(&self, label: &str) -> Option<usize> {
        self.words.iter().position(|word| word.trim_end_matches([',', '.', ')', '"']) == label)
    }

    fn has(&self, label: &str) -> bool {
        self.place_of(label).is_some()
    }

    fn before(&self, label: &str, distance: usize) -> Option<f64> {
        local_number(self.words[self.place_of(label)?.checked_sub(distance)?])
    }

    fn rate(&self) -> Option<f64> {
        self.before("records/sec", 1)
    }

    fn duration_s(&self) -> Option<f64> {
        Some(self.count? / self.rate().filter(|rate| *rate > 0.0)?)
    }

    fn latency_us(&self) -> Percentiles {
        let micros = |label| self.before(label, 2).map(|ms| (ms * 1e3).round());
        ["50th", "90th", "95th", "99th", "99.9th", "max"].map(|label| micros(label).filter(|_| self.count > Some(0.0)))
    }

    fn record(&self, origin: Origin, bandwidth_unit: &str) -> Record {
        let mut record = Record::new(origin, Mode::Produce);
        record.messages = self.count.map(|count| count as u64);
        record.duration_s = self.duration_s();
        record.msg_per_sec = self.rate().or(self.count.filter(|count| *count == 0.0));
        record.mib_per_sec = self.before(bandwidth_unit, 1);
        record.latency_us = self.latency_us();
        record
    }
}

/// The progress that belongs to a run of `count` records. Earlier lines are of a run that was stopped.
fn timeline(progress: &[Line<'_>], count: Option<f64>) -> Vec<Stretch> {
    let mut left = count.unwrap_or(f64::INFINITY);
    let fits = |line: &&Line<'_>| {
        left -= line.count.unwrap_or(0.0);
        left >= 0.0
    };
    let own = progress.iter().rev().take_while(fits).count();
    let mut timeline = Vec::new();
    let mut start_s = 0.0;
    for line in &progress[progress.len() - own..] {
        let length_s = line.duration_s().unwrap_or(0.0);
        let msg_per_sec = line.rate().unwrap_or(0.0);
        timeline.push(Stretch { start_s, length_s, msg_per_sec, latency_us: line.latency_us() });
        start_s += length_s;
    }
    timeline
}

/// Sarama's lines are running totals, so a later line of the same run replaces the one before.
fn continues(earlier: &Record, later: &Record) -> bool {
    let may_be_progress = later.messages > earlier.messages
        || (later.messages == earlier.messages && earlier.duration_s > Some(SARAMA_FIRST_PROGRESS_S));
    earlier.origin == later.origin && may_be_progress && later.duration_s >= earlier.duration_s
}

fn sarama(line: &Line<'_>) -> Record {
    let mut record = line.record(Origin::SaramaPerformance, "MiB/sec");
    record.warnings.push(Warning::of(
        WarningCode::RequestLatency,
        "sarama's tool times requests, not messages, so its latencies leave out the wait in the client. Its lines are \
         running totals, and the last one of each run is read.",
    ));
    record
}

/// Reads by words, as a console may have wrapped the lines, and a log may have put something in front.
pub(super) fn read(text: &str) -> Found {
    let words: Vec<_> = text.split_whitespace().collect();
    let starts: Vec<_> = (2..words.len()).filter(|at| words[at - 1..=*at] == ["records", "sent,"]).collect();
    let (mut records, mut progress) = (Vec::<Record>::new(), Vec::new());
    for (index, &at) in starts.iter().enumerate() {
        let end = starts.get(index + 1).map_or(words.len(), |next| *next).min(at + MAX_WORDS);
        let is_steady = at >= 4 && words[at - 3..at - 1] == ["steady", "state"];
        let count = local_number(words[at - if is_steady { 4 } else { 2 }]);
        let line = Line { words: &words[at..end], count, is_steady };
        if !line.words.iter().any(|word| word.starts_with("99.9th")) {
            progress.push(line);
        } else if line.has("stddev") {
            let record = sarama(&line);
            records.pop_if(|earlier| continues(earlier, &record));
            records.push(record);
        } else if line.has("max") {
            let mut record = line.record(Origin::ProducerPerfTest, "MB/sec");
            record.timeline = match records.pop_if(|_| line.is_steady) {
                Some(with_warmup) => with_warmup.timeline,
                None => timeline(&progress, count),
            };
            progress.clear();
            records.push(record);
        } else {
            return Err(damaged("its `records sent` lines are neither kafka-producer-perf-test's nor sarama's"));
        }
    }
    if progress.is_empty() {
        Ok(records)
    } else {
        Err(damaged("it is truncated: it ends in progress lines, and the run's summary is missing"))
    }
}
