mod compaction_and_damage;
mod transactions;

use std::path::Path;

use chronik_wire::batch::{Builder, Header, Producer};
use kafka_protocol::ResponseError;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::simulated::SimulatedDisk;
use super::*;

const DIR: &str = "/logs/t-0";
const SEGMENT_BYTES: u64 = 20_000;

fn new_log() -> (Arc<SimulatedDisk>, Log) {
    let disk = Arc::new(SimulatedDisk::default());
    (disk.clone(), Log::new(Storage::new(disk), DIR.into()))
}

fn reopen(disk: &Arc<SimulatedDisk>) -> Log {
    Log::recover(Storage::new(disk.clone()), DIR.into()).unwrap()
}

pub(crate) fn batch_of(values: &[Vec<u8>], producer: Producer) -> Vec<u8> {
    let mut builder = Builder::default();
    for value in values {
        builder.push(0, None, Some(value));
    }
    builder.finish(producer)
}

fn append(log: &mut Log, mut bytes: Vec<u8>) -> io::Result<()> {
    batch::assign(&mut bytes, log.end().0, 0);
    log.append(&bytes, SEGMENT_BYTES)
}

fn append_value(log: &mut Log, value: &[u8]) -> io::Result<()> {
    append(log, batch_of(&[value.to_vec()], Producer::NONE))
}

fn flush(log: &mut Log) -> io::Result<()> {
    let flush = log.begin_flush()?;
    let outcome = flush.run();
    log.finish_flush(&flush, outcome)
}

pub(crate) fn values_from(log: &mut Log, from: Offset, max_bytes: usize) -> Vec<Vec<u8>> {
    let mut values = Vec::new();
    while from.0 + (values.len() as i64) < log.end().0 {
        let (next, mut bytes) = (from.0 + values.len() as i64, Vec::new());
        log.read(Offset(next), ReadLimit { end: log.end(), max_bytes, at_least_one: true }, &mut bytes).unwrap();
        let batches: Vec<_> = batch::split(&bytes).map(|batch| batch.unwrap().open(0).unwrap()).collect();
        let records: Vec<_> =
            batches.iter().flat_map(|batch| batch.records()).filter(|record| record.offset >= next).collect();
        assert_eq!(records[0].offset, next);
        values.extend(records.iter().map(|record| record.value.unwrap().to_vec()));
    }
    values
}

fn first_at(log: &mut Log, timestamp: i64) -> Option<(Offset, i64)> {
    find_time(timestamp, Offset(0)..log.end(), |timestamp, from| log.batch_at_time(timestamp, from)).unwrap()
}

#[test]
fn a_log_makes_no_file_before_its_first_write() {
    let (disk, mut log) = new_log();
    log.close().unwrap();
    assert_eq!(disk.list(Path::new(DIR)).unwrap(), [""; 0]);
}

#[test]
fn a_lookup_by_time_finds_the_record_inside_its_batch() {
    let (_, mut log) = new_log();
    let mut builder = Builder::default();
    builder.push(2, None, None).push(4, None, None).push(6, None, None);
    append(&mut log, builder.finish(Producer::NONE)).unwrap();
    assert_eq!(first_at(&mut log, 3), Some((Offset(1), 4)));
    assert_eq!(first_at(&mut log, 7), None);
}

#[test]
fn offsets_and_times_are_found_through_an_index_that_has_outgrown_memory() {
    let (_, mut log) = new_log();
    for number in 0..1500 {
        let mut bytes = Builder::default().push(number * 10, None, Some(&[0; 3000])).finish(Producer::NONE);
        batch::assign(&mut bytes, number, 0);
        log.append(&bytes, u64::MAX).unwrap();
    }
    assert!(log.segments[0].index.entries_in_file > 0);
    log.truncate(Offset(301)).unwrap();
    for number in [0, 1, 2, 151, 299, 300] {
        assert_eq!(first_at(&mut log, number * 10 - 5), Some((Offset(number), number * 10)));
        assert_eq!(values_from(&mut log, Offset(number), 1 << 20).len() as i64, 301 - number);
    }
}

#[test]
fn a_large_read_gives_exactly_the_whole_batches_that_fit() {
    let (mut random, (_, mut log)) = (fastrand::Rng::with_seed(7), new_log());
    let sizes: Vec<usize> = (0..400)
        .map(|number| {
            let most = [100, 5000, 5000, 200_000][random.usize(..4)];
            let mut bytes = batch_of(&[vec![0; random.usize(..most)]], Producer::NONE);
            batch::assign(&mut bytes, number, 0);
            log.append(&bytes, u64::MAX).unwrap();
            bytes.len()
        })
        .collect();
    for from in 0..sizes.len() {
        let ends = sizes[from..].iter().scan(0, |end, size| Some(*end + size).inspect(|sum| *end = *sum));
        let exact = ends.clone().find(|end| *end > 128 << 10).unwrap_or(128 << 10);
        for max_bytes in [exact - 1, exact, random.usize(128 << 10..400 << 10)] {
            let (limit, mut bytes) = (ReadLimit { end: log.end(), max_bytes, at_least_one: false }, Vec::new());
            log.read(Offset(from as i64), limit, &mut bytes).unwrap();
            let fitting = ends.clone().take_while(|end| *end <= max_bytes).last().unwrap_or(0);
            assert_eq!(bytes.len(), fitting, "{max_bytes} bytes from offset {from}");
        }
    }
}

#[test]
fn a_span_is_what_a_large_read_gives_and_only_of_what_this_process_wrote() {
    let (mut random, (disk, mut log), mut spans) = (fastrand::Rng::with_seed(8), new_log(), 0);
    let mut fill = |log: &mut Log| {
        for _ in 0..150 {
            let size = [10, 1000, 1000, 50_000][random.usize(..4)];
            let mut bytes = batch_of(&vec![vec![random.u8(..); size]; random.usize(1..4)], Producer::NONE);
            batch::assign(&mut bytes, log.end().0, 0);
            log.append(&bytes, 2 << 20).unwrap();
        }
    };
    fill(&mut log);
    log.close().unwrap();
    let mut log = reopen(&disk);
    let inherited = log.end();
    fill(&mut log);
    for _ in 0..2000 {
        let [offset, end] = [(); 2].map(|()| Offset(random.i64(0..log.end().0 + 50)));
        let limit = ReadLimit { end, max_bytes: random.usize(..400 << 10), at_least_one: random.bool() };
        let (mut read, span) = (Vec::new(), log.span(offset, limit));
        log.read(offset, limit, &mut read).unwrap();
        assert_eq!(span.is_some(), offset >= inherited && read.len() >= 64 << 10, "{offset}, {limit:?}");
        let Some(span) = span else { continue };
        let mut sent = vec![0; span.size_bytes];
        span.file.read(&mut sent, span.position).unwrap();
        assert!(sent == read, "{offset}, {limit:?}");
        assert_eq!(span.end.0, batch::split(&read).flatten().last().unwrap().header.next_offset());
        spans += 1;
    }
    assert!(spans > 100, "{spans}");
}

#[test]
fn damage_in_the_middle_ends_the_log_there_and_the_rest_is_kept_aside() {
    let (disk, mut log) = new_log();
    (0..10).for_each(|_| append_value(&mut log, &[7; 5000]).unwrap());
    disk.open(&log.segments[1].file.path, false).unwrap().write(b"x", 7000).unwrap();
    assert_eq!(reopen(&disk).end(), Offset(4));
    assert_eq!(disk.list(Path::new(DIR)).unwrap().iter().filter(|name| name.ends_with(".cut")).count(), 3);
}

#[test]
fn a_full_disk_refuses_a_write_and_loses_nothing() {
    let (disk, mut log) = new_log();
    append_value(&mut log, b"before").unwrap();
    disk.faults.is_full.store(true, Ordering::Relaxed);
    assert_eq!(append_value(&mut log, b"refused").unwrap_err().kind(), io::ErrorKind::StorageFull);
    disk.faults.is_full.store(false, Ordering::Relaxed);
    append_value(&mut log, b"after").unwrap();
    assert_eq!(values_from(&mut reopen(&disk), Offset(0), 100), [&b"before"[..], b"after"]);
}

#[test]
fn a_failed_sync_stops_the_log() {
    let (disk, mut log) = new_log();
    append_value(&mut log, b"one").unwrap();
    disk.faults.fails_sync.store(true, Ordering::Relaxed);
    assert!(flush(&mut log).is_err());
    disk.faults.fails_sync.store(false, Ordering::Relaxed);
    assert!(flush(&mut log).is_err() && append_value(&mut log, b"two").is_err());
    assert_eq!(log.flushed(), Offset(0));
}

#[test]
fn retention_stops_at_the_high_watermark_and_an_emptied_log_keeps_its_offset() {
    let (disk, mut log) = new_log();
    (0..10).for_each(|_| append_value(&mut log, &[7; 5000]).unwrap());
    log.remove_below(Offset(10), Offset(7)).unwrap();
    assert_eq!(log.start(), Offset(6));
    log.remove_below(Offset(10), Offset(10)).unwrap();
    assert!(log.storage.used_bytes() < 100);
    assert_eq!((reopen(&disk).start(), reopen(&disk).end()), (Offset(10), Offset(10)));
}

#[test]
fn a_retried_batch_is_recognised_after_a_restart() {
    let (disk, mut log) = new_log();
    let batch = |epoch, base_sequence| batch_of(&[vec![1], vec![2]], Producer { id: 9, epoch, base_sequence });
    append(&mut log, batch(1, 0)).unwrap();
    log.close().unwrap();
    append(&mut log, batch(1, 2)).unwrap();
    let log = reopen(&disk);
    let check = |epoch, sequence| log.check_sequence(&Header::read(&batch(epoch, sequence)).unwrap());
    assert_eq!(check(1, 0), Ok(Some(Offset(0)..Offset(2))));
    assert_eq!(check(1, 2), Ok(Some(Offset(2)..Offset(4))));
    assert_eq!((check(1, 4), check(2, 0)), (Ok(None), Ok(None)));
    assert_eq!(check(1, 6), Err(ResponseError::OutOfOrderSequenceNumber));
    assert_eq!(check(0, 4), Err(ResponseError::InvalidProducerEpoch));
}

fn numbered(base_sequence: i32) -> Vec<u8> {
    batch_of(&[vec![1]], Producer { id: 9, epoch: 0, base_sequence })
}

fn accepts(log: &Log, base_sequence: i32) -> bool {
    log.check_sequence(&Header::read(&numbered(base_sequence)).unwrap()) == Ok(None)
}

#[test]
fn an_unknown_producer_starts_at_zero_unless_retention_may_have_removed_its_records() {
    let (_, mut log) = new_log();
    append_value(&mut log, b"another's").unwrap();
    assert_eq!((accepts(&log, 0), accepts(&log, 1)), (true, false));
    log.remove_below(Offset(1), Offset(1)).unwrap();
    assert!(accepts(&log, 1));
}

#[test]
fn a_producer_goes_on_where_a_deep_truncation_leaves_it() {
    let (_, mut log) = new_log();
    append_value(&mut log, b"another's").unwrap();
    (0..3).for_each(|sequence| append(&mut log, numbered(sequence)).unwrap());
    (0..2).for_each(|_| append_value(&mut log, b"another's").unwrap());
    (3..12).for_each(|sequence| append(&mut log, numbered(sequence)).unwrap());
    for (end, next) in [(7, 4), (6, 3), (5, 3), (2, 1), (1, 0)] {
        log.truncate(Offset(end)).unwrap();
        assert_eq!((0..13).filter(|sequence| accepts(&log, *sequence)).collect::<Vec<_>>(), [next]);
    }
}

#[test]
fn a_segment_that_recovery_set_aside_stays_out_after_another_power_cut() {
    let (disk, mut log) = new_log();
    append_value(&mut log, &[1; SEGMENT_BYTES as usize]).unwrap();
    append_value(&mut log, b"stale").unwrap();
    disk.commit_names();
    disk.lose_power(1000);
    let mut log = reopen(&disk);
    assert_eq!(log.end(), Offset(0));
    append_value(&mut log, b"new").unwrap();
    disk.lose_power(1000);
    assert_eq!(values_from(&mut reopen(&disk), Offset(0), 100), [b"new"]);
}

#[test]
fn a_close_does_the_work_of_a_flush_that_it_overtakes() {
    let (disk, mut log) = new_log();
    append_value(&mut log, b"one").unwrap();
    let _never_run = log.begin_flush().unwrap();
    log.close().unwrap();
    disk.lose_power(0);
    assert_eq!(reopen(&disk).end(), Offset(1));
}

#[test]
fn files_are_reopened_when_few_may_be_open() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = Log::new(Storage::new(Arc::new(RealDisk::new(1))), dir.path().join("t-0"));
    let values: Vec<_> = (0..20).map(|number| vec![number; 5000]).collect();
    values.iter().for_each(|value| append_value(&mut log, value).unwrap());
    assert_eq!(values_from(&mut log, Offset(0), 100), values);
    log.destroy().unwrap();
    assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 0);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 150, ..Default::default() })]

    #[test]
    fn whatever_happens_the_log_is_what_was_written_and_keeps_what_was_flushed(
        steps in vec((0..14u8, vec(0..3000usize, 1..5), any::<Index>()), 1..60),
    ) {
        let (disk, mut log) = new_log();
        let mut model: Vec<Vec<u8>> = Vec::new();
        for (number, (kind, sizes, pick)) in steps.into_iter().enumerate() {
            let offset = Offset(log.start().0 + pick.index((log.end().0 - log.start().0 + 1) as usize) as i64);
            let (flushed, end) = (log.flushed(), log.end());
            match kind {
                0 => flush(&mut log).unwrap(),
                1 => {
                    log.truncate(offset).unwrap();
                    prop_assert!(log.end() <= offset && log.end().0 + 4 > offset.0);
                }
                2 => drop(log.remove_below(offset, flushed).unwrap()),
                3 => {
                    disk.lose_power(pick.index(6000));
                    log = reopen(&disk);
                    prop_assert!(log.end() >= flushed && log.end() <= end);
                }
                4 | 5 => {
                    if kind == 4 {
                        log.close().unwrap();
                    }
                    log = reopen(&disk);
                    prop_assert_eq!(log.end(), end);
                }
                _ => {
                    let values: Vec<_> = sizes.iter().map(|size| vec![number as u8; *size]).collect();
                    append(&mut log, batch_of(&values, Producer::NONE)).unwrap();
                    model.extend(values);
                }
            }
            model.truncate(log.end().0 as usize);
            let from = offset.clamp(log.start(), log.end());
            prop_assert!(values_from(&mut log, from, pick.index(9000)) == model[from.0 as usize..]);
            prop_assert_eq!(log.storage.used_bytes(), log.segments().map(|segment| segment.size_bytes).sum::<u64>());
        }
    }
}
