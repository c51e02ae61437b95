#!/usr/bin/env python3
"""Apache Kafka from Maven Central, in KRaft mode on loopback. Run by itself, it serves until Ctrl-C."""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bench import ROOT, eventually, free_port, output_of

VERSION = os.environ.get("KAFKA_VERSION", "4.4.0")
HOME = ROOT / f"target/kafka-{VERSION}"
CLUSTER_ID = "Y2hyb25pay1iZW5jaC1rYQ"
STARTED = "Kafka Server started"


def java(main_class: str, *options: str) -> list[str]:
    """The command for one of Kafka's programs. The first call downloads them."""
    if not (HOME / "ready").exists():
        artifacts = [("org.apache.kafka", name, VERSION) for name in ["kafka_2.13", "kafka-tools"]]
        artifacts.append(("org.slf4j", "slf4j-simple", "1.7.36"))
        form = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
        HOME.mkdir(parents=True, exist_ok=True)
        (HOME / "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>local</groupId><artifactId>kafka</artifactId>"
            f"<version>1</version><dependencies>{''.join(form.format(*a) for a in artifacts)}</dependencies></project>"
        )
        fetch = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=lib"]
        subprocess.run(fetch, cwd=HOME, check=True, timeout=900)
        (HOME / "ready").touch()
    return ["java", "-Xmx512m", *options, "-cp", f"{HOME}/lib/*", main_class]


def tool(main_class: str) -> list[str]:
    """For a program that runs briefly."""
    return java(main_class, "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error")


@dataclass
class Kafka:
    addresses: list[str]
    processes: list[subprocess.Popen[bytes]]


@contextmanager
def apache_kafka(folder: Path, nodes: int = 3) -> Iterator[Kafka]:
    ids = range(1, nodes + 1)
    clients, controllers = ({node: f"127.0.0.1:{free_port()}" for node in ids} for _ in range(2))
    kafka = Kafka(list(clients.values()), [])
    with ExitStack() as stack:
        for node in ids:
            settings = {
                "node.id": node,
                "process.roles": "broker,controller",
                "listeners": f"PLAINTEXT://{clients[node]},CONTROLLER://{controllers[node]}",
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": ",".join(f"{voter}@{controllers[voter]}" for voter in ids),
                "log.dirs": folder / f"data-{node}",
                "offsets.topic.replication.factor": min(nodes, 3),
                "offsets.topic.num.partitions": 6,
                "group.initial.rebalance.delay.ms": 0,
                "log.cleaner.dedupe.buffer.size": 16 << 20,
            }
            file = folder / f"{node}.properties"
            file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
            output_of(*tool("kafka.tools.StorageTool"), "format", "-t", CLUSTER_ID, "-c", file)
        for node in ids:
            log = stack.enter_context((folder / f"{node}.log").open("w"))
            command = [*java("kafka.Kafka"), str(folder / f"{node}.properties")]
            kafka.processes.append(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)))
            stack.callback(kafka.processes[-1].kill)
        eventually("Kafka", lambda: all(STARTED in (folder / f"{node}.log").read_text() for node in ids))
        yield kafka


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=3)
    nodes = parser.parse_args().nodes
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory() as name, apache_kafka(Path(name), nodes) as kafka:
        print(
            f"Serving at {','.join(kafka.addresses)}, pids {[process.pid for process in kafka.processes]}", flush=True
        )
        while any(process.poll() is None for process in kafka.processes):
            time.sleep(1)


if __name__ == "__main__":
    main()
