//! Ids, offsets and epochs, as types that cannot be mixed up.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub(crate) struct $name(pub(crate) $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// `node.id`.
    NodeId(i32)
}
id! {
    /// A place in a partition.
    Offset(i64)
}
id! {
    /// Rises whenever a partition's leader changes.
    LeaderEpoch(i32)
}
id! {
    /// Rises with every change to a partition, so that a decision on an older state is refused.
    PartitionEpoch(u32)
}
id! {
    /// How many changes a metadata image holds.
    Version(u64)
}
id! {
    /// Names one start of a node's process, on a dedicated controller too: the version at which it registered.
    BrokerEpoch(u64)
}
id! {
    /// Counts the transactions of one transactional id, from 1.
    Serial(u64)
}
id! {
    /// Tells a topic from an earlier one of the same name.
    TopicId(Uuid)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct PartitionId {
    pub(crate) topic: TopicId,
    pub(crate) index: u32,
}

/// Milliseconds since 1970, as records carry them.
pub(crate) fn wall_clock_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}
