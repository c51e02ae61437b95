//! Our own broker as the nodes of a local cluster.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use chronik_broker::config::{Config, properties_text};
use chronik_broker::metrics as names;
use futures_util::future::{BoxFuture, join_all};
use tokio::time::{sleep, timeout};

use super::local::{Death, Launcher, NodeLayout, Readiness, Relays, Route, Site, free_port, loopback};
use super::spec::PROTOCOL_MAP;
use super::{Kind, Node, NodeStatus, Spec};
use crate::failure::{Failure, Outcome};
use crate::observe::{Metrics, scrape};

/// What makes the nodes one cluster.
const OWN_SETTINGS: [&str; 5] = ["node.id", "process.roles", "listeners", "controller.quorum.voters", "log.dirs"];
const OVERRIDES: &str = "internal.address.overrides";
/// How the broker's error begins if one of its ports is in use.
const PORT_TAKEN: &str = "cannot listen";
const DEFAULT_PURGE_TIMEOUT_MS: u64 = 30_000;
/// For the last snapshot to be written, and for the purge itself.
const PURGE_MARGIN: Duration = Duration::from_millis(1500);

/// Refuses bad settings before any node starts. Another build checks its own.
pub(super) fn check_settings(spec: &Spec) -> Outcome {
    let is_own = |name: &str| OWN_SETTINGS.contains(&name) || (spec.can_be_cut && name == OVERRIDES);
    if let Some((name, _)) = spec.settings.iter().find(|(name, _)| is_own(name)) {
        let remedy = "Use --nodes, --controllers and --data-dir, or start each node with `chronik-bench broker`.";
        return Err(Failure::bad_input(format!("a local cluster sets `{name}` itself"), remedy));
    }
    if spec.bin.is_none() {
        Config::new(&spec.settings)?;
    }
    Ok(())
}

pub(super) struct Builtin {
    site: Site,
    bin: PathBuf,
    relays: Option<Relays>,
    /// The listeners that the settings add to each broker, by name and address.
    further: BTreeMap<i32, Vec<(String, String)>>,
}

impl Builtin {
    pub(super) fn new(site: Site) -> Outcome<Self> {
        let lost = |error| {
            Failure::could_not_run(format!("cannot find this program's file: {error}"), "Name it with --broker-bin.")
        };
        let bin = site.spec.bin.clone().map_or_else(std::env::current_exe, Ok).map_err(lost)?;
        let routes = site.nodes.iter().flat_map(|from| routes_from(&site, from.id));
        let relays = site.spec.can_be_cut.then(|| Relays::start(routes.collect())).transpose()?;
        let (mut taken, mut further) = (site.ports(), BTreeMap::new());
        for node in site.nodes.iter().filter(|node| node.kafka_port.is_some()) {
            let listeners =
                site.spec.further_listeners().map(|(name, _)| Ok((name.to_owned(), loopback(free_port(&mut taken)?))));
            further.insert(node.id, listeners.collect::<Outcome<_>>()?);
        }
        Ok(Self { site, bin, relays, further })
    }

    fn settings_of(&self, node: &NodeLayout) -> Outcome<Vec<(String, String)>> {
        let spec = &self.site.spec;
        let for_clients = node.kafka_address().map(|address| (spec.client_listener().to_owned(), address));
        let for_clients = for_clients.into_iter().chain(self.further_listeners(node.id));
        let kafka = String::from_iter(for_clients.map(|(name, address)| format!("{name}://{address},")));
        let listeners =
            format!("{kafka}CONTROLLER://{},METRICS://{}", loopback(node.internal_port), node.metrics_address());
        let voters = self.site.founders().iter().filter(|node| node.is_voter);
        let voters: Vec<_> = voters.map(|voter| format!("{}@{}", voter.id, loopback(voter.internal_port))).collect();
        let own = [node.id.to_string(), node.roles(), listeners, voters.join(","), self.site.data_folder(node)?];
        let mut settings: Vec<_> = OWN_SETTINGS.map(str::to_owned).into_iter().zip(own).collect();
        let between_nodes = spec.security.as_ref().filter(|security| security.protocol.has_tls()).map(|_| "CONTROLLER");
        settings.extend(
            spec.security
                .iter()
                .flat_map(|security| security.node_settings(&self.site.folder, Kind::Builtin, between_nodes)),
        );
        settings.extend_from_slice(&spec.settings);
        if let Some(listener) = between_nodes {
            settings.push((
                PROTOCOL_MAP.to_owned(),
                format!("{listener}:SSL,{}", spec.setting(PROTOCOL_MAP).unwrap_or_default()),
            ));
        }
        if let Some(relays) = &self.relays {
            let routes = routes_from(&self.site, node.id);
            let peers: Vec<_> = routes.map(|route| format!("{}@{}", route.to, loopback(relays.port(route)))).collect();
            settings.push((OVERRIDES.to_owned(), peers.join(",")));
        }
        Ok(settings)
    }
}

fn routes_from(site: &Site, id: i32) -> impl Iterator<Item = Route> {
    let peers = site.nodes.iter().filter(move |to| to.id != id);
    peers.map(move |to| Route { from: Some(id), to: to.id, port: to.internal_port })
}

fn status_from(metrics: &Metrics) -> NodeStatus {
    let count = |name| metrics.get(name).map(|value| value as u64);
    NodeStatus {
        is_serving: metrics.get(names::SERVING) == Some(1.0),
        leader: metrics.get(names::LEADER).filter(|id| *id >= 0.0).map(|id| id as i32),
        term: count(names::TERM),
        applied_index: metrics.get(names::APPLIED_INDEX).map(|index| index as i64),
        heard_at: None,
        snapshots_installed: count(names::SNAPSHOTS_INSTALLED),
        received_bytes: count(names::RECEIVED_BYTES),
    }
}

impl Launcher for Builtin {
    fn site(&self) -> &Site {
        &self.site
    }

    fn relays(&self) -> Option<&Relays> {
        self.relays.as_ref()
    }

    fn software(&self) -> (&'static str, Option<String>) {
        (env!("CARGO_PKG_NAME"), self.site.spec.bin.is_none().then(|| env!("CARGO_PKG_VERSION").to_owned()))
    }

    fn command(&self, node: &NodeLayout) -> Outcome<Command> {
        let properties = self.site.write_properties(node, &properties_text(&self.settings_of(node)?))?;
        let mut command = Command::new(&self.bin);
        command.args(["broker", "--exit-with-stdin"]).arg(properties);
        command.args(tracing::enabled!(tracing::Level::DEBUG).then_some("--verbose"));
        // In a group of its own, a node does not get the terminal's Ctrl-C, and serves until the run has drained.
        // The death of this process closes its stdin.
        command.stdin(Stdio::piped()).process_group(0);
        Ok(command)
    }

    fn remedy(&self) -> Option<&'static str> {
        self.site.spec.bin.as_ref().map(|_| "Check that --broker-bin is a build of chronik-bench.")
    }

    /// As a `Failure` is printed: the cause, and the remedy indented below it.
    fn last_error(&self, log_tail: &str) -> Option<Death> {
        let tail = format!("\n{log_tail}");
        let mut lines = tail.rsplit_once("\nerror: ")?.1.lines();
        let cause = lines.next()?.to_owned();
        let remedy = lines.map_while(|line| line.strip_prefix("  ")).collect::<Vec<_>>().join("\n");
        let is_port_taken = cause.contains(PORT_TAKEN);
        Some(Death { cause, remedy: Some(remedy).filter(|remedy| !remedy.is_empty()), is_port_taken })
    }

    fn readiness(&self) -> BoxFuture<'_, Readiness> {
        Box::pin(async {
            let read = async |node: &NodeLayout| {
                timeout(Duration::from_secs(1), scrape(&node.metrics_address())).await.ok().flatten()
            };
            let all = join_all(self.site.founders().iter().map(read)).await;
            let all_have =
                |name, value| all.iter().all(|node| node.as_ref().and_then(|m: &Metrics| m.get(name)) == Some(value));
            if !all_have(names::SERVING, 1.0) || !all_have(names::ACTIVE_BROKERS, self.site.spec.brokers.into()) {
                Readiness::Starting
            } else if all_have(names::UNDER_REPLICATED, 0.0) {
                Readiness::InSync
            } else {
                Readiness::Serving
            }
        })
    }

    fn metrics_address(&self, node: &NodeLayout) -> Option<String> {
        Some(node.metrics_address())
    }

    fn further_listeners(&self, id: i32) -> Vec<(String, String)> {
        self.further.get(&id).cloned().unwrap_or_default()
    }

    fn status(&self, id: i32, _: Vec<Node>) -> BoxFuture<'_, Option<NodeStatus>> {
        Box::pin(async move { Some(status_from(&scrape(&self.site.node(id)?.metrics_address()).await?)) })
    }

    fn purge(&self, _: i32) -> BoxFuture<'_, ()> {
        let timeout_ms = self.site.spec.number("metadata.log.purge.timeout.ms").unwrap_or(DEFAULT_PURGE_TIMEOUT_MS);
        Box::pin(sleep(Duration::from_millis(timeout_ms).saturating_add(PURGE_MARGIN)))
    }
}
