"""Three nodes of Apache Kafka or of our broker, each in its namespace, and what is asked of them from outside."""

import os
import re
import socket
import struct
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from scripts.harness.apache_kafka import libraries, tool
from scripts.harness.bench import BINARY, DEADLINE_S, eventually, output_of
from scripts.injection.network import NODES, address

SERVERS = ",".join(f"{address(node)}:9092" for node in NODES)
SHARED = {"controller.quorum.voters": ",".join(f"{node}@{address(node)}:9093" for node in NODES)}
KAFKA_SETTINGS = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "auto.leader.rebalance.enable": "false",
    "log.segment.delete.delay.ms": "100",
}
# With the optimising compiler, three JVMs on two cores are not steady for minutes.
JVM_OPTIONS = ["-Xmx1G", "-Xms1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:TieredStopAtLevel=1"]
SLOW_FLUSH_S, QUIET_DISK_S = 0.05, 3
SAFEPOINT = re.compile(r"\[(\d+)ms\].*Total: (\d+) ns")


@dataclass
class Cluster:
    hub: str
    folder: Path
    is_kafka: bool
    processes: dict[int, subprocess.Popen[bytes]] = field(default_factory=dict)

    def path(self, node: int, ending: str) -> Path:
        return self.folder / f"node-{node}.{ending}"

    def prepare(self, node: int) -> None:
        listeners = f"PLAINTEXT://{address(node)}:9092,CONTROLLER://{address(node)}:9093"
        settings = {**SHARED, "node.id": node, "log.dirs": self.path(node, "data"), "listeners": listeners}
        settings |= KAFKA_SETTINGS if self.is_kafka else {"listeners": f"{listeners},METRICS://{address(node)}:9094"}
        self.path(node, "properties").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        if self.is_kafka:
            flags = ["--cluster-id", "A" * 21 + "Q", "--config", str(self.path(node, "properties"))]
            output_of(*tool("kafka.tools.StorageTool"), "format", *flags)

    def start(self, node: int) -> None:
        command = [BINARY, "broker"]
        if self.is_kafka:
            log = f"-Xlog:safepoint:file={self.path(node, 'safepoints')}:timemillis"
            command = ["java", *JVM_OPTIONS, log, "-cp", libraries(), "kafka.Kafka"]
        slow_disk = {
            "LD_PRELOAD": str(self.folder / "libslow_disk.so"),
            "SLOW_DISK_FILE": str(self.path(node, "slow")),
            "SLOW_DISK_CALL": "write" if self.is_kafka else "flush",
        }
        command = ["ip", "netns", "exec", f"{self.hub}-{node}", *command, str(self.path(node, "properties"))]
        with self.path(node, "log").open("a") as log_file:
            self.processes[node] = subprocess.Popen(
                command, env=os.environ | slow_disk, stdout=log_file, stderr=log_file
            )

    def kill(self, node: int) -> None:
        self.processes[node].kill()
        self.processes[node].wait()

    def pauses(self, node: int) -> list[tuple[float, float]]:
        """When the JVM says that it stood still, in seconds since 1970."""
        lines = self.path(node, "safepoints").read_text() if self.is_kafka else ""
        return [(int(end) / 1e3 - int(nanos) / 1e9, int(end) / 1e3) for end, nanos in SAFEPOINT.findall(lines)]

    def is_in_place(self, topic: str, replicas: list[list[int]]) -> bool:
        """Whether every node says that each partition is led by its first replica, with all in sync."""
        for node in NODES:
            try:
                found = admin(f"{address(node)}:9092").list_topics(topic, timeout=2).topics[topic].partitions
            except KafkaException:
                return False
            if [(one.leader, len(one.isrs)) for _, one in sorted(found.items())] != [(one[0], 3) for one in replicas]:
                return False
        return True

    def await_nodes(self) -> None:
        def have_all_joined() -> bool:
            with suppress(KafkaException):
                return all(len(admin(f"{address(node)}:9092").list_topics(timeout=2).brokers) == 3 for node in NODES)
            return False

        eventually("three brokers", have_all_joined)

    def await_quiet_disk(self) -> None:
        """Giving back a large topic's blocks can stall flushes for a while, which the next run would rightly name."""
        os.sync()
        quiet_since = time.monotonic()
        with (self.folder / "probe").open("wb", buffering=0) as probe:

            def has_been_quiet() -> bool:
                nonlocal quiet_since
                began = time.monotonic()
                probe.write(b".")
                os.fdatasync(probe)
                if time.monotonic() - began > SLOW_FLUSH_S:
                    quiet_since = time.monotonic()
                return time.monotonic() - quiet_since >= QUIET_DISK_S

            eventually("a quiet disk", has_been_quiet)

    @contextmanager
    def topic(self, name: str, replicas: list[list[int]], settings: dict[str, str]) -> Iterator[None]:
        client = admin(SERVERS)
        wanted = NewTopic(name, len(replicas), replica_assignment=replicas, config=settings)
        client.create_topics([wanted])[name].result(DEADLINE_S)
        eventually("the topic's leaders", lambda: self.is_in_place(name, replicas))
        yield
        for node, process in self.processes.items():
            if process.poll() is not None:
                self.start(node)
        self.await_nodes()
        client = admin(SERVERS)
        client.delete_topics([name])[name].result(DEADLINE_S)


def admin(servers: str) -> AdminClient:
    return AdminClient({"bootstrap.servers": servers, "log_level": 0, "allow.auto.create.topics": False})


def largest_partition(topic: str, partitions: int) -> int:
    consumer = Consumer({"bootstrap.servers": SERVERS, "group.id": "unused", "log_level": 0})
    ends = [consumer.get_watermark_offsets(TopicPartition(topic, one), DEADLINE_S)[1] for one in range(partitions)]
    consumer.close()
    return ends.index(max(ends))


def set_quota(client_id: str, setting: str, value: float | None) -> None:
    """Sends AlterClientQuotas itself: no Python client does, and Kafka's tool takes seconds of both cores to start."""

    def text(words: str) -> bytes:
        return struct.pack(">h", len(words)) + words.encode()

    one = struct.pack(">i", 1)
    entity = one + text("client-id") + text(client_id)
    change = one + text(setting) + struct.pack(">d?", value or 0, value is None)
    request = struct.pack(">hhi", 49, 0, 0) + text("inject") + one + entity + change + b"\0"
    with socket.create_connection((address(NODES[0]), 9092), DEADLINE_S) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        *_, error = struct.unpack(">iiiih", connection.recv(18, socket.MSG_WAITALL))
    if error:
        raise RuntimeError(f"Kafka refused the quota with error {error}")


@contextmanager
def cluster(hub: str, folder: Path, is_kafka: bool) -> Iterator[Cluster]:
    source = Path(__file__).with_name("slow_disk.rs")
    output_of("rustc", "--edition=2024", "-O", "--crate-type=cdylib", "--out-dir", folder, source)
    nodes = Cluster(hub, folder, is_kafka)
    try:
        for node in NODES:
            nodes.prepare(node)
        for node in NODES:
            nodes.start(node)
        nodes.await_nodes()
        yield nodes
    finally:
        for node in nodes.processes:
            nodes.kill(node)
