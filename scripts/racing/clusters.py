"""Our broker and Apache Kafka behind one face: fresh topics, and what they really hold."""

import itertools
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path

from scripts.harness import bench
from scripts.harness.apache_kafka import apache_kafka
from scripts.racing.peers import JVM_FLAGS, go_peer
from scripts.racing.processes import wait_for
from scripts.racing.rounds import require

OURS, KAFKA = "Ours", "Apache Kafka"
KAFKA_JVM_FLAGS = [
    *JVM_FLAGS,
    "-Xms1g",
    "-Xmx1g",
]
# The three nodes share the cores with each other and with the generator.
CORES_FOR_A_NODE = max(1, len(os.sched_getaffinity(0)) // 4)
KAFKA_SETTINGS = {
    "num.network.threads": CORES_FOR_A_NODE,
    # With `flush.messages=1` these wait for the disk, so there is one for each partition of the defining run.
    "num.io.threads": max(3, 2 * CORES_FOR_A_NODE),
    # The kernel's own sizing, which our broker has too, in place of 100 KiB and 64 KiB.
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
    "replica.socket.receive.buffer.bytes": -1,
    # A deleted topic's files would otherwise stay for a minute, and be written back.
    "log.segment.delete.delay.ms": 100,
    "log.initial.task.delay.ms": 100,
}
CATCH_UP_S = 30
TOPIC_NUMBERS = itertools.count()


@dataclass
class Cluster:
    servers: str
    pids: list[int]
    # Where each node has a folder for each of its partitions.
    log_folders: list[Path]
    metrics_addresses: list[str] = field(default_factory=list)

    def create_topic(self, partitions: int, settings: str = "") -> str:
        """It has a replica on each node."""
        name = f"race{next(TOPIC_NUMBERS)}"
        go_peer("create", self.servers, name, partitions, len(self.pids), settings)
        return name

    @contextmanager
    def topic(self, partitions: int, settings: str = "") -> Iterator[str]:
        """After a failure it is left to go with the cluster's folder."""
        name = self.create_topic(partitions, settings)
        yield name
        go_peer("delete", self.servers, name)
        wait_for("a topic's files to go", lambda: not any(any(logs.glob(f"{name}-*")) for logs in self.log_folders))

    def confirm(self, topic: str, claimed: int) -> float:
        """Fails unless every replica is in sync and has exactly that many records. Gives the time that this took."""
        began = time.monotonic()
        while True:
            held = go_peer("describe", self.servers, topic)
            waited_s = time.monotonic() - began
            require(held["out_of_sync"] == 0, f"{held['out_of_sync']} replicas are out of sync")
            if held["records"] == claimed:
                return waited_s
            # With acks=1 the followers, and so the end offsets, may still be behind.
            is_behind = held["records"] < claimed and waited_s < CATCH_UP_S
            require(is_behind, f"the generator reports {claimed} messages, and the topic has {held['records']}")
            time.sleep(0.05)

    def metric(self, name: str) -> float:
        """Summed over our nodes."""
        total = 0.0
        for address in self.metrics_addresses:
            link = HTTPConnection(address, timeout=bench.DEADLINE_S)
            link.request("GET", "/metrics")
            lines = link.getresponse().read().decode().splitlines()
            link.close()
            total += next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))
        return total


@contextmanager
def ours(folder: Path, nodes: int, flushes: bool) -> Iterator[Cluster]:
    flush = f"log.flush.before.ack={str(flushes).lower()}"
    with bench.cluster(folder, "--nodes", str(nodes), "--broker-config", flush) as ready:
        yield Cluster(
            ready["bootstrap_servers"],
            [node["pid"] for node in ready["nodes"]],
            [folder / f"node-{node['id']}/data/partitions" for node in ready["nodes"]],
            [node["metrics"] for node in ready["nodes"]],
        )


@contextmanager
def kafka(
    folder: Path,
    before_start: Callable[[list[str]], None] | None = None,
    more_settings: Mapping[str, object] | None = None,
    has_counters: bool = False,
) -> Iterator[Cluster]:
    folder.mkdir(exist_ok=True)
    with apache_kafka(
        folder,
        jvm_options=KAFKA_JVM_FLAGS,
        more_settings={**KAFKA_SETTINGS, **(more_settings or {})},
        before_start=before_start,
        has_counters=has_counters,
    ) as nodes:
        pids = [node.pid for node in nodes.processes]
        yield Cluster(",".join(nodes.addresses), pids, list(folder.glob("node-*/data")), nodes.counters)
