"""Messages for each CPU-second of a generator, beside its peers."""

from scripts.racing.generator import NATIVE, RDKAFKA
from scripts.racing.markdown_tables import median, ratio, spread, table
from scripts.racing.peers import PERFORMANCE
from scripts.racing.rounds import Results, Sample

SIZES = {"100 B": 100, "1 KiB": 1024}
BATCH_BYTES = 1_000_000
PER_CPU = "messages_per_cpu_s"
# The limit is the better of these.
LIMITS = {f"One ready-made batch, by `{call}`": call for call in ["write", "sendfile"]}
# Most peers verify no checksums either.
UNCHECKED = f"{NATIVE}, `check.crcs=false`"
# A peer below this share of the fastest one in the first round sits out the others.
LEAST_SHARE = 0.6


def rated(work: Sample) -> Sample:
    return {PER_CPU: work["records"] / work["cpu_s"], "messages_per_s": work["records"] / work["seconds"], **work}


def peers_in(results: Results) -> list[str]:
    """Where `rdkafka_performance` cannot send the load, our rdkafka driver stands in for its library."""
    others = [name for name in results if name not in [NATIVE, UNCHECKED, *LIMITS]]
    return [name for name in others if name != RDKAFKA or PERFORMANCE not in results]


def fastest_peer(results: Results) -> str:
    return max(peers_in(results), key=lambda name: median(results[name], PER_CPU))


def outclassed(results: Results) -> list[str]:
    """librdkafka always stays, because our two uses of it are compared."""
    least = LEAST_SHARE * median(results[fastest_peer(results)], PER_CPU)
    slow = [name for name in peers_in(results) if median(results[name], PER_CPU) < least]
    return [name for name in slow if name not in [PERFORMANCE, RDKAFKA]]


def standings(case: str, results: Results) -> str:
    fastest = fastest_peer(results)
    unit, scale = ("Million", 1e6) if median(results[fastest], PER_CPU) > 1e5 else ("Thousand", 1e3)
    sizes = {"Mean batch, KiB": ("batch_bytes", 1024), "Bytes a message": ("record_bytes", 1)}
    sizes = {title: size for title, size in sizes.items() if size[0] in results[fastest][0]}
    header = [case, f"{unit} messages per CPU-second", "To the fastest peer", f"{unit} a second", *sizes]
    rows = [
        [
            name,
            spread(samples, PER_CPU, 2, scale),
            ratio(samples, results[fastest], PER_CPU),
            spread(samples, "messages_per_s", 2, scale),
            *(f"{median(samples, key) / divisor:,.0f}" for key, divisor in sizes.values()),
        ]
        for name, samples in results.items()
    ]
    notes = [f"The fastest peer is {fastest}."]
    if PERFORMANCE in results and len(results[PERFORMANCE]) == len(results[RDKAFKA]):
        notes.append(
            f"Our rdkafka driver reaches {ratio(results[RDKAFKA], results[PERFORMANCE], PER_CPU)} of {PERFORMANCE}."
        )
    if limits := [results[name] for name in LIMITS if name in results]:
        limit = max(limits, key=lambda samples: median(samples, PER_CPU))
        notes.append(f"The native driver reaches {ratio(results[NATIVE], limit, PER_CPU, '.0%')} of the limit.")
    return f"{table(header, rows)}\n\n{' '.join(notes)}"
