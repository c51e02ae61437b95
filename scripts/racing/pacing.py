"""How closely each driver keeps a schedule, and what that costs."""

from functools import partial

from scripts.racing import generator
from scripts.racing.markdown_tables import spread, table
from scripts.racing.rounds import Race, Sample
from scripts.racing.sink import sink

RATE = 10_000


def paced(driver: str, seconds: int) -> Sample:
    with sink() as endpoint:
        result = generator.measure(driver, endpoint.address, "race", f"--rate-limit {RATE} -s 100 -d {seconds}")
        endpoint.confirm(result["total_messages"])
    lateness = result["latency"]["lateness"]
    return {
        "lateness_p50_us": lateness["p50_us"],
        "lateness_p99_us": lateness["p99_us"],
        "cores": result["resources"]["generator"]["cpu_s"] / seconds,
        "records": result["total_messages"],
        "unsent": result["unsent_messages"],
    }


def section(race: Race) -> str:
    case = f"{RATE:,} messages a second"
    runs = {name: partial(paced, driver, race.scaled(3, 1)) for name, driver in generator.DRIVERS.items()}
    rows = [
        [
            name,
            spread(samples, "lateness_p50_us"),
            spread(samples, "lateness_p99_us"),
            spread(samples, "cores", 0, 0.01),
        ]
        for name, samples in race.run(case, runs).items()
    ]
    return table([case, "Median lateness, µs", "p99 lateness, µs", "Share of a core, %"], rows)
