//! The partitions that this node holds: leading and following, the in-sync set and the high
//! watermark.

mod clients;
mod coordinator_log;
mod fetcher;
mod flush_queue;
mod follower_session;
mod leadership;
mod log_cleaner;
mod messages;
mod partition;
mod reconcile;
mod replication;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod throttle;
mod validation;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

pub(crate) use clients::{Commit, Fetched, Wanted};
pub(crate) use coordinator_log::{CoordinatorLog, as_coordinator, partition_for};
use flush_queue::FlushQueue;
pub(crate) use follower_session::serve_follower;
use kafka_protocol::ResponseError;
use messages::Changed;
use parking_lot::{Mutex, RwLock};
pub(crate) use partition::Partition;
use partition::PartitionContext;
pub(crate) use reconcile::{follow_metadata, maintain_in_sync_sets};
use tokio::sync::watch;
pub(crate) use validation::{Accepted, Rejection, validate};

use crate::config::{Config, Side, ThrottledReplicas, TopicSettings, parse_rate};
use crate::ids::{NodeId, PartitionId, TopicId};
use crate::log::{Disk, Log, Storage};
use crate::metadata::{Image, Topic, is_internal_topic};

/// A budget is kept by removing whole segments, so each is a small part of it.
const SEGMENTS_IN_BUDGET: u64 = 32;
const ROUND_PER_PARTITION: Duration = Duration::from_micros(400);
const DELETED_NAMES_KEPT: usize = 1000;
const LONGEST_ROUND: Duration = Duration::from_secs(10);

pub(crate) struct Replicas {
    dir: PathBuf,
    /// From the node's file.
    defaults: TopicSettings,
    around: Arc<PartitionContext>,
    held: RwLock<HashMap<TopicId, HashMap<u32, Arc<Partition>>>>,
    /// Logs found on disk, until the first image says which are still wanted.
    recovered: Mutex<HashMap<PartitionId, Log>>,
    /// Of the topics deleted last.
    deleted_names: Mutex<VecDeque<String>>,
    /// The image whose roles the partitions have taken, so clients are never told of a leader
    /// here that is not ready.
    image: watch::Sender<Arc<Image>>,
}

/// The slow work that partitions leave to other threads.
struct BackgroundWork {
    flushes: Arc<FlushQueue>,
    /// The logs are over their budget.
    alarms: mpsc::Receiver<()>,
}

/// `<topic>-<index>.<topic id>`. The name is only for people, and is cut to fit a file name.
fn dir_name(topic: &Topic, index: u32) -> String {
    format!("{:.150}-{index}.{}", topic.name, topic.id.0.simple())
}

fn parse_dir_name(name: &str) -> Option<PartitionId> {
    let (name, topic) = name.rsplit_once('.')?;
    Some(PartitionId { topic: TopicId(topic.parse().ok()?), index: name.rsplit_once('-')?.1.parse().ok()? })
}

impl Replicas {
    fn recover(config: &Config, disk: Arc<dyn Disk>, dir: PathBuf) -> io::Result<(Arc<Self>, BackgroundWork)> {
        let storage = Storage::new(disk);
        let mut recovered = HashMap::new();
        for name in storage.disk.list(&dir)? {
            if let Some(id) = parse_dir_name(&name) {
                recovered.insert(id, Log::recover(storage.clone(), dir.join(name))?);
            }
        }
        let flushes = Arc::new(FlushQueue::default());
        let (over_budget, alarms) = mpsc::sync_channel(1);
        let around = PartitionContext {
            me: config.node_id,
            storage,
            flush_before_ack: config.flush_before_ack,
            disk_budget_bytes: config.disk_budget_bytes,
            to_flush: Arc::clone(&flushes),
            over_budget,
            to_review: Changed::default(),
            throttles: Default::default(),
        };
        let replicas = Arc::new(Self {
            dir,
            defaults: config.topic_defaults,
            around: Arc::new(around),
            held: RwLock::default(),
            recovered: Mutex::new(recovered),
            deleted_names: Mutex::default(),
            image: watch::Sender::default(),
        });
        Ok((replicas, BackgroundWork { flushes, alarms }))
    }

    /// Recovers the logs in `dir`, and starts the threads that flush and trim them.
    pub(crate) fn open(config: &Config, disk: Arc<dyn Disk>, dir: PathBuf) -> io::Result<Arc<Self>> {
        let (replicas, BackgroundWork { flushes, alarms }) = Self::recover(config, disk, dir)?;
        for _ in 0..config.flush_threads {
            let flushes = Arc::clone(&flushes);
            let work = move || std::iter::repeat_with(|| flushes.take()).for_each(|partition| partition.flush());
            thread::Builder::new().name("flusher".to_owned()).spawn(work)?;
        }
        let (own, interval) = (Arc::clone(&replicas), config.retention_check_interval);
        thread::Builder::new()
            .name("retention".to_owned())
            .spawn(move || log_cleaner::run_retention(&own, &alarms, interval))?;
        let (own, interval) = (Arc::clone(&replicas), config.compaction_check_interval);
        thread::Builder::new()
            .name("compaction".to_owned())
            .spawn(move || log_cleaner::run_compaction(&own, interval))?;
        Ok(replicas)
    }

    pub(crate) fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Arc<Image>> {
        self.image.subscribe()
    }

    pub(crate) fn used_bytes(&self) -> u64 {
        self.around.storage.used_bytes()
    }

    /// `None` unless this node holds a replica of the partition.
    pub(crate) fn size_bytes(&self, id: PartitionId) -> Option<u64> {
        Some(self.get(id)?.state.lock().log.size_bytes())
    }

    /// Whether an image gives this node a replica of the partition.
    fn is_assigned(&self, image: &Image, id: PartitionId) -> bool {
        image.partition(id).is_some_and(|state| state.replicas.contains(&self.around.me))
    }

    pub(crate) fn get(&self, id: PartitionId) -> Option<Arc<Partition>> {
        self.held.read().get(&id.topic)?.get(&id.index).cloned()
    }

    pub(crate) fn led_partitions_of(&self, topic: &str) -> Vec<PartitionId> {
        let image = self.image();
        let Some(topic) = image.topic_named(topic) else { return Vec::new() };
        let led = (0..).zip(&topic.partitions).filter(|(_, state)| state.leader == Some(self.around.me));
        led.map(|(index, _)| PartitionId { topic: topic.id, index }).collect()
    }

    fn all(&self) -> Vec<Arc<Partition>> {
        self.held.read().values().flat_map(HashMap::values).cloned().collect()
    }

    /// The time between two visits to every partition. It grows with their number, so that a large node
    /// is as cheap to leave idle as a small one.
    fn round_interval(&self, least: Duration) -> Duration {
        least.max(ROUND_PER_PARTITION * self.image.borrow().partition_count() as u32).min(least.max(LONGEST_ROUND))
    }

    /// The partition that a client names.
    pub(crate) fn find(&self, topic: &str, index: i32) -> Result<Arc<Partition>, ResponseError> {
        let id = self.image.borrow().partition_named(topic, index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        self.get(id).ok_or(ResponseError::NotLeaderOrFollower)
    }

    /// Makes the partitions match an image, and returns the logs of deleted topics and of replicas that have
    /// moved away. Such a log has to be gone before an image that assigns it again is adopted.
    fn adopt(
        &self,
        image: Arc<Image>,
        now: Instant,
        fetcher_for: &mut impl FnMut(NodeId) -> Arc<Changed>,
    ) -> Vec<(PartitionId, Log)> {
        let me = self.around.me;
        for side in Side::BOTH {
            let rate = image.dynamic_setting(me, side.rate_setting()).and_then(parse_rate);
            self.around.throttles[side as usize].lock().set_rate(rate, now);
        }
        let mut recovered = std::mem::take(&mut *self.recovered.lock());
        let mut doomed = Vec::new();
        let earlier = self.image();
        for (id, _) in image.topics_changed_since(&earlier).filter(|(_, topic)| topic.is_none()) {
            let mut names = self.deleted_names.lock();
            names.truncate(DELETED_NAMES_KEPT);
            earlier.topic(id).into_iter().for_each(|topic| names.push_front(topic.name.clone()));
        }
        let defaults = self.topic_defaults(&image);
        if defaults != self.topic_defaults(&earlier) {
            for partition in self.all() {
                if let Some(topic) = image.topic(partition.id.topic) {
                    partition.state.lock().settings = self.settings_of(topic, defaults);
                }
            }
        }
        for (id, topic) in image.topics_changed_since(&earlier) {
            let Some(topic) = topic else {
                let partitions = self.held.write().remove(&id).unwrap_or_default();
                doomed.extend(partitions.values().map(|partition| (partition.id, partition.close())));
                continue;
            };
            let settings = self.settings_of(topic, defaults);
            let throttled = Side::BOTH.map(|side| ThrottledReplicas::of(&topic.configs, side));
            doomed.extend(self.release_moved(&image, id));
            for (index, state) in (0..).zip(&topic.partitions).filter(|(_, state)| state.replicas.contains(&me)) {
                let id = PartitionId { topic: id, index };
                let partition = self.get(id).unwrap_or_else(|| self.hold(topic, id, settings, recovered.remove(&id)));
                partition.state.lock().settings = settings;
                for (is_throttled, replicas) in partition.is_throttled.iter().zip(&throttled) {
                    is_throttled.store(replicas.contains(index, me), Relaxed);
                }
                partition.assume(state, now, &mut *fetcher_for);
            }
        }
        self.image.send_replace(image);
        doomed.extend(recovered);
        doomed.retain(|(_, log)| log.size_bytes() > 0);
        doomed
    }

    /// Closes the topic's replicas that the image no longer gives this node, and hands over their logs.
    fn release_moved(&self, image: &Image, topic: TopicId) -> Vec<(PartitionId, Log)> {
        let moved: Vec<_> = match self.held.write().get_mut(&topic) {
            Some(held) => held.extract_if(|_, partition| !self.is_assigned(image, partition.id)).collect(),
            None => Vec::new(),
        };
        moved.into_iter().map(|(_, partition)| (partition.id, partition.close())).collect()
    }

    /// With the settings that the broker was given while it ran.
    pub(crate) fn topic_defaults(&self, image: &Image) -> TopicSettings {
        self.defaults.with_dynamic(|name| image.dynamic_setting(self.around.me, name))
    }

    fn settings_of(&self, topic: &Topic, defaults: TopicSettings) -> TopicSettings {
        let mut settings = defaults.stored(&topic.configs);
        if let Some(budget) = self.around.disk_budget_bytes {
            settings.segment_bytes = settings.segment_bytes.min((budget / SEGMENTS_IN_BUDGET).max(64 << 10));
        }
        settings
    }

    fn hold(&self, topic: &Topic, id: PartitionId, settings: TopicSettings, log: Option<Log>) -> Arc<Partition> {
        let mut log =
            log.unwrap_or_else(|| Log::new(self.around.storage.clone(), self.dir.join(dir_name(topic, id.index))));
        log.has_predecessor = self.deleted_names.lock().contains(&topic.name);
        let (name, is_internal) = (format!("{}-{}", topic.name, id.index), is_internal_topic(&topic.name));
        let partition = Arc::new(Partition::new(id, name, settings, is_internal, log, Arc::clone(&self.around)));
        self.held.write().entry(id.topic).or_default().insert(id.index, Arc::clone(&partition));
        partition
    }

    /// Puts every log on disk with a checkpoint, so that the next start reads none of them.
    pub(crate) fn close(&self) -> io::Result<()> {
        let logs: Vec<_> = self.all().iter().map(|partition| partition.close()).collect();
        let outcomes: Vec<_> = logs.into_iter().map(|mut log| log.close()).collect();
        outcomes.into_iter().collect()
    }
}
