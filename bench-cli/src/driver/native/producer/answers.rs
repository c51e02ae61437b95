//! What becomes of the batches that a broker has answered, or will never answer.

use std::cmp::Reverse;
use std::io;

use chronik_wire::classic::produce::{self, Answer};
use kafka_protocol::ResponseError;

use super::NativeProducer;
use crate::driver::ClientError;
use crate::driver::ledger::Ledger;
use crate::driver::native::MS;
use crate::driver::native::batch::Batch;
use crate::driver::native::link::{RESPONSE_HEAD_BYTES, garbled};
use crate::driver::native::partition_queue::Verdict;
use crate::driver::native::pipeline::Request;

impl<'pool> NativeProducer<'pool> {
    pub(super) fn hang_up(&mut self, link: usize, why: &io::Error, ledger: &mut Ledger<'_>, now_ns: u64) {
        self.network.hang_up(link, why);
        self.log.closed(self.network.links[link].broker, now_ns);
        let is_timeout = why.kind() == io::ErrorKind::TimedOut;
        let error = if is_timeout { ResponseError::RequestTimedOut } else { ResponseError::NetworkException };
        self.pipelines[link].reset().for_each(|batch| self.settle(batch, link, Err(error), ledger, now_ns));
    }

    /// `outcome` has the batch's first offset, which is negative if the broker named none.
    fn settle(
        &mut self,
        batch: Box<Batch<'pool>>,
        link: usize,
        outcome: Result<i64, ResponseError>,
        ledger: &mut Ledger<'_>,
        now_ns: u64,
    ) {
        let (partition, expiry_ns) = (batch.partition(), batch.born_ns() + self.message_timeout_ns);
        let (queue, broker) = (&mut self.queues[partition as usize], self.network.links[link].broker);
        match queue.land(batch, outcome.err(), self.most_retries) {
            Verdict::Stored(batch) => {
                let (base_offset, mut count) = (outcome.ok().filter(|offset| *offset >= 0), 0);
                ledger.trace(&batch.tickets, broker, self.answered, now_ns);
                for ticket in &batch.tickets {
                    count += i64::from(ticket.count);
                    let last_offset = base_offset.map_or(-1, |offset| offset.saturating_add(count - 1));
                    ledger.succeed(ticket, now_ns, last_offset, || Some(broker));
                }
                if now_ns >= ledger.job.timeline.start_ns() {
                    self.log.counts.batch_bytes += batch.sealed_bytes() as u64;
                    self.log.counts.plain_bytes += batch.plain_bytes() as u64;
                }
                if let Some(java) = &mut self.java {
                    java.estimate.observe(batch.compression_ratio());
                }
                self.batch_pool.keep(batch);
            }
            Verdict::Failed(mut batch, ResponseError::MessageTooLarge) if self.java.is_some() && batch.count() > 1 => {
                if let Some(java) = &mut self.java {
                    java.estimate.reset(batch.compression_ratio());
                }
                if let Some(encoder) = &mut self.encoder {
                    encoder.encode(&mut batch);
                }
                batch.split(self.batch_bytes, self.headers.as_ref()).into_iter().for_each(|piece| queue.requeue(piece));
                (self.retries, self.expiry_ns) = (self.retries + 1, self.expiry_ns.min(expiry_ns));
                self.batch_pool.keep(batch);
            }
            Verdict::Failed(batch, error) => self.fail(batch, &error.into(), ledger, now_ns),
            Verdict::Kept(failures) => {
                tracing::debug!("broker {broker}, partition {partition}: {outcome:?}");
                if let Err(error) = outcome {
                    ledger.note_retry(error.into(), now_ns);
                }
                queue.rest_until_ns = now_ns + self.backoff.after(failures);
                self.resting.push(Reverse((queue.rest_until_ns, partition)));
                (self.retries, self.expiry_ns) = (self.retries + 1, self.expiry_ns.min(expiry_ns));
            }
        }
        if outcome.is_err() {
            self.network.doubt();
        }
        if self.queues[partition as usize].next(link, now_ns).is_some() || outcome.is_err() {
            self.offer(partition);
        }
    }

    pub(super) fn fail(&mut self, batch: Box<Batch<'pool>>, error: &ClientError, ledger: &mut Ledger<'_>, now_ns: u64) {
        batch.tickets.iter().for_each(|ticket| ledger.fail(ticket, now_ns, error));
        self.batch_pool.keep(batch);
    }

    pub(super) fn read(&mut self, link: usize, ledger: &mut Ledger<'_>) -> io::Result<()> {
        let (pipeline, version) = (&mut self.pipelines[link], self.network.links[link].version().unwrap_or(0));
        pipeline.inbox.fill(&mut self.network.links[link])?;
        let now_ns = ledger.now_ns();
        loop {
            let pipeline = &mut self.pipelines[link];
            let expected = pipeline.oldest().map(|request| request.correlation_id);
            let Some((correlation_id, body)) = pipeline.inbox.take()? else { break };
            // Some brokers answer even where no answer was asked for.
            if self.rules.acks == 0 {
                continue;
            }
            self.answers.clear();
            let answer_bytes = RESPONSE_HEAD_BYTES + body.len();
            let throttle_ms = produce::read_response(body, version, |one| self.answers.push(one)).map_err(garbled)?;
            let request = (expected == Some(correlation_id)).then(|| pipeline.take_written()).flatten();
            let request = request.ok_or_else(|| garbled("the answer is to another request"))?;
            let broker = self.network.links[link].broker;
            self.answered = self.log.answered(broker, answer_bytes, now_ns).unwrap_or_default();
            // Kafka serves a connection's requests one at a time, so each of the others would get a timeout of its own.
            if self.answers.iter().all(|answer| answer.error_code != ResponseError::RequestTimedOut.code()) {
                pipeline.silent_since_ns = now_ns;
            }
            if throttle_ms > 0 {
                self.throttled_ms += throttle_ms as u64;
                ledger.note_throttle(broker, now_ns, throttle_ms as u64);
                // The broker reads nothing meanwhile.
                pipeline.throttled_until_ns = now_ns + throttle_ms as u64 * MS;
                pipeline.silent_since_ns = pipeline.throttled_until_ns;
            }
            self.answers.sort_unstable_by_key(|answer| answer.partition);
            self.settle_all(request, link, ledger, now_ns, |answers, partition| {
                let found = answers.binary_search_by_key(&(partition as i32), |answer| answer.partition);
                let answer = answers[found.map_err(|_| ResponseError::NetworkException)?];
                ResponseError::try_from_code(answer.error_code).map_or(Ok(answer.base_offset), Err)
            });
        }
        self.pipelines[link].inbox.release();
        Ok(())
    }

    pub(super) fn settle_all(
        &mut self,
        mut request: Request<'pool>,
        link: usize,
        ledger: &mut Ledger<'_>,
        now_ns: u64,
        outcome: impl Fn(&[Answer], u32) -> Result<i64, ResponseError>,
    ) {
        for batch in request.batches.drain(..) {
            let outcome = outcome(&self.answers, batch.partition());
            self.settle(batch, link, outcome, ledger, now_ns);
        }
        self.pipelines[link].recycle(request);
    }
}
