//! Each top-level module of a crate may import only those that come after it in the crate's list.
//!
//! The benchmark's list is here too, because this test only reads sources, and so runs without a build
//! of librdkafka.

mod paths;
mod rule;

use std::fs;
use std::path::Path;

use rule::{Source, violations};

/// From the top layer to the bottom one.
const BROKER: &[&str] = &[
    "rigs",
    "node",
    "server",
    "api",
    "group",
    "transaction_coordinator",
    "replica",
    "transaction",
    "quorum",
    "security",
    "metadata",
    "log",
    "metrics",
    "config",
    "data_dir",
    "accept",
    "background",
    "file_format",
    "ids",
];

/// From the top layer to the bottom one.
const BENCHMARK: &[&str] = &[
    "command",
    "config",
    "run",
    "scenario",
    "cluster",
    "observe",
    "quorum",
    "driver",
    "load",
    "plan",
    // Single files, for every folder to use.
    "output",
    "values",
    "interrupt",
    "threads",
    "failure",
    "console",
];

fn read_sources(root: &Path, folder: &Path, sources: &mut Vec<Source>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            read_sources(root, &path, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let file = path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
            sources.push(Source { file, text: fs::read_to_string(&path).unwrap() });
        }
    }
}

fn assert_layered(folder: &str, layers: &[&str]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder);
    let mut sources = Vec::new();
    read_sources(&root, &root, &mut sources);
    let found = violations(&sources, layers);
    assert!(
        found.is_empty(),
        "{folder} breaks its layers. Move what is shared down, or change the list in {}.\n{}",
        file!(),
        found.join("\n")
    );
}

#[test]
fn the_broker_imports_only_downwards() {
    assert_layered("broker/src", BROKER);
}

#[test]
fn the_benchmark_imports_only_downwards() {
    assert_layered("bench-cli/src", BENCHMARK);
}
