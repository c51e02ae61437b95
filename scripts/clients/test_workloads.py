"""The benchmark's transactions and groups on Apache Kafka."""

import json

import pytest

from scripts.clients.shared_kafka import DRIVERS, succeed
from scripts.harness.apache_kafka import tool
from scripts.harness.bench import BINARY, output_of

STEPS = """
workload = { mode = "round-trip", partitions = 4, replication-factor = 2, consumers = 1, rate-limit = 200 }
step = [{ at = "1s", do = "add-consumer" }]
"""


@pytest.mark.parametrize("driver", DRIVERS)
def test_javas_reader_gets_exactly_what_was_committed(apache, driver):
    topic = f"committed-{driver}"
    apache.create_topic(topic, [[1, 2], [2, 1], [1, 2]])
    load = "--transaction-size 100 --abort-share 10% --validate -n 3000 -s 64 --headers 2 --key-pattern zipf"
    result = succeed(f"-b {apache.servers} -t {topic} --driver {driver} {load}").result
    assert result["integrity"].pop("acknowledged") == result["total_messages"] == 2700
    assert not any(result["integrity"].values())
    counts = {"committed": 27, "aborted": 3, "unknown_outcome": 0, "aborted_messages": 300}
    assert result["transactions"] == counts | {"aborted_read": 0, "torn": 0}
    flags = f"--topic {topic} --from-beginning --isolation-level read_committed --timeout-ms 8000"
    flags += " --formatter-property print.headers=true --formatter-property print.value=false"
    reader = tool("org.apache.kafka.tools.consumer.ConsoleConsumer")
    assert output_of(*reader, "--bootstrap-server", apache.servers, *flags.split()).count("header-1:") == 2700


@pytest.mark.parametrize(
    ("flags", "paused"),
    [("--assignor range", 4), ("--assignor cooperative-sticky", 2), ("--group-protocol consumer", 2)],
)
def test_a_consumer_that_joins_moves_half_of_the_partitions(apache, flags, paused, tmp_path):
    (tmp_path / "s.toml").write_text(STEPS)
    before, target = apache.groups(), f"-b {apache.servers} -t joined-{flags.split()[1]} -w 0"
    command = [BINARY, "scenario", tmp_path / "s.toml", *target.split(), *flags.split(), "--json-output", "-"]
    result = json.loads(output_of(*command))
    assert [(one["partitions_moved"], one["partitions_paused"]) for one in result["rebalances"]] == [(2, paused)]
    assert result["failed_messages"] == 0 and apache.groups() == before


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_share_group_has_more_consumers_than_partitions(apache, driver):
    topic = f"shared-{driver}"
    apache.create_topic(topic, [[1, 2]])
    load = f"-b {apache.servers} -t {topic} --driver {driver} --group-protocol share"
    result = succeed(f"{load} -m round-trip --consumers 3 --validate --acks all --rate-limit 500 -n 1000").result
    assert result["integrity"].pop("acknowledged") == result["latency"]["end_to_end"]["count"] == 1000
    assert not any(result["integrity"].values())
    assert result["redelivered_messages"] is not None and result["rebalances"] is None
    again = succeed(f"{load} -m consume -c 2 -n 1000").result
    assert (again["total_messages"], again["workload"]["concurrency"]) == (1000, 2)
