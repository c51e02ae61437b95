//! The flags that several commands share.

mod client;
mod load;
mod local;
mod run;

pub(crate) use client::ClientFlags;
pub(crate) use load::LoadFlags;
pub(super) use load::{ACKS, ASSIGNORS, CODECS, PROTOCOLS};
pub(crate) use local::LocalFlags;
pub(crate) use run::RunFlags;
