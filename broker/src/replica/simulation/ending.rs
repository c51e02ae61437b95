//! Once the faults are over, the cluster has to become whole by itself.

use std::path::Path;
use std::time::Duration;

use super::event_queue::ms;
use super::mirror::{Records, content_of};
use super::rules::{Checked, Rule};
use super::world::{CALM_AT, Event, World, node_id};
use crate::ids::PartitionId;
use crate::log::Disk;
use crate::replica::parse_dir_name;

/// Enough for a few connections in a row to be given up for their silence.
const TIME_TO_CONVERGE: Duration = ms(20_000);

impl World {
    pub(super) fn inspect(&mut self) -> Checked {
        let mut amiss = self.what_is_amiss().map(|detail| Rule::Converges.broken(detail));
        if amiss.is_none() && self.plan.has_transactions {
            amiss = self.unfinished_transaction().map(|detail| Rule::NoTransactionHangs.broken(detail));
        }
        match amiss {
            Some(violation) if self.events.now() > CALM_AT + TIME_TO_CONVERGE => Err(violation),
            Some(_) => {
                self.events.after(ms(250), Event::Inspect);
                Ok(())
            }
            None => {
                self.has_ended = true;
                if self.plan.has_transactions { self.audit_transactions() } else { self.audit() }
            }
        }
    }

    fn what_is_amiss(&self) -> Option<String> {
        let image = self.quorum.committed();
        for (node, own) in self.nodes.iter().enumerate() {
            let process = own.process.as_ref().filter(|process| process.image.version == image.version);
            if !process
                .and_then(|process| process.broker_epoch)
                .is_some_and(|broker_epoch| image.is_active_as(node_id(node), broker_epoch))
            {
                return Some(format!("node {node} is not active, or is behind the metadata log"));
            }
        }
        if let Some((id, reassignment)) = image.reassignments().next() {
            return Some(format!("partition {} is still moving: {reassignment:?}", id.index));
        }
        for (id, given) in image.partitions() {
            let is_stray = |node: &usize| !given.replicas.contains(&node_id(*node)) && self.has_files(*node, id);
            if let Some(node) = (0..self.nodes.len()).find(is_stray) {
                return Some(format!("node {node} keeps files of partition {}, which has moved away", id.index));
            }
            let mirrors = || given.replicas.iter().map(|node| &self.nodes[node.0 as usize].mirrors[id.index as usize]);
            let end = mirrors().map(|mirror| mirror.end()).max();
            let is_whole = given.in_sync.len() == given.replicas.len()
                && mirrors().any(|mirror| mirror.view.leads)
                && mirrors().all(|mirror| Some(mirror.view.high_watermark) == end);
            if !is_whole {
                let views: Vec<_> = mirrors().map(|mirror| mirror.view).collect();
                return Some(format!("partition {} is {given:?}, with {views:?}", id.index));
            }
        }
        let waiting = self.producers.iter().position(|own| own.is_idempotent && own.acknowledged < own.batches.len());
        waiting.map(|producer| format!("producer {producer} still waits"))
    }

    /// What recovery has set aside is not counted: that is kept for people.
    fn has_files(&self, node: usize, id: PartitionId) -> bool {
        let (root, disk) = (Path::new("/logs"), &self.nodes[node].disk);
        let dirs = disk.list(root).unwrap_or_default().into_iter().filter(|name| parse_dir_name(name) == Some(id));
        dirs.flat_map(|name| disk.list(&root.join(name)).unwrap_or_default()).any(|name| !name.ends_with(".cut"))
    }

    /// Reads every log whole, in case the step-by-step copies missed something.
    fn audit(&self) -> Checked {
        for producer in self.producers.iter().filter(|producer| producer.is_idempotent) {
            let (number, mut first) = (producer.partition, None);
            let sent: Vec<_> = producer.batches.iter().map(|batch| content_of(batch)).collect();
            for (node, own) in self.nodes.iter().enumerate() {
                let mut held = own.process.iter().flat_map(|process| &process.held);
                let Some((_, partition)) = held.find(|(held, _)| *held == number) else { continue };
                let mut records = Records::default();
                records.follow(&mut partition.state.lock().log)?;
                let written = records.0.iter().filter_map(|entry| entry.sequence.and(entry.content));
                Rule::OnceAndInOrder.require(written.eq(sent.iter().copied()), || {
                    format!("partition {number} on node {node} does not hold what its producer sent")
                })?;
                let is_equal =
                    records == own.mirrors[number].records && records == *first.get_or_insert_with(|| records.clone());
                Rule::Converges.require(is_equal, || format!("partition {number} differs on node {node}"))?;
            }
        }
        Ok(())
    }
}
