"""Three warm nodes of Apache Kafka and a warm Java application, which neighbouring sections share."""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from scripts.harness import jmx
from scripts.racing import clusters, generator, paced
from scripts.racing.paced import Application, Load, Times
from scripts.racing.peers import go_peer
from scripts.racing.processes import compiler_cpu_s
from scripts.racing.rounds import Race, Sample, progress

# Topics are used again and again, so they drop their old records.
TOPIC_SETTINGS = f"segment.bytes={64 << 20} retention.bytes={64 << 20}"
KAFKA_SETTINGS = {"log.retention.check.interval.ms": 10_000}
WARM_UP_LOADS = [
    Load(4000, linger_ms=0),
    Load(2000, partitions=100, linger_ms=1),
    Load(4000, keys="none", acks="1", linger_ms=0),
    Load(4000, compression="lz4"),
]
WARM_UP_RUN = Times(0, 3)
LEAST_WARM_UP_S = 60
SETTLED_CORES = 0.1


@dataclass
class Testbed:
    kafka: clusters.Cluster
    application: Application
    times: Times
    # By their number of partitions.
    topics: dict[int, str]

    def java(self, load: Load) -> Sample:
        return self.counted(load, lambda topic: self.application.measure(topic, load, self.times))

    def ours(self, client: str, load: Load, more_flags: str = "") -> Sample:
        return self.counted(
            load, lambda topic: paced.ours(client, self.kafka.servers, topic, load, self.times, more_flags)
        )

    def topic(self, partitions: int) -> str:
        if partitions not in self.topics:
            self.topics[partitions] = self.kafka.create_topic(partitions, TOPIC_SETTINGS)
        return self.topics[partitions]

    def counted(self, load: Load, run: Callable[[str], Sample]) -> Sample:
        """Adds what the brokers saw of the whole run, with its warm-up."""
        topic = self.topic(load.partitions)

        def counts() -> tuple[float, float]:
            records = go_peer("describe", self.kafka.servers, topic)["records"]
            return records, jmx.produce_requests(self.kafka.metrics_addresses)

        before = counts()
        sample = run(topic)
        records, requests = (now - then for now, then in zip(counts(), before, strict=True))
        return {**sample, "records_per_request": records / requests}

    def warm_up(self, most_s: float) -> None:
        """Both clients take part, because they send different versions of Produce."""
        pids, brief = [*self.kafka.pids, self.application.process.pid], replace(self, times=WARM_UP_RUN)
        start = time.monotonic()
        while (began := time.monotonic()) < start + most_s:
            compiled_s = compiler_cpu_s(pids)
            for load in WARM_UP_LOADS:
                brief.java(load)
                brief.ours(generator.LIKE_JAVA, load)
            now = time.monotonic()
            cores = (compiler_cpu_s(pids) - compiled_s) / (now - began)
            progress(f"after {now - start:.0f} s of warm-up, the JIT compilers use {cores:.0%} of a core")
            if now - start >= LEAST_WARM_UP_S and cores < SETTLED_CORES:
                return
        progress("warning: the warm-up ended before the JIT compilers settled; --warm-up allows more")


class SharedTestbed:
    """Starts a testbed when one is first needed, and keeps it until `close`."""

    def __init__(self, parent: Path, most_warm_up_s: float) -> None:
        self.parent = parent
        self.most_warm_up_s = most_warm_up_s
        self.stack = ExitStack()
        self.testbed: Testbed | None = None

    def get(self, race: Race) -> Testbed:
        if self.testbed is None:
            folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="kafka-", dir=self.parent)))
            kafka = self.stack.enter_context(clusters.kafka(folder, more_settings=KAFKA_SETTINGS, has_counters=True))
            application = self.stack.enter_context(paced.application(kafka.servers))
            self.testbed = Testbed(kafka, application, race.scaled(Times(2, 5), Times(0.1, 0.4)), {})
            if not race.is_quick:
                self.testbed.warm_up(self.most_warm_up_s)
        return self.testbed

    def close(self) -> None:
        self.testbed = None
        self.stack.close()
