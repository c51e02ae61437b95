//! The files of the Raft log: a numbered series, each a list of checksummed steps. A new file is
//! begun at each purge, if the disk has room, so that old ones can be removed whole.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use chronik_wire::crc32c;
use serde::{Deserialize, Serialize};

use super::room;
use super::types::{StoredLogId, StoredPayload, StoredVote};
use crate::file_format::{self, Signature, at, damaged};

/// Formats 2 and 3 only add kinds of records, so one reader takes all three.
const SIGNATURE: &Signature = b"\x03CHRONRL";
/// Kept allocated beyond the file's end, so that a full disk still lets leaders be elected and topics be deleted.
const RESERVE_BYTES: u64 = 256 << 10;

/// A stored format, encoded by position: only add variants, at the end.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Step {
    Append(StoredLogId, StoredPayload),
    /// Drops the entries from this index on.
    Truncate(u64),
    /// Drops the entries up to and including this one.
    Purge(StoredLogId),
    Vote(StoredVote),
    Commit(Option<StoredLogId>),
}

struct JournalFile {
    number: u64,
    last_index: Option<u64>,
}

impl JournalFile {
    fn note(&mut self, step: &Step) {
        if let Step::Append(id, _) = step {
            self.last_index = self.last_index.max(Some(id.index));
        }
    }
}

pub(super) struct Journal {
    dir: PathBuf,
    closed: VecDeque<JournalFile>,
    active: JournalFile,
    file: File,
    /// How much of the file is synced, and how much is allocated.
    synced_bytes: u64,
    reserved_bytes: u64,
    /// All that follows the synced part. The file has the first `written_bytes` of it.
    unsynced: Vec<u8>,
    written_bytes: usize,
}

fn path_of(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{number:020}.log"))
}

/// A step is its length, a checksum of that length, a checksum of the content, and the content.
/// The length has its own, so that a damaged one is not mistaken for an unfinished write.
fn encode(step: &Step, out: &mut Vec<u8>) -> io::Result<()> {
    let content = postcard::to_stdvec(step).map_err(io::Error::other)?;
    out.put_u32(content.len() as u32);
    out.put_u32(crc32c(&(content.len() as u32).to_be_bytes()));
    out.put_u32(crc32c(&content));
    out.put_slice(&content);
    Ok(())
}

/// The content of the step at the front of `bytes`, and what follows it.
fn split_step(mut bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = bytes.try_get_u32().ok()?;
    if bytes.try_get_u32().ok()? != crc32c(&length.to_be_bytes()) {
        return None;
    }
    let crc = bytes.try_get_u32().ok()?;
    bytes.split_at_checked(length as usize).filter(|(content, _)| crc32c(content) == crc)
}

/// Replays one file, and gives the length of its valid part.
fn read_part(path: &Path, is_last: bool, replay: &mut impl FnMut(Step) -> io::Result<()>) -> io::Result<u64> {
    let bytes = fs::read(path)?;
    file_format::check_signature(&bytes, SIGNATURE)?;
    let mut rest = &bytes[SIGNATURE.len()..];
    while let Some((content, following)) = split_step(rest) {
        replay(postcard::from_bytes(content).map_err(damaged)?)?;
        rest = following;
    }
    let valid = bytes.len() - rest.len();
    if !rest.is_empty() && (!is_last || (1..rest.len()).any(|skip| split_step(&rest[skip..]).is_some())) {
        return Err(damaged(format!("the metadata log is damaged at byte {valid}")));
    }
    Ok(valid as u64)
}

impl Journal {
    /// Replays every step in `dir`. An unfinished last step is cut off; other damage is an error.
    pub(super) fn open(dir: &Path, mut replay: impl FnMut(Step) -> io::Result<()>) -> io::Result<Self> {
        let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        let mut numbers: Vec<u64> =
            names.iter().filter_map(|name| name.to_str()?.strip_suffix(".log")?.parse().ok()).collect();
        numbers.sort_unstable();
        let last =
            numbers.pop().map_or_else(|| file_format::write_durably(&path_of(dir, 0), SIGNATURE).map(|()| 0), Ok)?;

        let mut read = |number| {
            let (mut part, path) = (JournalFile { number, last_index: None }, path_of(dir, number));
            let mut each = |step| {
                part.note(&step);
                replay(step)
            };
            let valid_bytes = read_part(&path, number == last, &mut each).map_err(at(&path))?;
            io::Result::Ok((part, valid_bytes))
        };
        let closed = numbers.into_iter().map(|number| Ok(read(number)?.0)).collect::<io::Result<_>>()?;
        let (active, valid_bytes) = read(last)?;
        let mut file = File::options().read(true).write(true).open(path_of(dir, last))?;
        file.set_len(valid_bytes)?;
        // What a killed process left in the page cache is about to be treated as durable.
        file.sync_data()?;
        let mut signature = Signature::default();
        file.read_exact(&mut signature)?;
        let mut journal = Self {
            dir: dir.to_owned(),
            closed,
            active,
            file,
            synced_bytes: valid_bytes,
            reserved_bytes: 0,
            unsynced: Vec::new(),
            written_bytes: 0,
        };
        // A file of an earlier format is left as it is, so that it holds nothing that its version does not allow.
        if signature != *SIGNATURE {
            let (file, size_bytes) =
                room::wait_for("the metadata log", || journal.prepare_file(&[])).map_err(at(dir))?;
            journal.begin_file(file, size_bytes)?;
        }
        Ok(journal)
    }

    pub(super) fn add(&mut self, step: &Step) -> io::Result<()> {
        self.active.note(step);
        encode(step, &mut self.unsynced)
    }

    pub(super) fn write(&mut self, sync: bool) -> io::Result<()> {
        let write = || {
            // A failed sync may have dropped pages, so after any failure all of them are written again.
            let from = std::mem::take(&mut self.written_bytes);
            self.file.write_all_at(&self.unsynced[from..], self.synced_bytes + from as u64)?;
            if sync { self.file.sync_data() } else { Ok(()) }
        };
        room::wait_for("the metadata log", write).map_err(at(&self.dir))?;
        if sync {
            self.synced_bytes += std::mem::take(&mut self.unsynced).len() as u64;
            let is_short = self.reserved_bytes < self.synced_bytes + RESERVE_BYTES / 2;
            if is_short && reserve(&self.file, self.synced_bytes, RESERVE_BYTES).is_ok() {
                self.reserved_bytes = self.synced_bytes + RESERVE_BYTES;
            }
        }
        self.written_bytes = self.unsynced.len();
        Ok(())
    }

    /// Begins a new file with `carried`, the state that must outlive the old ones, and removes
    /// those that hold no entry after `purged_index`.
    pub(super) fn roll(&mut self, carried: &[Step], purged_index: u64) -> io::Result<()> {
        self.write(true)?;
        match self.prepare_file(carried) {
            Ok((file, size_bytes)) => self.begin_file(file, size_bytes)?,
            // Waiting for room would hold up every later step, though the active file has its reserve.
            Err(error) if room::is_full(&error) => {
                carried.iter().try_for_each(|step| self.add(step))?;
                self.write(true)?;
            }
            Err(error) => return Err(at(&self.dir)(error)),
        }
        while let Some(part) = self.closed.pop_front_if(|part| part.last_index <= Some(purged_index)) {
            fs::remove_file(path_of(&self.dir, part.number))?;
        }
        Ok(())
    }

    fn partial_path(&self) -> PathBuf {
        path_of(&self.dir, self.active.number + 1).with_added_extension("partial")
    }

    /// Writes the next file, with its reserve, under a name that is never replayed. Gives it and its size.
    fn prepare_file(&self, carried: &[Step]) -> io::Result<(File, u64)> {
        let mut bytes = SIGNATURE.to_vec();
        carried.iter().try_for_each(|step| encode(step, &mut bytes))?;
        let mut file = File::create(self.partial_path())?;
        reserve(&file, 0, bytes.len() as u64 + RESERVE_BYTES)?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        Ok((file, bytes.len() as u64))
    }

    fn begin_file(&mut self, file: File, size_bytes: u64) -> io::Result<()> {
        let next = JournalFile { number: self.active.number + 1, last_index: None };
        let path = path_of(&self.dir, next.number);
        room::wait_for("the metadata log", || fs::rename(self.partial_path(), &path)).map_err(at(&path))?;
        room::wait_for("the metadata log", || file_format::sync_parent(&path)).map_err(at(&path))?;
        self.file = file;
        self.synced_bytes = size_bytes;
        self.reserved_bytes = size_bytes + RESERVE_BYTES;
        self.closed.push_back(std::mem::replace(&mut self.active, next));
        Ok(())
    }
}

/// Allocates without changing the file's length, where the file system offers that. Fails only for lack of room.
#[cfg(target_os = "linux")]
fn reserve(file: &File, offset: u64, size_bytes: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, offset, size_bytes).map_err(Into::into) {
        Err(error) if room::is_full(&error) => Err(error),
        _ => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
fn reserve(_: &File, _: u64, _: u64) -> io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn indexes(dir: &Path) -> io::Result<(Journal, Vec<u64>)> {
        let mut indexes = Vec::new();
        let journal = Journal::open(dir, |step| {
            indexes.extend(if let Step::Append(id, _) = step { Some(id.index) } else { None });
            Ok(())
        })?;
        Ok((journal, indexes))
    }

    fn append(journal: &mut Journal, range: std::ops::Range<u64>) {
        for index in range {
            journal.add(&Step::Append(StoredLogId { index, term: 1 }, StoredPayload::Blank)).unwrap();
        }
        journal.write(true).unwrap();
    }

    #[test]
    fn a_cut_at_any_byte_loses_only_the_tail_and_damage_in_the_middle_is_an_error() {
        let dir = tempfile::tempdir().unwrap();
        append(&mut indexes(dir.path()).unwrap().0, 0..3);
        let path = path_of(dir.path(), 0);
        let whole = fs::read(&path).unwrap();
        let step_bytes = (whole.len() - SIGNATURE.len()) / 3;
        for length in SIGNATURE.len()..=whole.len() {
            fs::write(&path, &whole[..length]).unwrap();
            assert_eq!(indexes(dir.path()).unwrap().1.len(), (length - SIGNATURE.len()) / step_bytes);
        }
        for at in 0..whole.len() - step_bytes {
            let mut bytes = whole.clone();
            bytes[at] ^= 0x40;
            fs::write(&path, bytes).unwrap();
            assert!(indexes(dir.path()).is_err(), "byte {at}");
        }
    }

    #[test]
    fn a_file_of_format_1_is_read_and_left_unchanged() {
        let dir = tempfile::tempdir().unwrap();
        append(&mut indexes(dir.path()).unwrap().0, 0..2);
        let mut old = fs::read(path_of(dir.path(), 0)).unwrap();
        old[0] = 1;
        fs::write(path_of(dir.path(), 0), &old).unwrap();
        append(&mut indexes(dir.path()).unwrap().0, 2..4);
        assert_eq!(indexes(dir.path()).unwrap().1, [0, 1, 2, 3]);
        assert_eq!(fs::read(path_of(dir.path(), 0)).unwrap(), old);
        assert!(fs::read(path_of(dir.path(), 1)).unwrap().starts_with(SIGNATURE));
    }

    #[test]
    fn a_file_goes_once_all_its_entries_are_purged() {
        let dir = tempfile::tempdir().unwrap();
        let (mut journal, _) = indexes(dir.path()).unwrap();
        append(&mut journal, 0..4);
        journal.roll(&[], 2).unwrap();
        append(&mut journal, 4..6);
        assert_eq!(indexes(dir.path()).unwrap().1, [0, 1, 2, 3, 4, 5]);
        journal.roll(&[], 4).unwrap();
        assert_eq!(indexes(dir.path()).unwrap().1, [4, 5]);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn without_room_for_a_new_file_the_active_one_goes_on() {
        let dir = tempfile::tempdir().unwrap();
        let (mut journal, _) = indexes(dir.path()).unwrap();
        append(&mut journal, 0..2);
        journal.roll(&[], 0).unwrap();
        append(&mut journal, 2..4);
        std::os::unix::fs::symlink("/dev/full", journal.partial_path()).unwrap();
        journal.roll(&[Step::Purge(StoredLogId { index: 2, term: 1 })], 2).unwrap();
        append(&mut journal, 4..5);
        let mut steps = Vec::new();
        let note = |step| {
            steps.push(step);
            Ok(())
        };
        Journal::open(dir.path(), note).unwrap();
        assert!(matches!(steps[..], [Step::Append(..), Step::Append(..), Step::Purge(_), Step::Append(..)]));
        assert!(!path_of(dir.path(), 2).exists());

        fs::remove_file(journal.partial_path()).unwrap();
        journal.roll(&[], 4).unwrap();
        append(&mut journal, 5..6);
        assert_eq!(indexes(dir.path()).unwrap().1, [5]);
    }
}
