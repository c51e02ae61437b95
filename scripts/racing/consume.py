"""The consumers, each reading one partition of our broker from end to end."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from scripts.harness.bench import BINARY, output_of
from scripts.racing import clusters, generator, peers
from scripts.racing.efficiency import BATCH_BYTES, SIZES, UNCHECKED, outclassed, rated, standings
from scripts.racing.processes import ended_children_cpu_s
from scripts.racing.rounds import Race, Sample, require

FETCH_BYTES = 1 << 20
FETCHED = "chronik_fetched_bytes_total"


@dataclass
class Consumers:
    """Each gives the number of records that it says it read."""

    node: clusters.Cluster
    topic: str
    count: int
    size: int
    batch_bytes: float

    def ours(self, driver: str, binary: str = BINARY, more_flags: str = "") -> int:
        flags = f"-m consume -c 1 -n {self.count} {more_flags}"
        result = generator.measure(driver, self.node.servers, self.topic, flags, binary)
        return int(result["total_messages"])

    def rdkafka_performance(self) -> int:
        # Those of our rdkafka driver.
        settings: dict[str, object] = {
            "max.partition.fetch.bytes": FETCH_BYTES,
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 1,
            "queued.max.messages.kbytes": 16_384,
        }
        flags = f"-C -p 0 -o beginning -c {self.count}"
        output = output_of(*peers.performance_command(self.node.servers, self.topic, flags, settings))
        counts = re.findall(r"(\d+) messages \(\d+ bytes\) consumed", output)
        require(bool(counts) and "error" not in output.lower(), f"it wrote: {output[-2000:]}")
        return int(counts[-1])

    def franz(self) -> int:
        return int(peers.go_peer("consume", self.node.servers, self.topic, self.count, FETCH_BYTES)["records"])

    def rust(self, program: Path, client: str) -> int:
        arguments = map(str, [self.node.servers, self.topic, self.count, FETCH_BYTES])
        return int(json.loads(output_of(program, "consume", client, *arguments))["records"])

    def sample(self, contestant: Callable[[], int]) -> Sample:
        fetched_before, cpu_before_s, began = self.node.metric(FETCHED), ended_children_cpu_s(), time.monotonic()
        records = contestant()
        work = {"cpu_s": ended_children_cpu_s() - cpu_before_s, "seconds": time.monotonic() - began}
        fetched = self.node.metric(FETCHED) - fetched_before
        require(records == self.count, f"it reports {records} messages, and the topic has {self.count}")
        require(fetched >= self.count * self.size, f"the broker sent only {fetched:.0f} bytes for {records} messages")
        return rated({**work, "records": records, "fetched_bytes": fetched, "batch_bytes": self.batch_bytes})


@contextmanager
def filled_topic(race: Race, node: clusters.Cluster, size: int) -> Iterator[Consumers]:
    count = race.scaled(1_500_000_000, 10_000_000) // size
    with node.topic(partitions=1) as topic:
        fill = f"-s {size} -n {count} -c {20 * BATCH_BYTES // size} --key-pattern none"
        generator.measure("native", node.servers, topic, f"{fill} --batch-size {BATCH_BYTES} --linger-ms 500")
        node.confirm(topic, count)
        stored = peers.go_peer("batches", node.servers, topic)
        yield Consumers(node, topic, count, size, stored["bytes"] / stored["batches"])


def section(race: Race) -> str:
    tables = []
    with clusters.ours(race.folder / "node", nodes=1, flushes=False) as node:
        for case, size in SIZES.items():
            with filled_topic(race, node, size) as consumers:
                contestants: dict[str, Callable[[], int]] = {
                    **{name: partial(consumers.ours, driver) for name, driver in generator.DRIVERS.items()},
                    UNCHECKED: partial(consumers.ours, "native", more_flags="-X check.crcs=false"),
                    peers.PERFORMANCE: consumers.rdkafka_performance,
                    peers.FRANZ: consumers.franz,
                    **{
                        name: partial(consumers.rust, peers.rust_peer(race.is_quick), name)
                        for name in peers.RUST_CLIENTS
                    },
                }
                runs = {name: partial(consumers.sample, run) for name, run in contestants.items()}
                results = race.run(case, runs, outclassed)
            tables.append(standings(case, results))
    return "\n\n".join(tables)
