//! A run beside another application.

use std::time::Duration;

use ::rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use ::rdkafka::{Message, Offset, TopicPartitionList};

use crate::clients;
use crate::harness::{DEADLINE, Desk, Running, eventually, warns, with_each_driver};

/// A topic `orders` of 100 messages, and an application in the group `billing` that has committed 10 of them.
fn application(desk: &Desk) -> (Running, String, BaseConsumer) {
    let (broker, address) = desk.broker("--broker-config num.partitions=1");
    assert!(!warns(&desk.measure(&format!("-b {address} -t orders -n 100")), "topic_in_use"));
    let consumer = clients::consumer(&address, "billing");
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset("orders", 0, Offset::Offset(10)).unwrap();
    eventually("the commit", || consumer.commit(&offsets, CommitMode::Sync).ok());
    consumer.subscribe(&["orders"]).unwrap();
    eventually("a record", || consumer.poll(Duration::from_millis(100))?.ok().map(drop));
    std::fs::write(desk.path("app"), format!("bootstrap.servers={address}\ngroup.id=billing\nsession.timeout.ms=9000"))
        .unwrap();
    (broker, address, consumer)
}

fn groups(address: &str) -> Vec<String> {
    let listed = clients::consumer(address, "look").fetch_group_list(None, DEADLINE).unwrap();
    listed.groups().iter().map(|group| group.name().to_owned()).collect()
}

fn a_files_group_is_never_touched(driver: &'static str) {
    let desk = Desk::driving(driver);
    let (_broker, address, consumer) = application(&desk);
    for application in [Some(consumer), None] {
        for mode in ["-m consume", "-m round-trip", "--validate"] {
            let ended = desk.start_run(&format!("--client-config app -t orders -n 100 {mode}")).ends_with(0);
            let (result, heading) = (ended.result(), ended.stderr.lines().next().unwrap());
            assert!(
                heading.contains(if driver == "native" { "no group" } else { "group billing-chronik-bench-" }),
                "{heading}"
            );
            assert_eq!(
                (&result["total_messages"], warns(&result, "topic_in_use")),
                (&100.into(), mode != "-m consume")
            );
            assert!(!warns(&result, "group_in_use"));
        }
        if let Some(live) = application {
            // A rebalance would have sent it back to its commit.
            let next =
                eventually("a record", || live.poll(Duration::from_millis(100)).map(|one| one.unwrap().offset()));
            assert_eq!(next, 11);
        }
        assert_eq!(
            (clients::committed(&address, "billing", "orders"), groups(&address)),
            (10, vec!["billing".to_owned()])
        );
    }
}

fn a_named_group_is_obeyed_and_pointed_out_unless_only_runs_have_used_it(driver: &'static str) {
    let desk = Desk::driving(driver);
    let (_broker, address, consumer) = application(&desk);
    drop(consumer);
    for _ in 0..2 {
        let result = desk.measure("--client-config app -t orders -m consume -n 5 --consumer-group ours");
        assert!(!warns(&result, "group_in_use"));
    }
    let ended = desk.start_run("--client-config app -t orders -m consume -n 5 -X group.id=billing").ends_with(0);
    assert!(warns(&ended.says(&["warning: Another application uses the consumer group"]).result(), "group_in_use"));
    assert_eq!(["ours", "billing"].map(|group| clients::committed(&address, group, "orders")), [10, 15]);
}

fn assigned_consumers_use_no_group(driver: &'static str) {
    let desk = Desk::driving(driver);
    let cluster = desk.cluster("--nodes 1");
    let target = format!("-b {} --assign", cluster.servers);
    let result = desk.measure(&format!("{target} -m round-trip --consumers 2 --validate -n 300"));
    assert!(result["total_messages"] == 300 && result["workload"]["assign"] == true);
    assert_eq!(desk.measure(&format!("{target} -m consume -c 2 -w 1 -n 300"))["total_messages"], 300);
    assert_eq!(groups(&cluster.servers), [""; 0]);
    assert!(
        crate::harness::number(&desk.measure("--nodes 1 -m consume --assign -s 1MiB -n 300"), "total_messages")
            == 300.0
    );
}

with_each_driver!(
    a_files_group_is_never_touched,
    a_named_group_is_obeyed_and_pointed_out_unless_only_runs_have_used_it,
    assigned_consumers_use_no_group,
);
