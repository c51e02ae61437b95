"""Measures what security and neighbours cost on the broker, for the docs. Give it a release build in CHRONIK_BENCH."""

import argparse
import json
import os
import shlex
import signal
import socket
import statistics
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from scripts.harness.apache_kafka import VERSION, tool
from scripts.harness.bench import BINARY, cluster, eventually, measure, output_of

DEFINING = "--nodes 3 -c 128 -s 256 -w 1 -d 5"
ACLS, ACLS_IN_A_REQUEST = 100_000, 5000
AUTHORIZER = "--broker-config=authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"
# Kafka's codes.
TOPIC, CLUSTER, LITERAL, PREFIXED, ALL, WRITE, DENY, ALLOW = 2, 4, 3, 4, 2, 4, 2, 3
HUGE = "-t huge -s 32MiB -c 6 --payload-pattern zeros --compression"

Acl = tuple[int, str, int, str, int, int]


def by_turns(rounds: int, sides: Mapping[str, Callable[[], Any]]) -> dict[str, list[Any]]:
    """Every other round is in the reverse order."""
    found: dict[str, list[Any]] = {name: [] for name in sides}
    for number in range(rounds):
        for name in list(sides)[:: -1 if number % 2 else 1]:
            found[name].append(sides[name]())
    return found


def show(title: str, runs: Mapping[str, list[Any]], figure: Callable[[Any], float]) -> None:
    """Each side's median, and its ratios to the first side's run of the same round."""
    base = [figure(run) for run in next(iter(runs.values()))]
    print(title)
    for name, side in runs.items():
        values = [figure(run) for run in side]
        ratios = [value / other for value, other in zip(values, base, strict=True)]
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"  {name}: {statistics.median(values):,.2f}, ratio {spread}", flush=True)


def rate(result: Any) -> float:
    assert result["failed_messages"] == 0, result["errors"]
    return float(result["throughput_msg_per_sec"])


def p99_ms(result: Any) -> float:
    return float(result["latency_p99_us"] / 1000)


def run(flags: str, binary: str = BINARY) -> Any:
    return json.loads(output_of(binary, *flags.split(), "--json-output", "-"))


def text(value: str) -> bytes:
    return struct.pack(">h", len(value)) + value.encode()


def create_acls(address: str, acls: Sequence[Acl]) -> None:
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), timeout=120) as link, link.makefile("rb") as stream:
        for start in range(0, len(acls), ACLS_IN_A_REQUEST):
            part = acls[start : start + ACLS_IN_A_REQUEST]
            body = struct.pack(">hhihi", 30, 1, 1, -1, len(part))
            for kind, name, pattern, user, operation, permission in part:
                resource = bytes([kind]) + text(name) + bytes([pattern])
                body += resource + text(f"User:{user}") + text("*") + bytes([operation, permission])
            link.sendall(struct.pack(">i", len(body)) + body)
            results = stream.read(struct.unpack(">i", stream.read(4))[0])[12:]
            assert len(results) == 4 * len(part) and not results.strip(b"\0\xff"), results[:200]


def many_acls() -> list[Acl]:
    """A tenth are on the measured topic, for other users, and a tenth are prefixes that resemble its name."""
    kinds = [("t", LITERAL, DENY), ("t{}", PREFIXED, DENY), *[("topic-{}", LITERAL, ALLOW)] * 8]
    chosen = ((number, *kinds[number % len(kinds)]) for number in range(ACLS))
    return [(TOPIC, name.format(n), pattern, f"user-{n}", WRITE, verdict) for n, name, pattern, verdict in chosen]


def acl_throughput(folder: Path, arguments: argparse.Namespace) -> None:
    """The producer is no super user, so each of its requests is looked up."""
    flags = [AUTHORIZER, "--broker-config=allow.everyone.if.no.acl.found=true"]
    flags += [f"--broker-config=log.dir.max.bytes={256 << 20}", "--broker-config=default.replication.factor=3"]
    acls = {"No ACL": [], "100,000 ACLs": [(TOPIC, "t", LITERAL, "ANONYMOUS", ALL, ALLOW), *many_acls()]}
    with ExitStack() as stack:
        sides = {}
        for number, (name, own) in enumerate(acls.items()):
            servers = stack.enter_context(cluster(folder / str(number), *flags))["bootstrap_servers"]
            create_acls(servers.split(",")[0], own)
            sides[name] = partial(run, f"-b {servers} -t t --create-topic -p 3 -c 128 -s 256 -w 1 -d 3")
        show("Messages a second", by_turns(arguments.rounds, sides), rate)


def acl_restart(folder: Path, _: argparse.Namespace) -> None:
    """One node, from the start of `cluster` until it serves."""
    for software, more in [("Ours", []), ("Kafka", ["--kafka", VERSION, "--kafka-warmup", "0"])]:
        place, snapshots = folder / software, "--broker-config=metadata.log.max.snapshot.interval.ms=1000"
        flags = ["--nodes=1", AUTHORIZER, "--broker-config=super.users=User:ANONYMOUS", *more]
        for acls in [[], many_acls()]:
            with cluster(place, *flags, snapshots) as ready:
                create_acls(ready["bootstrap_servers"], acls)
                last = acls[-1][1].encode() if acls else b""
                size = eventually("a snapshot", partial(size_of_snapshot_with, place, last))
            times = []
            for _turn in range(3):
                began = time.time()
                with cluster(place, *flags):
                    times.append((place / "cluster.json").stat().st_mtime - began)
            print(f"{software}, {len(acls):,} ACLs: snapshot {size:,} B, restart {statistics.median(times):.2f} s")


def size_of_snapshot_with(folder: Path, content: bytes) -> int | None:
    newest = max(folder.rglob("0*-0*.checkpoint"), key=lambda file: file.name, default=None)
    stored = newest.read_bytes() if newest else b""
    return len(stored) if content in stored else None


def limit_slow_client(servers: str, byte_rate: int) -> None:
    change = f"--alter --client slow --add-config producer_byte_rate={byte_rate},consumer_byte_rate={byte_rate}"
    output_of(*tool("org.apache.kafka.tools.ConfigCommand"), "--bootstrap-server", servers, *change.split())


def quota(folder: Path, _: argparse.Namespace) -> None:
    """A quota counts keys and headers too, which are 3% of these requests."""
    with cluster(folder, "--nodes=1") as ready:
        servers = ready["bootstrap_servers"]
        measure(f"-b {servers} -t t -n 100k")
        limit_slow_client(servers, 1_000_000)
        for driver in ["rdkafka", "native"]:
            for mode in ["produce", "consume"]:
                result = measure(f"-b {servers} -t t -X client.id=slow --driver {driver} -m {mode} -d 20")
                said = "throttled" in [warning["code"] for warning in result["warnings"]]
                cause = [finding["cause"] for finding in result["diagnosis"] or []]
                print(f"{driver} {mode}: {rate(result) * 1024:,.0f} B/s of payload, warns: {said}, {cause}", flush=True)


@contextmanager
def beside(script: str) -> Iterator[None]:
    """Runs a shell script meanwhile."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(["sh", "-c", script], stdout=quiet, stderr=quiet, process_group=0) as process:
        try:
            yield
            assert process.poll() is None, f"the neighbour ended early: {script}"
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def neighbours_of(folder: Path, servers: str) -> dict[str, str]:
    """A script for each. The backlog is dropped from the page cache before each pass."""
    measure(f"-b {servers} -t backlog --create-topic -p 3 -r 1 -c 1000 -n 2M --driver native")
    os.sync()
    limit_slow_client(servers, 40_000_000)
    client = f"{shlex.quote(BINARY)} -b {servers} -w 0 --json-output -"
    segments = f"{shlex.quote(str(folder))}/node-*/data/partitions/backlog-*/*.log"
    evict = f'for file in {segments}; do dd if="$file" iflag=nocache count=0; done'
    read = f"{client} -t backlog -m consume --driver native -n 2M"
    scripts = {codec: f"{client} --create-topic -p 3 -r 3 -d 60 {HUGE} {codec}" for codec in ["zstd", "gzip"]}
    for name, flags in [("a cold backlog at 120 MB/s", "-X client.id=slow"), ("a cold backlog at full speed", "")]:
        scripts[name] = f"for _ in $(seq 100); do {evict}; {read} {flags} || exit; done"
    return scripts


def neighbours(folder: Path, arguments: argparse.Namespace) -> None:
    """The same neighbour on a second cluster shows what sharing the machine costs, without sharing a broker."""
    with cluster(folder / "own") as own, cluster(folder / "other") as other:
        servers = own["bootstrap_servers"]
        near, far = neighbours_of(folder / "own", servers), neighbours_of(folder / "other", other["bootstrap_servers"])

        def calm(script: str) -> Any:
            with beside(script):
                return run(f"-b {servers} -t calm --create-topic -p 3 -r 3 --rate-limit 1k -w 1 -d 4 {arguments.calm}")

        for name in near:
            scripts = {"Beside it": near[name], "It is on the other cluster": far[name], "Alone": "sleep 60"}
            runs = by_turns(arguments.rounds, {side: partial(calm, script) for side, script in scripts.items()})
            for base in list(scripts)[1:]:
                show(
                    f"The calm topic's p99 with {name}, ms", {side: runs[side] for side in [base, "Beside it"]}, p99_ms
                )


def tls(_: Path, arguments: argparse.Namespace) -> None:
    for shape in ["-c 128 -s 256", "-c 128 -s 256 --driver native", "-c 64 -s 64KiB --driver native"]:
        load = f"--nodes 3 {shape} -w 1 -d 2 --broker-config log.dir.max.bytes={256 << 20}"
        kinds = {"plaintext": "", **{kind: f"--security {kind}" for kind in ["sasl", "tls"]}}
        runs = by_turns(arguments.rounds, {name: partial(run, f"{load} {flags}") for name, flags in kinds.items()})
        show(f"Messages a second with {load}", runs, rate)
        show("p99, ms", runs, p99_ms)


def earlier(_: Path, arguments: argparse.Namespace) -> None:
    builds = {"Earlier": arguments.earlier_bin, "This build": BINARY}
    for load in [DEFINING, f"{DEFINING} --compression zstd"]:
        runs = by_turns(arguments.rounds, {name: partial(run, load, binary) for name, binary in builds.items()})
        show(f"Messages a second with {load}", runs, rate)


def main() -> None:
    jobs = {
        job.__name__.replace("_", "-"): job for job in [acl_throughput, acl_restart, quota, neighbours, tls, earlier]
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--calm", default="", help="more flags for the calm topic's run")
    parser.add_argument("--earlier-bin", help="the build that `earlier` compares with")
    arguments = parser.parse_args()
    if arguments.job == "earlier" and not arguments.earlier_bin:
        parser.error("`earlier` needs --earlier-bin")
    with tempfile.TemporaryDirectory() as name:
        jobs[arguments.job](Path(name), arguments)


if __name__ == "__main__":
    main()
