"""Measures the broker at its limits, for docs/performance.md. Give it a release build in CHRONIK_BENCH."""

import os
import resource
import socket
import statistics
import struct
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from scripts.harness.bench import cluster, measure

IDLE_S = 10
API_VERSIONS = struct.pack(">ihhih", 10, 18, 0, 1, -1)


def cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def memory_mib(pid: int) -> float:
    """Without the pages of the binary, which nodes share."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon:")) / 1024


def idle_percent(ready: Any) -> float:
    pids = [node["pid"] for node in ready["nodes"]]
    before = [cpu_s(pid) for pid in pids]
    time.sleep(IDLE_S)
    return max(cpu_s(pid) - earlier for pid, earlier in zip(pids, before, strict=True)) / IDLE_S * 100


def connect(node: Any) -> socket.socket:
    host, port = node["kafka"].split(":")
    return socket.create_connection((host, int(port)), timeout=60)


def wide(folder: Path) -> None:
    with cluster(folder) as ready, ExitStack() as links:
        print(f"Idle, the busiest node: {idle_percent(ready):.1f}% of a core")
        held = [links.enter_context(connect(ready["nodes"][0])) for _ in range(1000)]
        load = "-t wide --create-topic -p 10000 -s 100 -c 1000 -n 100k --key-pattern none --validate"
        result = measure(f"-b {ready['bootstrap_servers']} {load}")
        for link in held:
            link.sendall(API_VERSIONS)
        answered = sum(bool(link.recv(4096)) for link in held)
        elections, most_mib = result["control_plane"]["elections"], max(memory_mib(n["pid"]) for n in ready["nodes"])
        print(f"10,000 partitions: {result['integrity']}, {result['failed_messages']} failed, {elections} elections")
        print(f"  {answered} of 1,000 connections to one node answered; the largest node has {most_mib:.0f} MiB")
        time.sleep(5)
        print(f"  Idle with them, the busiest node: {idle_percent(ready):.1f}% of a core")


def restart_s(folder: Path) -> float:
    began = time.time()
    with cluster(folder, "--nodes", "1"):
        return (folder / "cluster.json").stat().st_mtime - began


def restarts(small: Path, large: Path) -> None:
    for folder, count in [(small, "20k"), (large, "2M")]:
        with cluster(folder, "--nodes", "1") as ready:
            measure(f"-b {ready['bootstrap_servers']} -t t -s 1k -c 1000 -n {count}")
    rounds = [(restart_s(small), restart_s(large)) for _ in range(5)]
    short, long = (statistics.median(side) for side in zip(*rounds, strict=True))
    print(f"Restart after a clean stop: {short:.2f} s with 20 MiB, {long:.2f} s with 2 GiB, ratio {long / short:.2f}")


def deaf_consumer(folder: Path) -> None:
    wanted = struct.pack(">ih1siiqi", 1, 1, b"t", 1, 0, 0, 1 << 20)
    body = struct.pack(">hhihiiiib", 1, 4, 1, -1, -1, 0, 1, 1 << 20, 0) + wanted
    with cluster(folder, "--nodes", "1") as ready, connect(ready["nodes"][0]) as link:
        pid, sizes, sent = ready["nodes"][0]["pid"], [], 0
        sizes.append(memory_mib(pid))
        link.settimeout(0.01)
        for seconds in [1, 9]:
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                try:
                    link.sendall(struct.pack(">i", len(body)) + body)
                    sent += 1
                except TimeoutError:
                    pass
            sizes.append(memory_mib(pid))
    before, early, late = sizes
    print(
        f"{sent:,} fetches of 1 MiB, none read: {before:.1f} MiB before, {early:.1f} after 1 s, {late:.1f} after 10 s"
    )


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
    with tempfile.TemporaryDirectory() as name:
        wide(Path(name, "wide"))
        restarts(Path(name, "small"), Path(name, "large"))
        deaf_consumer(Path(name, "large"))


if __name__ == "__main__":
    main()
