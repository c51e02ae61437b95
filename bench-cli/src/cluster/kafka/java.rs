//! The JVM that runs Apache Kafka.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::process_group::{ProcessGroup, Task};
use crate::failure::{Failure, Outcome};

const OLDEST: u32 = 17;
const TIMEOUT: Duration = Duration::from_secs(30);
const REMEDY: &str = "Install Java 17 or later, such as Debian's default-jre-headless, or set JAVA_HOME to it.";
/// What Kafka's own start script gives a node.
const HEAP: [&str; 2] = ["-Xmx1G", "-Xms1G"];
const COLLECTOR: [&str; 4] = [
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
];
const OTHERS: [&str; 2] = ["-XX:MaxInlineLevel=15", "-Djava.awt.headless=true"];

/// In `JAVA_HOME` if that is set, as for Kafka's own scripts, and otherwise on the `PATH`.
pub(super) fn find() -> Outcome<PathBuf> {
    let home = std::env::var_os("JAVA_HOME").filter(|home| !home.is_empty());
    let java = home.map_or("java".into(), |home| Path::new(&home).join("bin/java"));
    let refusal = |why: String| Failure::could_not_run(format!("Apache Kafka needs Java, and {why}"), REMEDY);
    let group = ProcessGroup::new()?;
    let task = Task::spawn(group.command(&java).args(["-XshowSettings:properties", "-version"]));
    let task = task.map_err(|error| refusal(format!("`{}` cannot be run: {error}", java.display())))?;
    let output = task.finish(TIMEOUT, || ())?.map(|(_, output)| output).unwrap_or_default();
    match output.lines().find_map(|line| line.trim().strip_prefix("java.specification.version = ")) {
        Some(version) if version.parse::<u32>().is_ok_and(|number| number >= OLDEST) => Ok(java),
        Some(version) => Err(refusal(format!("`{}` is version {version}", java.display()))),
        None => Err(refusal(format!("`{} -version` does not work", java.display()))),
    }
}

/// The user's come last. A heap size or a collector among them replaces the default one, which it would clash with.
pub(super) fn node_options(given: &[String]) -> Vec<String> {
    let sizes_heap = given.iter().any(|one| ["-Xmx", "-Xms", "-XX:MaxRAM"].iter().any(|start| one.starts_with(start)));
    let names_collector = given.iter().any(|one| one.starts_with("-XX:+Use") && one.ends_with("GC"));
    let defaults = HEAP.iter().filter(|_| !sizes_heap).chain(COLLECTOR.iter().filter(|_| !names_collector));
    defaults.chain(&OTHERS).map(|option| (*option).to_owned()).chain(given.iter().cloned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_given_heap_or_collector_replaces_the_default_one() {
        let options = |given: &str| node_options(&[given.to_owned()]).join(" ");
        assert!(options("-Da=b").starts_with("-Xmx1G -Xms1G -XX:+UseG1GC") && options("-Da=b").ends_with("-Da=b"));
        assert!(!options("-Xmx256m").contains("1G ") && options("-Xmx256m").contains("G1GC"));
        assert!(!options("-XX:+UseZGC").contains("G1GC") && options("-XX:+UseZGC").contains("-Xmx1G"));
    }
}
