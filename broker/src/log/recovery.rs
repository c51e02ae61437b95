//! Opening a log after a stop or a crash, and the checkpoint that spares a clean start the work.

use std::io;
use std::path::{Path, PathBuf};

use chronik_wire::batch::{Batch, BatchError, Header};
use serde::{Deserialize, Serialize};

use super::disk::DiskFile;
use super::epochs::Epochs;
use super::producers::Producers;
use super::segment::{self, FIRST_POSITION, Segment};
use super::transactions::Transactions;
use super::{Log, Storage, Summary, start_marker};
use crate::file_format::{self, Signature, at};
use crate::ids::{Offset, wall_clock_ms};

pub(super) const CHECKPOINT_FILE: &str = "checkpoint";
const SIGNATURE: &Signature = b"\x02CHRONCP";
const SCAN_BYTES: u64 = 1 << 20;

/// A prefix of the log that is on disk and need not be read again. It stays true as the log
/// grows, and is removed before the log is cut back.
#[derive(Serialize, Deserialize)]
struct Checkpoint {
    /// Each segment, and how many entries its index file has.
    segments: Vec<(Summary, u64)>,
    epochs: Epochs,
    producers: Producers,
    transactions: Transactions,
}

/// Its logs had no transactions.
fn read_version_1(content: &[u8]) -> io::Result<Checkpoint> {
    let (segments, epochs, producers) = file_format::decode(content)?;
    Ok(Checkpoint { segments, epochs, producers, transactions: Transactions::default() })
}

/// Why a scan ended before the end of its file.
enum ScanError {
    /// The last write did not finish.
    Torn,
    Damaged(String),
}

impl Log {
    /// Opens a directory that exists, and reads whatever its checkpoint does not cover.
    pub(crate) fn recover(storage: Storage, dir: PathBuf) -> io::Result<Self> {
        let names = storage.disk.list(&dir)?;
        let mut bases: Vec<_> = names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect();
        bases.sort_unstable();
        let bases: Vec<_> = bases.into_iter().map(Offset).collect();

        for unfinished in names.iter().filter(|name| name.ends_with(segment::STAGED_SUFFIX)) {
            storage.disk.remove(&dir.join(unfinished))?;
        }
        let mut log = Self::new(storage, dir);
        log.end = bases.first().copied().unwrap_or_default();
        (log.flushed, log.unsynced_dirs, log.was_flushed) = (log.end, 2, true);
        if names.iter().any(|name| name == CHECKPOINT_FILE) && !log.resume(&bases)? {
            log.remove_checkpoint()?;
        }
        log.scan(log.segments.len() == bases.len())?;
        for (number, base) in bases.iter().enumerate().skip(log.segments.len()) {
            let mut segment = Segment::new(&log.dir, *base);
            if *base == log.end {
                log.segments.push(segment);
                log.scan(number + 1 == bases.len())?;
            } else if *base < log.end {
                // Compaction had merged it into the segment before.
                segment.remove(&*log.storage.disk)?;
            } else {
                let kept = aside(&segment.file.path);
                tracing::error!("the log breaks off at offset {}; what follows is kept in {}", log.end, kept.display());
                log.storage.disk.rename(&segment.file.path, &kept)?;
                log.storage.disk.remove(&segment.index.file.path)?;
                // If a power cut brought it back, it could seem to continue the records that replace it.
                log.storage.disk.sync_dir(&log.dir)?;
            }
        }
        log.account();
        log.marked_start = start_marker::find(&names);
        if let Some(marked) = log.marked_start.filter(|_| log.lacks_start()) {
            let (dir, start) = (log.dir.display(), log.start());
            tracing::error!(
                "{dir}: the segments from offset {marked} to {start} are missing; another replica's are copied"
            );
        }
        Ok(log)
    }

    /// Takes over what the checkpoint says, if the files bear it out.
    fn resume(&mut self, bases: &[Offset]) -> io::Result<bool> {
        let (disk, path) = (&*self.storage.disk, self.dir.join(CHECKPOINT_FILE));
        let file = disk.open(&path, false)?;
        let mut bytes = vec![0; file.size()? as usize];
        file.read(&mut bytes, 0)?;
        let checkpoint: Checkpoint =
            match file_format::unseal(SIGNATURE, &[read_version_1, file_format::decode], &bytes) {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => return Ok(false),
                other => other.map_err(at(&path))?,
            };
        // The log is never cut back under a checkpoint.
        if let Some((last, _)) = checkpoint.segments.last().filter(|(last, _)| Some(&last.base) > bases.last()) {
            tracing::error!("{}: the last segments, up to offset {}, are missing", self.dir.display(), last.end);
        }
        let mut segments = Vec::new();
        for (summary, index_entries) in checkpoint.segments.into_iter().filter(|(summary, _)| summary.base >= self.end)
        {
            let mut segment = Segment { summary, ..Segment::new(&self.dir, summary.base) };
            let is_there = bases.get(segments.len()) == Some(&summary.base)
                && segment.file.get(disk)?.size()? >= summary.size_bytes
                && segment.index.adopt(disk, index_entries)?;
            if !is_there {
                return Ok(false);
            }
            segments.push(segment);
        }
        let Some(last) = segments.last() else { return Ok(false) };
        (self.end, self.flushed) = (last.summary.end, last.summary.end);
        (self.segments, self.epochs, self.producers) = (segments, checkpoint.epochs, checkpoint.producers);
        self.transactions = checkpoint.transactions;
        Ok(true)
    }

    /// Reads the last segment from where its summary ends, and cuts off what is not valid.
    fn scan(&mut self, is_final: bool) -> io::Result<()> {
        let storage = self.storage.clone();
        let Some(segment) = self.segments.last_mut() else { return Ok(()) };
        let (file, path) = (segment.file.get(&*storage.disk)?, segment.file.path.clone());
        let size = file.size()?;
        let mut signature = [0; FIRST_POSITION as usize];
        file.read(&mut signature[..size.min(FIRST_POSITION) as usize], 0)?;
        match file_format::check_signature(&signature, segment::SIGNATURE) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => return Err(at(&path)(error)),
            // Whether the batches behind a bad signature are whole, their own checksums tell.
            Err(_) => file.write(segment::SIGNATURE, 0)?,
            Ok(_) => {}
        }

        let (mut position, mut wanted) = (segment.summary.size_bytes, SCAN_BYTES);
        let mut buffer = Vec::new();
        let scan_error = 'scan: loop {
            if position >= size {
                return Ok(());
            }
            buffer.resize(wanted.min(size - position) as usize, 0);
            file.read(&mut buffer, position)?;
            let mut rest = &buffer[..];
            while !rest.is_empty() {
                let batch = match Batch::read(rest).and_then(|batch| batch.check_crc().map(|()| batch)) {
                    Ok(batch) if batch.header.base_offset == self.end.0 => batch,
                    Ok(_) => break 'scan ScanError::Damaged("a batch has the wrong offset".to_owned()),
                    Err(BatchError::Truncated) => {
                        let needed = Header::read(rest).map_or(rest.len() + 1, |header| header.size_bytes) as u64;
                        if position + needed > size {
                            break 'scan ScanError::Torn;
                        }
                        wanted = needed.max(SCAN_BYTES);
                        continue 'scan;
                    }
                    Err(error) => break 'scan ScanError::Damaged(error.to_string()),
                };
                self.note(&batch);
                self.transactions.settle_below(self.end);
                position += batch.header.size_bytes as u64;
                rest = &rest[batch.header.size_bytes..];
            }
        };

        // A false length can make damage look like a torn write, so the bytes are always kept.
        let kept = aside(&path);
        copy(&*file, position..size, &*storage.disk.open(&kept, true)?)?;
        file.truncate(position)?;
        file.sync()?;
        let (path, kept, end) = (path.display(), kept.display(), self.end);
        match &scan_error {
            ScanError::Torn if is_final => tracing::warn!("{path}: cut off an unfinished write at offset {end}"),
            ScanError::Torn => tracing::error!("{path} breaks off at offset {end}; the rest is kept in {kept}"),
            ScanError::Damaged(cause) => {
                tracing::error!("{path} is damaged at offset {end}: {cause}; the rest is kept in {kept}")
            }
        }
        Ok(())
    }

    /// Puts everything on disk, and writes the checkpoint.
    pub(crate) fn close(&mut self) -> io::Result<()> {
        if self.segments.is_empty() {
            return Ok(());
        }
        let flush = self.begin_flush()?;
        let outcome = flush.run();
        self.finish_flush(&flush, outcome)?;
        if self.is_damaged {
            return Ok(());
        }
        let disk = &*self.storage.disk;
        for segment in &mut self.segments {
            segment.index.write_all(disk)?;
            if segment.index.entries_in_file > 0 {
                segment.index.file.get(disk)?.sync()?;
            }
        }
        let checkpoint = Checkpoint {
            segments: self.segments.iter().map(|segment| (segment.summary, segment.index.entries_in_file)).collect(),
            epochs: self.epochs.clone(),
            producers: self.producers.clone(),
            transactions: self.transactions.clone(),
        };
        // It needs no sync of its own: without a whole checkpoint, the log is read again.
        let file = disk.open(&self.dir.join(CHECKPOINT_FILE), true)?;
        file.truncate(0)?;
        file.write(&file_format::seal(SIGNATURE, &checkpoint)?, 0)
    }

    pub(super) fn remove_checkpoint(&self) -> io::Result<()> {
        self.storage.disk.remove(&self.dir.join(CHECKPOINT_FILE))?;
        self.storage.disk.sync_dir(&self.dir)
    }
}

fn aside(path: &Path) -> PathBuf {
    path.with_added_extension(format!("{}.cut", wall_clock_ms()))
}

fn copy(from: &dyn DiskFile, range: std::ops::Range<u64>, to: &dyn DiskFile) -> io::Result<()> {
    let mut buffer = Vec::new();
    for position in range.clone().step_by(SCAN_BYTES as usize) {
        buffer.resize(SCAN_BYTES.min(range.end - position) as usize, 0);
        from.read(&mut buffer, position)?;
        to.write(&buffer, position - range.start)?;
    }
    to.sync()
}
