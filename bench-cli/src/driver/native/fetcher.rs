//! One consumer's fetches: one to each leader at a time, and the next is sent before an answer's records are read.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Duration;

use chronik_client::EpochQuery;
use chronik_wire::batch::{self, BatchError};
use chronik_wire::classic::fetch::{self, Answer, Details};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use parking_lot::Mutex;

use super::cursor::{Cursor, State};
use super::link::{Inbox, RESPONSE_HEAD_BYTES, garbled};
use super::metadata_refresh::WatchedTopic;
use super::network::Network;
use super::records::{Source, read_batch};
use super::{MS, settings};
use crate::driver::reading::{Damage, Edge, Fetches, Next, Notice, Position, Reader};
use crate::driver::settings::{FETCH_WAIT_MS, ISOLATION, READ_COMMITTED, client_id};
use crate::driver::traffic::Throttle;
use crate::driver::{ANSWER_GRACE, ClientError, ControlClient, Settings, event_loop};
use crate::failure::Outcome;
use crate::plan::Plan;
use chronik_wire::batch::Aborted;

const BACKOFF_NS: u64 = 20 * MS;
/// A leader that is this late with an answer may have been replaced.
const LATE_NS: u64 = 100 * MS;
const RESET_TIMEOUT: Duration = Duration::from_secs(2);
/// As in Kafka's clients, the leader is then asked for a replica again.
const REPLICA_LEASE_NS: u64 = 300_000 * MS;

/// What goes on at one link.
#[derive(Debug, Default)]
struct Exchange {
    /// The cursors of the partitions that are read from this broker.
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
    pub(super) fetches: Fetches,
    /// By partition, where retention has passed its cursor.
    starts: Arc<Mutex<BTreeMap<i32, i64>>>,
    network: Network,
    settings: Limits,
    /// In the order of their partitions.
    cursors: Vec<Cursor>,
    exchanges: Vec<Exchange>,
    wanted: Vec<(u32, i64, i32)>,
    is_reading: bool,
    has_leaderless: bool,
    /// Some cursor is unconfirmed or out of range.
    has_unplaced: bool,
    /// Some cursor has another replica to read from.
    is_rerouted: bool,
}

struct Limits {
    client_id: String,
    rack: String,
    is_committed: bool,
    checks_crcs: bool,
    max_wait_ms: i32,
    min_bytes: i32,
    max_bytes: i32,
    partition_max_bytes: i32,
    /// For an answer, beyond the time for which a broker may hold a fetch.
    timeout_ns: u64,
}

impl Limits {
    fn of(settings: &Settings, plan: &Plan) -> Self {
        Self {
            client_id: client_id(settings).to_owned(),
            rack: settings.get(settings::RACK).cloned().unwrap_or_default(),
            is_committed: settings.get(ISOLATION).is_some_and(|level| level == READ_COMMITTED),
            checks_crcs: settings.get(settings::CHECKS_CRCS).is_none_or(|checks| checks != "false"),
            max_wait_ms: settings::number(settings, FETCH_WAIT_MS),
            min_bytes: settings::number(settings, settings::FETCH_MIN_BYTES),
            max_bytes: settings::number(settings, settings::FETCH_MAX_BYTES),
            partition_max_bytes: settings::number(settings, settings::PARTITION_BYTES),
            timeout_ns: plan.clients.request_timeout_ms.max(1000) * MS + ANSWER_GRACE.as_nanos() as u64,
        }
    }
}

/// An answer that counts, with its cursor and the offset that was asked for.
type Fetched<'a> = (usize, i64, Answer<'a>, Details<'a>);

impl Fetcher {
    /// `partitions` are in order.
    pub(super) async fn connect(
        control: &ControlClient,
        topic: &Arc<WatchedTopic>,
        plan: &Plan,
        partitions: &[i32],
        starts: Arc<Mutex<BTreeMap<i32, i64>>>,
    ) -> Outcome<Self> {
        let own = partitions.iter().map(|partition| *partition as u32);
        let api = (ApiKey::Fetch, fetch::VERSIONS_WITH_RACK);
        let network = Network::connect(control, topic, &plan.consumers.settings, own.clone(), api).await?;
        let mut fetcher = Self {
            fetches: Fetches::default(),
            starts,
            network,
            settings: Limits::of(&plan.consumers.settings, plan),
            cursors: own.map(Cursor::new).collect(),
            exchanges: Vec::new(),
            wanted: Vec::new(),
            is_reading: false,
            has_leaderless: false,
            has_unplaced: false,
            is_rerouted: false,
        };
        fetcher.reroute();
        Ok(fetcher)
    }

    /// Answers to the fetches that are out no longer count.
    pub(super) fn set_reading(&mut self, is_reading: bool, positions: &[Position]) {
        self.is_reading = is_reading;
        for cursor in &mut self.cursors {
            cursor.restart_at(positions[cursor.partition as usize].get());
        }
        self.has_unplaced = true;
    }

    fn reroute(&mut self) {
        self.exchanges.resize_with(self.network.links.len(), Exchange::default);
        self.exchanges.iter_mut().for_each(|exchange| exchange.cursors.clear());
        (self.has_leaderless, self.is_rerouted) = (false, false);
        for (index, cursor) in self.cursors.iter_mut().enumerate() {
            cursor.follow_leader(self.network.leader_epoch(cursor.partition));
            self.has_unplaced |= cursor.state == State::Unconfirmed;
            match cursor.replica.map(|(link, _)| link).or(self.network.route(cursor.partition)) {
                Some(link) => self.exchanges[link].cursors.push(index),
                None => self.has_leaderless = true,
            }
        }
    }

    /// False if nothing came for `reader`.
    pub(super) async fn poll(&mut self, timeout: Duration, positions: &[Position], reader: &mut impl Reader) -> bool {
        if std::mem::take(&mut self.has_unplaced) {
            self.confirm(self.network.now_ns()).await;
            self.start_over(self.network.now_ns()).await;
            self.has_unplaced =
                self.cursors.iter().any(|one| matches!(one.state, State::Unconfirmed | State::OutOfRange));
        }
        let now_ns = self.network.now_ns();
        for link in 0..self.exchanges.len() {
            self.ask(link, now_ns).unwrap_or_else(|error| self.hang_up(link, &error));
        }
        self.network.wait(event_loop::idle_time(timeout)).await;
        let (now_ns, mut has_come) = (self.network.now_ns(), false);
        for link in 0..self.exchanges.len() {
            let outcome = match self.network.links[link].is_readable {
                true => self.read(link, now_ns, positions, reader).await.map(|came| has_come |= came),
                false => self.watch(link, now_ns),
            };
            outcome.unwrap_or_else(|error| self.hang_up(link, &error));
        }
        // A token or a password may be put right meanwhile.
        if self.network.refused_since_ns.take_if(|since_ns| now_ns >= *since_ns + self.settings.timeout_ns).is_some() {
            has_come = tell(reader, Notice::Refused(self.network.last_error.clone()));
        }
        if self.has_leaderless {
            self.network.doubt();
        }
        if self.network.take_news() || self.exchanges.len() < self.network.links.len() || self.is_rerouted {
            self.reroute();
        }
        has_come
    }

    fn hang_up(&mut self, link: usize, why: &io::Error) {
        self.network.hang_up(link, why);
        let exchange = &mut self.exchanges[link];
        *exchange = Exchange { cursors: std::mem::take(&mut exchange.cursors), ..Exchange::default() };
        self.leave_replica(link, self.network.now_ns());
    }

    /// Sends the cursors that read from the follower at `link` back to their leaders.
    fn leave_replica(&mut self, link: usize, now_ns: u64) {
        for index in &self.exchanges[link].cursors {
            let cursor = &mut self.cursors[*index];
            if cursor.replica.take().is_some() {
                (cursor.rest_until_ns, self.is_rerouted) = (now_ns + BACKOFF_NS, true);
            }
        }
    }

    fn watch(&mut self, link: usize, now_ns: u64) -> io::Result<()> {
        let Exchange { awaited: Some(_), silent_since_ns, .. } = self.exchanges[link] else { return Ok(()) };
        let late_ns = now_ns.saturating_sub(silent_since_ns + self.settings.max_wait_ms as u64 * MS);
        if late_ns >= LATE_NS && !self.exchanges[link].cursors.is_empty() {
            self.network.doubt();
        }
        if late_ns >= self.settings.timeout_ns { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    }

    fn ask(&mut self, link: usize, now_ns: u64) -> io::Result<()> {
        // A follower that refuses connections is dialled again only once its leader has named it again.
        if self.network.links[link].failures > 0
            && !self.exchanges[link].cursors.is_empty()
            && !self.network.raise(link)
        {
            self.leave_replica(link, now_ns);
        }
        let exchange = &mut self.exchanges[link];
        if exchange.awaited.is_none() {
            self.network.log_in_if_due(link);
        }
        let is_free = exchange.awaited.is_none() && now_ns >= exchange.rest_until_ns;
        if self.is_reading && is_free && !exchange.cursors.is_empty() && self.network.raise(link) {
            // A broker fills its answer from the front, so each partition gets its turn there.
            exchange.cursors.rotate_left(1);
            self.wanted.clear();
            for index in &exchange.cursors {
                let cursor = &mut self.cursors[*index];
                self.is_rerouted |= cursor.replica.take_if(|(_, until_ns)| now_ns >= *until_ns).is_some();
                if now_ns >= cursor.rest_until_ns && cursor.state == State::Fetching {
                    cursor.asked = Some((link, cursor.offset));
                    self.wanted.push((cursor.partition, cursor.offset, cursor.leader_epoch));
                }
            }
            if !self.wanted.is_empty() {
                let Limits { ref client_id, max_wait_ms, min_bytes, max_bytes, partition_max_bytes, .. } =
                    self.settings;
                let header = self.network.links[link].next_header(ApiKey::Fetch);
                let topic = &self.network.topic.name;
                let request =
                    fetch::Request { client_id, topic, max_wait_ms, min_bytes, max_bytes, partition_max_bytes };
                let mut options = fetch::Options::default();
                (options.is_committed, options.rack) = (self.settings.is_committed, &self.settings.rack);
                request.write_with(&mut exchange.request, header, options, self.wanted.iter().copied());
                self.fetches.counts.bytes_sent += exchange.request.len() as u64;
                (exchange.awaited, exchange.written_bytes) = (Some(header.correlation_id), 0);
                exchange.silent_since_ns = now_ns;
            }
        }
        let (left, link) = (&exchange.request[exchange.written_bytes..], &mut self.network.links[link]);
        if !left.is_empty() && !link.is_full {
            exchange.written_bytes += link.write(&mut [IoSlice::new(left)])?;
        }
        Ok(())
    }

    async fn read(
        &mut self,
        link: usize,
        now_ns: u64,
        positions: &[Position],
        reader: &mut impl Reader,
    ) -> io::Result<bool> {
        let mut inbox = std::mem::take(&mut self.exchanges[link].inbox);
        if inbox.fill(&mut self.network.links[link])? {
            self.exchanges[link].silent_since_ns = now_ns;
        }
        let mut has_come = false;
        if let Some((correlation_id, body)) = inbox.take()? {
            if self.exchanges[link].awaited.take() != Some(correlation_id) {
                return Err(garbled("the answer is to another request"));
            }
            reader.fetched();
            self.fetches.counts.requests += 1;
            self.fetches.counts.bytes_received += (RESPONSE_HEAD_BYTES + body.len()) as u64;
            let fetched = self.advance(link, body, now_ns)?;
            // The cursors have moved past these records, so they are read even if the link has just broken.
            let asked = if self.is_rerouted { Ok(()) } else { self.ask(link, now_ns) };
            let broker = self.network.links[link].broker;
            for fetched in fetched {
                has_come |= self.deliver(fetched, broker, positions, reader).await;
            }
            asked.unwrap_or_else(|error| self.hang_up(link, &error));
        }
        inbox.release();
        self.exchanges[link].inbox = inbox;
        Ok(has_come)
    }

    /// Moves the cursors past what an answer holds.
    fn advance<'a>(&mut self, link: usize, body: &'a [u8], now_ns: u64) -> io::Result<Vec<Fetched<'a>>> {
        let (version, mut fetched) = (self.network.links[link].version().unwrap_or(0), Vec::new());
        let mut first_with_records = None;
        let summary = fetch::read_detailed_response(body, version, |answer, details| {
            if !answer.batches.is_empty() {
                first_with_records.get_or_insert(answer.partition);
            }
            let Ok(index) = self.cursors.binary_search_by_key(&answer.partition, |one| one.partition as i32) else {
                return;
            };
            let cursor = &mut self.cursors[index];
            if cursor.asked.take_if(|asked| *asked == (link, cursor.offset)).is_some() {
                fetched.push((index, cursor.offset, answer, details));
            }
        });
        let summary = summary.map_err(garbled)?;
        let throttle_ms = summary.throttle_ms.max(0) as u64;
        if throttle_ms > 0 {
            self.fetches.throttles.push(Throttle::now(self.network.links[link].broker, throttle_ms));
        }
        self.exchanges[link].rest_until_ns =
            now_ns + if summary.error_code == 0 { throttle_ms * MS } else { BACKOFF_NS };
        for (index, from, answer, details) in &fetched {
            let cursor = &mut self.cursors[*index];
            let Some(error) = ResponseError::try_from_code(answer.error_code) else {
                for batch in whole_batches(answer, *from) {
                    if batch.header.next_offset() > cursor.offset {
                        (cursor.offset, cursor.last_epoch) = (batch.header.next_offset(), batch.header.leader_epoch);
                    }
                }
                // Only the first partition with records is sure to get a whole batch.
                if cursor.offset == *from && first_with_records == Some(answer.partition) {
                    cursor.state = State::Blocked;
                }
                if let Some(replica) = details.preferred_replica {
                    let named = self.network.links.iter().position(|link| link.broker == replica);
                    (cursor.replica, self.is_rerouted) = (named.map(|link| (link, now_ns + REPLICA_LEASE_NS)), true);
                    if named.is_none() {
                        cursor.rest_until_ns = now_ns + BACKOFF_NS;
                        self.network.doubt();
                    }
                }
                continue;
            };
            tracing::debug!("partition {} of `{}`: {error:?}", cursor.partition, self.network.topic.name);
            // What a follower says of an offset or a batch, its leader may not.
            let was_follower = cursor.replica.take().is_some();
            self.is_rerouted |= was_follower;
            match error {
                ResponseError::CorruptMessage => cursor.state = State::Blocked,
                ResponseError::OffsetOutOfRange if !was_follower => {
                    (cursor.state, self.has_unplaced) = (State::OutOfRange, true);
                }
                ResponseError::OffsetOutOfRange => (cursor.state, self.has_unplaced) = (State::Unconfirmed, true),
                _ => {
                    cursor.rest_until_ns = now_ns + BACKOFF_NS;
                    self.network.doubt();
                }
            }
        }
        Ok(fetched)
    }

    /// True if `reader` was told of an arrival.
    async fn deliver(
        &mut self,
        fetched: Fetched<'_>,
        broker: i32,
        positions: &[Position],
        reader: &mut impl Reader,
    ) -> bool {
        let (index, from, answer @ Answer { partition, .. }, details) = fetched;
        let (cursor, position, mut has_come) = (&mut self.cursors[index], &positions[partition as usize], false);
        if cursor.state == State::Blocked {
            let notice = match batch::Header::read(answer.batches) {
                Err(BatchError::Format(0 | 1)) => Notice::Refused(ClientError::old_format()),
                _ => Notice::Blocked(Damage { partition, offset: from, error: ResponseError::CorruptMessage.into() }),
            };
            return tell(reader, notice);
        }
        if let Some(error) = ResponseError::try_from_code(answer.error_code).map(ClientError::from) {
            return error.is_fatal() && tell(reader, Notice::Refused(error));
        }
        let Limits { is_committed, checks_crcs, .. } = self.settings;
        let mut aborted = Aborted::new(details.aborted_transactions().filter(|_| is_committed));
        let source = Source { broker, partition, from, checks_crc: checks_crcs };
        for batch in whole_batches(&answer, from) {
            let is_aborted = aborted.holds(&batch.header);
            if batch.header.next_offset() <= from {
                continue;
            }
            (has_come, cursor.is_at_end) = (true, false);
            let stop = match reader.arrive() {
                true if is_aborted => None,
                true => read_batch(batch, source, &mut self.fetches.counts, reader).await,
                false => Some((Next::Stop, from.max(batch.header.base_offset))),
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
        let stable = Some(details.last_stable_offset).filter(|offset| is_committed && *offset >= 0);
        let is_at_end = details.preferred_replica.is_none() && cursor.offset >= stable.unwrap_or(answer.high_watermark);
        if is_at_end && !std::mem::replace(&mut cursor.is_at_end, true) {
            has_come = tell(reader, Notice::End(partition, cursor.offset));
        }
        has_come
    }

    /// Asks the leaders whether their logs still reach the cursors that are in doubt.
    async fn confirm(&mut self, now_ns: u64) {
        let mut by_link = BTreeMap::<usize, Vec<&mut Cursor>>::new();
        let is_due = |cursor: &&mut Cursor| {
            matches!(cursor.state, State::Unconfirmed | State::OutOfRange) && now_ns >= cursor.rest_until_ns
        };
        for cursor in self.cursors.iter_mut().filter(is_due) {
            match self.network.route(cursor.partition) {
                _ if cursor.last_epoch < 0 => cursor.confirm(None),
                Some(link) => by_link.entry(link).or_default().push(cursor),
                None => cursor.rest_until_ns = now_ns + BACKOFF_NS,
            }
        }
        for (link, cursors) in by_link {
            let Network { control, topic, links, .. } = &self.network;
            let query = |cursor: &&mut Cursor| EpochQuery {
                partition: cursor.partition as i32,
                leader_epoch: cursor.leader_epoch,
                epoch: cursor.last_epoch,
            };
            let wanted: Vec<_> = cursors.iter().map(query).collect();
            let (client, address, topic) = (control.client.clone(), links[link].address.clone(), Arc::clone(topic));
            let ends = control
                .ask(RESET_TIMEOUT, async move { client.epoch_ends(&address, &topic.name, &wanted).await })
                .await;
            for cursor in cursors {
                let end = ends.as_ref().map_err(ClientError::clone).and_then(|ends| {
                    ends.get(&(cursor.partition as i32))
                        .unwrap_or(&Ok(None))
                        .as_ref()
                        .copied()
                        .map_err(ClientError::from)
                });
                match end {
                    Ok(end) => cursor.confirm(end),
                    // The broker does not serve the request.
                    Err(error) if error.is_fatal() => cursor.confirm(None),
                    Err(_) => {
                        cursor.rest_until_ns = self.network.now_ns() + BACKOFF_NS;
                        self.network.doubt();
                    }
                }
            }
        }
    }

    /// Retention has passed the cursors that are still out of range: they go on from the log's start.
    async fn start_over(&mut self, now_ns: u64) {
        let is_due = |cursor: &&mut Cursor| cursor.state == State::OutOfRange && now_ns >= cursor.rest_until_ns;
        let lost: Vec<_> = self.cursors.iter_mut().filter(is_due).collect();
        if lost.is_empty() {
            return;
        }
        let partitions: Vec<_> = lost.iter().map(|cursor| cursor.partition as i32).collect();
        let starts =
            self.network.control.edges(&self.network.topic.name, &partitions, Edge::Start, RESET_TIMEOUT).await;
        for (index, cursor) in lost.into_iter().enumerate() {
            match &starts {
                Ok(starts) => {
                    (cursor.offset, cursor.last_epoch, cursor.state) = (starts[index], -1, State::Fetching);
                    self.starts.lock().insert(cursor.partition as i32, cursor.offset);
                }
                Err(_) => cursor.rest_until_ns = self.network.now_ns() + BACKOFF_NS,
            }
        }
    }
}

/// Up to the first that is cut short or damaged. No checksum covers a batch's offset, so one that leaps
/// beyond the log's end counts as damage.
fn whole_batches<'a>(answer: &Answer<'a>, from: i64) -> impl Iterator<Item = batch::Batch<'a>> + use<'a> {
    let mut end = answer.high_watermark.max(from);
    batch::split(answer.batches).map_while(Result::ok).take_while(move |batch| {
        let is_within = batch.header.base_offset <= end;
        end = end.max(batch.header.next_offset());
        is_within
    })
}

fn tell(reader: &mut impl Reader, notice: Notice) -> bool {
    if reader.arrive() {
        reader.note(notice);
    }
    true
}
