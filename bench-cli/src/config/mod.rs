//! From flags, and the files that stand for flags, to a checked plan. Nothing below this sees clap.

mod client_settings;
mod files;
mod flags;
mod jaas;
mod java_properties;
mod metrics_urls;
mod oauth;
mod open_messaging;
mod prepare;
mod profile;
mod resolve;
mod security;
mod stores;
mod yaml;

pub(crate) use flags::{ClientFlags, LoadFlags, LocalFlags, RunFlags};
pub(crate) use prepare::{DEFAULT_SERVER, Prepared, servers_from_environment};
