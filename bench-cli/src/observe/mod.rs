//! Watches the cluster's control plane, on a thread and on connections of its own.

mod broker_parts;
mod counters;
mod denials;
mod elections;
mod event;
mod event_log;
mod exporter;
pub(crate) mod host;
pub(crate) mod host_load;
mod inspector;
mod interval;
mod jmx;
mod kafka;
mod layout;
mod leaders;
mod membership;
pub(crate) mod resources;
mod scrape;
mod snapshots;
mod source;
mod voters;

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use chronik_client::{Client, Connector};
use chronik_results::{BrokerParts, Compression, ControlPlane, Span, Warning, WarningCode};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use broker_parts::PartsMeter;
use counters::Counters;
use denials::Denials;
pub(crate) use event::Event;
use exporter::Exporter;
pub(crate) use inspector::{Inspection, Inspector};
use kafka::Kafka;
pub(crate) use layout::Layout;
pub(crate) use scrape::{Endpoint, Metrics, scrape};
use snapshots::Totals;
use source::Source;

use crate::failure::Outcome;
use crate::interrupt;
use crate::threads::in_background;

const PERIOD: Duration = Duration::from_millis(200);
const READ_TIMEOUT: Duration = Duration::from_secs(2);
/// It opens connections, each of which may take a TLS handshake and a login.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(4);
/// The reading that the window is counted from starts this long before it.
const LEAD: Duration = Duration::from_millis(10);

struct Shared {
    counters: Counters,
    parts: PartsMeter,
    /// From the first reading.
    layout: Option<Arc<Layout>>,
    window_start: Option<Instant>,
    denials: Denials,
    /// Why a `--metrics-url` last gave no metrics.
    scrape_error: Option<String>,
    /// What to say of each `--metrics-url` that is slow, by its number.
    slow_scrapes: BTreeMap<usize, String>,
}

impl Shared {
    /// Seconds into the window, once it has opened.
    fn at_s(&self) -> Option<f64> {
        Some(Instant::now().checked_duration_since(self.window_start?)?.as_secs_f64())
    }

    fn report(&self) -> (ControlPlane, Vec<Warning>) {
        let (found, mut warnings) = self.counters.report();
        warnings.extend(self.denials.warning(found.elections.is_some()));
        warnings.extend(self.slow_scrapes.values().next().map(|message| Warning::of(WarningCode::SlowScrape, message)));
        (found, warnings)
    }
}

pub(crate) struct Probe {
    shared: Arc<Mutex<Shared>>,
    /// Dropping it asks for the last readings.
    alive: watch::Sender<()>,
    thread: JoinHandle<()>,
    /// Of the run's loop, so far.
    ticks: u64,
    /// The cluster's settings that affect durability, with those of the first topic.
    pub(crate) durability: BTreeMap<String, String>,
    pub(crate) unusable_codecs: Vec<Compression>,
}

impl Probe {
    /// Finds out what the cluster offers, and takes the first readings. Without `topics`, leader changes are
    /// counted over the whole cluster, where it tells them.
    pub(crate) fn start(
        connector: &Connector,
        servers: &str,
        topics: Vec<String>,
        urls: Vec<Endpoint>,
        interval: Option<Duration>,
    ) -> Outcome<Self> {
        let counters = Counters::new(topics.clone());
        let shared = Arc::new(Mutex::new(Shared {
            counters,
            parts: PartsMeter::default(),
            layout: None,
            window_start: None,
            denials: Denials::default(),
            scrape_error: None,
            slow_scrapes: BTreeMap::new(),
        }));
        let ((alive, is_alive), (ready, surveyed)) = (watch::channel(()), mpsc::channel());
        let (mut kafka, theirs) =
            (Box::new(Kafka::new(Client::new(connector.clone(), servers), servers, &topics)), Arc::clone(&shared));
        let watch = async move {
            let survey = timeout(SURVEY_TIMEOUT, kafka.survey()).await.ok().flatten().unwrap_or_default();
            let codecs = std::mem::take(&mut kafka.unusable_codecs);
            let nodes = survey.metrics.iter().map(|(id, address)| Source::Node(*id, address.clone()));
            let witnesses = Some(kafka.witnesses())
                .filter(|all| !all.is_empty())
                .map(|all| Source::Witnesses(all, (2 * kafka.connecting_time).max(PERIOD)));
            let mut quorum = Source::Quorum(Box::new(kafka.twin()), READ_TIMEOUT);
            let mut sources: Vec<_> = nodes.chain(witnesses).chain([Source::Kafka(kafka, READ_TIMEOUT)]).collect();
            theirs.lock().denials = survey.denials;
            // Nodes that the cluster has named itself would be counted twice.
            let urls = urls.into_iter().filter(|_| survey.metrics.is_empty());
            let mut exporters: Vec<_> =
                urls.enumerate().map(|(number, url)| Exporter::new(number, url, interval)).collect();
            tokio::join!(
                join_all(sources.iter_mut().map(|source| source.read(&theirs))),
                join_all(exporters.iter_mut().map(|exporter| exporter.read_baseline(&theirs))),
            );
            // Last, when it is known whether the nodes' own metrics give the quorum's counters.
            quorum.read(&theirs).await;
            sources.push(quorum);
            let _ = ready.send((survey.durability, codecs));
            tokio::join!(
                join_all(sources.into_iter().map(|source| source.keep_reading(Arc::clone(&theirs), is_alive.clone()))),
                join_all(exporters.into_iter().map(|exporter| exporter.keep_reading(&theirs, is_alive.clone()))),
            );
        };
        let thread = in_background("probe", watch)?;
        let (durability, unusable_codecs) = interrupt::receive(&surveyed)?.unwrap_or_default();
        Ok(Self { shared, alive, thread, ticks: 0, durability, unusable_codecs })
    }

    pub(crate) fn open_window(&self, start: Instant) {
        self.shared.lock().window_start = Some(start);
    }

    /// A scenario's step. A fault explains the elections that follow it.
    pub(crate) fn step(&self, at_s: f64, node: Option<i32>, title: String, is_fault: bool) {
        self.shared.lock().counters.step(at_s, node, title, is_fault);
    }

    /// The node was ended on purpose.
    pub(crate) fn excuse(&self, id: i32) {
        self.shared.lock().counters.excuse(id);
    }

    pub(crate) fn elected(&self, term: u64, leader: i32) {
        let mut shared = self.shared.lock();
        let at_s = shared.at_s();
        shared.counters.elected(term, leader, at_s);
    }

    pub(crate) fn count_tick(&mut self) {
        self.ticks += 1;
    }

    /// A node's running totals, from its log.
    pub(crate) fn snapshots(&self, id: i32, created: u64, installed: u64, index: Option<u64>) {
        let mut shared = self.shared.lock();
        // Without a warm-up, the window is open already when the first tick tells what happened before it.
        let at_s = shared.at_s().filter(|_| self.ticks > 1);
        shared.counters.logged(id, Totals { created, installed, index }, at_s);
    }

    pub(crate) fn scrape_error(&self) -> Option<String> {
        self.shared.lock().scrape_error.clone()
    }

    pub(crate) fn so_far(&self) -> (ControlPlane, Vec<Warning>) {
        self.shared.lock().report()
    }

    /// Empty if no broker has told it.
    pub(crate) fn layout(&self) -> Arc<Layout> {
        self.shared.lock().layout.clone().unwrap_or_default()
    }

    /// Takes the last readings.
    pub(crate) fn finish(self) -> ProbeReport {
        drop(self.alive);
        let _ = self.thread.join();
        let shared = self.shared.lock();
        let (control_plane, warnings) = shared.report();
        let spans = [shared.counters.leader_moves.spans(), shared.parts.slow_writes.spans()].concat();
        ProbeReport { control_plane, warnings, broker_parts: shared.parts.means(), spans }
    }
}

pub(crate) struct ProbeReport {
    pub(crate) control_plane: ControlPlane,
    pub(crate) warnings: Vec<Warning>,
    pub(crate) broker_parts: Option<BrokerParts>,
    pub(crate) spans: Vec<Span>,
}
