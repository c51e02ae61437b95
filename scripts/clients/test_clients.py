"""Unmodified clients against a cluster of three.

Each client is a program that takes JOB SERVERS TOPIC [GROUP]. `create` and `delete` do that to the topic. `produce`
reads lines of `key:value:header`, each field in hexadecimal or `null`. `consume` prints such lines, and `assigned` when
it gets partitions; at SIGTERM it commits and leaves. Where the environment has SCRAM_USER, SCRAM_PASSWORD and
AUTHORITY_FILE, it logs in over SASL_SSL.

The Java client, franz-go and confluent-kafka also follow GROUP_PROTOCOL in the environment, and have the job
`transform`. It copies the topic to TOPIC-out in transactions of at most 20 records, and prints `committed` after each.
Its transactional id is the group's name, or TRANSACTIONAL_ID for confluent-kafka. With STALL_AT=N, it leaves its Nth
transaction open, and prints `open`.
"""

import json
import random
import re
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import confluent_kafka
import kafka
import pytest

from scripts.harness.apache_kafka import tool
from scripts.harness.bench import BINARY, ROOT, cluster, eventually, measure, output_of

HERE = Path(__file__).parent
NAMES = ["java", "franz-go", "confluent-kafka", "kafka-python", "aiokafka"]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster")) as ready:
        yield ready["bootstrap_servers"]


def program(name):
    own = {"java": tool(str(HERE / "JavaClient.java")), "franz-go": [ROOT / "target/interop/franz"]}
    return own.get(name, [sys.executable, HERE / "python_client.py", name])


def lines(seed):
    """Random bytes under many keys, and a null and an empty key and value."""
    rng = random.Random(seed)
    tag = rng.randbytes(4).hex()
    plain = [f"{rng.randbytes(8).hex()}:{rng.randbytes(rng.randrange(300)).hex() * 3}:{tag}" for _ in range(60)]
    return [*plain, f"null:00ff:{tag}", f"0a:null:{tag}", f"::{tag}"]


def produce(name, servers, topic, records):
    output_of(*program(name), "produce", servers, topic, stdin="".join(f"{line}\n" for line in records))


@contextmanager
def consuming(command, file):
    """Gives a function that returns the lines so far."""
    with file.open("w") as out, subprocess.Popen(command, stdout=out, stderr=subprocess.STDOUT) as process:
        try:
            yield lambda: file.read_text().splitlines()
        finally:
            process.terminate()
            process.wait(60)


def records_in(output):
    return [line for line in output if line.count(":") == 2 and " " not in line]


def topics(servers):
    return {topic["topic"] for topic in json.loads(output_of("kcat", "-b", servers, "-LJ"))["topics"]}


@pytest.fixture(scope="module")
def written(servers):
    output_of(*program("franz-go"), "create", servers, "shared")
    for name in NAMES:
        produce(name, servers, "shared", lines(name))
    output_of("kcat", "-b", servers, "-Pt", "shared", "-z", "gzip", "-K", "=", "-H", "h=t", stdin="k=" + "v" * 500)
    return Counter([line for name in NAMES for line in lines(name)] + [f"6b:{'76' * 500}:74"])


@pytest.mark.parametrize("name", NAMES)
def test_a_client_reads_byte_for_byte_what_all_wrote(servers, written, name, tmp_path):
    with consuming([*program(name), "consume", servers, "shared", f"all-{name}"], tmp_path / "out") as output:
        eventually("every record", lambda: len(records_in(output())) >= written.total())
    assert Counter(records_in(output())) == written


def test_kcat_reads_byte_for_byte_what_all_wrote(servers, written):
    command = ["kcat", "-b", servers, "-Ceqt", "shared", "-f", "%K %S %k%s"]
    rest, found = subprocess.run(command, check=True, capture_output=True, timeout=60).stdout, Counter()
    while rest:
        *sizes, rest = rest.split(b" ", 2)
        fields = []
        for size in map(int, sizes):
            fields.append("null" if size < 0 else rest[:size].hex())
            rest = rest[max(size, 0) :]
        found[":".join(fields)] += 1
    assert found == Counter(line.rsplit(":", 1)[0] for line in written.elements())


def test_kcat_reads_past_many_segments_that_compaction_emptied(servers):
    settings = "--topic-config cleanup.policy=compact --topic-config min.cleanable.dirty.ratio=0"
    load = f"-b {servers} -t emptied -p 1 {settings} --topic-config segment.bytes=1024 -c 1 --key-pattern fixed"
    measure(f"{load} -n 30 --acks all")

    def offsets():
        return output_of("kcat", "-b", servers, "-Ceqt", "emptied", "-f", "%o ").split()

    assert eventually("compaction", lambda: len(left := offsets()) <= 2 and left)[-1] == "29"


@pytest.mark.parametrize("name", [*NAMES, "kcat"])
def test_a_client_administers_rebalances_and_resumes(servers, name, tmp_path):
    topic, writer = f"own-{name}", "franz-go" if name == "kcat" else name
    first, second, third = ([f"{n:04x}:{n:04x}:{batch}" for n in range(40)] for batch in ["01", "02", "03"])
    command = [*program(name), "consume", servers, topic, topic]
    if name == "kcat":
        settings = ["-X", "auto.offset.reset=earliest", "-X", "enable.partition.eof=false"]
        command = ["kcat", "-b", servers, "-u", *settings, "-f", "%p:%o:\n", "-G", topic, topic]

    def has_partitions(output):
        return lambda: any("assigned" in line for line in output())

    output_of(*program(writer), "create", servers, topic)
    produce(writer, servers, topic, first)
    with consuming(command, tmp_path / "a") as a:
        eventually("the first records", lambda: len(records_in(a())) >= 40)
        with consuming(command, tmp_path / "b") as b:
            eventually("the rebalance", has_partitions(b))
            produce(writer, servers, topic, second)
            eventually("the next records", lambda: len(set(records_in(a() + b()))) >= 80)
    assert len(set(records_in(a()))) > 40 and records_in(b())
    produce(writer, servers, topic, third)
    with consuming(command, tmp_path / "c") as c:
        eventually("the last records", lambda: len(set(records_in(a() + b() + c()))) >= 120)
    assert len(records_in(c())) == 40 and (name == "kcat" or sorted(records_in(c())) == third)
    assert topic in topics(servers)
    output_of(*program(writer), "delete", servers, topic)
    eventually("the topic to go", lambda: topic not in topics(servers))


@pytest.mark.parametrize("codec", [None, "gzip", "snappy", "lz4"])
@pytest.mark.parametrize("version", [(0, 10, 0), (0, 9)])
def test_an_old_producer_creates_its_topic_and_is_read(servers, version, codec):
    topic, values = f"old-{version[1]}-{codec}", [bytes([n]) * 200 for n in range(20)]
    producer = kafka.KafkaProducer(bootstrap_servers=servers, api_version=version, compression_type=codec, linger_ms=20)
    for outcome in [producer.send(topic, key=b"k", value=value) for value in values]:
        outcome.get(60)
    producer.close()
    consumer = kafka.KafkaConsumer(
        topic, bootstrap_servers=servers, auto_offset_reset="earliest", consumer_timeout_ms=60_000
    )
    assert [next(consumer).value for _ in values] == values
    consumer.close()


def test_a_static_member_comes_back_to_its_partitions_and_fences_its_twin(servers, written):
    def member():
        settings = {"bootstrap.servers": servers, "group.id": "static", "group.instance.id": "one"}
        consumer = confluent_kafka.Consumer(settings | {"heartbeat.interval.ms": 200})
        consumer.subscribe(["shared"])
        eventually("its partitions", lambda: consumer.poll(0.1) is None and len(consumer.assignment()) == 4)
        return consumer

    member().close()
    first, second = member(), member()
    assert (
        "fenced"
        in str(eventually("the twin's error", lambda: (m := first.poll(0.1)) is not None and m.error())).lower()
    )
    second.close()


def test_what_is_not_served_is_refused_promptly(servers):
    sasl = ["-Xsecurity.protocol=sasl_plaintext", "-Xsasl.mechanism=PLAIN", "-Xsasl.username=u", "-Xsasl.password=p"]
    for settings, message in [(sasl, "SASL"), (["-Xsecurity.protocol=ssl"], "SSL.(?i:handshake)")]:
        command = ["kcat", "-b", servers, "-L", "-m", "2", *settings]
        assert re.search(
            message, subprocess.run(command, check=False, capture_output=True, text=True, timeout=60).stderr
        )


def test_kafkas_quorum_tool_describes_and_changes_the_voters(tmp_path):
    with cluster(tmp_path) as ready:
        servers = ready["bootstrap_servers"]

        def run(*arguments):
            command = tool("org.apache.kafka.tools.MetadataQuorumCommand")
            return output_of(*command, "--bootstrap-server", servers, *arguments)

        status = dict(line.split(":", 1) for line in run("describe", "--status").splitlines())
        voters = json.loads(status["CurrentVoters"])
        assert sorted(voter["id"] for voter in voters) == [1, 2, 3] and int(status["LeaderId"]) in (1, 2, 3)
        assert run("describe", "--replication").count("Follower") == 2
        run("remove-controller", "-i", str(voters[0]["id"]), "-d", voters[0]["directoryId"])
        ours = json.loads(output_of(BINARY, "quorum", "describe", "-b", servers, "--format", "json"))
        assert [learner["id"] for learner in ours["learners"]] == [voters[0]["id"]]


def test_kafkas_own_tools_work_with_their_defaults(servers, tmp_path):
    def run(name, arguments):
        return output_of(*tool(f"org.apache.kafka.tools.{name}"), "--bootstrap-server", servers, *arguments.split())

    def groups(arguments):
        return run("consumer.group.ConsumerGroupCommand", arguments)

    run("TopicCommand", "--create --topic tools --partitions 2 --replication-factor 3")
    run("TopicCommand", "--alter --topic tools --partitions 3")
    run("ConfigCommand", "--alter --topic tools --add-config retention.ms=3600000")
    assert "retention.ms=3600000" in run("ConfigCommand", "--describe --topic tools")
    assert "PartitionCount: 3" in run("TopicCommand", "--describe --topic tools")
    assert "2000 records sent" in run(
        "ProducerPerformance", "--topic tools --num-records 2000 --record-size 100 --throughput -1"
    )
    assert ", 2000, " in run("ConsumerPerformance", "--topic tools --num-records 2000 --group perf")
    assert "perf" in groups("--list").split()
    rows = [line.split() for line in groups("--describe --group perf").splitlines() if line.startswith("perf")]
    assert sum(int(row[3]) for row in rows) == 2000
    groups("--reset-offsets --group perf --topic tools --to-earliest --execute")
    assert "Successful" in groups("--delete-offsets --group perf --topic tools:0")
    assert "successful" in groups("--delete --group perf")
    (tmp_path / "cut.json").write_text(json.dumps({"partitions": [{"topic": "tools", "partition": 0, "offset": -1}]}))
    assert "low_watermark" in run("DeleteRecordsCommand", f"--offset-json-file {tmp_path}/cut.json")
    assert "LeaderEpoch" in run("MetadataQuorumCommand", "describe --status")
    run("TopicCommand", "--delete --topic tools")
    assert "tools" not in run("TopicCommand", "--list").split()
