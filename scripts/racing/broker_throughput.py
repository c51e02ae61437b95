"""The most that each broker takes, from whichever client suits it best; and the clients' costs on Apache Kafka."""

from dataclasses import replace
from functools import partial

from scripts.racing import generator, peers
from scripts.racing.clusters import KAFKA, OURS, Cluster
from scripts.racing.efficiency import fastest_peer, rated, standings
from scripts.racing.markdown_tables import median, ratio, spread, table
from scripts.racing.paced import LIKE_JAVA
from scripts.racing.peers import go_peer
from scripts.racing.processes import cpu_s
from scripts.racing.producers import Contestant, Load, Producers, Target
from scripts.racing.rounds import Race, Results, Sample

RATE = "messages_per_s"
LOADS = {
    "256 B": Load(256, in_flight=80_000, partitions=6, acks="all"),
    "1 KiB": Load(1024, in_flight=20_000, partitions=6, acks="all"),
}
# Java's own are fixed at sizes that would be the limit.
KERNEL_BUFFERS = "-X send.buffer.bytes=-1 -X receive.buffer.bytes=-1"
FINALISTS = 2


def to_cluster(cluster: Cluster, load: Load, contestant: Contestant) -> Sample:
    with cluster.topic(load.partitions) as topic:

        def counters() -> Sample:
            records = go_peer("describe", cluster.servers, topic)["records"]
            return {"records": records, "nodes_cpu_s": sum(map(cpu_s, cluster.pids))}

        window = contestant(Target(cluster.servers, topic, counters, partial(cluster.confirm, topic)))
    return rated(window | {"nodes_us": window["nodes_cpu_s"] / window["records"] * 1e6})


def of_broker(broker: str, results: Results) -> Results:
    return {
        name.removeprefix(f"{broker}: "): found for name, found in results.items() if name.startswith(f"{broker}: ")
    }


def by_rate(results: Results) -> list[str]:
    return sorted(results, key=lambda name: -median(results[name], RATE))


def against_peers(results: Results) -> Results:
    return {name: found for name, found in of_broker(KAFKA, results).items() if name != LIKE_JAVA}


def eliminated(results: Results) -> list[str]:
    """Each broker keeps its best clients. Kafka also keeps those whose costs are compared."""
    kept = [f"{broker}: {name}" for broker in [OURS, KAFKA] for name in by_rate(of_broker(broker, results))[:FINALISTS]]
    kept += [f"{KAFKA}: {name}" for name in [generator.NATIVE, fastest_peer(against_peers(results))]]
    return [name for name in results if name not in kept]


def tables(race: Race, clusters: dict[str, Cluster]) -> list[str]:
    rows, costs = [], []
    for case, load in list(LOADS.items())[: race.scaled(None, 1)]:
        producers = Producers(race, race.scaled(load, replace(load, in_flight=2000)), warm_up_s=1, window_s=2.5)
        clients = producers.contestants()
        clients[LIKE_JAVA] = partial(producers.ours, generator.LIKE_JAVA, more_flags=KERNEL_BUFFERS)
        # Its compiler would take the cores from the brokers, and `--like java` sends as it does.
        del clients[peers.PERF_TEST]
        runs = {
            f"{broker}: {name}": partial(to_cluster, cluster, load, run)
            for name, run in clients.items()
            for broker, cluster in clusters.items()
        }
        results, row, best = race.run(f"{case} at full rate", runs, eliminated), [case], []
        for broker in [OURS, KAFKA]:
            finalists = {name: found for name, found in of_broker(broker, results).items() if len(found) == race.rounds}
            client = by_rate(finalists)[0]
            best.append(finalists[client])
            row += [spread(best[-1], RATE), client]
        rows.append([*row, ratio(best[0], best[1], RATE), ratio(best[0], best[1], "nodes_us")])
        costs.append(standings(f"{case} to Apache Kafka", against_peers(results)))
    sides = [OURS, "Its client", KAFKA, "Its client"]
    return [table(["Messages a second, acks=all", *sides, "Ours to Kafka", "Nodes' CPU for each"], rows), *costs]
