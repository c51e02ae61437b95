//! What time does to groups: sessions end, and so do the offsets of deleted topics and of groups that nobody uses.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Committed, Coordinator, is_replaced, write_deletions};
use crate::ids::wall_clock_ms;
use crate::metadata::OFFSETS_TOPIC;

const TICK: Duration = Duration::from_millis(200);
const TICKS_BETWEEN_EXPIRIES: u64 = 25;

/// As in Kafka, the time counts from the commit, or from when the group's last member left if that is later.
fn is_expired(committed: &Committed, in_use_at_ms: i64, retention: Duration, now_ms: i64) -> bool {
    now_ms.saturating_sub(committed.at_ms.max(in_use_at_ms)) >= retention.as_millis() as i64
}

impl Coordinator {
    /// Also gives up the groups of partitions that this node no longer leads.
    pub(crate) async fn keep_time(&self) {
        let mut swept = None;
        for tick in 0u64.. {
            tokio::time::sleep(TICK).await;
            let image = self.replicas.image();
            let retention = self.config.offsets_retention.filter(|_| tick.is_multiple_of(TICKS_BETWEEN_EXPIRIES));
            if let Some((topic, _)) = image.topic_named(OFFSETS_TOPIC).zip(retention) {
                // Groups that nobody asks about have to be loaded too.
                for index in 0..topic.partitions.len() {
                    let _ = self.with_shard(index, |_| ());
                }
            }
            let (mut shards, now, now_ms) = (self.shards.lock(), Instant::now(), wall_clock_ms());
            shards.retain(|_, shard| shard.partition.readable(shard.epoch).is_ok());
            let (has_changed, mut members_bytes) = (swept.replace(image.version) != Some(image.version), 0);
            for shard in shards.values_mut() {
                let sweeps = (has_changed || retention.is_some()) && shard.replay().is_ok();
                // A commit that is under way would be followed, and so undone, by its offset's deletion.
                let retention = retention.filter(|_| shard.partition.log_end() == Ok(shard.replayed));
                shard.groups.retain(|id, group| {
                    if !group.membership.is_empty() {
                        group.in_use_at_ms = now_ms;
                        members_bytes += id.len() + group.membership.size_bytes();
                    }
                    if sweeps {
                        let in_use_at_ms = group.in_use_at_ms.max(shard.loaded_at_ms);
                        let gone = group.offsets.iter().filter(|(place, committed)| {
                            is_replaced(&image, place, committed)
                                || retention
                                    .is_some_and(|retention| is_expired(committed, in_use_at_ms, retention, now_ms))
                        });
                        let _ = write_deletions(&shard.partition, id, gone.map(|(place, _)| place));
                    }
                    group.membership.tick(now);
                    group.deliver();
                    !group.is_unused()
                });
            }
            self.members_bytes.store(members_bytes, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_expires_after_both_its_commit_and_its_groups_last_member() {
        let expired = |(at_ms, in_use_at_ms, now_ms)| {
            let (topic, offset, leader_epoch, metadata) = Default::default();
            let committed = Committed { topic, offset, leader_epoch, metadata, at_ms };
            is_expired(&committed, in_use_at_ms, Duration::from_secs(60), now_ms)
        };
        let cases = [(0, 0, 59_999), (0, 0, 60_000), (0, 1, 60_000), (1, 0, 60_000), (0, 500_000, 500_000)];
        assert_eq!(cases.map(expired), [false, true, false, false, false]);
    }
}
