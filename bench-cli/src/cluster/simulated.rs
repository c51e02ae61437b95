//! Controllers without processes, for tests of what drives a cluster. They elect at once, and a node that comes back
//! catches up by a snapshot.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::{Cluster, Condition, Kind, Node, NodeAction, NodeStatus, NotDone, Role};

const LAST_INDEX: i64 = 100;
/// A node that comes back is behind for this many readings of its status.
const READINGS_BEHIND: u32 = 3;
pub(crate) const SNAPSHOT_BYTES: u64 = 4096;

#[derive(Default)]
struct Controller {
    condition: Condition,
    readings_behind: u32,
    snapshots_installed: u64,
}

#[derive(Default)]
struct State {
    controllers: BTreeMap<i32, Controller>,
    leader: Option<i32>,
    term: u64,
    calls: Vec<String>,
}

impl State {
    /// A majority replaces a leader that it has lost by its lowest id.
    fn elect(&mut self) {
        let healthy = self.controllers.iter().filter(|(_, controller)| controller.condition.is_healthy());
        let healthy: Vec<_> = healthy.map(|(id, _)| *id).collect();
        if healthy.len() * 2 <= self.controllers.len() {
            self.leader = None;
        } else if self.leader.is_none_or(|leader| !healthy.contains(&leader)) {
            self.leader = Some(healthy[0]);
            self.term += 1;
        }
    }
}

pub(crate) struct Simulated(Mutex<State>);

impl Simulated {
    /// Nodes 1 to `count`, of which the first leads.
    pub(crate) fn new(count: i32) -> Self {
        let mut state = State::default();
        state.controllers.extend((1..=count).map(|id| (id, Controller::default())));
        state.elect();
        Self(Mutex::new(state))
    }

    /// What has been done to it, such as `kill [1]`.
    pub(crate) fn calls(&self) -> Vec<String> {
        self.0.lock().calls.clone()
    }

    fn change(&self, call: &str, ids: &[i32], change: impl Fn(&mut Controller)) {
        let mut state = self.0.lock();
        state.calls.push(format!("{call} {ids:?}"));
        for (_, controller) in state.controllers.iter_mut().filter(|(id, _)| ids.contains(id)) {
            change(controller);
            controller.readings_behind = READINGS_BEHIND;
        }
        state.elect();
    }

    fn read(&self, id: i32) -> Option<NodeStatus> {
        let State { controllers, leader, term, .. } = &mut *self.0.lock();
        let controller = controllers.get_mut(&id).filter(|controller| controller.condition.is_healthy())?;
        if controller.readings_behind == 1 {
            controller.snapshots_installed += 1;
        }
        controller.readings_behind = controller.readings_behind.saturating_sub(1);
        Some(NodeStatus {
            is_serving: true,
            leader: *leader,
            term: Some(*term),
            applied_index: Some(LAST_INDEX - i64::from(controller.readings_behind)),
            heard_at: None,
            snapshots_installed: Some(controller.snapshots_installed),
            received_bytes: Some(controller.snapshots_installed * SNAPSHOT_BYTES),
        })
    }
}

impl Cluster for Simulated {
    fn kind(&self) -> Kind {
        Kind::Builtin
    }

    fn nodes(&self) -> Vec<Node> {
        let node = |(id, controller): (&i32, &Controller)| Node {
            id: *id,
            pid: None,
            kafka_address: None,
            condition: controller.condition,
        };
        self.0.lock().controllers.iter().map(node).collect()
    }

    fn is_running(&self, id: i32) -> bool {
        self.node(id).is_some_and(|node| !node.condition.is_down)
    }

    fn status(&self, id: i32) -> BoxFuture<'_, Option<NodeStatus>> {
        Box::pin(async move { self.read(id) })
    }

    fn apply(&self, action: NodeAction, ids: &[i32]) -> BoxFuture<'_, Result<(), NotDone>> {
        self.change(action.name(), ids, |controller| {
            controller.condition = controller.condition.after(action);
            if action == NodeAction::Start {
                controller.snapshots_installed = 0;
            }
        });
        Box::pin(async { Ok(()) })
    }

    fn start_spare(&self, _: Role) -> Result<i32, NotDone> {
        Err(NotDone::Failed("there is no spare".to_owned()))
    }

    fn retire(&self, id: i32) {
        self.change("retire", &[id], |controller| {
            controller.condition.is_down = true;
            controller.condition.is_retired = true;
        });
    }
}
