//! Everything that a seed decides, and the loop that takes one event at a time.

use std::time::Duration;

use fastrand::Rng;

use super::connections::{Connection, End};
use super::event_queue::{EventQueue, ms};
use super::faults::Stop;
use super::network::Network;
use super::node::Node;
use super::producers::Producer;
use super::quorum::{ControllerRequest, Quorum};
use super::rules::{Checked, History, Rule};
use super::trace::Trace;
use super::transactions::{Answer, Message, Transactions};
use crate::config::Config;
use crate::ids::{NodeId, PartitionId, TopicId};

pub(super) const MAX_NODES: usize = 5;
/// No fault begins or lasts beyond this, and no new write is made.
pub(super) const CALM_AT: Duration = ms(10_000);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Variant {
    Faults,
    /// Partitions also move.
    Operator,
    /// Transactional producers take the place of the idempotent ones. Every other seed has the operator too.
    Transactions,
}

/// Nodes, partitions, producers and connections are numbered from 0.
#[derive(Debug)]
pub(super) enum Event {
    /// Void if that run of the node's process has ended, and put off while it is paused.
    On {
        node: usize,
        run: u32,
        task: Task,
    },
    Start {
        node: usize,
    },
    ControllerRequest(ControllerRequest),
    ControllerTick,
    Commit {
        term: u32,
    },
    Elect,
    Write {
        producer: usize,
    },
    Answer {
        producer: usize,
        attempt: u32,
        batch: usize,
        is_ok: bool,
    },
    Retry {
        producer: usize,
        attempt: u32,
        acknowledged: Option<usize>,
    },
    StartClient {
        id: usize,
    },
    TransactionAnswer {
        client: usize,
        call: u32,
        answer: Option<Answer>,
    },
    Fault,
    Operate,
    Inspect,
}

#[derive(Debug)]
pub(super) enum Task {
    Heartbeat,
    Replay,
    Review { is_round: bool },
    Flush { job: usize },
    RemoveLogs,
    Connect { leader: usize },
    Receive { connection: usize, end: End },
    Tick { connection: usize, end: End },
    Produce { producer: usize, attempt: u32 },
    Transaction(Box<Message>),
    Stop(Stop),
}

/// The shape of one seed's cluster.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) has_operator: bool,
    pub(super) has_transactions: bool,
    pub(super) nodes: usize,
    pub(super) partitions: usize,
    pub(super) replication: u16,
    pub(super) min_in_sync: usize,
    pub(super) segment_bytes: u64,
    pub(super) usual_delay: Duration,
    pub(super) usual_flush: Duration,
    pub(super) longest_lull: Duration,
    /// Equal sizes let unrelated logs line up, which hides a mistake from the log's own checks.
    pub(super) has_equal_batches: bool,
}

pub(super) struct World {
    pub(super) random: Rng,
    pub(super) plan: Plan,
    pub(super) config: Config,
    pub(super) events: EventQueue<Event>,
    pub(super) network: Network,
    pub(super) quorum: Quorum,
    pub(super) nodes: Vec<Node>,
    pub(super) connections: Vec<Connection>,
    pub(super) producers: Vec<Producer>,
    pub(super) transactions: Transactions,
    /// By partition.
    pub(super) histories: Vec<History>,
    pub(super) trace: Trace,
    pub(super) has_ended: bool,
}

pub(super) fn node_id(node: usize) -> NodeId {
    NodeId(node as i32)
}

pub(super) fn partition_id(partition: usize) -> PartitionId {
    PartitionId { topic: TopicId::default(), index: partition as u32 }
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.u32(..choices.len() as u32) as usize]
}

impl World {
    pub(super) fn new(seed: u64, variant: Variant, trace: Trace) -> Self {
        let mut random = Rng::with_seed(seed);
        let has_transactions = variant == Variant::Transactions;
        let plan = Plan {
            has_operator: variant == Variant::Operator || (has_transactions && seed % 2 == 1),
            has_transactions,
            nodes: pick(&mut random, &[3, 3, 4, MAX_NODES]),
            partitions: pick(&mut random, &[2, 2, 3]) + usize::from(has_transactions),
            replication: pick(&mut random, &[2, 3, 3, 3]),
            min_in_sync: pick(&mut random, &[1, 1, 2]),
            segment_bytes: pick(&mut random, &[1024, 1024, 1024, 6000]),
            usual_delay: ms(pick(&mut random, &[2, 10, 40])),
            usual_flush: ms(pick(&mut random, &[2, 20, 100])),
            longest_lull: ms(pick(&mut random, &[500, 1500, 3000])),
            has_equal_batches: random.bool(),
        };
        let mut config = crate::config::tests::config(&[]).expect("the defaults are valid");
        config.flush_before_ack = pick(&mut random, &[true, true, true, true, false]);
        config.restore_preferred_leaders = pick(&mut random, &[true, true, false]);
        config.replica_max_lag = ms(pick(&mut random, &[1000, 1000, 3000]));
        config.broker_session = ms(pick(&mut random, &[1000, 2000]));
        config.broker_heartbeat = config.broker_session / 3;
        let producers = (0..plan.partitions - usize::from(has_transactions)).flat_map(Producer::all_of);
        Self {
            nodes: (0..plan.nodes).map(|_| Node::new(plan.partitions)).collect(),
            producers: producers.filter(|producer| !(has_transactions && producer.is_idempotent)).collect(),
            transactions: Transactions::default(),
            histories: (0..plan.partitions).map(History::new).collect(),
            events: EventQueue::new(),
            network: Network::default(),
            quorum: Quorum::new(),
            connections: Vec::new(),
            has_ended: false,
            random,
            plan,
            config,
            trace,
        }
    }

    pub(super) fn is_calm(&self) -> bool {
        self.events.now() >= CALM_AT
    }

    pub(super) fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    pub(super) fn below(&mut self, count: usize) -> usize {
        self.random.u32(..count as u32) as usize
    }

    /// Plans a task for the node's present run.
    pub(super) fn on(&mut self, node: usize, time: Duration, task: Task) {
        self.events.at(time, Event::On { node, run: self.nodes[node].run, task });
    }

    pub(super) fn on_after(&mut self, node: usize, delay: Duration, task: Task) {
        self.on(node, self.events.now() + delay, task);
    }

    pub(super) fn run(&mut self) -> Checked {
        self.trace.note(|| format!("{:?}", self.plan));
        self.events.at(ms(0), Event::Elect);
        self.events.at(ms(0), Event::ControllerTick);
        (0..self.nodes.len()).for_each(|node| self.events.at(ms(0), Event::Start { node }));
        (0..self.producers.len()).for_each(|producer| self.events.at(ms(500), Event::Write { producer }));
        self.events.at(ms(1000), Event::Fault);
        if self.plan.has_transactions {
            self.begin_transactions();
        }
        if self.plan.has_operator {
            self.events.at(ms(1000), Event::Operate);
        }
        self.events.at(CALM_AT, Event::Inspect);
        while !self.has_ended {
            let event = self.events.advance().ok_or_else(|| Rule::Converges.broken("nothing is left to happen"))?;
            if let Event::On { node, run, .. } = event {
                let Some(process) = self.nodes[node].process.as_ref().filter(|_| self.nodes[node].run == run) else {
                    continue;
                };
                if process.paused_until > self.events.now() {
                    // What piled up is taken in any order.
                    let time = process.paused_until + self.up_to(ms(5));
                    self.events.at(time, event);
                    continue;
                }
            }
            self.trace.step(self.events.now());
            self.trace.note(|| format!("{event:?}"));
            self.step(event)?;
        }
        Ok(())
    }

    fn step(&mut self, event: Event) -> Checked {
        match event {
            Event::On { node, task, .. } => return self.work(node, task),
            Event::Start { node } => return self.start(node),
            Event::Commit { term } => return self.commit(term),
            Event::Inspect => return self.inspect(),
            Event::ControllerRequest(ask) => self.hear_ask(ask),
            Event::ControllerTick => self.tick_controller(),
            Event::Elect => self.elect(),
            Event::Write { producer } => self.write(producer),
            Event::Answer { producer, attempt, batch, is_ok } => self.hear_answer(producer, attempt, batch, is_ok),
            Event::Retry { producer, attempt, acknowledged } => self.retry(producer, attempt, acknowledged),
            Event::StartClient { id } => self.start_client(id),
            Event::TransactionAnswer { client, call, answer } => self.hear_transaction_answer(client, call, answer),
            Event::Operate => self.operate(),
            Event::Fault => self.inject_fault(),
        }
        Ok(())
    }

    /// Only a node's own tasks change its replicas, so checking that node afterwards checks the cluster.
    fn work(&mut self, node: usize, task: Task) -> Checked {
        match task {
            Task::Heartbeat => self.heartbeat(node),
            Task::Replay => self.replay(node)?,
            Task::Review { is_round } => self.review(node, is_round),
            Task::Flush { job } => self.advance_flush(node, job),
            Task::RemoveLogs => self.remove_logs(node, |_| true)?,
            Task::Connect { leader } => self.connect(node, leader),
            Task::Receive { connection, end } => self.receive(connection, end)?,
            Task::Tick { connection, end } => self.tick(connection, end)?,
            Task::Produce { producer, attempt } => self.produce(node, producer, attempt),
            Task::Transaction(message) => self.hear_message(node, *message)?,
            Task::Stop(stop) => return self.stop(node, stop),
        }
        self.observe(node)?;
        self.answer_writers(node)?;
        self.follow_commits(node);
        self.start_chores(node);
        self.send_marked(node)
    }
}
