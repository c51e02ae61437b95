"""The producers against a sink that speaks TLS."""

from scripts.harness import certificates
from scripts.racing.efficiency import PER_CPU, fastest_peer, standings
from scripts.racing.generator import NATIVE
from scripts.racing.markdown_tables import median
from scripts.racing.produce import LOADS, run_all
from scripts.racing.producers import Producers
from scripts.racing.rounds import Race, require

# By message size: the native driver's messages per CPU-second, as a multiple of the fastest peer's.
LEAST_RATIO = {"100 B": 2, "1 KiB": 1}


def section(race: Race) -> str:
    certificates.make_pem(race.folder)
    ciphers: set[str] = set()
    tables = []
    for case, least in LEAST_RATIO.items():
        results = run_all(case, Producers(race, LOADS[case], certificates=race.folder), ciphers)
        require(len(ciphers) == 1, f"the contestants differ in their ciphers: {', '.join(sorted(ciphers))}")
        ratio = median(results[NATIVE], PER_CPU) / median(results[fastest_peer(results)], PER_CPU)
        bound = f"{least} × the fastest peer"
        verdict = race.verdict(case, {bound: ratio >= least})
        tables.append(f"{standings(case, results)}\n\nThe native driver needs {bound}. Verdict: {verdict}.")
    (cipher,) = ciphers
    return "\n\n".join([*tables, f"The sink saw {cipher} on every connection."])
