//! A replicated Kafka-protocol broker that follows Kafka's KRaft design: a Raft quorum keeps the
//! metadata, and each partition has a leader that its followers fetch from.

mod accept;
mod api;
mod background;
pub mod config;
mod data_dir;
mod file_format;
mod group;
mod ids;
mod log;
mod metadata;
pub mod metrics;
mod node;
mod quorum;
mod replica;
#[cfg(feature = "rigs")]
#[doc(hidden)]
pub mod rigs;
mod security;
mod server;
mod transaction;
mod transaction_coordinator;

pub use metadata::check_topic_name;
pub use node::{NodeError, run};
