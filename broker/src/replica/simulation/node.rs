//! A broker's process: its start and its end, and the work that its threads and timers do.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::connections::Fetcher;
use super::event_queue::ms;
use super::faults::Stop;
use super::mirror::Mirror;
use super::producers::Writer;
use super::quorum::{ControllerRequest, Snapshot};
use super::rules::{Checked, OrViolation};
use super::trace::Count;
use super::transactions::{Message, NodeWork};
use super::world::{Event, MAX_NODES, Task, World, node_id, partition_id};
use crate::config::Address;
use crate::ids::{BrokerEpoch, PartitionId};
use crate::log::simulated::SimulatedDisk;
use crate::log::{Flush, Log};
use crate::metadata::controller::Command;
use crate::metadata::{Image, Registration};
use crate::replica::reconcile::REVIEW_INTERVAL;
use crate::replica::{BackgroundWork, Partition, Replicas};

/// What outlasts a process.
pub(super) struct Node {
    /// Counts the starts.
    pub(super) run: u32,
    pub(super) process: Option<Process>,
    pub(super) disk: Arc<SimulatedDisk>,
    pub(super) slow_until: Duration,
    pub(super) has_lost_power: bool,
    pub(super) snapshot: Option<Snapshot>,
    /// By partition.
    pub(super) mirrors: Vec<Mirror>,
}

pub(super) struct Process {
    pub(super) replicas: Arc<Replicas>,
    /// The partitions that it has taken a role in, with their numbers.
    pub(super) held: Vec<(usize, Arc<Partition>)>,
    /// As far as it has replayed the metadata log.
    pub(super) image: Image,
    pub(super) broker_epoch: Option<BrokerEpoch>,
    pub(super) paused_until: Duration,
    pub(super) is_leaving: bool,
    /// By leader.
    pub(super) fetchers: [Option<Fetcher>; MAX_NODES],
    /// The connections that it has accepted from followers.
    pub(super) follower_sessions: Vec<usize>,
    pub(super) writers: Vec<Writer>,
    pub(super) transactions: NodeWork,
    registration: Registration,
    background: BackgroundWork,
    flushes: Vec<Option<(Arc<Partition>, Stage)>>,
    is_review_planned: bool,
    /// The logs of replicas that have moved away. A crash may come before their removal.
    doomed: Vec<(PartitionId, Log)>,
}

/// Anything may happen between two stages of a flush, as it may beside a flusher's thread.
enum Stage {
    Queued,
    Begun(Flush),
    Ran(io::Result<(io::Result<()>, Flush)>),
}

impl Node {
    pub(super) fn new(partitions: usize) -> Self {
        Self {
            run: 0,
            process: None,
            disk: Arc::default(),
            slow_until: Duration::ZERO,
            has_lost_power: false,
            snapshot: None,
            mirrors: (0..partitions).map(|_| Mirror::default()).collect(),
        }
    }

    pub(super) fn running(&mut self) -> &mut Process {
        self.process.as_mut().expect("only a running node has tasks")
    }
}

impl World {
    pub(super) fn start(&mut self, node: usize) -> Checked {
        self.config.node_id = node_id(node);
        let own = &mut self.nodes[node];
        own.run += 1;
        let (replicas, background) =
            Replicas::recover(&self.config, own.disk.clone(), "/logs".into()).or_violation()?;
        let address = Address::default();
        let registration = Registration {
            id: node_id(node),
            incarnation: Uuid::from_u64_pair(node as u64, own.run.into()),
            kafka: Some(address.clone()),
            internal: address.clone(),
            metrics: address,
        };
        own.process = Some(Process {
            replicas,
            held: Vec::new(),
            image: own.snapshot.as_ref().map_or_else(Image::default, |snapshot| snapshot.restore(&mut self.trace)),
            broker_epoch: None,
            paused_until: Duration::ZERO,
            is_leaving: false,
            fetchers: Default::default(),
            follower_sessions: Vec::new(),
            writers: Vec::new(),
            transactions: NodeWork::default(),
            registration,
            background,
            flushes: Vec::new(),
            is_review_planned: false,
            doomed: Vec::new(),
        });
        self.on_after(node, ms(0), Task::Heartbeat);
        if self.plan.has_transactions {
            self.on_after(node, ms(0), Task::Transaction(Box::new(Message::Tick)));
        }
        self.plan_replay(node);
        self.observe_recovery(node)
    }

    pub(super) fn stop(&mut self, node: usize, stop: Stop) -> Checked {
        self.close_connections(node, !matches!(stop, Stop::PowerCut));
        let process = self.nodes[node].process.take().expect("only a running node has tasks");
        match stop {
            Stop::Kill => self.trace.count(Count::Kills, 1),
            Stop::Superseded => self.trace.count(Count::LateRegistrations, 1),
            Stop::PowerCut => self.cut_power(node),
            Stop::Clean => {
                self.trace.count(Count::CleanStops, 1);
                process.replicas.close().or_violation()?;
            }
        }
        let back_at = self.fault_end();
        self.events.at(back_at, Event::Start { node });
        Ok(())
    }

    /// Registers, and then keeps the session.
    pub(super) fn heartbeat(&mut self, node: usize) {
        let process = self.nodes[node].running();
        let ask = match process.broker_epoch {
            _ if process.is_leaving => return,
            Some(broker_epoch) => ControllerRequest::Heartbeat(node, broker_epoch),
            None => ControllerRequest::Change(Command::Register(process.registration.clone())),
        };
        self.ask(node, ask);
        self.on_after(node, self.config.broker_heartbeat, Task::Heartbeat);
    }

    /// Takes the roles in the node's image, once that holds its registration.
    pub(super) fn adopt(&mut self, node: usize) -> Checked {
        let now = self.events.instant();
        let process = self.nodes[node].running();
        let registered = process.image.node(node_id(node)).filter(|known| known.registration == process.registration);
        let registered = registered.map(|known| known.epoch);
        if let (None, Some(broker_epoch)) = (process.broker_epoch, registered) {
            process.broker_epoch = registered;
            self.on_after(node, ms(0), Task::Review { is_round: true });
            self.ask(node, ControllerRequest::Heartbeat(node, broker_epoch));
        } else if process.broker_epoch != registered {
            // An earlier run's registration came late. The next heartbeat is refused, which ends the process.
            self.on_after(node, self.config.broker_heartbeat, Task::Stop(Stop::Superseded));
        }
        let Process { replicas, image, .. } = self.nodes[node].running();
        let (replicas, image) = (Arc::clone(replicas), image.clone());
        self.remove_logs(node, |id| replicas.is_assigned(&image, id))?;
        let Process { replicas, held, doomed, fetchers, broker_epoch: Some(_), .. } = self.nodes[node].running() else {
            return Ok(());
        };
        let moved = replicas.adopt(Arc::new(image), now, &mut |leader| {
            fetchers[leader.0 as usize].get_or_insert_with(|| Fetcher::new(replicas, leader)).changed.clone()
        });
        *held = (0..self.plan.partitions)
            .filter_map(|number| Some((number, replicas.get(partition_id(number))?)))
            .collect();
        if !moved.is_empty() {
            doomed.extend(moved);
            // They come in the order of a hash map, which a seed does not decide.
            doomed.sort_by_key(|(id, _)| *id);
            let delay = self.up_to(ms(1000));
            self.on_after(node, delay, Task::RemoveLogs);
        }
        self.observe_in_sync_sets(node);
        Ok(())
    }

    pub(super) fn remove_logs(&mut self, node: usize, is_due: impl Fn(PartitionId) -> bool) -> Checked {
        let due: Vec<_> = self.nodes[node].running().doomed.extract_if(.., |(id, _)| is_due(*id)).collect();
        for (id, log) in due {
            self.trace.note(|| format!("  partition {}: its log is removed", id.index));
            self.trace.count(Count::LogsRemoved, 1);
            log.destroy().or_violation()?;
            self.nodes[node].mirrors[id.index as usize] = Mirror::default();
            self.check_replicas(id.index as usize)?;
        }
        Ok(())
    }

    pub(super) fn review(&mut self, node: usize, is_round: bool) {
        let process = self.nodes[node].running();
        let partitions = match is_round {
            true => process.held.iter().map(|(_, partition)| Arc::clone(partition)).collect(),
            false => process.replicas.take_to_review(),
        };
        process.is_review_planned &= is_round;
        if let Some(command) = process.replicas.review(&partitions, self.config.replica_max_lag, self.events.instant())
        {
            self.ask(node, ControllerRequest::Change(command));
        }
        if is_round {
            self.on_after(node, REVIEW_INTERVAL, Task::Review { is_round });
        }
    }

    /// Plans what the last task left to other threads.
    pub(super) fn start_chores(&mut self, node: usize) {
        while let Some(partition) = self.nodes[node].running().background.flushes.try_take() {
            let flushes = &mut self.nodes[node].running().flushes;
            flushes.push(Some((partition, Stage::Queued)));
            let (job, delay) = (flushes.len() - 1, self.up_to(ms(1)));
            self.on_after(node, delay, Task::Flush { job });
        }
        let process = self.nodes[node].running();
        if !process.is_review_planned && !process.replicas.around.to_review.is_empty() {
            process.is_review_planned = true;
            let delay = self.up_to(ms(20));
            self.on_after(node, delay, Task::Review { is_round: false });
        }
    }

    pub(super) fn advance_flush(&mut self, node: usize, job: usize) {
        let Some((partition, stage)) = self.nodes[node].running().flushes[job].take() else { return };
        let stage = match stage {
            Stage::Queued => {
                partition.state.lock().log.begin_flush().map_or_else(|error| Stage::Ran(Err(error)), Stage::Begun)
            }
            Stage::Begun(flush) => Stage::Ran(Ok((flush.run(), flush))),
            Stage::Ran(ran) => return partition.finish_flush(ran),
        };
        self.nodes[node].running().flushes[job] = Some((partition, stage));
        let is_slow = self.nodes[node].slow_until > self.events.now();
        let delay = self.up_to(if is_slow { ms(1500) } else { self.plan.usual_flush });
        self.on_after(node, delay, Task::Flush { job });
    }
}
