//! The saved output of `kafka-consumer-perf-test` and `kafka-share-consumer-perf-test`.

use super::{Found, damaged, local_number};
use crate::{Mode, Origin, Record, Stretch, Warning, WarningCode};

/// MiB, MiB a second, messages, and messages a second.
const FIGURES: [&str; 4] = ["data.consumed.in.MB", "MB.sec", "data.consumed.in.nMsg", "nMsg.sec"];
const TIMED_OUT: &str = "Exiting before consuming the expected number of";

#[derive(Clone, Copy)]
struct Columns {
    origin: Origin,
    /// Where each of [`FIGURES`] is.
    places: [usize; 4],
    count: usize,
    /// With `--show-detailed-stats` the amounts are running totals, and there is no summary.
    is_detailed: bool,
}

impl Columns {
    fn of_header(cells: &[&str]) -> Option<Self> {
        let place = |name: &str| cells.iter().position(|cell| cell.eq_ignore_ascii_case(name));
        let places = [place(FIGURES[0])?, place(FIGURES[1])?, place(FIGURES[2])?, place(FIGURES[3])?];
        // A share group has no rebalances.
        let is_share = place("fetch.time.ms").is_some() && place("rebalance.time.ms").is_none();
        let origin = if is_share { Origin::ShareConsumerPerfTest } else { Origin::ConsumerPerfTest };
        Some(Self { origin, places, count: cells.len(), is_detailed: place("threadId").is_some() })
    }

    /// With `--hide-header`. The share tool's row has seven cells, with the rate before the count.
    fn of_bare_row(cells: &[&str]) -> Option<Self> {
        let is_whole = |cell: &str| cell.bytes().all(|byte| byte.is_ascii_digit());
        let (origin, places) = match cells {
            [start, end, _, _, _, _, ..] if !is_time(start) || !is_time(end) => return None,
            [_, _, _, _, rate, count, _] if is_whole(count) && !is_whole(rate) => {
                (Origin::ShareConsumerPerfTest, [2, 3, 5, 4])
            }
            [_, _, _, _, _, _, ..] => (Origin::ConsumerPerfTest, [2, 3, 4, 5]),
            _ => return None,
        };
        Some(Self { origin, places, count: cells.len().min(10), is_detailed: false })
    }

    fn fit(&self, cells: &[&str]) -> bool {
        let is_figure = |cell: &&str| {
            local_number(cell).is_some() || ["NaN", "Infinity", "∞"].contains(cell) || cell.starts_with('-')
        };
        self.places.iter().all(|place| cells.get(*place).is_some_and(is_figure))
    }
}

/// The tools put a space after each comma that separates, which tells it from a decimal comma.
fn cells(line: &str) -> Vec<&str> {
    let separator =
        [";", "\t", ", ", "\",\"", ","].into_iter().find(|separator| line.contains(separator)).unwrap_or(",");
    line.split(separator).map(|cell| cell.trim().trim_matches('"')).collect()
}

/// The tools' own date format, `2026-12-25 10:00:00:123`.
fn is_time(cell: &str) -> bool {
    let mut pairs = cell.bytes().rev().zip(b"0000-00-00 00:00:00:000".iter().rev());
    cell.len() >= 23 && pairs.all(|(found, form)| found == *form || (*form == b'0' && found.is_ascii_digit()))
}

/// The share tool prints progress and totals for each of its consumers, and then the group's row.
fn is_of_one_consumer(line: &str) -> bool {
    line.contains("for share consumer") || line.contains("consumption metrics-")
}

fn add_row(record: &mut Record, columns: Columns, cells: &[&str]) {
    let [mib, mib_per_sec, messages, rate] = columns.places.map(|place| local_number(cells[place]));
    let start_s = record.duration_s.unwrap_or(0.0);
    let added = messages.map(|total| total - record.messages.unwrap_or(0) as f64);
    let length_s = added.zip(rate).filter(|(_, rate)| *rate > 0.0).map(|(added, rate)| added / rate);
    record.messages = messages.map(|total| total as u64);
    record.duration_s = length_s.map(|length_s| start_s + length_s);
    (record.msg_per_sec, record.mib_per_sec) = (rate, mib_per_sec);
    if let Some((length_s, msg_per_sec)) = length_s.zip(rate).filter(|_| columns.is_detailed) {
        record.timeline.push(Stretch { start_s, length_s, msg_per_sec, latency_us: [None; 6] });
        [record.msg_per_sec, record.mib_per_sec] = [messages, mib].map(|total| Some(total? / (start_s + length_s)));
    }
}

/// `notice` is the tool's line, with `timeout (10000 ms)` in it.
fn timed_out(notice: &str, record: &Record) -> Warning {
    let idle_ms = notice.split_once("timeout (").and_then(|(_, rest)| local_number(rest.split(' ').next()?));
    let idle = idle_ms.map_or("its timeout".to_owned(), |ms| format!("{} s", ms / 1e3));
    let busy_s = record.duration_s.zip(idle_ms).map(|(all_s, ms)| all_s - ms / 1e3).filter(|busy_s| *busy_s > 0.0);
    let without = busy_s.zip(record.messages).map_or_else(String::new, |(busy_s, count)| {
        format!(" Without that wait, it is about {:.0} a second.", count as f64 / busy_s)
    });
    let message = format!(
        "{} waited {idle} for messages that never came, and its rate includes that idle time.{without} Run it again \
         for no more messages than the topic holds.",
        record.origin.name()
    );
    Warning::of(WarningCode::TimedOut, message)
}

pub(super) fn read(text: &str) -> Found {
    let (mut records, mut header, mut notice) = (Vec::<Record>::new(), None, None);
    for line in text.lines().filter(|line| !is_of_one_consumer(line)) {
        let cells = cells(line);
        if line.contains(TIMED_OUT) {
            notice = Some(line);
            continue;
        }
        if cells.iter().any(|cell| cell.eq_ignore_ascii_case(FIGURES[0])) {
            let columns = Columns::of_header(&cells)
                .ok_or_else(|| damaged("it is truncated: kafka-consumer-perf-test's header lacks a column"))?;
            records.extend(columns.is_detailed.then(|| Record::new(columns.origin, Mode::Consume)));
            (header, notice) = (Some(columns), None);
            continue;
        }
        let Some(columns) = header.or_else(|| Columns::of_bare_row(&cells)) else { continue };
        let (is_row, tool) = (columns.fit(&cells), columns.origin.name());
        if cells.len() < columns.count && (is_row || is_time(cells[0])) {
            return Err(damaged(format_args!("it is truncated: {tool}'s row is cut short")));
        } else if is_row && cells.len() > columns.count {
            return Err(damaged(format_args!("{tool}'s row has more columns than its header")));
        } else if !is_row {
            continue;
        }
        records.extend((!columns.is_detailed).then(|| Record::new(columns.origin, Mode::Consume)));
        let Some(record) = records.last_mut() else { continue };
        add_row(record, columns, &cells);
        if let Some(notice) = notice.take() {
            record.warnings.push(timed_out(notice, record));
        }
    }
    match header.filter(|_| records.last().is_none_or(|last| last.messages.is_none())) {
        Some(columns) => Err(damaged(format_args!("it is truncated: {}'s header has no row", columns.origin.name()))),
        None => Ok(records),
    }
}
