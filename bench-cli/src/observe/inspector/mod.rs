//! Watches each broker from outside, on a thread that does nothing else, so that its times are the brokers' own.
//! Whatever the cluster's size, it sends at most about 750 requests a second.

mod end_offsets;
mod heartbeat;
mod ping_log;
mod pings;
mod replica_lag;

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use chronik_client::{Client, Connector, Resource, within};
use chronik_results::{Evidence, Span, SpanKind, SpanLog};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Interval, MissedTickBehavior, interval_at, sleep};

use super::Layout;
use crate::failure::Outcome;
use crate::interrupt;
use crate::threads::in_background;
use heartbeat::Heartbeat;
use ping_log::PingLog;

const SETTINGS_PERIOD: Duration = Duration::from_secs(1);

/// Which requests are sent.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Inspection {
    pub(crate) pings: bool,
    /// The latency includes replication.
    pub(crate) replica_lag: bool,
    pub(crate) end_offsets: bool,
}

/// Times are seconds since `origin`.
struct Notes {
    origin: Instant,
    heartbeat: Heartbeat,
    pings: BTreeMap<i32, PingLog>,
    ends: BTreeMap<replica_lag::Key, replica_lag::Ends>,
    spans: SpanLog,
}

impl Notes {
    /// All ticks count from one origin, so that those that coincide wake this thread once.
    fn ticks(&self, period: Duration) -> Interval {
        let mut ticks = interval_at(self.origin.into(), period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        ticks
    }

    /// Reading the clock shows whether this process has stood still.
    fn now_s(&mut self) -> f64 {
        let now_s = self.origin.elapsed().as_secs_f64();
        if let Some(stall) = self.heartbeat.beat(now_s) {
            self.spans.add(stall);
        }
        now_s
    }
}

/// Notes while the topic flushes each message, if it did not at first. It stops at a refusal, which brokers log.
async fn watch_flushing(client: &Client, address: &str, topic: &str, notes: &Mutex<Notes>) {
    let (mut since_s, mut was_off) = (None, false);
    loop {
        match within(SETTINGS_PERIOD, client.settings(address, Resource::Topic(topic), Some(&["flush.messages"]))).await
        {
            Ok(settings) if settings.values().any(|value| value == "1") => {
                let mut notes = notes.lock();
                let now_s = notes.now_s();
                let span = Span::new(SpanKind::Flushing, None, *since_s.get_or_insert(now_s), now_s);
                if was_off {
                    notes.spans.add(span);
                }
            }
            Ok(_) => (since_s, was_off) = (None, true),
            Err(error) if error.is_retriable() => {}
            Err(_) => return,
        }
        sleep(SETTINGS_PERIOD).await;
    }
}

async fn watch(client: &Client, layout: &Layout, topics: &[String], inspection: Inspection, notes: &Mutex<Notes>) {
    let brokers = if inspection.pings { layout.replica_holders() } else { BTreeMap::new() };
    let period = pings::period(brokers.len());
    let chosen = if inspection.replica_lag { replica_lag::choose(layout) } else { BTreeMap::new() };
    let pings = brokers.iter().map(|(id, address)| {
        let replicas = replica_lag::Reader::new(*id, layout, chosen.get(id).map_or(&[], Vec::as_slice));
        pings::keep_pinging(client.connector(), (*id, address), period, (replicas, topics), notes)
    });
    let flushing = async {
        if let Some((address, topic)) = brokers.values().next().zip(topics.first()).filter(|_| inspection.end_offsets) {
            watch_flushing(client, address, topic, notes).await;
        }
    };
    let beat = async {
        let mut ticks = notes.lock().ticks(heartbeat::PERIOD);
        loop {
            ticks.tick().await;
            notes.lock().now_s();
        }
    };
    tokio::join!(join_all(pings), flushing, beat);
}

pub(crate) struct Inspector {
    notes: Arc<Mutex<Notes>>,
    is_pinging: bool,
    window_start: Option<Instant>,
    /// Ends the watch, and tells how many messages were acknowledged.
    stop: oneshot::Sender<Option<u64>>,
    growth: mpsc::Receiver<Option<chronik_results::EndOffsets>>,
    thread: JoinHandle<()>,
}

impl Inspector {
    /// Returns once it has the end offsets that growth is counted from.
    pub(crate) fn start(
        connector: &Connector,
        servers: &str,
        layout: Arc<Layout>,
        topics: Vec<String>,
        inspection: Inspection,
    ) -> Outcome<Self> {
        let (origin, client) = (Instant::now(), Client::new(connector.clone(), servers));
        let notes = Notes {
            origin,
            heartbeat: Heartbeat::default(),
            pings: BTreeMap::new(),
            ends: BTreeMap::new(),
            spans: SpanLog::default(),
        };
        let (notes, is_pinging) = (Arc::new(Mutex::new(notes)), inspection.pings && !layout.partitions.is_empty());
        let (theirs, (stop, stopped)) = (Arc::clone(&notes), oneshot::channel());
        let ((ready, is_ready), (grown, growth)) = (mpsc::channel(), mpsc::channel());
        let work = async move {
            let reader = end_offsets::Reader::new(&client, &topics, layout.partitions.len());
            let before = if inspection.end_offsets { reader.before().await } else { None };
            let _ = ready.send(());
            let acknowledged = tokio::select! {
                told = stopped => told,
                () = watch(&client, &layout, &topics, inspection, &theirs) => return,
            };
            if let (Some(before), Ok(acknowledged)) = (before, acknowledged) {
                let _ = grown.send(reader.growth_since(&before, acknowledged).await);
            }
        };
        let thread = in_background("inspector", work)?;
        interrupt::receive(&is_ready)?;
        Ok(Self { notes, is_pinging, window_start: None, stop, growth, thread })
    }

    pub(crate) fn open_window(&mut self, start: Instant) {
        self.window_start = Some(start);
    }

    /// `acknowledged` includes the warm-up.
    pub(crate) fn finish(self, acknowledged: Option<u64>, evidence: &mut Evidence) {
        {
            let mut notes = self.notes.lock();
            let (now_s, origin) = (notes.origin.elapsed().as_secs_f64(), notes.origin);
            let start_s = self.window_start.map_or(now_s, |start| (start - origin).as_secs_f64());
            let unended: Vec<_> = notes.pings.values_mut().flat_map(|log| log.finish(now_s)).collect();
            evidence.add_spans(notes.spans.spans().into_iter().chain(unended).map(|span| span.shifted(-start_s)));
            evidence.pings = self.is_pinging.then(|| notes.pings.values().map(PingLog::summary).collect());
        }
        let _ = self.stop.send(acknowledged);
        evidence.end_offsets = self.growth.recv().ok().flatten();
        let _ = self.thread.join();
    }
}
