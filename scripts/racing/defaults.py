"""Both drivers with no client flag but `--acks all` against Apache Kafka, and who is blamed when they fall behind."""

from dataclasses import replace
from functools import partial

from scripts.racing import capacity, generator
from scripts.racing.generator import DRIVERS, RDKAFKA, UNBOUNDED_REQUESTS
from scripts.racing.markdown_tables import how_often, median, ratio, spread, table
from scripts.racing.paced import JAVA, Load
from scripts.racing.processes import starved
from scripts.racing.rounds import Race, Sample
from scripts.racing.testbed import Testbed

JAVA_NO_LINGER = "Java, linger 0"
P50 = "p50_us"
MOST_TIMES_JAVA = 3
MOST_DOUBLINGS = 4
FROZEN_S, RUNNING_S = 0.09, 0.01


def always(samples: list[Sample], *keys: str) -> bool:
    """Each sample has one of them."""
    return all(any(sample[key] for key in keys) for sample in samples)


def figures(samples: list[Sample]) -> list[str]:
    warned = how_often(samples, "client_bound") if "client_bound" in samples[0] else ""
    return [
        how_often(samples, "held"),
        spread(samples, P50, 1, 1000),
        spread(samples, "records_per_request", 1),
        warned,
    ]


def moderate_rate(race: Race, testbed: Testbed, load: Load) -> list[list[str]]:
    case = f"{load.rate:,} a second"
    peers = {JAVA: partial(testbed.java, load), JAVA_NO_LINGER: partial(testbed.java, replace(load, linger_ms=0))}
    drivers = {name: partial(testbed.ours, driver, load) for name, driver in DRIVERS.items()}
    results = race.run(case, peers | drivers)
    rows = [[f"{name}, {case}", *figures(results[name]), "", ""] for name in peers]
    for name in drivers:
        samples, row = results[name], f"{name}, {case}"
        bounds = {"the rate": always(samples, "held")}
        for peer in peers:
            bounds[f"p50 against {peer}"] = median(samples, P50) <= MOST_TIMES_JAVA * median(results[peer], P50)
        ratios = " and ".join(ratio(samples, results[peer], P50) for peer in peers)
        rows.append([row, *figures(samples), ratios, race.verdict(row, bounds)])
    return rows


def high_rate(race: Race, testbed: Testbed, load: Load) -> list[str]:
    case = f"{load.rate:,} a second"
    samples = race.run(case, {RDKAFKA: partial(testbed.ours, DRIVERS[RDKAFKA], load)})[RDKAFKA]
    row, bounds = f"{RDKAFKA}, {case}", {"the rate or the warning": always(samples, "held", "client_bound")}
    return [row, *figures(samples), "", race.verdict(row, bounds)]


def collapse(race: Race, testbed: Testbed, name: str, load: Load) -> tuple[Load, list[Sample]]:
    """Doubles the rate until it is not held, because a fast machine keeps up with a request for each message."""
    for doublings in range(race.scaled(MOST_DOUBLINGS, 0) + 1):
        tried = replace(load, rate=load.rate << doublings)
        run = partial(testbed.ours, DRIVERS[name], tried, UNBOUNDED_REQUESTS)
        samples = race.run(f"{tried.rate:,} a second, requests unbounded, {name}", {name: run})[name]
        if not always(samples, "held"):
            break
    return tried, samples


def unbounded(race: Race, name: str, load: Load, samples: list[Sample]) -> list[str]:
    row = f"{name}, {load.rate:,} a second, requests unbounded"
    bounds = {"a collapse": not always(samples, "held"), "the warning": always(samples, "client_bound")}
    return [row, *figures(samples), "", race.verdict(row, bounds)]


def slow_cluster(race: Race, testbed: Testbed, load: Load) -> list[list[str]]:
    case = f"{load.rate:,} a second, brokers frozen {FROZEN_S / (FROZEN_S + RUNNING_S):.0%} of the time"
    with starved(testbed.kafka.pids, FROZEN_S, RUNNING_S):
        results = race.run(case, {name: partial(testbed.ours, driver, load) for name, driver in DRIVERS.items()})
    rows = []
    for name, samples in results.items():
        row, bounds = f"{name}, {case}", {"no warning": not any(sample["client_bound"] for sample in samples)}
        rows.append([row, *figures(samples), "", race.verdict(row, bounds)])
    return rows


def unbounded_search(race: Race, testbed: Testbed, load: Load) -> str:
    """`load` is one that collapsed."""
    flags = f"{UNBOUNDED_REQUESTS} --step-duration 2 -d 2 --max-rate {race.scaled(4 * load.rate, capacity.QUICK_RATE)}"
    found = capacity.our_search(race, testbed, generator.DRIVERS[RDKAFKA], load, flags)
    verdict = race.verdict("`capacity`, requests unbounded", {"`limited_by: client`": found["limited_by"] == "client"})
    rate = found["rate_msg_per_sec"] or 0
    return (
        f"With requests unbounded, `capacity` finds {rate:,} a second, limited by `{found['limited_by']}`: {verdict}."
    )


def section(race: Race, testbed: Testbed) -> str:
    moderate, high = map(Load, race.scaled((2000, 10_000), (100, 200)))
    rows = [*moderate_rate(race, testbed, moderate), high_rate(race, testbed, high)]
    # A run that collapses takes long to drain, so those are not repeated.
    once = race.with_rounds(1)
    collapses = {name: collapse(once, testbed, name, moderate) for name in DRIVERS}
    rows += [unbounded(once, name, load, samples) for name, (load, samples) in collapses.items()]
    rows += slow_cluster(once, testbed, moderate)
    header = ["1 KiB, 6 partitions, acks=all", "Held", "p50, ms", "Records a request", "`client_bound`"]
    header += ["p50 to the two of Java", "Verdict"]
    return f"{table(header, rows)}\n\n{unbounded_search(race, testbed, collapses[RDKAFKA][0])}"
