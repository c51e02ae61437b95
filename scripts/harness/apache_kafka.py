"""Apache Kafka from Maven Central, in KRaft mode on loopback. Run by itself, it serves until Ctrl-C."""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from scripts.harness import certificates, properties
from scripts.harness.bench import ROOT, eventually, free_port, output_of

VERSION = os.environ.get("KAFKA_VERSION", "4.4.0")
HOME = ROOT / f"target/kafka-{VERSION}"
CLASSES = ROOT / "target/java"
CLUSTER_ID = "Y2hyb25pay1iZW5jaC1rYQ"
STARTED = "Kafka Server started"
LOGIN = ("bench", "login-hunter2")
# Each further listener of a secure cluster, with its protocol.
SECURE = {"SSL": "SSL", "MUTUAL": "SSL", "SASL_PLAINTEXT": "SASL_PLAINTEXT", "SASL_SSL": "SASL_SSL"}
SCRAM = ["SCRAM-SHA-256", "SCRAM-SHA-512"]
# For nodes that live too briefly for the optimising compiler to pay.
BRIEF_JVM_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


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


def tool(main_class: str, *options: str) -> list[str]:
    """For a program that runs briefly."""
    return java(main_class, "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", *options)


@dataclass
class Kafka:
    addresses: list[str]
    processes: list[subprocess.Popen[bytes]]
    # The nodes' addresses on each secure listener, as bootstrap servers.
    listeners: dict[str, str]
    # Where `jmx` reads each node's counters.
    counters: list[str]


def security(folder: Path, listeners: Mapping[str, str]) -> dict[str, str]:
    protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **listeners}
    settings = {
        "listener.security.protocol.map": ",".join(f"{name}:{protocol}" for name, protocol in protocols.items()),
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


def has_started(process: subprocess.Popen[bytes], log: Path) -> bool:
    if process.poll() is not None:
        raise RuntimeError(f"Kafka ended with {process.returncode}:\n{log.read_text()[-4000:]}")
    return STARTED in log.read_text()


@contextmanager
def apache_kafka(
    folder: Path,
    nodes: int = 3,
    secure_listeners: Mapping[str, str] | None = None,
    jvm_options: Sequence[str] = (),
    more_settings: Mapping[str, object] | None = None,
    before_start: Callable[[list[str]], None] | None = None,
    has_counters: bool = False,
    has_racks: bool = False,
    has_dynamic_quorum: bool = False,
) -> Iterator[Kafka]:
    """`before_start` gets the addresses once the storage is formatted. With racks, node 1 is in `rack-1`, and so on."""
    ids = range(1, nodes + 1)
    clients, controllers = ({node: f"127.0.0.1:{free_port()}" for node in ids} for _ in range(2))
    secure = {node: {name: f"127.0.0.1:{free_port()}" for name in secure_listeners or {}} for node in ids}
    counter_ports = {node: free_port() for node in ids if has_counters}
    bootstrap = {name: ",".join(secure[node][name] for node in ids) for name in secure[1]}
    kafka = Kafka(list(clients.values()), [], bootstrap, [f"127.0.0.1:{port}" for port in counter_ports.values()])
    main_class = compiled(Path(__file__).with_name("KafkaWithCounters.java")) if has_counters else "kafka.Kafka"
    users = [f"--add-scram={name}=[name={LOGIN[0]},password={LOGIN[1]}]" for name in SCRAM if secure_listeners]
    quorum = {"controller.quorum.voters": ",".join(f"{voter}@{controllers[voter]}" for voter in ids)}
    founders = []
    if has_dynamic_quorum:
        quorum = {"controller.quorum.bootstrap.servers": ",".join(controllers.values())}
        # Each directory id is 16 bytes in base64.
        founders = ["--initial-controllers", ",".join(f"{voter}@{controllers[voter]}:{voter:021}A" for voter in ids)]
    if secure_listeners:
        certificates.make(folder)
    with ExitStack() as stack:
        for node in ids:
            more = "".join(f",{name}://{address}" for name, address in secure[node].items())
            settings = {
                "node.id": node,
                "process.roles": "broker,controller",
                "listeners": f"PLAINTEXT://{clients[node]},CONTROLLER://{controllers[node]}{more}",
                "controller.listener.names": "CONTROLLER",
                **quorum,
                "log.dirs": folder / f"data-{node}",
                "offsets.topic.replication.factor": min(nodes, 3),
                "offsets.topic.num.partitions": 6,
                "group.initial.rebalance.delay.ms": 0,
                "log.cleaner.dedupe.buffer.size": 16 << 20,
                **({"broker.rack": f"rack-{node}"} if has_racks else {}),
                **(security(folder, secure_listeners) if secure_listeners else {}),
                **(more_settings or {}),
            }
            file = properties.write(folder / f"{node}.properties", settings)
            output_of(*tool("kafka.tools.StorageTool"), "format", "-t", CLUSTER_ID, "-c", file, *users, *founders)
        if before_start:
            before_start(kafka.addresses)
        for node in ids:
            log = stack.enter_context((folder / f"{node}.log").open("w"))
            counters = [f"-Dcounters.port={counter_ports[node]}"] if has_counters else []
            command = [*java(main_class, *jvm_options, *counters), str(folder / f"{node}.properties")]
            kafka.processes.append(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)))
            stack.callback(kafka.processes[-1].kill)
        for node, process in zip(ids, kafka.processes, strict=True):
            eventually("Kafka", partial(has_started, process, folder / f"{node}.log"))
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
