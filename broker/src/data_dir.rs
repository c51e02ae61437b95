//! A node's data directory: its lock, its format version, and who it belongs to.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::file_format::{at, damaged, write_durably};
use crate::ids::NodeId;

const FORMAT_VERSION: u32 = 1;
const IDENTITY_FILE: &str = "node.json";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    format_version: u32,
    pub(crate) node_id: NodeId,
    /// Belongs to this directory, not to the node: a Raft member must never forget its log.
    pub(crate) raft_id: u64,
    /// Unknown until the node has heard from its first leader.
    pub(crate) cluster_id: Option<Uuid>,
}

impl Identity {
    pub(crate) fn new(node_id: NodeId, raft_id: u64) -> Self {
        Self { format_version: FORMAT_VERSION, node_id, raft_id, cluster_id: None }
    }

    pub(crate) fn in_cluster(self, cluster_id: Option<Uuid>) -> Self {
        Self { cluster_id, ..self }
    }
}

#[derive(Debug)]
pub(crate) struct DataDir {
    root: PathBuf,
    /// `None` for a new directory.
    pub(crate) identity: Option<Identity>,
    _lock: File,
}

impl DataDir {
    pub(crate) fn open(root: &Path, node_id: NodeId) -> io::Result<Self> {
        fs::create_dir_all(root).map_err(at(root))?;
        let root = fs::canonicalize(root)?;
        let lock = File::options().create(true).append(true).open(root.join(".lock")).map_err(at(&root))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => at(&root)(io::Error::other("another node is using this directory")),
            TryLockError::Error(error) => at(&root)(error),
        })?;
        let identity_file = root.join(IDENTITY_FILE);
        let identity = read_identity(&identity_file).map_err(at(&identity_file))?;
        let dir = Self { root, identity, _lock: lock };
        dir.check(node_id).map_err(at(&dir.root))?;
        fs::create_dir_all(dir.quorum())?;
        fs::create_dir_all(dir.partitions())?;
        Ok(dir)
    }

    /// Starting on half a directory would make Raft forget its promises, or orphan partitions.
    fn check(&self, node_id: NodeId) -> io::Result<()> {
        let has_files = |dir: PathBuf| fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some());
        match self.identity {
            Some(identity) if identity.node_id != node_id => {
                let owner = identity.node_id;
                Err(io::Error::other(format!("the directory belongs to node {owner}, and node.id is {node_id}")))
            }
            Some(identity) if identity.cluster_id.is_some() && !has_files(self.quorum()) => {
                Err(damaged("the metadata log in quorum/ is missing"))
            }
            None if has_files(self.quorum()) || has_files(self.partitions()) => {
                Err(damaged(format!("quorum/ or partitions/ holds files, but {IDENTITY_FILE} is missing")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn save(&self, identity: &Identity) -> io::Result<()> {
        write_durably(&self.root.join(IDENTITY_FILE), &serde_json::to_vec_pretty(identity)?)
    }

    pub(crate) fn quorum(&self) -> PathBuf {
        self.root.join("quorum")
    }

    pub(crate) fn partitions(&self) -> PathBuf {
        self.root.join("partitions")
    }
}

fn read_identity(path: &Path) -> io::Result<Option<Identity>> {
    let json: serde_json::Value = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => serde_json::from_slice(&bytes?).map_err(damaged)?,
    };
    match json["format_version"].as_u64() {
        Some(version) if version > FORMAT_VERSION.into() => {
            let cause = format!("format version {version} is newer than this build reads; use a newer chronik-bench");
            Err(io::Error::new(io::ErrorKind::Unsupported, cause))
        }
        _ => Ok(Some(serde_json::from_value(json)?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_serves_one_node_at_a_time_and_only_its_own() {
        let root = tempfile::tempdir().unwrap();
        let open = |id| DataDir::open(root.path(), NodeId(id));
        let dir = open(1).unwrap();
        dir.save(&Identity::new(NodeId(1), 1)).unwrap();
        assert!(open(1).unwrap_err().to_string().contains("another node is using"));
        drop(dir);
        assert!(open(2).unwrap_err().to_string().contains("belongs to node 1"));
        assert_eq!(open(1).unwrap().identity, Some(Identity::new(NodeId(1), 1)));

        fs::write(root.path().join(IDENTITY_FILE), r#"{"format_version": 2}"#).unwrap();
        assert!(open(1).unwrap_err().to_string().contains("newer"));
    }
}
