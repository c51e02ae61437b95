"""The producers against the sink."""

from functools import partial

from scripts.racing import events, peers
from scripts.racing.efficiency import LIMITS, outclassed, rated, standings
from scripts.racing.producers import RECORD_OVERHEAD_BYTES, Contestant, Load, Producers, Target
from scripts.racing.rounds import Race, Results, Sample, require
from scripts.racing.sink import sink

KEY_BYTES = 16
LOADS = {
    "100 B": Load(100, in_flight=100_000),
    "1 KiB": Load(1024, in_flight=20_000),
    "1 MiB": Load(1 << 20, in_flight=32),
    "100 B, keys over 100 partitions, idempotent": Load(
        100, in_flight=100_000, acks="all", has_keys=True, partitions=100
    ),
}
CODECS = ["lz4", "zstd"]


def to_sink(producers: Producers, contestant: Contestant, ciphers: set[str] | None = None) -> Sample:
    """`ciphers` gets those that the sink has seen."""
    load = producers.load
    with sink(producers.certificates, load.partitions) as endpoint:
        window = contestant(Target(endpoint.address, "race", endpoint.counters, endpoint.confirm))
        if ciphers is not None:
            ciphers.update(endpoint.ciphers())
    record_bytes, batch_bytes = window["bytes"] / window["records"], window["bytes"] / window["batches"]
    if load.codec == "none":
        least = load.size + KEY_BYTES * load.has_keys
        framing = 2 * RECORD_OVERHEAD_BYTES + 61 * window["batches"] / window["records"]
        require(least < record_bytes < least + framing, f"a message of {least} bytes took {record_bytes:.0f}")
    else:
        require(load.size / 10 < record_bytes < load.size, f"an event of {load.size} bytes took {record_bytes:.0f}")
    return rated({"batch_bytes": batch_bytes, "record_bytes": record_bytes, **window})


def run_all(case: str, producers: Producers, ciphers: set[str] | None = None) -> Results:
    contestants, load = producers.contestants(), producers.load
    if not (load.has_keys or load.events or producers.certificates):
        contestants |= {name: partial(producers.limit, call) for name, call in LIMITS.items()}
    if producers.race.is_quick and case not in ["100 B", CODECS[0]]:
        # Starting a JVM takes longer than all the others' runs.
        contestants.pop(peers.PERF_TEST, None)
    runs = {name: partial(to_sink, producers, run, ciphers) for name, run in contestants.items()}
    return producers.race.run(case, runs, outclassed)


def section(race: Race) -> str:
    file = race.folder / "events.jsonl"
    size = round(events.write(file, race.scaled(24_000, 4000)))
    loads = LOADS | {codec: Load(size, in_flight=50_000, codec=codec, events=str(file)) for codec in CODECS}
    tables = [standings(case, run_all(case, Producers(race, load))) for case, load in loads.items()]
    return "\n\n".join([*tables, f"With a codec, the messages are JSON events of {size} bytes on average."])
