//! Records the commit that the binary is built from, where git can tell it.

use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // A copy of the sources inside some other repository must not take that repository's commit.
    if git(&["rev-parse", "--show-prefix"]).as_deref() != Some("bench-cli/") {
        return;
    }
    let moves = git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|path| std::path::Path::new(path).exists());
    if let Some(path) = moves {
        println!("cargo::rerun-if-changed={path}");
    }
    if let Some(commit) = git(&["rev-parse", "--short=12", "HEAD"]) {
        println!("cargo::rustc-env=CHRONIK_BENCH_COMMIT={commit}");
    }
}
