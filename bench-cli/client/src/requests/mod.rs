//! What a [`Client`](crate::Client) asks of a cluster, by subject.

mod configs;
mod coordinators;
mod entries;
mod groups;
mod metadata;
mod offsets;
mod replicas;
mod share_groups;
mod topics;
mod transactions;

use kafka_protocol::messages::TopicName;

pub use configs::Resource;
pub use coordinators::Coordinator;
pub use entries::EntryKind;
pub use groups::{GroupMember, GroupOffset};
pub use metadata::{Metadata, PartitionMetadata, TopicMetadata};
pub use offsets::{Edge, EpochQuery, LogEnds};
pub(crate) use offsets::{LOG_ENDS_VERSIONS, log_ends_in, log_ends_request};
pub use replicas::{PartitionId, Placement, Replicas};
pub use topics::NewTopics;

fn topic_name(topic: &str) -> TopicName {
    TopicName(topic.to_owned().into())
}

fn address(host: &str, port: i32) -> String {
    if host.contains(':') && !host.starts_with('[') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
