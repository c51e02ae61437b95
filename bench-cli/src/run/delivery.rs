//! Getting the result to the user, whatever goes wrong on the way.

use std::fs;
use std::path::{Path, PathBuf};

use chronik_dashboards::terminal_report;
use chronik_results::{RunResult, to_csv};

use crate::console;
use crate::failure::{Failure, Outcome};
use crate::load::RunId;
use crate::output::Output;

const DEFAULT_FOLDER: &str = "results/runs";

pub(crate) struct Delivery {
    json: Output,
    csv: Option<Output>,
    /// The user did not choose the JSON's place, and is told it.
    is_default: bool,
    /// Repeated above the report, unless stdout and stderr are one.
    heading: Option<String>,
}

fn default_json(run: RunId) -> PathBuf {
    let name = format!("{}-{run}.json", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
    let nearest = Path::new(DEFAULT_FOLDER).ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    // A command line that works elsewhere must not fail in a read-only directory.
    let is_usable = nearest.is_dir() && rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_ok();
    if is_usable {
        Path::new(DEFAULT_FOLDER).join(name)
    } else {
        std::env::temp_dir().join(format!("chronik-bench-{name}"))
    }
}

impl Delivery {
    pub(crate) fn check(json: Option<&Path>, csv: Option<&Path>, run: RunId) -> Outcome<Self> {
        let csv = csv.map(|path| Output::check("--csv-output", path)).transpose()?;
        let Some(path) = json else {
            return Ok(Self { json: Output::File(default_json(run)), csv, is_default: true, heading: None });
        };
        let json = Output::check("--json-output", path)?;
        if csv.as_ref() == Some(&json) && !matches!(json, Output::Stream(_)) {
            return Err(Failure::bad_input(
                format!("--json-output and --csv-output both name {json}"),
                "Give each its own place.",
            ));
        }
        Ok(Self { json, csv, is_default: false, heading: None })
    }

    fn takes_stdout(&self) -> bool {
        self.json == Output::Stdout || self.csv == Some(Output::Stdout)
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
        self.json.write(&result.to_json())
    }

    /// Saves a result that a later one will replace. Only files can take that.
    pub(super) fn checkpoint(&self, result: &RunResult) {
        if matches!(self.json, Output::File(_)) {
            let _ = self.write_json(result);
        }
        if let Some(csv @ Output::File(_)) = &self.csv {
            let _ = csv.write(&to_csv(result));
        }
    }

    /// Fails only if the result reached no place at all.
    pub(super) fn deliver(&self, result: &RunResult) -> Outcome {
        let mut is_stdout_taken = self.takes_stdout();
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
        if let Some((csv, Err(error))) = self.csv.as_ref().map(|csv| (csv, csv.write(&to_csv(result)))) {
            console::say(format_args!("warning: cannot write {csv}: {error}\n  The JSON holds all of its figures."));
        }
        let report = terminal_report(result);
        let heading = self.heading.as_ref().map_or_else(String::new, |heading| format!("{heading}\n"));
        if is_stdout_taken || console::print(&(heading + &report)).is_err() {
            console::say(report.trim_end());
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
