//! A partition's records on disk: segments, their indexes, recovery, retention and compaction.

mod admission;
pub(crate) mod compaction;
mod disk;
mod epochs;
mod index;
mod prefetch;
mod producers;
mod recovery;
pub(crate) mod retention;
mod segment;
#[cfg(test)]
pub(crate) mod simulated;
mod span;
mod start_marker;
#[cfg(test)]
pub(crate) mod tests;
mod timestamps;
mod transactions;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use admission::{Admission, ProducerDescription};
use chronik_wire::batch::{self, Batch};
pub(crate) use disk::{Disk, DiskFile, RealDisk};
use epochs::Epochs;
pub(crate) use prefetch::Prefetch;
use producers::Producers;
use segment::Segment;
pub(crate) use segment::{ReadLimit, Summary};
pub(crate) use span::Span;
pub(crate) use timestamps::{find_latest, find_time};
use transactions::Transactions;

use crate::file_format::damaged;
use crate::ids::{LeaderEpoch, Offset};

/// The disk that a node's logs share, and how much of it they use.
#[derive(Clone)]
pub(crate) struct Storage {
    pub(crate) disk: Arc<dyn Disk>,
    used_bytes: Arc<AtomicU64>,
}

impl Storage {
    pub(crate) fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, used_bytes: Arc::default() }
    }

    pub(crate) fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Ordering::Relaxed)
    }
}

pub(crate) struct Log {
    /// Producers may go on from a deleted topic of the same name.
    pub(crate) has_predecessor: bool,
    storage: Storage,
    dir: PathBuf,
    /// Empty until the first write, which makes the directory.
    segments: Vec<Segment>,
    /// What its start marker says. A log gets one with its second segment.
    marked_start: Option<Offset>,
    end: Offset,
    /// Records below this survive a power cut.
    flushed: Offset,
    /// Whether anything in this log may have been promised to survive one.
    was_flushed: bool,
    size_bytes: u64,
    /// How many directories, from the log's own upwards, have entries that are not synced.
    unsynced_dirs: usize,
    /// How many of them a flush that has not finished was to sync.
    syncing_dirs: usize,
    /// Rises when the log is cut back, which voids a flush that is under way.
    cuts: u64,
    /// After a failed sync the kernel may have dropped the data, so nothing more is written.
    has_failed: bool,
    /// A read has met damage, so the next start has to check everything.
    is_damaged: bool,
    /// When the active segment was first seen to hold a record.
    active_since_ms: Option<i64>,
    /// No two records below this have one key. Unknown, and so 0, after a restart.
    compacted_to: Offset,
    epochs: Epochs,
    producers: Producers,
    pub(crate) transactions: Transactions,
}

/// The slow part of a flush, which runs without the log.
pub(crate) struct Flush {
    disk: Arc<dyn Disk>,
    files: Vec<Arc<dyn DiskFile>>,
    dirs: Vec<PathBuf>,
    end: Offset,
    cuts: u64,
}

impl Flush {
    pub(crate) fn run(&self) -> io::Result<()> {
        self.files.iter().try_for_each(|file| file.sync())?;
        self.dirs.iter().try_for_each(|dir| self.disk.sync_dir(dir))
    }
}

impl Log {
    pub(crate) fn new(storage: Storage, dir: PathBuf) -> Self {
        Self {
            has_predecessor: false,
            storage,
            dir,
            segments: Vec::new(),
            marked_start: None,
            end: Offset(0),
            flushed: Offset(0),
            was_flushed: false,
            size_bytes: 0,
            unsynced_dirs: 0,
            syncing_dirs: 0,
            cuts: 0,
            has_failed: false,
            is_damaged: false,
            active_since_ms: None,
            compacted_to: Offset(0),
            epochs: Epochs::default(),
            producers: Producers::default(),
            transactions: Transactions::default(),
        }
    }

    pub(crate) fn start(&self) -> Offset {
        self.segments.first().map_or(self.end, |segment| segment.summary.base)
    }

    pub(crate) fn end(&self) -> Offset {
        self.end
    }

    pub(crate) fn flushed(&self) -> Offset {
        self.flushed
    }

    pub(crate) fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = Summary> + Clone {
        self.segments.iter().map(|segment| segment.summary)
    }

    pub(crate) fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.last()
    }

    /// The newest epoch here that is not after `epoch`, and the offset at which it ends.
    pub(crate) fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.epochs.end_of(epoch, self.end)
    }

    fn check_writable(&self) -> io::Result<()> {
        match self.has_failed {
            true => Err(io::Error::other("the log stopped after a storage error; restart the node")),
            false => Ok(()),
        }
    }

    /// Appends whole batches that already carry the next offsets.
    pub(crate) fn append(&mut self, batches: &[u8], segment_bytes: u64) -> io::Result<()> {
        self.check_writable()?;
        let mut next = self.end.0;
        for batch in batch::split(batches) {
            let header = batch.map_err(damaged)?.header;
            if std::mem::replace(&mut next, header.next_offset()) != header.base_offset {
                return Err(damaged(format!("a batch at offset {} does not continue the log", header.base_offset)));
            }
        }
        let is_full = |last: Summary| last.end > last.base && last.size_bytes + batches.len() as u64 > segment_bytes;
        if self.segments.last().is_none_or(|last| is_full(last.summary)) {
            self.roll()?;
        }
        let active = self.segments.len() - 1;
        self.segments[active].write(&*self.storage.disk, batches)?;
        batch::split(batches).flatten().for_each(|batch| self.note(&batch));
        self.set_size(self.size_bytes + batches.len() as u64);
        Ok(())
    }

    fn note(&mut self, batch @ Batch { header, .. }: &Batch<'_>) {
        if let Some(active) = self.segments.last_mut() {
            active.note(&*self.storage.disk, header);
        }
        self.epochs.note(LeaderEpoch(header.leader_epoch), self.end);
        self.producers.note(header);
        self.transactions.note(batch);
        self.end = Offset(header.next_offset());
    }

    fn roll(&mut self) -> io::Result<()> {
        let disk = &*self.storage.disk;
        match self.segments.last_mut() {
            Some(active) => active.index.write_all(disk)?,
            None => disk.create_dir(&self.dir)?,
        }
        let mut segment = Segment::new(&self.dir, self.end);
        segment.create(disk)?;
        self.unsynced_dirs = self.unsynced_dirs.max(if self.segments.is_empty() { 2 } else { 1 });
        self.segments.push(segment);
        self.active_since_ms = None;
        if self.segments.len() > 1 && self.marked_start.is_none() {
            self.mark_start(self.start());
        }
        self.account();
        Ok(())
    }

    /// Closes the active segment once it has held records for `age_ms`, so that they can be compacted.
    pub(crate) fn roll_if_older(&mut self, age_ms: i64, now_ms: i64) -> io::Result<()> {
        let has_records = !self.has_failed && self.segments.last().is_some_and(|active| active.summary.base < self.end);
        if has_records && now_ms - *self.active_since_ms.get_or_insert(now_ms) >= age_ms { self.roll() } else { Ok(()) }
    }

    /// Puts a staged segment in place of the closed ones that cover the same offsets. After a crash
    /// between the rename and the removals, recovery finishes the job.
    fn swap_in(&mut self, staged: Segment) -> io::Result<Vec<Arc<dyn DiskFile>>> {
        self.check_writable()?;
        let first = self.segments.iter().position(|old| old.summary.base == staged.summary.base);
        let after = self.segments.iter().position(|old| old.summary.base == staged.summary.end);
        let (first, after) = first.zip(after).ok_or(io::ErrorKind::Interrupted)?;
        self.remove_checkpoint()?;
        let disk = &*Arc::clone(&self.storage.disk);
        let mut freed = vec![self.segments[first].file.get(disk)?];
        let swap = || {
            let promoted = staged.promote(disk, &self.dir)?;
            let old: Vec<_> = self.segments.splice(first..after, [promoted]).collect();
            disk.sync_dir(&self.dir)?;
            old.into_iter().skip(1).try_for_each(|mut old| old.remove(disk).map(|file| freed.push(file)))?;
            disk.sync_dir(&self.dir)
        };
        let outcome = swap();
        self.has_failed |= outcome.is_err();
        self.account();
        outcome.map(|()| freed)
    }

    fn account(&mut self) {
        self.set_size(self.segments().map(|segment| segment.size_bytes).sum());
    }

    fn set_size(&mut self, size_bytes: u64) {
        let change = size_bytes.wrapping_sub(std::mem::replace(&mut self.size_bytes, size_bytes));
        self.storage.used_bytes.fetch_add(change, Ordering::Relaxed);
    }

    /// Appends whole batches to `out`, from the one that holds `offset`, within one segment.
    pub(crate) fn read(&mut self, offset: Offset, limit: ReadLimit, out: &mut Vec<u8>) -> io::Result<()> {
        if offset < self.start() || offset >= limit.end.min(self.end) {
            return Ok(());
        }
        let (holder, before) = (self.segments.partition_point(|segment| segment.summary.end <= offset), out.len());
        self.segments[holder].read(&*self.storage.disk, offset, limit, out).inspect_err(|error| {
            out.truncate(before);
            if error.kind() == io::ErrorKind::InvalidData && !std::mem::replace(&mut self.is_damaged, true) {
                tracing::error!("{error}; restart this node, and it copies what follows from a replica");
                let _ = self.remove_checkpoint();
            }
        })
    }

    /// The batches that [`Log::read`] would give, if they need not be read. It is left to report any error.
    pub(crate) fn span(&mut self, offset: Offset, limit: ReadLimit) -> Option<Span> {
        if offset < self.start() || offset >= limit.end.min(self.end) || self.is_damaged {
            return None;
        }
        let holder = self.segments.partition_point(|segment| segment.summary.end <= offset);
        self.segments[holder].span(&*self.storage.disk, offset, limit).ok()?
    }

    /// The first batch that ends after `from`, and has a record stamped `timestamp` or later.
    pub(crate) fn batch_at_time(&mut self, timestamp: i64, from: Offset) -> io::Result<Option<Vec<u8>>> {
        let is_candidate = |summary: Summary| summary.max_timestamp >= timestamp && summary.end > from;
        let candidates = self.segments.iter_mut().filter(|segment| is_candidate(segment.summary));
        let mut found = candidates.map(|segment| segment.batch_at_time(&*self.storage.disk, timestamp, from));
        found.find_map(Result::transpose).transpose()
    }

    /// The epoch of the leader that wrote the record at `offset`, or the last one before it.
    pub(crate) fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(offset)
    }

    /// One flush at a time: beginning another gives this one up, and does its work too.
    pub(crate) fn begin_flush(&mut self) -> io::Result<Flush> {
        self.check_writable()?;
        self.was_flushed = true;
        let (disk, flushed) = (Arc::clone(&self.storage.disk), self.flushed);
        let unflushed = self.segments.iter_mut().filter(|segment| segment.summary.end > flushed);
        let files = unflushed.map(|segment| segment.file.get(&*disk)).collect::<io::Result<_>>()?;
        self.syncing_dirs = self.syncing_dirs.max(std::mem::take(&mut self.unsynced_dirs));
        let dirs = self.dir.ancestors().take(self.syncing_dirs).map(PathBuf::from).collect();
        Ok(Flush { disk, files, dirs, end: self.end, cuts: self.cuts })
    }

    pub(crate) fn finish_flush(&mut self, flush: &Flush, outcome: io::Result<()>) -> io::Result<()> {
        self.has_failed |= outcome.is_err();
        self.syncing_dirs = 0;
        if !self.has_failed && flush.cuts == self.cuts {
            self.flushed = self.flushed.max(flush.end);
        }
        outcome
    }

    /// Durably drops the batch that holds `offset`, and all after it.
    pub(crate) fn truncate(&mut self, offset: Offset) -> io::Result<()> {
        if offset >= self.end {
            return Ok(());
        }
        if offset <= self.start() {
            return self.restart_at(offset);
        }
        let mut first_cut = BTreeMap::new();
        if self.producers.would_lose_one(offset) {
            // What cannot be read is about to go.
            let _ = self.scan_from(offset, |Batch { header, .. }| {
                if header.producer.base_sequence >= 0 {
                    first_cut.entry(header.producer.id).or_insert(header.producer);
                }
            });
        }
        self.cut(|log| {
            while let Some(mut later) = log.segments.pop_if(|last| last.summary.base > offset) {
                later.remove(&*log.storage.disk)?;
            }
            let holder = log.segments.len() - 1;
            log.segments[holder].truncate(&*log.storage.disk, offset)?;
            log.end = log.segments[holder].summary.end;
            log.flushed = log.flushed.min(log.end);
            log.epochs.truncate(log.end);
            log.producers.truncate(log.end, &first_cut);
            if !log.transactions.truncate(log.end) {
                let (mut again, end) = (Transactions::default(), log.end);
                log.scan_from(log.start(), |batch| {
                    again.note(batch);
                    again.settle_below(end);
                })?;
                log.transactions = again;
            }
            Ok(())
        })
    }

    /// Visits the batches from `offset` on, until the log ends or cannot be read.
    fn scan_from(&mut self, mut offset: Offset, mut visit: impl FnMut(&Batch<'_>)) -> io::Result<()> {
        let (limit, mut bytes) = (ReadLimit { end: self.end, max_bytes: 1 << 20, at_least_one: true }, Vec::new());
        while self.read(offset, limit, &mut bytes).map(|()| !bytes.is_empty())? {
            for batch in batch::split(&bytes).map_while(Result::ok) {
                visit(&batch);
                offset = Offset(batch.header.next_offset());
            }
            bytes.clear();
        }
        Ok(())
    }

    /// Drops every record, and goes on from `offset`.
    pub(crate) fn restart_at(&mut self, offset: Offset) -> io::Result<()> {
        self.cut(|log| {
            log.remove_marker()?;
            while let Some(mut segment) = log.segments.pop() {
                segment.remove(&*log.storage.disk)?;
            }
            (log.end, log.flushed) = (offset, offset);
            (log.epochs, log.producers, log.transactions) = Default::default();
            log.roll()
        })
    }

    fn cut(&mut self, cut: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        self.check_writable()?;
        (self.cuts, self.compacted_to) = (self.cuts + 1, Offset(0));
        let prepared = if self.segments.is_empty() { Ok(()) } else { self.remove_checkpoint() };
        let outcome = prepared.and_then(|()| cut(self)).and_then(|()| self.storage.disk.sync_dir(&self.dir));
        if outcome.is_err() {
            self.has_failed = true;
            self.end = self.segments.last().map_or(self.end, |last| last.summary.end);
        }
        self.account();
        outcome
    }

    /// Removes the segments that end at or before `offset`, and never passes `high_watermark`.
    /// Drop the returned files outside any lock: that is when their space is freed.
    pub(crate) fn remove_below(
        &mut self,
        offset: Offset,
        high_watermark: Offset,
    ) -> io::Result<Vec<Arc<dyn DiskFile>>> {
        // The active segment is closed even if it cannot go yet, or a busy log would never shrink.
        if offset >= self.end && self.segments.last().is_some_and(|active| active.summary.base < self.end) {
            self.roll()?;
        }
        let closed = self.segments.len().saturating_sub(1);
        let count = self.segments[..closed].partition_point(|old| old.summary.end <= offset.min(high_watermark));
        if count > 0 && count == closed && self.was_flushed {
            // The active segment's name is about to be all that remembers the log's offset.
            self.storage.disk.sync_dir(&self.dir)?;
        }
        if count > 0 {
            self.mark_start(self.segments[count].summary.base);
        }
        let mut removed = Vec::new();
        let outcome = (0..count)
            .try_for_each(|number| self.segments[number].remove(&*self.storage.disk).map(|file| removed.push(file)));
        self.segments.drain(..removed.len());
        self.flushed = self.flushed.max(self.start());
        self.epochs.forget_before(self.start());
        self.transactions.forget_before(self.start());
        self.account();
        outcome.map(|()| removed)
    }

    /// Removes the log's own files, and its directory unless something else is in it. The first segment goes
    /// last: what a crash leaves must not look like a log that retention has trimmed, in case the replica is
    /// wanted again.
    pub(crate) fn destroy(mut self) -> io::Result<()> {
        if self.segments.is_empty() {
            return Ok(());
        }
        self.set_size(0);
        self.remove_marker()?;
        let disk = &*self.storage.disk;
        disk.remove(&self.dir.join(recovery::CHECKPOINT_FILE))?;
        let (first, later) = self.segments.split_at_mut(1);
        for segments in [later, first].into_iter().filter(|segments| !segments.is_empty()) {
            segments.iter_mut().rev().try_for_each(|segment| segment.remove(disk).map(drop))?;
            disk.sync_dir(&self.dir)?;
        }
        disk.remove_dir(&self.dir)
    }

    /// Hands over the log, and leaves an empty one that refuses writes.
    pub(crate) fn take(&mut self) -> Self {
        let stopped = Self { has_failed: true, ..Self::new(self.storage.clone(), self.dir.clone()) };
        std::mem::replace(self, stopped)
    }
}
