"""One run with one fault, and what witnesses outside the benchmark saw meanwhile."""

import json
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from random import Random
from typing import Any

from scripts.harness.bench import BINARY, DEADLINE_S
from scripts.injection.cluster import SERVERS, Cluster, largest_partition
from scripts.injection.faults import FAULTS, MESSAGE_BYTES, PARTITIONS, RATE, Case
from scripts.injection.network import NODES

WARM_UP_S, WINDOW_S = 1, 15
# When a fault begins, in seconds from the benchmark's start. It has ended before the window does.
BEGINS_S = (3, 8)
LEAST_PAUSE_S = 0.03


@contextmanager
def machine_stalls() -> Iterator[list[tuple[float, float]]]:
    """When this script did not run either, in seconds since 1970."""
    stalls: list[tuple[float, float]] = []
    stop = threading.Event()

    def watch() -> None:
        last = time.time()
        while not stop.wait(0.01):
            if (now := time.time()) - last > 0.01 + LEAST_PAUSE_S:
                stalls.append((last, now))
            last = now

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield stalls
    finally:
        stop.set()
        thread.join()


def trial(cluster: Cluster, fault: str, driver: str, seed: str, output: Path) -> dict[str, Any]:
    """Gives what was injected and witnessed. The result is written to `output`."""
    rng = Random(seed)
    name = f"case-{rng.getrandbits(32):08x}"
    flags = {"--rate-limit": str(RATE), "--message-size": str(MESSAGE_BYTES), "--linger-ms": "10"}
    flags["--mode"] = rng.choice(["produce", "produce", "round-trip"])
    with ExitStack() as stack:
        case = Case(cluster, name, rng, stack, rng.choice(NODES), 0.1 * 10 ** rng.random(), flags)
        FAULTS[fault](case)
        stack.enter_context(cluster.topic(name, case.replicas(), case.topic_settings))
        fixed = f"-b {SERVERS} -t {name} -X client.id={name} --driver {driver} --acks all --assign"
        command = [BINARY, *fixed.split(), "-w", f"{WARM_UP_S}s", "-d", f"{WINDOW_S}s", "--json-output", str(output)]
        command += [word for flag in case.flags.items() for word in flag]
        with (
            machine_stalls() as stalls,
            output.with_suffix(".txt").open("w") as log,
            subprocess.Popen(command, stdout=log, stderr=log) as run,
        ):
            try:
                time.sleep(rng.uniform(*BEGINS_S))
                acted_at = time.time()
                case.act(run)
                run.wait(DEADLINE_S)
            finally:
                run.kill()
        if case.cause == "hot_partition":
            case.culprit = case.replicas()[largest_partition(name, PARTITIONS)][0]
        start = datetime.fromisoformat(json.loads(output.read_text())["started_at"]).timestamp()

        def in_window(spans: list[tuple[float, float]]) -> list[list[float]]:
            long = (span for span in spans if span[1] - span[0] >= LEAST_PAUSE_S and span[1] >= start)
            return [[round(at - start, 3) for at in span] for span in long]

        return {
            "fault": fault,
            "variant": case.variant,
            "driver": driver,
            "cause": case.cause,
            "node": case.culprit,
            "size_s": round(case.size_s, 3),
            "at_s": round(acted_at - start, 3),
            "result": output.name,
            "machine_stalls": in_window(stalls),
            "pauses": {node: in_window(cluster.pauses(node)) for node in NODES},
        }
