#!/usr/bin/env python3
"""Measures the defining run, and one ten times as long beside it, for docs/performance.md."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20


@dataclass
class Run:
    rate: float
    p50_ms: float
    p99_ms: float
    p999_ms: float
    failed: int
    elections: int
    generator_mib: float
    node_mib: float
    disk_mib: float


def disk_bytes(folder: Path) -> int:
    total = 0
    try:
        for path in folder.rglob("*"):
            total += path.stat().st_blocks * 512
    except FileNotFoundError:
        pass  # Retention removed a file meanwhile; the next look is whole.
    return total


def measure(binary: Path, seconds: int) -> Run:
    with tempfile.TemporaryDirectory() as name:
        data, output = Path(name, "data"), Path(name, "result.json")
        load = ["--nodes", "3", "-c", "128", "-s", "256", "-d", str(seconds)]
        places = ["--data-dir", str(data), "--json-output", str(output)]
        peak_bytes, deadline = 0, time.monotonic() + seconds + 300
        with subprocess.Popen([str(binary), *load, *places], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                if time.monotonic() > deadline:
                    process.kill()
                peak_bytes = max(peak_bytes, disk_bytes(data))
                time.sleep(0.5)
        if process.returncode != 0:
            raise SystemExit(f"the run ended with exit code {process.returncode}")
        result = json.loads(output.read_text())
    resources = result["resources"]
    return Run(
        rate=result["throughput_msg_per_sec"],
        p50_ms=result["latency_p50_us"] / 1000,
        p99_ms=result["latency_p99_us"] / 1000,
        p999_ms=result["latency_p999_us"] / 1000,
        failed=result["failed_messages"],
        elections=result["control_plane"]["elections"],
        generator_mib=resources["generator"]["peak_memory_bytes"] / MIB,
        node_mib=max(node["peak_memory_bytes"] for node in resources["nodes"]) / MIB,
        disk_mib=peak_bytes / MIB,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path(__file__).parent.parent / "target/release/chronik-bench")
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    if not arguments.bin.is_file():
        parser.error(f"{arguments.bin} is missing: run `cargo build --release`, or give --bin")

    runs = [measure(arguments.bin, arguments.seconds) for _ in range(arguments.runs)]
    long_run = measure(arguments.bin, 10 * arguments.seconds)
    rows = [
        ("Messages a second", "rate", ",.0f"),
        ("p50, ms", "p50_ms", ".2f"),
        ("p99, ms", "p99_ms", ".2f"),
        ("p99.9, ms", "p999_ms", ".2f"),
        ("Failed messages", "failed", ".0f"),
        ("Elections", "elections", ".0f"),
        ("Peak memory of the generator, MiB", "generator_mib", ".1f"),
        ("Peak memory of the largest node, MiB", "node_mib", ".1f"),
        ("Peak disk use, MiB", "disk_mib", ",.0f"),
    ]
    print(f"| | {arguments.seconds} s, median of {arguments.runs} | Range | {10 * arguments.seconds} s | Ratio |")
    print("|---|---|---|---|---|")
    for title, field, form in rows:
        values = [getattr(run, field) for run in runs]
        median, long_value = statistics.median(values), getattr(long_run, field)
        ratio = f"{long_value / median:.2f}" if median else ""
        spread = f"{min(values):{form}} to {max(values):{form}}"
        print(f"| {title} | {median:{form}} | {spread} | {long_value:{form}} | {ratio} |")


if __name__ == "__main__":
    main()
