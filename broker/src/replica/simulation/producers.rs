//! Clients. An idempotent one keeps up to five batches in flight with acks=all, and sends them all again
//! after an error or a silence. The other kind writes each batch once, with acks=1.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use chronik_wire::batch;
use kafka_protocol::ResponseError;
use tokio::sync::oneshot::error::TryRecvError;

use super::event_queue::ms;
use super::mirror::content_of;
use super::quorum::TOPIC;
use super::rules::Checked;
use super::trace::Count;
use super::world::{Event, Task, World, node_id, partition_id};
use crate::ids::{Offset, Serial};
use crate::log::tests::batch_of;
use crate::replica::clients::Appended;
use crate::replica::{Commit, Partition};

const MAX_IN_FLIGHT: usize = 5;
const MAX_WAITING: usize = 8;
const REQUEST_TIMEOUT: Duration = ms(1200);

pub(super) struct Producer {
    pub(super) partition: usize,
    pub(super) is_idempotent: bool,
    pub(super) batches: Vec<Vec<u8>>,
    /// How many batches it knows to be written, and how many it has sent in this attempt.
    pub(super) acknowledged: usize,
    sent: usize,
    records: i32,
    /// Each attempt has a connection of its own. What is on an abandoned one still arrives.
    attempt: u32,
    under_way: BTreeMap<u32, VecDeque<usize>>,
    leader: Option<usize>,
    is_backing_off: bool,
}

/// A request that waits on a leader for its records to be committed.
pub(super) struct Writer {
    producer: usize,
    attempt: u32,
    batch: usize,
    base: Offset,
    commit: Commit,
}

impl Producer {
    pub(super) fn all_of(partition: usize) -> [Self; 2] {
        [true, false].map(|is_idempotent| Self {
            partition,
            is_idempotent,
            batches: Vec::new(),
            acknowledged: 0,
            sent: 0,
            records: 0,
            attempt: 0,
            under_way: BTreeMap::new(),
            leader: None,
            is_backing_off: false,
        })
    }
}

pub(super) fn write_copy(
    partition: &Arc<Partition>,
    batch: &[u8],
    waits_for_all: bool,
    vouched: Option<Serial>,
) -> Result<Appended, ResponseError> {
    let header = batch::Header::read(batch).expect("the simulation made the batch");
    partition.write(&mut batch.to_vec(), header, waits_for_all, vouched)
}

impl World {
    pub(super) fn write(&mut self, producer: usize) {
        if self.is_calm() {
            return;
        }
        let burst = if self.one_in(6) { 1 + self.below(6) } else { 1 };
        for _ in 0..burst {
            let (count, size) =
                if self.plan.has_equal_batches { (1, 250) } else { (1 + self.below(3), self.below(200)) };
            let own = &mut self.producers[producer];
            if own.batches.len() - own.acknowledged < MAX_WAITING {
                let mut value = format!("{producer}-{:05}", own.batches.len()).into_bytes();
                value.resize(value.len() + size, b'.');
                let identity = batch::Producer { id: producer as i64, epoch: 0, base_sequence: own.records };
                let identity = if own.is_idempotent { identity } else { batch::Producer::NONE };
                own.batches.push(batch_of(&vec![value; count], identity));
                own.records += count as i32;
            }
        }
        self.send_batches(producer);
        let pause = self.up_to(ms(if self.producers[producer].is_idempotent { 900 } else { 1500 }));
        self.events.after(pause, Event::Write { producer });
    }

    /// Any node may be asked, and its image may be old.
    pub(super) fn look_up_leader(&mut self, partition: usize) -> usize {
        let asked = self.below(self.nodes.len());
        let leader = self.nodes[asked]
            .process
            .as_ref()
            .and_then(|process| process.image.partition(partition_id(partition))?.leader);
        leader.map_or(asked, |leader| leader.0 as usize)
    }

    fn send_batches(&mut self, producer: usize) {
        let Producer { partition, is_idempotent, leader, attempt, acknowledged, sent, is_backing_off: false, .. } =
            self.producers[producer]
        else {
            return;
        };
        let node = leader.filter(|_| is_idempotent).unwrap_or_else(|| self.look_up_leader(partition));
        let own = &mut self.producers[producer];
        let batches = sent..own.batches.len().min(acknowledged + MAX_IN_FLIGHT);
        (own.leader, own.sent) = (Some(node), batches.end);
        own.under_way.entry(attempt).or_default().extend(batches.clone());
        if !is_idempotent {
            (own.acknowledged, own.attempt) = (batches.end, attempt + 1);
        } else if acknowledged < batches.end {
            // A node that is down refuses the connection at once.
            let is_down = self.nodes[node].process.is_none();
            let (wait, acknowledged) = if is_down { (ms(200), None) } else { (REQUEST_TIMEOUT, Some(acknowledged)) };
            self.events.after(wait, Event::Retry { producer, attempt, acknowledged });
        }
        for _ in batches {
            let delay = self.delay();
            self.on_after(node, delay, Task::Produce { producer, attempt });
        }
    }

    pub(super) fn produce(&mut self, node: usize, producer: usize, attempt: u32) {
        let own = &mut self.producers[producer];
        let Some(batch) = own.under_way.get_mut(&attempt).and_then(VecDeque::pop_front) else { return };
        let process = self.nodes[node].running();
        let partition = process.replicas.find(TOPIC, own.partition as i32);
        let written =
            partition.and_then(|partition| write_copy(&partition, &own.batches[batch], own.is_idempotent, None));
        self.trace.note(|| format!("  batch {batch}: {:?}", written.as_ref().map(|written| written.base)));
        match written.map(|written| (written.base, written.commit)) {
            Ok((base, Some(commit))) => {
                process.writers.push(Writer { producer, attempt, batch, base, commit });
                let is_known = base < self.nodes[node].mirrors[own.partition].end();
                self.trace.count(Count::RetriesRecognised, is_known.into());
            }
            Ok((_, None)) => self.trace.count(Count::UnawaitedWrites, 1),
            Err(_) if own.is_idempotent => self.answer(Event::Answer { producer, attempt, batch, is_ok: false }),
            Err(_) => {}
        }
    }

    /// A write counts as acknowledged from here on, even if the answer is lost.
    pub(super) fn answer_writers(&mut self, node: usize) -> Checked {
        let mut place = 0;
        while let Some(writer) = self.nodes[node].running().writers.get_mut(place) {
            let is_ok = match writer.commit.0.try_recv() {
                Err(TryRecvError::Empty) => {
                    place += 1;
                    continue;
                }
                outcome => outcome == Ok(Ok(())),
            };
            let Writer { producer, attempt, batch, base, .. } = self.nodes[node].running().writers.remove(place);
            if is_ok {
                let own = &self.producers[producer];
                self.trace.note(|| {
                    format!("  node {} acknowledges batch {batch} of producer {producer} at {base}", node_id(node))
                });
                self.observe_acknowledgement(node, own.partition, base, content_of(&own.batches[batch]))?;
            }
            self.answer(Event::Answer { producer, attempt, batch, is_ok });
        }
        Ok(())
    }

    pub(super) fn answer(&mut self, answer: Event) {
        if self.is_calm() || !self.one_in(30) {
            let delay = self.delay();
            self.events.after(delay, answer);
        }
    }

    pub(super) fn hear_answer(&mut self, producer: usize, attempt: u32, batch: usize, is_ok: bool) {
        let own = &mut self.producers[producer];
        if attempt != own.attempt || own.is_backing_off {
            return;
        }
        if !is_ok {
            own.is_backing_off = true;
            let pause = self.up_to(ms(500));
            self.events.after(pause, Event::Retry { producer, attempt, acknowledged: None });
        } else if batch >= own.acknowledged {
            // Answers overtake each other here, but a batch is only ever written after the one before.
            self.trace.count(Count::AcknowledgedWrites, batch + 1 - own.acknowledged);
            own.acknowledged = batch + 1;
            self.send_batches(producer);
        }
    }

    /// `acknowledged` makes it a timeout, which is void if there has been an answer since.
    pub(super) fn retry(&mut self, producer: usize, attempt: u32, acknowledged: Option<usize>) {
        let own = &mut self.producers[producer];
        if attempt == own.attempt && acknowledged.is_none_or(|then| then == own.acknowledged) {
            (own.attempt, own.sent, own.leader, own.is_backing_off) = (attempt + 1, own.acknowledged, None, false);
            self.send_batches(producer);
        }
    }
}
