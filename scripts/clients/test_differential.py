"""The same edge cases go to this broker and to Apache Kafka, byte for byte, and the answers are compared."""

import json
import os
import signal
import socket
import struct
import time

import confluent_kafka
import pytest
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from scripts.harness.apache_kafka import apache_kafka
from scripts.harness.bench import BINARY, cluster, eventually, measure, output_of

# What a client tries again: a leader or a coordinator that is elsewhere, or not ready; or a transaction that is ending.
RETRIABLE = {5, 6, 14, 15, 16, 51, 78}


def text(value):
    return struct.pack(">h", len(value)) + value.encode()


def array(*items):
    return struct.pack(">i", len(items)) + b"".join(items)


def blob(value):
    return struct.pack(">i", len(value)) + value


def batch(value=b"v", key=None, producer=(-1, -1, -1), is_transactional=False):
    builder = DefaultRecordBatchBuilder(2, 0, is_transactional, *producer, 1 << 30)
    builder.append(0, int(time.time() * 1000), key, value, [])
    return bytes(builder.build())


class Target:
    """Topics are made with their leader on node 1. Each method gives an error code first."""

    def __init__(self, addresses, pids):
        self.addresses, self.pids = addresses, pids

    def call(self, api, version, body, node=0):
        host, port = self.addresses[node].split(":")
        with socket.create_connection((host, int(port)), timeout=60) as link:
            link.sendall(blob(struct.pack(">hhi", api, version, 1) + text("differential") + body))
            stream = link.makefile("rb")
            return stream.read(struct.unpack(">i", stream.read(4))[0])[4:]

    def settled(self, ask, also=()):
        return eventually("a settled answer", lambda: (answer := ask())[0] not in RETRIABLE | set(also) and answer)

    def create(self, topic, replicas=(1,), counts=None, **configs):
        placed = array() if counts else array(struct.pack(">i", 0) + array(*[struct.pack(">i", n) for n in replicas]))
        settings = array(*[text(name.replace("_", ".")) + text(value) for name, value in configs.items()])
        body = array(text(topic) + struct.pack(">ih", *(counts or (-1, -1))) + placed + settings)
        code = struct.unpack_from(">h", self.call(19, 2, body + struct.pack(">i?", 30_000, False)), 10 + len(topic))
        if code == (0,):
            self.settled(lambda: self.fetch(topic, 0), also=[3])
        return code

    def produce(self, topic, records, acks=-1, partition=0, transactional_id=None):
        body = text(transactional_id) if transactional_id else struct.pack(">h", -1)
        body += struct.pack(">hi", acks, 30_000) + array(
            text(topic) + array(struct.pack(">i", partition) + blob(records))
        )
        return struct.unpack_from(">hq", self.call(0, 3, body), 14 + len(topic))

    def fetch(self, topic, offset):
        wanted = array(text(topic) + array(struct.pack(">iqi", 0, offset, 1 << 20)))
        return struct.unpack_from(
            ">h", self.call(1, 4, struct.pack(">iiiib", -1, 0, 0, 1 << 20, 0) + wanted), 18 + len(topic)
        )

    def producer_id(self):
        return self.settled(lambda: struct.unpack_from(">hq", self.call(22, 0, struct.pack(">hi", -1, 0)), 4))[1]


class Transactional:
    """One life of a producer whose id is its topic's name. Each method gives an error code."""

    def __init__(self, target, name, timeout_ms=60_000):
        self.target, self.name = target, name
        find = text(name) + b"\x01"

        def coordinator():
            answer = target.call(10, 1, find)
            code, message_size = struct.unpack_from(">hh", answer, 4)
            return code, *struct.unpack_from(">i", answer, 8 + max(message_size, 0))

        self.node = target.settled(coordinator)[1] - 1
        self.code, self.id, self.epoch = self.ask(22, 1, text(name) + struct.pack(">i", timeout_ms), ">hqh", 4)

    def ask(self, api, version, body, form, at):
        return self.target.settled(
            lambda: struct.unpack_from(form, self.target.call(api, version, body, self.node), at)
        )

    def head(self):
        return text(self.name) + struct.pack(">qh", self.id, self.epoch)

    def add(self, version=2):
        wanted = array(text(self.name) + array(struct.pack(">i", 0)))
        return self.ask(24, version, self.head() + wanted, ">h", 18 + len(self.name))[0]

    def add_group(self):
        return self.ask(25, 2, self.head() + text("g"), ">h", 4)[0]

    def write(self, sequence):
        records = batch(producer=(self.id, self.epoch, sequence), is_transactional=True)
        return self.target.produce(self.name, records, transactional_id=self.name)[0]

    def end(self, commits, version=2):
        return self.ask(26, version, self.head() + struct.pack(">?", commits), ">h", 4)[0]

    def stable_offset(self):
        wanted = array(text(self.name) + array(struct.pack(">iq", 0, -1)))
        answer = self.target.call(2, 2, struct.pack(">ib", -1, 1) + wanted)
        return struct.unpack_from(">q", answer, 28 + len(self.name))[0]


def fencing(target):
    target.create("fenced")
    old = Transactional(target, "fenced")
    answers = [old.add(), old.write(0), old.stable_offset()]
    new = Transactional(target, "fenced")
    answers += [new.id == old.id, new.epoch - old.epoch, eventually("the abort", new.stable_offset)]
    answers += [old.write(1), old.add(), old.add(1), old.add_group(), old.end(True), old.end(False, 1)]
    return [*answers, new.add(), new.write(0), new.end(True)]


def a_transaction_out_of_order(target):
    target.create("disordered")
    producer = Transactional(target, "disordered")
    answers = [producer.end(True), producer.write(0), producer.add(), producer.write(0)]
    answers += [producer.end(True), producer.end(True), producer.end(False), producer.write(1)]
    producer.id += 1
    return [*answers, producer.add(), Transactional(target, "endless", 2**31 - 1).code]


def a_transaction_that_times_out(target):
    target.create("slow")
    producer = Transactional(target, "slow", 3000)
    return [producer.add(), producer.write(0), eventually("the abort", producer.stable_offset), producer.end(True)]


def unknown_topic(target):
    return [target.produce("absent", batch())[0], target.fetch("absent", 0)]


def unknown_partition(target):
    target.create("narrow")
    return target.produce("narrow", batch(), partition=5)[0]


def offset_out_of_range(target):
    return [target.create("short"), target.produce("short", batch()), *[target.fetch("short", n) for n in [1, 2, -5]]]


def message_too_large(target):
    return [
        target.create("small", max_message_bytes="1000"),
        *[target.produce("small", batch(b"x" * n)) for n in [900, 1000]],
    ]


def bad_checksum(target):
    return [target.create("checked"), target.produce("checked", batch(b"value").replace(b"value", b"vAlue"))]


def bad_acks(target):
    return [target.create("acks"), target.produce("acks", batch(), acks=2)]


def no_key_in_a_compacted_topic(target):
    return [
        target.create("keyed", cleanup_policy="compact"),
        *[target.produce("keyed", batch(key=k)) for k in [b"k", None]],
    ]


def no_key_among_valid_records(target):
    """What librdkafka reports for each record of one batch."""
    target.create("mixed", cleanup_policy="compact")
    producer, errors = confluent_kafka.Producer({"bootstrap.servers": target.addresses[0], "linger.ms": 60_000}), {}
    producer.list_topics("mixed", 60)
    for number, key in enumerate([b"a", None, b"b"]):
        producer.produce("mixed", b"v", key, 0, on_delivery=lambda error, _, n=number: errors.update({n: error}))
    producer.flush(60)
    return [errors[number].name() for number in range(3)]


def a_topic_with_its_own_codec(target):
    """Gives the codec's bits as they are stored."""
    answers = [target.create("coded", compression_type="lz4"), target.produce("coded", batch(b"x" * 500))]
    wanted = array(text("coded") + array(struct.pack(">iqi", 0, 0, 1 << 20)))
    records = target.call(1, 4, struct.pack(">iiiib", -1, 60_000, 1, 1 << 20, 0) + wanted)[49:]
    [stored] = DefaultRecordBatch(records)
    return [*answers, records[22] & 7, stored.value]


def duplicate_topic(target):
    return [target.create("twice"), target.create("twice")]


def impossible_topics(target):
    shapes = [target.create("shape", counts=counts) for counts in [(1, 4), (0, 1), (1, 0)]]
    return [*shapes, target.create("a/b"), target.create("shape", no_such="1"), target.create("shape", replicas=(1, 1))]


def sequences(target):
    target.create("ordered")
    producer = target.producer_id()
    steps = [(0, 0), (0, 1), (0, 1), (0, 5), (1, 0), (0, 2), (2, 3)]
    return [target.produce("ordered", batch(producer=(producer, epoch, sequence))) for epoch, sequence in steps]


def stale_generation(target):
    def coordinator():
        return struct.unpack_from(">hi", target.call(10, 0, text("g")))

    def join():
        node = target.settled(coordinator)[1] - 1
        body = text("g") + struct.pack(">ii", 30_000, 30_000) + text("") + text("other") + array(text("p") + blob(b""))
        answer = target.call(11, 2, body, node)
        return (*struct.unpack_from(">hi", answer, 4), answer, node)

    code, generation, answer, node = target.settled(join)
    member = answer[15 : 15 + struct.unpack_from(">h", answer, 13)[0]].decode()
    target.call(14, 0, text("g") + struct.pack(">i", generation) + text(member) + array(), node)
    beats = [(generation, member), (generation - 1, member), (generation, "stranger")]
    return [
        code,
        generation,
        *[target.call(12, 0, text("g") + struct.pack(">i", n) + text(who), node) for n, who in beats],
    ]


def too_few_in_sync(target):
    """It stops a node, and so comes last."""
    answers = [target.create("strict", replicas=(1, 2, 3), min_insync_replicas="3"), target.produce("strict", batch())]
    os.kill(target.pids[2], signal.SIGTERM)
    refusal = target.settled(lambda: target.produce("strict", batch()), also=[0, 7, 20])
    return [*answers, refusal, target.produce("strict", batch(), acks=1)[0]]


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    with apache_kafka(tmp_path_factory.mktemp("kafka")) as kafka, cluster(tmp_path_factory.mktemp("ours")) as ours:
        yield (
            Target([node["kafka"] for node in ours["nodes"]], [node["pid"] for node in ours["nodes"]]),
            Target(kafka.addresses, [process.pid for process in kafka.processes]),
        )


@pytest.mark.parametrize("mode", ["produce --validate", "consume", "round-trip", "metadata"])
def test_the_benchmark_measures_apache_kafka(targets, mode):
    result = measure(f"-b {','.join(targets[1].addresses)} -t bench --create-topic -p 3 -r 3 -n 100 -m {mode}")
    assert result["total_messages"] == 100 and result["control_plane"]["source"] == "describe_quorum"
    assert result["control_plane"]["elections"] is not None and result["control_plane"]["snapshots_created"] is None


def test_the_quorum_command_describes_both(targets):
    for target in targets:
        found = json.loads(output_of(BINARY, "quorum", "describe", "-b", target.addresses[0], "--format", "json"))
        assert found["leader"] in [voter["id"] for voter in found["voters"]] and found["committed"] > 0


def test_the_known_difference_over_a_first_sequence_is_as_documented(targets):
    for target, code in zip(targets, [45, 0], strict=True):
        target.create("late")
        assert target.produce("late", batch(producer=(target.producer_id(), 0, 5)))[0] == code


def test_the_known_difference_over_min_insync_replicas_is_as_documented(targets):
    for target, code in zip(targets, [19, 0], strict=True):
        target.create("lone", min_insync_replicas="2")
        assert target.produce("lone", batch())[0] == code


@pytest.mark.parametrize(
    "case",
    [
        unknown_topic,
        unknown_partition,
        offset_out_of_range,
        message_too_large,
        bad_checksum,
        bad_acks,
        no_key_in_a_compacted_topic,
        no_key_among_valid_records,
        a_topic_with_its_own_codec,
        duplicate_topic,
        impossible_topics,
        sequences,
        stale_generation,
        fencing,
        a_transaction_out_of_order,
        a_transaction_that_times_out,
        too_few_in_sync,
    ],
)
def test_the_answers_agree(targets, case):
    ours, theirs = map(case, targets)
    assert ours == theirs
