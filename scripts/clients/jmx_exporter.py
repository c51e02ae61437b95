"""Apache Kafka with Prometheus's JMX exporter in each node, under the rules that the product ships."""

import subprocess
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from scripts.harness.apache_kafka import BRIEF_JVM_OPTIONS, Kafka, apache_kafka
from scripts.harness.bench import DEADLINE_S, ROOT, free_port

VERSION = "1.0.1"
AGENT = ROOT / f"target/jmx-exporter/jmx_prometheus_javaagent-{VERSION}.jar"
RULES = ROOT / "dashboards/jmx-exporter.yml"


def agent_option(port: int) -> str:
    """The first call downloads the agent."""
    if not AGENT.exists():
        AGENT.parent.mkdir(parents=True, exist_ok=True)
        artifact = f"-Dartifact=io.prometheus.jmx:jmx_prometheus_javaagent:{VERSION}"
        fetch = ["mvn", "-q", "-B", "dependency:copy", artifact, "-DoutputDirectory=."]
        subprocess.run(fetch, cwd=AGENT.parent, check=True, timeout=900)
    return f"-javaagent:{AGENT}=127.0.0.1:{port}:{RULES}"


class OptionsOfEachNode(list[str]):
    """`apache_kafka` goes through its JVM options once for each node, and here gets another port each time."""

    def __init__(self) -> None:
        self.exporters: list[str] = []

    def __iter__(self) -> Iterator[str]:
        port = free_port()
        self.exporters.append(f"127.0.0.1:{port}")
        return iter([*BRIEF_JVM_OPTIONS, agent_option(port)])


@dataclass
class ExportedKafka:
    kafka: Kafka
    folder: Path
    exporters: list[str]
    stack: ExitStack

    def log(self, node: int) -> str:
        return (self.folder / f"{node}.log").read_text()

    def checkpoints(self, node: int) -> set[str]:
        return {file.stem for file in self.folder.glob(f"data-{node}/__cluster_metadata-0/*.checkpoint")}

    def gauge(self, node: int, name: str) -> float:
        with urllib.request.urlopen(f"http://{self.exporters[node - 1]}/metrics", timeout=DEADLINE_S) as answer:
            return next(float(line.split()[-1]) for line in answer if line.decode().startswith(name))

    def kill(self, node: int) -> None:
        self.kafka.processes[node - 1].kill()
        self.kafka.processes[node - 1].wait()

    def start(self, node: int) -> None:
        with (self.folder / f"{node}.log").open("a") as log:
            process = subprocess.Popen(self.kafka.processes[node - 1].args, stdout=log, stderr=log)
        self.kafka.processes[node - 1] = self.stack.enter_context(process)
        self.stack.callback(process.kill)


@contextmanager
def exported_kafka(folder: Path, settings: Mapping[str, object]) -> Iterator[ExportedKafka]:
    options = OptionsOfEachNode()
    with apache_kafka(folder, jvm_options=options, more_settings=settings) as kafka, ExitStack() as stack:
        yield ExportedKafka(kafka, folder, options.exporters, stack)
