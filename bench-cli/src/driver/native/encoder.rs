//! Gives a batch of deferred messages its records, just before it is sent.
//!
//! Messages without a key or a stamp differ only in their times, which their tickets hold. So a batch can wait
//! without any bytes, and is then encoded in one pass while it is in the processor's cache, or not at all.

use chronik_wire::batch::RecordHeaders;

use super::MS;
use super::batch::Batch;
use super::deferred::PreparedRun;
use crate::load::{Payloads, Prepared, Timeline};

pub(super) struct Encoder<'pool> {
    payloads: Payloads<'pool>,
    pub(super) prepared: Option<&'pool Prepared>,
    next_run: usize,
    headers: Option<RecordHeaders>,
    /// The wall clock at the timeline's 0.
    origin_ns: u64,
}

impl<'pool> Encoder<'pool> {
    pub(super) fn new(payloads: Payloads<'pool>, headers: Option<RecordHeaders>, timeline: &Timeline) -> Self {
        let prepared = payloads.prepared();
        let next_run = prepared.map_or(0, |prepared| fastrand::usize(..prepared.records.runs()));
        Self { payloads, prepared, next_run, headers, origin_ns: timeline.to_wall_ns(0) }
    }

    pub(super) fn message_bytes(&self) -> usize {
        self.payloads.size_bytes()
    }

    fn timestamp_ms(&self, time_ns: u64) -> i64 {
        ((self.origin_ns + time_ns) / MS) as i64
    }

    /// Prepared records share their batch's timestamp, so they serve only for messages within a millisecond.
    pub(super) fn complete(&mut self, batch: &mut Batch<'pool>) {
        let Some(deferred) = &mut batch.deferred else { return };
        let (first_ns, last_ns) = (batch.tickets[0].sent_ns, batch.tickets[batch.tickets.len() - 1].sent_ns);
        match self.prepared {
            _ if deferred.run.is_some() => {}
            Some(prepared) if prepared.suits(deferred.count as usize) && last_ns - first_ns < MS => {
                deferred.take_from(PreparedRun::new(&prepared.records, self.next_run));
                self.next_run = (self.next_run + 1) % prepared.records.runs();
            }
            _ => self.encode(batch),
        }
    }

    /// Gives it records of its own. If it was sealed, it stays so.
    pub(super) fn encode(&mut self, batch: &mut Batch<'pool>) {
        if batch.deferred.take().is_none() {
            return;
        }
        for ticket in &batch.tickets {
            let timestamp_ms = self.timestamp_ms(ticket.sent_ns);
            for _ in 0..ticket.count {
                let payload = Some(self.payloads.next());
                match &self.headers {
                    None => batch.builder.push(timestamp_ms, None, payload),
                    Some(headers) => batch.builder.push_with_headers(timestamp_ms, None, payload, headers),
                };
            }
        }
        if let Some(producer) = batch.sealed_as {
            batch.seal(producer);
        }
    }
}
