//! Getting a run's topics and clients ready, and what is said when that fails.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::thread;

use bytes::{Bytes, BytesMut};
use chronik_wire::frame::Header;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::{
    ApiKey, CreateTopicsRequest, CreateTopicsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
};
use parking_lot::Mutex;
use rustix::process::Signal;

use crate::clients;
use crate::harness::{Desk, Running, eventually, free_port, names_in, warns};
use crate::stand_in::read_frame;

enum Verdict {
    Pass,
    Swallow,
    Answer(Vec<u8>),
}

/// A node that clients reach only through a filter of their requests.
struct Filtered {
    _broker: Running,
    address: String,
    asked: Arc<Mutex<Vec<ApiKey>>>,
}

impl Filtered {
    fn start(desk: &Desk, judge: impl Fn(Header, Bytes) -> Verdict + Send + Copy + 'static) -> Self {
        let (listener, behind) = (TcpListener::bind("127.0.0.1:0").unwrap(), format!("127.0.0.1:{}", free_port()));
        let (address, asked) = (listener.local_addr().unwrap().to_string(), Arc::new(Mutex::new(Vec::new())));
        let (broker, _) = desk.broker(&format!("--listeners {behind} --broker-config advertised.listeners={address}"));
        let shared = Arc::clone(&asked);
        let serve = move |mut client: TcpStream, asked: &Mutex<Vec<ApiKey>>| {
            let mut server = TcpStream::connect(&behind).ok()?;
            loop {
                let frame = read_frame(&mut client)?;
                let mut body = BytesMut::from(&frame[4..]);
                let header = Header::read(&mut body).unwrap();
                asked.lock().push(header.api);
                let answer = match judge(header, body.freeze()) {
                    Verdict::Pass => server.write_all(&frame).ok().and_then(|()| read_frame(&mut server))?,
                    Verdict::Swallow => Vec::new(),
                    Verdict::Answer(answer) => answer,
                };
                client.write_all(&answer).ok()?;
            }
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (serve, asked) = (serve.clone(), Arc::clone(&shared));
                thread::spawn(move || -> Option<()> { serve(client, &asked) });
            }
        });
        Self { _broker: broker, address, asked }
    }

    fn count(&self, api: ApiKey) -> usize {
        self.asked.lock().iter().filter(|asked| **asked == api).count()
    }
}

/// Runs `script` in the desk's folder, with the binary as `$0`. Gives its exit code and its stderr.
fn in_shell(desk: &Desk, shell: &[&str], script: &str) -> (Option<i32>, String) {
    let mut command = Command::new("timeout");
    command.arg("120").args(shell).args(["-c", script, env!("CARGO_BIN_EXE_chronik-bench")]);
    let output = command.current_dir(desk.path("")).env("TMPDIR", desk.path("tmp")).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
fn a_refused_creation_ends_the_run_with_the_brokers_words_and_leaves_no_topic() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    for (flags, words) in [
        ("-r 5 --delete-topic-after", "INVALID_REPLICATION_FACTOR"),
        ("-r 5 --delete-topic-after --topics 3", "INVALID_REPLICATION_FACTOR"),
        ("--topic-config bogus=1", "INVALID_CONFIG: `bogus=1`"),
        ("--topic-config bogus=1 -m metadata", "INVALID_CONFIG: `bogus=1`"),
    ] {
        desk.start_run(&format!("-b {address} -t new -n 3 {flags}")).ends_with(3).says(&["create topic `new", words]);
    }
    assert_eq!(clients::topics(&address), [""; 0]);
}

fn refuse_a_lone_creation(header: Header, mut body: Bytes) -> Verdict {
    if header.api != ApiKey::CreateTopics {
        return Verdict::Pass;
    }
    let request: CreateTopicsRequest = chronik_wire::decode(&mut body, header.version).unwrap();
    let [topic] = &request.topics[..] else { return Verdict::Pass };
    let refusal = CreatableTopicResult::default().with_name(topic.name.clone());
    let refusal =
        refusal.with_error_code(ResponseError::PolicyViolation.code()).with_error_message(Some("too many".into()));
    let mut answer = Vec::new();
    header.respond(&mut answer, &CreateTopicsResponse::default().with_topics(vec![refusal])).unwrap();
    Verdict::Answer(answer)
}

#[test]
fn topics_are_deleted_as_asked_when_a_later_creation_fails() {
    let desk = Desk::new();
    let node = Filtered::start(&desk, refuse_a_lone_creation);
    let address = &node.address;
    desk.measure(&format!("-b {address} -t t-0 -n 1"));
    // The second request, which is for the last topic.
    let run = desk.start_run(&format!("-b {address} -t t --topics 102 -p 1 -n 3 --delete-topic-after"));
    run.ends_with(3).says(&["create topic `t-101`: POLICY_VIOLATION: too many", "Topic `t-0` was kept"]);
    assert_eq!(clients::topics(address), ["t-0"]);
}

#[test]
fn many_topics_are_created_and_deleted_together() {
    let desk = Desk::new();
    let node = Filtered::start(&desk, |_, _| Verdict::Pass);
    let load = format!("-b {} --topics 120 -p 1 -n 120 --driver native --delete-topic-after", node.address);
    let ended = desk.start_run(&load).ends_with(0).says(&["Creating 120 topics", "Deleting 120 topics"]);
    assert_eq!([ApiKey::CreateTopics, ApiKey::DeleteTopics].map(|api| node.count(api)), [2, 2]);
    assert!(!warns(&ended.result(), "topic_kept") && clients::topics(&node.address).is_empty());
}

#[test]
fn many_topics_are_created_on_demand_without_that_request() {
    let desk = Desk::new();
    let node = Filtered::start(&desk, |_, _| Verdict::Pass);
    desk.measure(&format!("-b {} --topics 40 -n 40 --driver native", node.address));
    assert_eq!((node.count(ApiKey::CreateTopics), clients::topics(&node.address).len()), (0, 40));
}

#[test]
fn a_signal_ends_a_wait_of_the_set_up_and_the_runs_topics_are_deleted() {
    for (api, flags, words) in [
        (ApiKey::Metadata, "", "nothing was measured"),
        (ApiKey::CreateTopics, "", "Topic `new` was kept: CreateTopics got no answer"),
        (ApiKey::CreateTopics, "-m metadata", "may have been created"),
        (ApiKey::FindCoordinator, "-m round-trip --topics 2", "Deleting 2 topics"),
    ] {
        let desk = Desk::new();
        let node =
            Filtered::start(&desk, move |header, _| if header.api == api { Verdict::Swallow } else { Verdict::Pass });
        let run = desk.start_run(&format!("-b {} -t new --delete-topic-after {flags}", node.address));
        eventually("the request", || (node.count(api) > 0).then_some(()));
        run.stops_on(Signal::TERM, 130).says(&[words]);
        assert!(api == ApiKey::Metadata || clients::topics(&node.address).is_empty());
    }
}

fn deny_describe_configs(header: Header, mut body: Bytes) -> Verdict {
    if header.api != ApiKey::DescribeConfigs {
        return Verdict::Pass;
    }
    let request: DescribeConfigsRequest = chronik_wire::decode(&mut body, header.version).unwrap();
    let results = request.resources.into_iter().map(|resource| {
        let error = match resource.resource_type {
            2 => ResponseError::TopicAuthorizationFailed,
            _ => ResponseError::ClusterAuthorizationFailed,
        };
        let result = DescribeConfigsResult::default().with_error_code(error.code());
        result.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name)
    });
    let mut answer = Vec::new();
    header.respond(&mut answer, &DescribeConfigsResponse::default().with_results(results.collect())).unwrap();
    Verdict::Answer(answer)
}

#[test]
fn a_denied_describe_configs_is_named() {
    let desk = Desk::new();
    let node = Filtered::start(&desk, deny_describe_configs);
    let load = format!("-b {} -t t -n 1 --topic-config retention.ms=60000", node.address);
    let result = desk.measure(&load);
    assert!(warns(&result, "settings_denied") && result["target"]["settings"]["cleanup.policy"].is_null());
    let warnings = desk.measure(&load)["warnings"].to_string();
    assert!(warnings.contains("its settings could not be read (TOPIC_AUTHORIZATION_FAILED"), "{warnings}");
}

#[test]
fn the_topics_cleanup_policy_is_recorded() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    for (flags, policy) in [("-t a", "delete"), ("-t b --topic-config cleanup.policy=compact", "compact")] {
        let result = desk.measure(&format!("-b {address} -n 1 {flags}"));
        assert!(result["target"]["settings"]["cleanup.policy"] == policy && !warns(&result, "settings_denied"));
    }
}

#[test]
fn clients_that_the_limit_on_open_files_cannot_hold_are_refused() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    let run = |limit: &str, flags: &str| {
        let load = format!("-b {address} -w 0 -n 300 -c 300 --json-output result.json {flags}");
        in_shell(&desk, &["sh"], &format!("ulimit {limit} && exec \"$0\" {load}"))
    };
    for flags in ["--producers 100", "-m round-trip --consumers 50", "--producers 250 --driver native"] {
        let (code, stderr) = run("-n 256", flags);
        assert!(code == Some(3) && stderr.contains("open files, and the limit is 256"), "{flags}: {stderr}");
    }
    assert_eq!(clients::topics(&address), [""; 0]);
    for (limit, flags) in
        [("-n 256", "--producers 20"), ("-n 256", "--producers 70 --driver native"), ("-Sn 64", "--producers 30")]
    {
        let (code, stderr) = run(limit, flags);
        assert_eq!(code, Some(0), "{flags}: {stderr}");
        assert!(!warns(&desk.json("result.json").unwrap(), "open_files"), "{flags}: {stderr}");
    }
    let (_, stderr) = run("-n 256", "--producers 28");
    assert!(warns(&desk.json("result.json").unwrap(), "open_files"), "{stderr}");
}

#[test]
fn a_full_disk_is_named_and_the_nodes_logs_are_kept() {
    let (desk, own_mounts) = (Desk::new(), ["unshare", "--map-root-user", "--mount", "sh"]);
    let mount = "mount -t tmpfs -o size=8m none tmp";
    if in_shell(&desk, &own_mounts, mount).0 != Some(0) {
        return eprintln!("skipped: this machine does not let a process mount a small disk of its own");
    }
    let load = "--nodes 1 -p 1 -w 0 -n 40 -c 40 -s 400KiB --message-timeout-ms 2000 --json-output result.json \
                --broker-config log.dir.max.bytes=1000000000";
    let (_, stderr) = in_shell(&desk, &own_mounts, &format!("{mount} && \"$0\" {load}; ls tmp/*/node-1 >&2"));
    assert!(warns(&desk.json("result.json").unwrap(), "disk_full"), "{stderr}");
    assert!(stderr.contains("logs are kept") && stderr.contains("node.log\n"), "{stderr}");
}

#[test]
fn a_node_that_logs_a_full_disk_is_believed() {
    let desk = Desk::new();
    let run = desk.start_run("--nodes 1 -d 0 --rate-limit 10").until_measuring();
    let log = desk.path("tmp").join(&names_in(desk.path("tmp"))[0]).join("node-1/node.log");
    let error = std::io::Error::from(rustix::io::Errno::NOSPC);
    writeln!(std::fs::File::options().append(true).open(&log).unwrap(), "t-0: {error}").unwrap();
    assert!(warns(&run.stops_on(Signal::INT, 0).result(), "disk_full") && log.exists());
}

#[test]
fn the_logs_are_kept_when_messages_fail() {
    let desk = Desk::new();
    let mut run = desk.start_run("--nodes 1 -d 0 --rate-limit 100 --message-timeout-ms 1000 --request-timeout-ms 1000");
    eventually("a success", || {
        run.until_it_says(" s] ").lines().any(|line| line.contains("msg/s") && !line.contains("p50 -")).then_some(())
    });
    let node = crate::lifecycle::children_of(run.pid())[0];
    crate::harness::signal(node, Signal::STOP);
    let has_failed = |line: &str| line.ends_with(" failed") && !line.ends_with(" 0 failed");
    eventually("a failure", || run.until_it_says(" s] ").lines().any(has_failed).then_some(()));
    crate::harness::signal(node, Signal::CONT);
    run.stops_on(Signal::INT, 0).says(&["logs are kept"]);
    assert_eq!(names_in(desk.path("tmp")).len(), 1);
}
