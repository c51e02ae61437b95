"""What both drivers read from Apache Kafka: among transactions, under a quota, by rack and after compaction."""

import pytest

from scripts.clients import log_segments
from scripts.clients.shared_kafka import DRIVERS, attempt, succeed, write
from scripts.harness.apache_kafka import tool
from scripts.harness.bench import DEADLINE_S, eventually, output_of

pytestmark = pytest.mark.parametrize("driver", DRIVERS)

COMMITTED, ABORTED = 300, 200


def transactional(apache, name):
    producer = apache.producer({"transactional.id": name, "transaction.timeout.ms": 600_000})
    producer.init_transactions(DEADLINE_S)
    return producer


@pytest.fixture(scope="module")
def ledger(apache):
    """Each partition holds two committed transactions and two aborted ones by turns."""
    apache.create_topic("ledger", [[1], [2]])
    producer = transactional(apache, "ledger")
    for count, end in [(COMMITTED, producer.commit_transaction), (ABORTED, producer.abort_transaction)] * 2:
        producer.begin_transaction()
        write(producer, "ledger", 2, count // 2)
        end(DEADLINE_S)
    return "ledger"


@pytest.mark.parametrize(("level", "count"), [("read_committed", COMMITTED), ("read_uncommitted", COMMITTED + ABORTED)])
def test_the_isolation_level_decides_what_is_read(apache, ledger, driver, level, count):
    result = succeed(
        f"-b {apache.servers} -t {ledger} --driver {driver} -m consume -d 3 -X isolation.level={level}"
    ).result
    assert result["total_messages"] == count
    assert result["workload"]["consumer_settings"]["isolation.level"] == level


def test_anothers_open_transaction_is_no_loss(apache, driver):
    topic = f"open-{driver}"
    apache.create_topic(topic, [[1], [2]])
    producer = transactional(apache, topic)
    producer.begin_transaction()
    write(producer, topic, 2, 10)
    result = succeed(f"-b {apache.servers} -t {topic} --driver {driver} --validate -n 200").result
    producer.abort_transaction(DEADLINE_S)
    assert result["integrity"].pop("acknowledged") == 200
    assert not any(result["integrity"].values())


def test_a_quota_on_reading_earns_a_warning(apache, driver):
    name = f"limited-{driver}"
    quota = f"--alter --entity-type clients --entity-name {name} --add-config consumer_byte_rate=20000"
    output_of(*tool("org.apache.kafka.tools.ConfigCommand"), "--bootstrap-server", apache.servers, *quota.split())
    apache.create_topic(name, [[1]])
    # Kafka lets ten seconds' worth pass at once, and this is ten times that.
    apache.write(name, 1, 2000, size=1000)
    settings = f"-X client.id={name} -X max.partition.fetch.bytes=32768"
    run = succeed(f"-b {apache.servers} -t {name} --driver {driver} -m consume -d 4 {settings}")
    assert run.result["total_messages"] < 2000
    assert "throttled" in run.warnings and run.result["breakdown"]["brokers"][0]["throttled_ms"] > 0
    assert sum(interval["throttled_ms"] or 0 for interval in run.result["intervals"]) > 0


@pytest.fixture(scope="module")
def mirrored(apache):
    apache.create_topic("mirrored", [[1, 2]], {"min.insync.replicas": "2"})
    apache.write("mirrored", 1, 100)
    return "mirrored"


@pytest.mark.parametrize("node", [1, 2], ids=["leader", "follower"])
def test_a_reader_uses_the_replica_in_its_rack(apache, mirrored, driver, node):
    load = f"-t {mirrored} --driver {driver} -m consume -n 100 -X client.rack=rack-{node}"
    result = succeed(f"-b {apache.servers} {load}").result
    assert result["total_messages"] == 100
    assert {second["broker"] for second in result["slowest"]} == {node}


def test_what_compaction_removes_is_no_loss(apache, driver):
    topic = f"compacted-{driver}"
    settings = {"cleanup.policy": "compact", "segment.ms": "300", "min.cleanable.dirty.ratio": "0.01"}
    apache.create_topic(topic, [[1]], {**settings, "file.delete.delay.ms": "0"})
    load = "-m round-trip --validate --key-pattern fixed --rate-limit 500 --backlog 2000KiB -d 1"
    run = attempt(f"-b {apache.servers} -t {topic} --driver {driver} {load}")
    found = run.result["integrity"]
    assert run.exit_code == 0, run.stderr
    assert [found[finding] for finding in ["lost", "corrupt", "duplicated", "reordered"]] == [0] * 4
    assert run.result["total_messages"] + found["unverified"] == found["acknowledged"] > 0

    def is_compacted():
        return sum(batch.records for batch in log_segments.batches(apache.folder, topic)) < found["acknowledged"]

    eventually("the log to be compacted", is_compacted)
