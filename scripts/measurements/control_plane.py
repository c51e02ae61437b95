"""Measures the control plane, for docs/control-plane.md. Give it a release build in CHRONIK_BENCH."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from scripts.harness.bench import BINARY, cluster, measure, running

POLICIES = ["count", "bytes", "snapshot"]
REPEATS = 3
LAG = """
cluster = {{ nodes = 1, controllers = 3, broker-config = {{ "metadata.log.purge.timeout.ms" = 200 }} }}
workload = {{ rate-limit = 100, warmup-duration = 0 }}
step = [
  {{ do = "churn", operations = 100, partitions = {partitions}, keep = true, concurrency = 1 }}, {{ do = "wait" }},
  {{ do = "churn", operations = {before}, concurrency = 4 }}, {{ do = "wait" }},
  {{ after = "500ms", do = "stop", node = "follower" }},
  {{ do = "churn", operations = {behind}, concurrency = 4 }}, {{ do = "wait" }},
  {{ after = "1500ms", do = "restart" }},
]
"""


def run(*arguments: str | Path) -> Any:
    done = subprocess.run([BINARY, *arguments, "--json-output", "-"], capture_output=True, check=False, timeout=3600)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.decode())
    return json.loads(done.stdout)


def metric(node: Any, name: str) -> float:
    with urllib.request.urlopen(f"http://{node['metrics']}/metrics", timeout=10) as page:
        return next(float(line.split()[1]) for line in page.read().decode().splitlines() if line.startswith(name))


def catch_up(folder: Path) -> None:
    """The follower stops at about index 960, so either gap spans the snapshot at 1,000."""
    print("| Image | Behind | Policy | Snapshots | Bytes sent | Catch-up, ms | Peak memory, MiB |")
    for partitions, behind in [(1, 80), (1, 5000), (900, 80), (900, 5000)]:
        (file := folder / "lag.toml").write_text(LAG.format(partitions=partitions, before=845, behind=behind))
        steps: dict[str, list[Any]] = {policy: [] for policy in POLICIES}
        for policy in POLICIES * REPEATS:
            result = run("scenario", file, "--broker-config", f"metadata.log.catch.up.policy={policy}")
            steps[policy].append(result["scenario"]["steps"][-1])
        for policy, runs in steps.items():
            fields = ["snapshots_installed", "received_bytes", "catch_up_ms", "peak_memory_bytes"]
            installed, sent, ms, memory = (statistics.median(step[field] for step in runs) for field in fields)
            figures = f"{installed} | {sent:,} | {ms:.0f} | {memory / 2**20:.1f}"
            print(f"| {100 * partitions:,} partitions | {behind:,} | `{policy}` | {figures} |", flush=True)


def calm(folder: Path) -> None:
    """Ten minutes at full load, beside two busy processes."""
    with cluster(folder, "--broker-config", f"log.dir.max.bytes={2 << 30}") as ready, ExitStack() as busy:
        for _ in range(2):
            busy.enter_context(running(sys.executable, "-c", "for _ in range(10**12): pass"))
        result = run("-b", ready["bootstrap_servers"], "-c", "128", "-s", "256", "-d", "10m")
        silence_s = max(metric(node, "chronik_raft_longest_silence_seconds") for node in ready["nodes"])
    counts = result["control_plane"]
    print(f"{result['throughput_msg_per_sec']:,.0f} msg/s, {result['failed_messages']} failed")
    print(f"{counts['elections']} elections, {counts['partition_leader_changes']} leader changes")
    print(f"The leader's longest silence: {silence_s * 1000:.0f} ms")


def history(folder: Path) -> None:
    """The same image after a short history and after a long one."""
    histories = {"1,000": folder / "short", "100,000": folder / "long"}
    for count, place in histories.items():
        with cluster(place) as ready:
            measure(f"-b {ready['bootstrap_servers']} -t kept --create-topic -p 100 -n 1")
            measure(f"-b {ready['bootstrap_servers']} -m metadata -c 64 -n {count.replace(',', '')}")
    times: dict[str, list[float]] = {count: [] for count in histories}
    for count, place in list(histories.items()) * 5:
        began = time.time()
        with cluster(place):
            times[count].append((place / "cluster.json").stat().st_mtime - began)
    for count, place in histories.items():
        size = max(sum(file.stat().st_size for file in node.iterdir()) for node in place.glob("node-*/data/quorum"))
        print(
            f"After {count} changes: {size:,} bytes of log and snapshots, restart {statistics.median(times[count]):.2f} s"
        )


def main() -> None:
    jobs: dict[str, Callable[[Path], None]] = {"catch-up": catch_up, "calm": calm, "history": history}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    with tempfile.TemporaryDirectory() as name:
        jobs[parser.parse_args().job](Path(name))


if __name__ == "__main__":
    main()
