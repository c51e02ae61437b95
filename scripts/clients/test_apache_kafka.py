"""The benchmark against three nodes of Apache Kafka, in plaintext and over SASL_SSL, and through the loss of one."""

import json
import subprocess
from contextlib import ExitStack

import pytest

from scripts.clients.shared_kafka import DRIVERS, succeed
from scripts.harness.apache_kafka import BRIEF_JVM_OPTIONS, apache_kafka, tool
from scripts.harness.bench import BINARY, DEADLINE_S, eventually, measure, output_of
from scripts.harness.logins import WORKING

# Those that watch the controller die: a driver over SASL_SSL, or the default one in plaintext.
WATCHERS = [*DRIVERS, "plaintext"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("three-nodes")


@pytest.fixture(scope="module")
def kafka(folder):
    with apache_kafka(folder, secure_listeners={"SASL_SSL": "SASL_SSL"}, jvm_options=BRIEF_JVM_OPTIONS) as running:
        yield running


@pytest.fixture(scope="module")
def login(kafka, folder):
    return WORKING["scram-sha-512"].write(folder / "client.properties", kafka.listeners, folder)


def describe_quorum(*flags):
    return json.loads(output_of(BINARY, "quorum", "describe", "--format", "json", *flags))


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_the_native_driver_gets_back_what_it_sent(kafka, codec):
    topic = f"-b {','.join(kafka.addresses)} -t native-{codec} --driver native"
    load = f"--compression {codec} --payload-pattern text --acks all --idempotent -n 5000 -c 500"
    result = measure(f"{topic} --create-topic -p 5 -r 3 -m round-trip --validate {load}")
    assert result["total_messages"] == result["integrity"].pop("acknowledged") == 5000
    assert not any(result["integrity"].values())
    consume = f"{topic} -m consume --consumer-group native-{codec}"
    assert measure(f"{consume} -n 1200")["total_messages"] == 1200
    assert measure(f"{consume} -d 3")["total_messages"] == 3800


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_login_reaches_every_node(login, driver):
    load = f"--driver {driver} -t safe-{driver} --create-topic -p 3 -r 3 -m round-trip --validate --acks all -n 300"
    result = succeed(load, "--client-config", login).result
    assert result["total_messages"] == result["integrity"].pop("acknowledged") == 300
    assert not any(result["integrity"].values())


def test_quorum_behind_a_login_agrees_with_kafkas_own_tool(kafka, login):
    theirs = [*tool("org.apache.kafka.tools.MetadataQuorumCommand"), "--bootstrap-server", kafka.listeners["SASL_SSL"]]

    def both():
        """Kafka's answer is taken between two of ours, because a busy machine may cause an election."""
        before = describe_quorum("--client-config", login)
        lines = output_of(*theirs, "--command-config", login, "describe", "--status").splitlines()
        after = describe_quorum("--client-config", login)
        status = {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}
        return before["term"] == after["term"] and (before, status, after)

    before, status, after = eventually("a calm quorum", both)
    assert (after["leader"], after["term"]) == (int(status["LeaderId"]), int(status["LeaderEpoch"]))
    assert before["committed"] <= int(status["HighWatermark"]) <= after["committed"]
    assert sorted(voter["id"] for voter in after["voters"]) == sorted(
        voter["id"] for voter in json.loads(status["CurrentVoters"])
    )


@pytest.mark.parametrize("change", ["add", "remove"])
def test_a_static_quorum_is_named_as_the_obstacle(login, change):
    with pytest.raises(RuntimeError, match=f"ended with 3:(?s:.*)could not {change} node 1: the quorum is static"):
        output_of(BINARY, "quorum", change, "1", "--client-config", login)


@pytest.fixture(scope="module")
def controller_loss(kafka, folder, login):
    """Kills the active controller under a run of each watcher, and gives their exit codes. The node stays dead."""
    plaintext = ["-b", ",".join(kafka.addresses)]
    load = "--create-topic -p 3 -r 3 --acks all --rate-limit 200 -w 0 -d 25 --report-interval-secs 1"
    runs = {}

    def is_measuring(name):
        return " s] " in (folder / f"{name}.log").read_text() or runs[name].poll() is not None

    with ExitStack() as stack:
        for name in WATCHERS:
            target = ["--driver", name, "--client-config", login] if name in DRIVERS else plaintext
            outputs = ["--json-output", folder / f"{name}.json", "--html-output", folder / f"{name}.html"]
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            command = [BINARY, *target, "-t", f"kill-{name}", *load.split(), *outputs]
            runs[name] = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(runs[name].kill)
        eventually("the runs' windows", lambda: all(map(is_measuring, WATCHERS)))
        kafka.processes[describe_quorum(*plaintext)["leader"] - 1].kill()
        return {name: run.wait(DEADLINE_S) for name, run in runs.items()}


@pytest.mark.parametrize("watcher", WATCHERS)
def test_the_loss_of_the_controller_shows_as_an_election_and_a_spike(controller_loss, folder, watcher):
    assert controller_loss[watcher] == 0, (folder / f"{watcher}.log").read_text()
    result, page = json.loads((folder / f"{watcher}.json").read_text()), (folder / f"{watcher}.html").read_text()
    assert result["control_plane"]["source"] == "describe_quorum"
    assert result["control_plane"]["elections"] >= 1 and result["latency_max_us"] > 2_000_000
    assert "election" in page and "▼" in page
