//! Brings what a read will need into the page cache, without the log, so that the read never waits for the disk.

use std::io;
use std::sync::Arc;

use super::segment::FIRST_POSITION;
use super::{DiskFile, Log, index};
use crate::ids::Offset;

/// A reader this close to the log's end reads what was just written.
const TAIL_BYTES: u64 = 8 << 20;
/// One byte is tried in each step. The kernel reads and evicts a file in runs.
const STEP_BYTES: usize = 256 << 10;

enum Start {
    Known(u64),
    /// The index file, and its number of entries.
    InIndex(Arc<dyn DiskFile>, u64),
}

pub(crate) struct Prefetch {
    file: Arc<dyn DiskFile>,
    file_bytes: u64,
    start: Start,
    offset: Offset,
    max_bytes: usize,
}

type Read = fn(&dyn DiskFile, &mut [u8], u64) -> io::Result<()>;

impl Prefetch {
    /// Calls `read` for the index's entries, and for up to `piece_bytes` at each step and at the end. Gives the
    /// length that this covers.
    fn visit(&self, piece_bytes: usize, read: Read) -> io::Result<usize> {
        let start = match &self.start {
            Start::Known(position) => *position,
            Start::InIndex(file, entries) => {
                let found = index::search_file(
                    *entries,
                    |into, at| read(&**file, into, at),
                    |entry| entry.offset <= self.offset,
                )?;
                found.1.map_or(FIRST_POSITION, |entry| entry.position)
            }
        };
        // A damaged index may name any position.
        let start = start.min(self.file_bytes - 1);
        let (end, mut piece) = (self.file_bytes.min(start + self.max_bytes.max(1) as u64), vec![0; piece_bytes]);
        for position in (start..end).step_by(STEP_BYTES).chain([end - 1]) {
            read(&*self.file, &mut piece[..piece_bytes.min((end - position) as usize)], position)?;
        }
        Ok((end - start) as usize)
    }

    /// About how many bytes the read will give, and whether any are missing from the cache. It does not wait. An
    /// error is left to the read.
    pub(crate) fn probe(&self) -> (usize, bool) {
        let probe: Read =
            |file, into, at| if file.read_cached(into, at)? { Ok(()) } else { Err(io::ErrorKind::WouldBlock.into()) };
        match self.visit(1, probe) {
            Ok(size_bytes) => (size_bytes, false),
            Err(error) => (self.max_bytes.min(self.file_bytes as usize), error.kind() == io::ErrorKind::WouldBlock),
        }
    }

    pub(crate) fn run(&self) {
        let _ = self.visit(STEP_BYTES, |file, into, at| file.read(into, at));
    }
}

impl Log {
    /// For a read of up to `max_bytes` from `offset`. `None` if that is near the log's end, or outside it.
    pub(crate) fn prefetch(&mut self, offset: Offset, max_bytes: usize) -> Option<Prefetch> {
        if offset < self.start() || offset >= self.end {
            return None;
        }
        let (holder, count) =
            (self.segments.partition_point(|segment| segment.summary.end <= offset), self.segments.len());
        let (segment, disk) = (&mut self.segments[holder], &*self.storage.disk);
        let file_bytes = segment.summary.size_bytes;
        let start = match segment.index.recent_before(offset) {
            Some(entry) => Start::Known(entry.position),
            None if segment.index.entries_in_file == 0 => Start::Known(FIRST_POSITION),
            None => Start::InIndex(segment.index.file.get(disk).ok()?, segment.index.entries_in_file),
        };
        let is_near_end = matches!(start, Start::Known(position) if file_bytes - position < TAIL_BYTES);
        if is_near_end && holder + 1 == count && segment.written_from < file_bytes {
            return None;
        }
        Some(Prefetch { file: segment.file.get(disk).ok()?, file_bytes, start, offset, max_bytes })
    }
}
