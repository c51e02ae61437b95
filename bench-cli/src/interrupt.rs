//! Ctrl-C, SIGTERM and SIGHUP. The first asks for an orderly end. Another, a second or more later,
//! ends the process at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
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

/// Ends set-up if a signal has come.
pub(crate) fn check() -> Outcome {
    if has_come() { Err(Failure::interrupted("nothing was measured")) } else { Ok(()) }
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

/// Does `work`, which may block for seconds, on a thread that is left behind if a signal comes.
pub(crate) fn abandon_on_signal<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Outcome<T> {
    let (sender, receiver) = mpsc::channel();
    let thread = thread::Builder::new().name("set-up".into());
    thread.spawn(move || drop(sender.send(work()))).map_err(crate::probe::no_thread)?;
    Ok(receive(&receiver)?.expect("the thread sends unless it panics"))
}

/// Tries until `attempt` gives a value or fails, or a signal comes. `None` once `patience` is over.
pub(crate) fn retry<T>(patience: Duration, mut attempt: impl FnMut() -> Outcome<Option<T>>) -> Outcome<Option<T>> {
    let began = Instant::now();
    loop {
        check()?;
        let found = attempt()?;
        if found.is_some() || began.elapsed() >= patience {
            return Ok(found);
        }
        thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(100)));
    }
}
