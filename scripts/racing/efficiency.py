"""Messages for each CPU-second of a generator, beside its peers."""

from scripts.racing.generator import DRIVERS, RDKAFKA
from scripts.racing.markdown_tables import median, ratio, spread, table
from scripts.racing.peers import PERFORMANCE
from scripts.racing.rounds import Results, Sample

SIZES = {"100 B": 100, "1 KiB": 1024}
BATCH_BYTES = 1_000_000
PER_CPU = "messages_per_cpu_s"


def rated(work: Sample) -> Sample:
    return {PER_CPU: work["records"] / work["cpu_s"], "messages_per_s": work["records"] / work["seconds"], **work}


def fastest_peer(results: Results) -> str:
    return max((name for name in results if name not in DRIVERS), key=lambda name: median(results[name], PER_CPU))


def standings(case: str, results: Results) -> str:
    fastest = fastest_peer(results)
    header = [case, "Million messages per CPU-second", "To the fastest peer", "Million a second", "Mean batch, KiB"]
    rows = [
        [
            name,
            spread(samples, PER_CPU, 2, 1e6),
            ratio(samples, results[fastest], PER_CPU),
            spread(samples, "messages_per_s", 2, 1e6),
            f"{median(samples, 'batch_bytes') / 1024:,.0f}",
        ]
        for name, samples in results.items()
    ]
    share = ratio(results[RDKAFKA], results[PERFORMANCE], PER_CPU)
    return (
        f"{table(header, rows)}\n\nThe fastest peer is {fastest}. Our rdkafka driver reaches {share} of {PERFORMANCE}."
    )
