//! `chronik-bench [FLAGS]`: one run, or repeats of it.

use std::path::{Path, PathBuf};

use chronik_dashboards::{report_page, summary_text};
use chronik_results::{Record, to_csv};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::capacity;
use crate::config::RunFlags;
use crate::failure::{Failure, Outcome};
use crate::load::RunId;
use crate::output::Output;
use crate::run::{Benchmark, LiveMetrics, Outputs, Reporting, Series, default_path, run_by_turns, with_group};
use crate::{console, interrupt};

impl RunFlags {
    pub(super) fn has_outputs(&self) -> bool {
        self.json_output.is_some()
            || self.csv_output.is_some()
            || self.html_output.is_some()
            || self.prometheus_port.is_some()
    }

    /// For one result: checks where it goes, and announces the run.
    pub(super) fn open(&self, run: RunId, heading: &str) -> Outcome<(Outputs, Reporting)> {
        let [json, csv, html] = [&self.json_output, &self.csv_output, &self.html_output].map(Option::as_deref);
        let (mut outputs, reporting) = (Outputs::check(json, csv, html, run)?, self.begin_reporting()?);
        outputs.announce(heading.to_owned());
        show_live(&reporting);
        Ok((outputs, reporting))
    }

    /// The last step before load: from here on, a signal ends a run in good order.
    pub(super) fn begin_reporting(&self) -> Outcome<Reporting> {
        let live = self.prometheus_port.map(LiveMetrics::serve).transpose()?;
        interrupt::listen()?;
        end_on_panic();
        // Each client has connections and pipes for each broker.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        Ok(Reporting { live, report_interval_s: self.report_interval_secs.as_secs_f64().ceil() as u64 })
    }

    /// For several runs: the folder of their results, their page, and their CSV.
    pub(super) fn series_outputs(&self) -> Outcome<(PathBuf, Option<Output>, Option<Output>)> {
        let folder = self.json_output.clone().unwrap_or_else(|| default_path(RunId::random()));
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

pub(super) fn show_live(reporting: &Reporting) {
    reporting
        .live
        .iter()
        .for_each(|live| console::say(format_args!("Live metrics at http://{}/metrics", live.address)));
}

pub(super) fn write_csv(place: Option<&Output>, records: &[Record]) {
    if let Some(place) = place {
        let results: Vec<_> = records.iter().filter_map(|record| record.whole.as_deref().cloned()).collect();
        place.write_or_warn(&to_csv(&results));
    }
}

pub(super) fn print_workload(benchmark: &Benchmark) -> Outcome {
    let workload = benchmark.plan.to_workload();
    Output::Stdout.deliver(&(serde_json::to_string_pretty(&workload).expect("every key is a string") + "\n"))
}

pub(super) fn run(flags: RunFlags) -> Outcome {
    let prepared = flags.prepare()?;
    if prepared.finds_rate() {
        console::say("The workload's producerRate is 0, so the run searches for the highest rate first");
        return capacity::search(&flags, prepared, &capacity::Objective::default());
    }
    let (benchmark, heading) = prepared.benchmark()?;
    carry_out(&flags, benchmark, &heading)
}

pub(super) fn carry_out(flags: &RunFlags, benchmark: Benchmark, heading: &str) -> Outcome {
    if flags.append && flags.repeat.is_none() {
        return Err(Failure::bad_input("--append adds to a folder of repeats, and this is one run", "Add --repeat 1."));
    }
    if flags.dry_run {
        return print_workload(&benchmark);
    }
    if let Some(count) = flags.repeat {
        return repeat(flags, benchmark, heading, count);
    }
    let run = RunId::random();
    let (outputs, reporting) = flags.open(run, &with_group(heading, &benchmark.plan, Some(run)))?;
    crate::run::run(&benchmark, run, &outputs, &reporting)
}

fn repeat(flags: &RunFlags, benchmark: Benchmark, heading: &str, count: u64) -> Outcome {
    let (folder, page, csv) = flags.series_outputs()?;
    let series = [Series { benchmark, name: "Run", folder }];
    series[0].prepare(flags.append)?;
    let reporting = flags.begin_reporting()?;
    console::say(with_group(heading, &series[0].benchmark.plan, None));
    show_live(&reporting);
    let ran = run_by_turns(&series, count, &reporting);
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
