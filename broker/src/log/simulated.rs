//! A disk in memory that can lose power, fill up and fail to sync.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::{Disk, DiskFile};

#[derive(Default)]
pub(crate) struct DiskFaults {
    pub(crate) is_full: AtomicBool,
    pub(crate) fails_sync: AtomicBool,
}

#[derive(Default)]
pub(crate) struct SimulatedDisk {
    pub(crate) faults: Arc<DiskFaults>,
    files: Mutex<BTreeMap<PathBuf, Arc<SimulatedFile>>>,
    /// The directory entries that have been synced.
    durable: Mutex<BTreeMap<PathBuf, Arc<SimulatedFile>>>,
    /// The directories that were made, and whether their parents have been synced since.
    dirs: Mutex<BTreeMap<PathBuf, bool>>,
}

struct SimulatedFile {
    faults: Arc<DiskFaults>,
    bytes: Mutex<Vec<u8>>,
    synced: Mutex<Vec<u8>>,
}

impl SimulatedDisk {
    /// Drops what was not synced, but for up to `torn_bytes` of each file's unsynced tail. Says how many
    /// unsynced bytes went.
    pub(crate) fn lose_power(&self, torn_bytes: usize) -> usize {
        let (mut files, mut durable) = (self.files.lock(), self.durable.lock());
        for (dir, _) in self.dirs.lock().extract_if(.., |_, is_durable| !*is_durable) {
            durable.retain(|path, _| !path.starts_with(&dir));
        }
        for file in durable.values() {
            let (bytes, mut synced) = (file.bytes.lock(), file.synced.lock());
            if let Some(tail) = bytes.strip_prefix(&synced[..]) {
                synced.extend_from_slice(&tail[..tail.len().min(torn_bytes)]);
            }
        }
        let lost = files.values().map(|file| file.bytes.lock().len().saturating_sub(file.synced.lock().len())).sum();
        durable.values().for_each(|file| file.bytes.lock().clone_from(&file.synced.lock()));
        files.clone_from(&durable);
        lost
    }

    /// Makes every name durable and no file's contents, as a file system's journal may at any time.
    pub(crate) fn commit_names(&self) {
        self.dirs.lock().values_mut().for_each(|is_durable| *is_durable = true);
        self.durable.lock().clone_from(&self.files.lock());
    }
}

/// The entries in `dir` and below it.
fn under<'a, T>(entries: &'a BTreeMap<PathBuf, T>, dir: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a T)> {
    entries.range(dir.to_owned()..).take_while(move |(path, _)| path.starts_with(dir))
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path, create: bool) -> io::Result<Arc<dyn DiskFile>> {
        let mut files = self.files.lock();
        if !create && !files.contains_key(path) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let new = SimulatedFile { faults: self.faults.clone(), bytes: Mutex::default(), synced: Mutex::default() };
        Ok(files.entry(path.to_owned()).or_insert(Arc::new(new)).clone())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.files.lock().remove(path);
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut files = self.files.lock();
        let file = files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        files.insert(to.to_owned(), file);
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let files = self.files.lock();
        let names = under(&files, dir).filter_map(|(path, _)| path.strip_prefix(dir).ok()?.iter().next()?.to_str());
        Ok(names.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect())
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.dirs.lock().entry(dir.to_owned()).or_insert(false);
        Ok(())
    }

    fn remove_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let is_child = |path: &Path| path.parent() == Some(dir);
        let (files, mut durable) = (self.files.lock(), self.durable.lock());
        durable.retain(|path, _| !is_child(path));
        let children = under(&files, dir).filter(|(path, _)| is_child(path));
        durable.extend(children.map(|(path, file)| (path.clone(), file.clone())));
        self.dirs.lock().iter_mut().for_each(|(path, is_durable)| *is_durable |= is_child(path));
        Ok(())
    }
}

impl DiskFile for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.bytes.lock().len() as u64)
    }

    fn read(&self, into: &mut [u8], position: u64) -> io::Result<()> {
        let (bytes, start) = (self.bytes.lock(), position as usize);
        into.copy_from_slice(bytes.get(start..start + into.len()).ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, new: &[u8], position: u64) -> io::Result<()> {
        let is_full = self.faults.is_full.load(Ordering::Relaxed);
        let new = if is_full { &new[..new.len() * 3 / 4] } else { new };
        let (mut bytes, start) = (self.bytes.lock(), position as usize);
        let size = bytes.len().max(start + new.len());
        bytes.resize(size, 0);
        bytes[start..start + new.len()].copy_from_slice(new);
        if is_full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.bytes.lock().resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        if self.faults.fails_sync.load(Ordering::Relaxed) {
            return Err(io::Error::other("the sync failed"));
        }
        let bytes = self.bytes.lock();
        self.synced.lock().clone_from(&bytes);
        Ok(())
    }
}
