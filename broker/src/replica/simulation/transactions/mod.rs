//! Transactions: their producers, the coordinator's and the leaders' work, and the rules that readers hold them to.
//! The topic's last partition is the coordinator's log.

mod clients;
mod coordinator;
mod rules;

pub(super) use clients::Answer;
use clients::Client;
pub(super) use coordinator::{Message, NodeWork};
use rules::Attempt;

use super::event_queue::ms;
use super::world::{Event, World};

const IDS: usize = 2;

#[derive(Default)]
pub(super) struct Transactions {
    /// Each start of a producer.
    clients: Vec<Client>,
    /// Every transaction that a client has begun.
    attempts: Vec<Attempt>,
    /// By transactional id: the highest that a client has been given.
    epochs: [i16; IDS],
    deliveries: Vec<coordinator::Delivery>,
}

impl World {
    pub(super) fn coordinator_partition(&self) -> usize {
        self.plan.partitions - 1
    }

    pub(super) fn begin_transactions(&mut self) {
        (0..IDS).for_each(|id| self.events.at(ms(500), Event::StartClient { id }));
    }
}
