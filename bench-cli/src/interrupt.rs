//! Ctrl-C, SIGTERM and SIGHUP. The first asks for an orderly end. Another, a second or more later,
//! ends the process at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::failure::{Exit, Failure, Outcome};

/// `timeout` and some shells deliver one signal twice: to the process, and to its group.
const ECHO: Duration = Duration::from_secs(1);

const POLL_PERIOD: Duration = Duration::from_millis(50);

static HAS_COME: AtomicBool = AtomicBool::new(false);

pub(crate) fn listen() -> Outcome {
    let refused =
        |error| Failure::could_not_run(format!("cannot catch signals: {error}"), "Raise `ulimit -n` and `-u`.");
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).map_err(refused)?;
    let wait = move || {
        let mut first = None;
        for _ in signals.forever() {
            HAS_COME.store(true, Ordering::Relaxed);
            if first.get_or_insert_with(Instant::now).elapsed() >= ECHO {
                signal_hook::low_level::exit(Exit::Interrupted as i32);
            }
        }
    };
    thread::Builder::new().name("signals".into()).spawn(wait).map(drop).map_err(refused)
}

pub(crate) fn has_come() -> bool {
    HAS_COME.load(Ordering::Relaxed)
}

fn nothing_measured() -> Failure {
    Failure::interrupted("nothing was measured")
}

/// Ends set-up if a signal has come.
pub(crate) fn check() -> Outcome {
    if has_come() { Err(nothing_measured()) } else { Ok(()) }
}

pub(crate) async fn signalled() {
    while !has_come() {
        tokio::time::sleep(POLL_PERIOD).await;
    }
}

/// Gives `work` up if a signal comes.
pub(crate) async fn unless_signalled<T>(work: impl Future<Output = T>) -> Outcome<T> {
    tokio::select! {
        done = work => Ok(done),
        () = signalled() => Err(nothing_measured()),
    }
}

/// Waits for a value, or for a signal. `None` if the sender has gone.
pub(crate) fn receive<T>(receiver: &Receiver<T>) -> Outcome<Option<T>> {
    loop {
        match receiver.recv_timeout(POLL_PERIOD) {
            Err(RecvTimeoutError::Timeout) => check()?,
            received => return Ok(received.ok()),
        }
    }
}

/// Tries until `attempt` gives a value or fails, or a signal comes. `None` once `timeout` is over.
pub(crate) fn retry<T>(timeout: Duration, mut attempt: impl FnMut() -> Outcome<Option<T>>) -> Outcome<Option<T>> {
    let began = Instant::now();
    loop {
        check()?;
        let found = attempt()?;
        if found.is_some() || began.elapsed() >= timeout {
            return Ok(found);
        }
        thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(100)));
    }
}
