"""Each fault: how a run is set up for it, what is done during the run, and what the diagnosis should then say."""

import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from random import Random

from scripts.harness.bench import BINARY, output_of
from scripts.injection.cluster import SERVERS, Cluster, set_quota
from scripts.injection.network import NODES, relayed_link

RATE = 500
MESSAGE_BYTES = 1024
PARTITIONS = 6


@dataclass
class Case:
    cluster: Cluster
    name: str
    rng: Random
    stack: ExitStack
    node: int
    size_s: float
    flags: dict[str, str]
    cause: str | None = None
    # The node that the diagnosis has to name, if it has to name one.
    culprit: int | None = None
    variant: str = ""
    leaders: list[int] = field(default_factory=lambda: list(NODES))
    topic_settings: dict[str, str] = field(default_factory=dict)
    # It is given the benchmark's process, at a random time in the window.
    act: Callable[[subprocess.Popen[bytes]], object] = lambda _: None

    def replicas(self) -> list[list[int]]:
        leaders = [self.leaders[partition % len(self.leaders)] for partition in range(PARTITIONS)]
        return [[leader, *(node for node in NODES if node != leader)] for leader in leaders]

    def freeze(self, process: subprocess.Popen[bytes]) -> None:
        for _ in range(self.rng.randint(1, 3)):
            process.send_signal(signal.SIGSTOP)
            time.sleep(self.size_s)
            process.send_signal(signal.SIGCONT)
            time.sleep(self.rng.uniform(0.7, 1.5))

    def spell_s(self) -> float:
        """How long a fault lasts that is no single event."""
        return self.rng.uniform(2, 4)


def frozen_leader(case: Case) -> None:
    case.cause, case.culprit = "broker_pause", case.node
    case.act = lambda _: case.freeze(case.cluster.processes[case.node])


def frozen_follower(case: Case) -> None:
    frozen_leader(case)
    case.leaders.remove(case.node)


def full_collection(case: Case) -> None:
    """A histogram of the heap begins with a full collection."""
    case.cause, case.culprit = "broker_pause", case.node
    pid = str(case.cluster.processes[case.node].pid)
    case.act = lambda _: output_of("jcmd", "-J-XX:TieredStopAtLevel=1", pid, "GC.class_histogram")


def quota(case: Case, setting: str) -> None:
    case.cause = "throttle"
    limit = case.rng.uniform(0.15, 0.4) * RATE * MESSAGE_BYTES / len(NODES)

    def act(_: object) -> None:
        set_quota(case.name, setting, round(limit))
        time.sleep(case.spell_s() + 2)
        set_quota(case.name, setting, None)

    case.act = act


def producer_quota(case: Case) -> None:
    quota(case, "producer_byte_rate")


def consumer_quota(case: Case) -> None:
    case.flags["--mode"] = "round-trip"
    quota(case, "consumer_byte_rate")


def killed_leader(case: Case) -> None:
    case.cause, case.culprit = "leader_change", case.node
    case.act = lambda _: case.cluster.kill(case.node)


def bad_link(case: Case) -> None:
    case.cause, case.culprit, case.variant = "network", case.node, case.rng.choice(["delay", "loss"])
    link = case.stack.enter_context(relayed_link(case.cluster.hub, case.node))

    def act(_: object) -> None:
        if case.variant == "delay":
            link.delay_s = case.size_s / 2
        else:
            link.loss = case.rng.uniform(0.1, 0.3)
        time.sleep(case.spell_s())
        link.delay_s, link.loss = 0, 0

    case.act = act


def hot_partition(case: Case) -> None:
    case.cause, case.variant = "hot_partition", case.rng.choice(["own key", "another producer"])
    if case.variant == "own key":
        case.flags |= {"--key-pattern": "fixed", "--rate-limit": str(4 * RATE)}
        return
    flood = f"-b {SERVERS} -t {case.name} --driver native --key-pattern fixed --acks all -w 0 -c 2000 --no-ping"
    case.act = lambda _: output_of(BINARY, *flood.split(), "-d", f"{case.spell_s():.1f}s", "--json-output", "-")


def slow_disk(case: Case) -> None:
    """Our broker flushes each write anyway."""
    case.cause = "slow_disk"
    case.variant = case.rng.choice(["slow", "flushing"]) if case.cluster.is_kafka else "slow"
    if case.variant == "flushing":
        case.topic_settings["flush.messages"] = "1"
        return
    case.culprit, switch = case.node, case.cluster.path(case.node, "slow")

    def act(_: object) -> None:
        switch.write_bytes(b"." * round(case.size_s * 1000))
        time.sleep(case.spell_s())
        switch.unlink()

    case.act = act


def overload(case: Case) -> None:
    case.cause, case.variant = "overload", case.rng.choice(["16KiB", "1MB"])
    case.flags |= {"--rate-limit": str(case.rng.randint(300_000, 500_000)), "--batch-size": case.variant}
    case.topic_settings |= {"retention.bytes": str(256 << 20), "segment.bytes": str(64 << 20)}


def client_queue(case: Case) -> None:
    case.cause, case.variant = "client_queue", case.rng.choice(["small requests", "small concurrency"])
    rate = str(case.rng.randint(12, 20) * RATE)
    if case.variant == "small concurrency":
        case.flags |= {"--rate-limit": rate, "--concurrency": "8"}
    else:
        # Requests are nearly empty. Kafka serves them one by one; to our broker they are sent so.
        in_flight = f"max.in.flight.requests.per.connection={1_000_000 if case.cluster.is_kafka else 1}"
        case.flags |= {"--rate-limit": rate, "--linger-ms": "0", "--concurrency": "3000", "-X": in_flight}
        case.flags |= {"--message-size": "100"} if case.cluster.is_kafka else {"--batch-size": "1"}


def frozen_generator(case: Case) -> None:
    case.cause, case.act = "generator", case.freeze


def nothing(_: Case) -> None:
    pass


FAULTS: dict[str, Callable[[Case], None]] = {
    fault.__name__: fault
    for fault in [
        frozen_leader,
        frozen_follower,
        full_collection,
        producer_quota,
        consumer_quota,
        killed_leader,
        bad_link,
        hot_partition,
        slow_disk,
        overload,
        client_queue,
        frozen_generator,
        nothing,
    ]
}
KAFKA_ONLY = {"full_collection", "producer_quota", "consumer_quota"}
# These write hundreds of megabytes.
HEAVY = {"hot_partition", "overload", "client_queue"}
