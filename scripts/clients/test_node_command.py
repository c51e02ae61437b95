"""Scenarios on a Kafka that the launcher knows nothing of, through the manual's example of a node command."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from scripts.harness import properties
from scripts.harness.apache_kafka import BRIEF_JVM_OPTIONS, STARTED, java, tool
from scripts.harness.bench import BINARY, DEADLINE_S, ROOT, eventually, free_port, output_of

EXAMPLE = ROOT / "docs/node-command.sh"
NODES = [1, 2, 3]


class ByHand:
    def __init__(self, folder):
        self.folder, self.environment = folder, {**os.environ, "NODES": str(folder)}
        clients, controllers = ({node: f"127.0.0.1:{free_port()}" for node in NODES} for _ in range(2))
        self.servers = ",".join(clients.values())
        for node in NODES:
            settings = {
                "node.id": node,
                "process.roles": "broker,controller",
                "listeners": f"PLAINTEXT://{clients[node]},CONTROLLER://{controllers[node]}",
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": ",".join(f"{voter}@{controllers[voter]}" for voter in NODES),
                "log.dirs": folder / f"data-{node}",
                "offsets.topic.num.partitions": 3,
            }
            file = properties.write(folder / f"{node}.properties", settings)
            output_of(*tool("kafka.tools.StorageTool"), "format", "-t", "Y2hyb25pay1iZW5jaC1rYQ", "-c", file)
            start = folder / f"{node}.start"
            start.write_text(f"#!/bin/sh\nexec {shlex.join([*java('kafka.Kafka', *BRIEF_JVM_OPTIONS), str(file)])}\n")
            start.chmod(0o755)

    def act(self, action):
        for node in NODES:
            subprocess.run([EXAMPLE, action, str(node), "127.0.0.1"], env=self.environment, check=False)

    def pids(self):
        return {node: int((self.folder / f"{node}.pid").read_text()) for node in NODES}

    def paused(self):
        return [node for node, pid in self.pids().items() if ") T " in Path(f"/proc/{pid}/stat").read_text()]

    def play(self, scenario):
        command = [BINARY, "scenario", scenario, "-b", self.servers, "--node-command", EXAMPLE, "--rate-limit", "500"]
        return subprocess.Popen(
            [*command, "--json-output", self.folder / "result.json"], env=self.environment, process_group=0
        )


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    cluster = ByHand(tmp_path_factory.mktemp("by-hand"))
    try:
        cluster.act("start")
        logs = [cluster.folder / f"{node}.log" for node in NODES]
        eventually("Kafka", lambda: all(log.exists() and STARTED in log.read_text() for log in logs))
        yield cluster
    finally:
        cluster.act("kill")


def test_leader_kill_restarts_the_node_that_led(kafka):
    before = kafka.pids()
    assert kafka.play("leader-kill").wait(3 * DEADLINE_S) == 0
    result = json.loads((kafka.folder / "result.json").read_text())
    kill, restart = result["scenario"]["steps"]
    assert [node for node, pid in kafka.pids().items() if pid != before[node]] == kill["nodes"]
    assert kill["new_quorum_leader_ms"] > 0 and kill["outage_ms"] > 7000 and restart["catch_up_ms"] > 0
    assert result["control_plane"]["elections"] > 0 and result["integrity"]["lost"] == 0


def test_ctrl_c_in_mid_pause_leaves_no_node_paused(kafka):
    run = kafka.play("leader-pause")
    try:
        eventually("the pause", kafka.paused)
        # A terminal signals the whole group.
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(DEADLINE_S) == 130 and not kafka.paused()
    finally:
        run.kill()
