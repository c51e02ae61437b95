"""What the drivers send to Apache Kafka, held against its counters and its logs."""

import pytest

from scripts.clients import log_segments
from scripts.clients.shared_kafka import DRIVERS, succeed
from scripts.harness import jmx
from scripts.harness.bench import eventually

COUNT = 3000
# Requests are counted after they are answered, so the last of a run may be missing from a reading.
LATE_REQUESTS = 5


@pytest.mark.parametrize("codec", ["none", "gzip"])
@pytest.mark.parametrize("driver", DRIVERS)
def test_traffic_is_what_the_brokers_received(apache, driver, codec):
    topic, nodes = f"traffic-{driver}-{codec}", apache.nodes.counters
    apache.create_topic(topic, [[1], [2], [1], [2]])
    requests_before, bytes_before = jmx.produce_requests(nodes), jmx.produce_bytes(nodes)
    load = f"--driver {driver} --compression {codec} --payload-pattern text -c 100 -n {COUNT}"
    traffic = succeed(f"-b {apache.servers} -t {topic} {load}").result["traffic"]
    requests, sent = jmx.produce_requests(nodes) - requests_before, jmx.produce_bytes(nodes) - bytes_before
    batches = list(log_segments.batches(apache.folder, topic))
    assert sum(batch.records for batch in batches) == COUNT
    ratio = sum(batch.plain_bytes for batch in batches) / sum(len(batch.stored) for batch in batches)

    assert traffic["requests"] == pytest.approx(requests, abs=LATE_REQUESTS)
    assert traffic["records_per_request"] == pytest.approx(COUNT / traffic["requests"], rel=0.01)
    assert traffic["wire_bytes_sent"] == pytest.approx(sent, rel=0.03)
    assert traffic["compression_ratio"] == pytest.approx(ratio, rel=0.05)
    assert ratio > 1.3 if codec == "gzip" else ratio == 1


@pytest.mark.parametrize(
    ("name", "payload"),
    [("random", "--payload-pattern random"), ("mixed", "--random-share 60% --size-distribution 100=9,8KiB=1")],
)
def test_like_java_splits_a_batch_that_is_too_large(apache, name, payload):
    topic, nodes = f"split-{name}", apache.nodes.counters
    apache.create_topic(topic, [[1], [2]], {"max.message.bytes": "20000"})
    refusals = jmx.produce_errors(nodes, "MESSAGE_TOO_LARGE")
    load = f"--like java --compression gzip --batch-size 200000 --linger-ms 100 -c 1000 -n {COUNT} {payload}"
    result = succeed(f"-b {apache.servers} -t {topic} -m round-trip --validate {load}").result
    assert result["total_messages"] == result["integrity"].pop("acknowledged") == COUNT
    assert not any(result["integrity"].values())
    assert sum(batch.records for batch in log_segments.batches(apache.folder, topic)) == COUNT
    eventually("a refused batch", lambda: jmx.produce_errors(nodes, "MESSAGE_TOO_LARGE") > refusals)
