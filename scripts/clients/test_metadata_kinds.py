"""`--metadata-kind`, the `churn` step and `--security` on Apache Kafka, held against what Kafka itself then says."""

import json

import pytest

from scripts.clients.test_denials import ANY_ACL, ask
from scripts.harness import jmx
from scripts.harness.apache_kafka import BRIEF_JVM_OPTIONS, launched, tool
from scripts.harness.bench import BINARY, measure, output_of

KINDS, COUNT = ["acl", "quota", "scram", "config"], 21


def entries(apache):
    apache.settle()
    calls = [
        ("DescribeACLs", 1, ANY_ACL),
        ("DescribeClientQuotas", 0, {}),
        ("DescribeUserSCRAMCredentials", 0, {}),
        ("DescribeConfigs", 1, {"Resources": [{"ResourceType": "BROKER", "ResourceName": ""}]}),
    ]
    answers = ask(apache.nodes.addresses[0], calls)
    lists = [
        answers[0]["Resources"],
        answers[1]["Entries"],
        answers[2]["Results"],
        answers[3]["Resources"][0]["Configs"],
    ]
    return [sorted(map(json.dumps, found or [])) for found in lists]


def log_end(apache):
    return max(jmx.read(node, "kafka.server:type=raft-metrics", "high-watermark") for node in apache.nodes.counters)


@pytest.mark.parametrize("kind", KINDS)
def test_metadata_mode_writes_a_kind_and_leaves_none(apache, kind):
    before, start = entries(apache), log_end(apache)
    result = measure(f"-b {apache.servers} -m metadata --metadata-kind {kind} -c 4 -n {COUNT}")
    assert (result["total_messages"], result["failed_messages"]) == (COUNT, 0)
    assert log_end(apache) - start >= COUNT and entries(apache) == before


def test_a_churn_step_that_keeps_its_entries_leaves_none(apache, tmp_path):
    steps = (f'[[step]]\ndo = "churn"\nkind = "{kind}"\noperations = {COUNT}\nkeep = true\n' for kind in KINDS)
    (tmp_path / "s.toml").write_text("".join(steps))
    before, start = entries(apache), log_end(apache)
    flags = f"-b {apache.servers} --node-command /bin/false --create-topic -r 2 -w 0 -d 1 --rate-limit 10"
    result = json.loads(output_of(BINARY, "scenario", tmp_path / "s.toml", *flags.split(), "--json-output", "-"))
    assert [step["operations"] for step in result["scenario"]["steps"]] == [COUNT] * len(KINDS)
    assert log_end(apache) - start >= 2 * COUNT * len(KINDS) and entries(apache) == before


def test_a_secured_local_kafka_lets_in_only_its_client_file(tmp_path):
    flags = ["--nodes=2", "--base-port=0", "--security=sasl-tls", *(f"--kafka-jvm={o}" for o in BRIEF_JVM_OPTIONS)]
    with launched(tmp_path, flags, lambda: None) as ready:
        file, servers = ready["client_config"], ready["bootstrap_servers"]
        for driver in ["rdkafka", "native"]:
            result = measure(f"--client-config {file} -t t --driver {driver} -n 50 --validate")
            assert result["integrity"]["acknowledged"] == 50 and result["workload"]["replication_factor"] == 2
        command = tool("org.apache.kafka.tools.GetOffsetShell")
        ends = output_of(*command, "--bootstrap-server", servers, "--command-config", file, "--topic", "t")
        assert sum(int(line.split(":")[2]) for line in ends.splitlines()) == 100
        with pytest.raises(RuntimeError, match="the login was refused"):
            measure(f"--client-config {file} -X sasl.password=wrong -t t -n 1")
