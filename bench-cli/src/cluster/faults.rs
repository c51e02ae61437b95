//! What a scenario does to the nodes of a running cluster.

use rustix::process::Signal;

use super::{Cluster, Node, Place};
use crate::failure::{Failure, Outcome};

/// What has been done to a node.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Condition {
    /// Killed, stopped or dead.
    pub(crate) is_down: bool,
    pub(crate) is_paused: bool,
    pub(crate) is_cut: bool,
    /// A dedicated controller that was removed from the quorum.
    pub(crate) is_retired: bool,
}

impl Condition {
    pub(crate) fn is_well(self) -> bool {
        !self.is_down && !self.is_paused && !self.is_cut
    }
}

impl Cluster {
    pub(crate) fn node(&mut self, id: i32) -> Option<&mut Node> {
        self.nodes.iter_mut().find(|node| node.place.id == id)
    }

    fn each(&mut self, ids: &[i32], act: impl FnMut(&mut Node)) {
        self.nodes.iter_mut().filter(|node| ids.contains(&node.place.id)).for_each(act);
    }

    /// With `Signal::KILL` or `Signal::TERM`. It does not wait.
    pub(crate) fn end(&mut self, ids: &[i32], signal: Signal) {
        self.each(ids, |node| {
            node.signal(signal);
            // A paused process would not act on SIGTERM.
            node.signal(Signal::CONT);
            (node.condition.is_down, node.condition.is_paused) = (true, false);
        });
    }

    pub(crate) fn set_paused(&mut self, ids: &[i32], is_paused: bool) {
        self.each(ids, |node| {
            node.signal(if is_paused { Signal::STOP } else { Signal::CONT });
            node.condition.is_paused = is_paused;
        });
    }

    pub(crate) fn set_cut(&mut self, ids: &[i32], is_cut: bool) {
        self.each(ids, |node| node.condition.is_cut = is_cut);
        let still_cut: Vec<_> =
            self.nodes.iter().filter(|node| node.condition.is_cut).map(|node| node.place.id).collect();
        let Some(links) = &self.links else { return };
        match is_cut {
            // A group of all would be parted from nobody.
            true if self.nodes.iter().all(|node| node.condition.is_retired || ids.contains(&node.place.id)) => {
                ids.chunks(1).for_each(|one| links.cut(one))
            }
            true => links.cut(ids),
            false => links.heal(ids, &still_cut),
        }
    }

    /// Starts a node that has ended, with the settings that it had.
    pub(crate) fn start_again(&mut self, id: i32) -> Outcome {
        let Some(index) = self.nodes.iter().position(|node| node.place.id == id) else { return Ok(()) };
        let mut node = self.spawn(&self.nodes[index].place)?;
        node.condition.is_cut = self.nodes[index].condition.is_cut;
        self.nodes[index] = node;
        Ok(())
    }

    /// Starts the next spare node, which joins as a learner.
    pub(crate) fn start_spare(&mut self) -> Outcome<Place> {
        let place = self.spares.pop_front();
        let place = place.ok_or_else(|| Failure::could_not_run("no node is left to add", "Name one that runs."))?;
        self.nodes.push(self.spawn(&place)?);
        Ok(place)
    }
}
