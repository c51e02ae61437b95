//! openraft's log storage. Entries are read from memory; a thread of its own writes them to the
//! journal, so a slow disk never stops the consensus thread.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use openraft::{OptionalSend, RaftLogReader};
use parking_lot::Mutex;
use postcard::ser_flavors::Size;
use tokio::sync::oneshot;

use super::journal::{Journal, Step};
use super::snapshot;
use super::types::{Entry, LogId, StoredLogId, StoredPayload, Types, Vote};

/// No entry is added to a message that has this much. A follower decodes it on the thread that hears heartbeats.
const MESSAGE_BYTES: u64 = 1 << 20;

#[derive(Debug, Default)]
struct Memory {
    /// Each with its encoded size.
    entries: BTreeMap<u64, (Entry, u64)>,
    purged: Option<LogId>,
    vote: Option<Vote>,
    committed: Option<LogId>,
}

impl Memory {
    fn replay(&mut self, step: Step) -> io::Result<()> {
        match step {
            Step::Append(id, payload) => {
                let size =
                    postcard::serialize_with_flavor(&(id, &payload), Size::default()).map_err(io::Error::other)?;
                self.entries.insert(id.index, (payload.load(id)?, size as u64));
            }
            Step::Truncate(from) => drop(self.entries.split_off(&from)),
            Step::Purge(id) => {
                self.entries = self.entries.split_off(&(id.index + 1));
                self.purged = Some(id.into());
            }
            Step::Vote(vote) => self.vote = Some(vote.into()),
            Step::Commit(id) => self.committed = id.map(Into::into),
        }
        Ok(())
    }
}

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

enum Job {
    /// With someone to tell, the steps are synced first.
    Write(Vec<Step>, Option<Done>),
    Purge {
        last: StoredLogId,
        /// False if the log does not reach `last`, because a snapshot has taken its place.
        is_unbroken: bool,
        carried: Vec<Step>,
    },
}

struct Writer {
    journal: Journal,
    dir: PathBuf,
    /// How far the files are purged.
    purged: Option<StoredLogId>,
}

impl Writer {
    fn add(&mut self, step: &Step) -> io::Result<()> {
        if let Step::Vote(vote) = step {
            vote.log();
        }
        self.journal.add(step)
    }

    /// The files reach back to the older snapshot, in case the newer one is damaged.
    fn purge(&mut self, last: StoredLogId, is_unbroken: bool, mut carried: Vec<Step>) -> io::Result<()> {
        tracing::info!("purged the metadata log up to index {}", last.index);
        let older = || snapshot::list(&self.dir).map(|ids| ids.iter().rev().nth(1).copied());
        let limit = if is_unbroken { older()?.min(Some(last)) } else { Some(last) };
        let Some(limit) = limit.filter(|limit| Some(*limit) > self.purged) else { return Ok(()) };
        self.purged = Some(limit);
        carried.push(Step::Purge(limit));
        self.journal.roll(&carried, limit.index)
    }
}

#[derive(Clone)]
pub(super) struct Store {
    memory: Arc<Mutex<Memory>>,
    jobs: mpsc::Sender<Job>,
}

impl Store {
    pub(super) fn open(dir: &Path) -> io::Result<Self> {
        let mut memory = Memory::default();
        let journal = Journal::open(dir, |step| memory.replay(step))?;
        let (jobs, queue) = mpsc::channel();
        let writer = Writer { journal, dir: dir.to_owned(), purged: memory.purged.map(Into::into) };
        std::thread::Builder::new().name("quorum-log".to_owned()).spawn(move || write_jobs(writer, &queue))?;
        Ok(Self { memory: Arc::new(Mutex::new(memory)), jobs })
    }

    pub(super) fn purged_index(&self) -> Option<u64> {
        self.memory.lock().purged.map(|id| id.index)
    }

    /// Shows `look` the sizes of the entries up to `index`, newest first.
    pub(super) fn with_sizes_back_from<T>(
        &self,
        index: u64,
        look: impl FnOnce(&mut dyn Iterator<Item = u64>) -> T,
    ) -> T {
        look(&mut self.memory.lock().entries.range(..=index).rev().map(|(_, (_, size))| *size))
    }

    fn send(&self, job: Job) -> io::Result<()> {
        self.jobs.send(job).map_err(|_| stopped())
    }

    fn record(&self, steps: Vec<Step>, done: Option<Done>) -> io::Result<()> {
        let mut memory = self.memory.lock();
        steps.iter().try_for_each(|step| memory.replay(step.clone()))?;
        self.send(Job::Write(steps, done))
    }
}

fn stopped() -> io::Error {
    io::Error::other("the metadata log stopped after a storage error")
}

/// Everything that queued up during one sync shares the next. Ends at the first error.
fn write_jobs(mut writer: Writer, queue: &mpsc::Receiver<Job>) {
    while let Ok(first) = queue.recv() {
        let mut waiting = Vec::new();
        let added = std::iter::once(first).chain(queue.try_iter()).try_for_each(|job| match job {
            Job::Write(steps, done) => {
                waiting.extend(done);
                steps.iter().try_for_each(|step| writer.add(step))
            }
            Job::Purge { last, is_unbroken, carried } => writer.purge(last, is_unbroken, carried),
        });
        let outcome = added.and_then(|()| writer.journal.write(!waiting.is_empty()));
        for done in waiting {
            done(outcome.as_ref().map(drop).map_err(|error| io::Error::new(error.kind(), error.to_string())));
        }
        if let Err(error) = outcome {
            return tracing::error!("cannot write the metadata log: {error}");
        }
    }
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + OptionalSend,
    {
        let memory = self.memory.lock();
        let from_start = memory.entries.range((range.start_bound(), std::ops::Bound::Unbounded));
        Ok(from_start.take_while(|(index, _)| range.contains(index)).map(|(_, (entry, _))| entry.clone()).collect())
    }

    /// What one message to a follower carries.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let (memory, mut size_bytes) = (self.memory.lock(), 0);
        let wanted = memory.entries.range(start..).take_while(|(index, (_, entry_bytes))| {
            size_bytes += entry_bytes;
            **index < end && size_bytes - entry_bytes < MESSAGE_BYTES
        });
        Ok(wanted.map(|(_, (entry, _))| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.memory.lock().vote)
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let memory = self.memory.lock();
        let last_log_id = memory.entries.last_key_value().map(|(_, (entry, _))| entry.log_id).or(memory.purged);
        Ok(LogState { last_purged_log_id: memory.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let (done, synced) = oneshot::channel();
        self.record(vec![Step::Vote((*vote).into())], Some(Box::new(|outcome| drop(done.send(outcome)))))?;
        synced.await.map_err(|_| stopped())?
    }

    /// It only lets a restart replay sooner, so it waits for no sync.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.record(vec![Step::Commit(committed.map(Into::into))], None)
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.memory.lock().committed)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + OptionalSend,
        I::IntoIter: OptionalSend,
    {
        let steps = entries.into_iter().map(|entry| Step::Append(entry.log_id.into(), StoredPayload::of(&entry)));
        self.record(steps.collect(), Some(Box::new(|outcome| flushed.io_completed(outcome))))
    }

    /// The journal keeps order, so this is on disk before any later entry is.
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.record(vec![Step::Truncate(last.map_or(0, |id| id.index + 1))], None)
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut memory = self.memory.lock();
        let is_unbroken = memory.entries.get(&last.index).is_some_and(|(entry, _)| entry.log_id == last);
        memory.replay(Step::Purge(last.into()))?;
        let committed = Step::Commit(memory.committed.map(Into::into));
        let carried = memory.vote.map(|vote| Step::Vote(vote.into())).into_iter().chain([committed]).collect();
        self.send(Job::Purge { last: last.into(), is_unbroken, carried })
    }
}
