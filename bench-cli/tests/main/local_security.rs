//! `--security`, and TLS between nodes.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::{Desk, eventually, with_each_driver};

fn a_run_gets_into_its_own_secured_cluster(driver: &'static str) {
    let desk = Desk::driving(driver);
    for (kind, protocol) in [("tls", "SSL"), ("sasl", "SASL_PLAINTEXT"), ("sasl-tls", "SASL_SSL")] {
        // Large enough that a plain listener would send it straight from the file.
        let result = desk.measure(&format!("--security {kind} -m round-trip --validate --acks all -s 100KiB -n 60"));
        assert!(result["integrity"]["acknowledged"] == 60 && result["integrity"]["lost"] == 0, "{kind}");
        let workload = &result["workload"];
        assert!(
            workload["local_cluster"]["security"] == kind
                && workload["client_settings"]["security.protocol"] == protocol
        );
        assert!(!["password", "BEGIN"].iter().any(|secret| result.to_string().contains(secret)));
    }
}

with_each_driver!(a_run_gets_into_its_own_secured_cluster);

#[test]
fn a_secured_cluster_writes_a_login_that_outlasts_a_restart() {
    let desk = Desk::new();
    let mut cluster = desk.cluster("--nodes 1 --security sasl-tls");
    fs::copy(desk.path("cluster/client.properties"), desk.path("copy.properties")).unwrap();
    for file in ["client.properties", "librdkafka.properties", "security/node.pem"] {
        assert_eq!(fs::metadata(desk.path("cluster").join(file)).unwrap().permissions().mode() & 0o077, 0, "{file}");
    }
    assert_eq!(desk.measure("--client-config cluster/librdkafka.properties -n 10")["total_messages"], 10);
    desk.start_run(&format!("-b {} -n 10", cluster.servers)).ends_with(3).says(&["security.protocol"]);
    desk.start_run("--client-config copy.properties -X sasl.password=wrong -n 10")
        .ends_with(3)
        .says(&["password is wrong"]);
    cluster.stop();

    desk.start("cluster --data-dir cluster").ends_with(2).says(&["holds a cluster with --security"]);
    let _cluster = desk.cluster("--security sasl-tls");
    assert_eq!(desk.measure("--client-config copy.properties -m consume -n 10")["total_messages"], 10);

    fs::create_dir(desk.path("mine")).and_then(|()| fs::write(desk.path("mine/client.properties"), "mine")).unwrap();
    desk.start("cluster --data-dir mine --base-port 0 --security tls").ends_with(2).says(&["would overwrite"]);
}

#[test]
fn a_node_without_the_right_certificate_can_neither_fetch_nor_vote() {
    let desk = Desk::new();
    let mut cluster = desk.cluster("--security sasl-tls");
    cluster.stop();
    let security = |file: &str| desk.path("cluster/security").join(file);
    let both = ["ca.pem", "node-ca.pem"].map(|file| fs::read_to_string(security(file)).unwrap()).concat();
    fs::write(desk.path("both.pem"), both).unwrap();
    let start = |id: usize, settings: &[&str]| {
        let settings = String::from_iter(settings.iter().map(|setting| format!(" --broker-config {setting}")));
        desk.start(&format!("broker --exit-with-stdin cluster/node-{id}/node.properties{settings}"))
    };
    let trusts_both = "listener.name.controller.ssl.truststore.location=both.pem";
    let wrong_key = "listener.name.controller.ssl.keystore.location=cluster/security/server.pem";
    let stored_bytes = |id| cluster.metric(id, "chronik_log_size_bytes").unwrap_or(0.0);

    for (honest, impostor, refusal) in [
        (&[][..], &[wrong_key, "super.users=User:CN=node;User:CN=server"][..], "its certificate is refused"),
        (&[], &["listener.security.protocol.map=CONTROLLER:PLAINTEXT"], "the TLS handshake failed"),
        (&[trusts_both], &[wrong_key, "super.users=User:CN=node;User:CN=server"], "not among `super.users`"),
    ] {
        let (mut first, mut second, _third) = (start(1, honest), start(2, honest), start(3, impostor));
        first.until_it_says("serves Kafka at");
        second.until_it_says("serves Kafka at");
        desk.measure("--client-config cluster/client.properties -t t --create-topic -r 3 --acks all -n 20");
        assert!(
            stored_bytes(1) > 0.0
                && stored_bytes(3) == 0.0
                && cluster.metric(3, "chronik_raft_received_bytes_total") == Some(0.0)
        );

        // With the impostor's vote, these two would be a majority.
        drop(second);
        eventually("the quorum to be lost", || {
            (cluster.metric(1, "chronik_raft_has_quorum") == Some(0.0)).then_some(())
        });
        let refusals = |first: &mut crate::harness::Running| first.until_it_says(refusal).matches(refusal).count();
        let (before, term) = (refusals(&mut first), cluster.metric(1, "chronik_raft_term"));
        eventually("more attempts", || (refusals(&mut first) > before + 5).then_some(()));
        assert_eq!([1, 3].map(|id| cluster.metric(id, "chronik_raft_has_quorum")), [Some(0.0); 2], "{refusal}");
        assert_eq!(cluster.metric(1, "chronik_raft_term"), term);
    }
    let (_first, mut third) = (start(1, &[]), start(3, &[]));
    third.until_it_says("serves Kafka at");
    let _second = start(2, &[]);
    eventually("the node to fetch", || (stored_bytes(3) > 0.0).then_some(()));
}
