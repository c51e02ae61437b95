//! Transactional producers. Each has one request under way, and repeats it after an error or a silence; what it has
//! given up on may still arrive. Some die, and some go on after a successor has taken their id.

use std::time::Duration;

use chronik_wire::batch::{Builder, Producer};
use kafka_protocol::ResponseError;

use super::coordinator::{Caller, Message};
use super::rules::Attempt;
use crate::replica::simulation::event_queue::ms;
use crate::replica::simulation::trace::Count;
use crate::replica::simulation::world::{Event, Task, World, partition_id};
use crate::transaction::{ProducerEpoch, Request};

const REQUEST_TIMEOUT: Duration = ms(400);
const TRANSACTION_TIMEOUT_MS: i32 = 2500;

pub(crate) type Answer = Result<Option<ProducerEpoch>, ResponseError>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Step {
    Init,
    Add,
    Write(usize),
    End,
    Done,
}

pub(super) struct Client {
    id: usize,
    producer: Option<ProducerEpoch>,
    step: Step,
    /// Counts its requests. Only the last one's answer is heard.
    call: u32,
    attempt: usize,
    /// By partition.
    sequences: Vec<i32>,
    /// A request that it gave up on could spoil its next transaction, unless that has another epoch.
    needs_epoch: bool,
}

impl Client {
    pub(super) fn is_done(&self) -> bool {
        self.step == Step::Done
    }
}

impl World {
    pub(crate) fn start_client(&mut self, id: usize) {
        if !self.is_calm() {
            let (sequences, clients) = (vec![0; self.plan.partitions], &mut self.transactions.clients);
            clients.push(Client {
                id,
                producer: None,
                step: Step::Init,
                call: 0,
                attempt: 0,
                sequences,
                needs_epoch: false,
            });
            self.send_request(self.transactions.clients.len() - 1);
        }
    }

    fn send_request(&mut self, client: usize) {
        let (all, log) = (&mut self.transactions, self.plan.partitions - 1);
        let own = &mut all.clients[client];
        own.call += 1;
        let caller = Caller { client, call: own.call, id: own.id };
        let coordinate = |request| (log, Message::Coordinate(caller, request));
        let (partition, message) = match (own.step, own.producer) {
            (Step::Done, _) => return,
            (Step::Init, current) | (_, current @ None) => {
                coordinate(Request::Init { timeout_ms: TRANSACTION_TIMEOUT_MS, current, unused_id: client as i64 })
            }
            (Step::Add, Some(producer)) => {
                let partitions = all.attempts[own.attempt].partitions.iter().copied().map(partition_id).collect();
                coordinate(Request::Add { producer, partitions })
            }
            (Step::Write(place), Some(ProducerEpoch { id, epoch })) => {
                let (partition, mut builder) = (all.attempts[own.attempt].partitions[place], Builder::default());
                builder.set_transactional(true);
                builder.push(0, None, Some(&Attempt::value(own.attempt, place)));
                let batch = builder.finish(Producer { id, epoch, base_sequence: own.sequences[partition] });
                (partition, Message::Write { caller, partition, batch, vouched: None })
            }
            (Step::End, Some(producer)) => {
                let attempt = &mut all.attempts[own.attempt];
                attempt.ask_for_end(producer.epoch < all.epochs[own.id]);
                coordinate(Request::End { producer, is_commit: attempt.wants_commit })
            }
        };
        let (node, delay) = (self.look_up_leader(partition), self.delay());
        self.on_after(node, delay, Task::Transaction(Box::new(message)));
        self.events.after(REQUEST_TIMEOUT, Event::TransactionAnswer { client, call: caller.call, answer: None });
    }

    /// `None` is the end of its wait for an answer.
    pub(crate) fn hear_transaction_answer(&mut self, client: usize, call: u32, answer: Option<Answer>) {
        use ResponseError::*;
        if self.transactions.clients[client].call != call {
            return;
        }
        let gives_up = self.one_in(3);
        let own = &mut self.transactions.clients[client];
        match answer {
            Some(Ok(producer)) => self.advance(client, producer),
            Some(Err(ProducerFenced | InvalidProducerEpoch | InvalidTxnState | InvalidProducerIdMapping)) => {
                self.trace.count(Count::ProducersRefused, 1);
                self.end_client(client);
            }
            Some(Err(_)) => {
                // The outcome of a failed write is not known either.
                own.call += 1;
                let (call, pause) = (own.call, self.up_to(ms(100)));
                return self.events.after(pause, Event::TransactionAnswer { client, call, answer: None });
            }
            None if matches!(own.step, Step::Write(_)) && gives_up => {
                (own.step, own.needs_epoch) = (Step::End, true);
                self.transactions.attempts[own.attempt].wants_commit = false;
            }
            None => own.needs_epoch |= own.step == Step::End,
        }
        self.send_request(client);
    }

    /// The last client of an id gets a successor, perhaps only after its transaction has timed out.
    fn end_client(&mut self, client: usize) {
        let clients = &mut self.transactions.clients;
        clients[client].step = Step::Done;
        let id = clients[client].id;
        if clients[client + 1..].iter().all(|later| later.id != id) {
            let longest = if self.one_in(4) { ms(4000) } else { ms(200) };
            let pause = self.up_to(longest);
            self.events.after(pause, Event::StartClient { id });
        }
    }

    fn advance(&mut self, client: usize, producer: Option<ProducerEpoch>) {
        let all = &mut self.transactions;
        let own = &mut all.clients[client];
        own.step = match own.step {
            Step::Init => {
                (own.producer, own.needs_epoch) = (producer, false);
                own.sequences.fill(0);
                all.epochs[own.id] = all.epochs[own.id].max(producer.map_or(0, |producer| producer.epoch));
                Step::Add
            }
            Step::Add => Step::Write(0),
            Step::Write(place) => {
                let partitions = &all.attempts[own.attempt].partitions;
                own.sequences[partitions[place]] += 1;
                if place + 1 < partitions.len() { Step::Write(place + 1) } else { Step::End }
            }
            Step::End => {
                let attempt = &mut all.attempts[own.attempt];
                attempt.is_acknowledged = true;
                self.trace.count(if attempt.wants_commit { Count::Commits } else { Count::Aborts }, 1);
                if own.needs_epoch { Step::Init } else { Step::Add }
            }
            Step::Done => Step::Done,
        };
        let (step, id) = (own.step, own.id);
        if step == Step::Add && self.is_calm() || self.one_in(150) {
            self.end_client(client);
        } else if step == Step::Add {
            let partitions = (0..=self.below(3)).map(|_| self.below(self.coordinator_partition())).collect();
            let attempt = Attempt::new(partitions, !self.one_in(4));
            self.transactions.clients[client].attempt = self.transactions.attempts.len();
            self.transactions.attempts.push(attempt);
        } else if self.one_in(100) {
            self.events.after(ms(0), Event::StartClient { id });
        }
    }
}
