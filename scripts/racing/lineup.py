"""The machine, and the version of each contestant."""

from pathlib import Path

from scripts.harness import apache_kafka
from scripts.harness.bench import output_of
from scripts.racing import generator, peers
from scripts.racing.markdown_tables import table
from scripts.racing.sink import sink


def facts(folder: Path) -> dict[str, str]:
    with sink() as endpoint:
        result = generator.measure("rdkafka", endpoint.address, "lineup", "-n 1")
    host, tool = result["host"], result["tool"]
    franz = peers.build(peers.GO_MODULE, "go", "list", "-m", "-f", "{{.Version}}", "github.com/twmb/franz-go")
    jvm = output_of("java", "--version").splitlines()[0]
    librdkafka = peers.rdkafka_sys()["version"].partition("+")[2]
    openssl = " ".join(output_of("openssl", "version").split()[:2])
    return {
        "Machine": f"{host['cpu']}, {host['cores']} cores, {host['memory_bytes'] / 2**30:.0f} GiB, {host['kernel']}",
        "File system": output_of("df", "--output=fstype", folder).split()[-1],
        "chronik-bench": f"{tool['version']} ({tool['commit']}), {tool['profile']} build, {tool['client']}",
        peers.PERFORMANCE: f"librdkafka {librdkafka}, {openssl}, {output_of('cc', '--version').splitlines()[0]}, -O2",
        peers.FRANZ: f"{franz.strip()}, {output_of('go', 'env', 'GOVERSION').strip()}",
        **peers.rust_versions(),
        "Apache Kafka and `kafka-producer-perf-test`": f"{apache_kafka.VERSION}, {jvm}",
    }


def describe(lineup: dict[str, str], rounds: int, is_quick: bool) -> str:
    rows = table(["Part", "Version"], map(list, lineup.items()))
    method = f"Rounds: {rounds}. A figure is their median, with their range in brackets. A ratio is one of medians."
    caution = " With `--quick`, the figures mean nothing." if is_quick else ""
    return f"## Machine and contestants\n\n{rows}\n\n{method}{caution}"
