//! How to reach a cluster. None of this is recorded in a result but the addresses.

use std::collections::BTreeMap;

/// It has no `Debug`, so that no log can show it.
#[derive(Clone, Default)]
pub(crate) struct Access {
    pub(crate) servers: String,
    /// Client settings, under librdkafka's names.
    pub(crate) secrets: BTreeMap<String, String>,
}
