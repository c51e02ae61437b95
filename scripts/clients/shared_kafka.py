"""Two nodes of Apache Kafka with racks, an authorizer and counters, which the tests of the benchmark's clients share."""

import json
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from scripts.harness import jmx
from scripts.harness.apache_kafka import BRIEF_JVM_OPTIONS, SECURE, Kafka, apache_kafka
from scripts.harness.bench import BINARY, DEADLINE_S, eventually

DRIVERS = ["rdkafka", "native"]
SETTINGS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    # That is everyone on the plaintext listener. A login may do only what a test allows it.
    "super.users": "User:ANONYMOUS",
    "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.num.partitions": 1,
    "log.cleaner.backoff.ms": 200,
}


@dataclass
class Run:
    exit_code: int
    stderr: str
    result: Any

    @property
    def warnings(self) -> dict[str, str]:
        return {warning["code"]: warning["message"] for warning in self.result["warnings"]}


def attempt(flags: str, *more: str | Path) -> Run:
    """The result goes to a file, which keeps the report off stderr."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "result.json")
        command: list[str | Path] = [BINARY, "-w", "0", "--json-output", file, *flags.split(), *more]
        done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=DEADLINE_S)
        return Run(done.returncode, done.stderr, json.loads(file.read_text()) if file.exists() else None)


def succeed(flags: str, *more: str | Path) -> Run:
    run = attempt(flags, *more)
    assert run.exit_code == 0, run.stderr
    assert run.result["failed_messages"] == 0, run.result["errors"]
    return run


class SharedKafka:
    def __init__(self, nodes: Kafka, folder: Path) -> None:
        self.nodes = nodes
        self.folder = folder
        self.servers = ",".join(nodes.addresses)
        self.admin = AdminClient({"bootstrap.servers": self.servers})

    def create_topic(self, name: str, replicas: list[list[int]], settings: Mapping[str, str] | None = None) -> None:
        """`replicas` has each partition's nodes, with its leader first. Returns once every node knows the topic."""
        new = NewTopic(name, len(replicas), replica_assignment=replicas, config=dict(settings or {}))
        self.admin.create_topics([new])[name].result(DEADLINE_S)
        self.settle()

    def settle(self) -> None:
        """Waits until every node has applied all that the controller has committed so far."""
        nodes = self.nodes.counters
        end = max(jmx.read(node, "kafka.server:type=raft-metrics", "high-watermark") for node in nodes)
        applied = "kafka.server:type=broker-metadata-metrics", "last-applied-record-offset"
        eventually("the nodes' metadata", lambda: all(jmx.read(node, *applied) >= end - 1 for node in nodes))

    def producer(self, settings: Mapping[str, Any] | None = None) -> Producer:
        return Producer({"bootstrap.servers": self.servers, "enable.idempotence": True, **(settings or {})})

    def write(self, topic: str, partitions: int, count: int, size: int = 100) -> None:
        write(self.producer({"batch.size": 16_384}), topic, partitions, count, size)

    def groups(self) -> set[str]:
        listing = self.admin.list_consumer_groups().result(DEADLINE_S)
        assert not listing.errors
        return {group.group_id for group in listing.valid}


def write(producer: Producer, topic: str, partitions: int, count: int, size: int = 100) -> None:
    """The partitions take turns. Returns once all is acknowledged."""
    errors: list[object] = []
    for number in range(count):
        producer.produce(topic, bytes(size), partition=number % partitions, on_delivery=lambda e, _: errors.append(e))
    producer.flush(DEADLINE_S)
    assert errors == [None] * count


@contextmanager
def shared_kafka(folder: Path) -> Iterator[SharedKafka]:
    with apache_kafka(
        folder,
        2,
        secure_listeners=SECURE,
        jvm_options=BRIEF_JVM_OPTIONS,
        more_settings=SETTINGS,
        has_counters=True,
        has_racks=True,
    ) as nodes:
        kafka = SharedKafka(nodes, folder)
        kafka.settle()
        try:
            yield kafka
        finally:
            # It would otherwise log that the nodes have gone.
            del kafka.admin
