//! Apache Kafka as the nodes of a local cluster.

mod distribution;
mod java;
mod listeners;
mod log;
mod process_group;
mod settings;
mod storage;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use chronik_client::{Client, Connector};
use chronik_results::{HIDDEN, Warning, WarningCode, holds_secret};
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

pub(crate) use distribution::Source;
use distribution::{Distribution, release_of};
use listeners::Listeners;
use log::NodeLog;
use process_group::ProcessGroup;
use settings::CONTROLLER;
pub(super) use settings::check_settings;

use super::local::{Death, Launcher, NodeLayout, Readiness, Relays, Site, loopback};
use super::quorum_status::QuorumStatus;
use super::{Kind, LOG_FILE, Node, NodeStatus, Snapshots};
use crate::console;
use crate::failure::{Failure, Outcome};
use crate::quorum::Listener;

const READ_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_PERIOD: Duration = Duration::from_millis(200);
/// In a setting or a JVM option, these stand for each node's own.
const ID: &str = "{id}";
const METRICS_PORT: &str = "{metrics_port}";
/// Kafka's authorizer reads them, and the broker itself does not know them.
const OF_AUTHORIZER: [&str; 2] = ["super.users", "allow.everyone.if.no.acl.found"];

/// What a spec says of Kafka.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Options {
    pub(crate) source: Source,
    pub(crate) jvm: Vec<String>,
    /// The longest that a new cluster is warmed.
    pub(crate) warmup: Duration,
}

/// Java, and Kafka's jars.
pub(super) struct Installation(PathBuf, Distribution);

impl Options {
    pub(super) fn install(&self) -> Outcome<Installation> {
        Ok(Installation(java::find()?, self.source.install()?))
    }
}

pub(super) struct Kafka {
    site: Site,
    java: PathBuf,
    jvm_options: Vec<String>,
    distribution: Distribution,
    listeners: Listeners,
    quorum: QuorumStatus,
    /// Of each node that has been started.
    logs: Mutex<BTreeMap<i32, NodeLog>>,
    group: ProcessGroup,
}

fn for_node(text: &str, node: &NodeLayout) -> String {
    text.replace(ID, &node.id.to_string()).replace(METRICS_PORT, &node.metrics_port.to_string())
}

fn joined(option: &str, path: PathBuf) -> OsString {
    [option.into(), path.into_os_string()].into_iter().collect()
}

impl Kafka {
    /// Gets every node ready to start, the spares too.
    pub(super) fn format(site: Site, options: &Options, cluster_id: &str) -> Outcome<Self> {
        let Installation(java, distribution) = options.install()?;
        if site.folder.as_os_str().as_encoded_bytes().contains(&b',') {
            let cause = format!("Kafka would read the comma in {} as a list of folders", site.folder.display());
            return Err(Failure::bad_input(cause, "Choose another --data-dir."));
        }
        let kafka = Self {
            listeners: Listeners::new(&site)?,
            site,
            java,
            jvm_options: java::node_options(&options.jvm),
            distribution,
            quorum: QuorumStatus::new(Client::new(Connector::default(), "")),
            logs: Mutex::default(),
            group: ProcessGroup::new()?,
        };
        kafka.format_storage(cluster_id)?;
        console::say(format_args!("Starting Apache Kafka {}", kafka.distribution.version));
        Ok(kafka)
    }

    fn class_path(&self) -> PathBuf {
        self.distribution.jars.join("*")
    }

    fn write_properties(&self, node: &NodeLayout) -> Outcome<PathBuf> {
        let mut settings = settings::shared(&self.site.spec);
        settings.values_mut().for_each(|value| *value = for_node(value, node));
        if let Some(security) = &self.site.spec.security {
            for (name, value) in
                security.node_settings(&self.site.folder, Kind::Kafka, settings::tls_between_brokers(&self.site.spec))
            {
                settings.entry(name).or_insert(value);
            }
        }
        settings.extend(self.listeners.settings(&self.site, node));
        let own = [
            ("node.id", node.id.to_string()),
            ("process.roles", node.roles()),
            ("log.dirs", self.site.data_folder(node)?),
        ];
        settings.extend(own.map(|(name, value)| (name.to_owned(), value)));
        let mut text = Vec::new();
        java_properties::write(&mut text, &settings.into_iter().collect()).expect("memory takes any write");
        self.site.write_properties(node, &text)
    }

    /// Without the secrets that Kafka or the JVM may have quoted.
    fn error_in(&self, output: &str) -> Option<String> {
        let settings = self.site.spec.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let given = settings.chain(self.jvm_options.iter().filter_map(|option| option.split_once('=')));
        let secrets = given.filter(|(name, value)| !value.is_empty() && holds_secret(name, value));
        Some(secrets.fold(log::last_error(output)?, |error, (_, secret)| error.replace(secret, HIDDEN)))
    }
}

impl Launcher for Kafka {
    fn site(&self) -> &Site {
        &self.site
    }

    fn relays(&self) -> Option<&Relays> {
        self.listeners.relays.as_ref()
    }

    fn software(&self) -> (&'static str, Option<String>) {
        ("apache-kafka", Some(self.distribution.version.clone()))
    }

    fn command(&self, node: &NodeLayout) -> Outcome<Command> {
        let (properties, folder) = (self.write_properties(node)?, self.site.node_folder(node));
        let (option, logging) = match release_of(&self.distribution.version) {
            Some((3, _)) => ("-Dlog4j.configuration=file:", log::LOG4J),
            _ => ("-Dlog4j2.configurationFile=", log::LOG4J2),
        };
        let (logging_file, temporary) = (folder.join("logging.properties"), folder.join("tmp"));
        // A killed JVM leaves the codecs' native libraries behind.
        let _ = std::fs::remove_dir_all(&temporary);
        let written = std::fs::write(&logging_file, logging).and_then(|()| std::fs::create_dir_all(&temporary));
        written.map_err(|error| self.site.unwritable(error))?;
        self.logs.lock().entry(node.id).or_insert_with(|| NodeLog::new(folder.join(LOG_FILE))).begin_process();

        let mut command = self.group.command(&self.java);
        command.arg(joined(option, logging_file)).args(log::SIMPLE_LOGGER).arg(joined("-Djava.io.tmpdir=", temporary));
        command.arg("-cp").arg(self.class_path()).args(self.jvm_options.iter().map(|option| for_node(option, node)));
        command.arg("kafka.Kafka").arg(properties);
        Ok(command)
    }

    fn remedy(&self) -> Option<&'static str> {
        Some("Check each --broker-config and --kafka-jvm.")
    }

    fn last_error(&self, log_tail: &str) -> Option<Death> {
        let cause = self.error_in(log_tail)?;
        let is_port_taken = cause.contains("BindException");
        let remedy = is_port_taken.then(|| "Stop what uses that port, or give another one.".to_owned());
        Some(Death { cause, remedy, is_port_taken })
    }

    fn readiness(&self) -> BoxFuture<'_, Readiness> {
        Box::pin(async {
            // A JVM that starts has little time to spare.
            sleep(POLL_PERIOD).await;
            let client = &Client::new(self.site.connector.clone(), "");
            let ask = async |node: &NodeLayout| match node.kafka_address() {
                Some(address) => client.replicas_from(&address, None).await.ok().map(Some),
                None => Connector::default().connect(&loopback(node.internal_port)).await.ok().map(|_| None),
            };
            let answers = timeout(READ_TIMEOUT, join_all(self.site.founders().iter().map(ask))).await;
            let Some(answers) = answers.ok().and_then(|all| all.into_iter().collect::<Option<Vec<_>>>()) else {
                return Readiness::Starting;
            };
            let mut partitions = answers.iter().flatten().flat_map(|view| view.partitions.values());
            if answers.iter().flatten().any(|view| view.brokers.len() < self.site.spec.brokers.into()) {
                Readiness::Starting
            } else if partitions.all(|partition| partition.in_sync.len() == partition.replicas.len()) {
                Readiness::InSync
            } else {
                Readiness::Serving
            }
        })
    }

    fn metrics_address(&self, node: &NodeLayout) -> Option<String> {
        self.jvm_options.iter().any(|option| option.contains(METRICS_PORT)).then(|| node.metrics_address())
    }

    /// The controllers are asked themselves, since a broker may take long to find a new leader. Only the leader is
    /// asked for as long as it answers.
    fn status(&self, id: i32, nodes: Vec<Node>) -> BoxFuture<'_, Option<NodeStatus>> {
        let healthy =
            nodes.iter().filter(|node| node.condition.is_healthy()).filter_map(|node| self.site.node(node.id));
        let mut controllers: Vec<_> = healthy.filter(|node| node.is_voter).collect();
        if let Some(leader) = self.quorum.leader().and_then(|id| controllers.iter().find(|node| node.id == id)) {
            controllers = vec![leader];
        }
        let controllers: Vec<_> = controllers.iter().map(|node| loopback(node.internal_port)).collect();
        Box::pin(async move {
            let status = self.quorum.of(id, &controllers).await?;
            let snapshots_installed = self.logs.lock().get_mut(&id).and_then(NodeLog::installed_by_process);
            Some(NodeStatus { snapshots_installed, ..status })
        })
    }

    /// Kafka looks at its metadata log once a minute, and removes older snapshots with the entries.
    fn purge(&self, leader: i32) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let Some(folder) = self.site.node(leader).map(|node| self.site.node_folder(node)) else { return };
            sleep(POLL_PERIOD).await;
            let newest = storage::snapshot_offsets(&folder).into_iter().max();
            while storage::snapshot_offsets(&folder).into_iter().min() < newest {
                sleep(POLL_PERIOD).await;
            }
        })
    }

    fn snapshots(&self) -> Vec<(i32, Snapshots)> {
        self.logs.lock().iter_mut().filter_map(|(id, log)| Some((*id, log.snapshots()?))).collect()
    }

    fn controller_listener(&self, id: i32) -> Option<Listener> {
        let node = self.site.node(id).filter(|node| node.is_voter)?;
        Some((CONTROLLER.to_owned(), "127.0.0.1".to_owned(), self.listeners.controller_port(node)))
    }

    fn further_listeners(&self, id: i32) -> Vec<(String, String)> {
        self.listeners.further(&self.site, id)
    }

    fn ignored_settings(&self) -> BoxFuture<'_, Vec<Warning>> {
        Box::pin(async {
            let (client, first) = (Client::new(self.site.connector.clone(), ""), &self.site.nodes[0]);
            let address = first.kafka_address().unwrap_or_default();
            let Ok(Ok(known)) = timeout(5 * READ_TIMEOUT, client.known_settings(&address, first.id)).await else {
                return Vec::new();
            };
            // A listener's own settings go to its login modules too, whatever their names.
            let is_read = |name: &str| {
                known.contains(name) || OF_AUTHORIZER.contains(&name) || name.starts_with("listener.name.")
            };
            let warning = |name| {
                let version = &self.distribution.version;
                let message = format!(
                    "Apache Kafka {version} does not list a setting `{name}`, so it has no effect unless it is internal or a plug-in's. Check its spelling."
                );
                Warning::of(WarningCode::SettingIgnored, message)
            };
            settings::given(&self.site.spec).into_keys().filter(|name| !is_read(name)).map(warning).collect()
        })
    }
}
