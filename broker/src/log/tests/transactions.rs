use chronik_wire::batch::{Aborted, Marker};

use super::compaction_and_damage::compacted;
use super::*;
use crate::ids::Serial;

#[derive(Debug, Clone, Copy)]
enum Step {
    /// A producer and a key. Producer -1 writes outside transactions.
    Write(i64, u8),
    End(i64, bool),
}

fn batch_for(step: Step) -> Vec<u8> {
    match step {
        Step::End(producer, is_commit) => Marker::new(is_commit, 0, None).to_batch(producer, 0, 0),
        Step::Write(producer, key) => {
            let mut builder = Builder::default();
            builder.set_transactional(producer >= 0);
            builder.push(0, Some(&[key]), Some(&[0; 900])).finish(Producer { id: producer, ..Producer::NONE })
        }
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let write = (-1..3i64, 0..4u8).prop_map(|(producer, key)| Step::Write(producer, key));
    vec(
        prop_oneof![2 => write, 1 => (0..3i64, any::<bool>()).prop_map(|(id, is_commit)| Step::End(id, is_commit))],
        1..80,
    )
}

/// Each step takes one offset. Gives the last stable offset, and the offsets and keys that are committed below it.
fn expected(steps: &[Step]) -> (i64, Vec<(i64, u8)>) {
    let outcome = |at: usize, producer| {
        let own = |step: &Step| {
            if let Step::End(id, is_commit) = *step { (id == producer).then_some(is_commit) } else { None }
        };
        if producer < 0 { Some(true) } else { steps[at..].iter().find_map(own) }
    };
    let mut committed = Vec::new();
    for (at, step) in steps.iter().enumerate() {
        if let Step::Write(producer, key) = *step {
            let Some(is_commit) = outcome(at, producer) else { return (at as i64, committed) };
            committed.extend(is_commit.then_some((at as i64, key)));
        }
    }
    (steps.len() as i64, committed)
}

/// As a client would, in small fetches.
fn read_committed(log: &mut Log) -> (i64, Vec<(i64, u8)>) {
    let (end, mut next, mut found) = (log.transactions.last_stable(log.end()), log.start(), Vec::new());
    while next < end {
        let mut bytes = Vec::new();
        log.read(next, ReadLimit { end, max_bytes: 3000, at_least_one: true }, &mut bytes).unwrap();
        let fetched = next..Offset(batch::end_offset(&bytes).unwrap());
        next = fetched.end;
        let mut aborted = Aborted::new(log.transactions.aborted_within(fetched).into_iter());
        for batch in
            batch::split(&bytes).flatten().filter(|batch| !aborted.holds(&batch.header) && !batch.header.is_control())
        {
            found.extend(batch.open(0).unwrap().records().map(|record| (record.offset, record.key.unwrap()[0])));
        }
    }
    (end.0, found)
}

fn count_markers(log: &mut Log) -> usize {
    let mut count = 0;
    log.scan_from(log.start(), |batch| count += usize::from(batch.marker().is_some())).unwrap();
    count
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(15), cases: 100, ..Default::default() })]

    #[test]
    fn only_committed_records_are_read_after_a_cut_and_a_restart(mut steps in steps(), more in steps(), settled: Index, cut: Index, is_clean: bool) {
        let (disk, mut log) = new_log();
        steps.iter().for_each(|step| append(&mut log, batch_for(*step)).unwrap());
        for replicated in 0..=steps.len() {
            prop_assert_eq!(log.transactions.last_stable(Offset(replicated as i64)).0, expected(&steps[..replicated]).0);
        }
        log.transactions.settle_below(Offset(settled.index(steps.len()) as i64));
        steps.truncate(cut.index(steps.len()));
        log.truncate(Offset(steps.len() as i64)).unwrap();
        more.iter().for_each(|step| append(&mut log, batch_for(*step)).unwrap());
        steps.extend(more);
        prop_assert_eq!(read_committed(&mut log), expected(&steps));
        if is_clean {
            log.close().unwrap();
        }
        prop_assert_eq!(read_committed(&mut reopen(&disk)), expected(&steps));
    }

    #[test]
    fn compaction_keeps_each_keys_last_committed_record(rounds in vec(steps(), 1..5)) {
        let (disk, mut log) = new_log();
        let latest = |(end, records): (i64, Vec<(i64, u8)>)| (end, BTreeMap::from_iter(records.into_iter().map(|(offset, key)| (key, offset))));
        for (round, more) in rounds.iter().enumerate() {
            more.iter().for_each(|step| append(&mut log, batch_for(*step)).unwrap());
            log = compacted(log, 1000);
            let wanted = expected(&rounds[..=round].concat());
            for read in [read_committed(&mut log), read_committed(&mut reopen(&disk))] {
                prop_assert!(read.1.iter().all(|record| wanted.1.contains(record)));
                prop_assert_eq!(latest(read), latest(wanted.clone()));
            }
        }
    }
}

#[test]
fn a_marker_outlives_its_records_by_a_pass_and_the_last_one_stays() {
    let (_, mut log) = new_log();
    for step in [
        Step::Write(1, 7),
        Step::End(1, false),
        Step::Write(1, 7),
        Step::End(1, true),
        Step::Write(1, 7),
        Step::End(1, true),
    ] {
        append(&mut log, batch_for(step)).unwrap();
    }
    for (now_ms, markers) in [(1000, 3), (50, 3), (1000, 1)] {
        log = compacted(log, now_ms);
        assert_eq!((count_markers(&mut log), read_committed(&mut log).1[0]), (markers, (4, 7)));
        append(&mut log, batch_for(Step::Write(-1, 0))).unwrap();
    }
    assert_eq!(log.transactions.aborted_within(Offset(0)..log.end()), []);
}

#[test]
fn retention_forgets_aborts_with_their_markers() {
    let (_, mut log) = new_log();
    for _ in 0..50 {
        [Step::Write(1, 7), Step::End(1, false)]
            .into_iter()
            .for_each(|step| append(&mut log, batch_for(step)).unwrap());
    }
    log.remove_below(Offset(60), log.end()).unwrap();
    let kept = log.transactions.aborted_within(Offset(0)..log.end());
    assert!(log.start() > Offset(0) && kept.len() as i64 == (101 - log.start().0) / 2);
    assert_eq!(read_committed(&mut log), (100, Vec::new()));
}

#[test]
fn a_late_batch_begins_no_transaction_and_a_late_marker_ends_none() {
    let (_, mut log) = new_log();
    let header = |step| Header::read(&batch_for(step)).unwrap();
    let (mut write, first) = (header(Step::Write(1, 0)), Marker::new(true, 0, Some(1)));
    let refused = Err(ResponseError::InvalidTxnState);
    assert_eq!([None, Some(Serial(1))].map(|vouched| log.check_batch(&write, vouched)), [refused.clone(), Ok(None)]);
    append(&mut log, first.to_batch(1, -1, 0)).unwrap();
    write.producer.epoch = 0;
    assert_eq!([1, 2].map(|serial| log.check_batch(&write, Some(Serial(serial)))), [refused, Ok(None)]);
    assert_eq!(log.check_marker(1, 0, first), Ok(Some(Offset(0)..Offset(1))));
    append(&mut log, Marker::new(false, 0, Some(2)).to_batch(1, 1, 0)).unwrap();
    assert_eq!(log.check_batch(&write, Some(Serial(3))), Err(ResponseError::InvalidProducerEpoch));
}
