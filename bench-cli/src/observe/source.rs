//! What the probe reads several times a second: the brokers' metadata, the quorum, and our own nodes' metrics.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};

use super::counters::NodeReading;
use super::kafka::{Kafka, Reading};
use super::{LEAD, Layout, PERIOD, READ_TIMEOUT, Shared, scrape};

const ROUNDS_PER_LOOK: u64 = 3;
/// Of DescribeQuorum, where only the voters are taken from it.
const VOTERS_PERIOD: Duration = Duration::from_millis(500);

/// A broker that has hung must not hold up the news of its own successor, so the first try is a short one.
fn first_timeout(usual: Duration) -> Duration {
    (10 * usual).clamp(PERIOD, READ_TIMEOUT)
}

pub(super) enum Source {
    /// With the time that its last answer took.
    Kafka(Box<Kafka>, Duration),
    /// The same for DescribeQuorum. It hangs while the quorum has no leader, and the metadata must not wait for it.
    Quorum(Box<Kafka>, Duration),
    /// A broker that is cut off from the others goes on telling old leaders, so several are asked in turn.
    /// Each has that long to answer.
    Witnesses(Vec<Kafka>, Duration),
    Node(i32, String),
}

impl Source {
    pub(super) async fn read(&mut self, shared: &Mutex<Shared>) {
        match self {
            Self::Kafka(kafka, usual) => {
                let began = Instant::now();
                let reading = match timeout(first_timeout(*usual), kafka.read()).await {
                    Ok(reading) => reading,
                    Err(_) => timeout(READ_TIMEOUT, kafka.read()).await.ok().flatten(),
                };
                *usual = began.elapsed();
                let mut shared = shared.lock();
                if let Some(reading) = &reading {
                    shared.layout.get_or_insert_with(|| Arc::new(Layout::of(reading)));
                }
                let (leaders, view) = reading.map(|reading| (reading.leaders, reading.view)).unzip();
                let at_s = shared.at_s();
                if let Some(view) = view {
                    shared.counters.listed(view, true, at_s);
                }
                shared.counters.leaders(leaders.filter(|leaders| !leaders.is_empty()), at_s);
            }
            Self::Quorum(kafka, usual) => {
                let (is_for_voters_only, began) = (shared.lock().counters.has_nodes(), Instant::now());
                let description = match timeout(first_timeout(*usual), kafka.describe_quorum()).await {
                    Ok(description) => description,
                    Err(_) if is_for_voters_only => None,
                    Err(_) => timeout(READ_TIMEOUT, kafka.describe_quorum()).await.ok().flatten(),
                };
                *usual = began.elapsed();
                let mut shared = shared.lock();
                let at_s = shared.at_s();
                shared.counters.described(description, at_s);
                shared.denials.has_quorum = kafka.is_quorum_denied;
            }
            Self::Witnesses(witnesses, brief) => {
                witnesses.rotate_left(1);
                let Ok(Some(Reading { mut leaders, view })) = timeout(*brief, witnesses[0].read()).await else {
                    return;
                };
                let mut shared = shared.lock();
                let at_s = shared.at_s();
                shared.counters.listed(view, false, at_s);
                // Without an epoch, old news could not be told from a move back.
                leaders.retain(|leader| leader.epoch >= 0);
                if !leaders.is_empty() {
                    shared.counters.leaders(Some(leaders), at_s);
                }
            }
            Self::Node(id, address) => {
                let metrics = timeout(READ_TIMEOUT, scrape(address)).await.ok().flatten();
                let mut shared = shared.lock();
                let at_s = shared.at_s();
                if let Some(metrics) = &metrics {
                    shared.parts.observe(*id, Some(*id), metrics, at_s);
                }
                shared.counters.node(*id, metrics.as_ref().and_then(NodeReading::from_metrics), at_s);
            }
        }
    }

    fn period(&self, shared: &Mutex<Shared>) -> Duration {
        if matches!(self, Self::Quorum(..)) && shared.lock().counters.has_nodes() { VOTERS_PERIOD } else { PERIOD }
    }

    /// Begins to read each node that has joined since the last look.
    async fn look_for_newcomers(
        &self,
        shared: &Arc<Mutex<Shared>>,
        alive: &watch::Receiver<()>,
        tasks: &mut JoinSet<()>,
    ) {
        let Self::Kafka(kafka, _) = self else { return };
        for (id, address) in timeout(PERIOD, kafka.nodes()).await.ok().flatten().unwrap_or_default() {
            if shared.lock().counters.welcome(id) {
                tasks.spawn(Self::Node(id, address).keep_reading(Arc::clone(shared), alive.clone()));
            }
        }
    }

    pub(super) fn keep_reading(
        mut self,
        shared: Arc<Mutex<Shared>>,
        alive: watch::Receiver<()>,
    ) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let (mut newcomers, mut ending) = (JoinSet::new(), alive.clone());
            let periodically = async {
                for round in 1u64.. {
                    let now = Instant::now();
                    let lead =
                        shared.lock().window_start.and_then(|start| start.checked_sub(LEAD)).filter(|at| *at > now);
                    let next = now + self.period(&shared);
                    sleep_until(lead.map_or(next, |lead| lead.min(next)).into()).await;
                    self.read(&shared).await;
                    if round.is_multiple_of(ROUNDS_PER_LOOK) && shared.lock().counters.has_nodes() {
                        self.look_for_newcomers(&shared, &alive, &mut newcomers).await;
                    }
                }
            };
            tokio::select! {
                _ = ending.changed() => {}
                () = periodically => {}
            }
            tokio::join!(self.read(&shared), newcomers.join_all());
        })
    }
}
