//! `chronik-bench scenario`: a run with faults or scaling on a timeline.

use std::ffi::OsString;
use std::sync::Arc;

use chronik_results::{Acks, HIDDEN, Mode, holds_secret};
use clap::{Args, Parser};

use super::{Cli, Command, run};
use crate::config::{LoadFlags, RunFlags};
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::run::{Benchmark, Destination};
use crate::scenario::{BUILT_IN, Scenario, ScenarioFile};

/// Under the file's settings. A request's timeout is below the broker's failover, so that an outage is the broker's.
/// Batches are large because an idempotent librdkafka has about one in flight for each partition, and must
/// work off a backlog with that.
const DEFAULTS: [&str; 9] = [
    "--nodes=3",
    "--acks=all",
    "--validate",
    "--rate-limit=5000",
    "--message-size=256",
    "--batch-size=512KiB",
    "--warmup-duration=2s",
    "--request-timeout-ms=300",
    "--message-timeout-ms=30000",
];
const CLUSTER_FLAGS: [&str; 2] = ["nodes", "controllers"];

#[derive(Args)]
#[group(id = "scenario")]
#[command(
    after_help = "Run flags override the file. Where neither says otherwise, a scenario sends 5,000 messages of \
    256 bytes a second, with --acks all, --idempotent and --validate."
)]
pub(super) struct Flags {
    /// A built-in scenario or a TOML file. `list` names the built-in ones, and `show NAME` prints one
    #[arg(value_name = "NAME|FILE")]
    source: String,
    #[arg(hide = true)]
    shown: Option<String>,
    #[command(flatten)]
    run: RunFlags,
}

/// Each flag of the load that a file may set, and whether it takes a value.
fn workload_flags() -> Vec<(String, bool)> {
    let command = LoadFlags::augment_args(clap::Command::new("workload"));
    let flags = command.get_arguments().filter_map(|flag| Some((flag.get_long()?, flag.get_action().takes_values())));
    let flags = flags
        .filter(|(name, _)| !matches!(*name, "validate" | "idempotent" | "payload-file" | "backlog" | "backlog-drain"))
        .chain([("topic", true)]);
    flags.map(|(name, takes_value)| (name.to_owned(), takes_value)).collect()
}

/// The command line, with the defaults and the file's settings in front of the user's flags.
fn merged(scenario: &Scenario) -> Outcome<RunFlags> {
    let mut words: Vec<OsString> = ["chronik-bench", "scenario"].into_iter().chain(DEFAULTS).map(Into::into).collect();
    words.push(format!("--duration={}s", scenario.least_duration().as_secs_f64()).into());
    for setting in &scenario.settings {
        if let Err(error) = Cli::try_parse_from(["chronik-bench", &setting.flag]) {
            let why = std::error::Error::source(&error).map_or("give another value".to_owned(), ToString::to_string);
            let value = if holds_secret(&setting.value, &setting.value) { HIDDEN } else { &setting.value };
            return Err(scenario.mistake(setting.line, format!("`{}` cannot be `{value}`", setting.name), why));
        }
        words.push((&setting.flag).into());
    }
    words.extend(std::env::args_os().skip_while(|word| word != "scenario").skip(1));
    match Cli::parse_from(words).command {
        Some(Command::Scenario(flags)) => Ok(flags.run),
        _ => unreachable!("the words begin with the subcommand"),
    }
}

/// Points a refusal at the line of the file's setting that it names, unless a flag set that too.
fn located(scenario: &Scenario, failure: Failure) -> Failure {
    let is_typed = |name: &str| std::env::args_os().any(|word| word.to_string_lossy().contains(name));
    let is_named =
        |name: &str| [format!("--{name} "), format!("`{name}`")].iter().any(|form| failure.cause.contains(form));
    match scenario.settings.iter().rfind(|setting| is_named(&setting.name) && !is_typed(&setting.name)) {
        Some(setting) => scenario.mistake(setting.line, &failure.cause, &failure.remedy),
        None => failure,
    }
}

fn benchmark(scenario: Scenario, flags: &RunFlags) -> Outcome<(Benchmark, String)> {
    let mut prepared = flags.prepare().map_err(|failure| located(&scenario, failure))?;
    if prepared.load.backlog > Some(0) {
        return Err(Failure::bad_input(
            "a scenario and a backlog would both decide when the run ends",
            "Add --backlog 0.",
        ));
    }
    if !matches!(prepared.load.mode, None | Some(Mode::Produce | Mode::RoundTrip)) {
        let cause = "a scenario checks what it sends, and that --mode sends nothing";
        return Err(located(
            &scenario,
            Failure::bad_input(cause, "Use produce or round-trip; a `churn` step loads the metadata."),
        ));
    }
    if prepared.load.acks.as_ref().is_some_and(|acks| acks.0 == [Acks::None]) {
        let cause = "a scenario checks every acknowledged message, and with --acks 0 there is none";
        return Err(located(&scenario, Failure::bad_input(cause, "Use --acks 1 or all.")));
    }
    if flags.shard.is_some() {
        let cause = "a scenario runs on a cluster of its own, which shards cannot share";
        return Err(Failure::bad_input(cause, "Leave out --shard."));
    }
    prepared.load.implied.is_idempotent = true;
    let (mut benchmark, _) = prepared.benchmark().map_err(|failure| located(&scenario, failure))?;
    if let Destination::Local { spec, .. } = &mut benchmark.destination {
        scenario.prepare(spec, &benchmark.plan)?;
    }
    let heading = format!(
        "Scenario {} on {}, topic {}",
        scenario.file.name,
        benchmark.destination.name(),
        benchmark.plan.topics.name
    );
    benchmark.plan.scenario = Some(scenario.file.name.clone());
    benchmark.scenario = Some(Arc::new(scenario));
    Ok((benchmark, heading))
}

pub(super) fn run(flags: Flags) -> Outcome {
    let read = |name: &str| Scenario::parse(ScenarioFile::find(name)?, &workload_flags(), &CLUSTER_FLAGS);
    match (flags.source.to_lowercase().as_str(), &flags.shown) {
        ("list", None) => {
            let line = |(name, _): &(&str, &str)| Ok(format!("{name:<18} {}\n", read(name)?.description));
            Output::Stdout.deliver(&BUILT_IN.iter().map(line).collect::<Outcome<String>>()?)
        }
        ("show", Some(name)) => Output::Stdout.deliver(&ScenarioFile::find(name)?.text),
        ("show", None) => Err(Failure::bad_input("`scenario show` needs a name", "`scenario list` has them.")),
        (_, Some(extra)) => Err(Failure::bad_input(format!("`{extra}` is one word too many"), "Give one scenario.")),
        _ if flags.run.bootstrap_servers.is_some() => Err(Failure::bad_input(
            "a scenario kills and pauses nodes, so it runs only on a cluster that it starts",
            "Leave out --bootstrap-servers.",
        )),
        _ => {
            let scenario = read(&flags.source)?;
            let flags = merged(&scenario)?;
            let (benchmark, heading) = benchmark(scenario, &flags)?;
            run::carry_out(&flags, benchmark, &heading)
        }
    }
}
