//! `chronik-bench sweep`: a run for each combination of listed values.

use std::path::{Path, PathBuf};

use chronik_dashboards::{sweep_page, sweep_text};
use chronik_results::compare::{defaults_changed_since, has_workload};
use chronik_results::{Loaded, Mode, Record, RunResult};
use clap::Args;

use super::run;
use crate::config::{LoadFlags, Prepared, RunFlags};
use crate::failure::{Exit, Failure, Outcome};
use crate::load::RunId;
use crate::output::Output;
use crate::run::{Benchmark, Destination, Outputs, Reporting, Standby, summary};
use crate::values::{Several, only};
use crate::{console, interrupt};

const MAX_RUNS: usize = 10_000;

#[derive(Args)]
#[group(id = "sweep")]
#[command(
    after_help = "-c, -s, --acks, --compression, -p and --rate-limit take lists, such as -c 1,16,256 -s 100,1KiB. \
    --json-output is a folder; the same command goes on where it stopped."
)]
pub(super) struct Flags {
    #[command(flatten)]
    run: RunFlags,
}

/// Each combination, with the name of its file.
type Combinations = Vec<(Vec<String>, Prepared)>;

fn vary<T: Copy + PartialEq>(
    all: Combinations,
    list: fn(&mut LoadFlags) -> &mut Option<Several<T>>,
    name: fn(T) -> String,
) -> Outcome<Combinations> {
    let mut varied = Vec::new();
    for (words, mut prepared) in all {
        let Some(Several(values)) = list(&mut prepared.load).take() else {
            varied.push((words, prepared));
            continue;
        };
        for (_, value) in values.iter().enumerate().filter(|(place, value)| !values[..*place].contains(value)) {
            let mut one = prepared.clone();
            *list(&mut one.load) = Some(only(*value));
            varied.push(([&words[..], &[name(*value)]].concat(), one));
        }
        if varied.len() > MAX_RUNS {
            return Err(Failure::bad_input("that is over the limit of 10,000 combinations", "Give shorter lists."));
        }
    }
    Ok(varied)
}

fn benchmarks(prepared: Prepared, repeats: u64) -> Outcome<Vec<(String, Benchmark)>> {
    let has_shapes = prepared.load.partitions.as_ref().is_some_and(|list| list.0.len() > 1);
    let all = vary(vec![(Vec::new(), prepared)], |load| &mut load.partitions, |count| format!("p{count}"))?;
    let all = vary(all, |load| &mut load.acks, |acks| format!("acks{}", acks.as_str()))?;
    let all = vary(all, |load| &mut load.compression, |codec| format!("{codec:?}").to_lowercase())?;
    let all = vary(all, |load| &mut load.message_size, |bytes| format!("s{bytes}"))?;
    let all = vary(all, |load| &mut load.concurrency, |count| format!("c{count}"))?;
    let mut all = vary(all, |load| &mut load.rate_limit, |rate| format!("rate{rate}"))?;
    // A topic keeps its partitions, so each count needs its own.
    for (words, one) in all.iter_mut().filter(|(_, one)| has_shapes && one.servers.0.is_some()) {
        (one.topic.0, one.load.create_topic) = (format!("{}-{}", one.topic.0, words[0]), true);
    }
    let rounds = (1..=repeats).flat_map(|round| all.iter().map(move |one| (round, one)));
    let benchmark = |(round, (words, one)): (u64, &(Vec<String>, Prepared))| {
        let name = [format!("run{round}")].into_iter().chain(words.iter().cloned()).collect::<Vec<_>>().join("-");
        Ok((name + ".json", one.benchmark()?.0))
    };
    rounds.map(benchmark).collect()
}

/// Whether a stored result is of this plan. A run fills in what it finds of the topic.
fn is_of(benchmark: &Benchmark, result: &RunResult) -> bool {
    let (planned, found) = (&benchmark.plan, &result.workload);
    let mut expected = planned.to_workload();
    expected.hide_secrets();
    (expected.partitions, expected.replication_factor) = (found.partitions, found.replication_factor);
    // A run goes without a group if it may not join its own.
    expected.assign |= found.assign && planned.consumers.group_prefix.is_some();
    if planned.mode == Mode::Consume {
        (expected.message_size, expected.concurrency) = (found.message_size, found.concurrency);
    }
    let is_there = !matches!(&benchmark.destination, Destination::External(servers) if *servers != result.target.bootstrap_servers);
    has_workload(result, &expected) && is_there && benchmark.label == result.label
}

/// A result that is whole. One that was cut short, or in which nothing succeeded, is run again.
fn finished(file: &Path, benchmark: &Benchmark) -> Outcome<Option<Record>> {
    let Some(record) =
        file.exists().then(|| Loaded::read(&[file.to_owned()])).transpose()?.and_then(|mut all| all.records.pop())
    else {
        return Ok(None);
    };
    match record.whole.as_deref() {
        Some(result) if is_of(benchmark, result) => {
            Ok((result.complete && result.total_messages > 0).then_some(record))
        }
        other => {
            let mut cause = vec![format!("{} is the result of other settings, and would be replaced", file.display())];
            cause.extend(
                other.into_iter().flat_map(|result| defaults_changed_since(result, &benchmark.plan.to_workload())),
            );
            let remedy = "Repeat that sweep's flags to go on with it, or give --json-output another folder.";
            Err(Failure::bad_input(cause.join("; "), remedy))
        }
    }
}

/// A finding is returned at the end; any other failure ends the sweep at once.
fn run_all(left: &[(PathBuf, &Benchmark)], reporting: &Reporting) -> Outcome {
    let mut outcome = Ok(());
    for ((file, benchmark), number) in left.iter().zip(1..) {
        interrupt::check()?;
        console::say(format_args!("Run {number} of {}: {}", left.len(), file.display()));
        let ran = crate::run::run(benchmark, RunId::random(), &Outputs::of_series(file.clone()), reporting);
        summary(file.clone()).into_iter().for_each(console::say);
        match ran {
            Err(failure) if failure.exit != Exit::Finding => return Err(failure),
            ran => outcome = outcome.and(ran),
        }
    }
    outcome
}

pub(super) fn run(Flags { run: flags }: Flags) -> Outcome {
    let mut prepared = flags.prepare()?;
    prepared.standby = Some(Standby::default());
    if prepared.load.mode == Some(Mode::Consume) && prepared.load.consumer_group.is_some() {
        let cause = "each run would go on from where the one before left the consumer group";
        return Err(Failure::bad_input(cause, "Leave out --consumer-group, and each run has a fresh one."));
    }
    let (target, benchmarks) =
        (prepared.servers.1, benchmarks(prepared.with_fixed_rate()?.clone(), flags.repeat.unwrap_or(1))?);
    if flags.dry_run {
        let workloads: Vec<_> = benchmarks.iter().map(|(_, benchmark)| benchmark.plan.to_workload()).collect();
        return Output::Stdout.deliver(&format!("{:#}\n", serde_json::json!(workloads)));
    }
    let (folder, page, csv) = flags.series_outputs()?;
    crate::run::prepare_folder(&folder, &benchmarks[0].1.plan)?;
    let mut left = Vec::new();
    for (name, benchmark) in &benchmarks {
        left.extend(finished(&folder.join(name), benchmark)?.is_none().then(|| (folder.join(name), benchmark)));
    }
    let reporting = flags.begin_reporting()?;
    let done = benchmarks.len() - left.len();
    console::say(format_args!(
        "Sweeping {} ({target}): {} runs, of which {done} are done",
        benchmarks[0].1.destination.name(),
        benchmarks.len()
    ));
    run::show_live(&reporting);
    let ran = run_all(&left, &reporting);
    let records: Vec<_> =
        benchmarks.iter().filter_map(|(name, benchmark)| finished(&folder.join(name), benchmark).ok()?).collect();
    if !records.is_empty() {
        run::write_csv(csv.as_ref(), &records);
        let page = page.unwrap_or(Output::File(folder.join("report.html")));
        if page.write_or_warn(&sweep_page(&records)) {
            console::say(format_args!("Results saved in {}, and the page as {page}", folder.display()));
        }
        let _ = console::print(&sweep_text(&records));
    }
    ran.map_err(|failure| match failure.exit {
        Exit::Interrupted => Failure::interrupted(format!(
            "{} of {} runs are saved; the same command with --json-output {} goes on",
            records.len(),
            benchmarks.len(),
            folder.display()
        )),
        _ => failure,
    })
}
