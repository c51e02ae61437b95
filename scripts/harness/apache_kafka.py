"""Apache Kafka as `chronik-bench cluster --kafka` starts it, and its tools. Run by itself, it serves until Ctrl-C."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from scripts.harness import certificates
from scripts.harness.bench import BINARY, ROOT, eventually, free_ports, is_running, output_of

VERSION = os.environ.get("KAFKA_VERSION", "4.4.0")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "chronik-bench/kafka"
CLASSES = ROOT / "target/java"
# A first start fetches Kafka.
START_DEADLINE_S = 900
STARTED = "Kafka Server started"
LOGIN = ("bench", "login-hunter2")
# Each further listener of a secure cluster, with its protocol.
SECURE = {"SSL": "SSL", "MUTUAL": "SSL", "SASL_PLAINTEXT": "SASL_PLAINTEXT", "SASL_SSL": "SASL_SSL"}
SCRAM = ["SCRAM-SHA-256", "SCRAM-SHA-512"]
# For nodes that live too briefly for the optimising compiler to pay.
BRIEF_JVM_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
# Kafka's own defaults, where `cluster` has others; and a smaller buffer.
SETTINGS = {
    "num.partitions": 1,
    "default.replication.factor": 1,
    "message.max.bytes": 1_048_588,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
}


def libraries() -> str:
    """Kafka's jars, as a class path. The launcher fetches them for its first cluster."""
    if not (CACHE / VERSION).exists():
        with tempfile.TemporaryDirectory() as folder, apache_kafka(Path(folder), nodes=1):
            pass
    return f"{CACHE / VERSION}/*"


def java(main_class: str, *options: str) -> list[str]:
    """The command for one of Kafka's programs, or for one that `compiled` has named."""
    return ["java", "-Xmx512m", *options, "-cp", f"{libraries()}:{CLASSES}", main_class]


@cache
def compiled(source: Path) -> str:
    """Gives the class of a program of ours."""
    output_of("javac", "-Xlint:all", "-Werror", "-proc:none", "-cp", libraries(), "-d", CLASSES, source)
    return source.stem


def tool(main_class: str, *options: str) -> list[str]:
    """For a program that runs briefly."""
    return java(main_class, "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", *options)


@cache
def counters_agent() -> Path:
    name = compiled(Path(__file__).with_name("CountersAgent.java"))
    with ZipFile(CLASSES / "counters.jar", "w") as jar:
        jar.writestr("META-INF/MANIFEST.MF", f"Premain-Class: {name}\n")
        jar.write(CLASSES / f"{name}.class", f"{name}.class")
    return CLASSES / "counters.jar"


@dataclass
class Node:
    pid: int
    # It holds `node.log`, `node.properties` and `data`.
    folder: Path

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        eventually("the node to end", lambda: not is_running(self.pid))


@dataclass
class Kafka:
    addresses: list[str]
    processes: list[Node]
    # The nodes' addresses on each secure listener, as bootstrap servers.
    listeners: dict[str, str]
    # Where each node's agent serves, if a JVM option has `{metrics_port}`.
    counters: list[str]


def security(folder: Path, listeners: Mapping[str, str]) -> dict[str, str]:
    settings = {
        "listener.security.protocol.map": ",".join(f"{name}:{protocol}" for name, protocol in listeners.items()),
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAM]),
    }
    for store, name in [("keystore", "server"), ("truststore", "trust")]:
        settings[f"ssl.{store}.location"] = str(folder / f"{name}.p12")
        settings[f"ssl.{store}.password"] = certificates.PASSWORD
    for listener in (name.lower() for name, protocol in listeners.items() if protocol.startswith("SASL")):
        plain = f'plain.PlainLoginModule required user_{LOGIN[0]}="{LOGIN[1]}";'
        for mechanism, module in [("PLAIN", plain), *((name, "scram.ScramLoginModule required;") for name in SCRAM)]:
            key = f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"
            settings[key] = f"org.apache.kafka.common.security.{module}"
    return settings


def await_line(launcher: subprocess.Popen[bytes], log: Path, start: str) -> None:
    deadline = time.monotonic() + START_DEADLINE_S
    while f"\n{start}" not in f"\n{log.read_text()}":
        if launcher.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"Kafka did not start:\n{log.read_text()}")
        time.sleep(0.01)


def add_login(address: str) -> None:
    [jar] = (CACHE / VERSION).glob("kafka_2.*.jar")
    with ZipFile(jar) as broker:
        package = "kafka.admin" if "kafka/admin/ConfigCommand.class" in broker.namelist() else "org.apache.kafka.tools"
    # Kafka takes one change of a user in a request.
    for mechanism in SCRAM:
        change = ["--alter", "--user", LOGIN[0], "--add-config", f"{mechanism}=[password={LOGIN[1]}]"]
        output_of(*tool(f"{package}.ConfigCommand"), "--bootstrap-server", address, *change)


@contextmanager
def launched(folder: Path, flags: Sequence[str], when_formatted: Callable[[], None]) -> Iterator[Any]:
    """Gives the content of cluster.json. The nodes are killed at the end, with their launcher."""
    log, pids = folder / "launcher.log", []
    command = [BINARY, "cluster", "--kafka", VERSION, "--kafka-warmup", "0", "--data-dir", str(folder), *flags]
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as launcher:
        try:
            await_line(launcher, log, "Starting Apache Kafka")
            when_formatted()
            await_line(launcher, log, "Serving at")
            ready = json.loads((folder / "cluster.json").read_text())
            pids = [node["pid"] for node in ready["nodes"]]
            yield ready
        finally:
            launcher.kill()
            eventually("the nodes to end", lambda: not any(map(is_running, pids)))


@contextmanager
def apache_kafka(
    folder: Path,
    nodes: int = 3,
    secure_listeners: Mapping[str, str] | None = None,
    jvm_options: Sequence[str] = (),
    more_settings: Mapping[str, object] | None = None,
    more_certificates: Callable[[], None] | None = None,
    before_start: Callable[[list[str]], None] | None = None,
    has_counters: bool = False,
    has_racks: bool = False,
    has_dynamic_quorum: bool = False,
) -> Iterator[Kafka]:
    """`before_start` gets the addresses once the storage is formatted. With racks, node 1 is in `rack-1`, and so on."""
    settings = {
        **SETTINGS,
        "kraft.version": int(has_dynamic_quorum),
        **({"broker.rack": "rack-{id}"} if has_racks else {}),
        **(security(folder, secure_listeners) if secure_listeners else {}),
        **(more_settings or {}),
    }
    if secure_listeners:
        certificates.make(folder)
    if more_certificates:
        more_certificates()
    agent = [f"-javaagent:{counters_agent()}={{metrics_port}}"] if has_counters else []
    ports = free_ports(nodes)
    addresses = [f"127.0.0.1:{port}" for port in ports]
    flags = [f"--nodes={nodes}", f"--base-port={ports[0]}"]
    flags += [f"--kafka-jvm={option}" for option in ["-Xmx512m", *jvm_options, *agent]]
    flags += [f"--broker-config={name}={value}" for name, value in settings.items()]
    with launched(folder, flags, lambda: before_start(addresses) if before_start else None) as ready:
        if secure_listeners:
            add_login(addresses[0])
        processes = [Node(node["pid"], folder / f"node-{node['id']}") for node in ready["nodes"]]
        yield Kafka(addresses, processes, ready["listeners"], [n["metrics"] for n in ready["nodes"] if n["metrics"]])


if __name__ == "__main__":
    os.execv(BINARY, [BINARY, "cluster", "--kafka", VERSION, "--kafka-warmup", "0", "--base-port", "0", *sys.argv[1:]])
