//! Threads for work that one client can make large, so that the threads which serve all clients stay free.

use std::cell::Cell;
use std::io;

use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;

/// With few cores, a thread that inflates would otherwise make one that has a request to serve wait for its turn.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 10;

#[derive(Clone)]
pub(crate) struct Background(Handle);

/// A task ends without a value only by a panic, which stops the node.
async fn joined<T>(task: JoinHandle<T>) -> T {
    match task.await {
        Ok(value) => value,
        Err(_) => std::future::pending().await,
    }
}

fn give_way_to_other_threads() {
    thread_local!(static IS_DONE: Cell<bool> = const { Cell::new(false) });
    if !IS_DONE.replace(true) {
        // Only on Linux does a thread have a priority of its own.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(NICENESS);
    }
}

impl Background {
    /// One thread builds large answers, and up to `threads` more inflate and read. They last as long as the process.
    pub(crate) fn start(threads: usize) -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        let runtime =
            builder.worker_threads(1).max_blocking_threads(threads).thread_name("background").enable_all().build()?;
        Ok(Self(Box::leak(Box::new(runtime)).handle().clone()))
    }

    pub(crate) async fn answer<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        joined(self.0.spawn(work)).await
    }

    /// At a low priority, so `work` must not hold a lock for long.
    pub(crate) async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        joined(self.0.spawn_blocking(|| {
            give_way_to_other_threads();
            work()
        }))
        .await
    }
}
