//! Starts our broker's nodes, and waits until all of them serve.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use chronik_broker::metrics as names;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{Builtin, Layout, NodeLayout, Process, Relays};
use crate::cluster::Spec;
use crate::failure::{Failure, Outcome};
use crate::observe::{self, Metrics};
use crate::{interrupt, threads};

const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Replicas that are catching up after a restart hold up the start only this long.
const SYNC_TIMEOUT: Duration = Duration::from_secs(10);
const EXPLAIN_AFTER: Duration = Duration::from_secs(10);
/// A port that was free a moment ago can be taken by the time that a node binds it.
const START_ATTEMPTS: usize = 3;

enum StartError {
    /// Other ports may work.
    PortTaken(Failure),
    Other(Failure),
}

impl From<Failure> for StartError {
    fn from(failure: Failure) -> Self {
        Self::Other(failure)
    }
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        match error {
            StartError::PortTaken(failure) | StartError::Other(failure) => failure,
        }
    }
}

impl Builtin {
    /// Starts on new ports, in a folder that holds no node yet.
    pub(crate) fn start_new(spec: &Spec, folder: &Path, base_port: u16) -> Outcome<Self> {
        let mut attempt = 1;
        loop {
            match Self::try_start(spec, folder, Layout::new(spec, base_port)?) {
                Err(StartError::PortTaken(_)) if attempt < START_ATTEMPTS => attempt += 1,
                started => return Ok(started?),
            }
        }
    }

    /// Starts on the ports of `layout`.
    pub(crate) fn start_with(spec: &Spec, folder: &Path, layout: Layout) -> Outcome<Self> {
        Ok(Self::try_start(spec, folder, layout)?)
    }

    fn try_start(spec: &Spec, folder: &Path, mut layout: Layout) -> Result<Self, StartError> {
        let bin = match &spec.bin {
            Some(bin) => bin.clone(),
            None => own_binary()?,
        };
        let relays = spec.can_be_cut.then(|| Relays::start(&layout.nodes)).transpose()?;
        let spares = Mutex::new(layout.nodes.split_off(layout.nodes.len() - usize::from(spec.spares)).into());
        let (spec, processes) = (spec.clone(), Mutex::default());
        let cluster = Self { processes, layout, spares, relays, spec, bin, folder: folder.to_owned() };
        *cluster.processes.lock() =
            cluster.layout.nodes.iter().map(|node| cluster.spawn(node)).collect::<Outcome<_>>()?;
        cluster.await_serving()?;
        Ok(cluster)
    }

    fn await_serving(&self) -> Result<(), StartError> {
        let (runtime, folder) = (threads::runtime()?, self.folder.display());
        let addresses: Vec<_> = self.layout.nodes.iter().map(NodeLayout::metrics_address).collect();
        let brokers = f64::from(self.layout.counts().0);
        let scrape = async |address| timeout(Duration::from_secs(1), observe::scrape(address)).await.ok().flatten();
        let (mut unexplained_since, mut serving_since) = (Some(Instant::now()), None);
        let started = interrupt::retry(START_TIMEOUT, || {
            if unexplained_since.take_if(|since| since.elapsed() > EXPLAIN_AFTER).is_some() {
                crate::console::say(format_args!(
                    "Still waiting for the nodes. They need a majority of the voters, with any that were added by hand; their logs are in {folder}"
                ));
            }
            if let Some(death) = self.processes.lock().iter_mut().find_map(Process::new_death) {
                return Ok(Some(Err(death)));
            }
            let all = runtime.block_on(join_all(addresses.iter().map(|address| scrape(address.as_str()))));
            let all_have =
                |name, value| all.iter().all(|node| node.as_ref().and_then(|m: &Metrics| m.get(name)) == Some(value));
            if !all_have(names::SERVING, 1.0) || !all_have(names::ACTIVE_BROKERS, brokers) {
                return Ok(None);
            }
            let waited = serving_since.get_or_insert_with(Instant::now).elapsed();
            Ok((all_have(names::UNDER_REPLICATED, 0.0) || waited >= SYNC_TIMEOUT).then_some(Ok(())))
        })?;
        match started {
            Some(Ok(())) => Ok(()),
            Some(Err(death)) => {
                let remedy = death.remedy.unwrap_or_else(|| match self.spec.bin {
                    Some(_) => "Check that --broker-bin is a build of chronik-bench.".to_owned(),
                    None => format!("The nodes' logs in {folder} may say why."),
                });
                let failure =
                    Failure::could_not_run(format!("the local cluster did not start: {}", death.cause), remedy);
                Err(if death.is_port_taken { StartError::PortTaken(failure) } else { StartError::Other(failure) })
            }
            None => {
                let remedy = format!("The nodes' logs in {folder} say what they wait for.");
                Err(Failure::could_not_run("the local cluster did not serve within 120 s", remedy).into())
            }
        }
    }
}

fn own_binary() -> Outcome<PathBuf> {
    let lost = |error| {
        Failure::could_not_run(format!("cannot find this program's file: {error}"), "Name it with --broker-bin.")
    };
    std::env::current_exe().map_err(lost)
}
