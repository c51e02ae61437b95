//! One node of our broker, as a child process.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use chronik_broker::config::properties_text;
use rustix::process::{Pid, Signal, kill_process};

use super::NodeLayout;
use crate::cluster::{Condition, LOG_FILE};
use crate::failure::{Failure, Outcome};

const LOG_TAIL_BYTES: u64 = 4096;
/// How the broker's error begins if one of its ports is in use.
const PORT_TAKEN: &str = "cannot listen";

/// Why a node ended by itself.
pub(super) struct Death {
    pub(super) cause: String,
    /// The node's own, if it gave one.
    pub(super) remedy: Option<String>,
    pub(super) is_port_taken: bool,
}

/// Dropping it kills the process. So does the death of this one, which closes the node's stdin.
pub(super) struct Process {
    pub(super) layout: NodeLayout,
    child: Child,
    log: PathBuf,
    pub(super) condition: Condition,
}

impl Process {
    pub(super) fn spawn(
        bin: &Path,
        cluster_folder: &Path,
        layout: &NodeLayout,
        settings: &[(String, String)],
    ) -> Outcome<Self> {
        let folder = layout.folder(cluster_folder);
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
        Ok(Self { layout: *layout, child, log, condition: Condition::default() })
    }

    pub(super) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(super) fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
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
        let ended = format!("node {} ended ({status})", self.layout.id);
        Some(match status.code().and_then(|_| self.last_error()) {
            Some(told) => Death { cause: format!("{ended}: {}", told.cause), ..told },
            None => Death { cause: ended, remedy: None, is_port_taken: false },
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
        let is_port_taken = cause.contains(PORT_TAKEN);
        Some(Death { cause, remedy: Some(remedy).filter(|remedy| !remedy.is_empty()), is_port_taken })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
