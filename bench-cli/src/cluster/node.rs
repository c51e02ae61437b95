//! One node's process.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use chronik_broker::config::properties_text;
use rustix::process::{Pid, Signal, kill_process};

use super::{Condition, Place};
use crate::failure::{Failure, Outcome};

pub(super) const LOG_FILE: &str = "node.log";
const LOG_TAIL_BYTES: u64 = 4096;

/// Why a node ended by itself.
pub(super) struct Death {
    pub(super) cause: String,
    /// The node's own, if it gave one.
    pub(super) remedy: Option<String>,
}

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
        let (properties, log) = (folder.join("node.properties"), folder.join(LOG_FILE));
        let prepare = || {
            fs::create_dir_all(&folder)?;
            // The settings may hold secrets.
            let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&properties)?;
            file.write_all(properties_text(settings).as_ref())?;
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

    pub(super) fn new_death(&mut self) -> Option<Death> {
        let status =
            self.child.try_wait().ok().flatten().filter(|_| !std::mem::replace(&mut self.condition.is_down, true))?;
        let ended = format!("node {} ended ({status})", self.place.id);
        Some(match status.code().and_then(|_| self.last_error()) {
            Some(Death { cause, remedy }) => Death { cause: format!("{ended}: {cause}"), remedy },
            None => Death { cause: ended, remedy: None },
        })
    }

    /// As a `Failure` is printed: the cause, and the remedy indented below it.
    fn last_error(&self) -> Option<Death> {
        let (mut file, mut tail) = (File::open(&self.log).ok()?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(LOG_TAIL_BYTES))).ok()?;
        file.read_to_end(&mut tail).ok()?;
        let tail = format!("\n{}", String::from_utf8_lossy(&tail));
        let mut lines = tail.rsplit_once("\nerror: ")?.1.lines();
        let cause = lines.next()?.to_owned();
        let remedy = lines.map_while(|line| line.strip_prefix("  ")).collect::<Vec<_>>().join("\n");
        Some(Death { cause, remedy: Some(remedy).filter(|remedy| !remedy.is_empty()) })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
