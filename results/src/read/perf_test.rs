//! The saved output of `kafka-producer-perf-test` and `kafka-consumer-perf-test`. Both write numbers in
//! the machine's locale, without grouping.

use super::{Found, damaged, number};
use crate::{Mode, Origin, Record, Stretch};

/// `None` for `NaN` and the like.
fn figure(word: &str) -> Option<f64> {
    let word = word.trim().trim_matches(['(', '"']);
    number(word, if word.rfind(',') > word.rfind('.') { ',' } else { '.' })
}

/// Reads by words, as a console may have wrapped the lines, and a log may have put something in front.
pub(super) fn read_producer(text: &str) -> Found {
    let words: Vec<_> = text.split_whitespace().collect();
    let starts: Vec<_> = (2..words.len()).filter(|at| words[at - 1..=*at] == ["records", "sent,"]).collect();
    let (mut records, mut timeline) = (Vec::<Record>::new(), Vec::<Stretch>::new());
    for (index, &at) in starts.iter().enumerate() {
        let line = &words[at..starts.get(index + 1).map_or(words.len(), |next| *next).min(at + 40)];
        let before = |label: &str, distance: usize| {
            let place = line.iter().position(|word| word.trim_end_matches([',', '.', ')']) == label)?;
            figure(line[place.checked_sub(distance)?])
        };
        let micros = |label| before(label, 2).map(|ms| (ms * 1e3).round());
        // With `--warmup-records`, a second summary leaves the warm-up out.
        let is_steady = at >= 4 && words[at - 3..at - 1] == ["steady", "state"];
        let (count, rate) = (figure(words[at - if is_steady { 4 } else { 2 }]), before("records/sec", 1));
        let duration_s = count.zip(rate).filter(|(_, rate)| *rate > 0.0).map(|(count, rate)| count / rate);
        if !line.iter().any(|word| word.starts_with("99.9th")) {
            let (start_s, mut latency_us) =
                (timeline.last().map_or(0.0, |last| last.start_s + last.length_s), [None; 6]);
            latency_us[5] = micros("max");
            timeline.push(Stretch {
                start_s,
                length_s: duration_s.unwrap_or(0.0),
                msg_per_sec: rate.unwrap_or(0.0),
                latency_us,
            });
            continue;
        }
        let mut record = Record::new(Origin::ProducerPerfTest, Mode::Produce);
        (record.messages, record.duration_s) = (count.map(|count| count as u64), duration_s);
        (record.msg_per_sec, record.mib_per_sec) = (rate.or(count.filter(|count| *count == 0.0)), before("MB/sec", 1));
        record.latency_us =
            ["50th", "90th", "95th", "99th", "99.9th", "max"].map(|label| micros(label).filter(|_| count > Some(0.0)));
        record.timeline = std::mem::take(&mut timeline);
        if let Some(with_warmup) = records.pop_if(|_| is_steady) {
            record.timeline = with_warmup.timeline;
        }
        records.push(record);
    }
    if timeline.is_empty() {
        Ok(records)
    } else {
        Err(damaged("it is truncated: kafka-producer-perf-test's last summary is missing"))
    }
}

/// The tool puts a space after each comma that separates, which tells it from a decimal comma.
fn cells(line: &str) -> Vec<&str> {
    let separator =
        [";", "\t", ", ", "\",\"", ","].into_iter().find(|separator| line.contains(separator)).unwrap_or(",");
    line.split(separator).map(|cell| cell.trim().trim_matches('"')).collect()
}

/// The tool's own date format, `2026-12-25 10:00:00:123`.
fn is_time(cell: &str) -> bool {
    cell.len() >= 23
        && cell
            .bytes()
            .rev()
            .take(23)
            .zip(b"0000-00-00 00:00:00:000".iter().rev())
            .all(|(found, form)| found == *form || (*form == b'0' && found.is_ascii_digit()))
}

/// Its columns are: the start, the end, MB, MB a second, messages, messages a second, and four about
/// rebalancing. With `--show-detailed-stats` the first two are a time and a thread, the amounts are
/// running totals, and there is no summary.
pub(super) fn read_consumer(text: &str) -> Found {
    let (mut records, mut columns, mut is_detailed) = (Vec::<Record>::new(), None, false);
    for cells in text.lines().map(cells) {
        if cells.iter().any(|cell| cell.eq_ignore_ascii_case("data.consumed.in.MB")) {
            (columns, is_detailed) = (Some(cells.len()), cells.contains(&"threadId"));
            records.extend(is_detailed.then(|| Record::new(Origin::ConsumerPerfTest, Mode::Consume)));
            continue;
        }
        let is_figure =
            |cell: &&str| figure(cell).is_some() || ["NaN", "Infinity", "∞"].contains(cell) || cell.starts_with('-');
        let is_row = cells.len() >= 6
            && cells[2..6].iter().all(is_figure)
            && (columns.is_some() || cells[..2].iter().all(|cell| is_time(cell)));
        let is_cut = cells.len() < columns.unwrap_or(6) && (is_row || is_time(cells[0]));
        if is_cut && columns.is_some() {
            return Err(damaged("it is truncated: kafka-consumer-perf-test's row is cut short"));
        } else if is_row && cells.len() > columns.unwrap_or(10) {
            return Err(damaged("kafka-consumer-perf-test's row has more columns than its header"));
        } else if !is_row {
            continue;
        }
        let [mib, mib_per_sec, messages, rate] = [2, 3, 4, 5].map(|index| figure(cells[index]));
        if !is_detailed {
            records.push(Record::new(Origin::ConsumerPerfTest, Mode::Consume));
        }
        let Some(record) = records.last_mut() else { continue };
        let (start_s, added) =
            (record.duration_s.unwrap_or(0.0), messages.map(|total| total - record.messages.unwrap_or(0) as f64));
        let length_s = added.zip(rate).filter(|(_, rate)| *rate > 0.0).map(|(added, rate)| added / rate);
        (record.messages, record.duration_s) =
            (messages.map(|total| total as u64), length_s.map(|length_s| start_s + length_s));
        (record.msg_per_sec, record.mib_per_sec) = (rate, mib_per_sec);
        if let Some((length_s, msg_per_sec)) = length_s.zip(rate).filter(|_| is_detailed) {
            record.timeline.push(Stretch { start_s, length_s, msg_per_sec, latency_us: [None; 6] });
            [record.msg_per_sec, record.mib_per_sec] = [messages, mib].map(|total| Some(total? / (start_s + length_s)));
        }
    }
    if columns.is_some() && records.last().is_none_or(|last| last.messages.is_none()) {
        return Err(damaged("it is truncated: kafka-consumer-perf-test's header has no row"));
    }
    Ok(records)
}
