//! Keeps a warm Kafka cluster from one run of a command to the next.

use std::sync::Arc;

use parking_lot::Mutex;

use super::local::Started;
use super::warm_up::remove_topics;
use crate::cluster::Spec;
use crate::failure::Outcome;

struct Kept {
    spec: Spec,
    started: Started,
}

/// Its clones share one cluster, which ends with the last of them.
#[derive(Clone)]
pub(crate) struct Standby {
    kept: Arc<Mutex<Option<Kept>>>,
    /// The nodes are frozen between runs, so that another cluster has the machine to itself.
    suspends: bool,
}

impl Standby {
    pub(crate) fn new(suspends: bool) -> Self {
        Self { kept: Arc::default(), suspends }
    }

    /// The cluster of the run before, if it has that spec. Another one ends here.
    pub(super) fn take(&self, spec: &Spec) -> Outcome<Option<Started>> {
        let Some(Kept { started, .. }) = self.kept.lock().take().filter(|kept| kept.spec == *spec) else {
            return Ok(None);
        };
        if self.suspends {
            started.cluster.wake()?;
        }
        Ok(Some(started))
    }

    /// A cluster that cannot be emptied is not kept.
    pub(super) fn keep(&self, spec: &Spec, started: Started) {
        if remove_topics(&started.cluster, |_| true).is_ok() {
            if self.suspends {
                started.cluster.suspend();
            }
            *self.kept.lock() = Some(Kept { spec: spec.clone(), started });
        }
    }
}
