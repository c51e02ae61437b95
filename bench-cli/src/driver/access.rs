//! What it takes to get into a cluster. None of this is recorded in a result.

use std::collections::BTreeMap;

use chronik_client::Security;

/// It has no `Debug`, so that no log can show it.
#[derive(Clone, Default)]
pub(crate) struct Access {
    pub(crate) security: Security,
    /// The same for librdkafka, as far as the plan's settings do not hold it.
    pub(crate) secrets: BTreeMap<String, String>,
}
