"""Sets the benchmark against known figures, for docs/clusters.md and docs/sizing.md. Give it a release build in CHRONIK_BENCH."""

import argparse
import json
import re
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from scripts.harness.apache_kafka import apache_kafka, java, tool
from scripts.harness.bench import BINARY, eventually, free_port, measure, output_of, running

RATE, COUNT, ROUNDS = 10_000, 150_000, 3
BYTES_A_SECOND, MESSAGE_BYTES = 2_000_000, 4096
CHUNK_BYTES = 16_384


def perf_test(folder: Path) -> None:
    """The same rate and settings through both tools, by turns, after a round that warms Kafka up."""
    with apache_kafka(folder) as kafka:
        servers = ",".join(kafka.addresses)
        ours = f"-b {servers} -t t --create-topic -p 3 -r 3 -s 256 --rate-limit {RATE} -n {COUNT} --key-pattern none"
        theirs = f"--bootstrap-server {servers} --topic t --num-records {COUNT} --record-size 256 --throughput {RATE}"
        theirs += " --command-property acks=1 linger.ms=5 batch.size=16384 enable.idempotence=false"

        def stored() -> int:
            listing = output_of(
                *tool("org.apache.kafka.tools.GetOffsetShell"), "--bootstrap-server", servers, "--topic", "t"
            )
            return sum(int(line.rsplit(":", 1)[1]) for line in listing.split())

        result = measure(f"{ours} --linger-ms 5")
        print(f"Counted {result['total_messages']:,}; the end offsets add up to {stored():,}")
        rows = []
        for _ in range(ROUNDS):
            result = measure(f"{ours} --linger-ms 5")
            summary = output_of(*java("org.apache.kafka.tools.ProducerPerformance"), *theirs.split()).splitlines()[-1]
            rate, p50, p99 = re.findall(r"([\d.]+) (?:records/sec|ms 50th|ms 99th)", summary)
            service = result["latency"]["service"]
            rows.append(
                [
                    result["throughput_msg_per_sec"],
                    service["p50_us"] / 1e3,
                    service["p99_us"] / 1e3,
                    *map(float, [rate, p50, p99]),
                ]
            )
    medians = [statistics.median(column) for column in zip(*rows, strict=True)]
    print(
        "Ours: {:,.0f} msg/s, p50 {:.2f} ms, p99 {:.2f} ms. Kafka's: {:,.0f} msg/s, p50 {} ms, p99 {} ms".format(
            *medians
        )
    )


def throttle(front: socket.socket, port: int) -> None:
    """Passes BYTES_A_SECOND towards the broker, over all connections together."""
    lock, free_at = threading.Lock(), 0.0

    def carry(source: socket.socket, sink: socket.socket, is_limited: bool) -> None:
        nonlocal free_at
        with suppress(OSError), source:
            while chunk := source.recv(CHUNK_BYTES):
                if is_limited:
                    with lock:
                        # A sleep that ran over is made up for, so up to 50 ms of bytes can pass at once.
                        free_at = due = max(free_at, time.monotonic() - 0.05) + len(chunk) / BYTES_A_SECOND
                    time.sleep(max(0.0, due - time.monotonic()))
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)

    with suppress(OSError):
        while True:
            near, far = front.accept()[0], socket.create_connection(("127.0.0.1", port))
            for source, sink in [(near, far), (far, near)]:
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=carry, args=(source, sink, source is near), daemon=True).start()


def capacity(folder: Path) -> None:
    port = free_port()
    with socket.create_server(("127.0.0.1", 0)) as front:
        address = f"127.0.0.1:{front.getsockname()[1]}"
        flags = f"--listeners 127.0.0.1:{port} --broker-config advertised.listeners={address} --data-dir {folder}"

        def is_listening() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        with running(BINARY, "broker", *flags.split()):
            eventually("the broker", is_listening)
            threading.Thread(target=throttle, args=(front, port), daemon=True).start()
            began, command = time.monotonic(), f"capacity -b {address} -s {MESSAGE_BYTES} --p99 100ms --json-output -"
            done = subprocess.run([BINARY, *command.split()], check=True, stdout=subprocess.PIPE, timeout=600)
    found, truth = json.loads(done.stdout)["capacity"], BYTES_A_SECOND / MESSAGE_BYTES
    rate, seconds = found["rate_msg_per_sec"], time.monotonic() - began
    print(
        f"{rate} of at most {truth:.0f} a second ({rate / truth - 1:+.1%}), by {found['limited_by']}, in {seconds:.0f} s"
    )


def main() -> None:
    jobs: dict[str, Callable[[Path], None]] = {"perf-test": perf_test, "capacity": capacity}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    with tempfile.TemporaryDirectory() as name:
        jobs[parser.parse_args().job](Path(name))


if __name__ == "__main__":
    main()
