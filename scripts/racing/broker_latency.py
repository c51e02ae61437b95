"""Latency at a modest fixed rate: beside Apache Kafka's, and with flushes beside the disk's own."""

import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from scripts.racing import generator, paced
from scripts.racing.clusters import KAFKA, OURS, Cluster
from scripts.racing.markdown_tables import how_often, median, ratio, spread, table
from scripts.racing.rounds import Race, Sample

RATE = 5000
PARTITIONS = 3
RAW = "An append and `fdatasync`"


def at_rate(race: Race, cluster: Cluster, client: str, partitions: int) -> Sample:
    load = paced.Load(race.scaled(RATE, 100), partitions)
    with cluster.topic(partitions) as topic:
        return paced.ours(client, cluster.servers, topic, load, race.scaled(paced.Times(1, 3), paced.Times(0, 0.5)))


def against_kafka(race: Race, clusters: dict[str, Cluster]) -> str:
    case, clients = f"{RATE:,} messages of 1 KiB a second, acks=all", ["native", generator.LIKE_JAVA]
    runs = {
        f"{broker}, `{generator.CLIENTS[client]}`": partial(at_rate, race, cluster, client, PARTITIONS)
        for broker, cluster in clusters.items()
        for client in clients
    }
    results = race.run(case, runs)
    rows = [
        [name, *(spread(samples, key, 2, 1000) for key in ["p50_us", "p99_us"]), how_often(samples, "held")]
        for name, samples in results.items()
    ]
    ours, kafka = (
        min(
            (found for name, found in results.items() if name.startswith(broker)), key=lambda one: median(one, "p99_us")
        )
        for broker in [OURS, KAFKA]
    )
    verdict = f"Under the better client for each, our p99 is {ratio(ours, kafka, 'p99_us')} of Kafka's."
    return f"{table([case, 'p50, ms', 'p99, ms', 'Held the rate'], rows)}\n\n{verdict}"


def flush_times_us(folder: Path, count: int) -> list[float]:
    block, times_us = os.urandom(paced.MESSAGE_BYTES), []
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        for _ in range(count):
            began = time.perf_counter()
            file.write(block)
            os.fdatasync(file.fileno())
            times_us.append((time.perf_counter() - began) * 1e6)
    return times_us


def raw_flush(race: Race, files: int) -> Sample:
    """With a thread for each file."""
    with ThreadPoolExecutor(files) as threads:
        times_us = threads.map(flush_times_us, [race.folder] * files, [race.scaled(1000, 10)] * files)
        return {"p50_us": statistics.median(one for of_file in times_us for one in of_file)}


def flushed(race: Race, flushing: Cluster) -> str:
    case, replicas = f"Flushed, {RATE:,} messages of 1 KiB a second", len(flushing.pids)
    runs = {RAW: partial(raw_flush, race, 1)}
    for partitions in [1, PARTITIONS]:
        runs[f"The same in {partitions * replicas} files at once"] = partial(raw_flush, race, partitions * replicas)
        runs[f"{OURS}, {partitions} × {replicas} replicas"] = partial(at_rate, race, flushing, "native", partitions)
    results = race.run(case, runs)
    rows = [
        [name, spread(found, "p50_us"), ratio(found, results[RAW], "p50_us", ".1f")] for name, found in results.items()
    ]
    return table([case, "p50, µs", "To one `fdatasync`"], rows)
