//! `chronik-bench [FLAGS]`: one run.

use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use chronik_results::LocalCluster;
use clap::Args;

use super::{local, values, workload};
use crate::cluster::Spec;
use crate::failure::{Failure, Outcome};
use crate::load::RunId;
use crate::run::{Delivery, Destination, Live, Plan};
use crate::{console, interrupt};

const DEFAULT_SERVER: &str = "localhost:9092";
const DEFAULT_TOPIC: &str = "chronik-bench";
const SERVERS_VARIABLE: &str = "KAFKA_BOOTSTRAP_SERVERS";
const TOPIC_VARIABLE: &str = "KAFKA_TOPIC";

#[derive(Args)]
#[group(id = "run")]
pub(super) struct Flags {
    /// The cluster, as host:port,… [env: KAFKA_BOOTSTRAP_SERVERS] [default: localhost:9092 if something listens there, else a local cluster]
    #[arg(short, long, value_name = "SERVERS", value_parser = values::servers, help_heading = "Target")]
    bootstrap_servers: Option<String>,
    /// The topic [env: KAFKA_TOPIC] [default: chronik-bench]
    #[arg(short, long, help_heading = "Target")]
    topic: Option<String>,
    #[command(flatten)]
    workload: workload::Flags,
    #[command(flatten)]
    local: local::Flags,

    /// Names the result, such as a version
    #[arg(long, help_heading = "Output")]
    label: Option<String>,
    /// Where the result goes; - is stdout [default: a new file under results/runs/]
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    json_output: Option<PathBuf>,
    /// The result as one CSV row; - is stdout
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    csv_output: Option<PathBuf>,
    /// Time between progress lines when stderr is not a terminal; 0 is none
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = values::duration, help_heading = "Output")]
    report_interval_secs: Duration,
    /// Serve live metrics on this port of loopback, or at host:port
    #[arg(long, value_name = "PORT", value_parser = values::listen_address, help_heading = "Output")]
    prometheus_port: Option<SocketAddr>,
    /// Print the resolved workload as JSON, and connect to nothing
    #[arg(long, help_heading = "Output")]
    dry_run: bool,
}

fn from_environment(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

fn is_listening(server: &str) -> bool {
    let mut addresses = server.to_socket_addrs().into_iter().flatten();
    addresses.any(|address| TcpStream::connect_timeout(&address, Duration::from_secs(1)).is_ok())
}

impl Flags {
    /// The external cluster, if there is one, and where the choice came from.
    fn servers(&self) -> Outcome<(Option<String>, &'static str)> {
        match (&self.bootstrap_servers, self.local != local::Flags::default(), from_environment(SERVERS_VARIABLE)) {
            (Some(_), true, _) => Err(Failure::bad_input(
                "--bootstrap-servers names a running cluster, and --nodes, --controllers, --broker-config, --broker-bin and --data-dir start one",
                "Give one or the other.",
            )),
            (Some(servers), false, _) => Ok((Some(servers.clone()), "from --bootstrap-servers")),
            (None, true, _) => Ok((None, "from the local-cluster flags")),
            (None, false, Some(text)) => match values::servers(&text) {
                Ok(servers) => Ok((Some(servers), "from KAFKA_BOOTSTRAP_SERVERS")),
                Err(why) => Err(Failure::bad_input(
                    format!("{SERVERS_VARIABLE} is not a list of brokers"),
                    format!("Unset it, or {why}."),
                )),
            },
            _ if !self.dry_run && is_listening(DEFAULT_SERVER) => {
                Ok((Some(DEFAULT_SERVER.to_owned()), "the default, as something listens there"))
            }
            _ => Ok((None, "the default, as nothing listens on localhost:9092")),
        }
    }

    fn topic(&self) -> Outcome<(String, &'static str)> {
        let (topic, origin) = match (self.topic.clone(), from_environment(TOPIC_VARIABLE)) {
            (Some(topic), _) => (topic, "from --topic"),
            (None, Some(topic)) => (topic, "from KAFKA_TOPIC"),
            (None, None) => (DEFAULT_TOPIC.to_owned(), "the default"),
        };
        match chronik_broker::check_topic_name(&topic) {
            Ok(()) => Ok((topic, origin)),
            Err(rule) => Err(Failure::bad_input(
                format!("{topic:?} ({origin}) cannot be a topic: {rule}"),
                "Give another --topic.",
            )),
        }
    }

    fn describe(&self, spec: &Spec) -> LocalCluster {
        let mut described = LocalCluster::default();
        (described.nodes, described.controllers) = (spec.brokers, spec.controllers);
        described.broker_config = self.local.broker_config.iter().cloned().collect();
        described.broker_bin = spec.bin.as_ref().map(|bin| bin.display().to_string());
        described
    }
}

pub(super) fn run(flags: Flags) -> Outcome {
    let ((servers, servers_origin), (topic, topic_origin)) = (flags.servers()?, flags.topic()?);
    let (workload, destination, name) = match servers {
        Some(servers) => (flags.workload.resolve(topic, None)?, Destination::External(servers.clone()), servers),
        None => {
            let mut spec = flags.local.spec()?;
            let (described, name) =
                (flags.describe(&spec), format!("a local cluster of {}", spec.brokers + spec.controllers));
            let workload = flags.workload.resolve(topic, Some((&mut spec, described)))?;
            (workload, Destination::Local { spec, data_dir: flags.local.data_dir.clone() }, name)
        }
    };
    if flags.dry_run {
        let _ = console::print(&(serde_json::to_string_pretty(&workload).expect("every key is a string") + "\n"));
        return Ok(());
    }
    let run = RunId::random();
    let heading = format!("Measuring {name} ({servers_origin}), topic {} ({topic_origin})", workload.topic);
    let mut delivery = Delivery::check(flags.json_output.as_deref(), flags.csv_output.as_deref(), run)?;
    let live = flags.prometheus_port.map(Live::serve).transpose()?;
    interrupt::listen()?;
    end_on_panic();
    delivery.announce(heading);
    if let Some(live) = &live {
        console::say(format_args!("Live metrics at http://{}/metrics", live.address));
    }
    let report_interval_s = flags.report_interval_secs.as_secs_f64().ceil() as u64;
    crate::run::run(&Plan { run, workload, destination, label: flags.label, report_interval_s, delivery, live })
}

/// The threads of a run wait for each other, so one that panics must not leave the rest hanging.
fn end_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        signal_hook::low_level::exit(101);
    }));
}
