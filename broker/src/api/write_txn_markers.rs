//! WriteTxnMarkers, with which an operator ends a transaction in a partition. Coordinators use the internal listener.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::limits::Allowance;
use super::{Broker, Call, Serve, code};
use crate::ids::LeaderEpoch;
use crate::metadata::Operation;
use crate::security::Resource;
use crate::transaction::{Ending, ProducerEpoch};

/// They are written one after the other.
const MAX_MARKERS: usize = 100;

impl Serve for WriteTxnMarkersRequest {
    const SERVED: RangeInclusive<i16> = 1..=1;

    async fn serve(self, broker: &Broker, call: &Call) -> WriteTxnMarkersResponse {
        let permissions = broker.permissions(call);
        let may = |operation| permissions.check(operation, Resource::Cluster);
        let admitted = may(Operation::Alter).or_else(|_| may(Operation::ClusterAction));
        let (image, mut allowance, mut markers) = (broker.replicas.image(), Allowance(MAX_MARKERS), Vec::new());
        for marker in self.markers {
            let ending = Ending {
                producer: ProducerEpoch { id: marker.producer_id.0, epoch: marker.producer_epoch },
                is_commit: marker.transaction_result,
                coordinator_epoch: LeaderEpoch(marker.coordinator_epoch),
                serial: None,
            };
            let mut topics = Vec::new();
            for topic in marker.topics {
                let mut partitions = Vec::new();
                for index in topic.partition_indexes {
                    let write = async {
                        admitted?;
                        allowance.take(1).map_err(|_| ResponseError::PolicyViolation)?;
                        let id =
                            image.partition_named(&topic.name, index).ok_or(ResponseError::UnknownTopicOrPartition)?;
                        broker.transactions.write_markers(ending, &[id]).await.into_iter().collect::<Result<(), _>>()
                    };
                    let result = WritableTxnMarkerPartitionResult::default().with_partition_index(index);
                    partitions.push(result.with_error_code(code(&write.await)));
                }
                topics.push(WritableTxnMarkerTopicResult::default().with_name(topic.name).with_partitions(partitions));
            }
            markers.push(WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics));
        }
        WriteTxnMarkersResponse::default().with_markers(markers)
    }
}
