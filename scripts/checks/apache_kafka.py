#!/usr/bin/env python3
"""Apache Kafka from Maven Central, in KRaft mode on loopback. Run by itself, it serves until Ctrl-C."""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import certificates
from bench import ROOT, eventually, free_port, output_of

VERSION = os.environ.get("KAFKA_VERSION", "4.4.0")
HOME = ROOT / f"target/kafka-{VERSION}"
CLASSES = ROOT / "target/java"
CLUSTER_ID = "Y2hyb25pay1iZW5jaC1rYQ"
STARTED = "Kafka Server started"
LOGIN = ("bench", "login-hunter2")
# Each further listener of a secure cluster, with its protocol.
SECURE = {"SSL": "SSL", "MUTUAL": "SSL", "SASL_PLAINTEXT": "SASL_PLAINTEXT", "SASL_SSL": "SASL_SSL"}
SCRAM = ["SCRAM-SHA-256", "SCRAM-SHA-512"]


def libraries() -> str:
    """Kafka's jars, as a class path. The first call downloads them."""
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
    return f"{HOME}/lib/*"


def java(main_class: str, *options: str) -> list[str]:
    """The command for one of Kafka's programs, or for one that `compiled` has named."""
    return ["java", "-Xmx512m", *options, "-cp", f"{libraries()}:{CLASSES}", main_class]


@cache
def compiled(source: Path) -> str:
    """Gives the class of a program of ours."""
    output_of("javac", "-Xlint:all", "-Werror", "-proc:none", "-cp", libraries(), "-d", CLASSES, source)
    return source.stem


def tool(main_class: str) -> list[str]:
    """For a program that runs briefly."""
    return java(main_class, "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error")


@dataclass
class Kafka:
    addresses: list[str]
    processes: list[subprocess.Popen[bytes]]
    # The first node's address on each secure listener.
    listeners: dict[str, str]
    # Where `jmx` reads each node's counters.
    counters: list[str]


def security(folder: Path) -> dict[str, str]:
    protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **SECURE}
    settings = {
        "listener.security.protocol.map": ",".join(f"{name}:{protocol}" for name, protocol in protocols.items()),
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAM]),
    }
    for store, name in [("keystore", "server"), ("truststore", "trust")]:
        settings[f"ssl.{store}.location"] = str(folder / f"{name}.p12")
        settings[f"ssl.{store}.password"] = certificates.PASSWORD
    for listener in ["sasl_plaintext", "sasl_ssl"]:
        plain = f'plain.PlainLoginModule required user_{LOGIN[0]}="{LOGIN[1]}";'
        for mechanism, module in [("PLAIN", plain), *((name, "scram.ScramLoginModule required;") for name in SCRAM)]:
            key = f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"
            settings[key] = f"org.apache.kafka.common.security.{module}"
    return settings


@contextmanager
def apache_kafka(
    folder: Path,
    nodes: int = 3,
    is_secure: bool = False,
    jvm_options: Sequence[str] = (),
    more_settings: Mapping[str, object] | None = None,
    before_start: Callable[[list[str]], None] | None = None,
    has_counters: bool = False,
    has_racks: bool = False,
) -> Iterator[Kafka]:
    """`before_start` gets the addresses once the storage is formatted. With racks, node 1 is in `rack-1`, and so on."""
    ids = range(1, nodes + 1)
    clients, controllers = ({node: f"127.0.0.1:{free_port()}" for node in ids} for _ in range(2))
    secure = {node: {name: f"127.0.0.1:{free_port()}" for name in SECURE if is_secure} for node in ids}
    counter_ports = {node: free_port() for node in ids if has_counters}
    kafka = Kafka(list(clients.values()), [], secure[1], [f"127.0.0.1:{port}" for port in counter_ports.values()])
    main_class = compiled(Path(__file__).with_name("KafkaWithCounters.java")) if has_counters else "kafka.Kafka"
    users = [f"--add-scram={name}=[name={LOGIN[0]},password={LOGIN[1]}]" for name in SCRAM if is_secure]
    if is_secure:
        certificates.make(folder)
    with ExitStack() as stack:
        for node in ids:
            more = "".join(f",{name}://{address}" for name, address in secure[node].items())
            settings = {
                "node.id": node,
                "process.roles": "broker,controller",
                "listeners": f"PLAINTEXT://{clients[node]},CONTROLLER://{controllers[node]}{more}",
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": ",".join(f"{voter}@{controllers[voter]}" for voter in ids),
                "log.dirs": folder / f"data-{node}",
                "offsets.topic.replication.factor": min(nodes, 3),
                "offsets.topic.num.partitions": 6,
                "group.initial.rebalance.delay.ms": 0,
                "log.cleaner.dedupe.buffer.size": 16 << 20,
                **({"broker.rack": f"rack-{node}"} if has_racks else {}),
                **(security(folder) if is_secure else {}),
                **(more_settings or {}),
            }
            file = folder / f"{node}.properties"
            file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
            output_of(*tool("kafka.tools.StorageTool"), "format", "-t", CLUSTER_ID, "-c", file, *users)
        if before_start:
            before_start(kafka.addresses)
        for node in ids:
            log = stack.enter_context((folder / f"{node}.log").open("w"))
            counters = [f"-Dcounters.port={counter_ports[node]}"] if has_counters else []
            command = [*java(main_class, *jvm_options, *counters), str(folder / f"{node}.properties")]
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
