//! The produce requests on one link, from being written to being answered.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::AsFd;

use chronik_wire::classic::produce;
use kafka_protocol::messages::ApiKey;
use smallvec::SmallVec;

use super::batch::Batch;
use super::encoder::Encoder;
use super::link::{Inbox, Link};
use super::partition_queue::PartitionQueue;
use crate::driver::traffic::RequestLog;
use crate::load::{Prepared, Timeline};

/// The most that Linux takes in one vectored write.
const MOST_SLICES: usize = 1024;
/// No more requests are made at once: what waits in a queue can still grow, or go to another leader.
const ROUND_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Request<'pool> {
    pub(super) correlation_id: i32,
    /// At most one for each partition.
    #[expect(clippy::vec_box, reason = "a batch moves between queues and requests")]
    pub(super) batches: Vec<Box<Batch<'pool>>>,
    start: Vec<u8>,
    size_bytes: usize,
}

impl Request<'_> {
    fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let batches = self.batches.iter().flat_map(|batch| {
            let (own, prepared) = batch.sealed();
            [Piece::Own(&batch.label), Piece::Own(own)].into_iter().chain(prepared.map(Piece::Prepared))
        });
        std::iter::once(Piece::Own(&self.start)).chain(batches)
    }
}

/// Of a request's bytes.
enum Piece<'a> {
    Own(&'a [u8]),
    /// Its place among the prepared records.
    Prepared(Range<usize>),
}

impl Piece<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Own(bytes) => bytes.len(),
            Self::Prepared(place) => place.len(),
        }
    }
}

/// Where requests get their batches: the queues by partition, and the encoder if messages are deferred.
pub(super) type Source<'a, 'pool> = (&'a mut [PartitionQueue<'pool>], &'a mut Option<Encoder<'pool>>);

#[derive(Debug)]
pub(super) struct Rules {
    pub(super) client_id: String,
    pub(super) topic: String,
    pub(super) transactional_id: Option<String>,
    pub(super) acks: i16,
    pub(super) timeout_ms: i32,
    pub(super) most_in_flight: usize,
    /// A request's first batch may be larger.
    pub(super) request_bytes: usize,
    /// As in the Java client, a request also takes the batches that still linger.
    pub(super) takes_lingering: bool,
}

#[derive(Debug, Default)]
pub(super) struct Pipeline<'pool> {
    /// Partitions that may have something to send.
    pub(super) ready: VecDeque<u32>,
    /// If the rules take lingering batches: partitions that may have one.
    pub(super) lingering: VecDeque<u32>,
    pub(super) inbox: Inbox,
    /// Since when the broker has owed an answer, and given none but that a request has timed out.
    pub(super) silent_since_ns: u64,
    /// The broker has asked for a pause.
    pub(super) throttled_until_ns: u64,
    /// Oldest first.
    requests: VecDeque<Request<'pool>>,
    /// How many of those are written whole, and how much of the next.
    written: usize,
    written_bytes: usize,
    spare: Vec<Request<'pool>>,
}

impl<'pool> Pipeline<'pool> {
    fn is_written(&self) -> bool {
        self.written == self.requests.len()
    }

    fn takes_more(&self, link: &Link, rules: &Rules, now_ns: u64) -> bool {
        !self.ready.is_empty()
            && self.requests.len() < rules.most_in_flight
            && now_ns >= self.throttled_until_ns
            && !link.is_login_due()
    }

    /// Whether `advance` would do something.
    pub(super) fn can_advance(&self, link: &Link, rules: &Rules, now_ns: u64) -> bool {
        link.version().is_some() && !link.is_full && (!self.is_written() || self.takes_more(link, rules, now_ns))
    }

    /// Makes requests of what is ready, and writes once. `index` is the link's.
    pub(super) fn advance(
        &mut self,
        (index, link): (usize, &mut Link),
        (queues, encoder): Source<'_, 'pool>,
        rules: &Rules,
        (log, timeline): (&mut RequestLog, &Timeline),
        now_ns: u64,
    ) -> io::Result<()> {
        let earlier = self.requests.len();
        let mut made_bytes = if self.is_written() { 0 } else { ROUND_BYTES };
        while made_bytes < ROUND_BYTES && self.takes_more(link, rules, now_ns) {
            let mut request = self.spare.pop().unwrap_or_default();
            self.gather(&mut request, index, (queues, encoder), rules, now_ns);
            if request.batches.is_empty() {
                self.spare.push(request);
                break;
            }
            let Rules { client_id, topic, acks, timeout_ms, .. } = rules;
            let (header, batches) = (link.next_header(ApiKey::Produce), request.batches.iter());
            let start = produce::Request { client_id, topic, acks: *acks, timeout_ms: *timeout_ms };
            start.write_start_for_sizes(
                rules.transactional_id.as_deref(),
                &mut request.start,
                header,
                batches.map(|batch| batch.sealed_bytes()),
            );
            (request.correlation_id, request.size_bytes) =
                (header.correlation_id, request.pieces().map(|piece| piece.len()).sum());
            // What counts is the time that compressing takes.
            made_bytes += request.batches.iter().map(|batch| batch.plain_bytes()).sum::<usize>();
            if self.requests.is_empty() {
                self.silent_since_ns = now_ns;
            }
            self.requests.push_back(request);
        }
        // Compressing and sealing took time, which is not the broker's.
        let written_ns = timeline.now_ns();
        self.requests.range(earlier..).for_each(|request| log.written(link.broker, request.size_bytes, written_ns));
        if self.is_written() { Ok(()) } else { self.write(link, encoder.as_ref().and_then(|encoder| encoder.prepared)) }
    }

    fn gather(
        &mut self,
        request: &mut Request<'pool>,
        link: usize,
        (queues, encoder): Source<'_, 'pool>,
        rules: &Rules,
        now_ns: u64,
    ) {
        let mut bytes = 0;
        for _ in 0..self.ready.len() {
            let (partition, queue) = (self.ready[0], &mut queues[self.ready[0] as usize]);
            if let Some(batch) = queue.next(link, now_ns) {
                bytes += batch.estimated_bytes();
                if bytes > rules.request_bytes && !request.batches.is_empty() {
                    return;
                }
                request.batches.extend(queue.depart(link, encoder.as_mut()));
            }
            self.ready.pop_front();
            queue.is_listed = queue.next(link, now_ns).is_some();
            self.ready.extend(queue.is_listed.then_some(partition));
        }
        if rules.takes_lingering && !request.batches.is_empty() {
            self.gather_lingering(request, rules.request_bytes.saturating_sub(bytes), link, (queues, encoder), now_ns);
        }
    }

    fn gather_lingering(
        &mut self,
        request: &mut Request<'pool>,
        mut room_bytes: usize,
        link: usize,
        (queues, encoder): Source<'_, 'pool>,
        now_ns: u64,
    ) {
        let ripe = request.batches.len();
        request.batches.iter().for_each(|batch| queues[batch.partition() as usize].is_in_request = true);
        self.lingering.retain(|partition| {
            let queue = &mut queues[*partition as usize];
            let bytes = queue.first(link, now_ns).filter(|_| !queue.is_in_request).map(Batch::estimated_bytes);
            if let Some(left_bytes) = bytes.and_then(|bytes| room_bytes.checked_sub(bytes)) {
                room_bytes = left_bytes;
                request.batches.extend(queue.depart(link, encoder.as_mut()));
            }
            queue.is_lingering = queue.open.is_some();
            queue.is_lingering
        });
        request.batches[..ripe].iter().for_each(|batch| queues[batch.partition() as usize].is_in_request = false);
    }

    /// Writes up to the end of the first prepared records, if those can go from their file.
    fn write(&mut self, link: &mut Link, prepared: Option<&Prepared>) -> io::Result<()> {
        let file = prepared.and_then(|prepared| prepared.file.as_ref()).filter(|_| link.takes_files());
        let (mut slices, mut from_file, mut skipped) = (SmallVec::<[_; 64]>::new(), None, self.written_bytes);
        for piece in self.requests.range(self.written..).flat_map(Request::pieces) {
            if skipped >= piece.len() {
                skipped -= piece.len();
                continue;
            }
            match (piece, file) {
                (Piece::Own(bytes), _) => slices.push(IoSlice::new(&bytes[skipped..])),
                (Piece::Prepared(place), Some(file)) => {
                    from_file = Some((file.as_fd(), place.start + skipped..place.end))
                }
                (Piece::Prepared(place), None) => {
                    let records = prepared.expect("a batch has prepared records").records.bytes();
                    slices.push(IoSlice::new(&records[place][skipped..]));
                }
            }
            skipped = 0;
            if from_file.is_some() || slices.len() == MOST_SLICES {
                break;
            }
        }
        self.written_bytes += link.write_with_file(&mut slices, from_file)?;
        drop(slices);
        while let Some(request) = self.requests.get(self.written).filter(|one| one.size_bytes <= self.written_bytes) {
            (self.written, self.written_bytes) = (self.written + 1, self.written_bytes - request.size_bytes);
        }
        Ok(())
    }

    pub(super) fn oldest(&self) -> Option<&Request<'pool>> {
        self.requests.front()
    }

    pub(super) fn has_written(&self) -> bool {
        self.written > 0
    }

    /// The oldest request, if all of it has been written.
    pub(super) fn take_written(&mut self) -> Option<Request<'pool>> {
        self.written = self.written.checked_sub(1)?;
        self.requests.pop_front()
    }

    /// Keeps the memory of a request whose batches have been taken.
    pub(super) fn recycle(&mut self, request: Request<'pool>) {
        self.spare.push(request);
    }

    /// The connection is gone. Gives the batches that were on it.
    pub(super) fn reset(&mut self) -> impl Iterator<Item = Box<Batch<'pool>>> + use<'pool> {
        (self.written, self.written_bytes, self.inbox) = (0, 0, Inbox::default());
        std::mem::take(&mut self.requests).into_iter().flat_map(|request| request.batches)
    }
}
