//! Which runs are shown as one.

use std::collections::BTreeSet;
use std::path::Path;

use chronik_results::{Origin, Record, Warning};

/// Runs that are drawn alike, under one name.
pub(crate) struct Series<'a> {
    pub(crate) name: String,
    pub(crate) runs: Vec<&'a Record>,
}

pub(crate) fn last_part(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

/// Our repeats share a folder. A file of several runs, or of another tool, stands by itself.
fn source(run: &Record) -> &Path {
    match run.name.rsplit_once(" (run ") {
        Some((file, _)) => Path::new(file),
        None if run.origin == Origin::Ours => Path::new(&run.name).parent().unwrap_or(Path::new("")),
        None => Path::new(&run.name),
    }
}

/// Runs go by their label and by where they came from, in the order in which they first appear.
pub(crate) fn series_of<'a>(runs: &[&'a Record]) -> Vec<Series<'a>> {
    let (mut left, mut all) = (runs.to_vec(), Vec::new());
    while let Some(&first) = left.first() {
        let is_shared = runs.iter().any(|run| run.label == first.label && source(run) != source(first));
        let name = match (&first.label, last_part(source(first))) {
            (Some(label), place) if is_shared => format!("{label} ({place})"),
            (Some(label), _) => label.clone(),
            (None, place) if place.is_empty() => "unlabelled".to_owned(),
            (None, place) => place,
        };
        all.push(Series {
            name,
            runs: left.extract_if(.., |run| (&run.label, source(run)) == (&first.label, source(first))).collect(),
        });
    }
    all
}

/// The runs' own warnings, once for each code.
pub(crate) fn own_warnings(runs: &[&Record]) -> Vec<Warning> {
    let all: Vec<_> = runs
        .iter()
        .flat_map(|run| {
            let stored = run.whole.iter().flat_map(|whole| &whole.warnings);
            stored.chain(&run.warnings).map(move |warning| (run, warning))
        })
        .collect();
    let codes: BTreeSet<_> = all.iter().map(|(_, warning)| &warning.code).collect();
    let summed = |code: &String| {
        let mut alike = all.iter().filter(|(_, warning)| warning.code == *code);
        let (run, first) = alike.next()?;
        let place =
            format!("In {} of {} runs, such as {}", alike.count() + 1, runs.len(), last_part(run.name.as_ref()));
        Some(Warning::new(code, format!("{place}: {}", first.message)))
    };
    codes.into_iter().filter_map(summed).collect()
}
