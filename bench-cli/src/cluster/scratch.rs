//! The folder that a local cluster uses and removes.
//!
//! It holds a marker file, locked while its owner lives. Only a folder with an unlocked marker is ever
//! removed by another run.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::failure::{Failure, Outcome};

const PREFIX: &str = "chronik-bench-";
const MARKER: &str = ".chronik-bench-scratch";
const MAX_BUDGET_BYTES: u64 = 8 << 30;

pub(crate) struct Scratch {
    path: PathBuf,
    _marker: File,
    is_kept: bool,
}

#[cfg(target_os = "linux")]
fn is_in_memory(path: &Path) -> bool {
    const TMPFS_AND_RAMFS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
    rustix::fs::statfs(path).is_ok_and(|system| TMPFS_AND_RAMFS.contains(&(system.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_: &Path) -> bool {
    false
}

/// `TMPDIR` if it is set; otherwise a temporary directory on a real disk, if there is one.
fn default_parent() -> PathBuf {
    let (usual, lasting) = (std::env::temp_dir(), Path::new("/var/tmp"));
    let is_better = || rustix::fs::access(lasting, rustix::fs::Access::WRITE_OK).is_ok() && !is_in_memory(lasting);
    if std::env::var_os("TMPDIR").is_none() && is_in_memory(&usual) && is_better() { lasting.into() } else { usual }
}

fn remove_those_of_dead_runs(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_dir());
        let marker = is_ours.then(|| File::open(entry.path().join(MARKER)).ok()).flatten();
        if let Some(_held) = marker.filter(|marker| marker.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

impl Scratch {
    pub(crate) fn create(parent: Option<&Path>) -> Outcome<Self> {
        let parent = parent.map_or_else(default_parent, Path::to_owned);
        let create = || {
            fs::create_dir_all(&parent)?;
            remove_those_of_dead_runs(&parent);
            let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(std::path::absolute(&parent)?)?;
            // Locked before it has its name, so that no other run takes this one for dead.
            let marker = tempfile::NamedTempFile::new_in(folder.path())?;
            marker.as_file().lock()?;
            let marker = marker.persist(folder.path().join(MARKER))?;
            Ok(Self { path: folder.keep(), _marker: marker, is_kept: false })
        };
        create().map_err(|error: io::Error| {
            Failure::bad_input(
                format!("cannot make a folder in {}: {error}", parent.display()),
                "Give a --data-dir that you can write to.",
            )
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        is_in_memory(&self.path)
    }

    /// What the whole cluster may store: a quarter of the free space, and at most 8 GiB.
    pub(crate) fn budget_bytes(&self) -> u64 {
        let free = rustix::fs::statvfs(&self.path).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        (free / 4).min(MAX_BUDGET_BYTES)
    }

    /// Removes the nodes' data, and leaves their logs and settings for good.
    pub(crate) fn keep_logs(mut self) -> PathBuf {
        for node in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let _ = fs::remove_dir_all(node.path().join("data"));
        }
        let _ = fs::remove_file(self.path.join(MARKER));
        self.is_kept = true;
        self.path.clone()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if !self.is_kept {
            // The marker goes last, so that the next run finishes a removal that was cut short.
            for node in fs::read_dir(&self.path).into_iter().flatten().flatten() {
                let _ = fs::remove_dir_all(node.path());
            }
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}
