//! Compaction: of the records with one key, only the newest stays.
//!
//! Batches still lie end to end afterwards, because a filler stands for each run of offsets that was
//! emptied. The log is locked only to read a piece and to swap segments.
//!
//! Aborted records go, and replace nothing. A marker goes like a tombstone, once its transaction has no record left.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;

use chronik_wire::batch::{self, Aborted, Batch, Header};

use super::segment::Segment;
use super::{Log, ReadLimit, Storage, Summary};
use crate::config::TopicSettings;
use crate::file_format::damaged;
use crate::ids::Offset;

const READ_BYTES: usize = 1 << 20;
/// Bounds a pass's memory. What does not fit is left to the next one.
const MAX_KEYS: usize = 1 << 19;

/// Locks the log for one step, or fails with `Interrupted` once it has been closed.
pub(crate) trait LogAccess {
    fn with_log<T>(&self, step: impl FnOnce(&mut Log) -> io::Result<T>) -> io::Result<T>;
}

/// The closed segments that may be compacted, if enough of them is new since the last time.
pub(crate) fn due(log: &Log, settings: &TopicSettings, high_watermark: Offset, now_ms: i64) -> Option<Vec<Summary>> {
    let last_stable = log.transactions.last_stable(high_watermark);
    let is_ripe = |segment: &Summary| {
        segment.end <= last_stable && now_ms.saturating_sub(segment.max_timestamp) >= settings.compaction_lag_ms
    };
    let closed: Vec<_> = log.segments().take(log.segments.len().checked_sub(1)?).take_while(is_ripe).collect();
    let bytes_after =
        |offset| closed.iter().filter(|segment| segment.end > offset).map(|segment| segment.size_bytes).sum::<u64>();
    let dirty_bytes = bytes_after(log.compacted_to);
    (dirty_bytes > 0 && dirty_bytes as f64 >= settings.dirty_ratio * bytes_after(Offset(-1)) as f64).then_some(closed)
}

struct CompactionPass<'a, L> {
    access: &'a L,
    /// A log that was cut back meanwhile is another log.
    cuts: u64,
    hashers: [RandomState; 2],
    /// By a 128-bit hash of the key.
    newest: HashMap<[u64; 2], i64>,
    /// The producers that had records since their last marker, as far as the log has been rewritten.
    unmarked: RefCell<HashSet<i64>>,
}

impl<L: LogAccess> CompactionPass<'_, L> {
    fn with_log<T>(&self, step: impl FnOnce(&mut Log) -> io::Result<T>) -> io::Result<T> {
        self.access
            .with_log(|log| if log.cuts == self.cuts { step(log) } else { Err(io::ErrorKind::Interrupted.into()) })
    }

    /// Visits the batches of `offsets` until `visit` says false, and gives where it stopped. It is told which
    /// were aborted.
    fn each_batch(
        &self,
        offsets: Range<Offset>,
        mut visit: impl FnMut(Batch<'_>, bool) -> io::Result<bool>,
    ) -> io::Result<Offset> {
        let (mut next, mut bytes) = (offsets.start, Vec::new());
        while next < offsets.end {
            bytes.clear();
            let mut aborted = self.with_log(|log| {
                log.read(next, ReadLimit { end: offsets.end, max_bytes: READ_BYTES, at_least_one: true }, &mut bytes)?;
                let end = batch::end_offset(&bytes).map_or(next, Offset);
                Ok(Aborted::new(log.transactions.aborted_within(next..end).into_iter()))
            })?;
            if bytes.is_empty() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            for batch in batch::split(&bytes) {
                let batch = batch.map_err(damaged)?;
                next = Offset(batch.header.next_offset());
                if !visit(batch, aborted.holds(&batch.header))? {
                    return Ok(next);
                }
            }
        }
        Ok(next)
    }

    fn hash(&self, key: &[u8]) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }

    /// For a marker, says whether it stays. A producer's last one does, because it holds the epoch that fences others.
    fn follow_transaction(&self, header: &Header, may_forget: impl Fn(&Header) -> bool) -> io::Result<Option<bool>> {
        let (producer, mut unmarked) = (header.producer.id, self.unmarked.borrow_mut());
        if !header.is_control() {
            unmarked.extend((header.is_transactional() && !header.is_empty()).then_some(producer));
            return Ok(None);
        }
        let last = self.with_log(|log| Ok(log.transactions.last_marker(producer)))?;
        let is_last = last.is_some_and(|last| last.offset.0 == header.base_offset);
        Ok(Some(unmarked.remove(&producer) || is_last || !may_forget(header)))
    }

    /// Writes one segment in place of a run of them. A tombstone goes only if `may_forget` its batch.
    fn rewrite(
        &self,
        storage: &Storage,
        mut staged: Segment,
        end: Offset,
        may_forget: impl Fn(&Header) -> bool,
    ) -> io::Result<()> {
        let (disk, base, producers) =
            (&*storage.disk, staged.summary.base, self.with_log(|log| Ok(log.producers.clone()))?);
        staged.create(disk)?;
        let mut write = |bytes: &[u8]| {
            staged.write(disk, bytes)?;
            staged.note(disk, &Header::read(bytes).map_err(damaged)?);
            io::Result::Ok(())
        };
        // Where a run of emptied batches starts, and its last.
        let mut emptied: Option<(i64, Header)> = None;
        let filler = |(start, last): (i64, Header)| batch::filler(start..last.next_offset(), &last);
        let mut removed_markers = Vec::new();
        self.each_batch(base..end, |batch, is_aborted| {
            let header = batch.header;
            let keeps_marker = self.follow_transaction(&header, &may_forget)?;
            removed_markers.extend((keeps_marker == Some(false)).then_some(Offset(header.base_offset)));
            let (bytes, count) = batch.open(usize::MAX).map_err(damaged)?.retain(|record| {
                let is_replaced = record.key.is_some_and(|key| self.newest.get(&self.hash(key)) > Some(&record.offset));
                keeps_marker.unwrap_or(!is_aborted && !is_replaced && (record.value.is_some() || !may_forget(&header)))
            });
            // A producer's last batches are how a restart learns its sequence, records or none.
            let is_needed = count > 0 || producers.remembers(&header);
            let continues = |(start, last): &mut (i64, Header)| {
                !is_needed
                    && last.leader_epoch == header.leader_epoch
                    && header.next_offset() - *start <= i32::MAX.into()
            };
            if let Some(run) = emptied.take_if(|run| !continues(run)) {
                write(&filler(run))?;
            }
            match is_needed {
                true => write(&bytes)?,
                false => emptied.get_or_insert((header.base_offset, header)).1 = header,
            }
            Ok(true)
        })?;
        emptied.map_or(Ok(()), |run| write(&filler(run)))?;
        staged.file.get(disk)?.sync()?;
        // The old files are freed here, outside the lock.
        self.with_log(|log| log.swap_in(staged).inspect(|_| log.transactions.forget_markers(&removed_markers)))
            .map(drop)
    }
}

/// Compacts the segments that [`due`] gave. `Interrupted` means that the log changed under it.
pub(crate) fn compact(
    access: &impl LogAccess,
    segments: &[Summary],
    settings: &TopicSettings,
    now_ms: i64,
) -> io::Result<()> {
    let (Some(first), Some(last)) = (segments.first(), segments.last()) else { return Ok(()) };
    let (cuts, clean_end, storage, dir) = access
        .with_log(|log| Ok((log.cuts, log.compacted_to.max(first.base), log.storage.clone(), log.dir.clone())))?;
    let (mut pass, mut newest) = (
        CompactionPass {
            access,
            cuts,
            hashers: Default::default(),
            newest: HashMap::new(),
            unmarked: RefCell::default(),
        },
        HashMap::new(),
    );
    let mapped_end = pass.each_batch(clean_end..last.end, |batch, is_aborted| {
        if is_aborted || batch.header.is_control() {
            return Ok(true);
        }
        let opened = batch.open(usize::MAX).map_err(damaged)?;
        newest.extend(opened.records().filter_map(|record| Some((pass.hash(record.key?), record.offset))));
        Ok(newest.len() < MAX_KEYS)
    })?;
    pass.newest = newest;
    // A record may remove an older one only once it is on this disk itself.
    for segment in segments.iter().filter(|segment| segment.end > clean_end) {
        let file = pass.with_log(|log| {
            let found = log.segments.iter_mut().find(|found| found.summary.base == segment.base);
            found.ok_or(io::ErrorKind::Interrupted)?.file.get(&*storage.disk)
        })?;
        if let Err(error) = file.sync() {
            return pass.with_log(|log| {
                log.has_failed = true;
                Err(error)
            });
        }
    }
    storage.disk.sync_dir(&dir)?;

    // An earlier pass has removed what such a tombstone deletes, and readers have had their time.
    let may_forget = |header: &Header| {
        header.next_offset() <= clean_end.0
            && now_ms.saturating_sub(header.max_timestamp) >= settings.tombstone_retention_ms
    };
    let mut left = &segments[..segments.partition_point(|segment| segment.base < mapped_end)];
    while let Some(first) = left.first() {
        let mut size_bytes = 0;
        let fitting = left.iter().take_while(|segment| {
            size_bytes += segment.size_bytes;
            size_bytes <= settings.segment_bytes
        });
        let (run, rest) = left.split_at(fitting.count().max(1));
        let (staged, end) = (Segment::staged(&dir, first.base), run[run.len() - 1].end);
        pass.rewrite(&storage, staged, end, may_forget)
            .inspect_err(|_| drop(Segment::staged(&dir, first.base).remove(&*storage.disk)))?;
        left = rest;
    }
    pass.with_log(|log| {
        log.compacted_to = mapped_end;
        Ok(())
    })
}
