//! A request for each of the broker's APIs, about any number of things.

use std::collections::BTreeSet;
use std::fmt::Debug;

use bytes::Bytes;
use chronik_wire::decode;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{HeaderVersion, Request, StrBytes};

use crate::stand_in::read_frame;
use crate::wire::{Client, text};

pub(crate) const AUTHORIZER: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
/// Kafka's codes.
pub(crate) const TOPIC: i8 = 2;
pub(crate) const BROKER: i8 = 4;
pub(crate) const ANY: i8 = 1;
pub(crate) const READ: i8 = 3;
pub(crate) const WRITE: i8 = 4;
const LITERAL: i8 = 3;
const ALLOW: i8 = 3;

/// A message with these fields, and the defaults of the others.
macro_rules! message {
    ($($kind:ident)::+ { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = $($kind)::+::default();
        $(message.$field = $value;)*
        message
    }};
}
pub(crate) use message;

/// What a request is about.
pub(crate) struct Subjects {
    /// Of topics, groups, users or whatever else the API names.
    pub(crate) names: Vec<StrBytes>,
    /// For each name, where the API has a list in a list.
    pub(crate) indexes: Vec<i32>,
    pub(crate) records: Bytes,
}

pub(crate) struct Encoded {
    pub(crate) api: ApiKey,
    pub(crate) version: i16,
    pub(crate) body: Vec<u8>,
    header_version: i16,
    describe: fn(Bytes, i16) -> String,
}

impl Encoded {
    fn of<R: Request<Response: Debug>>(request: R, version: i16) -> Self {
        let mut body = Vec::new();
        request.encode(&mut body, version).unwrap_or_else(|error| panic!("API {} version {version}: {error}", R::KEY));
        let describe = |mut frame: Bytes, version| {
            decode::<ResponseHeader>(&mut frame, R::Response::header_version(version)).unwrap();
            format!("{:?}", decode::<R::Response>(&mut frame, version).unwrap())
        };
        Self { api: R::KEY.try_into().unwrap(), version, body, header_version: R::header_version(version), describe }
    }

    /// The answer's frame, or `None` if the broker closed the connection.
    pub(crate) fn ask(&self, client: &mut Client) -> Option<Vec<u8>> {
        client.send_raw(self.api as i16, self.version, self.header_version, &self.body);
        read_frame(&mut client.0)
    }

    /// The answer as text, and each error code in it but 0.
    pub(crate) fn answer(&self, client: &mut Client) -> Option<(String, BTreeSet<i16>)> {
        let text = (self.describe)(Bytes::from(self.ask(client)?).slice(4..), self.version);
        let codes = text.split("error_code: ").skip(1).map(|rest| rest.split(',').next().unwrap().parse().unwrap());
        let codes = codes.filter(|code| *code != 0).collect();
        Some((text, codes))
    }
}

/// Each API that the broker advertises, with the versions that can be encoded here.
pub(crate) fn advertised(client: &mut Client) -> Vec<(ApiKey, std::ops::RangeInclusive<i16>)> {
    let all = client.call(3, &ApiVersionsRequest::default()).api_keys.into_iter();
    let first = |api: &api_versions_response::ApiVersion| if api.api_key == 0 { 3 } else { api.min_version };
    all.map(|api| (api.api_key.try_into().unwrap(), first(&api)..=api.max_version)).collect()
}

/// Lets `user` do that to a topic.
pub(crate) fn acl(user: &str, operation: i8, topic: &StrBytes) -> create_acls_request::AclCreation {
    message!(create_acls_request::AclCreation {
        resource_type: TOPIC,
        resource_name: topic.clone(),
        resource_pattern_type: LITERAL,
        principal: text(&format!("User:{user}")),
        host: text("*"),
        operation: operation,
        permission_type: ALLOW,
    })
}

/// Any ACL of that principal, or of any.
pub(crate) fn acl_filter(principal: Option<StrBytes>) -> delete_acls_request::DeleteAclsFilter {
    message!(delete_acls_request::DeleteAclsFilter {
        resource_type_filter: ANY,
        resource_name_filter: None,
        pattern_type_filter: ANY,
        principal_filter: principal,
        host_filter: None,
        operation: ANY,
        permission_type: ANY,
    })
}

pub(crate) fn all_acls() -> DescribeAclsRequest {
    message!(DescribeAclsRequest {
        resource_type_filter: ANY,
        resource_name_filter: None,
        pattern_type_filter: ANY,
        principal_filter: None,
        host_filter: None,
        operation: ANY,
        permission_type: ANY,
    })
}

pub(crate) fn quota(kind: &str, name: &StrBytes, key: &str, rate: f64) -> alter_client_quotas_request::EntryData {
    use alter_client_quotas_request::*;
    message!(EntryData {
        entity: vec![message!(EntityData { entity_type: text(kind), entity_name: Some(name.clone()) })],
        ops: vec![message!(OpData { key: text(key), value: rate })],
    })
}

pub(crate) fn setting(
    kind: i8,
    resource: &StrBytes,
    name: &str,
    value: &str,
) -> incremental_alter_configs_request::AlterConfigsResource {
    use incremental_alter_configs_request::*;
    let configs = vec![message!(AlterableConfig { name: text(name), value: Some(text(value)) })];
    message!(AlterConfigsResource { resource_type: kind, resource_name: resource.clone(), configs: configs })
}

/// With SCRAM-SHA-256.
pub(crate) fn scram_user(
    name: &StrBytes,
    salted_password: &[u8],
) -> alter_user_scram_credentials_request::ScramCredentialUpsertion {
    message!(alter_user_scram_credentials_request::ScramCredentialUpsertion {
        name: name.clone(),
        mechanism: 1,
        iterations: 4096,
        salt: Bytes::from_static(b"salt"),
        salted_password: Bytes::copy_from_slice(salted_password),
    })
}

impl Subjects {
    fn each<T>(&self, item: impl Fn(&StrBytes) -> T) -> Vec<T> {
        self.names.iter().map(item).collect()
    }

    fn topics<T>(&self, item: impl Fn(TopicName) -> T) -> Vec<T> {
        self.each(|name| item(TopicName(name.clone())))
    }

    fn partitions<T>(&self, item: impl Fn(i32) -> T) -> Vec<T> {
        self.indexes.iter().copied().map(item).collect()
    }

    /// It panics at an API that it does not know, so a new handler has to be added here.
    #[rustfmt::skip]
    pub(crate) fn request(&self, api: ApiKey, version: i16) -> Encoded {
        macro_rules! request {
            ($module:ident: $($message:tt)*) => {{
                use kafka_protocol::messages::$module::*;
                Encoded::of(message!($($message)*), version)
            }};
        }
        let (first, group, indexes) = (|| self.names[0].clone(), GroupId(self.names[0].clone()), || self.indexes.clone());
        let (timeout_ms, brokers) = (30_000, || self.partitions(|index| BrokerId(index + 1)));
        match api {
            ApiKey::Produce => request!(produce_request: ProduceRequest {
                acks: -1, timeout_ms: timeout_ms,
                topic_data: self.topics(|name| message!(TopicProduceData {
                    name: name,
                    partition_data: self.partitions(|index| message!(PartitionProduceData { index: index, records: Some(self.records.clone()) })),
                })),
            }),
            ApiKey::Fetch => request!(fetch_request: FetchRequest {
                max_wait_ms: 10, min_bytes: i32::MAX,
                topics: self.topics(|name| message!(FetchTopic {
                    topic: name,
                    partitions: self.partitions(|index| message!(FetchPartition { partition: index, partition_max_bytes: i32::MAX })),
                })),
            }),
            ApiKey::ListOffsets => request!(list_offsets_request: ListOffsetsRequest {
                replica_id: BrokerId(-1),
                topics: self.topics(|name| message!(ListOffsetsTopic {
                    name: name, partitions: self.partitions(|index| message!(ListOffsetsPartition { partition_index: index })),
                })),
            }),
            ApiKey::Metadata => request!(metadata_request: MetadataRequest {
                topics: Some(self.topics(|name| message!(MetadataRequestTopic { name: Some(name) }))),
                include_topic_authorized_operations: version >= 8,
            }),
            ApiKey::OffsetCommit => request!(offset_commit_request: OffsetCommitRequest {
                group_id: group,
                topics: self.topics(|name| message!(OffsetCommitRequestTopic {
                    name: name, partitions: self.partitions(|index| message!(OffsetCommitRequestPartition { partition_index: index })),
                })),
            }),
            ApiKey::OffsetFetch if version >= 8 => request!(offset_fetch_request: OffsetFetchRequest {
                groups: self.each(|name| message!(OffsetFetchRequestGroup {
                    group_id: GroupId(name.clone()),
                    topics: (self.indexes.len() > 1).then(|| vec![message!(OffsetFetchRequestTopics { name: TopicName(first()), partition_indexes: indexes() })]),
                })),
            }),
            ApiKey::OffsetFetch => request!(offset_fetch_request: OffsetFetchRequest {
                group_id: group,
                topics: Some(self.topics(|name| message!(OffsetFetchRequestTopic { name: name, partition_indexes: indexes() }))),
            }),
            ApiKey::OffsetDelete => request!(offset_delete_request: OffsetDeleteRequest {
                group_id: group,
                topics: self.topics(|name| message!(OffsetDeleteRequestTopic {
                    name: name, partitions: self.partitions(|index| message!(OffsetDeleteRequestPartition { partition_index: index })),
                })),
            }),
            ApiKey::FindCoordinator => request!(find_coordinator_request: FindCoordinatorRequest { key: first() }),
            ApiKey::JoinGroup => request!(join_group_request: JoinGroupRequest {
                group_id: GroupId(text("joined")), session_timeout_ms: 10, rebalance_timeout_ms: 10, protocol_type: text("consumer"),
                protocols: self.each(|name| message!(JoinGroupRequestProtocol { name: name.clone(), metadata: vec![0; self.indexes.len()].into() })),
            }),
            ApiKey::SyncGroup => request!(sync_group_request: SyncGroupRequest {
                group_id: group,
                assignments: self.each(|name| message!(SyncGroupRequestAssignment { member_id: name.clone(), assignment: vec![0; self.indexes.len()].into() })),
            }),
            ApiKey::Heartbeat => request!(heartbeat_request: HeartbeatRequest { group_id: group, member_id: first() }),
            ApiKey::LeaveGroup if version < 3 => request!(leave_group_request: LeaveGroupRequest { group_id: group, member_id: first() }),
            ApiKey::LeaveGroup => request!(leave_group_request: LeaveGroupRequest {
                group_id: group, members: self.each(|name| message!(MemberIdentity { group_instance_id: Some(name.clone()) })),
            }),
            ApiKey::DescribeGroups => request!(describe_groups_request: DescribeGroupsRequest { groups: self.each(|name| GroupId(name.clone())) }),
            ApiKey::DeleteGroups => request!(delete_groups_request: DeleteGroupsRequest { groups_names: self.each(|name| GroupId(name.clone())) }),
            ApiKey::ListGroups => request!(list_groups_request: ListGroupsRequest {
                states_filter: if version >= 4 { [self.names.clone(), vec![text("Empty")]].concat() } else { Vec::new() },
            }),
            ApiKey::ApiVersions => request!(api_versions_request: ApiVersionsRequest { client_software_name: first() }),
            ApiKey::SaslHandshake => request!(sasl_handshake_request: SaslHandshakeRequest { mechanism: first() }),
            ApiKey::SaslAuthenticate => request!(sasl_authenticate_request: SaslAuthenticateRequest { auth_bytes: vec![b','; self.names.len()].into() }),
            ApiKey::CreateTopics => request!(create_topics_request: CreateTopicsRequest {
                timeout_ms: timeout_ms,
                topics: self.topics(|name| message!(CreatableTopic { name: name, num_partitions: self.indexes.len() as i32, replication_factor: 1 })),
            }),
            ApiKey::DeleteTopics if version < 6 => request!(delete_topics_request: DeleteTopicsRequest { timeout_ms: timeout_ms, topic_names: self.topics(|name| name) }),
            ApiKey::DeleteTopics => request!(delete_topics_request: DeleteTopicsRequest {
                timeout_ms: timeout_ms, topics: self.topics(|name| message!(DeleteTopicState { name: Some(name) })),
            }),
            ApiKey::CreatePartitions => request!(create_partitions_request: CreatePartitionsRequest {
                timeout_ms: timeout_ms,
                topics: self.topics(|name| message!(CreatePartitionsTopic { name: name, count: 1 + self.indexes.len() as i32, assignments: None })),
            }),
            ApiKey::DeleteRecords => request!(delete_records_request: DeleteRecordsRequest {
                timeout_ms: timeout_ms,
                topics: self.topics(|name| message!(DeleteRecordsTopic {
                    name: name, partitions: self.partitions(|index| message!(DeleteRecordsPartition { partition_index: index, offset: -1 })),
                })),
            }),
            ApiKey::InitProducerId => request!(init_producer_id_request: InitProducerIdRequest { transactional_id: None }),
            ApiKey::OffsetForLeaderEpoch => request!(offset_for_leader_epoch_request: OffsetForLeaderEpochRequest {
                topics: self.topics(|name| message!(OffsetForLeaderTopic {
                    topic: name, partitions: self.partitions(|index| message!(OffsetForLeaderPartition { partition: index })),
                })),
            }),
            ApiKey::DescribeConfigs => request!(describe_configs_request: DescribeConfigsRequest {
                include_synonyms: true,
                resources: self.each(|name| message!(DescribeConfigsResource { resource_type: TOPIC, resource_name: name.clone(), configuration_keys: None })),
            }),
            ApiKey::AlterConfigs => request!(alter_configs_request: AlterConfigsRequest {
                resources: self.each(|name| message!(AlterConfigsResource {
                    resource_type: TOPIC, resource_name: name.clone(),
                    configs: self.partitions(|index| message!(AlterableConfig { name: text("segment.ms"), value: Some(text(&format!("1{index}000"))) })),
                })),
            }),
            ApiKey::IncrementalAlterConfigs => request!(incremental_alter_configs_request: IncrementalAlterConfigsRequest {
                resources: self.each(|name| {
                    let replicas = self.partitions(|index| format!("{index}:1")).into_iter().take(if version == 0 { 3000 } else { usize::MAX });
                    let mut resource = setting(TOPIC, name, "leader.replication.throttled.replicas", &Vec::from_iter(replicas).join(","));
                    resource.configs[0].config_operation = 2;
                    resource
                }),
            }),
            ApiKey::DescribeCluster => request!(describe_cluster_request: DescribeClusterRequest { include_cluster_authorized_operations: true }),
            ApiKey::DescribeQuorum => request!(describe_quorum_request: DescribeQuorumRequest {
                topics: self.each(|_| message!(TopicData {
                    topic_name: TopicName(text("__cluster_metadata")),
                    partitions: self.partitions(|index| message!(PartitionData { partition_index: index })),
                })),
            }),
            ApiKey::AddRaftVoter => request!(add_raft_voter_request: AddRaftVoterRequest {
                voter_id: 9, listeners: self.each(|name| message!(Listener { name: name.clone() })),
            }),
            ApiKey::RemoveRaftVoter => request!(remove_raft_voter_request: RemoveRaftVoterRequest { voter_id: 9 }),
            ApiKey::UnregisterBroker => request!(unregister_broker_request: UnregisterBrokerRequest { broker_id: BrokerId(9) }),
            ApiKey::AlterPartitionReassignments => request!(alter_partition_reassignments_request: AlterPartitionReassignmentsRequest {
                topics: self.topics(|name| message!(ReassignableTopic {
                    name: name,
                    partitions: self.partitions(|index| message!(ReassignablePartition {
                        partition_index: index, replicas: Some(if index == 1 { brokers() } else { vec![BrokerId(1)] }),
                    })),
                })),
            }),
            ApiKey::ListPartitionReassignments => request!(list_partition_reassignments_request: ListPartitionReassignmentsRequest {
                topics: Some(self.topics(|name| message!(ListPartitionReassignmentsTopics { name: name, partition_indexes: indexes() }))),
            }),
            ApiKey::ElectLeaders => request!(elect_leaders_request: ElectLeadersRequest {
                topic_partitions: Some(self.topics(|name| message!(TopicPartitions { topic: name, partitions: indexes() }))),
            }),
            ApiKey::DescribeLogDirs => request!(describe_log_dirs_request: DescribeLogDirsRequest {
                topics: Some(self.topics(|name| message!(DescribableLogDirTopic { topic: name, partitions: indexes() }))),
            }),
            ApiKey::DescribeTopicPartitions => request!(describe_topic_partitions_request: DescribeTopicPartitionsRequest {
                response_partition_limit: i32::MAX, topics: self.topics(|name| message!(TopicRequest { name: name })),
            }),
            ApiKey::DescribeAcls => Encoded::of(all_acls(), version),
            ApiKey::CreateAcls => request!(create_acls_request: CreateAclsRequest { creations: self.each(|name| acl("bo", READ, name)) }),
            ApiKey::DeleteAcls => request!(delete_acls_request: DeleteAclsRequest {
                filters: self.each(|name| acl_filter(Some(name.clone()).filter(|name| name != "t"))),
            }),
            ApiKey::DescribeUserScramCredentials => request!(describe_user_scram_credentials_request: DescribeUserScramCredentialsRequest {
                users: Some(self.each(|name| message!(UserName { name: name.clone() }))),
            }),
            ApiKey::AlterUserScramCredentials => request!(alter_user_scram_credentials_request: AlterUserScramCredentialsRequest {
                upsertions: self.each(|name| scram_user(name, &[7; 32])),
            }),
            ApiKey::DescribeClientQuotas => request!(describe_client_quotas_request: DescribeClientQuotasRequest {
                components: self.each(|_| message!(ComponentData { entity_type: text("user"), match_type: 2, _match: None })),
            }),
            ApiKey::AlterClientQuotas => request!(alter_client_quotas_request: AlterClientQuotasRequest {
                entries: self.each(|name| quota("user", name, "producer_byte_rate", 1e6)),
            }),
            ApiKey::UpdateFeatures => request!(update_features_request: UpdateFeaturesRequest {
                feature_updates: self.each(|name| message!(FeatureUpdateKey { feature: name.clone() })),
            }),
            ApiKey::AddPartitionsToTxn => request!(add_partitions_to_txn_request: AddPartitionsToTxnRequest {
                v3_and_below_transactional_id: TransactionalId(first()),
                v3_and_below_topics: self.topics(|name| message!(AddPartitionsToTxnTopic { name: name, partitions: indexes() })),
            }),
            ApiKey::AddOffsetsToTxn => request!(add_offsets_to_txn_request: AddOffsetsToTxnRequest { transactional_id: TransactionalId(first()), group_id: group }),
            ApiKey::EndTxn => request!(end_txn_request: EndTxnRequest { transactional_id: TransactionalId(first()) }),
            ApiKey::TxnOffsetCommit => request!(txn_offset_commit_request: TxnOffsetCommitRequest {
                transactional_id: TransactionalId(first()), group_id: group,
                topics: self.topics(|name| message!(TxnOffsetCommitRequestTopic {
                    name: name, partitions: self.partitions(|index| message!(TxnOffsetCommitRequestPartition { partition_index: index })),
                })),
            }),
            ApiKey::WriteTxnMarkers => request!(write_txn_markers_request: WriteTxnMarkersRequest {
                markers: self.topics(|name| message!(WritableTxnMarker {
                    topics: vec![message!(WritableTxnMarkerTopic { name: name, partition_indexes: indexes() })],
                })),
            }),
            ApiKey::DescribeProducers => request!(describe_producers_request: DescribeProducersRequest {
                topics: self.topics(|name| message!(TopicRequest { name: name, partition_indexes: indexes() })),
            }),
            ApiKey::DescribeTransactions => request!(describe_transactions_request: DescribeTransactionsRequest {
                transactional_ids: self.each(|name| TransactionalId(name.clone())),
            }),
            ApiKey::ListTransactions => request!(list_transactions_request: ListTransactionsRequest {
                state_filters: self.names.clone(), producer_id_filters: self.partitions(|index| ProducerId(index.into())),
            }),
            ApiKey::ConsumerGroupHeartbeat => request!(consumer_group_heartbeat_request: ConsumerGroupHeartbeatRequest {
                group_id: GroupId(text("subscribed")), member_id: first(), rebalance_timeout_ms: 10,
                subscribed_topic_names: Some(self.topics(|name| name)), topic_partitions: Some(Vec::new()),
            }),
            ApiKey::ConsumerGroupDescribe => request!(consumer_group_describe_request: ConsumerGroupDescribeRequest {
                group_ids: self.each(|name| GroupId(if name == "t" { text("subscribed") } else { name.clone() })),
            }),
            _ => panic!("there is no request for {api:?}"),
        }
    }
}
