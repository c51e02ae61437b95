//! `chronik-bench compare`: a verdict on two sets of results.

use std::path::PathBuf;

use chronik_dashboards::{comparison_markdown, comparison_page, comparison_text};
use chronik_results::compare::{CompareError, METRICS, RECOVERY_METRICS, Rules, Verdict, compare};
use chronik_results::{Loaded, Record, Warning};
use clap::Args;

use crate::console;
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::values::{choice, share};

#[derive(Clone, Copy)]
enum Format {
    Table,
    Markdown,
    Json,
}

const FORMATS: [(&str, Format); 4] =
    [("table", Format::Table), ("markdown", Format::Markdown), ("md", Format::Markdown), ("json", Format::Json)];
const FAILING: [(&str, Verdict); 2] = [("regressed", Verdict::Regressed), ("inconclusive", Verdict::Inconclusive)];

fn metric(text: &str) -> Result<&'static str, String> {
    let all = || METRICS.iter().chain(RECOVERY_METRICS);
    let titles: Vec<_> = all().map(|metric| (metric.title, metric.name)).collect();
    let names: Vec<_> = all().map(|metric| (metric.name, metric.name)).chain([("p999", "latency_p999_us")]).collect();
    choice(text, &names).or_else(|_| choice(text, &titles))
}

/// How two sides are judged, for `compare` and `ab`.
#[derive(Args)]
#[command(next_help_heading = "Verdict")]
pub(super) struct Judging {
    /// The least change that matters
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = share)]
    threshold: f64,
    /// The metrics that decide; a scenario also has outage, new-leader and catch-up [default: throughput,p50,p99,failures,lost]
    #[arg(long, value_name = "METRICS", value_delimiter = ',', value_parser = metric)]
    gate: Vec<&'static str>,
    /// Go by the bare change, whatever the noise and however few the runs
    #[arg(long)]
    no_test: bool,
    /// regressed, or inconclusive to make that exit 1 too
    #[arg(long, value_name = "VERDICT", default_value = "regressed", value_parser = |text: &str| choice(text, &FAILING))]
    fail_on: Verdict,
    /// table, markdown or json
    #[arg(long, default_value = "table", value_parser = |text: &str| choice(text, &FORMATS))]
    format: Format,
}

#[derive(Args)]
#[group(id = "compare")]
pub(super) struct Flags {
    /// The results to compare against: a file, or a folder of repeats
    base: PathBuf,
    /// The results in question
    new: PathBuf,
    /// The comparison as a page
    #[arg(long, value_name = "FILE")]
    html_output: Option<PathBuf>,
    #[command(flatten)]
    judging: Judging,
}

impl Judging {
    /// `warnings` are about reading the results.
    pub(super) fn judge(
        &self,
        base: &[Record],
        new: &[Record],
        warnings: Vec<Warning>,
        page: Option<&Output>,
    ) -> Outcome {
        let mut rules = Rules::default();
        (rules.threshold, rules.is_tested) = (self.threshold, !self.no_test);
        if !self.gate.is_empty() {
            rules.gate = self.gate.clone();
        }
        let mut comparison = compare(base, new, &rules).map_err(|error| match error {
            CompareError::NothingInCommon { .. } => {
                Failure::bad_input(error, "Give one workload on each side to compare them all the same.")
            }
            _ => Failure::bad_input(error, "Let the runs finish. `report` shows an incomplete result."),
        })?;
        comparison.warnings.extend(warnings);
        let text = match self.format {
            Format::Table => comparison_text(&comparison),
            Format::Markdown => comparison_markdown(&comparison),
            Format::Json => comparison.to_json(),
        };
        let printed = match page {
            Some(Output::Stdout) => {
                console::say(text.trim_end());
                Ok(())
            }
            _ => Output::Stdout.deliver(&text),
        };
        let drawn = page.map_or(Ok(()), |page| page.deliver(&comparison_page(&comparison)));
        if comparison.verdict >= self.fail_on { Err(Failure::already_reported()) } else { printed.and(drawn) }
    }
}

pub(super) fn run(flags: Flags) -> Outcome {
    let (base, new) = (Loaded::read(&[flags.base])?, Loaded::read(&[flags.new])?);
    let page = flags.html_output.as_deref().map(super::report::check_page).transpose()?;
    flags.judging.judge(&base.records, &new.records, [base.warnings, new.warnings].concat(), page.as_ref())
}
