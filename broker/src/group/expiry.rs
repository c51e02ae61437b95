//! What time does to groups: sessions end, and so do the offsets of deleted topics and of groups that nobody uses.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Committed, ConsumerMembership, Coordinator, is_replaced, write_deletions};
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
            if retention.is_some() {
                // Groups that nobody asks about have to be loaded too.
                for id in self.replicas.led_partitions_of(OFFSETS_TOPIC) {
                    let _ = self.with_shard(id, |_| ());
                }
            }
            let (mut shards, now, now_ms) = (self.shards.lock(), Instant::now(), wall_clock_ms());
            shards.retain(|_, shard| shard.log.is_led());
            let (has_changed, mut members_bytes) = (swept.replace(image.version) != Some(image.version), 0);
            for shard in shards.values_mut() {
                let sweeps = (has_changed || retention.is_some()) && shard.replay().is_ok();
                // A commit that is under way would be followed, and so undone, by its offset's deletion.
                let retention = retention.filter(|_| shard.log.is_replayed_whole());
                shard.groups.by_id.retain(|id, group| {
                    if group.has_members() {
                        group.in_use_at_ms = now_ms;
                        members_bytes += id.len() + group.classic.size_bytes();
                        members_bytes += group.consumer.as_ref().map_or(0, ConsumerMembership::size_bytes);
                    }
                    if sweeps {
                        let in_use_at_ms = group.in_use_at_ms.max(shard.loaded_at_ms);
                        let gone = group.offsets.iter().filter(|(place, committed)| {
                            let has_expired = |retention| is_expired(committed, in_use_at_ms, retention, now_ms);
                            let is_gone = is_replaced(&image, place, committed) || retention.is_some_and(has_expired);
                            is_gone && !group.pending.contains_key(place)
                        });
                        let _ = write_deletions(&shard.log, id, gone.map(|(place, _)| place));
                    }
                    group.classic.tick(now);
                    if let Some(consumer) = &mut group.consumer {
                        consumer.tick(self.config.consumer_session, now);
                    }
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
