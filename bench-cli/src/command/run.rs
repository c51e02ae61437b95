//! `chronik-bench [FLAGS]`: one run, or repeats of it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use chronik_dashboards::{report_page, summary_text};
use chronik_results::{Record, to_csv};
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{capacity, local, workload};
use crate::failure::{Failure, Outcome};
use crate::load::RunId;
use crate::output::Output;
use crate::run::{Delivery, Live, Plan, Series, Sitting, default_place, run_by_turns, with_group};
use crate::{console, interrupt, values};

#[derive(Args, Clone)]
#[group(id = "run")]
pub(super) struct Flags {
    /// The cluster, as host:port,… [env: KAFKA_BOOTSTRAP_SERVERS] [default: localhost:9092 if something listens there, else a local cluster]
    #[arg(short, long, value_name = "SERVERS", value_parser = values::servers, help_heading = "Target")]
    pub(super) bootstrap_servers: Option<String>,
    /// The topic [env: KAFKA_TOPIC] [default: chronik-bench]
    #[arg(short, long, help_heading = "Target")]
    pub(super) topic: Option<String>,
    /// Client settings: Java or librdkafka properties, or an OpenMessaging driver file
    #[arg(long, value_name = "FILE", alias = "command-config", help_heading = "Target")]
    pub(super) client_config: Option<PathBuf>,
    /// A client setting, over the file's; repeatable
    #[arg(short = 'X', long, value_name = "KEY=VALUE", help_heading = "Target")]
    pub(super) client_property: Vec<String>,
    /// Prometheus text with another cluster's count of elections; repeatable
    #[arg(long, value_name = "URL", help_heading = "Target")]
    pub(super) metrics_url: Vec<String>,
    /// Time between readings of a --metrics-url [default: 1s, and longer where a reading is slow]
    #[arg(long, value_name = "TIME", value_parser = values::duration, requires = "metrics_url", help_heading = "Target")]
    pub(super) metrics_interval: Option<Duration>,
    /// An OpenMessaging workload file; flags override it
    #[arg(long, value_name = "FILE", help_heading = "Load")]
    pub(super) workload: Option<PathBuf>,
    #[command(flatten)]
    pub(super) load: workload::Flags,
    /// This process carries share I, from 0, of N. Rate, count and concurrency are those of all together
    #[arg(long, value_name = "I/N", value_parser = values::shard, help_heading = "Many machines")]
    pub(super) shard: Option<(u32, u32)>,
    /// Begin the warm-up at this RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = values::moment, help_heading = "Many machines")]
    pub(super) start_at: Option<jiff::Timestamp>,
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
    #[arg(long, value_name = "N", value_parser = values::bounded::<u64, 1, 1000>, help_heading = "Output")]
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

impl Flags {
    pub(super) fn has_outputs(&self) -> bool {
        self.json_output.is_some()
            || self.csv_output.is_some()
            || self.html_output.is_some()
            || self.prometheus_port.is_some()
    }

    /// For one result: checks where it goes, and announces the run.
    pub(super) fn open(&self, run: RunId, heading: &str) -> Outcome<(Delivery, Sitting)> {
        let [json, csv, html] = [&self.json_output, &self.csv_output, &self.html_output].map(Option::as_deref);
        let (mut delivery, sitting) = (Delivery::check(json, csv, html, run)?, self.sit()?);
        delivery.announce(heading.to_owned());
        show_live(&sitting);
        Ok((delivery, sitting))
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

pub(super) fn print_workload(plan: &Plan) -> Outcome {
    Output::Stdout.deliver(&(serde_json::to_string_pretty(&plan.workload).expect("every key is a string") + "\n"))
}

pub(super) fn run(flags: Flags) -> Outcome {
    let prepared = flags.prepare()?;
    if prepared.finds_rate() {
        console::say("The workload's producerRate is 0, so the run searches for the highest rate first");
        return capacity::search(&flags, prepared, &capacity::Objective::default());
    }
    let (plan, heading) = prepared.plan()?;
    carry_out(&flags, plan, &heading)
}

pub(super) fn carry_out(flags: &Flags, plan: Plan, heading: &str) -> Outcome {
    if flags.append && flags.repeat.is_none() {
        return Err(Failure::bad_input("--append adds to a folder of repeats, and this is one run", "Add --repeat 1."));
    }
    if flags.dry_run {
        return print_workload(&plan);
    }
    if let Some(count) = flags.repeat {
        return repeat(flags, plan, heading, count);
    }
    let run = RunId::random();
    let (delivery, sitting) = flags.open(run, &with_group(heading, &plan.workload, Some(run)))?;
    crate::run::run(&plan, run, &delivery, &sitting)
}

fn repeat(flags: &Flags, plan: Plan, heading: &str, count: u64) -> Outcome {
    let (folder, page, csv) = flags.series_outputs()?;
    let series = [Series { plan, name: "Run", folder }];
    series[0].prepare(flags.append)?;
    let sitting = flags.sit()?;
    console::say(with_group(heading, &series[0].plan.workload, None));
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
