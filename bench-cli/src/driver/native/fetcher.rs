//! One consumer's fetches: one to each leader at a time, and the next is sent before an answer's records are read.

use std::io::{self, IoSlice};
use std::time::Duration;

use chronik_results::Workload;
use chronik_wire::batch::{self, Batch, BatchError};
use chronik_wire::classic::fetch::{self, Answer};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use super::link::{Inbox, garbled};
use super::network::Network;
use super::scout::Scout;
use super::{MS, settings};
use crate::driver::reading::{Edge, Next, Notice, Position, Reader, Record};
use crate::driver::{ANSWER_GRACE, Fault, Settings, Shape};
use crate::failure::Outcome;

const BACKOFF_NS: u64 = 20 * MS;
const DOUBT_PERIOD_NS: u64 = 50 * MS;
/// A leader that is this late with an answer may have been replaced.
const LATE_NS: u64 = 100 * MS;
const RESET_PATIENCE: Duration = Duration::from_secs(2);
/// A batch holds at most a message of 64 MiB, or that much of smaller ones; others' may be a little larger.
const MOST_INFLATED_BYTES: usize = 256 << 20;

#[derive(Debug, Default)]
struct Cursor {
    partition: u32,
    /// Where the next fetch starts. It runs ahead of what has been read.
    offset: i64,
    /// The link and the offset of the fetch whose answer counts.
    asked: Option<(usize, i64)>,
    rest_until_ns: u64,
    is_at_end: bool,
    is_out_of_range: bool,
}

/// What goes on at one link.
#[derive(Debug, Default)]
struct Exchange {
    /// The cursors of the partitions that this broker leads.
    cursors: Vec<usize>,
    request: Vec<u8>,
    written_bytes: usize,
    /// The correlation id of the fetch that is out.
    awaited: Option<i32>,
    silent_since_ns: u64,
    rest_until_ns: u64,
    inbox: Inbox,
}

pub(super) struct Fetcher {
    network: Network,
    settings: Limits,
    /// In the order of their partitions.
    cursors: Vec<Cursor>,
    exchanges: Vec<Exchange>,
    offsets: Vec<(u32, i64)>,
    is_reading: bool,
    has_leaderless: bool,
    has_out_of_range: bool,
}

struct Limits {
    client_id: String,
    max_wait_ms: i32,
    min_bytes: i32,
    max_bytes: i32,
    partition_max_bytes: i32,
    /// For an answer, beyond the time for which a broker may hold a fetch.
    patience_ns: u64,
}

impl Limits {
    fn of(settings: &Settings, workload: &Workload) -> Self {
        Self {
            client_id: settings::client_id(settings).to_owned(),
            max_wait_ms: settings::number(settings, settings::FETCH_WAIT_MS),
            min_bytes: settings::number(settings, settings::FETCH_MIN_BYTES),
            max_bytes: settings::number(settings, settings::FETCH_MAX_BYTES),
            partition_max_bytes: settings::number(settings, settings::PARTITION_BYTES),
            patience_ns: workload.request_timeout_ms.max(1000) * MS + ANSWER_GRACE.as_nanos() as u64,
        }
    }
}

/// An answer that counts, with its cursor and the offset that was asked for.
type Fetched<'a> = (usize, i64, Answer<'a>);

impl Fetcher {
    /// `partitions` are in order.
    pub(super) fn connect(scout: &Scout, workload: &Workload, shape: &Shape, partitions: &[i32]) -> Outcome<Self> {
        let own = partitions.iter().map(|partition| *partition as u32);
        let network = Network::connect(scout, shape, own.clone(), (ApiKey::Fetch, fetch::VERSIONS), DOUBT_PERIOD_NS)?;
        let mut fetcher = Self {
            network,
            settings: Limits::of(&workload.consumer_settings, workload),
            cursors: own.map(|partition| Cursor { partition, ..Cursor::default() }).collect(),
            exchanges: Vec::new(),
            offsets: Vec::new(),
            is_reading: false,
            has_leaderless: false,
            has_out_of_range: false,
        };
        fetcher.reroute();
        Ok(fetcher)
    }

    /// Answers to the fetches that are out no longer count.
    pub(super) fn set_reading(&mut self, is_reading: bool, positions: &[Position]) {
        self.is_reading = is_reading;
        for cursor in &mut self.cursors {
            let partition = cursor.partition;
            *cursor = Cursor { partition, offset: positions[partition as usize].get(), ..Cursor::default() };
        }
    }

    fn reroute(&mut self) {
        self.exchanges.resize_with(self.network.links.len(), Exchange::default);
        self.exchanges.iter_mut().for_each(|exchange| exchange.cursors.clear());
        self.has_leaderless = false;
        for (index, cursor) in self.cursors.iter().enumerate() {
            match self.network.route(cursor.partition) {
                Some(link) => self.exchanges[link].cursors.push(index),
                None => self.has_leaderless = true,
            }
        }
    }

    /// False if nothing came for `reader`.
    pub(super) fn poll(&mut self, patience: Duration, positions: &[Position], reader: &mut impl Reader) -> bool {
        let now_ns = self.network.now_ns();
        for link in 0..self.exchanges.len() {
            self.ask(link, now_ns).unwrap_or_else(|error| self.hang_up(link, &error));
        }
        self.network.wait(patience);
        let (now_ns, mut has_come) = (self.network.now_ns(), false);
        for link in 0..self.exchanges.len() {
            let outcome = match self.network.links[link].is_readable {
                true => self.read(link, now_ns, positions, reader).map(|came| has_come |= came),
                false => self.watch(link, now_ns),
            };
            outcome.unwrap_or_else(|error| self.hang_up(link, &error));
        }
        if self.has_leaderless {
            self.network.doubt();
        }
        if self.network.tend() || self.exchanges.len() < self.network.links.len() {
            self.reroute();
        }
        if self.has_out_of_range {
            self.start_over();
        }
        has_come
    }

    fn hang_up(&mut self, link: usize, why: &io::Error) {
        self.network.hang_up(link, why);
        let exchange = &mut self.exchanges[link];
        *exchange = Exchange { cursors: std::mem::take(&mut exchange.cursors), ..Exchange::default() };
    }

    fn watch(&mut self, link: usize, now_ns: u64) -> io::Result<()> {
        let Exchange { awaited: Some(_), silent_since_ns, .. } = self.exchanges[link] else { return Ok(()) };
        let late_ns = now_ns.saturating_sub(silent_since_ns + self.settings.max_wait_ms as u64 * MS);
        if late_ns >= LATE_NS && !self.exchanges[link].cursors.is_empty() {
            self.network.doubt();
        }
        if late_ns >= self.settings.patience_ns { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    }

    fn ask(&mut self, link: usize, now_ns: u64) -> io::Result<()> {
        let exchange = &mut self.exchanges[link];
        let is_free = exchange.awaited.is_none() && now_ns >= exchange.rest_until_ns;
        if self.is_reading && is_free && !exchange.cursors.is_empty() && self.network.raise(link) {
            // A broker fills its answer from the front, so each partition gets its turn there.
            exchange.cursors.rotate_left(1);
            self.offsets.clear();
            for index in &exchange.cursors {
                let cursor = &mut self.cursors[*index];
                if now_ns >= cursor.rest_until_ns && !cursor.is_out_of_range {
                    cursor.asked = Some((link, cursor.offset));
                    self.offsets.push((cursor.partition, cursor.offset));
                }
            }
            if !self.offsets.is_empty() {
                let Limits { ref client_id, max_wait_ms, min_bytes, max_bytes, partition_max_bytes, .. } =
                    self.settings;
                let header = self.network.links[link].next_header(ApiKey::Fetch);
                let topic = &self.network.topic;
                let request =
                    fetch::Request { client_id, topic, max_wait_ms, min_bytes, max_bytes, partition_max_bytes };
                request.write(&mut exchange.request, header, &self.offsets);
                (exchange.awaited, exchange.written_bytes) = (Some(header.correlation_id), 0);
                exchange.silent_since_ns = now_ns;
            }
        }
        let (left, link) = (&exchange.request[exchange.written_bytes..], &mut self.network.links[link]);
        if !left.is_empty() && !link.is_full {
            exchange.written_bytes += link.write(&[IoSlice::new(left)])?;
        }
        Ok(())
    }

    fn read(&mut self, link: usize, now_ns: u64, positions: &[Position], reader: &mut impl Reader) -> io::Result<bool> {
        let mut inbox = std::mem::take(&mut self.exchanges[link].inbox);
        inbox.fill(&self.network.links[link])?;
        self.exchanges[link].silent_since_ns = now_ns;
        let mut has_come = false;
        if let Some((correlation_id, body)) = inbox.take()? {
            if self.exchanges[link].awaited.take() != Some(correlation_id) {
                return Err(garbled("the answer is to another request"));
            }
            let fetched = self.advance(link, body, now_ns)?;
            // The cursors have moved past these records, so they are read even if the link has just broken.
            let asked = self.ask(link, now_ns);
            let broker = self.network.links[link].broker;
            for fetched in fetched {
                has_come |= self.deliver(fetched, broker, positions, reader);
            }
            asked.unwrap_or_else(|error| self.hang_up(link, &error));
        }
        self.exchanges[link].inbox = inbox;
        Ok(has_come)
    }

    /// Moves the cursors past what an answer holds.
    fn advance<'a>(&mut self, link: usize, body: &'a [u8], now_ns: u64) -> io::Result<Vec<Fetched<'a>>> {
        let mut fetched = Vec::new();
        let summary = fetch::read_response(body, self.network.links[link].version().unwrap_or(0), |answer| {
            let Ok(index) = self.cursors.binary_search_by_key(&answer.partition, |one| one.partition as i32) else {
                return;
            };
            let cursor = &mut self.cursors[index];
            if cursor.asked.take_if(|asked| *asked == (link, cursor.offset)).is_some() {
                fetched.push((index, cursor.offset, answer));
            }
        });
        let summary = summary.map_err(garbled)?;
        let pause_ns = if summary.error_code == 0 { summary.throttle_ms.max(0) as u64 * MS } else { BACKOFF_NS };
        self.exchanges[link].rest_until_ns = now_ns + pause_ns;
        for (index, _, answer) in &fetched {
            let cursor = &mut self.cursors[*index];
            match ResponseError::try_from_code(answer.error_code) {
                None => {
                    let ends = batch::split(answer.batches).flatten().map(|batch| batch.header.next_offset());
                    let before = cursor.offset;
                    cursor.offset = ends.fold(before, i64::max);
                    // What cannot be read would come again at once.
                    if cursor.offset == before && !answer.batches.is_empty() {
                        cursor.rest_until_ns = now_ns + BACKOFF_NS;
                    }
                }
                Some(ResponseError::OffsetOutOfRange) => (cursor.is_out_of_range, self.has_out_of_range) = (true, true),
                Some(error) => {
                    tracing::debug!("partition {} of `{}`: {error:?}", cursor.partition, self.network.topic);
                    cursor.rest_until_ns = now_ns + BACKOFF_NS;
                    self.network.doubt();
                }
            }
        }
        Ok(fetched)
    }

    /// True if `reader` was told of an arrival.
    fn deliver(&mut self, fetched: Fetched<'_>, broker: i32, positions: &[Position], reader: &mut impl Reader) -> bool {
        let (index, from, Answer { partition, error_code, high_watermark, batches }) = fetched;
        let (cursor, position, mut has_come) = (&mut self.cursors[index], &positions[partition as usize], false);
        if let Some(fault) = ResponseError::try_from_code(error_code).map(Fault::from) {
            return fault.is_lasting() && tell(reader, Notice::Refused(fault));
        }
        for batch in batch::split(batches) {
            let batch = match batch {
                Ok(batch) if batch.header.next_offset() <= from => continue,
                Ok(batch) => batch,
                Err(BatchError::Format(0 | 1)) => return tell(reader, Notice::Refused(Fault::old_format())),
                Err(_) => break,
            };
            (has_come, cursor.is_at_end) = (true, false);
            let stop = if reader.arrive() {
                read_batch(batch, partition, from, broker, reader)
            } else {
                Some((Next::Stop, from.max(batch.header.base_offset)))
            };
            match stop {
                None => position.set(batch.header.next_offset()),
                Some((next, offset)) => {
                    cursor.offset = if let Next::Seek(wanted) = next { wanted } else { offset };
                    position.set(cursor.offset);
                    return true;
                }
            }
        }
        if cursor.offset >= high_watermark && !std::mem::replace(&mut cursor.is_at_end, true) {
            has_come = tell(reader, Notice::End(partition));
        }
        has_come
    }

    /// Retention has passed these cursors, or the log was cut below them: they go on from its start.
    fn start_over(&mut self) {
        let lost: Vec<_> = self.cursors.iter_mut().filter(|cursor| cursor.is_out_of_range).collect();
        let partitions: Vec<_> = lost.iter().map(|cursor| cursor.partition as i32).collect();
        let Network { scout, topic, .. } = &self.network;
        let starts = scout.wait_for(RESET_PATIENCE, scout.edges(topic, &partitions, Edge::Start));
        for (index, cursor) in lost.into_iter().enumerate() {
            cursor.is_out_of_range = false;
            match &starts {
                Ok(starts) => cursor.offset = starts[index],
                Err(_) => cursor.rest_until_ns = self.network.now_ns() + BACKOFF_NS,
            }
        }
        self.has_out_of_range = false;
    }
}

fn tell(reader: &mut impl Reader, notice: Notice) -> bool {
    if reader.arrive() {
        reader.note(notice);
    }
    true
}

/// Hands over the records from `from` on. If the reader stops or seeks, gives that, and the record's offset.
fn read_batch(
    batch: Batch<'_>,
    partition: i32,
    from: i64,
    broker: i32,
    reader: &mut impl Reader,
) -> Option<(Next, i64)> {
    if batch.header.is_control() {
        return None;
    }
    let (is_damaged, mut unread) = (batch.check_crc().is_err(), batch.header.record_count());
    if let Ok(opened) = batch.open(MOST_INFLATED_BYTES) {
        for batch::Record { offset, value, .. } in opened.records().take(unread) {
            unread -= 1;
            if offset >= from {
                let record = Record { partition, offset, payload: value.unwrap_or_default(), is_damaged };
                match reader.take(record, || Some(broker)) {
                    Next::Go => {}
                    next => return Some((next, offset)),
                }
            }
        }
    }
    if unread > 0 {
        reader.note(Notice::Unreadable(ResponseError::CorruptMessage.into()));
    }
    None
}
