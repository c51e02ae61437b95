//! The flags that describe a local cluster, for a run and for `cluster`.

use std::path::PathBuf;
use std::time::Duration;

use chronik_results::LocalCluster;
use clap::Args;

use crate::cluster::security::{Protocol, Security};
use crate::cluster::{Spec, kafka};
use crate::failure::{Failure, Outcome};
use crate::values;

const DEFAULT_NODES: u16 = 3;
const DEFAULT_PARTITIONS: u32 = 3;
const DEFAULT_REPLICATION: u16 = 3;
const DEFAULT_KAFKA_WARMUP: Duration = Duration::from_secs(60);

#[derive(Args, Clone, Default, PartialEq)]
#[group(id = "local")]
#[command(next_help_heading = "Local cluster")]
pub(crate) struct LocalFlags {
    /// Nodes that are broker and controller [default: 3]
    #[arg(long, value_name = "N", value_parser = values::bounded::<u16, 1, 64>)]
    pub(crate) nodes: Option<u16>,
    /// Separate controllers, beside --nodes brokers
    #[arg(long, value_name = "N", value_parser = values::bounded::<u16, 0, 9>)]
    pub(crate) controllers: Option<u16>,
    /// tls, sasl or sasl-tls: makes certificates and a login. `cluster` writes them to client.properties
    #[arg(long, value_name = "KIND", value_parser = |text: &str| values::choice(text, &Protocol::ALL))]
    pub(crate) security: Option<Protocol>,
    /// A broker setting; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::setting)]
    pub(crate) broker_config: Vec<(String, String)>,
    /// Another build of chronik-bench to run as the broker
    #[arg(long, value_name = "PATH")]
    pub(crate) broker_bin: Option<PathBuf>,
    /// The nodes are Apache Kafka: a version such as 4.4.0, fetched once, or a folder with its jars. Needs Java 17
    #[arg(long, value_name = "VERSION|DIR")]
    pub(crate) kafka: Option<PathBuf>,
    /// An option for each Kafka node's JVM, such as -Xmx2G; repeatable
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true, value_parser = jvm_option)]
    pub(crate) kafka_jvm: Vec<String>,
    /// The longest that a new Kafka cluster is loaded to warm its JVMs; 0 is not at all [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub(crate) kafka_warmup: Option<Duration>,
    /// Where the nodes' data goes. `cluster` keeps it; a run makes and removes a folder of its own there
    #[arg(long, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
}

/// Java would take any other word for the class to run.
fn jvm_option(text: &str) -> Result<String, String> {
    if text.starts_with(['-', '@']) {
        Ok(text.to_owned())
    } else {
        Err("give one option of `java`, such as -Xmx2G".to_owned())
    }
}

impl LocalFlags {
    fn kafka(&self) -> Outcome<Option<kafka::Options>> {
        let Some(source) = &self.kafka else {
            if self.kafka_jvm.is_empty() && self.kafka_warmup.is_none() {
                return Ok(None);
            }
            let cause = "--kafka-jvm and --kafka-warmup are for Apache Kafka, and the nodes are our own broker";
            return Err(Failure::bad_input(cause, "Add --kafka with a version, such as --kafka 4.4.0."));
        };
        if self.broker_bin.is_some() {
            return Err(Failure::bad_input(
                "--kafka and --broker-bin both name the nodes' software",
                "Give one of them.",
            ));
        }
        let warmup = self.kafka_warmup.unwrap_or(DEFAULT_KAFKA_WARMUP);
        Ok(Some(kafka::Options { source: kafka::Source::of(source)?, jvm: self.kafka_jvm.clone(), warmup }))
    }

    /// For the result, and so without secrets.
    pub(crate) fn describe(&self, spec: &Spec) -> LocalCluster {
        let mut described = LocalCluster::default();
        (described.nodes, described.controllers) = (spec.brokers, spec.controllers);
        described.broker_config = self.broker_config.iter().cloned().collect();
        described.broker_bin = spec.bin.as_ref().map(|bin| bin.display().to_string());
        described.kafka = spec.kafka.as_ref().map(|kafka| kafka.source.to_string());
        described.kafka_jvm.clone_from(&self.kafka_jvm);
        described.security = self.security.map(|protocol| protocol.flag().to_owned());
        described.hide_secrets();
        described
    }

    pub(crate) fn spec(&self) -> Outcome<Spec> {
        let (brokers, controllers) = (self.nodes.unwrap_or(DEFAULT_NODES), self.controllers.unwrap_or(0));
        let runnable = |path: &PathBuf| {
            let check = || {
                rustix::fs::access(path, rustix::fs::Access::EXEC_OK)?;
                if path.is_file() { std::path::absolute(path) } else { Err(std::io::Error::other("it is not a file")) }
            };
            check().map_err(|error| {
                Failure::bad_input(
                    format!("cannot run {} as the broker: {error}", path.display()),
                    "Give the path of a `chronik-bench` binary.",
                )
            })
        };
        let bin = self.broker_bin.as_ref().map(runnable).transpose()?;
        let mut spec = Spec {
            brokers,
            controllers,
            settings: self.broker_config.clone(),
            bin,
            kafka: self.kafka()?,
            security: self.security.map(Security::new).transpose()?,
            ..Spec::default()
        };
        spec.default_to("num.partitions", DEFAULT_PARTITIONS);
        spec.default_to("default.replication.factor", brokers.min(DEFAULT_REPLICATION));
        spec.default_to("offsets.topic.replication.factor", brokers.min(DEFAULT_REPLICATION));
        spec.check()?;
        Ok(spec)
    }
}
