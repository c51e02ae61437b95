"""Apache Kafka with Prometheus's JMX exporter in each node, under the rules that the product ships."""

import subprocess
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from scripts.harness.apache_kafka import BRIEF_JVM_OPTIONS, Kafka, apache_kafka
from scripts.harness.bench import DEADLINE_S, ROOT

VERSION = "1.0.1"
AGENT = ROOT / f"target/jmx-exporter/jmx_prometheus_javaagent-{VERSION}.jar"
RULES = ROOT / "dashboards/jmx-exporter.yml"


def agent_option() -> str:
    """The first call downloads the agent."""
    if not AGENT.exists():
        AGENT.parent.mkdir(parents=True, exist_ok=True)
        artifact = f"-Dartifact=io.prometheus.jmx:jmx_prometheus_javaagent:{VERSION}"
        fetch = ["mvn", "-q", "-B", "dependency:copy", artifact, "-DoutputDirectory=."]
        subprocess.run(fetch, cwd=AGENT.parent, check=True, timeout=900)
    return f"-javaagent:{AGENT}=127.0.0.1:{{metrics_port}}:{RULES}"


@dataclass
class ExportedKafka:
    kafka: Kafka
    folder: Path
    exporters: list[str]
    stack: ExitStack
    # What the launcher started each node with.
    commands: list[list[str]]

    def log(self, node: int) -> str:
        return (self.folder / f"node-{node}/node.log").read_text()

    def checkpoints(self, node: int) -> set[str]:
        return {file.stem for file in self.folder.glob(f"node-{node}/data/__cluster_metadata-0/*.checkpoint")}

    def gauge(self, node: int, name: str) -> float:
        with urllib.request.urlopen(f"http://{self.exporters[node - 1]}/metrics", timeout=DEADLINE_S) as answer:
            return next(float(line.split()[-1]) for line in answer if line.decode().startswith(name))

    def kill(self, node: int) -> None:
        self.kafka.processes[node - 1].kill()

    def start(self, node: int) -> None:
        with (self.folder / f"node-{node}/node.log").open("a") as log:
            process = subprocess.Popen(self.commands[node - 1], stdout=log, stderr=log)
        self.kafka.processes[node - 1].pid = self.stack.enter_context(process).pid
        self.stack.callback(process.kill)


@contextmanager
def exported_kafka(folder: Path, settings: Mapping[str, object]) -> Iterator[ExportedKafka]:
    options = [*BRIEF_JVM_OPTIONS, agent_option()]
    with apache_kafka(folder, jvm_options=options, more_settings=settings) as kafka, ExitStack() as stack:
        commands = [Path(f"/proc/{node.pid}/cmdline").read_text().split("\0")[:-1] for node in kafka.processes]
        yield ExportedKafka(kafka, folder, kafka.counters, stack, commands)
