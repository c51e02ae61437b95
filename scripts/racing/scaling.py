"""How the CPU time of a message grows with the partitions, with the messages in flight, and with the threads."""

import os
from dataclasses import dataclass
from functools import partial

from scripts.racing import clusters, generator
from scripts.racing.efficiency import PER_CPU
from scripts.racing.markdown_tables import median, ratio, spread, table
from scripts.racing.peers import go_peer
from scripts.racing.processes import cpu_s
from scripts.racing.produce import to_sink
from scripts.racing.producers import Load, Producers
from scripts.racing.rounds import Race, Sample, require


@dataclass
class Shape:
    name: str
    partitions: int
    flags: str


# A batch holds 15 messages, so those in flight fill four for each of 1,000 partitions, well within the linger.
FULL_BATCHES = "-c 60000 --batch-size 4KiB --linger-ms 500 --key-pattern none"
PARTITIONS = "10 to 1,000 partitions"
STEPS = {
    PARTITIONS: (Shape("10", 10, FULL_BATCHES), Shape("1,000", 1000, FULL_BATCHES)),
    "128 to 12,800 in flight": (Shape("128", 3, "-c 128"), Shape("12,800", 3, "-c 12800")),
}
COSTS = {"the generator": "generator_us", "the three nodes": "nodes_us"}


def cost(race: Race, cluster: clusters.Cluster, driver: str, shape: Shape) -> Sample:
    def counters() -> Sample:
        records = cluster.metric("chronik_produced_messages_total")
        return {"records": records, "nodes_cpu_s": sum(map(cpu_s, cluster.pids))}

    times_s = race.scaled((0.7, 2), (0.1, 0.7))
    with cluster.topic(shape.partitions) as topic:
        # Otherwise most of the messages in flight would wait in the client, and the nodes would not feel them.
        flags = f"-s 256 {shape.flags} {generator.UNBOUNDED_REQUESTS}"
        window, result = generator.observe(driver, cluster.servers, topic, flags, counters, times_s, race.folder)
        cluster.confirm(topic, result["total_messages"])
        stored = go_peer("batches", cluster.servers, topic)
    return {
        "generator_us": window["cpu_s"] / window["records"] * 1e6,
        "nodes_us": window["nodes_cpu_s"] / window["records"] * 1e6,
        "batch_bytes": stored["bytes"] / stored["batches"],
        **window,
    }


def threads(race: Race) -> str:
    """Each producer has a thread. All get as many messages in flight, so that their batches are alike."""
    case, counts, runs = "Threads of the native driver", sorted({1, len(os.sched_getaffinity(0))}), {}
    for count in counts:
        producers = Producers(race, Load(100, in_flight=100_000 * count, acks="all", has_keys=True, partitions=10))
        runs[str(count)] = partial(
            to_sink, producers, partial(producers.ours, "native", more_flags=f"--producers {count}")
        )
    costs = {name: [{"ns": 1e9 / one[PER_CPU]} for one in found] for name, found in race.run(case, runs).items()}
    rows = [[name, spread(found, "ns"), ratio(found, costs["1"], "ns")] for name, found in costs.items()]
    return table([case, "ns a message of 100 B with a key, to the sink", "Ratio"], rows)


def section(race: Race) -> str:
    tables = [threads(race)]
    with clusters.ours(race.folder / "nodes", nodes=3, flushes=False) as cluster:
        for case, shapes in STEPS.items():
            runs = {
                f"{name}, {shape.name}": partial(cost, race, cluster, driver, shape)
                for name, driver in generator.DRIVERS.items()
                for shape in shapes
            }
            results, rows = race.run(case, runs), []
            for name in generator.DRIVERS:
                small, large = (results[f"{name}, {shape.name}"] for shape in shapes)
                for part, key in COSTS.items():
                    costs = [spread(small, key, 3), spread(large, key, 3), ratio(large, small, key)]
                    rows.append([f"{name}: µs a message of {part}", *costs])
                key = "batch_bytes"
                rows.append(
                    [f"{name}: mean batch, bytes", spread(small, key), spread(large, key), ratio(large, small, key)]
                )
                are_equal = 0.9 < median(large, key) / median(small, key) < 1.1
                require(are_equal or case != PARTITIONS or race.is_quick, f"batches differ: {rows[-1]}")
            tables.append(table([case, *(shape.name for shape in shapes), "Ratio"], rows))
    return "\n\n".join(tables)
