//! Finds records by their time. The log is asked for one batch at a time, and is free while that is inflated.

use std::io;
use std::ops::Range;

use chronik_wire::batch::Batch;

use crate::file_format::damaged;
use crate::ids::Offset;

/// The first record among `offsets` that is stamped `timestamp` or later, and its stamp. `batch_at_time` is the
/// log's.
pub(crate) fn find_time(
    timestamp: i64,
    mut offsets: Range<Offset>,
    mut batch_at_time: impl FnMut(i64, Offset) -> io::Result<Option<Vec<u8>>>,
) -> io::Result<Option<(Offset, i64)>> {
    while let Some(bytes) = batch_at_time(timestamp, offsets.start)? {
        let batch = Batch::read(&bytes).map_err(damaged)?;
        if batch.header.base_offset >= offsets.end.0 {
            break;
        }
        let opened = batch.open(usize::MAX).map_err(damaged)?;
        let found =
            opened.records().find(|record| record.timestamp >= timestamp && offsets.contains(&Offset(record.offset)));
        if let Some(record) = found {
            return Ok(Some((Offset(record.offset), record.timestamp)));
        }
        offsets.start = Offset(batch.header.next_offset());
    }
    Ok(None)
}

/// The first record with the latest stamp. `upper_bound` is the latest that any segment has seen, which is most often
/// the answer. Its record may be uncommitted or gone, though.
pub(crate) fn find_latest(
    upper_bound: i64,
    mut find_time: impl FnMut(i64) -> io::Result<Option<(Offset, i64)>>,
) -> io::Result<Option<(Offset, i64)>> {
    let (mut possible, mut guess, mut latest) = (0..=upper_bound, upper_bound, None);
    while !possible.is_empty() {
        possible = match find_time(guess)? {
            found @ Some((_, stamp)) if stamp >= upper_bound => return Ok(found),
            Some((offset, stamp)) => {
                latest = Some((offset, stamp));
                stamp + 1..=*possible.end()
            }
            None => *possible.start()..=guess - 1,
        };
        guess = possible.start().midpoint(*possible.end());
    }
    Ok(latest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), ..Default::default() })]

        #[test]
        fn the_latest_stamp_is_found_under_any_upper_bound(stamps in prop::collection::vec(0..50i64, 0..20), over in 0..3i64) {
            let find = |wanted| Ok((0..).map(Offset).zip(stamps.iter().copied()).find(|(_, stamp)| *stamp >= wanted));
            let latest = stamps.iter().copied().max();
            let expected = latest.and_then(|stamp| find(stamp).unwrap());
            prop_assert_eq!(find_latest(latest.unwrap_or(-1) + over * 1000, find).unwrap(), expected);
        }
    }
}
