//! One file of a log: a signature, then batches end to end, exactly as they go over the wire.

use std::io;
use std::path::Path;
use std::sync::Arc;

use chronik_wire::batch::{self, HEADER_BYTES, Header};
use serde::{Deserialize, Serialize};

use super::disk::{Disk, DiskFile, Handle};
use super::index::{Entry, Index};
use super::span::Span;
use crate::file_format::{Signature, at, damaged};
use crate::ids::Offset;

pub(super) const SIGNATURE: &Signature = b"\x01CHRONLG";
pub(super) const STAGED_SUFFIX: &str = ".compacting";
pub(super) const FIRST_POSITION: u64 = SIGNATURE.len() as u64;
/// Every batch starts less than this far after an indexed one.
const INDEX_INTERVAL_BYTES: u64 = 4096;
/// Below this, reading too much costs less than asking the index where to stop.
const WORTH_A_SEARCH_BYTES: usize = 128 << 10;
/// Below this, copying costs less than a system call and a packet of their own.
const LEAST_SPAN_BYTES: usize = 64 << 10;

/// What is known of a segment without reading it. Stored in checkpoints.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) base: Offset,
    pub(crate) end: Offset,
    pub(crate) size_bytes: u64,
    /// -1 if no record has one.
    pub(crate) max_timestamp: i64,
    pub(super) indexed_position: u64,
}

pub(super) struct Segment {
    pub(super) summary: Summary,
    pub(super) file: Handle,
    pub(super) index: Index,
    /// From this position on, this process has written the file, and so has seen the batches whole.
    pub(super) written_from: u64,
    /// The position and offset at which the last read began, and those at which it ended. One follower most often
    /// asks for what the other just got, and then for what comes next.
    pub(super) last_read: [(u64, Offset); 2],
}

/// How much one read may return.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReadLimit {
    /// Only batches that end at or before this.
    pub(crate) end: Offset,
    pub(crate) max_bytes: usize,
    /// Return the first batch even if it is over `max_bytes`, so that a reader always advances.
    pub(crate) at_least_one: bool,
}

impl Segment {
    /// Describes an empty segment, and touches no file.
    pub(super) fn new(dir: &Path, base: Offset) -> Self {
        Self::named(dir, base, "")
    }

    /// One that is being written to replace others, under names that recovery removes.
    pub(super) fn staged(dir: &Path, base: Offset) -> Self {
        Self::named(dir, base, STAGED_SUFFIX)
    }

    /// Gives a staged segment its real names, in place of any files that have them.
    pub(super) fn promote(mut self, disk: &dyn Disk, dir: &Path) -> io::Result<Self> {
        self.index.write_all(disk)?;
        let mut real = Self { summary: self.summary, ..Self::new(dir, self.summary.base) };
        real.index.entries_in_file = self.index.entries_in_file;
        if real.index.entries_in_file > 0 {
            disk.rename(&self.index.file.path, &real.index.file.path)?;
        }
        disk.rename(&self.file.path, &real.file.path).map(|()| real)
    }

    fn named(dir: &Path, base: Offset, suffix: &str) -> Self {
        let file = |extension| Handle::new(dir.join(format!("{:020}.{extension}{suffix}", base.0)));
        let summary = Summary {
            base,
            end: base,
            size_bytes: FIRST_POSITION,
            max_timestamp: -1,
            indexed_position: FIRST_POSITION,
        };
        Self {
            summary,
            file: file("log"),
            index: Index::new(file("index")),
            written_from: u64::MAX,
            last_read: [(FIRST_POSITION, base); 2],
        }
    }

    /// Makes the file of an empty segment.
    pub(super) fn create(&mut self, disk: &dyn Disk) -> io::Result<()> {
        let file = self.file.get(disk)?;
        file.truncate(0)?;
        file.write(SIGNATURE, 0)
    }

    /// Writes batches after the last. Each must then be passed to [`Segment::note`].
    pub(super) fn write(&mut self, disk: &dyn Disk, batches: &[u8]) -> io::Result<()> {
        let file = self.file.get(disk)?;
        self.written_from = self.written_from.min(self.summary.size_bytes);
        file.write(batches, self.summary.size_bytes).inspect_err(|_| {
            // Whole batches of a refused write must not come back at the next recovery.
            let _ = file.truncate(self.summary.size_bytes);
        })
    }

    /// Accounts for the batch that lies next in the file.
    pub(super) fn note(&mut self, disk: &dyn Disk, header: &Header) {
        let summary = &mut self.summary;
        if summary.size_bytes - summary.indexed_position >= INDEX_INTERVAL_BYTES {
            summary.indexed_position = summary.size_bytes;
            let entry =
                Entry { offset: summary.end, position: summary.size_bytes, timestamp_before: summary.max_timestamp };
            self.index.push(disk, entry);
        }
        summary.end = Offset(header.next_offset());
        summary.size_bytes += header.size_bytes as u64;
        summary.max_timestamp = summary.max_timestamp.max(header.max_timestamp);
    }

    fn header_in(&self, bytes: &[u8]) -> io::Result<Header> {
        Header::read(bytes).map_err(|error| at(&self.file.path)(damaged(error)))
    }

    /// The position and base offset of the batch that holds `offset`.
    fn locate(&mut self, disk: &dyn Disk, offset: Offset) -> io::Result<(u64, Offset)> {
        let known = self.last_read.into_iter().find(|(_, base)| *base == offset);
        known.map_or_else(|| self.last_start(disk, offset, u64::MAX), Ok)
    }

    /// The position and base offset of the last batch that starts at or before both `offset` and `position`. One of
    /// them must be inside the segment.
    fn last_start(&mut self, disk: &dyn Disk, offset: Offset, position: u64) -> io::Result<(u64, Offset)> {
        let entry = self.index.last(disk, |entry| entry.offset <= offset && entry.position <= position)?;
        let (start, base) = entry.map_or((FIRST_POSITION, self.summary.base), |entry| (entry.position, entry.offset));
        if base == offset {
            return Ok((start, base));
        }
        let mut window = [0; INDEX_INTERVAL_BYTES as usize + HEADER_BYTES];
        let length = window.len().min(self.summary.size_bytes.saturating_sub(start) as usize);
        self.file.get(disk)?.read(&mut window[..length], start)?;
        let mut skipped = 0;
        loop {
            let header = self.header_in(window.get(skipped..length).unwrap_or_default())?;
            if header.next_offset() > offset.0 || start + (skipped + header.size_bytes) as u64 > position {
                return Ok((start + skipped as u64, Offset(header.base_offset)));
            }
            skipped += header.size_bytes;
        }
    }

    /// The batches that a read would give, if they are many bytes that this process wrote.
    pub(super) fn span(&mut self, disk: &dyn Disk, offset: Offset, limit: ReadLimit) -> io::Result<Option<Span>> {
        let Summary { size_bytes: file_bytes, end: last_end, .. } = self.summary;
        if file_bytes.saturating_sub(self.written_from) < LEAST_SPAN_BYTES as u64 {
            return Ok(None);
        }
        let (position, _) = self.locate(disk, offset)?;
        if position < self.written_from || file_bytes - position < LEAST_SPAN_BYTES as u64 {
            return Ok(None);
        }
        let (file, mut first) = (self.file.get(disk)?, [0; HEADER_BYTES]);
        file.read(&mut first, position)?;
        let least_bytes = if limit.at_least_one { self.header_in(&first)?.size_bytes } else { 0 };
        let farthest = position.saturating_add(limit.max_bytes.max(least_bytes) as u64);
        let (stop, end) = match farthest >= file_bytes && limit.end >= last_end {
            true => (file_bytes, last_end),
            false => self.last_start(disk, limit.end, farthest)?,
        };
        let size_bytes = stop.saturating_sub(position) as usize;
        Ok((size_bytes >= LEAST_SPAN_BYTES).then_some(Span { file, position, size_bytes, end }))
    }

    /// A length that covers the batches that end within `max_bytes` of `position`, and little of the one that
    /// does not. Each of them is followed by another, which starts close after an indexed one.
    fn whole_within(&mut self, disk: &dyn Disk, position: u64, max_bytes: usize) -> io::Result<usize> {
        if max_bytes < WORTH_A_SEARCH_BYTES {
            return Ok(max_bytes);
        }
        let last = self.index.last(disk, |entry| entry.position <= position + max_bytes as u64)?;
        let end = last.map_or(FIRST_POSITION, |entry| entry.position) + INDEX_INTERVAL_BYTES;
        Ok(max_bytes.min(end.saturating_sub(position) as usize))
    }

    /// Appends whole batches to `out`, from the one that holds `offset`.
    pub(super) fn read(
        &mut self,
        disk: &dyn Disk,
        offset: Offset,
        limit: ReadLimit,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        let (position, base) = self.locate(disk, offset)?;
        let (file, start) = (self.file.get(disk)?, out.len());
        let available = (self.summary.size_bytes - position) as usize;
        let wanted =
            if limit.max_bytes < available { self.whole_within(disk, position, limit.max_bytes)? } else { available };
        let read = |out: &mut Vec<u8>, length: usize| {
            out.resize(start + length.min(available), 0);
            file.read(&mut out[start..], position)
        };
        read(out, wanted.max(HEADER_BYTES))?;
        let first_bytes = self.header_in(&out[start..])?.size_bytes;
        if first_bytes > available {
            return Err(at(&self.file.path)(damaged(format!("the batch at offset {base} has a false length"))));
        } else if first_bytes > out.len() - start && (limit.at_least_one || first_bytes <= limit.max_bytes) {
            read(out, first_bytes)?;
        }
        let whole = batch::split(&out[start..]).map_while(Result::ok);
        let allowed = whole.take_while(|batch| batch.header.next_offset() <= limit.end.0);
        let (mut length, mut next) = (0, base);
        for batch in allowed {
            // The checksum does not cover the offset.
            let is_whole = batch.check_crc().is_ok() && batch.header.base_offset == next.0;
            if !is_whole && length == 0 {
                return Err(at(&self.file.path)(damaged(format!("the batch at offset {next} is damaged"))));
            } else if !is_whole {
                break;
            }
            (length, next) = (length + batch.header.size_bytes, Offset(batch.header.next_offset()));
        }
        out.truncate(start + length);
        self.last_read = [(position, base), (position + length as u64, next)];
        Ok(())
    }

    /// The first batch that ends after `from`, and has a record stamped `timestamp` or later.
    pub(super) fn batch_at_time(
        &mut self,
        disk: &dyn Disk,
        timestamp: i64,
        from: Offset,
    ) -> io::Result<Option<Vec<u8>>> {
        let entry = self.index.last(disk, |entry| entry.timestamp_before < timestamp || entry.offset <= from)?;
        let mut position = entry.map_or(FIRST_POSITION, |entry| entry.position);
        let (file, mut bytes) = (self.file.get(disk)?, vec![0; HEADER_BYTES]);
        while position < self.summary.size_bytes {
            file.read(&mut bytes, position)?;
            let header = self.header_in(&bytes)?;
            if header.max_timestamp >= timestamp && header.next_offset() > from.0 && !header.is_empty() {
                bytes.resize(header.size_bytes.min((self.summary.size_bytes - position) as usize), 0);
                return file.read(&mut bytes, position).map(|()| Some(bytes));
            }
            position += header.size_bytes as u64;
        }
        Ok(None)
    }

    /// Durably drops the batch that holds `offset`, and all after it.
    pub(super) fn truncate(&mut self, disk: &dyn Disk, offset: Offset) -> io::Result<()> {
        let (position, base) = self.locate(disk, offset)?;
        let file = self.file.get(disk)?;
        self.last_read = [(position, base); 2];
        file.truncate(position)?;
        let last = self.index.truncate(disk, position)?;
        self.summary.indexed_position = last.map_or(FIRST_POSITION, |entry| entry.position);
        (self.summary.size_bytes, self.summary.end) = (position, base);
        file.sync()
    }

    /// Unlinks the files. Freeing a large file's space is slow, and happens when the returned
    /// handle is dropped, so drop it outside any lock.
    pub(super) fn remove(&mut self, disk: &dyn Disk) -> io::Result<Arc<dyn DiskFile>> {
        let file = self.file.get(disk)?;
        disk.remove(&self.index.file.path)?;
        disk.remove(&self.file.path)?;
        Ok(file)
    }
}
