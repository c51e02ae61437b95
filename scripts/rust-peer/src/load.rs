//! What a producer is to send, and when.

use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::Deserialize;

use crate::Outcome;

/// A producer that nothing ends stops by itself.
const LONGEST_RUN: Duration = Duration::from_secs(100);
const KEY_COUNT: usize = 10_000;
/// Messages between two looks at the clock.
const MOST_AT_ONCE: usize = 1000;

/// The `Load` of scripts/racing/producers.py.
#[derive(Deserialize)]
pub struct Load {
    pub servers: String,
    pub topic: String,
    pub size: usize,
    pub in_flight: usize,
    pub batch_bytes: usize,
    pub request_bytes: usize,
    pub linger_ms: u64,
    pub codec: String,
    /// With keys, the producer is idempotent too.
    pub has_keys: bool,
    /// A file of payloads, one on each line.
    events: Option<String>,
    rate: Option<u64>,
}

impl Load {
    /// For a library that bounds its buffer in bytes, and counts a record's framing generously.
    pub fn buffer_bytes(&self) -> usize {
        self.in_flight * (self.size + 100) + 2 * self.request_bytes
    }
}

/// Keys and payloads are made beforehand, and are static, so that a message costs no copy and no count of references.
pub struct Messages {
    keys: Vec<&'static [u8]>,
    payloads: Vec<&'static [u8]>,
    next_key: usize,
    next_payload: usize,
    sent: u64,
    began: Instant,
    rate: Option<u64>,
    most_at_once: usize,
}

impl Messages {
    pub fn of(load: &Load) -> Outcome<Self> {
        let payloads = match &load.events {
            Some(path) => std::fs::read_to_string(path)?.leak().lines().map(str::as_bytes).collect(),
            None => vec![&*Vec::from_iter((0..load.size).map(|_| fastrand::u8(..))).leak()],
        };
        let key = |_| format!("{:016x}", fastrand::u64(..)).leak().as_bytes();
        Ok(Self {
            keys: (0..if load.has_keys { KEY_COUNT } else { 0 }).map(key).collect(),
            payloads,
            next_key: 0,
            next_payload: 0,
            sent: 0,
            began: Instant::now(),
            rate: load.rate,
            most_at_once: (load.in_flight / 8).clamp(1, MOST_AT_ONCE),
        })
    }

    pub fn draw(&mut self) -> (Option<Bytes>, Bytes) {
        let (key, payload) = (self.keys.get(self.next_key).copied(), self.payloads[self.next_payload]);
        self.next_key = if self.next_key + 1 < self.keys.len() { self.next_key + 1 } else { 0 };
        self.next_payload = if self.next_payload + 1 < self.payloads.len() { self.next_payload + 1 } else { 0 };
        self.sent += 1;
        (key.map(Bytes::from_static), Bytes::from_static(payload))
    }

    /// Waits until some are due, and tells how many to draw.
    pub async fn due(&self) -> Outcome<usize> {
        if self.began.elapsed() > LONGEST_RUN {
            return Err("nothing ended the producer".into());
        }
        let Some(rate) = self.rate else { return Ok(self.most_at_once) };
        tokio::time::sleep_until((self.began + Duration::from_secs_f64(self.sent as f64 / rate as f64)).into()).await;
        let due = (self.began.elapsed().as_secs_f64() * rate as f64) as u64;
        Ok((due.saturating_sub(self.sent) as usize).clamp(1, self.most_at_once))
    }
}
