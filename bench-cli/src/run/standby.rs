//! Keeps a warm Kafka cluster from one run of a command to the next.

use std::sync::Arc;

use parking_lot::Mutex;

use super::local::Started;
use super::warm_up::remove_topics;
use crate::cluster::Spec;

struct Kept {
    spec: Spec,
    started: Started,
}

/// Its clones share one cluster, which ends with the last of them.
#[derive(Clone, Default)]
pub(crate) struct Standby(Arc<Mutex<Option<Kept>>>);

impl Standby {
    /// The cluster of the run before, if it has that spec. Another one ends here.
    pub(super) fn take(&self, spec: &Spec) -> Option<Started> {
        self.0.lock().take().filter(|kept| kept.spec == *spec).map(|kept| kept.started)
    }

    /// A cluster that cannot be emptied is not kept.
    pub(super) fn keep(&self, spec: &Spec, started: Started) {
        if remove_topics(&started.cluster, |_| true).is_ok() {
            *self.0.lock() = Some(Kept { spec: spec.clone(), started });
        }
    }
}
