//! Scaling the broker with Kafka's requests: new brokers, moves, throttles, elections and unregistering.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::*;
use rustix::process::Signal;

use crate::clients;
use crate::harness::{Desk, Running, eventually, free_port, names_in};
use crate::wire::{Client, batch_of, text, topic};

const OFFSETS: &str = "__consumer_offsets";
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const FOUNDERS: i32 = 3;

/// Nodes 1 to 3 found the quorum. Any other is only a broker.
struct Nodes {
    running: BTreeMap<i32, Running>,
    /// For clients and for other nodes, by id.
    ports: BTreeMap<i32, [u16; 2]>,
    desk: Desk,
}

impl Nodes {
    fn new(count: i32) -> Self {
        let ports = (1..=5).map(|id| (id, [free_port(), free_port()])).collect();
        let mut nodes = Self { running: BTreeMap::new(), ports, desk: Desk::new() };
        nodes.start(1..=count);
        nodes
    }

    fn start(&mut self, ids: impl IntoIterator<Item = i32> + Clone) {
        let voters: Vec<_> = (1..=FOUNDERS).map(|id| format!("{id}@127.0.0.1:{}", self.ports[&id][1])).collect();
        for id in ids.clone() {
            let ([kafka, internal], voters) = (self.ports[&id], voters.join(","));
            let roles = if id <= FOUNDERS { "broker,controller" } else { "broker" };
            // A long session, so that a busy machine moves no leader by itself.
            let node = self.desk.start(&format!(
                "broker --exit-with-stdin --node-id {id} --data-dir data-{id} \
                 --listeners PLAINTEXT://127.0.0.1:{kafka},CONTROLLER://127.0.0.1:{internal} \
                 --broker-config process.roles={roles} --broker-config controller.quorum.voters={voters} \
                 --broker-config broker.session.timeout.ms=5000 --broker-config log.retention.ms=-1 \
                 --broker-config offsets.topic.num.partitions=1 \
                 --broker-config metadata.log.max.entries.between.snapshots=5"
            ));
            self.running.insert(id, node);
        }
        for id in ids {
            self.running.get_mut(&id).unwrap().until_it_says("serves Kafka at");
        }
    }

    fn address(&self, id: i32) -> String {
        format!("127.0.0.1:{}", self.ports[&id][0])
    }

    fn client(&self, id: i32) -> Client {
        Client::to(&self.address(id))
    }

    /// Topic `t`, with one partition on these replicas and the first as its leader.
    fn create_on(&self, replicas: &[i32]) {
        let place = create_topics_request::CreatableReplicaAssignment::default().with_broker_ids(broker_ids(replicas));
        let new = create_topics_request::CreatableTopic::default().with_name(topic()).with_assignments(vec![place]);
        let new = new.with_num_partitions(-1).with_replication_factor(-1);
        let request = CreateTopicsRequest::default().with_timeout_ms(30_000).with_topics(vec![new]);
        assert_eq!(self.client(replicas[0]).call(5, &request).topics[0].error_code, 0);
    }

    fn has_files_of(&self, id: i32, topic: &str) -> bool {
        names_in(self.desk.path(&format!("data-{id}/partitions"))).iter().any(|name| name.starts_with(topic))
    }
}

fn broker_ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

fn plain(ids: &[BrokerId]) -> Vec<i32> {
    ids.iter().map(|id| id.0).collect()
}

/// Of partition 0. `None` cancels.
fn reassign(client: &mut Client, name: &str, target: Option<&[i32]>) -> i16 {
    let partitions = vec![ReassignablePartition::default().with_replicas(target.map(broker_ids))];
    let topics = vec![ReassignableTopic::default().with_name(TopicName(text(name))).with_partitions(partitions)];
    client.call(0, &AlterPartitionReassignmentsRequest::default().with_topics(topics)).responses[0].partitions[0]
        .error_code
}

/// The replicas, those being added and those being removed, of each move.
fn moves(client: &mut Client) -> Vec<[Vec<i32>; 3]> {
    let response = client.call(0, &ListPartitionReassignmentsRequest::default().with_topics(None));
    assert_eq!(response.error_code, 0);
    let moving = response.topics.iter().flat_map(|topic| &topic.partitions);
    moving.map(|one| [&one.replicas, &one.adding_replicas, &one.removing_replicas].map(|ids| plain(ids))).collect()
}

fn until_moved(client: &mut Client) {
    eventually("the moves to end", || moves(client).is_empty().then_some(()));
}

/// The leader and the replicas of partition 0.
fn placement(client: &mut Client, name: &str) -> (i32, Vec<i32>) {
    let topics = client.call(9, &MetadataRequest::default().with_topics(None)).topics;
    let topic = topics.iter().find(|topic| topic.name.as_ref().is_some_and(|own| own.as_str() == name)).unwrap();
    (topic.partitions[0].leader_id.0, plain(&topic.partitions[0].replica_nodes))
}

fn elect(client: &mut Client, election_type: i8) -> i16 {
    let wanted = vec![TopicPartitions::default().with_topic(topic()).with_partitions(vec![0])];
    let request = ElectLeadersRequest::default().with_election_type(election_type).with_topic_partitions(Some(wanted));
    client.call(2, &request).replica_election_results[0].partition_result[0].error_code
}

/// `None` deletes the setting.
fn configure(client: &mut Client, (kind, name): (i8, &str), setting: &str, value: Option<&str>) -> i16 {
    let config = AlterableConfig::default().with_name(text(setting)).with_value(value.map(text));
    let configs = vec![config.with_config_operation(value.is_none().into())];
    let resource = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(configs)]);
    client.call(1, &request).responses[0].error_code
}

fn described(client: &mut Client, (kind, name): (i8, &str), setting: &str) -> Option<String> {
    let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)]);
    let configs = client.call(4, &request).results.remove(0).configs;
    Some(configs.into_iter().find(|config| config.name.as_str() == setting)?.value?.to_string())
}

/// Of the node's replica of `t`, if it has one.
fn size_bytes(client: &mut Client) -> Option<i64> {
    let dir = client.call(4, &DescribeLogDirsRequest::default().with_topics(None)).results.remove(0);
    assert!(dir.total_bytes > 0 && dir.log_dir.starts_with('/'));
    Some(dir.topics.iter().find(|held| held.name == topic())?.partitions[0].partition_size)
}

fn write(client: &mut Client, value: &str) {
    assert_eq!(client.produce(batch_of(&[(1, None, value)])).error_code, 0);
}

/// Sets the throttle of one side to `rate` on a broker, for all of `t`.
fn throttle(client: &mut Client, side: &str, broker: &str, rate: Option<&str>) {
    let replicas = configure(client, (TOPIC, "t"), &format!("{side}.replication.throttled.replicas"), Some("*"));
    assert_eq!(
        [replicas, configure(client, (BROKER, broker), &format!("{side}.replication.throttled.rate"), rate)],
        [0; 2]
    );
}

#[test]
fn brokers_that_join_later_take_over_a_topic_under_load_and_its_group() {
    let mut nodes = Nodes::new(FOUNDERS);
    let servers = nodes.address(1);
    nodes.create_on(&[1, 2, 3]);
    nodes.desk.measure(&format!("-b {servers} -t t -n 100"));
    nodes.desk.measure(&format!("-b {servers} -t t -m consume -n 100 --consumer-group g"));
    let committed = clients::committed(&servers, "g", "t");
    assert!(committed > 0);

    // With --acks 1, what the old leader has not passed on goes with it. Without idempotence, a retry may be a copy.
    let load = "-t t -d 600 --rate-limit 200 --validate --acks all --idempotent";
    let run = nodes.desk.start_run(&format!("-b {servers} {load}")).until_measuring();
    nodes.start([4, 5]);
    let mut admin = nodes.client(4);
    assert_eq!(["t", OFFSETS].map(|name| reassign(&mut admin, name, Some(&[4, 5]))), [0; 2]);
    until_moved(&mut admin);
    assert_eq!(["t", OFFSETS].map(|name| placement(&mut admin, name)), [(4, vec![4, 5]), (4, vec![4, 5])]);
    let end_after_move = admin.offset_at(-1);
    eventually("writes to the new leader", || (admin.offset_at(-1) > end_after_move.max(0) + 20).then_some(()));
    let integrity = run.stops_on(Signal::INT, 130).result()["integrity"].take();
    let acknowledged = integrity["acknowledged"].as_u64().unwrap() as usize;
    let damage = ["lost", "duplicated", "reordered", "corrupt", "unverified"];
    assert!(acknowledged > 0 && damage.iter().all(|kind| integrity[kind] == 0), "{integrity}");
    assert!(admin.read(0).unwrap().len() >= 100 + acknowledged);

    for id in 1..=FOUNDERS {
        let is_gone = || !nodes.has_files_of(id, "t-0") && !nodes.has_files_of(id, OFFSETS);
        eventually("the old logs to go", || is_gone().then_some(()));
        assert_eq!(size_bytes(&mut nodes.client(id)), None);
    }
    assert_eq!(clients::committed(&nodes.address(4), "g", "t"), committed);
}

#[test]
fn a_throttled_move_outlasts_a_crash_of_every_node_and_holds_back_no_replica_in_sync() {
    let mut nodes = Nodes::new(4);
    nodes.create_on(&[1, 2]);
    let mut admin = nodes.client(1);
    for broker in ["1", "2"] {
        throttle(&mut admin, "leader", broker, Some("0"));
        throttle(&mut admin, "follower", broker, Some("0"));
    }
    // A new replica of an empty log would be in sync at once.
    write(&mut admin, "a");
    assert_eq!(reassign(&mut admin, "t", Some(&[4, 2])), 0);
    ["b", "c"].into_iter().for_each(|value| write(&mut admin, value));
    let under_way = [[vec![4, 2, 1], vec![4], vec![1]]];
    assert_eq!(moves(&mut admin), under_way);

    nodes.running.clear();
    nodes.start(1..=4);
    let mut admin = nodes.client(1);
    assert_eq!((moves(&mut admin), size_bytes(&mut nodes.client(4))), (under_way.into(), Some(0)));
    assert_eq!(described(&mut admin, (BROKER, "1"), "leader.replication.throttled.rate").as_deref(), Some("0"));
    assert_eq!(described(&mut admin, (TOPIC, "t"), "leader.replication.throttled.replicas").as_deref(), Some("*"));
    let bytes = size_bytes(&mut admin);

    for broker in ["1", "2"] {
        throttle(&mut admin, "leader", broker, None);
        throttle(&mut admin, "follower", broker, None);
    }
    assert_eq!(described(&mut admin, (BROKER, "1"), "leader.replication.throttled.rate"), None);
    until_moved(&mut admin);
    assert!(bytes > Some(0) && size_bytes(&mut nodes.client(4)) == bytes);
    let mut new = nodes.client(4);
    eventually("broker 4 to lead", || [0, Code::ElectionNotNeeded.code()].contains(&elect(&mut new, 0)).then_some(()));
    let values = eventually("the records", || new.read(0).ok().filter(|records| records.len() == 3));
    assert!(values.iter().map(|(.., value)| value).eq(["a", "b", "c"].iter()));
}

#[test]
fn a_cancelled_move_leaves_nothing_behind_and_can_begin_again() {
    let nodes = Nodes::new(FOUNDERS);
    nodes.create_on(&[1]);
    let mut admin = nodes.client(1);
    write(&mut admin, "a");
    throttle(&mut admin, "follower", "3", Some("0"));
    assert_eq!(reassign(&mut admin, "t", Some(&[2, 3])), 0);
    eventually("broker 2 to copy", || nodes.has_files_of(2, "t-0").then_some(()));
    assert_eq!((moves(&mut admin).len(), reassign(&mut admin, "t", None)), (1, 0));
    assert_eq!(placement(&mut admin, "t"), (1, vec![1]));
    eventually("its copy to go", || (!nodes.has_files_of(2, "t-0")).then_some(()));

    throttle(&mut admin, "follower", "3", Some("100000"));
    throttle(&mut admin, "leader", "1", Some("100000"));
    (0..10).for_each(|_| write(&mut admin, &"b".repeat(10_000)));
    assert_eq!(reassign(&mut admin, "t", Some(&[3, 2, 1])), 0);
    until_moved(&mut admin);
    assert_eq!(placement(&mut admin, "t"), (1, vec![3, 2, 1]));
    assert_eq!([0, 0, 1].map(|election| elect(&mut admin, election)), [0, 84, 84], "84 is ELECTION_NOT_NEEDED");
    let mut new = nodes.client(3);
    eventually("the records", || new.read(0).ok().filter(|records| records.len() == 11));
}

#[test]
fn an_unregistered_broker_is_forgotten_until_it_starts_again() {
    let mut nodes = Nodes::new(4);
    nodes.create_on(&[4]);
    write(&mut nodes.client(4), "a");
    let mut admin = nodes.client(1);
    let mut unregister =
        |id| admin.call(0, &UnregisterBrokerRequest::default().with_broker_id(BrokerId(id))).error_code;
    assert_eq!([4, 4, 9].map(&mut unregister), [0, 102, 102], "102 is BROKER_ID_NOT_REGISTERED");
    let known = admin.call(2, &DescribeClusterRequest::default().with_include_fenced_brokers(true)).brokers;
    assert!(known.iter().map(|broker| broker.broker_id.0).eq(1..=3));
    let unavailable = [Code::PreferredLeaderNotAvailable, Code::EligibleLeadersNotAvailable];
    assert_eq!([0, 1].map(|election| elect(&mut admin, election)), unavailable.map(|error| error.code()));

    let mut unregistered = nodes.running.remove(&4).unwrap();
    unregistered.until_it_says("has been unregistered");
    unregistered.stops_on(Signal::TERM, 0);
    eventually("the quorum to forget it", || {
        let partitions = vec![describe_quorum_request::PartitionData::default()];
        let log = describe_quorum_request::TopicData::default().with_topic_name(TopicName(text("__cluster_metadata")));
        let response =
            admin.call(1, &DescribeQuorumRequest::default().with_topics(vec![log.with_partitions(partitions)]));
        let quorum = response.topics.first()?.partitions.first()?;
        (quorum.current_voters.len() == 3 && quorum.observers.is_empty()).then_some(())
    });
    nodes.start([4]);
    assert_eq!(nodes.client(4).read(0), Ok(vec![(0, 1, "a".into())]));
}

#[test]
fn bad_moves_and_throttles_get_kafkas_errors() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    let mut admin = Client::to(&address);
    admin.create(1, &[]);
    for (name, target, error) in [
        ("t", Some(&[][..]), Code::InvalidReplicaAssignment),
        ("t", Some(&[1, 1]), Code::InvalidReplicaAssignment),
        ("t", Some(&[2]), Code::InvalidReplicaAssignment),
        ("t", None, Code::NoReassignmentInProgress),
        ("u", Some(&[1]), Code::UnknownTopicOrPartition),
    ] {
        assert_eq!(reassign(&mut admin, name, target), error.code(), "{name} to {target:?}");
    }
    for (resource, setting, value, error) in [
        ((BROKER, "1"), "leader.replication.throttled.rate", "-1", Code::InvalidConfig),
        ((BROKER, "one"), "leader.replication.throttled.rate", "1", Code::InvalidRequest),
        ((BROKER, "1"), "num.io.threads", "1", Code::InvalidRequest),
        ((TOPIC, "t"), "leader.replication.throttled.replicas", "0", Code::InvalidConfig),
    ] {
        assert_eq!(configure(&mut admin, resource, setting, Some(value)), error.code(), "{setting}={value}");
    }
}
