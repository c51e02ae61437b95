"""What the breakdown and the diagnosis cost the native driver, and each node of Apache Kafka."""

import argparse
import json
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts.harness.apache_kafka import apache_kafka
from scripts.harness.bench import BINARY, cluster, measure, output_of
from scripts.racing.markdown_tables import spread, table
from scripts.racing.processes import compiler_cpu_s, cpu_s

CONSUMED = 8_000_000
# Consuming comes first, while the broker still has all of that topic.
LOADS = {
    "Consume": f"-t filled -m consume -w 0 -n {CONSUMED}",
    "Produce, the defaults": "-p 3",
    "Produce, batches of 1 MB": "-p 6 -c 20000 --batch-size 1MB",
    "Produce at 500,000 a second": "-p 6 --rate-limit 500k --linger-ms 2",
    "Round trip, batches of 1 MB": "-p 6 -c 20000 --batch-size 1MB -m round-trip",
    "Produce, 200 partitions": "-p 200 -c 20000",
    "Round trip, 200 partitions": "-p 200 -c 20000 -m round-trip",
}
KAFKA_WARM_UP_S, KAFKA_WINDOW_S = 45, 10


def per_cpu_second(binary: str, core: int, flags: str) -> float:
    command = ["taskset", "--cpu-list", str(core), binary, *flags.split()]
    result = json.loads(output_of(*command, "--driver", "native", "-s", "100", "--json-output", "-"))
    return float(result["total_messages"] / result["resources"]["generator"]["cpu_s"])


def generator(folder: Path, earlier: str, pairs: int) -> str:
    """The two builds run at once on one core, so that the machine's changing speed is the same for both."""
    core, *others = sorted(os.sched_getaffinity(0))
    with cluster(folder, "--nodes", "1", "--broker-config", f"log.dir.max.bytes={2 << 30}") as ready:
        output_of("taskset", "--all-tasks", "--pid", "--cpu-list", str(others[0]), str(ready["nodes"][0]["pid"]))
        target, rows = f"-b {ready['bootstrap_servers']}", []
        measure(f"{target} -t filled --create-topic --driver native -s 100 -c 20000 -w 0 -n {CONSUMED}")
        for number, (name, load) in enumerate(LOADS.items()):
            own_topic = "" if "consume" in load else f"--create-topic -t t{number}-{{}} -w 200ms -d 1500ms"
            samples = []
            for pair in range(pairs):
                with ThreadPoolExecutor() as pool:
                    runs = {
                        binary: pool.submit(per_cpu_second, binary, core, f"{target} {own_topic.format(side)} {load}")
                        for side, binary in enumerate([BINARY, earlier][:: 1 if pair % 2 else -1])
                    }
                samples.append({"ratio": runs[BINARY].result() / runs[earlier].result()})
            rows.append([name, spread(samples, "ratio", 3)])
    return table(["Messages of 100 B per CPU-second", "This build to the earlier one"], rows)


def kafka(folder: Path, pairs: int) -> str:
    """The load is slight, so that its own noise does not hide the difference. The JIT compilers' time is left out."""
    with apache_kafka(folder, jvm_options=["-XX:-UseDynamicNumberOfCompilerThreads"]) as nodes:
        load = f"-b {nodes.addresses[0]} -t t --create-topic -p 6 -r 3 --driver native --acks all"
        measure(f"{load} -s 100 -c 16 -w 0 -d {KAFKA_WARM_UP_S}")

        def all_used_s() -> list[float]:
            return [cpu_s(node.pid) - compiler_cpu_s([node.pid]) for node in nodes.processes]

        def percent_of_a_core(flag: str) -> list[float]:
            before, began = all_used_s(), time.monotonic()
            measure(f"{load} --rate-limit 5 -w 0 -d {KAFKA_WINDOW_S} {flag}")
            used_s = [end_s - start_s for start_s, end_s in zip(before, all_used_s(), strict=True)]
            return [100 * seconds / (time.monotonic() - began) for seconds in used_s]

        found = [(percent_of_a_core(""), percent_of_a_core("--no-ping")) for _ in range(pairs)]
    rows = []
    for node in range(len(nodes.processes)):
        extra = spread([{"extra": on[node] - off[node]} for on, off in found], "extra", 1)
        rows.append([f"Node {node + 1}", f"{statistics.median(off[node] for _, off in found):.1f}", extra])
    return table(["Percent of a core", "With --no-ping", "More without it"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--earlier", help="a build without the diagnosis, to measure the generator against")
    parser.add_argument("--pairs", type=int, default=10)
    parser.add_argument("--kafka-pairs", type=int, default=7, help="0 leaves Apache Kafka out")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        if given.earlier:
            print(generator(Path(ours), given.earlier, given.pairs), end="\n\n", flush=True)
        if given.kafka_pairs:
            print(kafka(Path(theirs), given.kafka_pairs))


if __name__ == "__main__":
    main()
