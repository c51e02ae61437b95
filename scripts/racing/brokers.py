"""Three nodes of our broker against three of Apache Kafka."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from scripts.racing import broker_latency, broker_throughput, clusters, generator, startup
from scripts.racing.clusters import KAFKA, OURS, Cluster
from scripts.racing.markdown_tables import ratio, spread, table
from scripts.racing.peers import go_peer
from scripts.racing.processes import compiler_cpu_s, cpu_s, peak_memory_bytes
from scripts.racing.rounds import Race, Results, Sample, progress, require


@dataclass
class Load:
    flags: str
    partitions: int
    # Ends a run early. Without a bound, the fastest loads would measure the disk's write-back.
    most_messages: int = 0
    is_flushed: bool = False
    client: str = generator.LIKE_JAVA


# The defining run has no linger, where Java's default is 5 ms.
SMALL = "-c 128 -s 256 --linger-ms 0"
FULL_RATE = Load("-c 20000 -s 1024 --acks all --batch-size 1000000 --linger-ms 5", 16, most_messages=1 << 20)
LOADS = {
    "Small requests, acks=1": Load(f"{SMALL} --acks 1", 3),
    "Small requests, acks=all, flushed": Load(f"{SMALL} --acks all", 3, is_flushed=True),
}
WARM_UP_LOADS = [*LOADS.values(), FULL_RATE, Load(f"{SMALL} --acks all", 3, client="native")]
BACKLOG = "Reading a backlog, 16 partitions"
MEMORY = "Peak memory"
LEAST_WARM_UP_S, MOST_WARM_UP_S = 60, 400
SETTLED_CORES = 0.1


def figures(result: Any) -> Sample:
    return {
        "messages_per_s": result["throughput_msg_per_sec"],
        "p99_us": result["latency_p99_us"],
        "p50_us": result["latency_p50_us"],
        "records": result["total_messages"],
        "generator_cpu_s": result["resources"]["generator"]["cpu_s"],
    }


def write(race: Race, cluster: Cluster, load: Load, topic_settings: str = "") -> Sample:
    most = race.scaled(load.most_messages, load.most_messages // 32)
    with cluster.topic(load.partitions, topic_settings) as topic:
        run = partial(generator.measure, load.client, cluster.servers, topic)
        earlier = run(f"{load.flags} -d {race.scaled('1s', '100ms')} -n {most // 8}")["total_messages"]
        cluster.confirm(topic, earlier)
        compiled_s = compiler_cpu_s(cluster.pids)
        result = run(f"{load.flags} -d {race.scaled('4s', '500ms')} -n {most}")
        compiled_s = compiler_cpu_s(cluster.pids) - compiled_s
        catch_up_s = cluster.confirm(topic, earlier + result["total_messages"])
        stored = go_peer("batches", cluster.servers, topic)
    batch = stored["records"] / stored["batches"]
    return {**figures(result), "batch_records": batch, "catch_up_s": catch_up_s, "compiler_cpu_s": compiled_s}


def read(cluster: Cluster, topic: str, count: int) -> Sample:
    before_s = sum(map(cpu_s, cluster.pids))
    result = generator.measure("native", cluster.servers, topic, f"-m consume -c 1 -n {count}")
    nodes_cpu_s = sum(map(cpu_s, cluster.pids)) - before_s
    require(result["total_messages"] == count, f"{result['total_messages']} of {count} messages were read")
    return {"cpu_s_per_gib": nodes_cpu_s / (count / 2**20), **figures(result)}


@contextmanager
def backlog(race: Race, cluster: Cluster) -> Iterator[Callable[[], Sample]]:
    """Fills a topic, and gives the run that reads it."""
    count = race.scaled(1 << 20, 1 << 14)
    with cluster.topic(FULL_RATE.partitions) as topic:
        generator.measure(FULL_RATE.client, cluster.servers, topic, f"{FULL_RATE.flags} -n {count}")
        cluster.confirm(topic, count)
        yield partial(read, cluster, topic, count)


def write_to_kafka(race: Race, kafka: Cluster, load: Load) -> Sample:
    return write(race, kafka, load, "flush.messages=1" if load.is_flushed else "")


def warm_up(race: Race, kafka: Cluster, read_backlog: Callable[[], Sample]) -> None:
    """Repeats the race's loads until the JIT compilers are all but done. On two cores, that takes minutes."""
    loaded_s = 0.0
    while not race.is_quick:
        compiled_s, began = compiler_cpu_s(kafka.pids), time.monotonic()
        for sample in [*(write_to_kafka(race, kafka, load) for load in WARM_UP_LOADS), read_backlog()]:
            loaded_s += sample["records"] / sample["messages_per_s"]
        cores = (compiler_cpu_s(kafka.pids) - compiled_s) / (time.monotonic() - began)
        progress(f"brokers: after {loaded_s:.0f} s of warm-up, Kafka's compilers use {cores:.0%} of a core")
        if loaded_s >= LEAST_WARM_UP_S and cores < SETTLED_CORES:
            return
        require(loaded_s < MOST_WARM_UP_S, "Kafka's compilers did not settle: is the machine busy with other work?")


def compared(results: Results, key: str, digits: int, unit: float = 1) -> list[str]:
    sides = [spread(results[name], key, digits, unit) for name in (OURS, KAFKA)]
    return [*sides, ratio(results[OURS], results[KAFKA], key, ",.3f")]


def section(race: Race) -> str:
    starts = startup.starts(race)
    cases: dict[str, Results] = {}
    with (
        clusters.kafka(race.folder / "kafka") as kafka,
        clusters.ours(race.folder / "ours", nodes=3, flushes=False) as ours,
    ):
        with backlog(race, kafka) as read_kafka:
            warm_up(race, kafka, read_kafka)
            with backlog(race, ours) as read_ours:
                # Kafka's warm-up has read its backlog before, so ours is read once too.
                read_ours()
                reads = race.run(BACKLOG, {OURS: read_ours, KAFKA: read_kafka})
        both = {OURS: ours, KAFKA: kafka}
        tables = [broker_latency.against_kafka(race, both)]
        with clusters.ours(race.folder / "flushing", nodes=3, flushes=True) as flushing:
            tables.append(broker_latency.flushed(race, flushing))
            for case, load in LOADS.items():
                cluster = flushing if load.is_flushed else ours
                runs = {OURS: partial(write, race, cluster, load), KAFKA: partial(write_to_kafka, race, kafka, load)}
                cases[case] = race.run(case, runs)
        tables += broker_throughput.tables(race, both)
        memory = race.samples[MEMORY] = {
            name: [{"bytes": sum(map(peak_memory_bytes, cluster.pids))}]
            for name, cluster in [(OURS, ours), (KAFKA, kafka)]
        }
    sides = [OURS, KAFKA, "Ours to Kafka"]
    rates = [[case, *compared(results, "messages_per_s", 0)] for case, results in {**cases, BACKLOG: reads}.items()]
    tails = [[case, *compared(results, "p99_us", 2, 1000)] for case, results in cases.items()]
    # The client's settings are equal, but without a linger its batches depend on how the broker answers.
    batches = [[case, *compared(results, "batch_records", 1)] for case, results in cases.items()]
    costs = [
        [f"{BACKLOG}, CPU-seconds for each GiB", *compared(reads, "cpu_s_per_gib", 3)],
        [f"{MEMORY}, MiB", *compared(memory, "bytes", 0, 2**20)],
        ["Time to ready, s", *compared(starts, "ready_s", 2)],
    ]
    parts = {"Messages a second": rates, "p99, ms": tails, "Messages in a batch": batches, "Three nodes": costs}
    tables += [table([title, *sides], rows) for title, rows in parts.items()]
    return "\n\n".join([*tables, "Small requests come from `--like java`. The native driver reads the backlog."])
