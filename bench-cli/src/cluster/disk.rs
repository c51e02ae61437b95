//! Notices that a local cluster's disk is full. The nodes' logs are on that disk, so they may not say it, and
//! retention may have made room again by the end of the run.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::io::Errno;

use super::LOG_FILE;
use crate::failure::Outcome;
use crate::threads::no_thread;

const PERIOD: Duration = Duration::from_millis(100);
/// A write that does not fit is taken back, which leaves a little room.
const FULL_BELOW_BYTES: u64 = 1 << 20;

pub(crate) struct DiskMonitor {
    folder: PathBuf,
    /// Dropping it ends the thread.
    alive: mpsc::Sender<()>,
    /// Gives whether it found the disk full.
    thread: JoinHandle<bool>,
}

fn is_full(folder: &Path) -> bool {
    rustix::fs::statvfs(folder).is_ok_and(|disk| {
        // A file system that does not count blocks or inodes gives a total of 0.
        let lacks_blocks = disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < FULL_BELOW_BYTES;
        lacks_blocks || (disk.f_files > 0 && disk.f_favail == 0)
    })
}

/// What the files in a folder take of the disk. Kafka's indexes are mostly holes.
pub(crate) fn used_bytes(folder: &Path) -> u64 {
    let of_entry = |entry: fs::DirEntry| {
        let found = entry.metadata().ok()?;
        Some(if found.is_dir() { used_bytes(&entry.path()) } else { found.blocks() * 512 })
    };
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(of_entry).sum()
}

fn logs_a_full_disk(log: &Path) -> bool {
    // Java gives the system's text alone, without the number after it.
    let text = |errno| io::Error::from(errno).to_string().split(" (").next().unwrap_or_default().to_owned();
    let errors = [Errno::NOSPC, Errno::DQUOT].map(text);
    let mut lines =
        File::open(log).into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    lines.any(|line| errors.iter().any(|error| String::from_utf8_lossy(&line).contains(error)))
}

impl DiskMonitor {
    pub(crate) fn start(cluster_folder: &Path) -> Outcome<Self> {
        let ((alive, ended), folder) = (mpsc::channel(), cluster_folder.to_owned());
        let watch = move || {
            while !is_full(&folder) {
                if ended.recv_timeout(PERIOD) != Err(RecvTimeoutError::Timeout) {
                    return is_full(&folder);
                }
            }
            true
        };
        let thread = thread::Builder::new().name("disk".into()).spawn(watch).map_err(no_thread)?;
        Ok(Self { folder: cluster_folder.to_owned(), alive, thread })
    }

    /// What to tell the user, if the disk has been full.
    pub(crate) fn finish(self) -> Option<String> {
        drop(self.alive);
        let mut nodes = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let was_full =
            self.thread.join().unwrap_or(false) || nodes.any(|node| logs_a_full_disk(&node.path().join(LOG_FILE)));
        was_full.then(|| {
            format!(
                "The disk that holds {} was full, so the nodes could not write. Free some space, give a --data-dir on \
                 another disk, or keep less with --broker-config log.dir.max.bytes=BYTES.",
                self.folder.parent().unwrap_or(&self.folder).display()
            )
        })
    }
}
