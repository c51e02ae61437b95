//! A segment's sparse index: where some of its batches start. The newest entries are in memory
//! and the rest in a file, so memory does not grow with the log.

use std::io;

use bytes::{Buf, BufMut};

use super::disk::{Disk, Handle};
use crate::file_format::Signature;
use crate::ids::Offset;

const SIGNATURE: &Signature = b"\x01CHRONIX";
const ENTRY_BYTES: usize = 24;
const KEPT_IN_MEMORY: usize = 256;

#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    pub(super) offset: Offset,
    pub(super) position: u64,
    /// The latest timestamp of the segment's records before this batch.
    pub(super) timestamp_before: i64,
}

pub(super) struct Index {
    pub(super) file: Handle,
    pub(super) entries_in_file: u64,
    recent: Vec<Entry>,
}

fn position_of(entry: u64) -> u64 {
    SIGNATURE.len() as u64 + entry * ENTRY_BYTES as u64
}

/// How many of a file's first `entries` satisfy `is_before`, and the last of them.
pub(super) fn search_file(
    entries: u64,
    mut read: impl FnMut(&mut [u8], u64) -> io::Result<()>,
    is_before: impl Fn(&Entry) -> bool,
) -> io::Result<(u64, Option<Entry>)> {
    let (mut low, mut high, mut last) = (0, entries, None);
    while low < high {
        let middle = low.midpoint(high);
        let mut bytes = [0; ENTRY_BYTES];
        read(&mut bytes, position_of(middle))?;
        let mut bytes = &bytes[..];
        let entry =
            Entry { offset: Offset(bytes.get_i64()), position: bytes.get_u64(), timestamp_before: bytes.get_i64() };
        match is_before(&entry) {
            true => (low, last) = (middle + 1, Some(entry)),
            false => high = middle,
        }
    }
    Ok((low, last))
}

impl Index {
    pub(super) fn new(file: Handle) -> Self {
        Self { file, entries_in_file: 0, recent: Vec::new() }
    }

    /// Takes over the first `entries` of the file; false if it has fewer, or is of another version. It is then
    /// made again from the segment.
    pub(super) fn adopt(&mut self, disk: &dyn Disk, entries: u64) -> io::Result<bool> {
        self.entries_in_file = entries;
        if entries == 0 {
            return Ok(true);
        }
        let (file, mut signature) = (self.file.get(disk)?, Signature::default());
        Ok(file.size()? >= position_of(entries) && file.read(&mut signature, 0).map(|()| signature == *SIGNATURE)?)
    }

    /// The last entry at or before `offset`, if that is one of those in memory.
    pub(super) fn recent_before(&self, offset: Offset) -> Option<Entry> {
        Some(self.recent[self.recent.partition_point(|entry| entry.offset <= offset).checked_sub(1)?])
    }

    /// An entry that cannot be written stays in memory, and is tried again with the next.
    pub(super) fn push(&mut self, disk: &dyn Disk, entry: Entry) {
        self.recent.push(entry);
        if self.recent.len() >= 2 * KEPT_IN_MEMORY {
            let _ = self.write_out(disk, self.recent.len() - KEPT_IN_MEMORY);
        }
    }

    pub(super) fn write_all(&mut self, disk: &dyn Disk) -> io::Result<()> {
        self.write_out(disk, self.recent.len())?;
        self.recent = Vec::new();
        Ok(())
    }

    fn write_out(&mut self, disk: &dyn Disk, count: usize) -> io::Result<()> {
        if count == 0 {
            return Ok(());
        }
        let (mut bytes, position) = match self.entries_in_file {
            0 => (SIGNATURE.to_vec(), 0),
            entries => (Vec::new(), position_of(entries)),
        };
        for entry in &self.recent[..count] {
            bytes.put_i64(entry.offset.0);
            bytes.put_u64(entry.position);
            bytes.put_i64(entry.timestamp_before);
        }
        self.file.get(disk)?.write(&bytes, position)?;
        self.entries_in_file += count as u64;
        self.recent.drain(..count);
        Ok(())
    }

    /// How many entries at the front satisfy `is_before`, and the last of them.
    fn search(&mut self, disk: &dyn Disk, is_before: impl Fn(&Entry) -> bool) -> io::Result<(u64, Option<Entry>)> {
        let in_memory = self.recent.partition_point(&is_before);
        if in_memory > 0 {
            return Ok((self.entries_in_file + in_memory as u64, Some(self.recent[in_memory - 1])));
        }
        search_file(self.entries_in_file, |into, position| self.file.get(disk)?.read(into, position), is_before)
    }

    pub(super) fn last(&mut self, disk: &dyn Disk, is_before: impl Fn(&Entry) -> bool) -> io::Result<Option<Entry>> {
        Ok(self.search(disk, is_before)?.1)
    }

    /// Drops the entries from `position` on, and gives the last that is left.
    pub(super) fn truncate(&mut self, disk: &dyn Disk, position: u64) -> io::Result<Option<Entry>> {
        let (kept, last) = self.search(disk, |entry| entry.position < position)?;
        self.recent.truncate(kept.saturating_sub(self.entries_in_file) as usize);
        self.entries_in_file = self.entries_in_file.min(kept);
        Ok(last)
    }
}
