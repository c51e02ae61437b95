"""What each producer spends on a modest rate, and how closely ours keep their schedule."""

from functools import partial

from scripts.racing.markdown_tables import median, spread, table
from scripts.racing.produce import to_sink
from scripts.racing.producers import Contestant, Load, Producers
from scripts.racing.rounds import Race, Sample

RATE = 10_000
LOAD = Load(100, in_flight=1000, batch_bytes=16 << 10, linger_ms=0, rate=RATE)


def paced(producers: Producers, contestant: Contestant) -> Sample:
    window = to_sink(producers, contestant)
    return {
        "cores": window["cpu_s"] / window["seconds"],
        "batches_per_s": window["batches"] / window["seconds"],
        **window,
    }


def section(race: Race) -> str:
    case, producers = f"{RATE:,} messages a second", Producers(race, LOAD)
    results = race.run(case, {name: partial(paced, producers, run) for name, run in producers.contestants().items()})
    rows = [
        [
            name,
            spread(samples, "cores", 0, 0.01),
            *(f"{median(samples, key):,.0f}" for key in ["messages_per_s", "batches_per_s"]),
            *(
                spread(samples, key) if key in samples[0] else "not told"
                for key in ["lateness_p50_us", "lateness_p99_us"]
            ),
        ]
        for name, samples in results.items()
    ]
    header = ["Share of a core, %", "Messages a second", "Requests a second", "Median lateness, µs", "p99 lateness, µs"]
    return table([case, *header], rows)
