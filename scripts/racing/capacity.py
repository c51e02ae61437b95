"""`capacity --like java` beside the highest rate that the Java application holds, by the same rules."""

import json
import math
import subprocess
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from scripts.harness.bench import BINARY
from scripts.racing import generator
from scripts.racing.markdown_tables import median, ratio, spread, table
from scripts.racing.paced import JAVA, LIKE_JAVA, MESSAGE_BYTES, Load, Times
from scripts.racing.rounds import Race, Sample, progress, require
from scripts.racing.testbed import Testbed

LOAD = Load(4000)
OBJECTIVE_MS, QUICK_OBJECTIVE_MS = 500, 20_000
WARM_UP_S, STEP_S, CONFIRMATION_S = 1, 3, 8
QUICK_RATE = 4
LEAST_SHARE = 0.8
RATE = "messages_per_s"
SEARCH_DEADLINE_S = 900
# These are the rules of `capacity`.
PRECISION, MOST_STEPS, LEAST_RATE = 1.03, 30, 4
RETREATS = [0.03, 0.04, 0.08, 0.16, 0]
GROWTH, GROWTH_FLOOR_US = 0.02, 10_000


def objective_ms(race: Race) -> int:
    return race.scaled(OBJECTIVE_MS, QUICK_OBJECTIVE_MS)


def our_search(race: Race, testbed: Testbed, client: str, load: Load, flags: str) -> Any:
    """Gives the result's `capacity`."""
    target = f"{generator.CLIENTS[client]} -b {testbed.kafka.servers} -t {testbed.topic(load.partitions)}"
    goal = f"-s {MESSAGE_BYTES} --acks {load.acks} --p99 {objective_ms(race)}ms -w {race.scaled(WARM_UP_S, 0)}"
    command = [BINARY, "capacity", *f"{target} {goal} {flags} --json-output -".split()]
    done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=SEARCH_DEADLINE_S)
    # With 1, no rate held.
    require(done.returncode in (0, 1), f"{command} ended with {done.returncode}:\n{done.stderr[-2000:]}")
    found = json.loads(done.stdout)["capacity"]
    for step in found["steps"]:
        progress(f"  {step['rate_msg_per_sec']:,} a second, p99_us={step['p99_us']}: {step['reason'] or 'holds'}")
    progress(f"  limited by {found['limited_by']}")
    return found


def keeps_up(outcome: Any) -> bool:
    """Nothing is missing, and the least median of the last third is not far above that of the first."""
    if outcome["failed"] or outcome["unsent"]:
        return False
    medians_us = outcome["medians_us"]
    third = max(1, len(medians_us) // 3)
    rise_us: int = min(medians_us[-third:]) - min(medians_us[:third])
    return rise_us <= GROWTH_FLOOR_US + GROWTH * (len(medians_us) - third) * 1e6


def bisect(holds: Callable[[int], bool], first: int, most: float) -> int:
    """Doubles the rate until one fails, and then narrows the gap. Gives 0 if none holds."""
    rate, held, failed = first, 0, math.inf
    for _ in range(MOST_STEPS):
        if holds(rate):
            held = rate
        else:
            failed = rate
        if failed == math.inf:
            rate = int(min(2 * held, most))
        else:
            rate = round(math.sqrt(held * failed)) if held else rate // 2
        if failed <= held * PRECISION or rate < LEAST_RATE or rate in (held, failed):
            break
    return held


def java_search(race: Race, testbed: Testbed, step: Times, confirmation: Times) -> Sample:
    objective_us = objective_ms(race) * 1000

    def holds(rate: int, times: Times, tries: int) -> bool:
        """Tries again after a run that fails by a spike alone."""
        for _ in range(tries):
            outcome = testbed.application.run(testbed.topic(LOAD.partitions), replace(LOAD, rate=rate), times)
            has_held = keeps_up(outcome) and outcome["p99_us"] <= objective_us
            progress(f"  {rate:,} a second, p99_us={outcome['p99_us']}: {'holds' if has_held else 'fails'}")
            if has_held or not keeps_up(outcome) or outcome["p50_us"] > objective_us / 2:
                return has_held
        return False

    first, most = race.scaled((LOAD.rate, math.inf), (QUICK_RATE, QUICK_RATE))
    rate = bisect(lambda rate: holds(rate, step, tries=2), first, most)
    for retreat in RETREATS:
        if rate == 0 or holds(rate, confirmation, tries=1):
            return {RATE: rate}
        rate = int(rate * (1 - retreat))
    return {RATE: 0}


def section(race: Race, testbed: Testbed) -> str:
    step = race.scaled(Times(WARM_UP_S, STEP_S), Times(0, 2))
    confirmation = race.scaled(Times(WARM_UP_S, CONFIRMATION_S), step)
    flags = f"--step-duration {step.window_s} -d {confirmation.window_s} {race.scaled('', f'--max-rate {QUICK_RATE}')}"

    def ours() -> Sample:
        return {RATE: our_search(race, testbed, generator.LIKE_JAVA, LOAD, flags)["rate_msg_per_sec"] or 0}

    case, fewer = f"p99 within {objective_ms(race):,} ms", race.with_rounds(race.rounds // 2)
    results = fewer.run(case, {JAVA: lambda: java_search(race, testbed, step, confirmation), LIKE_JAVA: ours})
    java, found = results[JAVA], results[LIKE_JAVA]
    bounds = {
        "a rate for Java": median(java, RATE) > 0,
        f"{LEAST_SHARE:.0%} of Java's": median(found, RATE) >= LEAST_SHARE * median(java, RATE),
    }
    row = [case, spread(java, RATE), spread(found, RATE), ratio(found, java, RATE), race.verdict(case, bounds)]
    header = ["1 KiB, 6 partitions, Java's defaults", "Java, messages a second", "`capacity --like java`", "Ratio"]
    method = (
        f"Searches by each: {fewer.rounds}, in steps of {step.window_s} s, confirmed for {confirmation.window_s} s."
    )
    return f"{table([*header, 'Verdict'], [row])}\n\n{method}"
