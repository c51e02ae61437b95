//! A file whose name says where a log begins. Without it, a first segment that has gone missing would look like
//! the work of retention.

use std::io;
use std::path::PathBuf;

use super::Log;
use crate::file_format::Signature;
use crate::ids::Offset;

const SIGNATURE: &Signature = b"\x01CHRONST";
const SUFFIX: &str = ".start";

pub(super) fn find(names: &[String]) -> Option<Offset> {
    names.iter().filter_map(|name| name.strip_suffix(SUFFIX)?.parse().ok()).max().map(Offset)
}

impl Log {
    fn marker_path(&self, start: Offset) -> PathBuf {
        self.dir.join(format!("{:020}{SUFFIX}", start.0))
    }

    /// Whether records at its start are gone that nothing here has removed.
    pub(crate) fn lacks_start(&self) -> bool {
        self.marked_start.is_some_and(|marked| marked < self.start())
    }

    /// Call this before the segments below `start` are removed. Renaming takes no space, so it works on a full
    /// disk. If it fails, the log has no marker.
    pub(crate) fn mark_start(&mut self, start: Offset) {
        let (disk, path) = (&*self.storage.disk, self.marker_path(start));
        let outcome = match self.marked_start {
            Some(marked) if marked == start => return,
            Some(marked) => disk.rename(&self.marker_path(marked), &path),
            None => disk.open(&path, true).and_then(|file| file.write(SIGNATURE, 0)),
        };
        if outcome.is_ok() {
            self.marked_start = Some(start);
        } else {
            let _ = disk.remove(&path);
            let _ = self.remove_marker();
        }
    }

    pub(super) fn remove_marker(&mut self) -> io::Result<()> {
        self.marked_start.take().map_or(Ok(()), |marked| self.storage.disk.remove(&self.marker_path(marked)))
    }
}
