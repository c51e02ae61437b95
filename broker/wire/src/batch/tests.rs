use kafka_protocol::records::RecordBatchDecoder;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

type Input = (u32, Option<Vec<u8>>, Option<Vec<u8>>);

fn build(records: &[Input]) -> Vec<u8> {
    let mut builder = Builder::default();
    for (timestamp, key, value) in records {
        builder.push(i64::from(*timestamp >> 2), key.as_deref(), value.as_deref());
    }
    builder.finish(Producer::NONE)
}

#[test]
fn a_false_record_count_is_refused_despite_a_good_checksum() {
    for mut builder in Codec::ALL.map(Builder::compressed) {
        builder.push(0, None, Some(b"only one")).count = 2;
        let bytes = builder.finish(Producer::NONE);
        assert_eq!(Batch::read(&bytes).unwrap().check(99), Err(BatchError::Inconsistent));
    }
}

#[test]
fn a_thinned_batch_keeps_its_offsets_and_an_appended_one_has_one_time() {
    for mut builder in Codec::ALL.map(Builder::compressed) {
        let mut bytes = builder.push(5, None, None).push(6, None, None).push(7, None, None).finish(Producer::NONE);
        set_time(&mut bytes, 99, true);
        let (thinned, count) = Batch::read(&bytes).unwrap().open(99).unwrap().retain(|record| record.offset == 1);
        let batch = Batch::read(&thinned).unwrap();
        let records: Vec<_> =
            batch.open(99).unwrap().records().map(|record| (record.offset, record.timestamp)).collect();
        assert_eq!((count, batch.header.next_offset(), batch.check_crc(), records), (1, 3, Ok(()), vec![(1, 99)]));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

    #[test]
    fn a_built_batch_reads_the_same_here_and_in_the_library(records in vec(any::<Input>(), 1..20), base in 0..1i64 << 40) {
        let mut bytes = build(&records);
        assign(&mut bytes, base, 7);
        let batch = Batch::read(&bytes).unwrap();
        prop_assert_eq!(batch.check(0).map(|checked| checked.max_timestamp), Ok(batch.header.max_timestamp));
        prop_assert_eq!(batch.header.next_offset(), base + records.len() as i64);

        let theirs = RecordBatchDecoder::decode(&mut &bytes[..]).unwrap().records;
        let theirs = theirs.iter().map(|record| Record {
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.as_deref(),
            value: record.value.as_deref(),
        });
        let opened = batch.open(0).unwrap();
        let ours: Vec<_> = opened.records().collect();
        prop_assert_eq!(&ours, &theirs.collect::<Vec<_>>());
        prop_assert!(ours.iter().map(|record| record.value).eq(records.iter().map(|input| input.2.as_deref())));
    }

    #[test]
    fn a_batch_sealed_in_place_is_the_same_batch(rounds in vec(vec(any::<Input>(), 1..5), 1..3), codec in 0..5usize) {
        let mut reused = Builder::compressed(Codec::ALL[codec]);
        for records in rounds {
            reused.clear();
            for (timestamp, key, value) in &records {
                reused.push(i64::from(*timestamp), key.as_deref(), value.as_deref());
            }
            let producers = [Producer::NONE, Producer { id: 4, epoch: 1, base_sequence: 9 }];
            for (producer, copy) in producers.map(|producer| (producer, reused.finish(producer))) {
                reused.seal(producer);
                prop_assert_eq!(reused.sealed(), copy);
            }
            let batch = Batch::read(reused.sealed()).unwrap();
            prop_assert!(batch.check(1 << 20).is_ok() && batch.header.record_count() == records.len());
        }
    }

    #[test]
    fn any_flipped_bit_or_cut_is_noticed(records in vec(any::<Input>(), 1..5), at: Index, bit in 0..8u8) {
        let mut bytes = build(&records);
        prop_assert!(Batch::read(&bytes[..at.index(bytes.len())]).is_err());
        let at = MAGIC_AT + at.index(bytes.len() - MAGIC_AT);
        bytes[at] ^= 1 << bit;
        prop_assert!(Batch::read(&bytes).and_then(|batch| batch.check(0)).is_err());
    }
}
