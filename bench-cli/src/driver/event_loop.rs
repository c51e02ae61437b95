//! Runs many clients on one thread: each is a task that waits for its sockets and for a time.
//!
//! tokio's timers count whole milliseconds, which a schedule would show as lateness. These count nanoseconds.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::io;
use std::mem;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::io::Errno;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime};

const EVENTS_AT_ONCE: usize = 256;
/// The token of the descriptor through which other threads wake a task.
const WAKE_TOKEN: u64 = u64::MAX;
/// That of the timer for waits shorter than epoll can count.
const ALARM_TOKEN: u64 = u64::MAX - 1;
/// Beyond this many tasks, each looks up from an idle wait less often, so that the thread does so no more often.
const TASKS_AT_FULL_RATE: usize = 400;
const MOST_STRETCH: u32 = 25;
/// A task that waits again for the same moment reads the clock anew, and so names a slightly different one.
const SAME_TIME: Duration = Duration::from_micros(2);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// What has happened to a socket. It is told once, so the task has to remember it until it has acted.
#[derive(Debug, Clone, Copy)]
pub(super) struct Readiness {
    /// The number that the task gave the socket.
    pub(super) socket: usize,
    pub(super) is_readable: bool,
    pub(super) is_writable: bool,
    pub(super) is_closed: bool,
}

#[derive(Default)]
struct Waiting {
    until: Option<Instant>,
    sockets: Vec<Readiness>,
    is_ready: bool,
}

/// The tasks that other threads have woken.
struct Woken {
    tasks: Mutex<Vec<usize>>,
    eventfd: OwnedFd,
}

struct TaskWaker(Arc<Woken>, usize);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.0.tasks.lock().push(self.1);
        let _ = rustix::io::write(&self.0.eventfd, &1u64.to_ne_bytes());
    }
}

pub(super) struct EventLoop {
    /// No two are alike, and none is 0.
    id: u64,
    epoll: OwnedFd,
    alarm: OwnedFd,
    /// The time that it was last set to.
    alarm_at: Option<Instant>,
    woken: Arc<Woken>,
    /// By task.
    waiting: Vec<Waiting>,
    timers: BTreeSet<(Instant, usize)>,
    /// The tasks to run next.
    ready: Vec<usize>,
    running: usize,
}

thread_local! {
    static CURRENT: RefCell<Option<EventLoop>> = const { RefCell::new(None) };
}

fn with_current<T>(work: impl FnOnce(&mut EventLoop) -> T) -> T {
    CURRENT.with_borrow_mut(|current| work(current.as_mut().expect("the caller is a task of an event loop")))
}

impl EventLoop {
    pub(super) fn new() -> io::Result<Self> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(&epoll, &eventfd, EventData::new_u64(WAKE_TOKEN), EventFlags::IN | EventFlags::ET)?;
        let alarm = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        epoll::add(&epoll, &alarm, EventData::new_u64(ALARM_TOKEN), EventFlags::IN | EventFlags::ET)?;
        Ok(Self {
            alarm,
            alarm_at: None,
            id: LAST_ID.fetch_add(1, Relaxed) + 1,
            epoll,
            woken: Arc::new(Woken { tasks: Mutex::default(), eventfd }),
            waiting: Vec::new(),
            timers: BTreeSet::new(),
            ready: Vec::new(),
            running: 0,
        })
    }

    /// Returns once every task has ended, with their outputs in the order in which they ended.
    pub(super) fn run<T>(mut self, tasks: impl Iterator<Item = impl Future<Output = T>>) -> Vec<T> {
        let mut tasks: Vec<Option<Pin<Box<_>>>> = tasks.map(|task| Some(Box::pin(task))).collect();
        let waker = |task| Waker::from(Arc::new(TaskWaker(Arc::clone(&self.woken), task)));
        let wakers: Vec<_> = (0..tasks.len()).map(waker).collect();
        self.waiting.resize_with(tasks.len(), Waiting::default);
        (0..tasks.len()).for_each(|task| self.make_ready(task));
        CURRENT.set(Some(self));
        let (mut outputs, mut round) = (Vec::new(), Vec::new());
        let mut events = Vec::with_capacity(EVENTS_AT_ONCE);
        while outputs.len() < tasks.len() {
            with_current(|current| {
                current.gather(&mut events);
                mem::swap(&mut round, &mut current.ready);
            });
            for task in round.drain(..) {
                with_current(|current| current.begin_turn(task));
                let mut context = Context::from_waker(&wakers[task]);
                if let Some(Poll::Ready(output)) = tasks[task].as_mut().map(|one| one.as_mut().poll(&mut context)) {
                    outputs.push(output);
                    tasks[task] = None;
                }
            }
        }
        CURRENT.set(None);
        outputs
    }

    fn make_ready(&mut self, task: usize) {
        if !mem::replace(&mut self.waiting[task].is_ready, true) {
            self.ready.push(task);
        }
    }

    fn begin_turn(&mut self, task: usize) {
        self.running = task;
        self.waiting[task].is_ready = false;
        if let Some(until) = self.waiting[task].until.take() {
            self.timers.remove(&(until, task));
        }
    }

    /// Fills `events`, and waits for the first at most that long. A signal only ends the wait early.
    fn await_events(&self, events: &mut Vec<Event>, timeout: Duration) {
        let room = rustix::buffer::spare_capacity(events);
        let _ = epoll::wait(&self.epoll, room, Timespec::try_from(timeout).ok().as_ref());
    }

    /// epoll counts milliseconds, so the last part of a wait is the alarm's. That stays set while sockets interrupt
    /// the wait: on a virtual machine, setting the processor's timer costs as much as a request does.
    fn timeout_until(&mut self, until: Instant) -> Duration {
        let now = Instant::now();
        let left = until.saturating_duration_since(now);
        if left.is_zero() || left >= Duration::from_millis(1) {
            return Duration::from_millis(left.as_millis() as u64);
        }
        let is_set = self.alarm_at.is_some_and(|at| at > now && at.max(until) - at.min(until) < SAME_TIME);
        if !is_set {
            self.alarm_at = Some(until);
            let it_value = Timespec { tv_sec: 0, tv_nsec: left.subsec_nanos().into() };
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            if timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &once).is_err() {
                return Duration::from_millis(1);
            }
        }
        LONGEST_SLEEP
    }

    /// Sleeps unless a task is ready, and notes which are.
    fn gather(&mut self, events: &mut Vec<Event>) {
        let timeout = match self.timers.first() {
            _ if !self.ready.is_empty() => Duration::ZERO,
            Some(&(until, _)) => self.timeout_until(until),
            None => LONGEST_SLEEP,
        };
        self.await_events(events, timeout);
        loop {
            let count = events.len();
            while let Some(Event { flags, data, .. }) = events.pop() {
                self.note(flags, data.u64());
            }
            // No socket's news waits for a round, which would count as its latency.
            if count < EVENTS_AT_ONCE || self.ready.len() == self.waiting.len() {
                break;
            }
            self.await_events(events, Duration::ZERO);
        }
        let now = Instant::now();
        while let Some(&(_, task)) = self.timers.first().filter(|(until, _)| *until <= now) {
            self.timers.pop_first();
            self.waiting[task].until = None;
            self.make_ready(task);
        }
    }

    fn note(&mut self, flags: EventFlags, token: u64) {
        if token == ALARM_TOKEN {
            return;
        }
        if token == WAKE_TOKEN {
            let tasks = mem::take(&mut *self.woken.tasks.lock());
            return tasks.into_iter().for_each(|task| self.make_ready(task));
        }
        let (task, is_closed) =
            ((token >> 32) as usize, flags.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR));
        self.waiting[task].sockets.push(Readiness {
            socket: token as u32 as usize,
            is_readable: is_closed || flags.contains(EventFlags::IN),
            is_writable: flags.contains(EventFlags::OUT),
            is_closed,
        });
        self.make_ready(task);
    }
}

/// Tells this thread's event loop from any other.
pub(super) fn id() -> u64 {
    with_current(|current| current.id)
}

/// From now on, the running task is woken by this socket, for as long as that is open.
pub(super) fn watch(socket: BorrowedFd<'_>, number: usize) -> io::Result<()> {
    with_current(|current| {
        let token = EventData::new_u64((current.running as u64) << 32 | number as u64);
        let flags = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        match epoll::add(&current.epoll, socket, token, flags) {
            // This has its present state told again.
            Err(Errno::EXIST) => Ok(epoll::modify(&current.epoll, socket, token, flags)?),
            added => Ok(added?),
        }
    })
}

/// Hands over what has happened to the running task's sockets.
pub(super) fn take_readiness(each: impl FnMut(Readiness)) {
    with_current(|current| current.waiting[current.running].sockets.drain(..).for_each(each));
}

/// How long a task with nothing to do may sleep, where one alone on its thread would sleep for `tick`.
pub(super) fn idle_time(tick: Duration) -> Duration {
    tick * with_current(|current| (current.waiting.len() / TASKS_AT_FULL_RATE) as u32).clamp(1, MOST_STRETCH)
}

/// Lets the other tasks run. It returns after `timeout`, and sooner if one of the task's sockets has news or the
/// task is woken. On a thread that is one client's alone, it parks that thread.
pub(super) async fn wait(timeout: Duration) {
    let has_loop = CURRENT.with_borrow_mut(|current| {
        let Some(current) = current else { return false };
        let task = current.running;
        if timeout.is_zero() {
            current.make_ready(task);
        } else {
            let until = Instant::now() + timeout;
            current.waiting[task].until = Some(until);
            current.timers.insert((until, task));
        }
        true
    });
    if !has_loop {
        return std::thread::park_timeout(timeout);
    }
    let mut has_waited = false;
    poll_fn(|_| if mem::replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending }).await;
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    const FOREVER: Duration = Duration::from_secs(3600);

    #[test]
    fn a_task_is_told_of_its_own_socket_and_no_other() {
        let pairs: Vec<_> = (0..2 * EVENTS_AT_ONCE).step_by(2).map(|_| UnixStream::pair().unwrap()).collect();
        // Each passes a byte on to the next, and the first needs none.
        let task = async |index: usize| {
            watch(pairs[index].0.as_fd(), index + 7).unwrap();
            let mut heard = (index == 0).then_some(7);
            while heard.is_none() {
                wait(FOREVER).await;
                take_readiness(|news| heard = heard.or(news.is_readable.then_some(news.socket)));
            }
            pairs.get(index + 1).inspect(|(_, next)| (&*next).write_all(b"x").unwrap());
            heard.unwrap()
        };
        let heard = EventLoop::new().unwrap().run((0..pairs.len()).rev().map(&task));
        assert_eq!(heard, Vec::from_iter(7..pairs.len() + 7));
    }

    #[test]
    fn no_wait_ends_before_its_time_without_a_cause() {
        let task = async |micros: u64| {
            let (began, timeout) = (Instant::now(), Duration::from_micros(micros));
            wait(timeout).await;
            began.elapsed() >= timeout
        };
        assert_eq!(EventLoop::new().unwrap().run([0, 1, 300, 1000, 2500].into_iter().map(&task)), [true; 5]);
    }

    #[test]
    fn another_thread_wakes_a_task() {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let task = async move {
            let mut sender = Some(sender);
            let send = poll_fn(|_| Poll::Ready(sender.take().map(|sender| std::thread::spawn(|| sender.send(5)))));
            futures_util::future::join(receiver, send).await.0
        };
        assert_eq!(EventLoop::new().unwrap().run([task].into_iter()), [Ok(5)]);
    }
}
