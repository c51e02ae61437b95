//! Getting the result to the user, whatever goes wrong on the way.

use std::fs;
use std::path::{Path, PathBuf};

use chronik_dashboards::{report_page, terminal_report};
use chronik_results::{Record, RunResult, to_csv};

use crate::console;
use crate::failure::{Failure, Outcome};
use crate::load::RunId;
use crate::output::Output;

const DEFAULT_FOLDER: &str = "results/runs";

pub(crate) struct Outputs {
    json: Output,
    csv: Option<Output>,
    html: Option<Output>,
    /// The user did not choose the JSON's place, and is told it.
    is_default: bool,
    /// One of a series is not reported by itself.
    has_report: bool,
    /// Repeated above the report, unless stdout and stderr are one.
    heading: Option<String>,
}

/// A new name under `results/runs/`, for a folder or, with an ending, for a file.
pub(crate) fn default_path(run: RunId) -> PathBuf {
    let name = format!("{}-{run}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
    let nearest = Path::new(DEFAULT_FOLDER).ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    // A command line that works elsewhere must not fail in a read-only directory.
    let is_usable = nearest.is_dir() && rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_ok();
    if is_usable {
        Path::new(DEFAULT_FOLDER).join(name)
    } else {
        std::env::temp_dir().join(format!("chronik-bench-{name}"))
    }
}

impl Outputs {
    pub(crate) fn check(json: Option<&Path>, csv: Option<&Path>, html: Option<&Path>, run: RunId) -> Outcome<Self> {
        let [json, csv, html] =
            Output::check_all([("--json-output", json), ("--csv-output", csv), ("--html-output", html)])?;
        let (is_default, place) = (json.is_none(), default_path(run));
        let by_default = |ending| Output::File(place.with_added_extension(ending));
        let html = html.or_else(|| is_default.then(|| by_default("html")));
        Ok(Self {
            json: json.unwrap_or_else(|| by_default("json")),
            csv,
            html,
            is_default,
            has_report: true,
            heading: None,
        })
    }

    pub(crate) fn of_series(file: PathBuf) -> Self {
        Self { json: Output::File(file), csv: None, html: None, is_default: false, has_report: false, heading: None }
    }

    /// For a run whose result is only looked at.
    pub(super) fn nowhere() -> Self {
        Self { json: Output::Stream("/dev/null".into()), ..Self::of_series(PathBuf::new()) }
    }

    /// Opens the run's output with `heading`. It is progress, and a saved report needs it too.
    pub(crate) fn announce(&mut self, heading: String) {
        console::say(&heading);
        self.heading = (!console::is_one_stream()).then_some(heading);
    }

    fn write_json(&self, result: &RunResult) -> std::io::Result<()> {
        if let (true, Output::File(path)) = (self.is_default, &self.json) {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
        }
        match self.is_for_a_log(result) {
            true => self.json.write(&(serde_json::to_string(result)? + "\n")),
            false => self.json.write(&result.to_json()),
        }
    }

    /// A pod's log mixes stdout and stderr line by line, so a shard's result is one line, with no report beside it.
    fn is_for_a_log(&self, result: &RunResult) -> bool {
        self.json == Output::Stdout && result.workload.shard.is_some()
    }

    /// Saves a result that a later one will replace. Only files can take that.
    pub(super) fn checkpoint(&self, result: &RunResult) {
        if matches!(self.json, Output::File(_)) {
            let _ = self.write_json(result);
        }
        if let Some(csv @ Output::File(_)) = &self.csv {
            let _ = csv.write(&to_csv(std::slice::from_ref(result)));
        }
    }

    /// Fails only if the result reached no place at all.
    pub(super) fn deliver(&self, result: &RunResult) -> Outcome {
        let mut is_stdout_taken =
            [Some(&self.json), self.csv.as_ref(), self.html.as_ref()].contains(&Some(&Output::Stdout));
        let mut saved = self.write_json(result);
        match &saved {
            Ok(()) if self.is_default => console::say(format_args!("Result saved to {}", self.json)),
            Err(error) if self.json != Output::Stdout => {
                console::say(format_args!(
                    "warning: cannot write {}: {error}\n  The JSON goes to stdout instead.",
                    self.json
                ));
                (saved, is_stdout_taken) = (console::print(&result.to_json()), true);
            }
            _ => {}
        }
        if let Some(csv) = &self.csv {
            csv.write_or_warn(&to_csv(std::slice::from_ref(result)));
        }
        if let Some(html) = &self.html
            && html.write_or_warn(&report_page(&[Record::of("", result.clone())], &[]))
            && self.is_default
        {
            console::say(format_args!("Page saved to {html}"));
        }
        if self.has_report && !self.is_for_a_log(result) {
            let report = terminal_report(result);
            let heading = self.heading.as_ref().map_or_else(String::new, |heading| format!("{heading}\n"));
            if is_stdout_taken || console::print(&(heading + &report)).is_err() {
                console::say(report.trim_end());
            }
        }
        saved.or_else(|error| match error.kind() {
            // The reader took what it wanted.
            std::io::ErrorKind::BrokenPipe => Ok(()),
            _ => Err(Failure::could_not_run(
                format!("cannot write the result: {error}"),
                "Give --json-output a place with room.",
            )),
        })
    }
}
