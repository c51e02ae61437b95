//! One node, as a child process.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};

use super::{Launcher, NodeLayout};
use crate::cluster::{Condition, LOG_FILE};
use crate::failure::{Failure, Outcome};

/// Kafka logs its shutdown and several stack traces after the error.
const LOG_TAIL_BYTES: u64 = 256 << 10;

/// Why a node ended by itself.
pub(in crate::cluster) struct Death {
    pub(in crate::cluster) cause: String,
    /// The node's own, if it gave one.
    pub(in crate::cluster) remedy: Option<String>,
    pub(in crate::cluster) is_port_taken: bool,
}

/// Dropping it kills the process.
pub(super) struct Process {
    pub(super) layout: NodeLayout,
    child: Child,
    log: PathBuf,
    /// What is before this in the log is of the node's earlier processes.
    log_start: u64,
    pub(super) condition: Condition,
}

impl Process {
    pub(super) fn spawn(launcher: &dyn Launcher, layout: &NodeLayout) -> Outcome<Self> {
        let (mut command, site) = (launcher.command(layout)?, launcher.site());
        let log = site.node_folder(layout).join(LOG_FILE);
        let open = || {
            let file = File::options().create(true).append(true).open(&log)?;
            io::Result::Ok((file.metadata()?.len(), file.try_clone()?, file))
        };
        let (log_start, stdout, stderr) = open().map_err(|error| site.unwritable(error))?;
        let child = command.stdout(stdout).stderr(stderr).spawn().map_err(|error| {
            let cause = format!("cannot start {}: {error}", command.get_program().display());
            Failure::could_not_run(cause, launcher.remedy().unwrap_or("Raise `ulimit -n` and `-u`."))
        })?;
        Ok(Self { layout: *layout, child, log, log_start, condition: Condition::default() })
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

    pub(super) fn new_death(&mut self, launcher: &dyn Launcher) -> Option<Death> {
        let status =
            self.child.try_wait().ok().flatten().filter(|_| !std::mem::replace(&mut self.condition.is_down, true))?;
        let ended = format!("node {} ended ({status})", self.layout.id);
        Some(match status.code().and_then(|_| launcher.last_error(&self.log_tail().ok()?)) {
            Some(told) => Death { cause: format!("{ended}: {}", told.cause), ..told },
            None => Death { cause: ended, remedy: None, is_port_taken: false },
        })
    }

    fn log_tail(&self) -> io::Result<String> {
        let (mut file, mut tail) = (File::open(&self.log)?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES).max(self.log_start)))?;
        file.read_to_end(&mut tail)?;
        Ok(String::from_utf8_lossy(&tail).into_owned())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
