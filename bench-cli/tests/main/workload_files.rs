//! OpenMessaging's files, client settings, and the shapes of load that they reach.

use serde_json::{Value, json};

use crate::clients;
use crate::harness::{Desk, number, over_intervals, warns};

const WORKLOAD: &str = "name: two/topics\ntopics: 2\npartitionsPerTopic: 4\nmessageSize: 64\npayloadFile: payload/body\n\
    subscriptionsPerTopic: 2\nconsumerPerSubscription: 2\nproducersPerTopic: 2\nproducerRate: 400\ntestDurationMinutes: 5\n";
const DRIVER: &str = "name: K\ndriverClass: a.KafkaBenchmarkDriver\nreset: true\nreplicationFactor: 1\ntopicConfig: |\n  \
    flush.messages=1\ncommonConfig: |\n  bootstrap.servers=127.0.0.1:1\nproducerConfig: |\n  enable.idempotence=true\n  \
    linger.ms=1\n  max.request.size=2000000\nconsumerConfig: |\n  max.partition.fetch.bytes=10485760\n";

fn desk_with(files: &[(&str, &[u8])]) -> Desk {
    let desk = Desk::new();
    ["payload", "workloads"].iter().for_each(|name| std::fs::create_dir(desk.path(name)).unwrap());
    std::fs::write(desk.path("payload/body"), [b'x'; 64]).unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(desk.path(name), bytes).unwrap());
    desk
}

fn resolved(desk: &Desk, flags: &str) -> Value {
    serde_json::from_str(&desk.start(&format!("--dry-run {flags}")).ends_with(0).stdout).unwrap()
}

fn picked(value: &Value, paths: &str) -> Value {
    paths.split(' ').map(|path| value.pointer(&format!("/{path}")).cloned().unwrap_or_default()).collect()
}

#[test]
fn a_workload_and_a_driver_run_unchanged_and_flags_override_them() {
    let desk = desk_with(&[("workloads/w.yaml", WORKLOAD.as_bytes()), ("d.yaml", DRIVER.as_bytes())]);
    let files = "--workload workloads/w.yaml --client-config d.yaml";
    let names =
        "mode topics partitions message_size rate_limit duration_s warmup_s key_pattern acks idempotent linger_ms";
    assert_eq!(
        picked(&resolved(&desk, files), names),
        json!(["RoundTrip", 2, 4, 64, 400, 300.0, 60.0, "none", "all", true, 1])
    );
    let overridden = resolved(&desk, &format!("{files} -d 2 --acks 1 -X linger.ms=7 -s 100 -m produce"));
    assert_eq!(picked(&overridden, names), json!(["Produce", 2, 4, 100, 400, 2.0, 2.0, "none", "1", false, 7]));

    let (_broker, address) = desk.broker("");
    desk.measure(&format!("-b {address} -t bystander -n 1"));
    let result = desk.measure(&format!("{files} -b {address} -t t -d 2 --validate"));
    let counts =
        "total_messages total_bytes integrity/acknowledged integrity/lost latency/ack/count latency/end_to_end/count";
    assert_eq!(picked(&result, counts), json!([800, 800 * 64, 800, 0, 800, 1600]));
    assert_eq!([clients::offsets(&address, "t-0"), clients::offsets(&address, "t-1")], [(0, 400); 2]);
    assert!(clients::payloads(&address, "t-0", 1)[0].ends_with(&[b'x'; 32]) && clients::topics(&address).len() == 3);
    assert!(
        warns(&result, "setting_ignored") && result["workload"]["producer_settings"]["message.max.bytes"] == "2000000"
    );
    assert_eq!(desk.measure(&format!("-b {address} -t t --topics 2 -m consume -n 800"))["total_bytes"], 800 * 64);
}

#[test]
fn files_mean_the_same_however_they_are_saved_or_typed() {
    let properties = "acks=all\nlinger.ms=5\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n\
                      sasl.jaas.config=a.PlainLoginModule required username=\"u\" password=\"p\";\n";
    let flags = "--workload workloads/w.yaml --client-config c";
    let expected =
        resolved(&desk_with(&[("workloads/w.yaml", WORKLOAD.as_bytes()), ("c", properties.as_bytes())]), flags);
    let windows = |text: String| format!("\u{feff}# Grüße\n{text}").replace('\n', "\r\n");
    let workload = windows(WORKLOAD.replace("400", "\"400\"  # a second").replace("topics: 2", "Topics: '2'"));
    let properties = windows(properties.replace("required ", "required \\\n    ").replace("ms=5", "ms : \"5\" "));
    assert_eq!(
        resolved(&desk_with(&[("workloads/w.yaml", workload.as_bytes()), ("c", properties.as_bytes())]), flags),
        expected
    );
}

#[test]
fn what_cannot_be_honoured_is_refused_or_warned_of() {
    let workload = |from, to| WORKLOAD.replace(from, to).into_bytes();
    for (flag, bytes, exit, words) in [
        ("--workload", workload("topics: 2", "topics: 1000000"), 2, "100,000 partitions in a run"),
        ("--workload", workload("400", "fast"), 2, "line 9: `producerRate` cannot be `fast`"),
        ("--workload", workload("producerRate", "producerRat"), 2, "nearest that is read is `producerRate`"),
        ("--workload", workload("messageSize", "mesageSize"), 0, "nearest that is read is `messageSize`"),
        ("--workload", workload("topics: 2", "topics: [2"), 2, "not YAML"),
        ("--workload", workload("topics: 2", "topics:\u{a0}2"), 2, "has a no-break space"),
        ("--workload", "topics:\u{a0}2\nproducerRate:\u{a0}1".into(), 2, "Line 1 has a no-break space"),
        ("--workload", "```yaml\ntopics: 2\n```\n".into(), 2, "Line 1 is a Markdown code fence"),
        ("--workload", workload("body", "gone"), 2, "payload/gone"),
        ("--workload", DRIVER.into(), 2, "goes to --client-config"),
        ("--client-config", "max.block.ms=1\nmetrics.num.samples=2".into(), 0, "`metrics.num.samples` is ignored"),
        ("--client-config", "transactional.id=t".into(), 0, "The run has no transactions"),
        ("--client-config", "sasl.mechanism=GSSAPI".into(), 2, "SCRAM-SHA-256"),
        ("--client-config", "security.protocol=SASL_SSL".into(), 2, "`sasl.mechanism` is missing"),
        (
            "--client-config",
            "security.protocol=SSL\nssl.truststore.location=old.jceks".into(),
            2,
            "keytool -importkeystore",
        ),
        ("--client-config", "security.protocol=SSL\nssl.ca.location=none.pem".into(), 2, "none.pem"),
        ("--client-config", "security.protocol=SSL\nssl.truststore.location=cut.jks".into(), 2, "not a whole JKS"),
        ("--client-config", "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER".into(), 2, "--token-command"),
        ("--client-config", "sasl.jaas.config=a.Krb5LoginModule required;".into(), 2, "Kerberos"),
    ] {
        let desk = desk_with(&[("f", &bytes), ("old.jceks", &[0xce; 8]), ("cut.jks", &[0xfe, 0xed, 0xfe, 0xed, 0])]);
        desk.start(&format!("--dry-run -b 127.0.0.1:1 {flag} f")).ends_with(exit).says(&[words]);
    }
    Desk::new().start("--dry-run -X lingr.ms=1").ends_with(2).says(&["`lingr.ms` is no setting"]);
}

#[test]
fn equal_topic_groups_are_one_workload_and_others_are_refused() {
    let group = |name: &str, size: u32| {
        format!(
            "  - groupName: {name}\n    topics: 3\n    partitionsPerTopic: 5\n    messageSize: {size}\n    producerRate: 70\n    \
             subscriptionsPerTopic: 2\n    consumerPerSubscription: 1\n"
        )
    };
    let desk_of = |groups: String| {
        desk_with(&[("w", format!("version: 1\ntestDurationMinutes: 2\ntopicGroups:\n{groups}").as_bytes())])
    };
    let names = "topics rate_limit partitions message_size subscriptions duration_s";
    for (groups, topics, rate) in [(group("a", 90), 3, 70), (group("a", 90) + &group("b", 90), 6, 140)] {
        let desk = desk_of(groups);
        assert_eq!(picked(&resolved(&desk, "--workload w"), names), json!([topics, rate, 5, 90, 2, 120.0]));
        assert_eq!(desk.start("--dry-run --workload w").ends_with(0).stderr, "");
    }
    for (groups, words) in [
        (group("a", 90) + &group("b", 91), "line 3: `topicGroups` has groups that differ in `messageSize`"),
        (group("a", 90).replace("70", "0"), "has no `producerRate`"),
        (group("a", 90).replace("70", "fast"), "line 8: `producerRate` cannot be `fast`"),
        ("  - 5".to_owned(), "Give a list of groups"),
    ] {
        desk_of(groups).start("--dry-run --workload w").ends_with(2).says(&[words]);
    }
}

#[test]
fn a_key_that_holds_load_is_honoured_or_refused() {
    let desk_of = |lines: &str| desk_with(&[("w", format!("messageSize: 50\n{lines}").as_bytes())]);
    let existing = "producerRate: 9\ntopics: 0\npartitionsPerTopic: 0\nexistingTopicList: [orders]";
    let ramp = "producerRate: 9\nproducerRateList: [[0, 0, 10], [1, 30, 20]]";
    for (lines, words) in [
        ("", "has no `producerRate`"),
        ("producerRateList: [[0, 10], [0, 20]]", "at different times within a day"),
        (existing, "Add --topic orders."),
        ("producerRate: 9\nexistingConsumeTopicList: [a]", "`existingConsumeTopicList`"),
        ("producerRate: 9\npartitionsPerTopicList: [1, 2]", "--partitions"),
        ("producerRate: 9\nproducersPerTopicList: [1, 2]", "--producers"),
        ("producerRate: 9\npartitionWeights: {'3': 0.9}", "`partitionWeights` describes a load"),
        ("producerRate: 9\nconsumerOnly: true", "`consumerOnly` describes a load"),
        ("producerRate: 9\ndrainProducerRate: 0", "`drainProducerRate` describes a load"),
    ] {
        desk_of(lines).start("--dry-run --workload w").ends_with(2).says(&[words]);
    }
    let backlog = "producerRate: 9\nsubscriptionsPerTopic: 3\nconsumerBacklogSizeGB: 3";
    for (lines, flags, names, expected) in [
        ("", "--rate-limit 7", "rate_limit", json!([7])),
        ("", "-m consume", "mode", json!(["Consume"])),
        (ramp, "--rate-limit 7", "rate_limit rate_schedule", json!([7, null])),
        (ramp, "-d 90m", "rate_limit rate_schedule", json!([15, "10-20:5400s,20-10:81000s"])),
        ("producerRate: 9", "--rate-schedule 4-8:10s", "rate_limit duration_s", json!([6, 10.0])),
        ("producerRate: 9\nkeyDistributor: RANDOM_NANO", "", "key_pattern keys", json!(["random", 10_000])),
        ("producerRate: 9\nkeyDistributor: RANDOM_NANO", "--keys 0", "key_pattern keys", json!(["random", null])),
        ("producerRate: 9\nkeyDistributor: ZIPFIAN", "", "key_pattern keys", json!(["zipf", 10_000])),
        ("producerRate: 9", "--keys 5", "key_pattern keys", json!(["random", 5])),
        ("producerRateList: [[0, 40], [5, 40]]", "", "rate_limit", json!([40])),
        (existing, "-t orders", "topic topics", json!(["orders", 1])),
        ("producerRate: 9\ntopics: 2\npartitionsPerTopicList: [4, 4]", "", "topics partitions", json!([2, 4])),
        (
            "producerRate: 9\nexistingTopicList: []\nconsumerOnly: false\ndrainProducerRate: -1",
            "",
            "rate_limit",
            json!([9]),
        ),
        (backlog, "", "backlog_bytes", json!([1u64 << 30])),
        (backlog, "--subscriptions 1", "backlog_bytes", json!([3u64 << 30])),
        (backlog, "--backlog 600", "backlog_bytes", json!([600])),
    ] {
        assert_eq!(
            picked(&resolved(&desk_of(lines), &format!("--nodes 1 --workload w {flags}")), names),
            expected,
            "{lines}"
        );
    }
    desk_of("").start("capacity --dry-run --workload w").ends_with(0);
    let ended =
        desk_of("producerRate: 9\nowner: me\nsampleRateMillis: 500").start("--dry-run --workload w").ends_with(0);
    assert!(!ended.says(&["`owner` is ignored", "`sampleRateMillis` is ignored"]).stderr.contains("nearest"));
}

#[test]
fn no_secret_is_shown_whatever_goes_wrong() {
    let login = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n";
    let jaas = "sasl.jaas.config=a.PlainLoginModule required";
    let job = "kubernetes --shards 2 --image i";
    for (text, flags, exit) in [
        (format!("{login}{jaas} username=\"hunter2\" password=\"hunter2\";"), "--dry-run -v", 0),
        (format!("{login}sasl.username=hunter2\nsasl.password=hunter2"), job, 0),
        (format!("{login}sasl.username=hunter2\nsasl.password=hunter2"), "-v -X debug=all", 3),
        (format!("{login}{jaas} username=\"u\" password=\"hunter2"), "--dry-run", 2),
        (format!("{login}sasl.password=x\nsasl.username=x\nhunter2"), "--dry-run", 0),
        ("commonConfig: |\n  sasl.password=hunter2\n bad: [hunter2".to_owned(), "--dry-run", 2),
        (login.to_owned(), "--dry-run -X sasl.username=u -X sasl.password=hunter2", 0),
        (String::new(), "--dry-run -X hunter2", 2),
        (String::new(), "--dry-run --metrics-url http://u:hunter2@127.0.0.1:1", 0),
        (String::new(), "kubernetes --shards 2 --image i -b a:1 --metrics-url u:hunter2@127.0.0.1:1", 2),
        (String::new(), "--dry-run --metrics-url a:1 --metrics-header Authorization:hunter2", 2),
        (String::new(), "kubernetes --shards 2 --image i -X sasl.password=hunter2", 2),
    ] {
        let desk = desk_with(&[("c", text.as_bytes())]);
        let ended = desk.start(&format!("{flags} -b 127.0.0.1:1 --client-config c")).ends_with(exit);
        assert!(!(ended.stdout + &ended.stderr).contains("hunter2"), "{flags}: {text}");
    }
}

#[test]
fn a_backlog_is_built_shows_as_lag_and_is_drained() {
    let desk = Desk::new();
    let load = "--nodes 1 -m round-trip --validate --rate-limit 1000 -s 1k -d 1 --html-output page.html";
    let result = desk.measure(&format!("{load} --backlog 3000k"));
    let (built_s, drained_s) = (number(&result, "backlog/built_s"), number(&result, "backlog/drained_s"));
    assert!(built_s >= 2.99 && drained_s >= built_s && crate::harness::seconds(&result) >= drained_s + 1.0);
    let (first, last) = (&result["intervals"][0], result["intervals"].as_array().unwrap().last().unwrap());
    assert!(
        number(first, "messages") < 100.0
            && over_intervals(&result, "consumer_lag") > 1000.0
            && last["consumer_lag"] == 0
    );
    assert!(result["integrity"]["lost"] == 0 && number(&result, "latency_max_us") > 2e6);
    assert!(std::fs::read_to_string(desk.path("page.html")).unwrap().contains("Consumer lag over time"));
    desk.start(&format!("{load} --backlog 512g")).ends_with(2).says(&["does not fit", "smaller --backlog"]);
}

#[test]
fn sizes_follow_their_distribution() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    let result = desk.measure(&format!(
        "-b {address} -t t -n 1000 --payload-pool 1000 --size-distribution 0-200=3,1300=1 --validate"
    ));
    let sizes: Vec<_> = clients::payloads(&address, "t", 1000).iter().map(Vec::len).collect();
    assert_eq!([100, 1300].map(|size| sizes.iter().filter(|found| **found == size).count()), [750, 250]);
    assert_eq!(picked(&result, "message_size total_bytes integrity/corrupt"), json!([400, 400_000, 0]));
}

#[test]
fn elections_come_from_an_exporter_where_the_broker_tells_none() {
    use std::io::{Read, Write};
    for (sample, per_reading) in [
        ("kafka_server_raftmetrics_current_epoch{a=\"b c\"}", true),
        ("redpanda_raft_leadership_changes{redpanda_namespace=\"redpanda\",redpanda_topic=\"controller\"}", true),
        ("redpanda_raft_leadership_changes{redpanda_topic=\"orders\"}", false),
    ] {
        let exporter = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/some/path", exporter.local_addr().unwrap());
        std::thread::spawn(move || {
            // Two elections, after the readings from before the window.
            for (count, mut stream) in [7, 7].into_iter().chain([9; 20]).zip(exporter.incoming().flatten()) {
                let _ = stream
                    .read(&mut [0; 1024])
                    .and_then(|_| write!(stream, "HTTP/1.0 200 OK\r\n\r\n# HELP x\n{sample} {count}.0\n"));
            }
        });
        let broker = crate::stand_in::StandIn::start(Default::default());
        let result = Desk::new().measure(&format!("-b {} -d 3 --rate-limit 10 --metrics-url {url}", broker.address));
        let found = picked(&result["control_plane"], "elections source metadata_entries");
        assert_eq!(found, if per_reading { json!([2, "metrics_url", null]) } else { json!([null, "metadata", null]) });
        assert_eq!(warns(&result, "metrics_unused"), !per_reading);
    }
}
