//! What `--kafka` refuses before any JVM runs. `scripts/clients/test_launcher.py` has the tests that need Java.

use std::fs;

use crate::harness::{Desk, names_in};

/// Only the jar's name is looked at before Java is.
fn desk_with_jars() -> Desk {
    let desk = Desk::new();
    fs::create_dir_all(desk.path("kafka/libs")).unwrap();
    fs::write(desk.path("kafka/libs/kafka_2.13-4.4.0.jar"), "").unwrap();
    desk
}

#[test]
fn bad_flags_are_refused_with_their_cause() {
    let desk = desk_with_jars();
    for (flags, cause) in [
        ("--kafka tmp", "no Apache Kafka in tmp: it has no jar"),
        ("--kafka 4.4", "`4.4` is neither a version with all three of its numbers nor a folder"),
        ("--kafka kafka/libs/kafka_2.13-4.4.0.jar", "has to be unpacked first"),
        ("--kafka 3.8.1", "too old"),
        ("--kafka v3.8.1", "Apache Kafka 3.8.1 is too old"),
        ("scenario leader-kill --kafka kafka --node-command true", "a local cluster needs none"),
        ("--kafka kafka -b 127.0.0.1:1", "Give one or the other"),
        ("--kafka kafka --broker-config log.dirs=x", "sets `log.dirs` itself"),
        ("--kafka kafka --kafka-jvm Xmx1G", "one option of `java`"),
        ("--nodes 1 --kafka-jvm -Xmx1G", "Add --kafka"),
        ("ab --base-kafka kafka --new-kafka tmp", "no Apache Kafka in tmp"),
    ] {
        desk.start(flags).ends_with(2).says(&[cause]);
    }
}

#[test]
fn a_missing_java_is_named_and_nothing_is_left_behind() {
    let desk = desk_with_jars();
    for command in ["", "cluster --base-port 0", "scenario leader-kill", "sweep -c 1,2", "capacity", "ab"] {
        let run = desk.start_with(&format!("{command} --kafka kafka"), |command| {
            command.env("JAVA_HOME", desk.path("tmp"));
        });
        run.ends_with(3).says(&["Apache Kafka needs Java", "bin/java", "Install Java 17"]);
        assert_eq!(names_in(desk.path("tmp")), [""; 0], "{command}");
    }
}

#[test]
fn a_dry_run_fetches_nothing_and_hides_a_jvm_options_secret() {
    let desk = Desk::new();
    let flags = "ab --dry-run --new-kafka 4.4.0 --kafka-jvm -Xmx2G --kafka-jvm -Dtrust.password=hunter2";
    let run = desk.start_with(flags, |command| {
        command.env("PATH", "").env("XDG_CACHE_HOME", desk.path("tmp"));
    });
    let sides: serde_json::Value = serde_json::from_str(&run.ends_with(0).stdout).unwrap();
    let [base, new] = ["base", "new"].map(|side| &sides[side]["local_cluster"]);
    assert!(base["kafka"].is_null() && new["kafka"] == "4.4.0" && names_in(desk.path("tmp")).is_empty());
    assert_eq!(new["kafka_jvm"], serde_json::json!(["-Xmx2G", "-Dtrust.password=[hidden]"]));
}

#[test]
fn our_broker_leaves_a_kafka_directory_of_format_2_alone() {
    let desk = Desk::new();
    fs::create_dir(desk.path("kept")).unwrap();
    fs::write(desk.path("kept/layout.json"), include_str!("../fixtures/layout-v2.json")).unwrap();
    desk.start("cluster --data-dir kept").ends_with(2).says(&["holds a cluster of Apache Kafka", "Add --kafka"]);
    desk.start("cluster --data-dir kept --kafka kept").ends_with(2).says(&["no Apache Kafka in kept"]);
    assert_eq!(names_in(desk.path("kept")), ["layout.json"]);
}
