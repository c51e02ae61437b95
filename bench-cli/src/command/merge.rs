//! `chronik-bench merge`: the results of a run's shards, as one.

use std::path::PathBuf;

use chronik_results::{Loaded, merge};
use clap::Args;

use crate::failure::{Failure, Outcome};
use crate::load::RunId;
use crate::run::Outputs;

#[derive(Args)]
#[group(id = "merge")]
pub(super) struct Flags {
    /// The shards' results: files, folders, or saved pod logs; - is stdin
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Where the result goes; - is stdout [default: a new file under results/runs/]
    #[arg(long, value_name = "FILE")]
    json_output: Option<PathBuf>,
    /// The result as one CSV row
    #[arg(long, value_name = "FILE")]
    csv_output: Option<PathBuf>,
    /// The result as a page with charts
    #[arg(long, value_name = "FILE")]
    html_output: Option<PathBuf>,
}

pub(super) fn run(flags: Flags) -> Outcome {
    let [json, csv, html] = [&flags.json_output, &flags.csv_output, &flags.html_output].map(Option::as_deref);
    let (outputs, records) = (Outputs::check(json, csv, html, RunId::random())?, Loaded::read(&flags.paths)?.records);
    let same_file = |name: &str| {
        json.and_then(|path| path.canonicalize().ok())
            .is_some_and(|own| std::fs::canonicalize(name).is_ok_and(|other| other == own))
    };
    let mut shards = Vec::new();
    for record in &records {
        match record.whole.as_deref() {
            // The outcome of an earlier merge into the same folder.
            Some(result)
                if same_file(&record.name) && result.workload.shard.is_none() && result.workload.shards.is_some() => {}
            Some(_) if same_file(&record.name) => {
                return Err(Failure::bad_input(
                    format!("--json-output would replace {}", record.name),
                    "Give another file.",
                ));
            }
            Some(result) => shards.push((record.name.as_str(), result)),
            None => {
                return Err(Failure::bad_input(
                    format!("{} holds no histograms to add", record.name),
                    "Give each shard's JSON.",
                ));
            }
        }
    }
    let result = merge(&shards).map_err(|error| Failure::bad_input(error.cause, error.remedy))?;
    crate::run::conclude_merged(&outputs, result)
}
