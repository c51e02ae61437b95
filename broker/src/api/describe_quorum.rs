//! DescribeQuorum. Any broker answers, with what the quorum's leader says.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{Listener, Node, PartitionData, ReplicaState, TopicData};
use kafka_protocol::messages::{BrokerId, DescribeQuorumRequest, DescribeQuorumResponse};
use uuid::Uuid;

use super::broker::CONTROLLER_TIMEOUT;
use super::{Broker, Call, Serve, text};
use crate::ids::{NodeId, wall_clock_ms};
use crate::metadata::{Operation, Refusal};
use crate::quorum::{VoterAction, VoterChange};

const METADATA_TOPIC: &str = "__cluster_metadata";
/// A directory id is this and a Raft id. Kafka reserves ids that start with zeros.
const DIRECTORY_PREFIX: u64 = u64::from_be_bytes(*b"chronik\0");

/// The member that a request names as DescribeQuorum does. Without a directory id, the node is enough.
pub(super) fn voter_change(
    broker: &Broker,
    action: VoterAction,
    cluster: Option<&str>,
    node: i32,
    directory: Uuid,
) -> Result<VoterChange, Refusal> {
    let own = broker.replicas.image().cluster_id.map(|id| id.simple().to_string());
    if cluster.is_some_and(|cluster| !cluster.is_empty() && Some(cluster) != own.as_deref()) {
        return Err(Refusal::new(ResponseError::InconsistentClusterId, "the request is for another cluster"));
    }
    Ok(VoterChange { action, node: NodeId(node), raft_id: (!directory.is_nil()).then(|| directory.as_u64_pair().1) })
}

impl Serve for DescribeQuorumRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn serve(self, broker: &Broker, call @ &Call { version, .. }: &Call) -> DescribeQuorumResponse {
        let describe = async {
            broker.check_cluster(call, Operation::Describe)?;
            if self.topics.iter().map(|topic| topic.partitions.len()).sum::<usize>() > 1 {
                return Err(Refusal::new(ResponseError::InvalidRequest, "the metadata log has one partition"));
            }
            broker.quorum.describe(CONTROLLER_TIMEOUT).await
        };
        let quorum = match describe.await {
            Ok(quorum) => quorum,
            Err(refusal) => {
                return DescribeQuorumResponse::default()
                    .with_error_code(refusal.code)
                    .with_error_message(Some(text(refusal)));
            }
        };
        let now_ms = wall_clock_ms();
        let members = |is_voter| {
            let members = quorum.members.iter().filter(|member| member.is_voter == is_voter).map(|member| {
                let end = member.entries.map_or(-1, |entries| entries as i64);
                let heard_ms = member.silence.map_or(-1, |silence| now_ms - silence.as_millis() as i64);
                let directory = Uuid::from_u64_pair(DIRECTORY_PREFIX, member.raft_id);
                ReplicaState::default()
                    .with_replica_id(BrokerId(member.node.0))
                    .with_replica_directory_id(if version >= 2 { directory } else { Uuid::nil() })
                    .with_log_end_offset(end)
                    .with_last_fetch_timestamp(heard_ms)
                    .with_last_caught_up_timestamp(if end >= quorum.committed as i64 { heard_ms } else { -1 })
            });
            members.collect()
        };
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let answer = PartitionData::default().with_partition_index(wanted.partition_index);
                if (topic.topic_name.as_str(), wanted.partition_index) != (METADATA_TOPIC, 0) {
                    return answer.with_error_code(ResponseError::UnknownTopicOrPartition.code());
                }
                answer
                    .with_leader_id(BrokerId(quorum.leader.0))
                    .with_leader_epoch(quorum.term as i32)
                    .with_high_watermark(quorum.committed as i64)
                    .with_current_voters(members(true))
                    .with_observers(members(false))
            });
            TopicData::default().with_partitions(partitions.collect()).with_topic_name(topic.topic_name)
        });
        let nodes = quorum.members.iter().filter(|member| member.is_voter && version >= 2).map(|member| {
            let listener = Listener::default().with_name("CONTROLLER".into()).with_host(text(&member.address.host));
            Node::default()
                .with_node_id(BrokerId(member.node.0))
                .with_listeners(vec![listener.with_port(member.address.port)])
        });
        DescribeQuorumResponse::default().with_topics(topics.collect()).with_nodes(nodes.collect())
    }
}
