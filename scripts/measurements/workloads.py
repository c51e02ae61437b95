"""Measures rebalances, and repeats the faults under transactions, for the docs. Give it a release build in CHRONIK_BENCH."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

from scripts.harness.apache_kafka import VERSION
from scripts.harness.bench import BINARY, cluster, output_of
from scripts.measurements.broker_security import by_turns, show
from scripts.racing.processes import cpu_s

KAFKA = f"--kafka {VERSION} --kafka-warmup 10s"
TRANSACTIONS = "--transaction-size 100 --abort-share 10%"
GROUPS = {
    "Eager": "--assignor range",
    "Cooperative": "--assignor cooperative-sticky",
    "KIP-848": "--group-protocol consumer",
}
PLAIN_LOADS = [
    "-c 128 -s 256",
    "--driver native -c 4096 -s 1KiB",
    "--driver native -c 16384 -s 100",
    "--driver native -m consume",
    "--driver native -c 4096 -s 256 -m round-trip --acks all",
]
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
    """Of runs that use no transaction, group or schedule. Both builds run at once, the generators on one core and
    their nodes on another, so that the machine's noise is the same for both."""
    builds = {"Earlier": arguments.earlier_bin, "This build": BINARY}
    first_core, second_core = map(str, sorted(os.sched_getaffinity(0))[:2])

    def per_cpu_second(name: str, load: str) -> dict[str, float]:
        node = nodes[name]
        before_s, flags = cpu_s(node["pid"]), f"-b {node['kafka']} {load} -w 0 -d 1.5 --no-ping --json-output -"
        result = json.loads(output_of("taskset", "-c", first_core, builds[name], *flags.split()))
        used_s = {"generator": result["resources"]["generator"]["cpu_s"], "node": cpu_s(node["pid"]) - before_s}
        return {part: result["total_messages"] / seconds for part, seconds in used_s.items()}

    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack, ThreadPoolExecutor() as pool:
        nodes = {}
        for name, binary in builds.items():
            flags = ["--nodes=1", f"--broker-bin={binary}", f"--broker-config=log.dir.max.bytes={1 << 30}"]
            [nodes[name]] = stack.enter_context(cluster(Path(folder, name), *flags))["nodes"]
            output_of("taskset", "--all-tasks", "--cpu-list", "--pid", second_core, str(nodes[name]["pid"]))
        for load in PLAIN_LOADS:
            pairs = [list(pool.map(partial(per_cpu_second, load=load), builds)) for _ in range(arguments.rounds)]
            runs = dict(zip(builds, map(list, zip(*pairs, strict=True)), strict=True))
            for part in ["generator", "node"]:
                show(f"Messages per CPU-second of the {part}, with {load}", runs, itemgetter(part))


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
