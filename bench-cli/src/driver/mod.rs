//! How load reaches a broker.

mod access;
mod admin;
mod churn;
mod consumer;
mod consumer_delay;
mod control_client;
mod entry_churn;
mod error;
mod error_name;
mod event_loop;
mod group_search;
mod ledger;
mod membership;
pub(crate) mod native;
pub(crate) mod rdkafka;
mod reading;
mod sender;
pub(crate) mod settings;
mod traffic;
mod transactions;
mod verifier;
mod workers;

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use chronik_results::Warning;

pub(crate) use access::Access;
pub(crate) use admin::{Admin, Creation, TopicState};
pub(crate) use churn::{Churn, churn};
pub(crate) use consumer::{Pass, consume};
pub(crate) use control_client::ControlClient;
pub(crate) use entry_churn::EntryChurn;
pub(crate) use error::ClientError;
pub(crate) use error_name::ErrorName;
pub(crate) use group_search::{GroupSearch, search_groups};
pub(crate) use membership::{MemberChange, Membership};
pub(crate) use reading::ConsumerGroup;
pub(crate) use sender::{Part, Producer, produce};
pub(crate) use settings::{Settings, batch_limit_bytes};
pub(crate) use traffic::{CostFit, RequestTiming, WireCounts};
pub(crate) use transactions::{MOST_TRANSACTION_MESSAGES, transactional_id};
pub(crate) use verifier::{Subscription, read_back};
pub(crate) use workers::{SharedRecorder, Threads, Worker};

use crate::failure::{Failure, Outcome};
use crate::load::{Closed, Gate, RunId, Timeline};
use crate::plan::Plan;

/// The longest that a thread of the load sleeps before it looks at the timeline again.
const TICK: Duration = Duration::from_millis(20);
/// For a request of the set-up or the clean-up.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Kafka takes about 9 s to notice a dead broker.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(15);
/// Kafka creates a topic of 50 partitions for its first transactional id.
const FIRST_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(30);
/// A broker that is up answers at the request's timeout, and that answer gets this long.
const ANSWER_GRACE: Duration = Duration::from_millis(50);
/// In the metadata of each offset that a run commits, so that a later run can tell it from an application's.
const COMMIT_MARK: &str = "chronik-bench";

/// Makes the producers that carry the load.
pub(crate) trait ProducerDriver: Sync {
    type Producer<'pool>: Producer<'pool>;

    /// What the client is told: the driver's defaults, and over them what was `given`.
    fn producer_settings(plan: &Plan, given: &Settings) -> Settings;
    /// One for each of `topics`. Returns once all are connected to their topics' leaders.
    fn producers<'pool>(&self, plan: &Plan, run: RunId, topics: &[&TopicInfo]) -> Outcome<Vec<Self::Producer<'pool>>>;
}

/// Makes the consumers. They need not be of the producers' driver.
pub(crate) trait ConsumerDriver: Sync {
    type Group: ConsumerGroup;

    fn consumer_settings(plan: &Plan, given: &Settings) -> Settings;
    /// One for each id and topic. Returns once each of its `size` members has its partitions.
    fn groups(&self, plan: &Plan, wanted: &[(&str, &TopicInfo)], size: usize) -> Outcome<Vec<Self::Group>>;
    /// Commits what has been read.
    fn leave(&self, groups: Vec<Self::Group>) -> Outcome<Vec<Warning>>;
}

/// A topic whose every partition has a leader.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct TopicInfo {
    pub(crate) name: String,
    pub(crate) partitions: u32,
    pub(crate) replication: u16,
    /// The address of each broker that leads a partition.
    leaders: BTreeMap<i32, String>,
}

impl TopicInfo {
    /// The brokers that lead its partitions.
    pub(crate) fn leaders(&self) -> impl Iterator<Item = i32> {
        self.leaders.keys().copied()
    }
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
    pub(crate) plan: &'a Plan,
    pub(crate) timeline: &'a Timeline,
    pub(crate) gate: &'a Gate,
    pub(crate) run: RunId,
}

/// What a thread knows at its end, besides what it recorded.
#[derive(Debug, Default)]
pub(crate) struct Ending {
    pub(crate) unsent: u64,
    /// From the warm-up on.
    pub(crate) acknowledged: u64,
    pub(crate) longest_outage_ns: Option<u64>,
    /// In a scenario: when partitions waited for an acknowledgement, from the window's start.
    pub(crate) waits_ns: Vec<std::ops::Range<u64>>,
    /// Messages that an idempotent producer gave new sequence numbers, so that no broker could recognise a retry.
    pub(crate) renumbered: u64,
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
    /// Of a producer that has them.
    pub(crate) transactions: Option<chronik_results::Transactions>,
    /// The cluster did not confirm the end of its last one.
    pub(crate) leaves_transaction_open: bool,
    /// Deliveries in a share group that were not a record's first.
    pub(crate) redelivered: u64,
}

/// What one subscription found when it read back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Findings {
    pub(crate) topic: usize,
    pub(crate) found: Closed,
}

/// Sleeps until `until_ns` or for a `TICK`, or until the thread is unparked.
fn park_until(timeline: &Timeline, until_ns: u64) {
    let left = Duration::from_nanos(until_ns.saturating_sub(timeline.now_ns()));
    if !left.is_zero() {
        thread::park_timeout(left.min(TICK));
    }
}
