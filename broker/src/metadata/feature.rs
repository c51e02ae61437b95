//! Feature levels: what a cluster has switched on. They are Kafka's, as far as this broker has what they stand for.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// `metadata.version` 3.5-IV2, from which on there may be SCRAM credentials.
pub(crate) const SCRAM_LEVEL: i16 = 11;
/// `metadata.version` 3.9-IV0, which `kraft.version` 1 needs.
pub(crate) const DYNAMIC_QUORUM_LEVEL: i16 = 21;

/// Stored by position: only add variants, at the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Feature {
    MetadataVersion,
    /// At 0, the voters cannot change.
    KraftVersion,
}

impl Feature {
    pub(crate) const ALL: [Self; 2] = [Self::MetadataVersion, Self::KraftVersion];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::MetadataVersion => "metadata.version",
            Self::KraftVersion => "kraft.version",
        }
    }

    pub(crate) fn supported(self) -> RangeInclusive<i16> {
        match self {
            Self::MetadataVersion => 7..=DYNAMIC_QUORUM_LEVEL,
            Self::KraftVersion => 0..=1,
        }
    }

    /// While the log has no record of it. Stored clusters rest on this, so it stays when more levels are supported.
    pub(super) fn first_level(self) -> i16 {
        match self {
            Self::MetadataVersion => DYNAMIC_QUORUM_LEVEL,
            Self::KraftVersion => 1,
        }
    }
}
