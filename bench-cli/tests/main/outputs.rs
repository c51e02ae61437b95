//! The report, the files and the live metrics.

use std::fs;
use std::os::unix::fs::FileTypeExt;

use chronik_results::{RunResult, decode_histogram, percentile};
use rustix::process::Signal;
use serde_json::Value;

use crate::clients;
use crate::harness::{Desk, eventually, names_in};
use crate::stand_in::{Script, StandIn};

const COLUMNS_OF_0_1: &str = "timestamp,mode,duration_secs,total_messages,failed_messages,total_bytes,throughput_msg_per_sec,\
    throughput_mb_per_sec,success_rate_pct,latency_p50_us,latency_p90_us,latency_p95_us,latency_p99_us,latency_p999_us,\
    latency_max_us,latency_p50_ms,latency_p90_ms,latency_p95_ms,latency_p99_ms,latency_p999_ms,latency_max_ms,message_size,\
    concurrency,compression,";

fn bench() -> (Desk, String) {
    (Desk::new(), format!("-b {} -w 0 -n 2048", StandIn::start(Script::default()).address))
}

#[test]
fn the_report_the_json_and_the_csv_agree() {
    let (desk, run) = bench();
    let ended = desk.start(&format!("{run} --label v1 --csv-output out.csv")).ends_with(0);
    let saved = format!("results/runs/{}", names_in(desk.path("results/runs"))[1]);
    let ended = ended.says(&[&saved]);
    let result: RunResult = serde_json::from_value(desk.json(&saved).unwrap()).unwrap();
    let p99 = percentile(&decode_histogram(&result.latency.ack.unwrap().hdr).unwrap(), 99.0);
    assert_eq!((result.schema_version, result.label.as_deref(), result.latency_p99_us), (1, Some("v1"), p99));

    let figure = |label| {
        ended
            .stdout
            .lines()
            .find_map(|line| line.split_once(label)?.1.split_whitespace().next())
            .unwrap()
            .replace(',', "")
    };
    assert_eq!(
        [figure("Messages:"), figure("Data transferred:"), figure("p99:")],
        ["2048", "2.00", &p99.unwrap().to_string()]
    );
    assert_eq!(figure("Message rate:"), result.throughput_msg_per_sec.round().to_string());
    for output in [&ended.stdout, &ended.stderr] {
        let first = output.lines().next().unwrap();
        assert!(first.contains("(from --bootstrap-servers), topic chronik-bench (the default)"), "{first}");
    }

    let csv = fs::read_to_string(desk.path("out.csv")).unwrap();
    let row: Vec<_> = csv.lines().nth(1).unwrap().split(',').collect();
    assert!(csv.starts_with(COLUMNS_OF_0_1) && row[0].ends_with("+00:00"));
    assert_eq!([row[1], row[3], row[8], row[12], row[23]], ["Produce", "2048", "100", &figure("p99:"), "None"]);
}

#[test]
fn json_on_stdout_moves_the_report_to_stderr() {
    let (desk, run) = bench();
    for (place, warning) in [("-", ""), ("/dev/stdout", ""), ("/dev/full", "goes to stdout instead")] {
        let ended = desk.start(&format!("{run} --json-output {place}")).ends_with(0).says(&["Message rate:", warning]);
        assert_eq!(serde_json::from_str::<Value>(&ended.stdout).unwrap()["total_messages"], 2048, "{place}");
    }
}

#[test]
fn a_link_stays_a_link_and_a_pipe_stays_a_pipe() {
    let (desk, run) = bench();
    fs::write(desk.path("real.json"), "old").unwrap();
    std::os::unix::fs::symlink("real.json", desk.path("link.json")).unwrap();
    let pipe = desk.path("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let reader = std::thread::spawn(move || fs::read_to_string(pipe).unwrap());
    desk.start(&format!("{run} --json-output link.json --csv-output pipe")).ends_with(0);
    assert!(desk.path("link.json").is_symlink() && desk.json("real.json").unwrap()["total_messages"] == 2048);
    assert!(
        fs::metadata(desk.path("pipe")).unwrap().file_type().is_fifo() && reader.join().unwrap().lines().count() == 2
    );
}

#[test]
fn a_long_run_serves_live_metrics_and_saves_a_partial_result_each_minute() {
    let (desk, run) = bench();
    let mut run = desk.start_run(&format!("{run} -n 0 -d 1h --rate-limit 20 --prometheus-port 0"));
    let said = run.until_it_says("/metrics");
    let address = said.split("http://").nth(1).unwrap().split('/').next().unwrap();
    for name in ["messages_sent_total", "bytes_sent_total", "latency_p999_microseconds", "throughput_mb_per_sec"] {
        eventually(name, || clients::metric(address, &format!("chronik_bench_{name}")).filter(|value| *value > 0.0));
    }
    assert_eq!(clients::metric(address, "chronik_bench_elections_total"), None);
    let partial = eventually("a partial result", || desk.json("result.json"));
    assert!(
        partial["complete"] == false
            && partial["duration"]["secs"] == 60
            && partial["total_messages"].as_u64() > Some(0)
    );
    run.stops_on(Signal::INT, 130);
}

#[test]
fn no_secret_of_a_broker_or_a_topic_is_in_any_output() {
    use std::os::unix::fs::PermissionsExt;
    let desk = Desk::new();
    // A build that takes the setting, and notes that it got the value.
    let build = format!(
        "#!/bin/sh\ngrep -c =hunter2 \"$3\" >> got\nsed -i /hunter2/d \"$3\"\nexec '{}' \"$@\"\n",
        env!("CARGO_BIN_EXE_chronik-bench")
    );
    let scenario =
        "[cluster.broker-config]\n\"ssl.key.password\" = \"hunter2\"\n[[step]]\ndo = \"wait\"\nat = \"1s\"\n";
    let mut stored: serde_json::Value = serde_json::from_str(include_str!("../fixtures/result-v1.json")).unwrap();
    stored["workload"]["local_cluster"]["broker_config"]["ssl.key.password"] = "hunter2".into();
    stored["workload"]["topic_config"]["store.url"] = "s3://user:hunter2@bucket".into();
    let (one, other) = (stored.to_string(), stored.to_string().replace("hunter2", "hunter22"));
    let driver = "topicConfig: |\n  store.secret.key=hunter2\n";
    for (name, text) in
        [("build", &build[..]), ("s.toml", scenario), ("a.json", &one), ("b.json", &other), ("d.yaml", driver)]
    {
        std::fs::write(desk.path(name), text).unwrap();
    }
    std::fs::set_permissions(desk.path("build"), std::fs::Permissions::from_mode(0o755)).unwrap();

    let local = "--nodes 1 -n 5 -w 0 --broker-bin build --broker-config ssl.key.password=hunter2";
    let job = "kubernetes --shards 2 --image i -b 127.0.0.1:1";
    for (command, exit) in [
        (format!("{local} --json-output - -v"), 0),
        (format!("{local} --json-output r.json --html-output -"), 0),
        (format!("{local} --dry-run --topic-config store.secret.key=hunter2"), 0),
        (format!("sweep {local} --dry-run --client-config d.yaml"), 0),
        ("ab --dry-run --nodes 1 --new-bin build --new-config sasl.jaas.config=hunter2".into(), 0),
        ("scenario s.toml --broker-bin build --dry-run".into(), 0),
        ("report a.json --html-output -".into(), 0),
        ("report a.json b.json --html-output -".into(), 0),
        ("compare a.json b.json --html-output -".into(), 0),
        (format!("{job} --client-config d.yaml"), 0),
        (format!("{job} --topic-config store.secret.key=hunter2"), 2),
        (format!("{job} --metrics-url http://127.0.0.1:1/metrics?token=hunter2"), 2),
        ("--dry-run --broker-config ssl.key.password=hunter2".into(), 0),
        ("--dry-run --broker-config ssl.keystore.key=hunter2".into(), 0),
        ("--dry-run --broker-config listener.name.a.plain.sasl.jaas.config=hunter2".into(), 0),
        ("--dry-run --broker-config no.such.password=hunter2".into(), 2),
        ("--dry-run --broker-config ssl.key.password:hunter2".into(), 2),
        ("--dry-run --broker-config a=b ssl.key.password=hunter2".into(), 2),
        ("--dry-run --broker-config ssl.key.password hunter2".into(), 2),
        ("sweep --dry-run -X sasl.password hunter2".into(), 2),
        ("--dry-run -b user:hunter2@127.0.0.1:1".into(), 2),
    ] {
        let ended = desk.start(&command).ends_with(exit);
        assert!(!(ended.stdout + &ended.stderr).contains("hunter2"), "{command}");
    }
    assert_eq!(std::fs::read_to_string(desk.path("got")).unwrap(), "1\n1\n");
    assert_eq!(
        desk.json("r.json").unwrap()["workload"]["local_cluster"]["broker_config"]["ssl.key.password"],
        "[hidden]"
    );
}
