//! ACLs, SCRAM users, quotas, feature levels and brokers' settings: kept like topics, enforced, and written as load.

use std::path::Path;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use openssl::hash::MessageDigest;
use rustix::process::Signal;

use crate::durability::restart;
use crate::harness::{Desk, eventually, number, seconds, warns, with_each_driver};
use crate::requests::{AUTHORIZER, BROKER, WRITE, acl, all_acls, message, quota, scram_user, setting};
use crate::wire::{Client, batch_of, text};

const PASSWORD: &str = "hunter2-of-al";

pub(crate) fn with_authorizer() -> String {
    format!("--broker-config {AUTHORIZER} --broker-config super.users=User:ANONYMOUS")
}

fn salted_password() -> [u8; 32] {
    let mut salted = [0; 32];
    openssl::pkcs5::pbkdf2_hmac(PASSWORD.as_bytes(), b"salt", 4096, MessageDigest::sha256(), &mut salted).unwrap();
    salted
}

/// Client settings that log in as the user whom [`write_each_kind`] makes.
pub(crate) fn login_of_al() -> String {
    format!(
        "-X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=SCRAM-SHA-256 -X sasl.username=al -X sasl.password={PASSWORD}"
    )
}

fn write_each_kind(client: &mut Client) {
    let al = text("al");
    client.call(3, &message!(CreateAclsRequest { creations: vec![acl("al", WRITE, &text("t"))] }));
    client
        .call(0, &message!(AlterUserScramCredentialsRequest { upsertions: vec![scram_user(&al, &salted_password())] }));
    client
        .call(1, &message!(AlterClientQuotasRequest { entries: vec![quota("user", &al, "producer_byte_rate", 5e6)] }));
    client.call(
        1,
        &message!(IncrementalAlterConfigsRequest {
            resources: vec![setting(BROKER, &text(""), "message.max.bytes", "5000")]
        }),
    );
    let off = message!(update_features_request::FeatureUpdateKey { feature: text("kraft.version"), upgrade_type: 2 });
    client.call(2, &message!(UpdateFeaturesRequest { feature_updates: vec![off] }));
}

/// What a node has of those kinds.
pub(crate) fn entries(client: &mut Client) -> Vec<String> {
    let mut found = Vec::new();
    for resource in client.call(3, &all_acls()).resources {
        found.extend(
            resource
                .acls
                .iter()
                .map(|acl| format!("acl {} {} {}", acl.principal, acl.operation, resource.resource_name)),
        );
    }
    for user in client.call(0, &DescribeUserScramCredentialsRequest::default()).results {
        found.push(format!("scram {} {}", user.user, user.credential_infos[0].iterations));
    }
    for entry in client.call(1, &DescribeClientQuotasRequest::default()).entries.unwrap() {
        found.push(format!("quota {} {}", entry.entity[0].entity_name.as_ref().unwrap(), entry.values[0].value));
    }
    let defaults =
        message!(describe_configs_request::DescribeConfigsResource { resource_type: BROKER, configuration_keys: None });
    for config in
        client.call(4, &message!(DescribeConfigsRequest { resources: vec![defaults] })).results.remove(0).configs
    {
        found.push(format!("config {} {}", config.name, config.value.unwrap()));
    }
    let features = client.call(4, &ApiVersionsRequest::default()).finalized_features;
    found.extend(features.iter().all(|feature| feature.name != *"kraft.version").then(|| "static quorum".to_owned()));
    found
}

pub(crate) const EACH_KIND: [&str; 5] =
    ["acl User:al 4 t", "scram al 4096", "quota al 5000000", "config message.max.bytes 5000", "static quorum"];

fn holds(folder: &Path, secret: &[u8]) -> bool {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| match path.is_dir() {
        true => holds(&path, secret),
        false => std::fs::read(path).unwrap().windows(secret.len()).any(|bytes| bytes == secret),
    })
}

#[test]
fn each_kind_survives_snapshots_restarts_and_kills_and_no_password_is_stored() {
    let desk = Desk::new();
    let mut cluster = desk.cluster(&format!(
        "{} --broker-config metadata.log.max.entries.between.snapshots=20 --broker-config metadata.log.purge.timeout.ms=0 \
         --broker-config metadata.log.catch.up.policy=snapshot --broker-config listener.security.protocol.map=LOGIN:SASL_PLAINTEXT",
        with_authorizer()
    ));
    let logins = desk.json("cluster/cluster.json").unwrap()["listeners"]["LOGIN"].as_str().unwrap().to_owned();
    cluster.stop();
    let start = |id| {
        let mut node = restart(&desk, id);
        node.until_it_says("has Raft id");
        node
    };
    let serve = |ids: &[usize]| {
        let mut nodes = Vec::from_iter(ids.iter().map(|id| start(*id)));
        nodes.iter_mut().for_each(|node| drop(node.until_it_says("serves Kafka at")));
        nodes
    };
    let check = |when: &str| {
        for id in 1..=3 {
            assert_eq!(entries(&mut Client::to(cluster.address_of(id))), EACH_KIND, "node {id} {when}");
        }
        for server in logins.split(',') {
            assert_eq!(
                desk.measure(&format!("-b {server} {} -t t -n 5 -s 10 --acks all --driver native", login_of_al()))["total_messages"],
                5
            );
        }
    };

    let mut nodes = serve(&[1, 2]);
    let mut client = Client::to(cluster.address_of(1));
    assert_eq!(client.create(3, &[]), 0);
    write_each_kind(&mut client);
    assert_eq!(entries(&mut client), EACH_KIND);
    let written = cluster.metric(1, "chronik_raft_applied_index").unwrap();
    eventually("the records to be purged from the log", || {
        desk.measure(&format!("-b {} -m metadata --metadata-kind quota -n 40", cluster.address_of(1)));
        [1, 2].iter().all(|id| cluster.metric(*id, "chronik_raft_purged_index") > Some(written)).then_some(())
    });
    nodes.extend(serve(&[3]));
    assert!(cluster.metric(3, "chronik_raft_snapshots_installed_total") >= Some(1.0));
    check("after an installed snapshot");

    drop(nodes);
    let nodes = serve(&[1, 2, 3]);
    check("after all were killed");
    nodes.into_iter().for_each(|node| drop(node.stops_on(Signal::TERM, 0)));
    let nodes = serve(&[1, 2, 3]);
    check("after a restart");
    let refused = Client::to(cluster.address_of(1)).call(0, &message!(RemoveRaftVoterRequest { voter_id: 3 }));
    assert_eq!(refused.error_code, Code::UnsupportedVersion.code());

    drop(nodes);
    assert!(holds(&desk.path("cluster/node-3/data/quorum"), b"User:al"));
    for secret in [PASSWORD.as_bytes(), &salted_password()] {
        assert!(!holds(&desk.path("cluster"), secret) && !holds(&desk.path("logs"), secret));
    }
}

#[test]
fn a_brokers_own_setting_beats_the_default_of_all_and_applies_to_topics_that_exist() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    let mut client = Client::to(&address);
    client.create(1, &[]);
    let mut change = |broker: &str, name, value| {
        let request =
            message!(IncrementalAlterConfigsRequest { resources: vec![setting(BROKER, &text(broker), name, value)] });
        let code = client.call(1, &request).responses[0].error_code;
        (code, client.produce(batch_of(&[(0, None, &"x".repeat(2000))])).error_code)
    };
    assert_eq!(change("", "message.max.bytes", "1000"), (0, Code::MessageTooLarge.code()));
    assert_eq!(change("1", "message.max.bytes", "3000"), (0, 0));
    assert_eq!(change("1", "message.max.bytes", "few"), (Code::InvalidConfig.code(), 0));
    assert_eq!(change("1", "ssl.key.password", "secret"), (Code::InvalidRequest.code(), 0));
    assert_eq!(change("1", "max.connections", "1"), (0, 0));
    assert!(!Client::to(&address).is_served());

    let twice = ["1", "01"].map(|broker| setting(BROKER, &text(broker), "max.connections", "9"));
    let answers = client.call(1, &message!(IncrementalAlterConfigsRequest { resources: twice.into() })).responses;
    assert_eq!(Vec::from_iter(answers.iter().map(|answer| answer.error_code)), [Code::InvalidRequest.code()]);
}

fn a_quota_holds_a_run_back_and_the_run_says_so(driver: &'static str) {
    let desk = Desk::driving(driver);
    let (_broker, address) = desk.broker("");
    let load = format!("-b {address} -t t -X client.id=slow");
    desk.measure(&format!("{load} -n 3000"));
    let rates =
        ["producer_byte_rate", "consumer_byte_rate"].map(|key| quota("client-id", &text("slow"), key, 200_000.0));
    Client::to(&address).call(1, &message!(AlterClientQuotasRequest { entries: rates.into() }));
    for mode in ["produce", "consume"] {
        let result = desk.measure(&format!("{load} -m {mode} -d 3"));
        let bytes = number(&result, "total_messages") * 1024.0;
        // A burst, and the requests in flight at the end, come on top of the rate.
        assert!(bytes > 0.0 && bytes <= 200_000.0 * (seconds(&result) + 1.0), "{mode}: {bytes}");
        assert!(warns(&result, "throttled"), "{mode}");
    }
    assert!(!warns(&desk.measure(&format!("-b {address} -t t -n 3000")), "throttled"), "another client is free");
}

with_each_driver!(a_quota_holds_a_run_back_and_the_run_says_so);

#[test]
fn metadata_mode_writes_each_kind_and_leaves_only_what_was_there() {
    let desk = Desk::new();
    let cluster = desk.cluster(&format!("--nodes 1 {}", with_authorizer()));
    let mut client = Client::to(&cluster.servers);
    write_each_kind(&mut client);
    let applied = || cluster.metric(1, "chronik_raft_applied_index").unwrap();
    for kind in ["acl", "quota", "scram", "config"] {
        let (before, flags) = (applied(), format!("-b {} -m metadata --metadata-kind {kind} -c 4", cluster.servers));
        let result = desk.measure(&format!("{flags} -n 21"));
        assert!(
            result["total_messages"] == 21 && result["workload"]["metadata_kind"] == kind && applied() - before >= 23.0,
            "{kind}"
        );
        desk.start_run(&format!("{flags} -d 0")).until_measuring().stops_on(Signal::INT, 0);
        assert_eq!(entries(&mut client), EACH_KIND, "{kind}");
    }
}

#[test]
fn acls_get_an_authorizer_on_a_local_cluster_and_a_clear_refusal_elsewhere() {
    let desk = Desk::new();
    assert_eq!(desk.measure("--nodes 1 -m metadata --metadata-kind acl -n 10")["total_messages"], 10);
    let (_broker, address) = desk.broker("");
    let ended = desk.start_run(&format!("-b {address} -m metadata --metadata-kind acl -n 10")).ends_with(3);
    assert!(!ended.says(&["SECURITY_DISABLED", "authorizer.class.name"]).stderr.contains("may be left"));
    desk.start_run(&format!("-b {address} --metadata-kind acl")).ends_with(2).says(&["--mode metadata"]);
}

#[test]
fn a_churn_step_writes_any_kind_and_leaves_none_on_a_users_cluster() {
    let desk = Desk::new();
    let step = |kind| format!("[[step]]\ndo = \"churn\"\nkind = \"{kind}\"\noperations = 15\nkeep = true\n");
    std::fs::write(desk.path("s.toml"), ["acl", "quota", "scram", "config"].map(step).concat()).unwrap();
    let cluster = desk.cluster(&format!("--nodes 1 {}", with_authorizer()));
    for target in
        ["--nodes 1".to_owned(), format!("-b {} --node-command /bin/false --create-topic -r 1", cluster.servers)]
    {
        let result = desk
            .start(&format!("scenario s.toml {target} -w 0 -d 1 --rate-limit 10 --json-output result.json"))
            .ends_with(0)
            .result();
        assert!(
            result["scenario"]["steps"].as_array().unwrap().iter().map(|step| &step["operations"]).eq([15; 4].iter()),
            "{result:#}"
        );
    }
    assert!(cluster.metric(1, "chronik_raft_applied_index") > Some(60.0));
    assert_eq!(entries(&mut Client::to(&cluster.servers)), [""; 0]);
}
