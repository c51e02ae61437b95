//! Snapshot files: the image at an index, as `<index>-<term>.checkpoint`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use serde::{Deserialize, Serialize};

use super::room;
use super::types::{LogId, Members, StoredLogId, StoredMembers, Types};
use crate::file_format::{self, Signature, at, decode};
use crate::ids::Version;
use crate::metadata::{Image, Record};

/// Formats 2 and 3 only add kinds of records, so one reader takes all three.
const SIGNATURE: &Signature = b"\x03CHRONSN";
const KEPT: usize = 2;
const REJOIN: &str = "Started on an empty directory, the node copies its data from the others";

/// A snapshot as openraft passes it around. It is encoded only for a file, or for a follower that answers.
pub(super) type Snapshot = SnapshotOf<Types, Replayed>;

/// What replaying the log up to an entry gives.
#[derive(Debug, Clone, Default)]
pub(super) struct Replayed {
    pub(super) last: Option<LogId>,
    pub(super) members: Members,
    pub(super) image: Image,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    last: Option<StoredLogId>,
    members_since: Option<StoredLogId>,
    members: StoredMembers,
    version: Version,
    records: Vec<Record>,
}

impl Replayed {
    pub(super) fn encode(&self) -> io::Result<Vec<u8>> {
        let stored = Stored {
            last: self.last.map(Into::into),
            members_since: self.members.log_id().map(Into::into),
            members: self.members.membership().into(),
            version: self.image.version,
            records: self.image.records(),
        };
        file_format::seal(SIGNATURE, &stored)
    }

    pub(super) fn decode(bytes: &[u8]) -> io::Result<Self> {
        let stored: Stored = file_format::unseal(SIGNATURE, &[decode, decode, decode], bytes)?;
        Ok(Self {
            last: stored.last.map(Into::into),
            members: Members::new(stored.members_since.map(Into::into), stored.members.load()?),
            image: Image::restore(stored.version, &stored.records),
        })
    }

    pub(super) fn into_snapshot(self) -> Snapshot {
        let meta = SnapshotMetaOf::<Types> { last_log_id: self.last, last_membership: self.members.clone() };
        Snapshot { meta, snapshot: self }
    }
}

pub(super) fn path_of(dir: &Path, id: StoredLogId) -> PathBuf {
    dir.join(format!("{:020}-{:010}.checkpoint", id.index, id.term))
}

/// The snapshots in `dir`, oldest first.
pub(super) fn list(dir: &Path) -> io::Result<Vec<StoredLogId>> {
    let parse = |name: &str| {
        let (index, term) = name.strip_suffix(".checkpoint")?.split_once('-')?;
        Some(StoredLogId { index: index.parse().ok()?, term: term.parse().ok()? })
    };
    let mut ids = Vec::new();
    for entry in fs::read_dir(dir)? {
        ids.extend(entry?.file_name().to_str().and_then(parse));
    }
    ids.sort_unstable();
    Ok(ids)
}

/// Saves a snapshot durably, and then removes all but the newest two.
pub(super) fn save(dir: &Path, id: StoredLogId, bytes: &[u8]) -> io::Result<()> {
    room::wait_for("a snapshot", || file_format::write_durably(&path_of(dir, id), bytes))?;
    let mut ids = list(dir)?;
    ids.drain(..ids.len().saturating_sub(KEPT)).try_for_each(|old| fs::remove_file(path_of(dir, old)))
}

/// The newest snapshot from which the log, purged up to `purged_index`, can go on. A damaged one
/// is set aside if there is another way.
pub(super) fn load(dir: &Path, purged_index: Option<u64>) -> io::Result<Replayed> {
    let mut ids = list(dir)?;
    while let Some(id) = ids.pop() {
        let path = path_of(dir, id);
        let has_fallback = ids.last().map(|older| older.index) >= purged_index;
        match fs::read(&path).and_then(|bytes| Replayed::decode(&bytes)).map_err(at(&path)) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData && has_fallback => {
                tracing::error!("{error}; replaying from before it");
                fs::rename(&path, path.with_added_extension("damaged"))?;
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return Err(file_format::damaged(format!(
                    "{error}, and the log does not reach back to an older snapshot. {REJOIN}"
                )));
            }
            Ok(_) if Some(id.index) < purged_index => break,
            outcome => return outcome,
        }
    }
    match purged_index {
        None => Ok(Replayed::default()),
        Some(index) => Err(at(dir)(file_format::damaged(format!(
            "no snapshot covers the metadata log up to index {index}. {REJOIN}"
        )))),
    }
}

/// Saves an image as a node saves a snapshot.
#[cfg(feature = "rigs")]
pub(crate) fn save_image(dir: &Path, image: &Image, index: u64) -> io::Result<()> {
    let id = StoredLogId { index, term: 1 };
    let replayed = Replayed { last: Some(id.into()), image: image.clone(), ..Replayed::default() };
    save(dir, id, &replayed.encode()?)
}

#[cfg(feature = "rigs")]
pub(crate) fn load_image(dir: &Path) -> io::Result<Image> {
    Ok(load(dir, None)?.image)
}
