//! `chronik-bench scenario`: a run with faults or scaling on a timeline.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chronik_results::{Acks, HIDDEN, Mode, holds_secret};
use clap::{Args, Parser};

use super::{Cli, Command, run};
use crate::cluster::Kind;
use crate::config::{LoadFlags, RunFlags};
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::plan::DriverKind;
use crate::run::{Benchmark, Destination};
use crate::scenario::{BUILT_IN, Scenario, ScenarioFile};

/// Under the file's settings. Batches are large because an idempotent librdkafka has about one in flight for each
/// partition, and must work off a backlog with that.
const DEFAULTS: [&str; 6] = [
    "--acks=all",
    "--validate",
    "--rate-limit=5000",
    "--message-size=256",
    "--batch-size=512KiB",
    "--warmup-duration=2s",
];
/// A request's timeout is below the cluster's failover, so that an outage is the cluster's.
const BUILTIN_TIMEOUTS: [&str; 2] = ["--request-timeout-ms=300", "--message-timeout-ms=30000"];
const KAFKA_TIMEOUTS: [&str; 2] = ["--request-timeout-ms=1000", "--message-timeout-ms=120000"];
const LOCAL: [&str; 1] = ["--nodes=3"];
/// Without it, the client sends as many requests as Kafka can take, which leaves no time for a node that starts.
const KAFKA_LINGER_MS: u64 = 10;
/// With fewer cores, the optimising compilers of a few JVMs keep all of them busy for minutes.
const CORES_TO_OPTIMISE: usize = 8;
const QUICK_COMPILER_ONLY: &str = "-XX:TieredStopAtLevel=1";
/// A cluster's own default is often one replica, which no fault would leave available.
const EXTERNAL: [&str; 4] = ["--create-topic", "--delete-topic-after", "--partitions=3", "--replication-factor=3"];
/// Each replaces the flag after it, where that comes from the defaults or from the file.
const REPLACEMENTS: [(&str, &str); 5] = [
    ("--rate-schedule", "--rate-limit"),
    ("--rate-limit", "--rate-schedule"),
    ("--payload-lines", "--message-size"),
    ("--transaction-size", "--transaction-time"),
    ("--transaction-time", "--transaction-size"),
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
    /// With -b: your program that does the faults on that cluster. It is run as `PROGRAM ACTION NODE_ID HOST`
    #[arg(long, value_name = "PROGRAM")]
    node_command: Option<PathBuf>,
    #[command(flatten)]
    run: RunFlags,
}

impl Flags {
    fn kind(&self) -> Kind {
        match (&self.run.bootstrap_servers, &self.run.local.kafka) {
            (Some(_), _) => Kind::External,
            (None, Some(_)) => Kind::Kafka,
            (None, None) => Kind::Builtin,
        }
    }
}

/// A bare name is a file here, or else one on the `PATH`.
fn find_program(name: &Path) -> Outcome<PathBuf> {
    let folders = std::env::var_os("PATH").filter(|_| name.components().count() == 1).unwrap_or_default();
    let places =
        [Path::new(".").join(name)].into_iter().chain(std::env::split_paths(&folders).map(|folder| folder.join(name)));
    let refusal = |why, remedy| Failure::bad_input(format!("the --node-command {} {why}", name.display()), remedy);
    let program = places.into_iter().find(|place| place.is_file()).map(|place| place.components().collect::<PathBuf>());
    let program = program.ok_or_else(|| refusal("is no file", "Give the path of a program, without arguments."))?;
    rustix::fs::access(&program, rustix::fs::Access::EXEC_OK)
        .map_err(|_| refusal("cannot be run", "Use `chmod +x` on it."))?;
    Ok(program)
}

/// Each flag of the load that a file may set, and whether it takes a value.
fn workload_flags() -> Vec<(String, bool)> {
    let command = LoadFlags::augment_args(clap::Command::new("workload"));
    let flags = command.get_arguments().filter_map(|flag| Some((flag.get_long()?, flag.get_action().takes_values())));
    let flags = flags
        .filter(|(name, _)| {
            !matches!(*name, "validate" | "idempotent" | "payload-file" | "payload-lines" | "backlog" | "backlog-drain")
        })
        .chain([("topic", true)]);
    flags.map(|(name, takes_value)| (name.to_owned(), takes_value)).collect()
}

/// Fills in what neither the file nor a flag has said, and differs from our broker.
fn suited_to(kind: Kind, mut flags: RunFlags) -> RunFlags {
    // An idempotent librdkafka spins while a batch waits for the one before it, which on Kafka costs up to a core.
    if kind != Kind::Builtin && flags.load.like.is_none() {
        flags.load.driver.get_or_insert(DriverKind::Native);
        flags.load.linger_ms.get_or_insert(KAFKA_LINGER_MS);
    }
    if kind == Kind::Kafka && std::thread::available_parallelism().is_ok_and(|cores| cores.get() < CORES_TO_OPTIMISE) {
        flags.local.kafka_jvm.insert(0, QUICK_COMPILER_ONLY.to_owned());
    }
    flags
}

fn add_over(words: &mut Vec<OsString>, later: Vec<OsString>) {
    let is_flag = |word: &OsString, flag: &str| word.to_string_lossy().split('=').next() == Some(flag);
    for (_, replaced) in REPLACEMENTS.iter().filter(|(flag, _)| later.iter().any(|word| is_flag(word, flag))) {
        words.retain(|word| !is_flag(word, replaced));
    }
    words.extend(later);
}

/// The command line, with the defaults and the file's settings in front of the user's flags.
fn merged(scenario: &Scenario, kind: Kind) -> Outcome<RunFlags> {
    let timeouts = if kind == Kind::Builtin { BUILTIN_TIMEOUTS } else { KAFKA_TIMEOUTS };
    let target = if kind == Kind::External { &EXTERNAL[..] } else { &LOCAL };
    let defaults = [&["chronik-bench", "scenario"][..], &DEFAULTS, &timeouts, target].concat();
    let mut words: Vec<OsString> = defaults.into_iter().map(Into::into).collect();
    words.push(format!("--duration={}s", scenario.least_duration().as_secs_f64()).into());
    let mut of_file = Vec::new();
    for setting in &scenario.settings {
        if let Err(error) = Cli::try_parse_from(["chronik-bench", &setting.flag]) {
            let why = std::error::Error::source(&error).map_or("give another value".to_owned(), ToString::to_string);
            let value = if holds_secret(&setting.value, &setting.value) { HIDDEN } else { &setting.value };
            return Err(scenario.mistake(setting.line, format!("`{}` cannot be `{value}`", setting.name), why));
        }
        of_file.extend(setting.scope.covers(kind).then(|| (&setting.flag).into()));
    }
    add_over(&mut words, of_file);
    add_over(&mut words, std::env::args_os().skip_while(|word| word != "scenario").skip(1).collect());
    match Cli::parse_from(words).command {
        Some(Command::Scenario(flags)) => Ok(suited_to(kind, flags.run)),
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
        let cause = "each shard would do a scenario's steps again";
        return Err(Failure::bad_input(cause, "Leave out --shard."));
    }
    prepared.load.implied.is_idempotent = true;
    let (mut benchmark, _) = prepared.benchmark().map_err(|failure| located(&scenario, failure))?;
    scenario.check(&benchmark.plan)?;
    scenario.fit_groups(&mut benchmark.plan)?;
    if let Destination::Local { spec, .. } = &mut benchmark.destination {
        scenario.fit(spec)?;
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
        _ if flags.run.bootstrap_servers.is_some()
            && flags.node_command.is_none()
            && read(&flags.source)?.touches_cluster() =>
        {
            Err(Failure::bad_input(
                "a scenario kills and pauses nodes, so it runs only on a cluster that it starts, or through a --node-command",
                "Leave out --bootstrap-servers, or add a --node-command; docs/scenarios.md has an example.",
            ))
        }
        _ if flags.run.bootstrap_servers.is_none() && flags.node_command.is_some() => Err(Failure::bad_input(
            "--node-command does the faults on a cluster of your own, and a local cluster needs none",
            "Name your cluster with --bootstrap-servers, or leave out --node-command.",
        )),
        _ => {
            let scenario = read(&flags.source)?;
            let node_command = flags.node_command.as_deref().map(find_program).transpose()?;
            let mut flags = merged(&scenario, flags.kind())?;
            flags.load.implied.needs_group = scenario.needs_group(flags.load.has_transactions());
            let (mut benchmark, heading) = benchmark(scenario, &flags)?;
            benchmark.node_command = node_command;
            run::carry_out(&flags, benchmark, &heading)
        }
    }
}
