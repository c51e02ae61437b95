//! Carries out the transaction coordinator's decisions. A transactional id belongs to the leader of one partition of
//! the transaction topic, which writes each decision there and then has the markers written.

mod markers;
mod peers;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use peers::Peers;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use crate::config::Config;
use crate::ids::{LeaderEpoch, PartitionId, Serial, wall_clock_ms};
use crate::metadata::TRANSACTIONS_TOPIC;
use crate::quorum::Quorum;
use crate::replica::{Commit, CoordinatorLog, Replicas, as_coordinator, partition_for};
use crate::transaction::{ProducerEpoch, Request, Table, Transaction, Write};

const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a request waits for the markers of the transaction before it. A client would back off for longer than
/// those take.
const MARKERS_WAIT: Duration = Duration::from_millis(500);
/// Between two attempts to reach another node.
const PAUSE: Duration = Duration::from_millis(20);
const TICK: Duration = Duration::from_millis(100);

/// The transactional ids of one partition, during one leadership of it.
struct Shard {
    log: CoordinatorLog,
    table: Table,
    is_loaded: bool,
}

/// A decision whose write is under way.
struct Decided {
    shard: PartitionId,
    epoch: LeaderEpoch,
    write: Write,
    commit: Option<Commit>,
}

pub(crate) struct TransactionCoordinator {
    config: Arc<Config>,
    replicas: Arc<Replicas>,
    peers: Peers,
    shards: Mutex<HashMap<PartitionId, Shard>>,
    /// Is told of each transaction that has all its markers.
    completed: Notify,
}

impl TransactionCoordinator {
    pub(crate) fn new(config: Arc<Config>, replicas: Arc<Replicas>, quorum: Quorum) -> Arc<Self> {
        Arc::new(Self {
            config,
            replicas,
            peers: Peers::new(quorum),
            shards: Mutex::default(),
            completed: Notify::new(),
        })
    }

    fn shard_of(&self, id: &str) -> Result<PartitionId, ResponseError> {
        let image = self.replicas.image();
        Ok(partition_for(&image, TRANSACTIONS_TOPIC, id).ok_or(ResponseError::NotCoordinator)?.0)
    }

    fn with_shard<T>(&self, id: PartitionId, work: impl FnOnce(&mut Shard) -> T) -> Result<T, ResponseError> {
        let (log, mut shards) = (CoordinatorLog::open(&self.replicas, id)?, self.shards.lock());
        let shard = match shards.entry(id) {
            Entry::Occupied(known) if known.get().log.epoch >= log.epoch => known.into_mut(),
            other => other.insert_entry(Shard { log, table: Table::default(), is_loaded: false }).into_mut(),
        };
        if !shard.is_loaded {
            shard.log.replay(|batch| shard.table.replay(batch))?;
            shard.is_loaded = true;
            if shard.table.is_unreadable() {
                tracing::error!("{TRANSACTIONS_TOPIC}-{} is of a later format; use a newer chronik-bench", id.index);
            }
        }
        if shard.table.is_unreadable() { Err(ResponseError::CoordinatorNotAvailable) } else { Ok(work(shard)) }
    }

    /// Likewise, for what follows from a decision of that leadership.
    fn with_table<T>(
        &self,
        (id, epoch): (PartitionId, LeaderEpoch),
        work: impl FnOnce(&mut Table, &CoordinatorLog) -> T,
    ) -> Result<T, ResponseError> {
        let outcome =
            self.with_shard(id, |shard| (shard.log.epoch == epoch).then(|| work(&mut shard.table, &shard.log)));
        outcome?.ok_or(ResponseError::NotCoordinator)
    }

    /// Gives the id's producer, once the request is durable.
    pub(crate) async fn serve(self: &Arc<Self>, id: &str, request: &Request) -> Result<ProducerEpoch, ResponseError> {
        let (shard, deadline) = (self.shard_of(id)?, Instant::now() + MARKERS_WAIT);
        loop {
            let completed = self.completed.notified();
            let decided = self.with_shard(shard, |Shard { log, table, .. }| {
                let (write, commit) =
                    table.serve(id, request, wall_clock_ms(), |batch, waits| log.append(batch, waits, None))?;
                Ok(Decided { shard, epoch: log.epoch, write, commit })
            });
            match decided? {
                Ok(decided) => {
                    let served = decided.write.serves_request.then_some(decided.write.transaction.producer);
                    Arc::clone(self).follow_through(decided).await?;
                    if let Some(producer) = served {
                        return Ok(producer);
                    }
                }
                Err(ResponseError::ConcurrentTransactions) => {}
                Err(error) => return Err(error),
            }
            if Instant::now() >= deadline || timeout_at(deadline, completed).await.is_err() {
                return Err(ResponseError::ConcurrentTransactions);
            }
        }
    }

    /// Waits for a decision's write, and then sends off any markers. What fails here is taken up by a later tick.
    async fn follow_through(self: Arc<Self>, decided: Decided) -> Result<(), ResponseError> {
        let Decided { shard, epoch, write, commit } = decided;
        if let Some(commit) = commit {
            commit.wait(Instant::now() + WRITE_TIMEOUT).await.map_err(as_coordinator)?;
        }
        self.with_table((shard, epoch), |table, _| table.confirm(&write))?;
        if let Some(ending) = write.transaction.ending(epoch) {
            tokio::spawn(async move {
                if self.send_markers(ending, write.transaction.partitions.iter().copied().collect()).await {
                    let _ = self.with_table((shard, epoch), |table, log| {
                        table.complete(&write.id, ending, wall_clock_ms(), |batch, waits| {
                            log.append(batch, waits, None)
                        });
                    });
                    self.completed.notify_waiters();
                }
            });
        }
        Ok(())
    }

    fn vouch_here(
        &self,
        id: &str,
        producer: ProducerEpoch,
        partitions: &[PartitionId],
    ) -> Vec<Result<Serial, ResponseError>> {
        let vouch = |shard: &mut Shard| {
            partitions.iter().map(|partition| shard.table.vouch(id, producer, *partition)).collect()
        };
        self.shard_of(id)
            .and_then(|shard| self.with_shard(shard, vouch))
            .unwrap_or_else(|error| vec![Err(error); partitions.len()])
    }

    pub(crate) fn describe(&self, id: &str) -> Result<Arc<Transaction>, ResponseError> {
        let known = self.with_shard(self.shard_of(id)?, |shard| shard.table.get(id).cloned())?;
        known.ok_or(ResponseError::TransactionalIdNotFound)
    }

    /// The ids that this node coordinates.
    pub(crate) fn list(&self) -> Result<Vec<(String, Arc<Transaction>)>, ResponseError> {
        let mut all = Vec::new();
        for id in self.replicas.led_partitions_of(TRANSACTIONS_TOPIC) {
            let listed = self.with_shard(id, |shard| {
                all.extend(shard.table.iter().map(|(id, transaction)| (id.to_owned(), Arc::clone(transaction))));
            });
            listed.or_else(|error| if error == ResponseError::NotCoordinator { Ok(()) } else { Err(error) })?;
        }
        Ok(all)
    }

    /// Also loads the partitions that this node has come to lead, and gives up the others.
    pub(crate) async fn keep_time(self: &Arc<Self>) {
        let expiry_ms = self.config.transactional_id_expiry.as_millis() as i64;
        loop {
            sleep(TICK).await;
            self.shards.lock().retain(|_, shard| shard.log.is_led());
            for shard in self.replicas.led_partitions_of(TRANSACTIONS_TOPIC) {
                let _ = self.with_shard(shard, |Shard { log, table, .. }| {
                    for (write, commit) in
                        table.tick(wall_clock_ms(), expiry_ms, |batch, waits| log.append(batch, waits, None))
                    {
                        tokio::spawn(Arc::clone(self).follow_through(Decided {
                            shard,
                            epoch: log.epoch,
                            write,
                            commit,
                        }));
                    }
                });
            }
        }
    }
}
