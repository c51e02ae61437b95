//! Keeps track of who leads the run's partitions, for all of its clients together. However many of them miss a
//! leader, the cluster gets one request at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use chronik_client::{Client, Metadata, TopicMetadata, within};
use futures_util::stream::{FuturesUnordered, StreamExt};
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use crate::driver::TopicInfo;

/// So that a new leader is found without an error.
const REFRESH_PERIOD: Duration = Duration::from_secs(5);
/// Metadata is asked for less often where it is large: for each partition of the largest topic in doubt, and of all.
const PAUSE_PER_PARTITION: [Duration; 2] = [Duration::from_micros(20), Duration::from_micros(1)];
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// Tells a client that the control thread has something for it.
#[derive(Debug, Default)]
pub(super) struct Notification {
    is_pending: AtomicBool,
    pub(super) waker: AtomicWaker,
}

impl Notification {
    pub(super) fn send(&self) {
        self.is_pending.store(true, Ordering::Release);
        self.waker.wake();
    }

    #[inline]
    pub(super) fn is_pending(&self) -> bool {
        self.is_pending.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn take(&self) -> bool {
        self.is_pending() && self.is_pending.swap(false, Ordering::Acquire)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Leader {
    /// Negative if there is none.
    pub(super) broker: i32,
    /// Negative if the cluster does not tell it.
    pub(super) epoch: i32,
}

/// Where a topic's partitions are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Routes {
    pub(super) addresses: BTreeMap<i32, String>,
    /// By partition. Those that were added during the run are left out.
    pub(super) leaders: Vec<Leader>,
    topic_id: Uuid,
}

impl Routes {
    /// Takes in what one broker says, which may be behind. True if anything has changed.
    fn follow(&mut self, brokers: &BTreeMap<i32, String>, topic: &TopicMetadata) -> bool {
        let before = self.clone();
        self.addresses.extend(brokers.clone());
        self.topic_id = topic.id;
        for (partition, found) in &topic.partitions {
            let Some(known) = self.leaders.get_mut(*partition as usize) else { continue };
            // A topic that was made anew counts its epochs anew.
            if topic.id != before.topic_id || !(0..known.epoch).contains(&found.epoch) {
                *known = Leader { broker: found.leader, epoch: found.epoch };
            }
        }
        *self != before
    }
}

pub(super) struct WatchedTopic {
    pub(super) name: String,
    routes: watch::Sender<Routes>,
    is_in_doubt: AtomicBool,
    some_doubt: Arc<Notify>,
    clients: Mutex<Vec<Weak<Notification>>>,
}

impl WatchedTopic {
    pub(super) fn partitions(&self) -> u32 {
        self.routes.borrow().leaders.len() as u32
    }

    /// The client is told of each change.
    pub(super) fn subscribe(&self, client: &Arc<Notification>) -> watch::Receiver<Routes> {
        self.clients.lock().push(Arc::downgrade(client));
        self.routes.subscribe()
    }

    /// Has the routes asked for again, soon.
    #[inline]
    pub(super) fn doubt(&self) {
        if !self.is_in_doubt.load(Ordering::Relaxed) {
            self.is_in_doubt.store(true, Ordering::Relaxed);
            self.some_doubt.notify_one();
        }
    }
}

#[derive(Clone)]
pub(super) struct MetadataRefresh {
    topics: Arc<BTreeMap<String, Arc<WatchedTopic>>>,
    some_doubt: Arc<Notify>,
}

impl MetadataRefresh {
    pub(super) fn new(topics: &[TopicInfo]) -> Self {
        let some_doubt = Arc::new(Notify::new());
        let watched = |topic: &TopicInfo| {
            let leaders = vec![Leader { broker: -1, epoch: -1 }; topic.partitions as usize];
            let watched = WatchedTopic {
                name: topic.name.clone(),
                routes: watch::Sender::new(Routes { addresses: BTreeMap::new(), leaders, topic_id: Uuid::nil() }),
                is_in_doubt: true.into(),
                some_doubt: Arc::clone(&some_doubt),
                clients: Mutex::default(),
            };
            (topic.name.clone(), Arc::new(watched))
        };
        Self { topics: Arc::new(topics.iter().map(watched).collect()), some_doubt }
    }

    pub(super) fn topic(&self, name: &str) -> &Arc<WatchedTopic> {
        &self.topics[name]
    }

    fn publish(&self, metadata: &Metadata) {
        for (name, found) in metadata.topics.iter().filter(|(_, found)| found.error.is_none()) {
            let Some(topic) = self.topics.get(name) else { continue };
            if topic.routes.send_if_modified(|routes| routes.follow(&metadata.brokers, found)) {
                topic.clients.lock().retain(|client| client.upgrade().inspect(|client| client.send()).is_some());
            }
        }
    }

    /// Asks about the topics that are in doubt, at most once a `period`, and about all every few seconds.
    /// Brokers take turns, as any of them may be dead or behind, and none is asked while it owes an answer.
    pub(super) async fn keep_refreshing(self, client: Client, period: Duration) {
        let (mut brokers, mut owing) = (BTreeMap::<i32, String>::new(), BTreeSet::new());
        let (mut requests, mut last_asked) = (FuturesUnordered::new(), None);
        let (mut refresh_at, mut earliest) = (Instant::now(), Instant::now());
        loop {
            let due = async {
                sleep_until(earliest).await;
                let _ = tokio::time::timeout_at(refresh_at, self.some_doubt.notified()).await;
            };
            tokio::select! {
                Some((broker, answer)) = requests.next() => {
                    owing.remove(&broker);
                    if let Ok(metadata) = answer {
                        self.publish(&metadata);
                        brokers = metadata.brokers;
                    }
                    continue;
                }
                () = due => earliest = Instant::now() + period,
            }
            // Before the first answer, only the addresses that the run began with are known.
            let mut turns: Vec<_> =
                brokers.keys().copied().map(Some).chain(brokers.is_empty().then_some(None)).collect();
            turns.sort_by_key(|broker| *broker <= last_asked);
            let Some(broker) = turns.into_iter().find(|broker| !owing.contains(broker)) else {
                self.some_doubt.notify_one();
                continue;
            };
            let wants_all = Instant::now() >= refresh_at;
            if wants_all {
                refresh_at = Instant::now() + REFRESH_PERIOD;
            }
            let (mut names, mut largest, mut total) = (Vec::new(), 0, 0);
            for topic in self.topics.values() {
                let is_in_doubt = topic.is_in_doubt.swap(false, Ordering::Relaxed);
                if is_in_doubt {
                    largest = topic.partitions().max(largest);
                    total += topic.partitions();
                }
                if is_in_doubt || wants_all {
                    names.push(topic.name.clone());
                }
            }
            earliest += PAUSE_PER_PARTITION[0] * largest + PAUSE_PER_PARTITION[1] * total;
            if !names.is_empty() {
                let (address, client) = (broker.map(|id| brokers[&id].clone()), &client);
                requests.push(async move { (broker, ask(client, address, &names).await) });
                owing.insert(broker);
                last_asked = broker;
            }
        }
    }
}

async fn ask(client: &Client, address: Option<String>, topics: &[String]) -> Result<Metadata, chronik_client::Error> {
    if let Some(address) = address
        && let Ok(metadata) = within(REQUEST_TIMEOUT, client.metadata_from(&address, Some(topics))).await
    {
        return Ok(metadata);
    }
    // Every broker may have moved, and then only the addresses that the run began with lead to them.
    within(REQUEST_TIMEOUT, client.metadata(Some(topics))).await
}
