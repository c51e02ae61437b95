"""Results against other people's readers, and other people's results against ours."""

import json
import subprocess

import pytest
from hdrh.histogram import HdrHistogram

from scripts.harness.bench import BINARY, DEADLINE_S, ROOT, cluster, eventually, measure, output_of

SAMPLES = ROOT.parent / "shared/samples"
PERCENTILES = {"p50_us": 50, "p90_us": 90, "p95_us": 95, "p99_us": 99, "p999_us": 99.9, "p9999_us": 99.99}


def test_the_end_offsets_that_kcat_reports_add_up_to_the_count(tmp_path):
    with cluster(tmp_path) as nodes:
        servers = nodes["bootstrap_servers"]
        total = measure(f"-b {servers} -t counted -c 128 -s 256 -d 3")["total_messages"]

        def stored():
            lines = output_of("kcat", "-b", servers, "-Q", *[f"-tcounted:{index}:-1" for index in range(3)])
            return sum(int(line.split()[-1]) for line in lines.splitlines())

        # With acks=1, the high watermark follows the last acknowledgement by a moment.
        eventually("the high watermark", lambda: stored() >= total)
        assert stored() == total


def test_pythons_hdrhistogram_reads_the_same_percentiles():
    result = measure("--nodes 1 -m round-trip -d 3")
    latencies = [latency for latency in result["latency"].values() if latency]
    intervals = [interval for interval in result["intervals"] if interval["hdr"]]
    assert len(latencies) == 3 and intervals
    for figures in latencies + intervals:
        histogram = HdrHistogram.decode(figures["hdr"])
        assert histogram.get_total_count() == figures.get("count", figures.get("messages"))
        assert histogram.get_max_value() == figures["max_us"]
        for name in PERCENTILES.keys() & figures.keys():
            assert histogram.get_value_at_percentile(PERCENTILES[name]) == figures[name], name


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="there is no folder of other tools' files beside the project")
@pytest.mark.parametrize(
    ("name", "rate", "latencies_us"),
    [
        ("chronik-bench-0.1/produce.json", 88_627, {"latency_p50_us": 790, "latency_p99_us": 8_727}),
        ("chronik-bench-0.1/produce.csv", 88_627, {"latency_p50_us": 790, "latency_p99_us": 8_727}),
        ("chronik-bench-0.1/produce-report.txt", 88_627, {"latency_p50_us": 790, "latency_p99_us": 8_727}),
        ("chronik-bench-0.1/round-trip.json", 4_067, {"latency_p50_us": 2_220_031}),
        (
            "openmessaging/results/kafka-default-sync-200k.json",
            200_076,
            {"latency_p99_us": 4_349, "end_to_end_p99_us": 5_434},
        ),
        (
            "openmessaging/results/kafka-sync-200k.json",
            200_065,
            {"latency_p99_us": 19_712, "end_to_end_p99_us": 20_000},
        ),
        (
            "openmessaging/results/kafka-default-sync-throughput.json",
            618_991,
            {"latency_p99_us": 1_521_927, "end_to_end_p99_us": 1_553_007},
        ),
    ],
)
def test_real_files_of_other_tools_give_their_values(name, rate, latencies_us):
    comparison = json.loads(output_of(BINARY, "compare", SAMPLES / name, SAMPLES / name, "--format", "json"))
    values = {metric["name"]: metric["base"] for metric in comparison["metrics"]}
    assert round(values["throughput_msg_per_sec"]) == rate
    assert {name: values[name] for name in latencies_us} == latencies_us


@pytest.mark.skipif(not SAMPLES.exists(), reason="needs OpenMessaging's own files")
def test_openmessagings_workloads_and_drivers_run(tmp_path):
    workloads, drivers = (sorted((SAMPLES / "openmessaging" / kind).iterdir()) for kind in ["workloads", "drivers"])
    with cluster(tmp_path, "--broker-config", f"log.dir.max.bytes={1 << 30}") as nodes:
        ran = 0
        for workload in workloads:
            files = ["--workload", workload, "--client-config", drivers[ran % len(drivers)]]
            if workload.name.startswith("1m-"):
                with pytest.raises(RuntimeError, match="100,000 partitions in a run"):
                    output_of(BINARY, "--dry-run", *files)
                continue
            planned = json.loads(output_of(BINARY, "--dry-run", *files))
            smaller = "--backlog 10MiB" if planned["backlog_bytes"] else ""
            flags = f"-b {nodes['bootstrap_servers']} -t t{ran} -w 0 -d 2 -c 2000 --json-output - {smaller}"
            command = [BINARY, *flags.split(), *files]
            done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=DEADLINE_S)
            assert done.stdout, done.stderr
            result = json.loads(done.stdout)
            search = result["capacity"]
            assert bool(search and search["steps"]) == ("producerRate: 0" in workload.read_text()), workload
            # Whether a search confirms a rate depends on the machine's noise.
            assert done.returncode == (1 if search and search["rate_msg_per_sec"] is None else 0), done.stderr
            ran += 1
            assert result["total_messages"] > 0 and result["failed_messages"] == 0, workload
            assert [result["workload"][key] for key in ["topics", "partitions"]] == [
                planned["topics"],
                planned["partitions"],
            ]
