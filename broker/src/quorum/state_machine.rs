//! openraft's state machine: replays committed changes into the image, and makes and installs
//! snapshots.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::SnapshotMetaOf;
use openraft::{EntryPayload, OptionalSend};
use parking_lot::Mutex;
use postcard::ser_flavors::Size;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::policy::SinceSnapshot;
use super::snapshot::{self, Replayed, Snapshot};
use super::types::{LogId, Members, Types};
use crate::ids::NodeId;
use crate::metadata::Image;

/// What the machine has done since the node started. It is counted here, because openraft's own
/// metrics keep only their latest value.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Counters {
    pub(crate) applied_index: u64,
    pub(crate) snapshot_index: u64,
    pub(crate) snapshot_bytes: u64,
    pub(crate) snapshots_created: u64,
    pub(crate) snapshots_installed: u64,
    pub(crate) partition_leader_changes: u64,
}

struct Shared {
    replayed: Replayed,
    counters: Counters,
    /// What the newest snapshot on disk holds.
    saved: Replayed,
    /// The state that the latest snapshot, finished or not, was taken of.
    captured: (Option<LogId>, Instant),
    bytes_since_capture: u64,
}

#[derive(Clone)]
pub(super) struct StateMachine {
    dir: PathBuf,
    shared: Arc<Mutex<Shared>>,
    /// Held while snapshot files are replaced.
    files: Arc<tokio::sync::Mutex<()>>,
    pub(super) image: watch::Sender<Arc<Image>>,
}

impl StateMachine {
    pub(super) fn open(dir: PathBuf, purged_index: Option<u64>) -> io::Result<Self> {
        let replayed = snapshot::load(&dir, purged_index)?;
        let index = replayed.last.map_or(0, |id| id.index);
        let image = watch::Sender::new(Arc::new(replayed.image.clone()));
        let file = replayed.last.map(|id| snapshot::path_of(&dir, id.into()).metadata()).transpose()?;
        let snapshot_bytes = file.map_or(0, |file| file.len());
        let shared = Shared {
            counters: Counters { applied_index: index, snapshot_index: index, snapshot_bytes, ..Counters::default() },
            saved: replayed.clone(),
            captured: (replayed.last, Instant::now()),
            bytes_since_capture: 0,
            replayed,
        };
        Ok(Self { dir, shared: Arc::new(Mutex::new(shared)), files: Arc::default(), image })
    }

    pub(super) fn counters(&self) -> Counters {
        self.shared.lock().counters
    }

    pub(super) fn since_snapshot(&self) -> SinceSnapshot {
        let shared = self.shared.lock();
        let (captured, captured_at) = shared.captured;
        let entries = shared.counters.applied_index - captured.map_or(0, |id| id.index);
        SinceSnapshot { entries, bytes: shared.bytes_since_capture, time: captured_at.elapsed() }
    }

    /// Whether the latest snapshot that was begun is `saved`.
    pub(super) fn is_caught_up_with(&self, saved: Option<LogId>) -> bool {
        self.shared.lock().captured.0 == saved
    }

    /// Whether a node with an empty directory may take its founding Raft id: the quorum is still to be
    /// founded, or has never seen the node that it was founded with.
    pub(super) fn awaits_founder(&self, node: NodeId, founding_id: u64) -> bool {
        let Replayed { members, image, .. } = &self.shared.lock().replayed;
        let was_seen = image.node(node).is_some() || image.is_unregistered(node);
        members.log_id().is_none() || (members.get_node(&founding_id).is_some() && !was_seen)
    }

    fn publish(&self) {
        let image = self.shared.lock().replayed.image.clone();
        if image.version != self.image.borrow().version {
            self.image.send_replace(Arc::new(image));
        }
    }

    /// Encodes and writes a snapshot off the consensus thread, and then counts it.
    async fn save(&self, replayed: Replayed, how: &'static str, count: fn(&mut Counters)) -> io::Result<()> {
        let Some(last) = replayed.last else { return Ok(()) };
        let _files = self.files.lock().await;
        let (dir, shared) = (self.dir.clone(), Arc::clone(&self.shared));
        let work = move || {
            let bytes = replayed.encode()?;
            snapshot::save(&dir, last.into(), &bytes)?;
            tracing::info!("{how} a snapshot of {} bytes at index {}", bytes.len(), last.index);
            let mut shared = shared.lock();
            count(&mut shared.counters);
            if replayed.last > shared.saved.last {
                (shared.counters.snapshot_index, shared.counters.snapshot_bytes) = (last.index, bytes.len() as u64);
                let outdated = std::mem::replace(&mut shared.saved, replayed);
                // Freeing a large image must not hold up replay.
                drop(shared);
                drop(outdated);
            }
            Ok(())
        };
        spawn_blocking(work).await?
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Replayed;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Members)> {
        let shared = self.shared.lock();
        Ok((shared.replayed.last, shared.replayed.members.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + OptionalSend,
    {
        let mut answers = Vec::new();
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut guard = self.shared.lock();
            let shared = &mut *guard;
            let (id, replayed) = (entry.log_id, &mut shared.replayed);
            let mut took_effect = false;
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Membership(members) => replayed.members = Members::new(Some(id), members),
                EntryPayload::Normal(change) => {
                    took_effect = (change.term, change.base) == (id.leader_id.term, replayed.image.version);
                    if took_effect {
                        shared.counters.partition_leader_changes += replayed.image.apply(&change.records);
                    }
                    let size = postcard::serialize_with_flavor(&change, Size::default()).map_err(io::Error::other)?;
                    shared.bytes_since_capture += size as u64;
                }
            }
            (replayed.last, shared.counters.applied_index) = (Some(id), id.index);
            answers.extend(responder.map(|responder| (responder, took_effect)));
        }
        self.publish();
        answers.into_iter().for_each(|(responder, took_effect)| responder.send(took_effect));
        Ok(())
    }

    /// Never twice at one index.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Builder> {
        if force || self.since_snapshot().entries > 0 { Some(self.get_snapshot_builder().await) } else { None }
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        let mut shared = self.shared.lock();
        (shared.captured, shared.bytes_since_capture) = ((shared.replayed.last, Instant::now()), 0);
        Builder { machine: self.clone(), replayed: shared.replayed.clone() }
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, replayed: Replayed) -> io::Result<()> {
        self.save(replayed.clone(), "installed", |counters| counters.snapshots_installed += 1).await?;
        {
            let mut shared = self.shared.lock();
            shared.counters.applied_index = replayed.last.map_or(0, |id| id.index);
            (shared.captured, shared.bytes_since_capture) = ((replayed.last, Instant::now()), 0);
            shared.replayed = replayed;
        }
        self.publish();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let saved = self.shared.lock().saved.clone();
        Ok(saved.last.map(|_| saved.into_snapshot()))
    }
}

pub(super) struct Builder {
    machine: StateMachine,
    replayed: Replayed,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Replayed;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.machine.save(self.replayed.clone(), "took", |counters| counters.snapshots_created += 1).await?;
        Ok(self.replayed.clone().into_snapshot())
    }
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::super::store::Store;
    use super::super::types::StoredLogId;
    use super::*;

    struct OnDisk;

    impl StoreBuilder<Types, Store, StateMachine, TempDir> for OnDisk {
        async fn build(&self) -> Result<(TempDir, Store, StateMachine), StorageError<Types>> {
            let dir = tempfile::tempdir().unwrap();
            let (store, machine) =
                (Store::open(dir.path()).unwrap(), StateMachine::open(dir.path().into(), None).unwrap());
            Ok((dir, store, machine))
        }
    }

    #[tokio::test]
    async fn storage_passes_openrafts_own_suite() {
        Suite::test_all(OnDisk).await.unwrap();
    }

    #[test]
    fn two_snapshots_stay_and_a_damaged_newest_gives_way_to_the_older() {
        let dir = tempfile::tempdir().unwrap();
        let id = |index| StoredLogId { index, term: 1 };
        for index in [10, 20, 30] {
            let replayed = Replayed { last: Some(id(index).into()), ..Replayed::default() };
            snapshot::save(dir.path(), id(index), &replayed.encode().unwrap()).unwrap();
        }
        assert_eq!(snapshot::list(dir.path()).unwrap(), [id(20), id(30)]);
        std::fs::write(snapshot::path_of(dir.path(), id(30)), "damage").unwrap();
        assert!(snapshot::load(dir.path(), Some(25)).is_err());
        assert_eq!(snapshot::load(dir.path(), Some(20)).unwrap().last, Some(id(20).into()));
    }
}
