//! A cluster on this machine: one child process for each node.

mod disk;
mod faults;
mod layout;
mod links;
mod node;
mod scratch;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use chronik_broker::metrics as names;
use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::time::timeout;

pub(crate) use disk::DiskWatch;
pub(crate) use faults::Condition;
pub(crate) use layout::{Layout, Place, Spec};
use links::Links;
pub(crate) use node::Node;
pub(crate) use scratch::Scratch;

use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::probe::{self, Metrics};

const START_PATIENCE: Duration = Duration::from_secs(120);
/// Replicas that are catching up after a restart hold up the start only this long.
const SYNC_PATIENCE: Duration = Duration::from_secs(10);
const EXPLAIN_AFTER: Duration = Duration::from_secs(10);
const STOP_PATIENCE: Duration = Duration::from_secs(20);
/// A port that was free a moment ago can be taken by the time that a node binds it.
const START_ATTEMPTS: usize = 3;

/// Dropping it kills its nodes.
pub(crate) struct Cluster {
    pub(crate) nodes: Vec<Node>,
    /// Of the nodes that it began with.
    layout: Layout,
    spares: VecDeque<Place>,
    links: Option<Links>,
    spec: Spec,
    bin: PathBuf,
    folder: PathBuf,
}

impl Cluster {
    /// Starts on new ports, in a folder that holds no node yet.
    pub(crate) fn start_new(spec: &Spec, folder: &Path, base_port: u16) -> Outcome<Self> {
        let mut attempts = 1..;
        loop {
            match Self::start(spec, folder, Layout::new(spec, base_port)?) {
                Err(failure) if failure.cause.contains("cannot listen") && attempts.next() < Some(START_ATTEMPTS) => {}
                outcome => return outcome,
            }
        }
    }

    /// Returns once every node serves.
    pub(crate) fn start(spec: &Spec, folder: &Path, mut layout: Layout) -> Outcome<Self> {
        let bin = match &spec.bin {
            Some(bin) => bin.clone(),
            None => own_binary()?,
        };
        let links = spec.has_relays.then(|| Links::start(&layout.places)).transpose()?;
        let spares = layout.places.split_off(layout.places.len() - usize::from(spec.spares)).into();
        let (spec, nodes) = (spec.clone(), Vec::new());
        let mut cluster = Self { nodes, layout, spares, links, spec, bin, folder: folder.to_owned() };
        cluster.nodes = cluster.layout.places.iter().map(|place| cluster.spawn(place)).collect::<Outcome<_>>()?;
        cluster.await_serving(folder)?;
        Ok(cluster)
    }

    fn spawn(&self, place: &Place) -> Outcome<Node> {
        let mut settings = self.spec.settings_of(&self.layout, place, &self.folder)?;
        settings.extend(self.links.iter().map(|links| (layout::OVERRIDES.to_owned(), links.overrides_of(place.id))));
        Node::spawn(&self.bin, &self.folder, place, &settings)
    }

    fn await_serving(&mut self, folder: &Path) -> Outcome {
        let (runtime, mut serving_since) = (probe::runtime()?, None);
        let addresses: Vec<_> = self.nodes.iter().map(|node| node.place.metrics_address()).collect();
        let brokers = self.nodes.iter().filter(|node| node.place.kafka_port.is_some()).count() as f64;
        let scrape = async |address| timeout(Duration::from_secs(1), probe::scrape(address)).await.ok().flatten();
        let mut unexplained_since = Some(Instant::now());
        let ready = interrupt::retry(START_PATIENCE, || {
            if unexplained_since.take_if(|since| since.elapsed() > EXPLAIN_AFTER).is_some() {
                crate::console::say(format_args!(
                    "Still waiting for the nodes. They need a majority of the voters, with any that were added by hand; their logs are in {}",
                    folder.display()
                ));
            }
            if let Some(death) = self.nodes.iter_mut().find_map(Node::new_death) {
                let remedy = death.remedy.unwrap_or_else(|| match self.spec.bin {
                    Some(_) => "Check that --broker-bin is a build of chronik-bench.".to_owned(),
                    None => format!("The nodes' logs in {} may say why.", folder.display()),
                });
                return Err(Failure::could_not_run(
                    format!("the local cluster did not start: {}", death.cause),
                    remedy,
                ));
            }
            let all = runtime.block_on(join_all(addresses.iter().map(|address| scrape(address.as_str()))));
            let all_have =
                |name, value| all.iter().all(|node| node.as_ref().and_then(|m: &Metrics| m.get(name)) == Some(value));
            if !all_have(names::SERVING, 1.0) || !all_have(names::ACTIVE_BROKERS, brokers) {
                return Ok(None);
            }
            let waited = serving_since.get_or_insert_with(Instant::now).elapsed();
            Ok((all_have(names::UNDER_REPLICATED, 0.0) || waited >= SYNC_PATIENCE).then_some(()))
        })?;
        ready.ok_or_else(|| {
            let remedy = format!("The nodes' logs in {} say what they wait for.", folder.display());
            Failure::could_not_run("the local cluster did not serve within 120 s", remedy)
        })
    }

    pub(crate) fn bootstrap_servers(&self) -> String {
        self.layout.places.iter().filter_map(|place| place.kafka_address()).collect::<Vec<_>>().join(",")
    }

    /// A sentence on each node that has ended since the last call.
    pub(crate) fn new_deaths(&mut self) -> Vec<String> {
        self.nodes.iter_mut().filter_map(Node::new_death).map(|death| death.cause).collect()
    }

    /// Lets each node flush and checkpoint its logs.
    pub(crate) fn stop(mut self) {
        self.nodes.iter_mut().for_each(|node| node.signal(Signal::TERM));
        let began = Instant::now();
        while self.nodes.iter_mut().any(Node::is_running) && began.elapsed() < STOP_PATIENCE {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

fn own_binary() -> Outcome<PathBuf> {
    let lost = |error| {
        Failure::could_not_run(format!("cannot find this program's file: {error}"), "Name it with --broker-bin.")
    };
    std::env::current_exe().map_err(lost)
}
