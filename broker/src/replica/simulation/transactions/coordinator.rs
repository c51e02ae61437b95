//! What a node does for transactions, as a coordinator and as a leader. It stands in for the broker's tasks and
//! sockets, around the broker's own table, log and partitions.

use std::collections::BTreeSet;
use std::time::Duration;

use chronik_wire::batch::Header;
use kafka_protocol::ResponseError;
use tokio::sync::oneshot::error::TryRecvError;

use super::Answer;
use crate::ids::{LeaderEpoch, PartitionId, Serial};
use crate::replica::simulation::event_queue::ms;
use crate::replica::simulation::producers::write_copy;
use crate::replica::simulation::quorum::TOPIC;
use crate::replica::simulation::rules::Checked;
use crate::replica::simulation::trace::Count;
use crate::replica::simulation::world::{Event, Task, World, partition_id};
use crate::replica::{Commit, CoordinatorLog};
use crate::transaction::{Ending, ProducerEpoch, Request, Table, Write};

const TICK: Duration = ms(250);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Caller {
    pub(super) client: usize,
    pub(super) call: u32,
    /// The transactional id.
    pub(super) id: usize,
}

#[derive(Debug)]
pub(crate) enum Message {
    Coordinate(Caller, Request),
    Write {
        caller: Caller,
        partition: usize,
        batch: Vec<u8>,
        vouched: Option<Serial>,
    },
    /// From the leader that has the write.
    Vouch {
        leader: usize,
        caller: Caller,
        partition: usize,
        batch: Vec<u8>,
    },
    Marker {
        delivery: usize,
        partition: PartitionId,
    },
    MarkerWritten {
        delivery: usize,
        partition: PartitionId,
    },
    Tick,
}

/// One round of a transaction's markers. If it does not get through, the coordinator's tick begins another.
pub(super) struct Delivery {
    coordinator: usize,
    id: String,
    ending: Ending,
    left: BTreeSet<PartitionId>,
}

/// What follows once a write is acknowledged.
enum Then {
    Confirm(LeaderEpoch, Write, Option<Caller>),
    Answer(Caller),
    Report { delivery: usize, partition: PartitionId },
}

#[derive(Default)]
pub(crate) struct NodeWork {
    /// With whether it is loaded.
    shard: Option<(CoordinatorLog, Table, bool)>,
    waiting: Vec<(Commit, Then)>,
}

impl World {
    fn now_ms(&self) -> i64 {
        self.events.now().as_millis() as i64
    }

    pub(super) fn shard(&mut self, node: usize) -> Result<(&CoordinatorLog, &mut Table), ResponseError> {
        let id = partition_id(self.coordinator_partition());
        let process = self.nodes[node].running();
        let (log, shard) = (CoordinatorLog::open(&process.replicas, id)?, &mut process.transactions.shard);
        shard.take_if(|(known, ..)| known.epoch != log.epoch);
        let (log, table, is_loaded) = shard.get_or_insert((log, Table::default(), false));
        if !*is_loaded {
            log.replay(|batch| table.replay(batch))?;
            *is_loaded = true;
        }
        Ok((log, table))
    }

    fn tell(&mut self, from: usize, to: usize, message: Message) {
        let time = self.arrival(from, to);
        self.on(to, time, Task::Transaction(Box::new(message)));
    }

    fn answer_caller(&mut self, Caller { client, call, .. }: Caller, answer: Answer) {
        self.answer(Event::TransactionAnswer { client, call, answer: Some(answer) });
    }

    fn wait_for(&mut self, node: usize, commit: Option<Commit>, then: Then) {
        self.nodes[node].running().transactions.waiting.push((commit.expect("the write waits for all"), then));
    }

    pub(crate) fn hear_message(&mut self, node: usize, message: Message) -> Checked {
        let now_ms = self.now_ms();
        match message {
            Message::Coordinate(caller, request) => {
                let served = self.shard(node).and_then(|(log, table)| {
                    let append = |batch, waits| log.append(batch, waits, None);
                    Ok((log.epoch, table.serve(&caller.id.to_string(), &request, now_ms, append)?))
                });
                match served {
                    Ok((epoch, (write, commit))) => {
                        self.wait_for(node, commit, Then::Confirm(epoch, write, Some(caller)))
                    }
                    Err(error) => self.answer_caller(caller, Err(error)),
                }
            }
            Message::Write { caller, partition, batch, vouched } => {
                self.write_batch(node, caller, partition, batch, vouched)
            }
            Message::Vouch { leader, caller, partition, batch } => {
                let producer = Header::read(&batch).expect("the simulation made the batch").producer;
                let producer = ProducerEpoch { id: producer.id, epoch: producer.epoch };
                match self
                    .shard(node)
                    .and_then(|(_, table)| table.vouch(&caller.id.to_string(), producer, partition_id(partition)))
                {
                    Ok(serial) => {
                        self.tell(node, leader, Message::Write { caller, partition, batch, vouched: Some(serial) })
                    }
                    Err(error) => self.answer_caller(caller, Err(error)),
                }
            }
            Message::Marker { delivery, partition } => {
                let Some(held) = self.nodes[node].running().replicas.get(partition) else { return Ok(()) };
                let end = held.log_end();
                if let Ok(commit) = held.write_marker(self.transactions.deliveries[delivery].ending, now_ms) {
                    self.trace.count(Count::MarkersRepeated, (held.log_end() == end).into());
                    self.wait_for(node, Some(commit), Then::Report { delivery, partition });
                }
            }
            Message::MarkerWritten { delivery, partition } => {
                let Delivery { id, ending, left, .. } = &mut self.transactions.deliveries[delivery];
                left.remove(&partition);
                let (is_last, id, ending) = (left.is_empty(), id.clone(), *ending);
                if let Some((log, table)) =
                    self.shard(node).ok().filter(|(log, _)| is_last && log.epoch == ending.coordinator_epoch)
                {
                    table.complete(&id, ending, now_ms, |batch, waits| log.append(batch, waits, None));
                }
            }
            Message::Tick => {
                self.on_after(node, TICK, Task::Transaction(Box::new(Message::Tick)));
                if let Ok((log, table)) = self.shard(node) {
                    let epoch = log.epoch;
                    for (write, commit) in table.tick(now_ms, i64::MAX, |batch, waits| log.append(batch, waits, None)) {
                        self.trace.count(Count::EndingsByTime, 1);
                        self.wait_for(node, commit, Then::Confirm(epoch, write, None));
                    }
                }
                return self.read_committed(node);
            }
        }
        Ok(())
    }

    fn write_batch(&mut self, node: usize, caller: Caller, partition: usize, batch: Vec<u8>, vouched: Option<Serial>) {
        let held = self.nodes[node].running().replicas.find(TOPIC, partition as i32);
        let header = Header::read(&batch).expect("the simulation made the batch");
        if vouched.is_none() && held.as_ref().is_ok_and(|held| held.begins_transaction(&header)) {
            let coordinator = self.look_up_leader(self.coordinator_partition());
            return self.tell(node, coordinator, Message::Vouch { leader: node, caller, partition, batch });
        }
        match held.and_then(|held| write_copy(&held, &batch, true, vouched)) {
            Ok(written) => self.wait_for(node, written.commit, Then::Answer(caller)),
            Err(error) => {
                self.trace.count(Count::LateWritesRefused, (error == ResponseError::InvalidTxnState).into());
                self.answer_caller(caller, Err(error));
            }
        }
    }

    pub(crate) fn follow_commits(&mut self, node: usize) {
        let mut place = 0;
        while let Some((commit, _)) = self.nodes[node].running().transactions.waiting.get_mut(place) {
            let outcome = match commit.0.try_recv() {
                Err(TryRecvError::Empty) => {
                    place += 1;
                    continue;
                }
                outcome => outcome.unwrap_or(Err(ResponseError::NotLeaderOrFollower)),
            };
            match (self.nodes[node].running().transactions.waiting.remove(place).1, outcome) {
                (Then::Answer(caller), outcome) => self.answer_caller(caller, outcome.map(|()| None)),
                (Then::Confirm(epoch, write, caller), outcome) => {
                    let outcome = outcome.and_then(|()| self.confirm(node, epoch, &write));
                    caller.into_iter().for_each(|caller| self.answer_caller(caller, outcome.map(Some)));
                }
                (Then::Report { delivery, partition }, Ok(())) => {
                    let coordinator = self.transactions.deliveries[delivery].coordinator;
                    self.tell(node, coordinator, Message::MarkerWritten { delivery, partition });
                }
                (Then::Report { .. }, Err(_)) => {}
            }
        }
    }

    fn confirm(&mut self, node: usize, epoch: LeaderEpoch, write: &Write) -> Result<ProducerEpoch, ResponseError> {
        let (_, table) =
            self.shard(node).ok().filter(|(log, _)| log.epoch == epoch).ok_or(ResponseError::NotCoordinator)?;
        table.confirm(write);
        if let Some(ending) = write.transaction.ending(epoch) {
            let (left, delivery) = (write.transaction.partitions.clone(), self.transactions.deliveries.len());
            self.transactions.deliveries.push(Delivery { coordinator: node, id: write.id.clone(), ending, left });
            for partition in write.transaction.partitions.iter().copied() {
                let leader = self.nodes[node].running().image.partition(partition).and_then(|state| state.leader);
                leader
                    .into_iter()
                    .for_each(|leader| self.tell(node, leader.0 as usize, Message::Marker { delivery, partition }));
            }
        }
        write.serves_request.then_some(write.transaction.producer).ok_or(ResponseError::ConcurrentTransactions)
    }
}
