"""The native driver against that of an earlier build, in plaintext."""

import statistics
from functools import partial

from scripts.harness.bench import BINARY
from scripts.racing import clusters, generator
from scripts.racing.consume import filled_topic
from scripts.racing.efficiency import PER_CPU, SIZES
from scripts.racing.markdown_tables import spread, table
from scripts.racing.produce import LOADS, to_sink
from scripts.racing.producers import Producers
from scripts.racing.rounds import Race, Results
from scripts.racing.sink import sink

CURRENT, EARLIER = "This build", "The earlier build"
MOST_LOST = 0.05
# The bound is within the noise of one run, so the runs are many and short.
PAIRS_FOR_A_ROUND = 3


def row(race: Race, case: str, results: Results) -> list[str]:
    """The two runs of a pair are neighbours in time, so their ratio is free of the machine's drift."""
    ratios = [now[PER_CPU] / then[PER_CPU] for now, then in zip(results[CURRENT], results[EARLIER], strict=True)]
    is_met = statistics.median(ratios) >= 1 - MOST_LOST
    return [
        case,
        *(spread(results[name], PER_CPU, 2, 1e6) for name in [CURRENT, EARLIER]),
        spread([{"ratio": ratio} for ratio in ratios], "ratio", 3),
        race.verdict(case, {f"at most {MOST_LOST:.0%} lost": is_met}),
    ]


def version(binary: str) -> str:
    with sink() as endpoint:
        tool = generator.measure("native", endpoint.address, "lineup", "-n 1", binary)["tool"]
    return f"{tool['version']} ({tool['commit'] or 'commit unknown'}), {tool['profile']} build"


def section(race: Race) -> str:
    assert race.release_binary
    binaries = {CURRENT: BINARY, EARLIER: str(race.release_binary.resolve())}
    earlier = version(binaries[EARLIER])
    pairs = race.with_rounds(race.scaled(PAIRS_FOR_A_ROUND * race.rounds, race.rounds))
    rows = []
    for size_name in SIZES:
        case, producers = f"Produce, {size_name}", Producers(race, LOADS[size_name])
        senders = {name: partial(producers.ours, "native", binary=binary) for name, binary in binaries.items()}
        results = pairs.run(case, {name: partial(to_sink, producers, run) for name, run in senders.items()})
        rows.append(row(race, case, results))
    with clusters.ours(race.folder / "node", nodes=1, flushes=False) as node:
        for size_name, size in SIZES.items():
            case = f"Consume, {size_name}"
            with filled_topic(race, node, size) as consumers:
                readers = {name: partial(consumers.ours, "native", binary) for name, binary in binaries.items()}
                results = pairs.run(case, {name: partial(consumers.sample, run) for name, run in readers.items()})
            rows.append(row(race, case, results))
    header = ["Million messages per CPU-second", CURRENT, EARLIER, "Ratio", "Verdict"]
    method = f"Pairs of runs: {pairs.rounds}. A ratio here is the median of the pairs' ratios."
    return f"{table(header, rows)}\n\nThe earlier build is {earlier}. {method}"
