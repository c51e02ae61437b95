"""Transactions and the consumer protocol of KIP-848 on our broker, with unmodified clients and Kafka's tools."""

import os
import random
import signal
import subprocess
from collections import Counter
from contextlib import contextmanager

import confluent_kafka
import confluent_kafka.admin
import pytest

from scripts.clients.shared_kafka import write
from scripts.clients.test_clients import HERE, consuming, produce, program, records_in
from scripts.harness.apache_kafka import CLASSES, VERSION, libraries, tool
from scripts.harness.bench import DEADLINE_S, cluster, eventually, output_of

NAMES = ["java", "franz-go", "confluent-kafka"]
SHORT_SESSION = "--broker-config=group.consumer.session.timeout.ms=6000"


@pytest.fixture
def ours(tmp_path):
    with cluster(tmp_path / "cluster", SHORT_SESSION) as ready:
        yield ready


def create(servers, *topics):
    for topic in topics:
        output_of(*program("franz-go"), "create", servers, topic)


def read(servers, topic, form, level="read_committed"):
    return output_of("kcat", "-b", servers, "-Ceqt", topic, "-X", f"isolation.level={level}", "-f", form).split()


def run_tool(name, servers, arguments):
    return output_of(*tool(f"org.apache.kafka.tools.{name}"), "--bootstrap-server", servers, *arguments.split())


@contextmanager
def killed_afterwards(command, file, **environment):
    """Gives a function that returns its output so far, and fails if it has ended."""

    def output():
        assert process.poll() is None, file.read_text()
        return file.read_text().split()

    with (
        file.open("w") as out,
        subprocess.Popen(command, stdout=out, stderr=out, env=os.environ | environment) as process,
    ):
        try:
            yield output
        finally:
            process.kill()


def coordinator_pid(ready, transactional_id):
    listing = run_tool("TransactionsCommand", ready["bootstrap_servers"], "list")
    [node] = [int(row[1]) for row in map(str.split, listing.splitlines()) if row[:1] == [transactional_id]]
    return next(one["pid"] for one in ready["nodes"] if one["id"] == node)


def group_apart_from(ready, transactional_id):
    """One with another coordinator. librdkafka 2.16 can hang in `send_offsets_to_transaction` if its group's dies."""
    settings = {"bootstrap.servers": ready["bootstrap_servers"]}
    confluent_kafka.Producer(settings | {"transactional.id": transactional_id}).init_transactions(DEADLINE_S)
    taken, pids = coordinator_pid(ready, transactional_id), {node["id"]: node["pid"] for node in ready["nodes"]}
    admin = confluent_kafka.admin.AdminClient(settings)
    groups = admin.describe_consumer_groups([f"group-{number}" for number in range(10)])
    return next(name for name, group in groups.items() if pids[group.result(DEADLINE_S).coordinator.id] != taken)


# Kafka Streams, below, has Java's client in a classic group.
@pytest.mark.parametrize(
    "name,protocol", [("java", "consumer"), ("franz-go", "classic"), ("confluent-kafka", "classic")]
)
def test_a_transform_is_exactly_once_through_its_own_death_and_its_coordinators(ours, name, protocol, tmp_path):
    servers, numbers = ours["bootstrap_servers"], [f"{number:04}" for number in range(1200)]
    lines = [f"{number.encode().hex()}:{number.encode().hex()}:00" for number in numbers]
    group = group_apart_from(ours, "copier") if name == "confluent-kafka" else "copier"
    command = [*program(name), "transform", servers, "in", group]
    environment = {"GROUP_PROTOCOL": protocol, "TRANSACTIONAL_ID": "copier"}
    create(servers, "in", "in-out")
    produce("franz-go", servers, "in", lines[:1000])
    with killed_afterwards(command, tmp_path / "first", STALL_AT="4", **environment) as output:
        eventually("an open transaction", lambda: "open" in output())
    victim = coordinator_pid(ours, "copier")
    with killed_afterwards(command, tmp_path / "second", **environment) as output:
        eventually("further commits", lambda: output().count("committed") >= 3)
        os.kill(victim, signal.SIGKILL)
        produce("franz-go", servers, "in", lines[1000:])
        eventually("every record", lambda: output() and set(read(servers, "in-out", "%s ")) == set(numbers))
    assert sorted(read(servers, "in-out", "%s ")) == numbers
    assert len(read(servers, "in-out", "%s ", "read_uncommitted")) > len(numbers)


@pytest.mark.parametrize("name", NAMES)
def test_a_client_rebalances_under_the_consumer_protocol(ours, name, tmp_path, monkeypatch):
    def groups(arguments):
        return run_tool("consumer.group.ConsumerGroupCommand", servers, arguments)

    def shares():
        rows = [row for row in map(str.split, groups("--describe --group g --members").splitlines()) if "g" in row[:1]]
        return [row[-1] for row in rows]

    monkeypatch.setenv("GROUP_PROTOCOL", "consumer")
    servers = ours["bootstrap_servers"]
    first, second, third = ([f"{n:04x}:{n:04x}:{batch}" for n in range(40)] for batch in ["01", "02", "03"])
    command = [*program(name), "consume", servers, "t", "g"]
    create(servers, "t")
    produce("franz-go", servers, "t", first)
    with consuming(command, tmp_path / "a") as a:
        eventually("the first records", lambda: len(records_in(a())) >= 40)
        with consuming(command, tmp_path / "b") as b:
            eventually("the rebalance", lambda: "assigned" in b() and shares() == ["2", "2"])
            assert ["g", "Consumer"] in map(str.split, groups("--list --type").splitlines())
            produce("franz-go", servers, "t", second)
            eventually("the next records", lambda: len(records_in(a() + b())) >= 80)
        produce("franz-go", servers, "t", third)
        eventually("the last records", lambda: len(records_in(a() + b())) >= 120)
    assert Counter(records_in(a() + b())) == Counter(first + second + third) and records_in(b())
    assert (
        sum(int(row[3]) for row in map(str.split, groups("--describe --group g").splitlines()) if "g" in row[:1]) == 120
    )
    assert "successful" in groups("--delete --group g")


def test_kafka_streams_counts_words_exactly_once_through_a_kill(ours, tmp_path):
    servers, rng, jars = ours["bootstrap_servers"], random.Random(15), CLASSES / "streams"
    artifact = f"-Dartifact=org.apache.kafka:kafka-streams:{VERSION}"
    output_of("mvn", "--batch-mode", "--quiet", "dependency:copy", artifact, f"-DoutputDirectory={jars}")
    path = f"{libraries()}:{jars}/kafka-streams-{VERSION}.jar"
    create(servers, "text", "counts")
    expected = Counter()

    def counts():
        return {word: int(count) for word, count in (pair.split("=") for pair in read(servers, "counts", "%k=%s "))}

    for life in ["first", "second"]:
        lines = [" ".join(rng.choices(["a", "rose", "is", "not", "one", "lily"], k=5)) for _ in range(500)]
        expected.update(" ".join(lines).split())
        output_of("kcat", "-b", servers, "-Pt", "text", "-X", "enable.idempotence=true", stdin="\n".join(lines))
        command = ["java", "-XX:TieredStopAtLevel=1", "-cp", path, HERE / "WordCount.java", servers, tmp_path / life]
        with killed_afterwards(command, tmp_path / f"{life}.log") as output:
            eventually("the counts", lambda: output() and sum(counts().values()) >= expected.total())
    assert counts() == expected


def test_kafkas_tool_describes_and_ends_transactions(ours):
    def transactions(arguments):
        return [line.split() for line in run_tool("TransactionsCommand", servers, arguments).splitlines()[1:]]

    def open_one(name):
        producer = confluent_kafka.Producer({"bootstrap.servers": servers, "transactional.id": name})
        producer.init_transactions(DEADLINE_S)
        producer.begin_transaction()
        write(producer, "t", 1, 5)
        return producer

    servers, partition = ours["bootstrap_servers"], "--topic t --partition 0"
    create(servers, "t")
    producers = [open_one("aborted"), open_one("ended")]
    output_of("kcat", "-b", servers, "-Pt", "t", "-p", "0", stdin="plain")
    assert sorted((row[0], row[3]) for row in transactions("list")) == [("aborted", "Ongoing"), ("ended", "Ongoing")]
    [described] = transactions("describe --transactional-id ended")
    assert (described[1], described[4], described[-1]) == ("ended", "Ongoing", "t-0")
    assert sorted(row[-1] for row in transactions(f"describe-producers {partition}")) == ["0", "5"]
    assert transactions(f"find-hanging {partition} --max-transaction-timeout 0") == []
    transactions(f"abort {partition} --start-offset 0")
    assert read(servers, "t", "%o ") == []
    transactions("forceTerminateTransaction --transactionalId ended")
    assert eventually("the plain record", lambda: read(servers, "t", "%s ")) == ["plain"]
    with pytest.raises(confluent_kafka.KafkaException, match="fenced"):
        producers[1].commit_transaction(DEADLINE_S)
