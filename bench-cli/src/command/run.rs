//! `chronik-bench [FLAGS]`: one run, or repeats of it.

use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use chronik_dashboards::{report_page, summary_text};
use chronik_results::{LocalCluster, Record, to_csv};
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{local, workload};
use crate::cluster::Spec;
use crate::failure::{Failure, Outcome};
use crate::load::RunId;
use crate::output::Output;
use crate::run::{Delivery, Destination, Live, Plan, Series, Sitting, default_place, run_by_turns};
use crate::{console, interrupt, values};

pub(super) const DEFAULT_SERVER: &str = "localhost:9092";
const DEFAULT_TOPIC: &str = "chronik-bench";
const SERVERS_VARIABLE: &str = "KAFKA_BOOTSTRAP_SERVERS";
const TOPIC_VARIABLE: &str = "KAFKA_TOPIC";

#[derive(Args, Clone)]
#[group(id = "run")]
pub(super) struct Flags {
    /// The cluster, as host:port,… [env: KAFKA_BOOTSTRAP_SERVERS] [default: localhost:9092 if something listens there, else a local cluster]
    #[arg(short, long, value_name = "SERVERS", value_parser = values::servers, help_heading = "Target")]
    pub(super) bootstrap_servers: Option<String>,
    /// The topic [env: KAFKA_TOPIC] [default: chronik-bench]
    #[arg(short, long, help_heading = "Target")]
    topic: Option<String>,
    #[command(flatten)]
    pub(super) workload: workload::Flags,
    #[command(flatten)]
    pub(super) local: local::Flags,

    /// Names the result, such as a version
    #[arg(long, help_heading = "Output")]
    pub(super) label: Option<String>,
    /// Where the result goes; - is stdout [default: a new file under results/runs/]
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    json_output: Option<PathBuf>,
    /// The result as one CSV row; - is stdout
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    csv_output: Option<PathBuf>,
    /// The result as a page with charts [default: beside a result under results/runs/]
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    html_output: Option<PathBuf>,
    /// This many runs, each on a fresh local cluster; --json-output is then a folder. For ab: pairs [default: 6]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1000), help_heading = "Output")]
    pub(super) repeat: Option<u64>,
    /// Add to a folder that already holds results
    #[arg(long, help_heading = "Output")]
    pub(super) append: bool,
    /// Time between progress lines when stderr is not a terminal; 0 is none
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = values::duration, help_heading = "Output")]
    report_interval_secs: Duration,
    /// Serve live metrics on this port of loopback, or at host:port
    #[arg(long, value_name = "PORT", value_parser = values::listen_address, help_heading = "Output")]
    prometheus_port: Option<SocketAddr>,
    /// Print the resolved workload as JSON, and connect to nothing
    #[arg(long, help_heading = "Output")]
    pub(super) dry_run: bool,
}

fn from_environment(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

pub(super) fn servers_from_environment() -> Outcome<Option<String>> {
    from_environment(SERVERS_VARIABLE).map(|text| values::servers(&text)).transpose().map_err(|why| {
        Failure::bad_input(format!("{SERVERS_VARIABLE} is not a list of brokers"), format!("Unset it, or {why}."))
    })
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
            (None, false, Some(_)) => Ok((servers_from_environment()?, "from KAFKA_BOOTSTRAP_SERVERS")),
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

    /// What to run, and a line that says where its target and its topic came from.
    pub(super) fn plan(&self) -> Outcome<(Plan, String)> {
        let ((servers, servers_origin), (topic, topic_origin)) = (self.servers()?, self.topic()?);
        let (workload, destination) = match servers {
            Some(servers) => (self.workload.resolve(topic, None)?, Destination::External(servers)),
            None => {
                let mut spec = self.local.spec()?;
                let described = self.describe(&spec);
                let workload = self.workload.resolve(topic, Some((&mut spec, described)))?;
                (workload, Destination::Local { spec, data_dir: self.local.data_dir.clone() })
            }
        };
        let heading =
            format!("Measuring {} ({servers_origin}), topic {} ({topic_origin})", destination.name(), workload.topic);
        Ok((Plan { workload, destination, label: self.label.clone(), script: None }, heading))
    }

    /// The last step before load: from here on, a signal ends a run in good order.
    pub(super) fn sit(&self) -> Outcome<Sitting> {
        let live = self.prometheus_port.map(Live::serve).transpose()?;
        interrupt::listen()?;
        end_on_panic();
        // Each client has connections and pipes for each broker.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        Ok(Sitting { live, report_interval_s: self.report_interval_secs.as_secs_f64().ceil() as u64 })
    }

    /// For several runs: the folder of their results, their page, and their CSV.
    pub(super) fn series_outputs(&self) -> Outcome<(PathBuf, Option<Output>, Option<Output>)> {
        let folder = self.json_output.clone().unwrap_or_else(|| default_place(RunId::random()));
        let outputs = [("--html-output", self.html_output.as_deref()), ("--csv-output", self.csv_output.as_deref())];
        if folder == Path::new("-") || outputs.iter().any(|(_, path)| *path == Some(Path::new("-"))) {
            return Err(Failure::bad_input(
                "with several runs, stdout has their summary, so no output can be `-`",
                "Give --json-output a folder, and --html-output or --csv-output a file.",
            ));
        }
        // The page and the CSV may be meant to lie in the folder.
        if outputs.iter().any(|(_, path)| path.is_some_and(|path| path.starts_with(&folder))) {
            let _ = std::fs::create_dir_all(&folder);
        }
        let [page, csv] = Output::check_all(outputs)?;
        let beside = self.json_output.is_none().then(|| Output::File(folder.join("report.html")));
        Ok((folder, page.or(beside), csv))
    }
}

pub(super) fn show_live(sitting: &Sitting) {
    sitting.live.iter().for_each(|live| console::say(format_args!("Live metrics at http://{}/metrics", live.address)));
}

pub(super) fn write_csv(place: Option<&Output>, records: &[Record]) {
    if let Some(place) = place {
        let results: Vec<_> = records.iter().filter_map(|record| record.whole.as_deref().cloned()).collect();
        place.write_or_warn(&to_csv(&results));
    }
}

pub(super) fn run(flags: Flags) -> Outcome {
    let (plan, heading) = flags.plan()?;
    carry_out(&flags, plan, &heading)
}

pub(super) fn carry_out(flags: &Flags, plan: Plan, heading: &str) -> Outcome {
    if flags.append && flags.repeat.is_none() {
        return Err(Failure::bad_input("--append adds to a folder of repeats, and this is one run", "Add --repeat 1."));
    }
    if flags.dry_run {
        let text = serde_json::to_string_pretty(&plan.workload).expect("every key is a string");
        return Output::Stdout.deliver(&(text + "\n"));
    }
    if let Some(count) = flags.repeat {
        return repeat(flags, plan, heading, count);
    }
    let (run, [json, csv, html]) =
        (RunId::random(), [&flags.json_output, &flags.csv_output, &flags.html_output].map(Option::as_deref));
    let (mut delivery, sitting) = (Delivery::check(json, csv, html, run)?, flags.sit()?);
    delivery.announce(heading.to_owned());
    show_live(&sitting);
    crate::run::run(&plan, run, &delivery, &sitting)
}

fn repeat(flags: &Flags, plan: Plan, heading: &str, count: u64) -> Outcome {
    let (folder, page, csv) = flags.series_outputs()?;
    let series = [Series { plan, name: "Run", folder }];
    series[0].prepare(flags.append)?;
    let sitting = flags.sit()?;
    console::say(heading);
    show_live(&sitting);
    let ran = run_by_turns(&series, count, &sitting);
    let records = series[0].records()?;
    if !records.is_empty() {
        write_csv(csv.as_ref(), &records);
        if let Some(page) = page {
            page.write_or_warn(&report_page(&records, &[]));
        }
        console::say(format_args!("Results saved in {}", series[0].folder.display()));
        let _ = console::print(&summary_text(&records));
    }
    ran
}

/// The threads of a run wait for each other, so one that panics must not leave the rest hanging.
fn end_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        signal_hook::low_level::exit(101);
    }));
}
