//! What a search for the highest rate found.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    Target,
    Generator,
    Concurrency,
    Quota,
    MaxRate,
    /// The client's own way of sending.
    Client,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Capacity {
    /// `None` if no rate was confirmed.
    pub rate_msg_per_sec: Option<u64>,
    /// `None` if the search was cut short.
    pub limited_by: Option<Limit>,
    /// The objective.
    pub p99_us: Option<u64>,
    pub steps: Vec<Trial>,
}

/// One run of the search.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Trial {
    pub rate_msg_per_sec: u64,
    pub duration_s: f64,
    pub throughput_msg_per_sec: f64,
    pub p99_us: Option<u64>,
    pub passed: bool,
    /// Why it did not.
    pub reason: Option<String>,
}
