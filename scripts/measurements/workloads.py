"""Measures rebalances, and repeats the faults under transactions, for the docs. Give it a release build in CHRONIK_BENCH."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from scripts.harness.apache_kafka import VERSION
from scripts.harness.bench import BINARY
from scripts.measurements.broker_security import by_turns, run, show

KAFKA = f"--kafka {VERSION} --kafka-warmup 10s"
TRANSACTIONS = "--transaction-size 100 --abort-share 10%"
GROUPS = {
    "Eager": "--assignor range",
    "Cooperative": "--assignor cooperative-sticky",
    "KIP-848": "--group-protocol consumer",
}
LONGEST_S = 600


def scenario(flags: str) -> tuple[int, Any]:
    """The exit code, and the result."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "result.json")
        command: list[str | Path] = [BINARY, "scenario", *flags.split(), "--json-output", file]
        done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=LONGEST_S)
        if done.returncode:
            print(done.stderr, file=sys.stderr)
        return done.returncode, json.loads(file.read_text()) if file.exists() else None


def faults(arguments: argparse.Namespace) -> None:
    """The drivers take turns."""
    has_failed = False
    for name in ["coordinator-kill", "leader-kill"]:
        for number in range(arguments.rounds):
            driver = ["native", "rdkafka"][number % 2]
            code, result = scenario(f"{name} {TRANSACTIONS} --driver {driver} {arguments.target}")
            found = result and [result["longest_outage_ms"], result["integrity"], result["transactions"]]
            print(f"{name}, {driver}: exit {code}, {found}", flush=True)
            has_failed |= code != 0
    sys.exit(has_failed)


def rebalances(arguments: argparse.Namespace) -> None:
    def of_each_step(flags: str) -> list[Any]:
        code, result = scenario(f"rebalance --rate-limit 2000 {flags} {arguments.target}")
        assert code == 0 and len(result["rebalances"]) == 3, result and result["rebalances"]
        return [one | step for one, step in zip(result["rebalances"], result["scenario"]["steps"], strict=True)]

    runs = by_turns(arguments.rounds, {name: partial(of_each_step, flags) for name, flags in GROUPS.items()})
    for name, side in runs.items():
        for same in zip(*side, strict=True):
            fields = ["partitions_moved", "partitions_paused", "longest_pause_ms", "took_ms"]
            figures = {field: sorted(round(one[field]) for one in same) for field in fields}
            print(name, same[0]["action"], {f: (statistics.median_low(all_), all_) for f, all_ in figures.items()})


def earlier(arguments: argparse.Namespace) -> None:
    """Of runs that use no transaction, group or schedule."""

    def per_cpu_second(result: Any) -> float:
        resources = result["resources"]
        cpu_s = resources["generator"]["cpu_s"] + sum(node["cpu_s"] for node in resources["nodes"])
        return float(result["total_messages"] / cpu_s)

    builds = {"Earlier": arguments.earlier_bin, "This build": BINARY}
    for load in [
        "--nodes 3 -c 128",
        "--nodes 1 -c 8192 --driver native",
        "--nodes 1 -c 4096 --driver native -m round-trip",
    ]:
        flags = f"{load} -s 256 -w 1 -d 2 --broker-config log.dir.max.bytes={1 << 30}"
        runs = by_turns(arguments.rounds, {name: partial(run, flags, binary) for name, binary in builds.items()})
        show(f"Messages for each CPU-second of generator and nodes, with {load}", runs, per_cpu_second)
        show(
            "Of the generator", runs, lambda one: float(one["total_messages"] / one["resources"]["generator"]["cpu_s"])
        )


def main() -> None:
    jobs = {job.__name__: job for job in [faults, rebalances, earlier]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--kafka", dest="target", action="store_const", const=KAFKA, default="")
    parser.add_argument("--earlier-bin", help="the build that `earlier` compares with")
    arguments = parser.parse_args()
    if arguments.job == "earlier" and not arguments.earlier_bin:
        parser.error("`earlier` needs --earlier-bin")
    jobs[arguments.job](arguments)


if __name__ == "__main__":
    main()
