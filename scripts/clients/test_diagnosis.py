"""The evidence for a diagnosis, as Apache Kafka gives it to both drivers."""

import json
import os
import signal
import subprocess
import time

import pytest

from scripts.clients.shared_kafka import DRIVERS, succeed
from scripts.harness.bench import BINARY, DEADLINE_S, eventually

pytestmark = pytest.mark.parametrize("driver", DRIVERS)


def test_end_offsets_grow_by_what_was_acknowledged(apache, driver):
    apache.create_topic(topic := f"counted-{driver}", [[1, 2], [2, 1]])
    result = succeed(f"-b {apache.servers} -t {topic} --driver {driver} -n 700").result
    assert [result["evidence"]["end_offsets"][count] for count in ["acknowledged", "appended"]] == [700, 700]
    assert {(one["leader"], *one["replicas"]) for one in result["breakdown"]["partitions"]} == {(1, 1, 2), (2, 2, 1)}


def test_a_frozen_follower_is_named_and_not_its_leader(apache, driver, tmp_path):
    apache.create_topic(topic := f"frozen-{driver}", [[1, 2]])
    result, progress, follower = tmp_path / "result.json", tmp_path / "progress", apache.nodes.processes[1].pid
    flags = f"-b {apache.servers} -t {topic} --driver {driver} -w 1 -d 0 --rate-limit 50 --acks all"
    command = [BINARY, *flags.split(), "--report-interval-secs", "1", "--json-output", result]
    with progress.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as run:
        try:
            eventually("the window", lambda: " s] " in progress.read_text())
            os.kill(follower, signal.SIGSTOP)
            time.sleep(0.8)
        finally:
            os.kill(follower, signal.SIGCONT)
            time.sleep(0.5)
            run.send_signal(signal.SIGINT)
            run.wait(DEADLINE_S)
    assert ("broker_pause", 2) in [(one["cause"], one["node"]) for one in json.loads(result.read_text())["diagnosis"]]
