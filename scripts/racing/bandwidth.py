"""Messages of 1 MiB, beside what loopback and the disk can do without any protocol."""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from scripts.racing import clusters, generator
from scripts.racing.markdown_tables import ratio, spread, table
from scripts.racing.peers import go_peer
from scripts.racing.rounds import Race, Sample
from scripts.racing.sink import sink

MIB = 1 << 20
# Each message is a request, so the default bound on those would leave only 5 in flight.
LOAD = f"-s 1MiB -c 32 --key-pattern none {generator.UNBOUNDED_REQUESTS}"
SPEED = "bytes_per_s"
LOOPBACK, DISK = "Raw loopback", "Raw disk"


def speed(result: Any) -> Sample:
    return {SPEED: result["throughput_msg_per_sec"] * MIB, "records": result["total_messages"]}


def raw_disk(folder: Path, count: int) -> Sample:
    """One flush at the end is the most that a disk can do."""
    block = os.urandom(MIB)
    with tempfile.TemporaryFile(dir=folder) as file:
        began = time.monotonic()
        for _ in range(count):
            file.write(block)
        file.flush()
        os.fdatasync(file.fileno())
        return {SPEED: count * MIB / (time.monotonic() - began)}


def to_sink(length_ms: int) -> Sample:
    with sink() as endpoint:
        result = generator.measure("native", endpoint.address, "race", f"{LOAD} -d {length_ms}ms")
        endpoint.confirm(result["total_messages"])
    return speed(result)


def to_node(node: clusters.Cluster, driver: str, acks: str, count: int) -> Sample:
    with node.topic(partitions=1) as topic:
        result = generator.measure(driver, node.servers, topic, f"{LOAD} --acks {acks} -n {count}")
        node.confirm(topic, result["total_messages"])
    return speed(result)


def section(race: Race) -> str:
    length_ms, unflushed_count, flushed_count = race.scaled((1500, 1536, 384), (300, 32, 32))
    with (
        clusters.ours(race.folder / "unflushed", nodes=1, flushes=False) as unflushed,
        clusters.ours(race.folder / "flushing", nodes=1, flushes=True) as flushing,
    ):
        over_loopback: dict[str, Callable[[], Sample]] = {
            LOOPBACK: lambda: {SPEED: go_peer("loopback", length_ms)},
            f"{generator.NATIVE}, to the sink": partial(to_sink, length_ms),
        }
        to_disk: dict[str, Callable[[], Sample]] = {DISK: partial(raw_disk, race.folder, flushed_count)}
        for name, driver in generator.DRIVERS.items():
            over_loopback[f"{name}, to a node"] = partial(to_node, unflushed, driver, "1", unflushed_count)
            to_disk[f"{name}, to a node, flushed"] = partial(to_node, flushing, driver, "all", flushed_count)
        results = race.run("1 MiB", over_loopback | to_disk)
    rows = [
        [name, spread(results[name], SPEED, 0, MIB), f"{ratio(results[name], results[raw], SPEED, '.0%')} of {limit}"]
        for raw, limit, names in [(LOOPBACK, "loopback", over_loopback), (DISK, "the disk", to_disk)]
        for name in names
    ]
    return table(["Messages of 1 MiB", "MiB a second", "Share"], rows)
