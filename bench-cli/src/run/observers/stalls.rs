//! Notices that the whole generator stood still. A thread that does nothing but sleep times its own wake-ups, because
//! the main thread could not tell a pause from its own slow writing of a file.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use chronik_results::RunResult;

use super::{Observations, Observer};
use crate::failure::Outcome;
use crate::load::Timeline;
use crate::threads::no_thread;

const SLEEP: Duration = Duration::from_millis(50);

pub(super) struct Stalls {
    /// Takes the window's start. Dropping it ends the thread.
    start: Sender<Instant>,
    thread: JoinHandle<Duration>,
}

impl Stalls {
    pub(super) fn start() -> Outcome<Self> {
        let (start, receiver) = mpsc::channel();
        let thread = thread::Builder::new().name("stalls".into()).spawn(move || longest_sleep(&receiver));
        Ok(Self { start, thread: thread.map_err(no_thread)? })
    }
}

/// Time before the window does not count.
fn longest_sleep(start: &Receiver<Instant>) -> Duration {
    let mut longest = Duration::ZERO;
    let Ok(mut since) = start.recv() else { return longest };
    loop {
        let has_ended = start.recv_timeout(SLEEP) == Err(RecvTimeoutError::Disconnected);
        let now = Instant::now();
        longest = longest.max(now.saturating_duration_since(since));
        since = since.max(now);
        if has_ended {
            return longest;
        }
    }
}

impl Observer for Stalls {
    fn begin(&mut self, timeline: &Timeline) {
        let _ = self.start.send(timeline.start());
    }

    fn finish(self: Box<Self>, _: &mut RunResult, seen: &mut Observations) {
        drop(self.start);
        seen.pause = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}
