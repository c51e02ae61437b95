"""`--like java` beside an application on the Java client, against Apache Kafka."""

from dataclasses import replace
from functools import partial

from scripts.racing import generator
from scripts.racing.markdown_tables import how_often, median, ratio, spread, table
from scripts.racing.paced import JAVA, LIKE_JAVA, Load, Times
from scripts.racing.peers import go_peer
from scripts.racing.rounds import Race, Sample, require
from scripts.racing.testbed import Testbed

CELLS = {
    1: Load(2000, partitions=6, linger_ms=1),
    2: Load(2000, partitions=6, acks="1", linger_ms=0),
    3: Load(5000, partitions=6, keys="none", linger_ms=5),
    4: Load(3000, partitions=6, linger_ms=5, compression="lz4"),
    5: Load(1000, partitions=100, linger_ms=1),
    6: Load(2000, partitions=100, linger_ms=20),
    7: Load(3000, partitions=100, keys="none", acks="1", linger_ms=5),
    8: Load(2000, partitions=100, keys="none", linger_ms=20, compression="lz4"),
}
QUICK_CELLS, QUICK_RATE = [2, 8], 200
TOLERANCE = 0.25
P50, RECORDS = "p50_us", "records_per_request"
KEYS, KEY_PARTITIONS = 1000, 30


def title(load: Load) -> str:
    keys = "no keys" if load.keys == "none" else "keys"
    parts = [f"{load.partitions} partitions", keys, f"acks={load.acks}", f"linger {load.linger_ms} ms"]
    return ", ".join(filter(None, [*parts, load.compression, f"{load.rate:,} a second"]))


def bounds(ours: list[Sample], java: list[Sample]) -> dict[str, bool]:
    def is_near(key: str) -> bool:
        return abs(median(ours, key) / median(java, key) - 1) <= TOLERANCE

    java_p50s = [sample[P50] for sample in java]
    return {
        "Java's rate": all(sample["held"] for sample in java),
        "our rate": all(sample["held"] for sample in ours),
        "p50": is_near(P50) or min(java_p50s) <= median(ours, P50) <= max(java_p50s),
        "records a request": is_near(RECORDS),
    }


def cell(race: Race, testbed: Testbed, number: int) -> list[str]:
    load = race.scaled(CELLS[number], replace(CELLS[number], rate=QUICK_RATE))
    case = f"{number}. {title(load)}"
    runs = {JAVA: partial(testbed.java, load), LIKE_JAVA: partial(testbed.ours, generator.LIKE_JAVA, load)}
    results = race.run(case, runs)
    java, ours = results[JAVA], results[LIKE_JAVA]
    return [
        case,
        *(how_often(samples, "held") for samples in (java, ours)),
        *(spread(samples, P50, 1, 1000) for samples in (java, ours)),
        ratio(ours, java, P50),
        *(f"{median(samples, RECORDS):.1f}" for samples in (java, ours)),
        ratio(ours, java, RECORDS),
        race.verdict(case, bounds(ours, java)),
    ]


def same_partitions(race: Race, testbed: Testbed) -> str:
    """Both write the same keys to one topic, so each key must be there twice, and in one partition."""
    servers, load = testbed.kafka.servers, Load(KEYS, keys="sequential")
    with testbed.kafka.topic(KEY_PARTITIONS) as topic:
        written = testbed.application.run(topic, load, Times(0, 1))["acknowledged"]
        generator.measure(generator.LIKE_JAVA, servers, topic, f"{load.flags()} -n {written}")
        places = go_peer("keys", servers, topic, 2 * written)
    is_paired = len(places) == written and all(len(partitions) == 2 for partitions in places.values())
    require(is_paired, "the two clients wrote different keys")
    same = sum(first == second for first, second in places.values())
    line = f"{same:,} of {written:,} keys reach the same one of {KEY_PARTITIONS} partitions from both clients."
    # This does not depend on speed, so it binds a quick race too.
    if same != written:
        race.misses.append(line)
    return line


def section(race: Race, testbed: Testbed) -> str:
    rows = [cell(race, testbed, number) for number in race.cells or race.scaled(list(CELLS), QUICK_CELLS)]
    header = ["Messages of 1 KiB", "Java held", "Ours held", "Java's p50, ms", "Our p50, ms", "Ratio"]
    header += ["Java's records a request", "Ours", "Ratio", "Verdict"]
    rule = (
        f"A cell passes if every run holds the rate, our median p50 is within {TOLERANCE:.0%} of Java's or inside its"
        f" range, and records a request, as the brokers count them, agree within {TOLERANCE:.0%}."
    )
    return f"{table(header, rows)}\n\n{rule} {same_partitions(race, testbed)}"
