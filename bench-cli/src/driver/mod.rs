//! How load reaches a broker.

mod access;
mod consumer;
mod fault;
mod ledger;
pub(crate) mod native;
pub(crate) mod rdkafka;
mod reading;
mod sender;
pub(crate) mod settings;
mod traffic;
mod verifier;

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use chronik_results::Workload;

pub(crate) use access::Access;
pub(crate) use consumer::{Pass, consume};
use fault::Fault;
pub(crate) use reading::Group;
pub(crate) use sender::{Carrier, Part, produce};
pub(crate) use settings::{Settings, batch_limit_bytes};
pub(crate) use traffic::{CostFit, RequestTiming, WireCounts};
pub(crate) use verifier::{Subscription, read_back};

use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::load::{Gate, RunId, Timeline};
use crate::probe::no_thread;

/// The longest that a thread of the load sleeps before it looks at the timeline again.
const TICK: Duration = Duration::from_millis(20);
/// For a request of the set-up or the clean-up.
const PATIENCE: Duration = Duration::from_secs(10);
/// Kafka takes about 9 s to notice a dead broker.
const FAILOVER_PATIENCE: Duration = Duration::from_secs(15);
/// A broker that is up answers at the request's timeout, and that answer gets this long.
const ANSWER_GRACE: Duration = Duration::from_millis(50);
/// In the metadata of each offset that a run commits, so that a later run can tell it from an application's.
const COMMIT_MARK: &str = "chronik-bench";

/// Makes the clients that carry the load.
pub(crate) trait Driver: Sync {
    type Group: Group;

    /// What the client is told: the driver's defaults, and over them what was `given`.
    fn producer_settings(workload: &Workload, given: &Settings) -> Settings;
    fn consumer_settings(workload: &Workload, given: &Settings) -> Settings;
    /// Returns once the producer is connected to the topic's leaders.
    fn producer<'pool>(&self, workload: &Workload, shape: &Shape) -> Outcome<Box<dyn Carrier<'pool> + 'pool>>;
    /// Returns once each of `size` members has its partitions.
    fn group(&self, workload: &Workload, id: &str, shape: &Shape, size: usize) -> Outcome<Self::Group>;
}

/// A topic whose every partition has a leader.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) name: String,
    pub(crate) partitions: u32,
    pub(crate) replication: u16,
    /// The address of each broker that leads a partition.
    leaders: BTreeMap<i32, String>,
}

/// Does `work` for all at once: each may wait seconds for the cluster.
pub(crate) fn side_by_side<A: Send, T: Send>(
    all: impl Iterator<Item = A>,
    work: impl Fn(A) -> Outcome<T> + Sync,
) -> Outcome<Vec<T>> {
    thread::scope(|scope| {
        let threads: Vec<_> = all.map(|one| thread::Builder::new().spawn_scoped(scope, || work(one))).collect();
        let join = |thread: std::io::Result<thread::ScopedJoinHandle<'_, _>>| {
            thread.map_err(no_thread)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(join).collect()
    })
}

/// Tries a step of the set-up until it works, or is refused for good. `operation` names the resource too.
fn insist<T>(operation: &str, mut ask: impl FnMut() -> Result<T, Fault>) -> Outcome<T> {
    let mut last = Fault::default();
    let found = interrupt::retry(PATIENCE, || match ask() {
        Err(fault) if fault.is_lasting() => Err(fault.refusal(operation)),
        answer => Ok(answer.map_err(|fault| last = fault).ok()),
    })?;
    found.ok_or_else(|| last.refusal(operation))
}

fn unreachable_leader(broker: i32, address: &str, topic: &str) -> Failure {
    Failure::could_not_run(
        format!("broker {broker} at {address} leads a partition of `{topic}`, and could not be reached within 15 s"),
        "Check that it is up, and that this machine can reach the address in its `advertised.listeners`.\n\
         With many clients, raise `ulimit -n`.",
    )
}

/// What every thread of one run is given.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Job<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) timeline: &'a Timeline,
    pub(crate) gate: &'a Gate,
    pub(crate) run: RunId,
}

/// What a thread knows at its end, besides what it recorded.
#[derive(Debug, Default)]
pub(crate) struct Ending {
    pub(crate) unsent: u64,
    pub(crate) longest_outage_ns: Option<u64>,
    /// In a scenario: when partitions waited for an acknowledgement, from the window's start.
    pub(crate) waits_ns: Vec<std::ops::Range<u64>>,
    /// The consumer had read all that the topic held.
    pub(crate) is_drained: bool,
    /// Why the run was stopped: the cluster refuses what it needs.
    pub(crate) refusal: Option<crate::failure::Failure>,
    pub(crate) audit: Option<Findings>,
    /// Of a producer's requests, or of a consumer's.
    pub(crate) produced: Option<WireCounts>,
    pub(crate) fetched: Option<WireCounts>,
    /// One for each of a producer's connections.
    pub(crate) timings: Vec<RequestTiming>,
    /// Each place beyond which a consumer could not read, in words.
    pub(crate) blocked: Vec<String>,
}

/// What one subscription found when it read back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Findings {
    pub(crate) topic: usize,
    pub(crate) integrity: chronik_results::Integrity,
    /// Acknowledged messages that arrived whole.
    pub(crate) arrived: u64,
}

/// Linux lets a sleep run 50 µs over by default, which a schedule would show as lateness.
fn sleep_precisely() {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1000));
}

/// Sleeps until `until_ns` or for a `TICK`, or until the thread is unparked.
fn park_until(timeline: &Timeline, until_ns: u64) {
    let left = Duration::from_nanos(until_ns.saturating_sub(timeline.now_ns()));
    if !left.is_zero() {
        thread::park_timeout(left.min(TICK));
    }
}
