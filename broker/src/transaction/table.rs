//! The transactional ids of one partition of the coordinator's log, during one leadership of it.
//!
//! A decision counts for the next one as soon as it is appended. Nothing else may follow from it, neither an answer nor
//! a marker, until its write is acknowledged, which it is only after every write before it.

use std::collections::BTreeMap;
use std::sync::Arc;

use chronik_wire::batch::{Batch, Builder, Producer};
use kafka_protocol::ResponseError;

use super::state::{Ending, ProducerEpoch, Request, Transaction, TransactionState, decide};
use crate::ids::{PartitionId, Serial};

/// The first byte of each record's key and value.
const FORMAT_VERSION: u8 = 1;
/// A transaction that is still prepared after this long is written again, and so are its markers.
const RETRY_MS: i64 = 1000;
/// Further ids are refused until some have expired.
const MAX_BYTES: usize = 32 << 20;
const ENTRY_BYTES: usize = 400;
const PARTITION_BYTES: usize = 40;

/// Appends a batch to the coordinator's log. If the flag is set, somebody will wait for it to be acknowledged.
pub(crate) trait Append<C>: FnMut(Vec<u8>, bool) -> Result<C, ResponseError> {}

impl<C, F: FnMut(Vec<u8>, bool) -> Result<C, ResponseError>> Append<C> for F {}

/// A decision that has been appended. Pass it to [`Table::confirm`] once it is acknowledged.
#[derive(Debug)]
pub(crate) struct Write {
    pub(crate) id: String,
    pub(crate) transaction: Arc<Transaction>,
    /// False if it only makes way for the request, which has to be made again.
    pub(crate) serves_request: bool,
    number: u64,
}

struct Entry {
    latest: Arc<Transaction>,
    /// The last that is known to be acknowledged, and the number of its write.
    confirmed: Option<(u64, Arc<Transaction>)>,
    /// By this leadership.
    written_at_ms: Option<i64>,
}

#[derive(Default)]
pub(crate) struct Table {
    entries: BTreeMap<String, Entry>,
    writes: u64,
    size_bytes: usize,
    /// Deciding without a record that could not be read might undo it.
    is_unreadable: bool,
}

fn size_of(id: &str, transaction: &Transaction) -> usize {
    ENTRY_BYTES + id.len() + PARTITION_BYTES * transaction.partitions.len()
}

fn record(id: &str, transaction: Option<&Transaction>, now_ms: i64) -> Result<Vec<u8>, ResponseError> {
    let key = [&[FORMAT_VERSION], id.as_bytes()].concat();
    let value = transaction.map(|transaction| postcard::to_extend(transaction, vec![FORMAT_VERSION])).transpose();
    let value = value.map_err(|_| ResponseError::UnknownServerError)?;
    Ok(Builder::default().push(now_ms, Some(&key), value.as_deref()).finish(Producer::NONE))
}

fn read(key: &[u8], value: Option<&[u8]>) -> Option<(String, Option<Transaction>)> {
    let id = str::from_utf8(key.strip_prefix(&[FORMAT_VERSION])?).ok()?.to_owned();
    let Some(value) = value else { return Some((id, None)) };
    Some((id, Some(postcard::from_bytes(value.strip_prefix(&[FORMAT_VERSION])?).ok()?)))
}

impl Table {
    /// Takes what earlier leaders wrote, before any decision.
    pub(crate) fn replay(&mut self, batch: &Batch<'_>) {
        for record in batch.open(usize::MAX).iter().flat_map(|opened| opened.records()) {
            match record.key.and_then(|key| read(key, record.value)) {
                Some((id, transaction)) => {
                    self.remove(&id);
                    if let Some(latest) = transaction.map(Arc::new) {
                        self.insert(
                            id,
                            Entry { confirmed: Some((0, Arc::clone(&latest))), latest, written_at_ms: None },
                        );
                    }
                }
                None => self.is_unreadable = true,
            }
        }
    }

    pub(crate) fn is_unreadable(&self) -> bool {
        self.is_unreadable
    }

    fn remove(&mut self, id: &str) -> Option<Entry> {
        self.entries.remove(id).inspect(|entry| self.size_bytes -= size_of(id, &entry.latest))
    }

    fn insert(&mut self, id: String, entry: Entry) {
        self.size_bytes += size_of(&id, &entry.latest);
        self.entries.insert(id, entry);
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Arc<Transaction>> {
        self.entries.get(id).map(|entry| &entry.latest)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Arc<Transaction>)> {
        self.entries.iter().map(|(id, entry)| (id.as_str(), &entry.latest))
    }

    fn store<C>(
        &mut self,
        id: &str,
        transaction: Transaction,
        now_ms: i64,
        append: impl FnOnce(Vec<u8>) -> Result<C, ResponseError>,
    ) -> Result<(Write, C), ResponseError> {
        let transaction = Arc::new(Transaction { changed_at_ms: now_ms, ..transaction });
        let commit = append(record(id, Some(&transaction), now_ms)?)?;
        let confirmed = self.remove(id).and_then(|entry| entry.confirmed);
        self.insert(id.to_owned(), Entry { latest: Arc::clone(&transaction), confirmed, written_at_ms: Some(now_ms) });
        self.writes += 1;
        Ok((Write { id: id.to_owned(), transaction, serves_request: true, number: self.writes }, commit))
    }

    pub(crate) fn serve<C>(
        &mut self,
        id: &str,
        request: &Request,
        now_ms: i64,
        mut append: impl Append<C>,
    ) -> Result<(Write, C), ResponseError> {
        let known = self.get(id).map(|known| &**known);
        let (transaction, serves_request) = decide(known, request, now_ms)?;
        if self.size_bytes > MAX_BYTES && size_of(id, &transaction) > known.map_or(0, |known| size_of(id, known)) {
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        let (write, commit) = self.store(id, transaction, now_ms, |batch| append(batch, true))?;
        Ok((Write { serves_request, ..write }, commit))
    }

    /// If its transaction has an [`Ending`], the markers may go out now.
    pub(crate) fn confirm(&mut self, write: &Write) {
        if let Some(entry) = self.entries.get_mut(&write.id)
            && entry.confirmed.as_ref().is_none_or(|(number, _)| *number < write.number)
        {
            entry.confirmed = Some((write.number, Arc::clone(&write.transaction)));
        }
    }

    /// The transaction in which a producer may begin to write to a partition.
    pub(crate) fn vouch(
        &self,
        id: &str,
        producer: ProducerEpoch,
        partition: PartitionId,
    ) -> Result<Serial, ResponseError> {
        let confirmed = self.entries.get(id).and_then(|entry| entry.confirmed.as_ref());
        confirmed.ok_or(ResponseError::InvalidProducerIdMapping)?.1.vouch(producer, partition)
    }

    /// Every partition has the marker. Nobody waits for this write: if it is lost, the markers are sent again.
    pub(crate) fn complete<C>(&mut self, id: &str, ending: Ending, now_ms: i64, mut append: impl Append<C>) {
        if let Some(completed) = self.get(id).and_then(|known| known.completed(ending)) {
            let _ = self.store(id, completed, now_ms, |batch| append(batch, false));
        }
    }

    /// Aborts what has timed out, takes up what is still prepared, and forgets ids that have been idle for `expiry_ms`.
    pub(crate) fn tick<C>(&mut self, now_ms: i64, expiry_ms: i64, mut append: impl Append<C>) -> Vec<(Write, C)> {
        let due = self.entries.iter().filter_map(|(id, Entry { latest, written_at_ms, .. })| {
            let is_over = |since_ms: Option<i64>, limit_ms| since_ms.is_none_or(|since| now_ms - since >= limit_ms);
            let next = match latest.state {
                TransactionState::Ongoing => {
                    is_over(latest.began_at_ms, latest.timeout_ms.into()).then(|| Some((**latest).clone().fenced()))
                }
                TransactionState::Prepare { .. } => is_over(*written_at_ms, RETRY_MS).then(|| Some((**latest).clone())),
                _ => is_over(Some(latest.changed_at_ms), expiry_ms).then_some(None),
            };
            next.map(|next| (id.clone(), next))
        });
        let mut writes = Vec::new();
        for (id, next) in due.collect::<Vec<_>>() {
            if let Some(next) = next {
                writes.extend(self.store(&id, next, now_ms, |batch| append(batch, true)));
            } else if record(&id, None, now_ms).and_then(|batch| append(batch, false)).is_ok() {
                self.remove(&id);
            }
        }
        writes
    }
}
