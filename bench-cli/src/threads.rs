//! Threads and runtimes for work beside the load.

use std::thread::{self, JoinHandle};

use crate::failure::{Failure, Outcome};

pub(crate) fn no_thread(error: std::io::Error) -> Failure {
    Failure::could_not_run(format!("cannot start a thread: {error}"), "Raise `ulimit -n` and `-u`.")
}

pub(crate) fn runtime() -> Outcome<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(no_thread)
}

/// Runs `work` on a thread of its own.
pub(crate) fn in_background(name: &str, work: impl Future<Output = ()> + Send + 'static) -> Outcome<JoinHandle<()>> {
    let runtime = runtime()?;
    let run = move || {
        runtime.block_on(work);
        // A name lookup that hangs must not hold up the end.
        runtime.shutdown_background();
    };
    thread::Builder::new().name(name.to_owned()).spawn(run).map_err(no_thread)
}
