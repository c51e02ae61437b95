"""Runs the built-in scenarios on our broker and on Apache Kafka, for the table in docs/kafka.md.

Give it a release build in CHRONIK_BENCH. A run that FOLDER has already is not repeated.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from scripts.harness.apache_kafka import VERSION
from scripts.harness.bench import BINARY, output_of
from scripts.harness.witness import witness

OURS, DEFAULTS, SHORT = "ours", "defaults", "short"
TITLES = {OURS: "ours", DEFAULTS: "Kafka", SHORT: "Kafka, short timeouts"}
# What a scenario has on Kafka by default.
SAME_CLIENT = ["--driver", "native", "--linger-ms", "10"]
LONGEST_S = 180
JVM_START_MS = 500
# Each is a broker's session and the quorum's fetch timeout, from the shortest.
CANDIDATES_MS = [(500, 500), (1000, 750), (2000, 1000), (3000, 1500), (4500, 2000)]
CALM_LOAD = "-m round-trip --acks all -c 128 -s 256 -d 60s"


def timeouts(session_ms: int, fetch_ms: int) -> list[str]:
    settings = {
        "broker.session.timeout.ms": session_ms,
        "broker.heartbeat.interval.ms": session_ms // 5,
        "controller.quorum.fetch.timeout.ms": fetch_ms,
        "controller.quorum.election.timeout.ms": fetch_ms // 2,
        "controller.quorum.election.backoff.max.ms": fetch_ms // 2,
        "controller.quorum.request.timeout.ms": fetch_ms,
    }
    return [f"--broker-config={name}={value}" for name, value in settings.items()]


def recorded(folder: Path, arguments: list[str]) -> Any:
    """The result, with what Kafka's own files show of the same run."""
    record = folder / "record.json"
    if not record.exists():
        folder.mkdir(parents=True, exist_ok=True)
        seen = witness(folder, arguments)
        found = {"exit_code": seen.exit_code, "result": seen.result}
        if seen.result and seen.terms:
            found["took_s"] = seen.ended_at - seen.window[0]
            for name, counts in [("terms", seen.new_terms()), ("snapshot_files", seen.snapshot_files())]:
                found[name] = [counts.start, counts.stop - 1]
        record.write_text(json.dumps(found))
    return json.loads(record.read_text())


def shortest_calm(folder: Path, kafka: list[str]) -> list[str]:
    """A cluster is calm if a minute of full load brings no election and moves no leader."""
    for session_ms, fetch_ms in CANDIDATES_MS:
        flags = timeouts(session_ms, fetch_ms)
        run = recorded(folder / f"calm-{session_ms}", [*CALM_LOAD.split(), *kafka, *flags])
        counters = run["result"]["control_plane"] if run["result"] else {}
        unrest = [counters.get("elections"), counters.get("partition_leader_changes")]
        print(f"Session {session_ms} ms, fetch {fetch_ms} ms: elections and leader changes {unrest}", flush=True)
        if run["exit_code"] == 0 and unrest == [0, 0]:
            return flags
    raise SystemExit("Kafka was calm with none of the timeouts")


def complaints(run: Any) -> list[str]:
    found = [f"exit code {run['exit_code']}"] if run["exit_code"] else []
    if "took_s" not in run:
        return found
    counters = run["result"]["control_plane"]
    snapshots = [counters["snapshots_created"], counters["snapshots_installed"]]
    for name, count in [
        ("terms", counters["elections"]),
        ("snapshot_files", None if None in snapshots else sum(snapshots)),
    ]:
        if count is None or not run[name][0] <= count <= run[name][1]:
            found.append(f"counted {count}, and Kafka's {name} are {run[name]}")
    steps = run["result"]["scenario"]["steps"]
    if any(step["action"] == "restart" and (step["catch_up_ms"] or 0) < JVM_START_MS for step in steps):
        found.append("a node caught up before its JVM can have started")
    return found + ([f"took {run['took_s']:.0f} s"] if run["took_s"] > LONGEST_S else [])


def worst(result: Any, *fields: str) -> float | None:
    times: list[float] = [step[name] for step in result["scenario"]["steps"] for name in fields if step[name]]
    return max(times, default=None)


def median(values: Iterable[float | None], text: Callable[[float], str]) -> str:
    observed = [value for value in values if value is not None]
    return text(statistics.median_low(observed)) if observed else ""


def seconds(ms: float) -> str:
    return f"{ms / 1e3:.{2 if ms < 1000 else 1}f}"


def row(name: str, target: str, results: list[Any]) -> str:
    fields = ["outage_ms", "new_quorum_leader_ms", "new_partition_leaders_ms", "catch_up_ms"]
    times = [median((worst(result, field) for result in results), seconds) for field in fields]
    counts = [
        median((result["control_plane"][f"snapshots_{kind}"] for result in results), "{:,}".format)
        for kind in ["created", "installed"]
    ]
    return f"| {' | '.join([f'`{name}`' if target == OURS else '', TITLES[target], *times, *counts])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("--only", action="append", metavar="SCENARIO")
    parser.add_argument("--target", action="append", choices=TITLES)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--kafka-warmup", default="60s")
    options = parser.parse_args()
    folder, targets = options.folder.resolve(), options.target or list(TITLES)
    kafka = ["--kafka", VERSION, "--kafka-warmup", options.kafka_warmup]
    flags = {
        OURS: SAME_CLIENT,
        DEFAULTS: kafka,
        SHORT: [*kafka, *shortest_calm(folder, kafka)] if SHORT in targets else [],
    }
    names = options.only or [line.split()[0] for line in output_of(BINARY, "scenario", "list").splitlines()]
    runs: dict[tuple[str, str], list[Any]] = {(name, target): [] for name in names for target in targets}
    for number in range(1, options.repeat + 1):
        for (name, target), found in runs.items():
            found.append(recorded(folder / f"{name}-{target}-{number}", ["scenario", name, *flags[target]]))
            verdict = "; ".join(complaints(found[-1])) or "passed"
            print(f"{name}, {TITLES[target]}, run {number}: {verdict}", file=sys.stderr, flush=True)
    print(
        "| Scenario | Target | Outage | New controller | New partition leaders | Catch-up | Snapshots made | Installed |"
    )
    for (name, target), found in runs.items():
        print(row(name, target, [run["result"] for run in found if run["result"]]))
    sys.exit(any(complaints(run) for found in runs.values() for run in found))


if __name__ == "__main__":
    main()
