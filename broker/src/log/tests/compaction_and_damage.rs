use super::*;

impl compaction::LogAccess for std::cell::RefCell<Log> {
    fn with_log<T>(&self, step: impl FnOnce(&mut Log) -> io::Result<T>) -> io::Result<T> {
        step(&mut self.borrow_mut())
    }
}

/// Closes the active segment, and compacts all before it.
pub(super) fn compacted(mut log: Log, now_ms: i64) -> Log {
    let pairs = [
        ("log.segment.bytes", "20000"),
        ("log.cleaner.min.cleanable.ratio", "0"),
        ("log.cleaner.delete.retention.ms", "100"),
    ];
    let settings = crate::config::tests::config(&pairs).unwrap().topic_defaults;
    log.roll_if_older(0, now_ms).unwrap();
    let (due, log) = (compaction::due(&log, &settings, log.end(), now_ms), std::cell::RefCell::new(log));
    compaction::compact(&log, &due.unwrap_or_default(), &settings, now_ms).unwrap();
    log.into_inner()
}

/// Each record's offset, key and the length of its value.
fn keyed(log: &mut Log) -> Vec<(i64, u8, Option<usize>)> {
    let (mut next, mut found) = (log.start(), Vec::new());
    while next < log.end() {
        let mut bytes = Vec::new();
        log.read(next, ReadLimit { end: log.end(), max_bytes: 1, at_least_one: true }, &mut bytes).unwrap();
        let batch = batch::Batch::read(&bytes).unwrap();
        assert_eq!(batch.header.base_offset, next.0);
        found.extend(
            batch.open(1 << 20).unwrap().records().map(|r| (r.offset, r.key.unwrap()[0], r.value.map(<[u8]>::len))),
        );
        next = Offset(batch.header.next_offset());
    }
    found
}

fn append_keyed(log: &mut Log, records: &[(u8, Option<usize>)], producer: Producer) {
    let mut builder = Builder::compressed(chronik_wire::codec::Codec::ALL[records.len() % 5]);
    for (key, size) in records {
        builder.push(0, Some(&[*key]), size.map(|size| vec![*key; size]).as_deref());
    }
    append(log, builder.finish(producer)).unwrap();
}

#[test]
fn a_tombstone_outlives_what_it_deletes_and_a_producer_its_records() {
    let (disk, mut log) = new_log();
    append_keyed(&mut log, &[(1, Some(5))], Producer { id: 9, epoch: 0, base_sequence: 0 });
    append_keyed(&mut log, &[(1, None)], Producer::NONE);
    for (now_ms, expected) in [(1000, vec![1]), (50, vec![1, 2]), (1000, vec![3])] {
        log = compacted(log, now_ms);
        assert_eq!(keyed(&mut log).iter().map(|record| record.0).collect::<Vec<_>>(), expected);
        append_keyed(&mut log, &[(2, Some(1))], Producer::NONE);
    }
    assert!(log.segments().all(|segment| segment.max_timestamp == 0), "fillers keep their age");
    let gap = batch_of(&[vec![]], Producer { id: 9, epoch: 0, base_sequence: 5 });
    assert_eq!(
        reopen(&disk).check_sequence(&Header::read(&gap).unwrap()),
        Err(ResponseError::OutOfOrderSequenceNumber)
    );
}

#[test]
fn damage_under_a_checkpoint_is_never_served_and_is_cut_at_the_next_start() {
    let (disk, mut log) = new_log();
    (0..3).for_each(|_| append_value(&mut log, &[7; 5000]).unwrap());
    log.close().unwrap();
    disk.open(&log.segments[0].file.path, false).unwrap().write(b"x", 7000).unwrap();
    let (mut log, mut bytes) = (reopen(&disk), Vec::new());
    let limit = ReadLimit { end: Offset(3), max_bytes: 1 << 20, at_least_one: true };
    log.read(Offset(0), limit, &mut bytes).unwrap();
    assert_eq!(batch::split(&bytes).count(), 1);
    assert_eq!(log.read(Offset(1), limit, &mut bytes).unwrap_err().kind(), io::ErrorKind::InvalidData);
    log.close().unwrap();
    assert_eq!(reopen(&disk).end(), Offset(1));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 60, ..Default::default() })]

    #[test]
    fn compaction_keeps_each_keys_newest_record_through_power_cuts(
        steps in vec((0..10u8, vec((0..6u8, proptest::option::weighted(0.9, 0..4000usize)), 1..7)), 1..50),
    ) {
        let (disk, mut log) = new_log();
        let mut written = Vec::new();
        for (kind, records) in steps {
            match kind {
                0 | 1 => log = compacted(log, 0),
                2 => {
                    disk.lose_power(records.len() * 300);
                    log = reopen(&disk);
                    written.truncate(log.end().0 as usize);
                }
                3 => {
                    log.close().unwrap();
                    log = reopen(&disk);
                }
                _ => {
                    append_keyed(&mut log, &records, Producer::NONE);
                    written.extend(records);
                }
            }
            let found = keyed(&mut log);
            let newest = |key: u8| written.iter().rposition(|record| record.0 == key);
            prop_assert!(found.iter().all(|(offset, key, size)| written[*offset as usize] == (*key, *size)));
            prop_assert!((0..6).filter_map(newest).all(|offset| found.iter().any(|record| record.0 == offset as i64)));
            prop_assert!(kind > 1 || found.len() == (0..6).filter_map(newest).count());
        }
    }

    #[test]
    fn recovery_from_any_damage_gives_a_prefix_of_the_log(sizes in vec(0..3000usize, 1..20), (file, at, flip) in any::<(Index, Index, u8)>()) {
        let (disk, mut log) = new_log();
        let values: Vec<_> = sizes.iter().map(|size| vec![*size as u8; *size]).collect();
        values.iter().for_each(|value| append_value(&mut log, value).unwrap());
        let file = disk.open(&file.get(&log.segments).file.path, false).unwrap();
        file.write(&[flip], 1 + at.index(file.size().unwrap() as usize - 1) as u64).unwrap();
        prop_assert!(values.starts_with(&values_from(&mut reopen(&disk), Offset(0), 1 << 20)));
    }
}
