//! Watches the cluster's control plane, on a thread and on connections of its own.

mod exporter;
mod interval;
mod kafka;
mod leaders;
mod scrape;
mod tally;

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use chronik_results::{Compression, ControlPlane, Warning};
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep_until, timeout};

use exporter::Exporter;
pub(crate) use exporter::Url;
use kafka::{Kafka, Survey};
use leaders::Leader;
pub(crate) use scrape::{Metrics, scrape};
use tally::{NodeReading, Tally};

use crate::driver::rdkafka::Admin;
use crate::failure::{Failure, Outcome};
use crate::interrupt;

const PERIOD: Duration = Duration::from_millis(200);
const ROUNDS_PER_LOOK: u64 = 3;
const READ_PATIENCE: Duration = Duration::from_secs(2);
/// The reading that the window is counted from starts this long before it.
const LEAD: Duration = Duration::from_millis(10);

struct Shared {
    tally: Tally,
    window_start: Option<Instant>,
    /// About a DescribeConfigs that was denied.
    denial: Option<Warning>,
    /// What to say of each `--metrics-url` that is slow, by its number.
    slow_scrapes: BTreeMap<usize, String>,
}

impl Shared {
    /// Seconds into the window, once it has opened.
    fn at_s(&self) -> Option<f64> {
        Some(Instant::now().checked_duration_since(self.window_start?)?.as_secs_f64())
    }

    fn report(&self) -> (ControlPlane, Vec<Warning>) {
        let (found, mut warnings) = self.tally.report();
        warnings.extend(self.denial.clone());
        warnings.extend(self.slow_scrapes.values().next().map(|message| Warning::new("slow_scrape", message)));
        (found, warnings)
    }
}

pub(crate) struct Probe {
    shared: Arc<Mutex<Shared>>,
    /// Dropping it asks for the last readings.
    alive: watch::Sender<()>,
    thread: JoinHandle<()>,
    /// The cluster's settings that affect durability, with those of the first topic.
    pub(crate) durability: BTreeMap<String, String>,
    pub(crate) unusable_codecs: Vec<Compression>,
}

enum Source {
    /// With the time that its last answer took.
    Kafka(Box<Kafka>, Duration),
    /// A broker that is cut off from the others goes on telling old leaders, so several are asked in turn.
    Witnesses(Vec<Kafka>),
    Node(i32, String),
    /// Leaders through the client library, where the listener is not plaintext.
    Library(Arc<(Admin, Vec<String>)>),
}

impl Source {
    async fn read(&mut self, shared: &Mutex<Shared>) {
        match self {
            Self::Kafka(kafka, usual) => {
                let (wants_quorum, began) = (!shared.lock().tally.has_nodes(), Instant::now());
                // A broker that has hung must not hold up the news of its own successor.
                let brief = (10 * *usual).clamp(PERIOD, READ_PATIENCE);
                let (leaders, quorum) = match timeout(brief, kafka.read(wants_quorum)).await {
                    Ok(read) => read,
                    Err(_) => timeout(READ_PATIENCE, kafka.read(wants_quorum)).await.unwrap_or_default(),
                };
                *usual = began.elapsed();
                let mut shared = shared.lock();
                let at_s = shared.at_s();
                shared.tally.leaders(leaders, at_s);
                shared.tally.described(quorum, at_s);
            }
            Self::Witnesses(witnesses) => {
                witnesses.rotate_left(1);
                let Ok((Some(mut leaders), _)) = timeout(PERIOD, witnesses[0].read(false)).await else { return };
                // Without an epoch, old news could not be told from a move back.
                leaders.retain(|leader| leader.epoch >= 0);
                if !leaders.is_empty() {
                    let mut shared = shared.lock();
                    let at_s = shared.at_s();
                    shared.tally.leaders(Some(leaders), at_s);
                }
            }
            Self::Library(asker) => {
                let asker = Arc::clone(asker);
                let found = spawn_blocking(move || asker.0.leaders(&asker.1, READ_PATIENCE)).await.ok().flatten();
                let leaders = found.map(|all| {
                    let leader =
                        |(topic, partition, node)| Leader { topic, partition, node, epoch: -1, has_one_replica: false };
                    all.into_iter().map(leader).collect()
                });
                let mut shared = shared.lock();
                let at_s = shared.at_s();
                shared.tally.leaders(leaders, at_s);
            }
            Self::Node(id, address) => {
                let metrics = timeout(READ_PATIENCE, scrape(address)).await.ok().flatten();
                let mut shared = shared.lock();
                let at_s = shared.at_s();
                shared.tally.node(*id, metrics.as_ref().and_then(NodeReading::from_metrics), at_s);
            }
        }
    }

    /// Begins to read each node that has joined since the last look.
    async fn look_for_newcomers(
        &self,
        shared: &Arc<Mutex<Shared>>,
        alive: &watch::Receiver<()>,
        tasks: &mut JoinSet<()>,
    ) {
        let Self::Kafka(kafka, _) = self else { return };
        for (id, address) in timeout(PERIOD, kafka.nodes()).await.ok().flatten().unwrap_or_default() {
            if shared.lock().tally.welcome(id) {
                tasks.spawn(Self::Node(id, address).keep_reading(Arc::clone(shared), alive.clone()));
            }
        }
    }

    fn keep_reading(mut self, shared: Arc<Mutex<Shared>>, alive: watch::Receiver<()>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let (mut newcomers, mut ending) = (JoinSet::new(), alive.clone());
            let periodically = async {
                for round in 1u64.. {
                    let now = Instant::now();
                    let lead =
                        shared.lock().window_start.and_then(|start| start.checked_sub(LEAD)).filter(|at| *at > now);
                    let next = now + PERIOD;
                    sleep_until(lead.map_or(next, |lead| lead.min(next)).into()).await;
                    self.read(&shared).await;
                    if round.is_multiple_of(ROUNDS_PER_LOOK) && shared.lock().tally.has_nodes() {
                        self.look_for_newcomers(&shared, &alive, &mut newcomers).await;
                    }
                }
            };
            tokio::select! {
                _ = ending.changed() => {}
                () = periodically => {}
            }
            tokio::join!(self.read(&shared), newcomers.join_all());
        })
    }
}

impl Probe {
    /// Finds out what the cluster offers, and takes the first readings. Without `topics`, leader changes are
    /// counted over the whole cluster, where it tells them. A listener with TLS or SASL is asked through `library`.
    pub(crate) fn start(
        servers: &str,
        topics: Vec<String>,
        library: Option<Admin>,
        urls: Vec<Url>,
        interval: Option<Duration>,
    ) -> Outcome<Self> {
        let tally = Tally::new(topics.clone());
        let shared =
            Arc::new(Mutex::new(Shared { tally, window_start: None, denial: None, slow_scrapes: BTreeMap::new() }));
        let ((alive, is_alive), (ready, surveyed)) = (watch::channel(()), mpsc::channel());
        let (mut kafka, theirs) = (Box::new(Kafka::new(servers, &topics)), Arc::clone(&shared));
        let watch = async move {
            let first_topic = topics.first().cloned().unwrap_or_default();
            let (mut sources, survey, codecs) = match library {
                Some(_) if topics.is_empty() => (Vec::new(), Survey::default(), Vec::new()),
                Some(admin) => {
                    let survey = Survey::through_library(&admin, &first_topic, READ_PATIENCE);
                    (vec![Source::Library(Arc::new((admin, topics)))], survey, Vec::new())
                }
                None => {
                    let survey = timeout(READ_PATIENCE, kafka.survey()).await.ok().flatten().unwrap_or_default();
                    let codecs = std::mem::take(&mut kafka.unusable_codecs);
                    let nodes = survey.metrics.iter().map(|(id, address)| Source::Node(*id, address.clone()));
                    let witnesses = Some(kafka.witnesses()).filter(|all| !all.is_empty()).map(Source::Witnesses);
                    let sources = nodes.chain(witnesses).chain([Source::Kafka(kafka, READ_PATIENCE)]);
                    (sources.collect(), survey, codecs)
                }
            };
            theirs.lock().denial = survey.denial(&first_topic);
            // Nodes that the cluster has named itself would be counted twice.
            let urls = urls.into_iter().filter(|_| survey.metrics.is_empty());
            let mut exporters: Vec<_> =
                urls.enumerate().map(|(number, url)| Exporter::new(number, url, interval)).collect();
            tokio::join!(
                join_all(sources.iter_mut().map(|source| source.read(&theirs))),
                join_all(exporters.iter_mut().map(|exporter| exporter.read_baseline(&theirs))),
            );
            let _ = ready.send((survey.durability, codecs));
            tokio::join!(
                join_all(sources.into_iter().map(|source| source.keep_reading(Arc::clone(&theirs), is_alive.clone()))),
                join_all(exporters.into_iter().map(|exporter| exporter.keep_reading(&theirs, is_alive.clone()))),
            );
        };
        let thread = in_background("probe", watch)?;
        let (durability, unusable_codecs) = interrupt::receive(&surveyed)?.unwrap_or_default();
        Ok(Self { shared, alive, thread, durability, unusable_codecs })
    }

    pub(crate) fn open_window(&self, start: Instant) {
        self.shared.lock().window_start = Some(start);
    }

    /// A scenario's step. A fault explains the elections that follow it.
    pub(crate) fn step(&self, at_s: f64, node: Option<i32>, title: String, is_fault: bool) {
        self.shared.lock().tally.step(at_s, node, title, is_fault);
    }

    /// The node was ended on purpose.
    pub(crate) fn excuse(&self, id: i32) {
        self.shared.lock().tally.excuse(id);
    }

    pub(crate) fn so_far(&self) -> (ControlPlane, Vec<Warning>) {
        self.shared.lock().report()
    }

    /// Takes the last readings.
    pub(crate) fn finish(self) -> (ControlPlane, Vec<Warning>) {
        drop(self.alive);
        let _ = self.thread.join();
        self.shared.lock().report()
    }
}

pub(crate) fn no_thread(error: std::io::Error) -> Failure {
    Failure::could_not_run(format!("cannot start a thread: {error}"), "Raise `ulimit -n` and `-u`.")
}

pub(crate) fn runtime() -> Outcome<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(no_thread)
}

/// Runs `work` on a thread of its own.
pub(crate) fn in_background(name: &str, work: impl Future<Output = ()> + Send + 'static) -> Outcome<JoinHandle<()>> {
    let runtime = runtime()?;
    let run = move || {
        runtime.block_on(work);
        // A name lookup that hangs must not hold up the end.
        runtime.shutdown_background();
    };
    thread::Builder::new().name(name.to_owned()).spawn(run).map_err(no_thread)
}
