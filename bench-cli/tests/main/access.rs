//! Logins and ACLs, on every API.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;

use crate::harness::{Desk, Running, eventually, free_port};
use crate::requests::{AUTHORIZER, BROKER, READ, Subjects, WRITE, acl, acl_filter, advertised, message};
use crate::stand_in::read_frame;
use crate::wire::{Client, batch_of, fetch_request, text};

const PASSWORD: &str = "hunter2-of-al";
const DENIALS: [i16; 4] = [29, 30, 31, 53];

/// One node. Anyone may do anything on its first listener, and `al` logs in on the second.
struct Node {
    _running: Running,
    open: String,
    closed: String,
}

impl Node {
    fn start(desk: &Desk, more: &str) -> Self {
        let [open, closed] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let settings = format!(
            "listeners=PLAINTEXT://{open},SASL_PLAINTEXT://{closed}\n{AUTHORIZER}\nsuper.users=User:ANONYMOUS\n\
             log.retention.ms=-1\ngroup.min.session.timeout.ms=1\nsasl.enabled.mechanisms=PLAIN\n{more}\n\
             listener.name.sasl_plaintext.plain.sasl.jaas.config=PlainLoginModule required user_al=\"{PASSWORD}\";"
        );
        std::fs::write(desk.path("node.properties"), settings).unwrap();
        let mut running = desk.start("broker --exit-with-stdin --data-dir data node.properties");
        running.until_it_says("serves Kafka at");
        Self { _running: running, open, closed }
    }

    fn as_al(&self) -> Client {
        let mut client = Client::to(&self.closed);
        client.send_login("al", PASSWORD);
        assert_eq!(client.receive_login(), 0);
        client
    }
}

fn subjects() -> Subjects {
    Subjects { names: vec![text("t")], indexes: vec![0], records: batch_of(&[(0, None, "a")]).into() }
}

#[test]
fn every_api_refuses_a_connection_that_has_not_logged_in() {
    let desk = Desk::new();
    let node = Node::start(&desk, "");
    for (api, versions) in advertised(&mut Client::to(&node.closed)) {
        for version in versions {
            let mut stranger = Client::to(&node.closed);
            let codes = subjects().request(api, version).answer(&mut stranger).map(|(_, codes)| Vec::from_iter(codes));
            let expected = match api {
                ApiKey::ApiVersions => Some(vec![]),
                ApiKey::SaslHandshake => Some(vec![Code::UnsupportedSaslMechanism.code()]),
                ApiKey::SaslAuthenticate => Some(vec![Code::IllegalSaslState.code()]),
                _ => None,
            };
            assert_eq!(codes, expected, "{api:?} version {version}");
            assert_eq!(stranger.is_served(), api == ApiKey::ApiVersions, "{api:?} version {version}");
        }
    }
    let topics = Client::to(&node.open).call(12, &message!(MetadataRequest { topics: None })).topics;
    assert_eq!(topics, [], "no request was carried out");
}

#[test]
fn every_api_refuses_a_principal_that_has_no_acl() {
    let desk = Desk::new();
    let node = Node::start(&desk, "");
    let (mut admin, mut al) = (Client::to(&node.open), node.as_al());
    assert_eq!(admin.create(1, &[]), 0);
    subjects().request(ApiKey::FindCoordinator, 3).answer(&mut admin);
    eventually("a group", || {
        subjects().request(ApiKey::OffsetCommit, 8).answer(&mut admin)?.1.is_empty().then_some(())
    });
    let log_end = |admin: &mut Client| {
        let (text, _) = subjects().request(ApiKey::DescribeQuorum, 0).answer(admin).unwrap();
        text.split("high_watermark: ").nth(1).unwrap().split(',').next().unwrap().to_owned()
    };
    let before = log_end(&mut admin);

    // A login has no ACL, and Kafka tells anyone the brokers and the versions.
    let free = [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate, ApiKey::DescribeCluster];
    let guarded: Vec<_> = advertised(&mut al).into_iter().filter(|(api, _)| !free.contains(api)).collect();
    for (api, version) in guarded.iter().flat_map(|(api, versions)| versions.clone().map(|version| (*api, version))) {
        let (text, codes) = subjects().request(api, version).answer(&mut al).unwrap();
        let is_refused = match api {
            ApiKey::ListGroups => text.contains("groups: []"),
            ApiKey::ListTransactions => text.contains("transaction_states: []"),
            ApiKey::DescribeLogDirs if version < 3 => text.contains("results: []"),
            _ => !codes.is_empty() && codes.is_subset(&BTreeSet::from(DENIALS)),
        };
        assert!(is_refused, "{api:?} version {version}: {text}");
    }
    assert_eq!(al.call(12, &message!(MetadataRequest { topics: None })).topics, []);
    assert_eq!(
        al.call(2, &message!(DescribeClusterRequest { include_cluster_authorized_operations: true }))
            .cluster_authorized_operations,
        0
    );
    assert_eq!((log_end(&mut admin), admin.read(0)), (before, Ok(vec![])), "nothing was changed");

    assert_eq!(admin.call(4, &ListGroupsRequest::default()).groups.len(), 1);
    for (api, versions) in guarded {
        let (text, codes) = subjects().request(api, *versions.end()).answer(&mut admin).unwrap();
        assert!(codes.is_disjoint(&BTreeSet::from(DENIALS)), "a super user may: {text}");
    }
}

#[test]
fn a_revoked_acl_takes_effect_on_open_connections() {
    let desk = Desk::new();
    let node = Node::start(&desk, "");
    let (mut admin, mut writer, mut reader) = (Client::to(&node.open), node.as_al(), node.as_al());
    admin.create(1, &[]);
    admin.call(
        3,
        &message!(CreateAclsRequest { creations: vec![acl("al", READ, &text("t")), acl("al", WRITE, &text("t"))] }),
    );
    assert_eq!(writer.produce(batch_of(&[(0, None, "a")])).error_code, 0);
    assert_eq!(writer.call(4, &message!(InitProducerIdRequest { transactional_id: None })).error_code, 0);
    assert_eq!(reader.read(0).unwrap().len(), 1);

    reader.send(11, &fetch_request(1, 100_000));
    let deleted = admin.call(3, &message!(DeleteAclsRequest { filters: vec![acl_filter(Some(text("User:al")))] }));
    assert_eq!(deleted.filter_results[0].matching_acls.len(), 2);
    assert_eq!(writer.produce(batch_of(&[(0, None, "b")])).error_code, Code::TopicAuthorizationFailed.code());
    admin.produce(batch_of(&[(0, None, "after the revocation")]));
    let waited = reader.receive::<FetchRequest>(11).unwrap().responses.remove(0).partitions.remove(0);
    assert_eq!((waited.error_code, waited.records.unwrap().len()), (Code::TopicAuthorizationFailed.code(), 0));
}

#[test]
fn no_request_overtakes_a_login() {
    let desk = Desk::new();
    let node = Node::start(&desk, "");
    for (password, code) in [(PASSWORD, 0), ("wrong", Code::SaslAuthenticationFailed.code())] {
        let mut client = Client::to(&node.closed);
        client.send_login("al", password);
        client.send(12, &MetadataRequest::default());
        assert_eq!((client.receive_login(), client.receive::<MetadataRequest>(12).is_some()), (code, code == 0));
    }
    for mut client in [Client::to(&node.closed), node.as_al()] {
        client.call(1, &message!(SaslHandshakeRequest { mechanism: text("PLAIN") }));
        client.send(12, &MetadataRequest::default());
        assert_eq!(read_frame(&mut client.0), None, "in the middle of a login");
    }
}

#[test]
fn a_stranger_gets_little_room_and_time_and_a_session_ends() {
    let desk = Desk::new();
    let node = Node::start(&desk, "connections.max.reauth.ms=300");
    let (mut silent, mut large, mut al) = (Client::to(&node.closed), Client::to(&node.closed), node.as_al());
    large.send(3, &message!(ApiVersionsRequest { client_software_name: text(&"x".repeat(20_000)) }));
    assert_eq!((read_frame(&mut large.0), read_frame(&mut silent.0)), (None, None));
    al.send(12, &MetadataRequest::default());
    assert_eq!(read_frame(&mut al.0), None, "by now its session has ended");

    let file = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=al\nsasl.password=";
    std::fs::write(desk.path("al.properties"), format!("{file}{PASSWORD}")).unwrap();
    drop(node);
    let node = Node::start(&desk, "connections.max.reauth.ms=2000\nallow.everyone.if.no.acl.found=true");
    let result = desk
        .measure(&format!("-b {} --client-config al.properties --driver native --rate-limit 100 -d 5", node.closed));
    assert_eq!(result["failed_messages"], 0, "a client that logs in again goes on");
}

#[test]
fn each_listener_tells_of_its_own_addresses_and_of_no_password() {
    let desk = Desk::new();
    let node = Node::start(&desk, "allow.everyone.if.no.acl.found=true");
    for (mut client, address) in [(Client::to(&node.open), &node.open), (node.as_al(), &node.closed)] {
        let broker = client.call(12, &MetadataRequest::default()).brokers.remove(0);
        assert_eq!(format!("{}:{}", broker.host, broker.port), *address);
    }
    let own = message!(describe_configs_request::DescribeConfigsResource {
        resource_type: BROKER,
        resource_name: text("1"),
        configuration_keys: None
    });
    let described = Client::to(&node.open)
        .call(4, &message!(DescribeConfigsRequest { resources: vec![own], include_synonyms: true }));
    let jaas = described.results[0].configs.iter().find(|config| config.name.ends_with("jaas.config")).unwrap();
    assert!(jaas.is_sensitive && jaas.value.is_none() && !format!("{described:?}").contains(PASSWORD));
}
