//! The Kafka wire format: frames, record batches, and a small client. The broker and the
//! benchmark share it.

pub mod batch;
mod checksum;
pub mod classic;
pub mod client;
pub mod codec;
pub mod fetch;
pub mod frame;
mod guard;
pub mod legacy;
pub mod produce;
mod varint;

pub use guard::{decode, decode_within};

/// Bytes that do not follow the Kafka protocol.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

impl Malformed {
    /// Wraps the cause that a decoder or encoder gave.
    pub fn because(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        Self::because("the message ends too early")
    }
}

/// CRC-32C, the checksum of record batches, in hardware where there is any.
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}
