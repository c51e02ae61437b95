//! DescribeCluster.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};

use super::{Broker, Call, Serve, text};
use crate::security::Resource;

const BROKERS: i8 = 1;

impl Serve for DescribeClusterRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn serve(self, broker: &Broker, call: &Call) -> DescribeClusterResponse {
        if self.endpoint_type != BROKERS {
            let refusal =
                DescribeClusterResponse::default().with_error_code(ResponseError::MismatchedEndpointType.code());
            return refusal.with_error_message(Some("controllers do not speak Kafka's protocol; ask a broker".into()));
        }
        let image = broker.replicas.image();
        let brokers = image.brokers().filter(|node| node.is_active || self.include_fenced_brokers).filter_map(|node| {
            let (id, address) = (node.registration.id, node.address_on(&call.caller.listener.name)?);
            let described =
                DescribeClusterBroker::default().with_broker_id(BrokerId(id.0)).with_is_fenced(!node.is_active);
            Some(described.with_host(text(&address.host)).with_port(address.port.into()))
        });
        DescribeClusterResponse::default()
            .with_cluster_id(image.cluster_id.map(|id| text(id.simple())).unwrap_or_default())
            .with_controller_id(BrokerId(broker.admin_node(&image).0))
            .with_cluster_authorized_operations(
                broker.permissions(call).as_bits(Resource::Cluster, self.include_cluster_authorized_operations),
            )
            .with_brokers(brokers.collect())
    }
}
