//! The command line: one file for each command, which parses, calls and prints.

mod ab;
mod broker;
mod capacity;
mod cluster;
mod compare;
mod kubernetes;
mod merge;
mod quorum;
mod report;
mod run;
mod scenario;
mod sweep;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::config::RunFlags;
use crate::failure::{Exit, Failure};
use crate::output::Output;

const FIRST_FLAGS: &str = "bootstrap-servers topic client-config nodes kafka mode concurrency message-size duration \
    rate-limit acks like create-topic json-output";
const EXAMPLES: &str = "\
Examples:
  chronik-bench --nodes 3 -c 128 -s 256 -d 30s             Start three nodes, and measure them
  chronik-bench -b kafka-1:9092 -t test --rate-limit 50k   Latency at a fixed rate
  chronik-bench -b kafka-1:9092 -t test --like java        What a Java application would see
  chronik-bench -m round-trip --validate                   End to end, checking every message
  chronik-bench --nodes 3 --repeat 6 --json-output new     Six runs, for `compare base new`
  chronik-bench scenario leader-kill                       The outage when the leader dies
  chronik-bench scenario leader-kill --kafka 4.4.0         The same on Apache Kafka

Exit codes: 0 done, 1 a finding, 2 bad input, 3 could not run, 130 interrupted";

/// Measures a Kafka-protocol cluster: throughput, latency, and the Raft elections and snapshots meanwhile
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, args_override_self = true, after_help = EXAMPLES, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: RunFlags,
    /// Log what the client and the nodes do
    #[arg(short, long, global = true, help_heading = "Options")]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a local cluster until Ctrl-C
    Cluster(cluster::Flags),
    /// Run one node, from a properties file or flags
    Broker(broker::Flags),
    /// See or change the controller quorum
    Quorum(quorum::Flags),
    /// A run with faults or scaling on a timeline; `scenario list` names the built-in ones
    Scenario(Box<scenario::Flags>),
    /// Give a verdict on two sets of results
    Compare(compare::Flags),
    /// Run two broker builds, Kafka versions, settings or clusters by turns, then compare them
    Ab(Box<ab::Flags>),
    /// Draw one page for one result or many
    Report(report::Flags),
    /// A run for each combination of listed values
    Sweep(Box<sweep::Flags>),
    /// Find the highest rate that meets a latency objective
    Capacity(Box<capacity::Flags>),
    /// Print a Job that spreads a run over many machines
    Kubernetes(Box<kubernetes::Flags>),
    /// Join the results of a run's shards
    Merge(merge::Flags),
    #[command(name = crate::cluster::command::RUNNER, hide = true)]
    RunNodeCommands { program: std::path::PathBuf },
    /// Print completions for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

fn command_line() -> clap::Command {
    Cli::command().mut_subcommand("quorum", quorum::with_global_flags)
}

/// `-h` shows the flags of a first run, and `--help` all of them.
fn with_short_help(command: clap::Command) -> clap::Command {
    command.mut_args(|flag| {
        let is_first = FIRST_FLAGS.split_whitespace().any(|name| flag.get_long() == Some(name));
        flag.hide_short_help(!is_first)
    })
}

fn start_logging(is_verbose: bool) {
    let (own, raft) = if is_verbose { (Level::DEBUG, LevelFilter::INFO) } else { (Level::INFO, LevelFilter::OFF) };
    let filter = Targets::new().with_default(own).with_target("openraft", raft);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(filter).init();
}

pub fn main() -> ExitCode {
    let parsed = with_short_help(command_line()).try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches));
    let cli = parsed.unwrap_or_else(|error| crate::values::without_secrets(error).exit());
    start_logging(cli.verbose);
    let outcome = match cli.command {
        None => run::run(cli.run),
        Some(Command::Cluster(flags)) => cluster::run(flags),
        Some(Command::Broker(flags)) => broker::run(flags),
        Some(Command::Quorum(flags)) => quorum::run(flags),
        Some(Command::Scenario(flags)) => scenario::run(*flags),
        Some(Command::Compare(flags)) => compare::run(flags),
        Some(Command::Ab(flags)) => ab::run(*flags),
        Some(Command::Report(flags)) => report::run(flags),
        Some(Command::Sweep(flags)) => sweep::run(*flags),
        Some(Command::Capacity(flags)) => capacity::run(*flags),
        Some(Command::Kubernetes(flags)) => kubernetes::run(*flags),
        Some(Command::Merge(flags)) => merge::run(flags),
        Some(Command::RunNodeCommands { program }) => crate::cluster::command::serve(&program),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command_line(), "chronik-bench", &mut script);
            Output::Stdout.deliver(&String::from_utf8_lossy(&script))
        }
    };
    crate::console::flush_warnings();
    let exit = outcome.inspect_err(Failure::tell).map_or_else(|failure| failure.exit, |()| Exit::Done);
    ExitCode::from(exit as u8)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_manual_names_every_flag() {
        let (manual, command) = (include_str!("../../../docs/commands.md"), super::Cli::command());
        command.clone().debug_assert();
        let nested = command.get_subcommands().flat_map(|command| command.get_subcommands());
        let flags =
            command.get_subcommands().chain(nested).chain([&command]).flat_map(|command| command.get_arguments());
        for flag in flags.filter(|flag| !flag.is_hide_set()).filter_map(|flag| flag.get_long()) {
            assert!(manual.contains(&format!("--{flag}")), "docs/commands.md lacks --{flag}");
        }
    }
}
