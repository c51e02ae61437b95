//! `chronik-bench ab`: two builds, versions of Kafka, settings or clusters by turns, and then the verdict.

use std::collections::BTreeMap;
use std::path::PathBuf;

use chronik_results::holds_secret;
use clap::Args;

use super::compare::Judging;
use super::run;
use crate::config::RunFlags;
use crate::console;
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::run::{Benchmark, Series, run_by_turns};
use crate::values;

const DEFAULT_PAIRS: u64 = 6;

#[derive(Args)]
#[group(id = "ab")]
#[command(next_help_heading = "Sides")]
pub(super) struct Flags {
    /// The build of chronik-bench that is the base side's broker [default: this one]
    #[arg(long, value_name = "PATH")]
    base_bin: Option<PathBuf>,
    /// The build that is the new side's broker [default: this one]
    #[arg(long, value_name = "PATH")]
    new_bin: Option<PathBuf>,
    /// The version or folder of Apache Kafka that is the base side [default: --kafka, or else our broker]
    #[arg(long, value_name = "VERSION|DIR", conflicts_with = "base_bin")]
    base_kafka: Option<PathBuf>,
    /// The Apache Kafka that is the new side
    #[arg(long, value_name = "VERSION|DIR", conflicts_with = "new_bin")]
    new_kafka: Option<PathBuf>,
    /// A broker setting of the base side; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::setting)]
    base_config: Vec<(String, String)>,
    /// A broker setting of the new side; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::setting)]
    new_config: Vec<(String, String)>,
    /// The running cluster that is the base side
    #[arg(long, value_name = "SERVERS", value_parser = values::servers, requires = "new_servers")]
    base_servers: Option<String>,
    /// The running cluster that is the new side
    #[arg(long, value_name = "SERVERS", value_parser = values::servers, requires = "base_servers")]
    new_servers: Option<String>,
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    run: RunFlags,
}

impl Flags {
    fn has_kafka_side(&self) -> bool {
        [&self.base_kafka, &self.new_kafka, &self.run.local.kafka].iter().any(|kafka| kafka.is_some())
    }

    /// The run, as one side has it.
    fn side(
        &self,
        name: &str,
        bin: &Option<PathBuf>,
        kafka: &Option<PathBuf>,
        config: &[(String, String)],
        servers: &Option<String>,
    ) -> Outcome<Benchmark> {
        let mut run = self.run.clone();
        if bin.is_some() || kafka.is_some() {
            (run.local.broker_bin, run.local.kafka) = (bin.clone(), kafka.clone());
        }
        if run.local.kafka.is_none() && self.has_kafka_side() {
            (run.local.kafka_jvm, run.local.kafka_warmup) = (Vec::new(), None);
        }
        run.local.broker_config.extend_from_slice(config);
        run.label = Some(run.label.map_or(name.to_owned(), |label| format!("{label} {name}")));
        if run.bootstrap_servers.is_some() || (servers.is_some() && run.local != Default::default()) {
            let remedy = "Give --base-servers and --new-servers alone, or describe two local clusters.";
            return Err(Failure::bad_input(
                "a side is either a running cluster or a local one, and -b names neither",
                remedy,
            ));
        }
        // Neither the environment nor a broker on the default port may stand in for a side.
        run.bootstrap_servers = servers.clone();
        run.local.controllers = run.local.controllers.or(servers.is_none().then_some(0));
        Ok(run.prepare()?.with_fixed_rate()?.benchmark()?.0)
    }
}

pub(super) fn run(flags: Flags) -> Outcome {
    let base = flags.side("base", &flags.base_bin, &flags.base_kafka, &flags.base_config, &flags.base_servers)?;
    let new = flags.side("new", &flags.new_bin, &flags.new_kafka, &flags.new_config, &flags.new_servers)?;
    if flags.run.dry_run {
        let both = serde_json::json!({ "base": base.plan.to_workload(), "new": new.plan.to_workload() });
        return Output::Stdout.deliver(&format!("{both:#}\n"));
    }
    let (folder, page, csv) = flags.run.series_outputs()?;
    let sides =
        [("base", base), ("new", new)].map(|(name, benchmark)| Series { benchmark, name, folder: folder.join(name) });
    sides.iter().try_for_each(|side| side.prepare(flags.run.append))?;
    let reporting = flags.run.begin_reporting()?;
    let [base, new] = sides.each_ref().map(|side| side.benchmark.destination.name());
    console::say(format_args!(
        "Measuring {base} (base) against {new} (new), topic {}",
        sides[0].benchmark.plan.topics.name
    ));
    // A workload does not show whether two secrets differ.
    let secrets = |config: &[(String, String)]| -> BTreeMap<_, _> {
        config.iter().filter(|(name, value)| holds_secret(name, value)).cloned().collect()
    };
    let has_same_target =
        flags.base_servers == flags.new_servers && secrets(&flags.base_config) == secrets(&flags.new_config);
    if sides[0].benchmark.plan == sides[1].benchmark.plan && has_same_target {
        console::say("The two sides are the same, so this shows the noise");
    }
    if flags.has_kafka_side() {
        console::say(
            "Each run on Kafka starts and warms new JVMs, since two of one version differ in speed. \
             A lower --repeat or --kafka-warmup saves time",
        );
    }
    run::show_live(&reporting);
    sides.iter().try_for_each(|side| side.benchmark.destination.install())?;

    let ran = run_by_turns(&sides, flags.run.repeat.unwrap_or(DEFAULT_PAIRS), &reporting);
    let (base, new) = (sides[0].records()?, sides[1].records()?);
    run::write_csv(csv.as_ref(), &[&base[..], &new[..]].concat());
    if [&base, &new].iter().any(|runs| runs.iter().all(|run| run.is_incomplete)) {
        return ran;
    }
    console::say(format_args!("Results saved in {}", folder.display()));
    let judged = flags.judging.judge(&base, &new, Vec::new(), page.as_ref());
    ran.and(judged)
}
