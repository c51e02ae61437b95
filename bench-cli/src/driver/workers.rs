//! Puts a run's clients on threads.

use std::cell::RefCell;
use std::num::NonZeroUsize;

use super::event_loop::EventLoop;
use super::{Ending, Job};
use crate::failure::Outcome;
use crate::load::Recorder;
use crate::plan::Plan;
use crate::threads::no_thread;

/// One thread of the load. It gives an ending for each of its clients.
pub(crate) type Worker<'a> = Box<dyn FnOnce(Job<'_>, Recorder) -> Vec<Ending> + Send + 'a>;

/// The clients of one thread write in it by turns. None keeps it borrowed while it waits.
pub(crate) type SharedRecorder = RefCell<Recorder>;

/// How the clients of one kind get their threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Threads {
    /// For clients that block.
    OneEach,
    Shared(usize),
}

impl Threads {
    /// For the producers and for the consumers. No thread has both: a large fetch would make a message late.
    pub(crate) fn of(plan: &Plan, producers: usize, consumers: usize) -> [Self; 2] {
        let [of_producers, of_consumers] =
            divide(std::thread::available_parallelism().map_or(1, NonZeroUsize::get), producers, consumers);
        [(plan.is_native(), of_producers), (plan.has_native_consumers(), of_consumers)]
            .map(|(is_native, count)| if is_native { Self::Shared(count) } else { Self::OneEach })
    }

    /// `run` is the whole life of one client.
    pub(crate) fn workers<'a, C: Send + 'a>(
        self,
        clients: impl Iterator<Item = C>,
        run: impl AsyncFn(C, Job<'_>, &SharedRecorder) -> Ending + Copy + Send + 'a,
    ) -> Outcome<Vec<Worker<'a>>> {
        let Self::Shared(count) = self else {
            let alone = |client: C| -> Worker<'a> {
                Box::new(move |job, recorder| {
                    sleep_precisely();
                    vec![pollster::block_on(run(client, job, &RefCell::new(recorder)))]
                })
            };
            return Ok(clients.map(alone).collect());
        };
        let mut shares: Vec<Vec<C>> = (0..count).map(|_| Vec::new()).collect();
        clients.enumerate().for_each(|(index, client)| shares[index % count].push(client));
        let together = |clients: Vec<C>| -> Outcome<Worker<'a>> {
            let event_loop = EventLoop::new().map_err(no_thread)?;
            Ok(Box::new(move |job, recorder| {
                sleep_precisely();
                let recorder = RefCell::new(recorder);
                event_loop.run(clients.into_iter().map(|client| run(client, job, &recorder)))
            }))
        };
        shares.into_iter().map(together).collect()
    }
}

/// A thread for each core. Each kind may have half of them, and what the other leaves.
fn divide(cores: usize, producers: usize, consumers: usize) -> [usize; 2] {
    let for_producers = cores.saturating_sub(consumers).max(cores.div_ceil(2)).min(producers);
    [for_producers, (cores - for_producers).max(1).min(consumers)]
}

/// Linux lets a sleep run 50 µs over by default, which a schedule would show as lateness.
pub(super) fn sleep_precisely() {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1000));
}

#[cfg(test)]
mod tests {
    #[test]
    fn clients_get_a_thread_each_until_the_cores_run_out() {
        for (cores, producers, consumers, threads) in [
            (8, 1, 0, [1, 0]),
            (8, 3, 2, [3, 2]),
            (8, 0, 100, [0, 8]),
            (2, 4000, 4000, [1, 1]),
            (1, 1, 1, [1, 1]),
            (8, 1, 1000, [1, 7]),
            (8, 1000, 1, [7, 1]),
            (16, 4, 64, [4, 12]),
            (8, 1000, 8, [4, 4]),
        ] {
            assert_eq!(super::divide(cores, producers, consumers), threads);
        }
    }
}
