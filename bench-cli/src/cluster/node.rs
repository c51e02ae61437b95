//! One node's process.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use chronik_broker::config::properties_text;
use rustix::process::{Pid, Signal, kill_process};

use super::{Condition, Place};
use crate::failure::{Failure, Outcome};

const LOG_TAIL_BYTES: u64 = 4096;

/// Dropping it kills the process. So does the death of this one, which closes the node's stdin.
pub(crate) struct Node {
    pub(crate) place: Place,
    child: Child,
    log: PathBuf,
    pub(crate) condition: Condition,
}

impl Node {
    pub(super) fn spawn(
        bin: &Path,
        cluster_folder: &Path,
        place: &Place,
        settings: &[(String, String)],
    ) -> Outcome<Self> {
        let folder = place.folder(cluster_folder);
        let (properties, log) = (folder.join("node.properties"), folder.join("node.log"));
        let prepare = || {
            fs::create_dir_all(&folder)?;
            fs::write(&properties, properties_text(settings))?;
            File::options().create(true).append(true).open(&log)
        };
        let log_file = prepare().map_err(|error: io::Error| {
            Failure::could_not_run(
                format!("cannot write in {}: {error}", folder.display()),
                "Choose another --data-dir.",
            )
        })?;
        let mut command = Command::new(bin);
        command.args(["broker", "--exit-with-stdin"]).arg(properties);
        command.args(tracing::enabled!(tracing::Level::DEBUG).then_some("--verbose"));
        // In a group of its own, a node does not get the terminal's Ctrl-C, and serves until the run has drained.
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log_file).process_group(0);
        let child = command.spawn().map_err(|error| {
            let remedy = "--broker-bin takes the path of a `chronik-bench` binary.";
            Failure::could_not_run(format!("cannot start {}: {error}", bin.display()), remedy)
        })?;
        Ok(Self { place: *place, child, log, condition: Condition::default() })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub(crate) fn peak_memory_bytes(&self) -> Option<u64> {
        crate::run::peak_memory_bytes(Path::new(&format!("/proc/{}", self.pid())))
    }

    pub(super) fn signal(&mut self, signal: Signal) {
        // Once a child has been reaped, its id may be another process's.
        if self.is_running() {
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }

    pub(super) fn new_death(&mut self) -> Option<String> {
        let status =
            self.child.try_wait().ok().flatten().filter(|_| !std::mem::replace(&mut self.condition.is_down, true))?;
        let last_words =
            status.code().and_then(|_| self.last_error()).map_or_else(String::new, |error| format!(": {error}"));
        Some(format!("node {} ended ({status}){last_words}", self.place.id))
    }

    fn last_error(&self) -> Option<String> {
        let (mut file, mut tail) = (File::open(&self.log).ok()?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(LOG_TAIL_BYTES))).ok()?;
        file.read_to_end(&mut tail).ok()?;
        String::from_utf8_lossy(&tail).lines().rev().find_map(|line| line.strip_prefix("error: ")).map(str::to_owned)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
