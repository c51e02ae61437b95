"""The producers against a sink that speaks TLS."""

from scripts.harness import certificates
from scripts.racing.efficiency import PER_CPU, SIZES, fastest_peer, standings
from scripts.racing.generator import NATIVE
from scripts.racing.markdown_tables import median
from scripts.racing.produce import Producers
from scripts.racing.rounds import Race

# By message size: the native driver's messages per CPU-second, as a multiple of the fastest peer's.
LEAST_RATIO = {100: 2, 1024: 1}


def section(race: Race) -> str:
    certificates.make_pem(race.folder)
    ciphers: set[str] = set()
    tables = []
    for case, size in SIZES.items():
        results = Producers(race, size, warm_up_s=0.5, window_s=2, certificates=race.folder, ciphers=ciphers).run_all(
            case
        )
        ratio = median(results[NATIVE], PER_CPU) / median(results[fastest_peer(results)], PER_CPU)
        bound = f"{LEAST_RATIO[size]} × the fastest peer"
        verdict = race.verdict(case, {bound: ratio >= LEAST_RATIO[size]})
        tables.append(f"{standings(case, results)}\n\nThe native driver needs {bound}. Verdict: {verdict}.")
    (cipher,) = ciphers
    return "\n\n".join([*tables, f"The sink saw {cipher} on every connection."])
