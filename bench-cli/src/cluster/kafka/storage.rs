//! The data folders of local Kafka nodes: formatting them, and the snapshots in them.

use std::fs;
use std::path::Path;
use std::time::Duration;

use super::distribution::release_of;
use super::process_group::Task;
use super::{Kafka, settings};
use crate::cluster::local::{NodeLayout, loopback};
use crate::console;
use crate::failure::{Failure, Outcome};

const FORMAT_TIMEOUT: Duration = Duration::from_secs(120);
/// For a JVM that lives for a second.
const TOOL_OPTIONS: [&str; 3] = ["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];
const TOOLS_AT_ONCE: usize = 8;

impl Kafka {
    /// Formats each folder that is not yet, with Kafka's own tool, which also checks the settings.
    pub(super) fn format_storage(&self, cluster_id: &str) -> Outcome {
        let is_new = |node: &&NodeLayout| !self.site.node_folder(node).join("data/meta.properties").exists();
        let new: Vec<_> = self.site.nodes.iter().filter(is_new).collect();
        if !new.is_empty() {
            console::say(format_args!("Formatting the storage of Apache Kafka {}", self.distribution.version));
        }
        let founders = self.site.founders().iter().filter(|node| node.is_voter);
        // The same at each start, which may have to finish the formatting of an earlier one.
        let directory = |id: i32| format!("{cluster_id:.16}{id:05}A");
        let voter = |node: &NodeLayout| {
            format!("{}@{}:{}", node.id, loopback(self.listeners.controller_port(node)), directory(node.id))
        };
        let voters: Vec<_> = founders.map(voter).collect();
        for nodes in new.chunks(TOOLS_AT_ONCE) {
            let tasks = nodes.iter().map(|node| self.begin_format(node, cluster_id, &voters.join(",")));
            for task in tasks.collect::<Outcome<Vec<_>>>()? {
                match task.finish(FORMAT_TIMEOUT, || ())? {
                    Some((status, _)) if status.success() => {}
                    ended => return Err(self.not_formatted(&ended.map_or("it timed out".to_owned(), |(_, text)| text))),
                }
            }
        }
        Ok(())
    }

    fn begin_format(&self, node: &NodeLayout, cluster_id: &str, voters: &str) -> Outcome<Task> {
        let mut tool = self.group.command(&self.java);
        tool.args(TOOL_OPTIONS).args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=off", "-cp"]).arg(self.class_path());
        tool.args(["kafka.tools.StorageTool", "format", "--cluster-id", cluster_id, "--config"]);
        tool.arg(self.write_properties(node)?);
        if !settings::has_static_quorum(&self.site.spec) {
            if node.is_voter && self.site.founders().contains(node) {
                tool.args(["--initial-controllers", voters]);
            } else if node.is_voter || release_of(&self.distribution.version) >= Some((4, 0)) {
                tool.arg("--no-initial-controllers");
            }
        }
        Task::spawn(&mut tool).map_err(|error| {
            Failure::could_not_run(
                format!("cannot start {}: {error}", self.java.display()),
                "Raise `ulimit -n` and `-u`.",
            )
        })
    }

    fn not_formatted(&self, output: &str) -> Failure {
        let (version, why) = (&self.distribution.version, self.error_in(output).unwrap_or_default());
        if ["ConfigException", "IllegalArgumentException"].iter().any(|class| why.contains(class)) {
            let cause = format!("Apache Kafka {version} refuses its settings: {why}");
            return Failure::bad_input(cause, "Correct that --broker-config.");
        }
        let remedy =
            format!("Check that {} holds all of Kafka's jars, and the --data-dir.", self.distribution.jars.display());
        Failure::could_not_run(format!("Apache Kafka {version} could not format its storage: {why}"), remedy)
    }
}

/// The offset at which each of a node's snapshots ends. Its metadata log starts at or before the lowest.
pub(super) fn snapshot_offsets(node_folder: &Path) -> Vec<u64> {
    let files = fs::read_dir(node_folder.join("data/__cluster_metadata-0")).into_iter().flatten().flatten();
    let offset = |name: &str| name.strip_suffix(".checkpoint")?.split_once('-')?.0.parse().ok();
    files.filter_map(|file| offset(file.file_name().to_str()?)).collect()
}
