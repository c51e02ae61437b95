//! openraft's log storage. Entries are read from memory; a thread of its own writes them to the
//! journal, so a slow disk never stops the consensus thread.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::{Arc, mpsc};

use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use openraft::{OptionalSend, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::journal::{Journal, Step};
use super::types::{Entry, LogId, StoredPayload, Types, Vote};

#[derive(Debug, Default)]
struct Memory {
    entries: BTreeMap<u64, Entry>,
    purged: Option<LogId>,
    vote: Option<Vote>,
    committed: Option<LogId>,
}

impl Memory {
    fn replay(&mut self, step: Step) -> io::Result<()> {
        match step {
            Step::Append(id, payload) => drop(self.entries.insert(id.index, payload.load(id)?)),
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
    Roll {
        carried: Vec<Step>,
        purged_index: u64,
    },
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
        std::thread::Builder::new().name("quorum-log".to_owned()).spawn(move || write_jobs(journal, &queue))?;
        Ok(Self { memory: Arc::new(Mutex::new(memory)), jobs })
    }

    pub(super) fn purged_index(&self) -> Option<u64> {
        self.memory.lock().purged.map(|id| id.index)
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
fn write_jobs(mut journal: Journal, queue: &mpsc::Receiver<Job>) {
    while let Ok(first) = queue.recv() {
        let mut waiting = Vec::new();
        let added = std::iter::once(first).chain(queue.try_iter()).try_for_each(|job| match job {
            Job::Write(steps, done) => {
                waiting.extend(done);
                steps.iter().try_for_each(|step| journal.add(step))
            }
            Job::Roll { carried, purged_index } => journal.roll(&carried, purged_index),
        });
        let outcome = added.and_then(|()| journal.write(!waiting.is_empty()));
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
        Ok(from_start.take_while(|(index, _)| range.contains(index)).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.memory.lock().vote)
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let memory = self.memory.lock();
        let last_log_id = memory.entries.last_key_value().map(|(_, entry)| entry.log_id).or(memory.purged);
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
        tracing::info!("dropping the metadata log up to index {}", last.index);
        let mut memory = self.memory.lock();
        memory.replay(Step::Purge(last.into()))?;
        let state = [Step::Purge(last.into()), Step::Commit(memory.committed.map(Into::into))];
        let carried = memory.vote.map(|vote| Step::Vote(vote.into())).into_iter().chain(state).collect();
        self.send(Job::Roll { carried, purged_index: last.index })
    }
}
