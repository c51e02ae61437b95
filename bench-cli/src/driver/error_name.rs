//! The errors whose names in a result change what a run says or does.

use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy)]
pub(crate) enum ErrorName {
    /// The run was stopped before the message had an answer.
    AbandonedInFlight,
    /// The message of a round trip was acknowledged, and did not arrive.
    NotReadBack,
    /// The commit of the message's transaction had no answer, or was refused. It may have happened.
    CommitUnconfirmed,
    KafkaStorageError,
}

impl ErrorName {
    pub(crate) const fn as_str(self) -> &'static str {
        match self {
            Self::AbandonedInFlight => "ABANDONED_IN_FLIGHT",
            Self::NotReadBack => "NOT_READ_BACK",
            Self::CommitUnconfirmed => "COMMIT_UNCONFIRMED",
            Self::KafkaStorageError => "KAFKA_STORAGE_ERROR",
        }
    }

    pub(crate) fn is_among(self, counts: &BTreeMap<String, u64>) -> bool {
        counts.contains_key(self.as_str())
    }
}
