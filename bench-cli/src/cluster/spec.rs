//! The local cluster that a run or a scenario asks for.

use std::path::PathBuf;

use super::builtin;
use crate::failure::Outcome;

/// Dedicated controllers count up from here, and brokers from 1.
pub(super) const FIRST_CONTROLLER_ID: i32 = 101;

#[derive(Debug, Clone)]
pub(crate) struct Spec {
    pub(crate) brokers: u16,
    /// 0 makes every broker a controller too.
    pub(crate) controllers: u16,
    /// For every node. Of two values for one name, the later holds.
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) bin: Option<PathBuf>,
    /// Nodes that a scenario adds later, of the same kind as the voters.
    pub(crate) spares: u16,
    /// A scenario will cut nodes off from the others.
    pub(crate) can_be_cut: bool,
}

impl Spec {
    /// Refuses bad settings before any node starts.
    pub(crate) fn check(&self) -> Outcome {
        builtin::check_settings(self)
    }

    /// The brokers, the dedicated controllers, and then the spares.
    pub(crate) fn ids(&self) -> Vec<i32> {
        let (brokers, controllers) = match self.controllers {
            0 => (self.brokers + self.spares, 0),
            _ => (self.brokers, self.controllers + self.spares),
        };
        (1..=brokers.into()).chain((FIRST_CONTROLLER_ID..).take(controllers.into())).collect()
    }

    /// Adds a setting that the user's own overrides.
    pub(crate) fn default_to(&mut self, name: &str, value: impl ToString) {
        self.settings.insert(0, (name.to_owned(), value.to_string()));
    }

    pub(crate) fn number(&self, name: &str) -> Option<u64> {
        self.settings.iter().rfind(|(given, _)| given == name)?.1.replace('_', "").parse().ok()
    }

    /// Shares `cluster_bytes` among the brokers, unless the user has set a limit. Gives what each may store.
    pub(crate) fn limit_disk(&mut self, cluster_bytes: u64) -> u64 {
        self.default_to(builtin::DISK_BUDGET, cluster_bytes / u64::from(self.brokers));
        self.number(builtin::DISK_BUDGET).unwrap_or(u64::MAX)
    }
}
