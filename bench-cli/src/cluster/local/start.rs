//! Starts a local cluster's nodes, and waits until all of them serve.

use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Launcher, Layout, Local, Process, Readiness, Site};
use crate::cluster::builtin::Builtin;
use crate::cluster::kafka::Kafka;
use crate::cluster::{Kind, Spec};
use crate::failure::{Failure, Outcome};
use crate::{console, interrupt, threads};

const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Replicas that are catching up after a restart hold up the start only this long.
const SYNC_TIMEOUT: Duration = Duration::from_secs(10);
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

impl Local {
    /// Starts on new ports, in a folder that holds no node yet, and returns once every node serves.
    pub(crate) fn start_new(spec: &Spec, folder: &Path, base_port: u16) -> Outcome<Self> {
        let mut attempt = 1;
        loop {
            match Self::try_start(spec, folder, Layout::new(spec, base_port)?) {
                Err(StartError::PortTaken(_)) if attempt < START_ATTEMPTS => {
                    // What the nodes have stored names the old ports.
                    for id in spec.ids() {
                        let _ = std::fs::remove_dir_all(folder.join(format!("node-{id}/data")));
                    }
                    attempt += 1;
                }
                started => return Ok(started?),
            }
        }
    }

    /// Starts on the ports of `layout`.
    pub(crate) fn start_with(spec: &Spec, folder: &Path, layout: Layout) -> Outcome<Self> {
        Ok(Self::try_start(spec, folder, layout)?)
    }

    fn try_start(spec: &Spec, folder: &Path, layout: Layout) -> Result<Self, StartError> {
        let connector = spec.security.as_ref().map(|security| security.connector()).transpose()?.unwrap_or_default();
        let site = Site { spec: spec.clone(), nodes: layout.nodes, folder: folder.to_owned(), connector };
        spec.security.iter().try_for_each(|security| security.save(folder)).map_err(|error| site.unwritable(error))?;
        let launcher: Box<dyn Launcher> = match spec.kafka.as_ref().zip(layout.kafka_cluster_id) {
            Some((options, cluster_id)) => Box::new(Kafka::format(site, options, &cluster_id)?),
            None => Box::new(Builtin::new(site)?),
        };
        let processes = launcher.site().founders().iter().map(|node| Process::spawn(&*launcher, node));
        let cluster = Self { processes: Mutex::new(processes.collect::<Outcome<_>>()?), launcher };
        cluster.await_serving()?;
        Ok(cluster)
    }

    fn await_serving(&self) -> Result<(), StartError> {
        let (runtime, site) = (threads::runtime()?, self.launcher.site());
        let folder = site.folder.display();
        let explain_after = Duration::from_secs(if site.spec.kind() == Kind::Kafka { 45 } else { 10 });
        let (mut unexplained_since, mut serving_since) = (Some(Instant::now()), None);
        let started = interrupt::retry(START_TIMEOUT, || {
            if unexplained_since.take_if(|since| since.elapsed() > explain_after).is_some() {
                console::say(format_args!(
                    "Still waiting for the nodes. They need a majority of the voters, with any that were added by hand; their logs are in {folder}"
                ));
            }
            if let Some(death) = self.processes.lock().iter_mut().find_map(|one| one.new_death(&*self.launcher)) {
                return Ok(Some(Err(death)));
            }
            let is_ready = match runtime.block_on(self.launcher.readiness()) {
                Readiness::Starting => false,
                Readiness::Serving => serving_since.get_or_insert_with(Instant::now).elapsed() >= SYNC_TIMEOUT,
                Readiness::InSync => true,
            };
            Ok(is_ready.then_some(Ok(())))
        })?;
        match started {
            Some(Ok(())) => Ok(()),
            Some(Err(death)) => {
                let remedy = death.remedy.or(self.launcher.remedy().map(str::to_owned));
                let remedy = remedy.unwrap_or_else(|| format!("The nodes' logs in {folder} may say why."));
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
