//! Ties programs that do not watch their stdin, such as a JVM, to the life of this process.

use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use crate::failure::{Failure, Outcome};
use crate::interrupt;

/// Waits for its stdin to close, and kills its whole group. The kernel sends SIGHUP to a group that loses its
/// parent while a member is paused.
const WATCHDOG: &str = "trap '' HUP INT TERM; read -r line; kill -s KILL 0";

/// Its members are killed when it is dropped, or when this process ends in any way. They do not get the
/// terminal's Ctrl-C.
pub(super) struct ProcessGroup(Child);

/// A member whose output is kept.
pub(super) struct Task {
    child: Child,
    output: std::fs::File,
}

impl ProcessGroup {
    pub(super) fn new() -> Outcome<Self> {
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).process_group(0);
        let child = watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        child.map(Self).map_err(|error| {
            Failure::could_not_run(format!("cannot start /bin/sh: {error}"), "Raise `ulimit -n` and `-u`.")
        })
    }

    pub(super) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.stdin(Stdio::null()).process_group(self.0.id() as i32);
        command
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // This closes the watchdog's stdin first.
        let _ = self.0.wait();
    }
}

impl Task {
    pub(super) fn spawn(command: &mut Command) -> io::Result<Self> {
        let output = tempfile::tempfile()?;
        let child = command.stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
        Ok(Self { child, output })
    }

    /// Gives its status and its output, or `None` if it has not ended in time. Calls `meanwhile` now and then.
    pub(super) fn finish(
        mut self,
        timeout: Duration,
        mut meanwhile: impl FnMut(),
    ) -> Outcome<Option<(ExitStatus, String)>> {
        let status = interrupt::retry(timeout, || {
            meanwhile();
            Ok(self.child.try_wait().ok().flatten())
        })?;
        let mut bytes = Vec::new();
        let _ = self.output.rewind().and_then(|()| self.output.read_to_end(&mut bytes));
        Ok(status.map(|status| (status, String::from_utf8_lossy(&bytes).into_owned())))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
