//! What the cluster knows of itself: the image, the records that change it, and the controller's
//! decisions. Nothing here does I/O or reads a clock.

mod acl;
pub(crate) mod controller;
mod feature;
mod image;
mod quota;
mod record;
mod topic_name;

pub(crate) use acl::{Acl, Acls, Operation, PatternType, Permission, ResourceType, Subject, Verdict};
pub(crate) use feature::Feature;
pub(crate) use image::Image;
use kafka_protocol::ResponseError;
pub(crate) use quota::{EntityName, QuotaEntity, QuotaKind, Quotas};
pub(crate) use record::{
    ALL_BROKERS, History, PartitionState, Reassignment, Record, Registration, ScramCredential, ScramMechanism, Topic,
};
use serde::{Deserialize, Serialize};
pub use topic_name::check_topic_name;
pub(crate) use topic_name::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, is_internal_topic};

/// Why a request was not carried out, in Kafka's terms.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Refusal {
    pub(crate) code: i16,
    pub(crate) message: String,
}

impl Refusal {
    pub(crate) fn new(error: ResponseError, message: impl Into<String>) -> Self {
        Self { code: error.code(), message: message.into() }
    }

    pub(crate) fn is(&self, error: ResponseError) -> bool {
        self.code == error.code()
    }
}

impl From<ResponseError> for Refusal {
    fn from(error: ResponseError) -> Self {
        Self::new(error, error.to_string())
    }
}
