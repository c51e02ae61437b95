//! `chronik-bench report`: one page for one result or many.

use std::path::{Path, PathBuf};

use chronik_dashboards::{report_page, summary_text};
use chronik_results::Loaded;
use clap::Args;

use crate::console;
use crate::failure::{Failure, Outcome};
use crate::output::Output;

#[derive(Args)]
#[group(id = "report")]
pub(super) struct Flags {
    /// Result files, or folders of them. A trend follows their order
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Where the page goes; - is stdout. Without it, the figures are printed
    #[arg(long, value_name = "FILE")]
    html_output: Option<PathBuf>,
}

/// A slip such as `--html-output results/*.json` must not replace a result.
pub(super) fn check_page(path: &Path) -> Outcome<Output> {
    let page = Output::check("--html-output", path)?;
    let is_page = path.extension().is_some_and(|ending| ending == "html" || ending == "htm");
    if !is_page && matches!(page, Output::File(_)) && Loaded::read(&[path.to_owned()]).is_ok() {
        return Err(Failure::bad_input(
            format!("--html-output {} would replace a result", path.display()),
            "Give a file that ends in .html.",
        ));
    }
    Ok(page)
}

pub(super) fn run(flags: Flags) -> Outcome {
    let page = flags.html_output.as_deref().map(check_page).transpose()?;
    let Loaded { records, warnings } = Loaded::read(&flags.paths)?;
    warnings.iter().for_each(|warning| console::say(format_args!("warning: {}", warning.message)));
    match page {
        Some(page) => page.deliver(&report_page(&records, &warnings)),
        None => Output::Stdout.deliver(&summary_text(&records)),
    }
}
