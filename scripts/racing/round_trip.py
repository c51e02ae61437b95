"""Writing to one node and reading back at once, with each message checked and timed."""

from functools import partial

from scripts.racing import clusters, generator, peers
from scripts.racing.efficiency import SIZES, rated, standings
from scripts.racing.produce import LOADS
from scripts.racing.producers import Contestant, Producers, Target
from scripts.racing.rounds import Race, Sample


def sample(node: clusters.Cluster, contestant: Contestant) -> Sample:
    """A reader may fall behind its writer, so a message that is written and not yet read counts as half."""

    def counters() -> Sample:
        names = ["produced_messages", "produced_bytes", "fetched_bytes"]
        return dict(
            zip(["records", "bytes", "fetched"], (node.metric(f"chronik_{n}_total") for n in names), strict=True)
        )

    with node.topic(partitions=1) as topic:
        window = contestant(Target(node.servers, topic, counters, partial(node.confirm, topic)))
    return rated(window | {"records": window["records"] * (1 + window["fetched"] / window["bytes"]) / 2})


def section(race: Race) -> str:
    tables = []
    with clusters.ours(race.folder / "node", nodes=1, flushes=False) as node:
        for case in SIZES:
            producers = Producers(race, LOADS[case])
            contestants: dict[str, Contestant] = {
                name: partial(producers.ours, driver, more_flags="-m round-trip --validate")
                for name, driver in generator.DRIVERS.items()
            }
            contestants[peers.FRANZ] = partial(producers.reads_json, [str(peers.GO_PEER), "round-trip"])
            results = race.run(case, {name: partial(sample, node, run) for name, run in contestants.items()})
            tables.append(standings(case, results))
    return "\n\n".join(tables)
