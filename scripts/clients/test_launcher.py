"""`--kafka`: a scenario held against Kafka's own evidence, the life of the JVMs, and starts that fail."""

import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from scripts.harness.apache_kafka import BRIEF_JVM_OPTIONS, CACHE, VERSION, libraries, tool
from scripts.harness.bench import BINARY, DEADLINE_S, ROOT, eventually, free_port, is_running, output_of
from scripts.harness.witness import witness

KAFKA = ["--kafka", VERSION, *(f"--kafka-jvm={option}" for option in BRIEF_JVM_OPTIONS)]
COLD = [*KAFKA, "--kafka-warmup", "0"]
SCENARIO = """
cluster.broker-config = { "metadata.log.max.entries.between.snapshots" = 100, "no.such.setting" = 1 }
workload = { rate-limit = 500, warmup-duration = "15s" }
step = [
    { do = "churn", operations = 300 },
    { after = "recovery", do = "kill", node = "leader" },
    { after = "recovery", do = "restart" },
    { after = "recovery", do = "move-leader", node = "follower" },
    { do = "elect-preferred" },
    { after = "15s", do = "wait" },
]
"""


@pytest.fixture(autouse=True)
def fetched():
    libraries()


def attempt(*arguments, **options):
    return subprocess.run(
        [BINARY, *arguments], check=False, capture_output=True, text=True, timeout=3 * DEADLINE_S, **options
    )


def children_of(pid):
    return [
        int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]


def test_a_scenario_counts_what_kafkas_tool_files_and_logs_show(tmp_path):
    (tmp_path / "s.toml").write_text(SCENARIO)
    epochs, logged = [], []

    def ask_kafka(seen):
        """Once the warm-up has ended, and once after the last change."""
        if len(epochs) < 2 and ["\nNot shown to be steady", "elect-preferred"][len(epochs)] in seen.output:
            [node] = tmp_path.glob("chronik-bench-*/node-1")
            address = re.search(r"PLAINTEXT\\://([\d.]+\\:\d+)", (node / "node.properties").read_text())[1]
            command = [
                *tool("org.apache.kafka.tools.MetadataQuorumCommand"),
                "--bootstrap-server",
                address.replace("\\", ""),
            ]
            epochs.append(int(re.search(r"LeaderEpoch:\s*(\d+)", output_of(*command, "describe", "--status"))[1]))
            logs = "".join(log.read_text() for log in tmp_path.glob("chronik-bench-*/node-*/node.log"))
            logged.append(logs.count("Successfully wrote snapshot"))

    seen = witness(tmp_path, ["scenario", str(tmp_path / "s.toml"), *KAFKA, "--kafka-warmup", "5s"], ask_kafka)
    assert seen.exit_code == 0, seen.output
    result, counters = seen.result, seen.result["control_plane"]
    assert result["target"]["software"] == {"name": "apache-kafka", "version": VERSION}
    assert result["target"]["warmed_s"] > 0 and result["integrity"]["acknowledged"] == result["total_messages"]
    assert int(re.search(r"(\d+)% of the CPU time compiling", seen.output)[1]) > 0
    assert "not_steady" in [warning["code"] for warning in result["warnings"]]
    ignored = [warning["message"] for warning in result["warnings"] if warning["code"] == "setting_ignored"]
    assert len(ignored) == 1 and "`no.such.setting`" in ignored[0]

    assert counters["elections"] == epochs[1] - epochs[0] > 0 and counters["elections"] in seen.new_terms()
    assert counters["snapshots_created"] in seen.snapshot_files() and counters["snapshots_installed"] == 0
    assert counters["snapshots_created"] >= logged[1] - logged[0] >= 3

    _, kill, restart, move, _ = result["scenario"]["steps"]
    # Kafka misses a broker after 9 s, of which up to 2 have passed since its last heartbeat.
    assert kill["new_quorum_leader_ms"] > 0 and kill["new_partition_leaders_ms"] > 7000 and kill["outage_ms"] > 7000
    assert restart["catch_up_ms"] > 0 and move["skipped"]
    events = {(event["kind"], event["node"]) for event in counters["events"]}
    assert {(kind, kill["nodes"][0]) for kind in ["broker_down", "broker_up", "isr_shrink", "isr_expand"]} <= events
    assert not list(tmp_path.glob("chronik-bench-*"))


def test_no_jvm_outlives_a_killed_benchmark_not_even_a_paused_one(tmp_path):
    (tmp_path / "s.toml").write_text("step = [{ do = 'pause', node = 101 }, { at = '1h', do = 'resume' }]")
    command = [BINARY, "scenario", "s.toml", *COLD, "--nodes", "1", "--controllers", "1", "--data-dir", "."]
    with (tmp_path / "output").open("w") as out, subprocess.Popen(command, cwd=tmp_path, stderr=out) as run:
        try:
            eventually("the pause", lambda: "pause node 101" in (tmp_path / "output").read_text())
            children = children_of(run.pid)
            assert sum(Path(f"/proc/{pid}/comm").read_text() == "java\n" for pid in children) == 2
        finally:
            run.kill()
    eventually("the JVMs to end", lambda: not any(map(is_running, children)))


def test_a_sweep_starts_one_cluster_and_gives_each_run_an_empty_topic(tmp_path):
    flags = "--nodes 1 -m round-trip --validate -c 1,8 -n 200 -w 0 --json-output out"
    done = attempt("sweep", *COLD, *flags.split(), cwd=tmp_path)
    assert done.returncode == 0 and done.stderr.count("Starting Apache Kafka") == 1, done.stderr
    results = [json.loads(file.read_text()) for file in (tmp_path / "out").glob("*.json")]
    assert [result["integrity"]["acknowledged"] for result in results] == [200, 200]


def test_ab_gives_each_run_new_jvms_and_a_side_without_kafka_is_our_broker(tmp_path):
    new_side = ["--new-kafka" if flag == "--kafka" else flag for flag in COLD]
    flags = "--nodes 1 --repeat 2 -n 200 -w 0 --json-output out"
    done = attempt("ab", *new_side, *flags.split(), cwd=tmp_path)
    assert done.returncode == 0 and done.stderr.count("Starting Apache Kafka") == 2, done.stderr
    for side, name in [("base", "chronik-bench"), ("new", "apache-kafka")]:
        results = [json.loads(file.read_text()) for file in (tmp_path / "out" / side).glob("*.json")]
        assert [(one["target"]["software"]["name"], one["total_messages"]) for one in results] == [(name, 200)] * 2


def test_a_kept_directory_of_format_2_has_its_records_again(tmp_path):
    layout = json.loads((ROOT / "bench-cli/tests/fixtures/layout-v2.json").read_text())
    layout["places"][0] |= {port: free_port() for port in ["kafka_port", "internal_port", "metrics_port"]}
    (tmp_path / "layout.json").write_text(json.dumps(layout))
    servers = f"127.0.0.1:{layout['places'][0]['kafka_port']}"
    for flags in ["-n 50", "-m consume --assign -d 60 -n 50"]:
        with subprocess.Popen(
            [BINARY, "cluster", *COLD, "--kafka", CACHE / VERSION, "--data-dir", tmp_path]
        ) as cluster:
            try:
                eventually("the cluster", (tmp_path / "cluster.json").exists)
                done = attempt("-b", servers, "-w", "0", "--json-output", "-", *flags.split())
                assert json.loads(done.stdout)["total_messages"] == 50, done.stderr
            finally:
                cluster.send_signal(signal.SIGINT)
        assert cluster.returncode == 0


def test_ctrl_c_in_the_warm_up_leaves_no_topic_in_a_kept_directory(tmp_path):
    def logs():
        return list(tmp_path.glob("node-1/data/chronik-bench-warm-up-?"))

    command = [BINARY, "cluster", *KAFKA, "--nodes", "1", "--base-port", "0", "--data-dir", tmp_path]
    with subprocess.Popen(command) as cluster:
        try:
            eventually("the warm-up", logs)
        finally:
            cluster.send_signal(signal.SIGINT)
    assert cluster.returncode == 0 and not logs()


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        ("--broker-config num.io.threads=many", 2, "Invalid value many for configuration num.io.threads"),
        ("--broker-config ssl.secret=hunter2 --broker-config num.io.threads=hunter2", 2, "Invalid value [hidden]"),
        ("--broker-config authorizer.class.name=no.Such", 3, "no.Such"),
        ("--kafka-jvm -XX:+NoSuchOption", 3, "Unrecognized VM option 'NoSuchOption'"),
    ],
)
def test_a_start_that_fails_names_the_cause(tmp_path, flags, code, cause):
    done = attempt(*COLD, "--nodes", "1", "--data-dir", ".", *flags.split(), cwd=tmp_path)
    assert done.returncode == code and cause in done.stderr and "hunter2" not in done.stderr, done.stderr


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        done = attempt("cluster", *COLD, "--nodes", "1", "--base-port", port)
    assert done.returncode == 3 and f"cannot listen on 127.0.0.1:{port}" in done.stderr


def test_a_version_that_does_not_exist_and_a_missing_maven_are_named(tmp_path):
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    done = attempt("--kafka", "4.99.0", cwd=tmp_path, env=environment)
    assert done.returncode in (2, 3) and re.search(r"error: Maven.* Apache Kafka 4\.99\.0", done.stderr), done.stderr
    home = re.search(r"java\.home = (.*)", subprocess.getoutput("java -XshowSettings:properties -version"))[1]
    done = attempt("--kafka", VERSION, cwd=tmp_path, env={**environment, "PATH": "", "JAVA_HOME": home})
    assert done.returncode == 3 and "needs Maven" in done.stderr and "Install Maven" in done.stderr, done.stderr
    assert not list((tmp_path / "chronik-bench/kafka").iterdir())
