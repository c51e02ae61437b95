//! DescribeLogDirs: the size of each replica in this node's one data directory.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use super::{Broker, Call, Serve, text};
use crate::ids::PartitionId;
use crate::metadata::{Image, Operation};

impl Serve for DescribeLogDirsRequest {
    const SERVED: RangeInclusive<i16> = 1..=4;

    fn is_heavy(&self, _: &Image) -> bool {
        true
    }

    async fn serve(self, broker: &Broker, call @ &Call { version, .. }: &Call) -> DescribeLogDirsResponse {
        if let Err(refusal) = broker.check_cluster(call, Operation::Describe) {
            // Earlier versions have no such field.
            return DescribeLogDirsResponse::default().with_error_code(if version >= 3 { refusal.code } else { 0 });
        }
        let image = broker.replicas.image();
        let wanted: Option<BTreeSet<_>> = self.topics.map(|topics| {
            let named = topics.iter().flat_map(|topic| topic.partitions.iter().map(|index| (&topic.topic, *index)));
            named.filter_map(|(name, index)| image.partition_named(name, index)).collect()
        });
        let topics = image.topics().filter_map(|topic| {
            let ids = (0..topic.partitions.len() as u32).map(|index| PartitionId { topic: topic.id, index });
            let held = ids.filter(|id| wanted.as_ref().is_none_or(|wanted| wanted.contains(id))).filter_map(|id| {
                let partition = DescribeLogDirsPartition::default().with_partition_index(id.index as i32);
                Some(partition.with_partition_size(broker.replicas.size_bytes(id)? as i64))
            });
            let held = Some(held.collect::<Vec<_>>()).filter(|held| !held.is_empty())?;
            Some(DescribeLogDirsTopic::default().with_name(TopicName(text(&topic.name))).with_partitions(held))
        });
        let dir = &broker.config.data_dir;
        let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.clone());
        let mut result =
            DescribeLogDirsResult::default().with_log_dir(text(dir.display())).with_topics(topics.collect());
        if version >= 4
            && let Ok(volume) = rustix::fs::statvfs(&dir)
        {
            let bytes = |blocks: u64| i64::try_from(blocks.saturating_mul(volume.f_frsize)).unwrap_or(i64::MAX);
            result = result.with_total_bytes(bytes(volume.f_blocks)).with_usable_bytes(bytes(volume.f_bavail));
        }
        DescribeLogDirsResponse::default().with_results(vec![result])
    }
}
