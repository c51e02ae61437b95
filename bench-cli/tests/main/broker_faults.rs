//! What the broker does when disks fill, files go missing or peers freeze, and answers in which it follows Kafka.

use std::fs;
use std::process::Command;

use chronik_wire::batch;
use chronik_wire::codec::Codec;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use rustix::process::Signal;

use crate::durability::restart;
use crate::harness::{Desk, eventually, names_in, signal};
use crate::requests::{Subjects, message};
use crate::wire::{Client, batch_of, fetch_request, text, topic};

const KEEPS_ALL: (&str, &str) = ("retention.ms", "-1");

fn about(names: &[&str], partitions: i32) -> Subjects {
    Subjects {
        names: names.iter().map(|name| text(name)).collect(),
        indexes: (0..partitions).collect(),
        records: Default::default(),
    }
}

fn first_batches(client: &mut Client) -> bytes::Bytes {
    client.call(11, &fetch_request(0, 0)).responses.remove(0).partitions.remove(0).records.unwrap()
}

/// The offset, the timestamp and the leader epoch.
fn look_up(client: &mut Client, timestamp: i64) -> (i64, i64, i32) {
    use list_offsets_request::*;
    let topics = vec![message!(ListOffsetsTopic {
        name: topic(),
        partitions: vec![message!(ListOffsetsPartition { timestamp: timestamp })]
    })];
    let found = client.call(7, &message!(ListOffsetsRequest { topics: topics })).topics.remove(0).partitions.remove(0);
    (found.offset, found.timestamp, found.leader_epoch)
}

#[test]
fn an_answer_goes_on_past_emptied_segments_to_real_records() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("--broker-config log.cleaner.backoff.ms=10");
    let mut client = Client::to(&address);
    client.create(1, &[("segment.bytes", "1024"), KEEPS_ALL]);
    (0..30).for_each(|_| drop(client.produce(batch_of(&[(1, Some("k"), &"v".repeat(900))]))));
    // All at once, so that each segment is emptied by itself and none is merged with another.
    let compact = crate::requests::setting(crate::requests::TOPIC, &text("t"), "cleanup.policy", "compact");
    client.call(1, &message!(IncrementalAlterConfigsRequest { resources: vec![compact] }));
    eventually("the compaction", || (client.read(0).unwrap().len() == 2).then_some(()));
    let folder = desk.path("data/partitions").join(&names_in(desk.path("data/partitions"))[0]);
    assert!(names_in(folder).iter().filter(|name| name.ends_with(".log")).count() > 20);
    assert!(batch::split(&first_batches(&mut client)).flatten().any(|batch| !batch.header.is_empty()));
    assert_eq!(crate::clients::payloads(&address, "t", 2).len(), 2);
}

#[test]
fn a_full_disk_refuses_new_topics_and_ends_no_node() {
    let desk = Desk::new();
    let in_own_mounts = |script: &str| {
        let mut command = Command::new("unshare");
        command.args([
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            &format!("mount -t tmpfs -o size=8m none tmp && {script}"),
        ]);
        command.current_dir(desk.path(""));
        command
    };
    if !in_own_mounts("true").status().is_ok_and(|status| status.success()) {
        return eprintln!("skipped: this machine does not let a process mount a small disk of its own");
    }
    let mut command = in_own_mounts(r#"exec "$0" "$@""#);
    command.arg(env!("CARGO_BIN_EXE_chronik-bench"));
    let flags =
        "cluster --base-port 0 --data-dir tmp/cluster --broker-config metadata.log.max.entries.between.snapshots=3";
    let mut cluster = desk.start_as(command, flags, |_| ());
    cluster.until_it_says("Serving at");
    let disk = std::path::PathBuf::from(format!("/proc/{}/cwd/tmp", cluster.pid()));
    let ready: serde_json::Value =
        serde_json::from_slice(&fs::read(disk.join("cluster/cluster.json")).unwrap()).unwrap();
    let mut clients: Vec<_> = ready["bootstrap_servers"].as_str().unwrap().split(',').map(Client::to).collect();
    let mut ask = |node: usize, api, names: &[&str]| {
        Vec::from_iter(about(names, 1).request(api, 4).answer(&mut clients[node]).unwrap().1)
    };
    let old = ["a", "b", "c", "d", "e", "f"];
    let more = Vec::from_iter((0..40).map(|number| format!("more-{number}")));
    let more = Vec::from_iter(more.iter().map(String::as_str));
    assert_eq!(ask(0, ApiKey::CreateTopics, &[&old[..], &more].concat()), [0; 0]);

    assert_eq!(fs::write(disk.join("filler"), vec![0; 8 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    for node in 0..3 {
        assert_eq!(ask(node, ApiKey::CreateTopics, &["t"]), [Code::KafkaStorageError.code()]);
    }
    // This is due a snapshot, which has to wait.
    assert_eq!(ask(1, ApiKey::DeleteTopics, &old), [0; 0]);
    // Room comes back a page at a time, so there is enough for a snapshot and too little for the purge that follows.
    let filler = fs::File::options().write(true).open(disk.join("filler")).unwrap();
    for name in more {
        filler.set_len(filler.metadata().unwrap().len() - 4096).unwrap();
        assert_eq!(ask(1, ApiKey::DeleteTopics, &[name]), [0; 0]);
    }
    drop(filler);

    fs::remove_file(disk.join("filler")).unwrap();
    for (node, name) in ["x", "y", "z"].into_iter().enumerate() {
        assert_eq!(ask(node, ApiKey::CreateTopics, &[name]), [0; 0]);
    }
    let servers = ready["bootstrap_servers"].as_str().unwrap();
    assert_eq!(
        desk.measure(&format!("-b {servers} -t t --create-topic -r 3 --acks all -n 30 --validate"))["target"]["nodes"],
        3
    );
}

/// Whichever node has lost it, also the one that was the last in sync.
#[test]
fn a_first_segment_that_has_gone_missing_is_reported_and_copied_again() {
    let desk = Desk::new();
    let mut cluster = desk.cluster("");
    let mut client = Client::to(cluster.address_of(1));
    client.create(3, &[("segment.bytes", "1024"), KEEPS_ALL]);
    (0..6).for_each(|_| assert_eq!(client.produce(batch_of(&[(1, None, &"v".repeat(900))])).error_code, 0));
    cluster.stop();
    let serve = || {
        let mut nodes = [1, 2, 3].map(|id| restart(&desk, id));
        nodes.iter_mut().for_each(|node| drop(node.until_it_says("serves Kafka at")));
        let is_in_sync = |id| cluster.metric(id, "chronik_under_replicated_partitions") == Some(0.0);
        eventually("all to be in sync", || (1..=3).all(is_in_sync).then_some(()));
        nodes
    };
    let partitions = desk.path("cluster/node-1/data/partitions");
    let first_segment = partitions.join(&names_in(&partitions)[0]).join("00000000000000000000.log");
    let mut nodes = serve();
    for is_last_in_sync in [false, true] {
        let mut order = Vec::from(nodes);
        if is_last_in_sync {
            order.reverse();
        }
        // A node that stops without a majority cannot leave the in-sync set, so the others stay until it has.
        order.remove(0).stops_on(Signal::TERM, 0);
        order.into_iter().for_each(|node| drop(node.stops_on(Signal::TERM, 0)));
        fs::remove_file(&first_segment).unwrap();
        nodes = serve();
        nodes[0].until_it_says("the segments from offset 0 to 1 are missing");
        let read_all = || Client::to(cluster.address_of(1)).read(0).is_ok_and(|records| records.len() == 6);
        eventually("the node to lead again, with every record", || read_all().then_some(()));
        assert!(first_segment.exists());
    }
}

#[test]
fn offsets_come_with_their_leader_epochs_and_the_latest_timestamp_is_found() {
    let desk = Desk::new();
    let (broker, address) = desk.broker("");
    let mut client = Client::to(&address);
    client.create(1, &[KEEPS_ALL]);
    assert_eq!(look_up(&mut client, -3), (-1, -1, -1));
    client.produce(batch_of(&[(20, None, "a"), (90, None, "b"), (90, None, "c")]));
    drop(broker);
    let (_broker, address) = desk.broker("");
    let mut client = Client::to(&address);
    client.produce(batch_of(&[(50, None, "d"), (70, None, "e")]));
    let epoch = client.call(12, &message!(MetadataRequest { topics: None })).topics[0].partitions[0].leader_epoch;
    assert!(epoch > 0);
    assert_eq!(
        [-2, -1, -3, 21].map(|time| look_up(&mut client, time)),
        [(0, -1, 0), (5, -1, epoch), (1, 90, 0), (1, 90, 0)]
    );

    use delete_records_request::*;
    let topics = vec![message!(DeleteRecordsTopic {
        name: topic(),
        partitions: vec![message!(DeleteRecordsPartition { offset: 3 })]
    })];
    client.call(2, &message!(DeleteRecordsRequest { topics: topics }));
    assert_eq!([-2, -3].map(|time| look_up(&mut client, time)), [(3, -1, epoch), (4, 70, epoch)]);
}

#[test]
fn gauges_show_a_lost_quorum_on_a_leader_and_on_a_follower() {
    let desk = Desk::new();
    let cluster = desk.cluster("");
    let gauges = |id| {
        ["chronik_raft_has_quorum", "chronik_raft_leader_id", "chronik_active_brokers"]
            .map(|name| cluster.metric(id, name).unwrap())
    };
    for is_leader in [true, false] {
        let [_, leader, _] =
            eventually("a whole cluster", || Some(gauges(1)).filter(|[has, _, active]| (*has, *active) == (1.0, 3.0)));
        let left = if is_leader { leader as i64 } else { leader as i64 % 3 + 1 };
        let others = (1..=3).filter(|id| *id != left).map(|id| cluster.pid_of(id));
        others.clone().for_each(|pid| signal(pid, Signal::STOP));
        eventually("the gauges to show it", || (gauges(left) == [0.0, -1.0, 0.0]).then_some(()));
        others.for_each(|pid| signal(pid, Signal::CONT));
    }
}

#[test]
fn the_records_without_a_key_are_named_and_a_topic_may_have_its_own_codec() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    let mut client = Client::to(&address);
    assert_eq!(client.create(1, &[("cleanup.policy", "compact"), ("compression.type", "lz4")]), 0);
    let refused = client.produce(batch_of(&[(1, Some("k"), "a"), (1, None, "b"), (1, Some("k"), "c"), (1, None, "d")]));
    let named: Vec<_> = refused.record_errors.iter().map(|error| error.batch_index).collect();
    assert_eq!((refused.error_code, named), (Code::InvalidRecord.code(), vec![1, 3]));

    assert_eq!(client.produce(batch_of(&[(1, Some("k"), "a"), (2, Some("l"), "b")])).error_code, 0);
    assert_eq!(batch::Header::read(&first_batches(&mut client)).unwrap().codec(), Some(Codec::Lz4));
    assert_eq!(crate::clients::payloads(&address, "t", 2), [b"a", b"b"]);
}

#[test]
fn topics_are_described_a_page_at_a_time() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    let mut client = Client::to(&address);
    about(&["b", "a", "c"], 3).request(ApiKey::CreateTopics, 4).answer(&mut client);
    for limit in [1, 2, 3, 100] {
        let (mut request, mut seen) =
            (message!(DescribeTopicPartitionsRequest { response_partition_limit: limit }), Vec::new());
        for _ in 0..9usize.div_ceil(limit as usize) {
            let page = client.call(0, &request);
            seen.extend(page.topics.iter().flat_map(|topic| {
                topic.partitions.iter().map(|one| format!("{}{}", topic.name.as_ref().unwrap().0, one.partition_index))
            }));
            request.cursor = page.next_cursor.map(|next| {
                message!(describe_topic_partitions_request::Cursor {
                    topic_name: next.topic_name,
                    partition_index: next.partition_index
                })
            });
        }
        assert_eq!((seen.join(" "), request.cursor), ("a0 a1 a2 b0 b1 b2 c0 c1 c2".to_owned(), None), "{limit}");
    }
}

#[test]
fn offsets_expire_only_where_a_retention_is_set() {
    let desks = [Desk::new(), Desk::new()];
    let nodes = [desks[0].broker(""), desks[1].broker("--broker-config offsets.retention.minutes=1")];
    let (began, group) = (std::time::Instant::now(), about(&["t"], 1));
    let [mut lasting, mut expiring] = nodes.each_ref().map(|(_, address)| {
        let mut client = Client::to(address);
        client.create(1, &[]);
        group.request(ApiKey::FindCoordinator, 3).answer(&mut client);
        eventually("a commit", || {
            group.request(ApiKey::OffsetCommit, 8).answer(&mut client)?.1.is_empty().then_some(())
        });
        client
    });
    let has_offset = |client: &mut Client| {
        group.request(ApiKey::OffsetFetch, 7).answer(client).unwrap().0.contains("committed_offset: 0")
    };
    eventually("the offset to expire", || (!has_offset(&mut expiring)).then_some(()));
    assert!(began.elapsed().as_secs() >= 60 && has_offset(&mut lasting));
}
