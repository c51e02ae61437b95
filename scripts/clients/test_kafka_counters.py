"""A run's counters and events on Apache Kafka, held against Kafka's own tool, files and log."""

import json
import re
import signal
import subprocess
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from types import SimpleNamespace

from confluent_kafka.admin import AdminClient

from scripts.clients.jmx_exporter import exported_kafka
from scripts.harness.apache_kafka import STARTED, tool
from scripts.harness.bench import BINARY, DEADLINE_S, eventually, output_of

NODES = [1, 2, 3]
SETTINGS = {
    "metadata.log.max.snapshot.interval.ms": 8000,
    # Kafka then deletes all of the log before its newest snapshot, a minute after its start.
    "metadata.max.retention.bytes": 1,
    # Short, and yet long enough for a busy machine.
    "controller.quorum.fetch.timeout.ms": 5000,
    "broker.session.timeout.ms": 6000,
    "broker.heartbeat.interval.ms": 500,
}
WROTE = re.compile(r"Successfully wrote snapshot (\d+-\d+)")
INSTALLED = "Fully truncated the log"


def written(cluster):
    return {(node, name) for node in NODES for name in WROTE.findall(cluster.log(node))}


def quorum_status(cluster):
    servers = ",".join(cluster.kafka.addresses)
    command = [*tool("org.apache.kafka.tools.MetadataQuorumCommand"), "--bootstrap-server", servers]
    status = dict(line.split(":", 1) for line in output_of(*command, "describe", "--status").splitlines())
    return [int(status[name]) for name in ["LeaderId", "LeaderEpoch", "HighWatermark"]]


@contextmanager
def measuring(cluster):
    """Kafka wrote the snapshots `surely` within the window, and `possibly` while the benchmark ran."""
    result, progress = cluster.folder / "result.json", cluster.folder / "progress"
    flags = "-t t --create-topic -p 3 -r 3 -w 0 -d 600 --rate-limit 10 --acks all --report-interval-secs 1"
    command = [BINARY, "-b", ",".join(cluster.kafka.addresses), *flags.split(), "--json-output", result]
    command += ["--metrics-interval", "1s", *(f"--metrics-url={address}" for address in cluster.exporters)]
    seen, at_start = SimpleNamespace(), written(cluster)
    with progress.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as run:
        try:
            eventually("the window", lambda: " s] " in progress.read_text() or run.poll() is not None)
            assert run.poll() is None, progress.read_text()
            seen.before = written(cluster)
            yield seen
            seen.surely = written(cluster) - seen.before
            run.send_signal(signal.SIGINT)
            run.wait(DEADLINE_S)
        finally:
            run.kill()
    seen.possibly = written(cluster) - at_start
    whole = json.loads(result.read_text())
    seen.counters, seen.warnings = whole["control_plane"], {warning["code"] for warning in whole["warnings"]}
    seen.phases = whole["breakdown"]["phases"]
    print(len(seen.surely), len(seen.possibly), seen.warnings, json.dumps(seen.counters))


def is_in_sync(admin, node):
    partitions = admin.list_topics("t", timeout=DEADLINE_S).topics["t"].partitions.values()
    return all(node in partition.isrs for partition in partitions)


def test_counters_and_events_agree_with_kafkas_own_evidence(tmp_path):
    with exported_kafka(tmp_path, SETTINGS) as cluster:
        with measuring(cluster) as calm:
            eventually("a snapshot on each node", lambda: len({n for n, _ in written(cluster) - calm.before}) == 3)
        assert len(calm.surely) <= calm.counters["snapshots_created"] <= len(calm.possibly)
        assert calm.counters["snapshots_installed"] == 0
        # Kafka's own account of a request, in whole milliseconds, lies within what the client waited for it.
        parts = calm.phases["broker_parts"]
        print(calm.phases)
        assert parts.pop("flush") is None and parts["replication"] > 0
        assert sum(parts.values()) <= calm.phases["all"]["broker"] + 1000
        assert all(name in cluster.checkpoints(node) for node, name in calm.surely) or any(
            cluster.gauge(node, "kafka_log_log_logstartoffset") for node in NODES
        )

        leader, epoch, committed = quorum_status(cluster)
        others = [node for node in NODES if node != leader]
        admin = AdminClient({"bootstrap.servers": cluster.kafka.addresses[others[0] - 1], "log_level": 0})

        def is_deleted_everywhere(offset):
            return all(cluster.gauge(node, "kafka_log_log_logstartoffset") > offset for node in others)

        installs_before = sum(cluster.log(node).count(INSTALLED) for node in NODES)
        with measuring(cluster) as faulty:
            # It returns once to a log that has been deleted, and once with a snapshot of its own that is enough.
            for starts in [2, 3]:
                cluster.kill(leader)
                end = max(cluster.gauge(node, "kafka_server_raftmetrics_log_end_offset") for node in others)
                eventually("it to be fenced", lambda: leader not in admin.list_topics(timeout=DEADLINE_S).brokers)
                if starts == 2:
                    eventually("the log to be deleted", partial(is_deleted_everywhere, end))
                cluster.start(leader)
                eventually("it to start", lambda starts=starts: cluster.log(leader).count(STARTED) == starts)
                eventually("it to be in sync", partial(is_in_sync, admin, leader))
                # The probe reads the cluster for as long as the tool takes, and so sees it whole.
                _, last_epoch, last_committed = quorum_status(cluster)

        installs = sum(cluster.log(node).count(INSTALLED) for node in NODES) - installs_before
        print(epoch, last_epoch, committed, last_committed, installs)
        counters = faulty.counters
        assert counters["elections"] == last_epoch - epoch > 0
        assert cluster.gauge(leader, "kafka_server_raftmetrics_current_epoch") == last_epoch
        committed_now = max(cluster.gauge(node, "kafka_server_raftmetrics_high_watermark") for node in NODES)
        assert (last_committed - committed) / 2 < counters["metadata_entries"] <= committed_now - committed
        assert counters["snapshots_installed"] == installs > 0
        # Each kill can hide a snapshot, and so can each start.
        assert len(faulty.surely) - 4 <= counters["snapshots_created"] <= len(faulty.possibly)
        assert "counters_partial" in faulty.warnings

        def kinds(prefix):
            events = counters["events"]
            return [event["kind"] for event in events if event["kind"].startswith(prefix) and event["node"] == leader]

        assert kinds("broker_") == ["broker_down", "broker_up"] * 2
        in_sync = kinds("isr_")
        assert [kind for kind, _ in groupby(in_sync)] == ["isr_shrink", "isr_expand"] * 2
        assert kinds("node_") == ["node_restarted"] * 2
