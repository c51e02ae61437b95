"""The benchmark beside another application on Apache Kafka: it leaves that one's group alone, and says what is in use."""

import re

import pytest

from scripts.clients.application import COMMITTED, PARTITIONS, Application
from scripts.clients.shared_kafka import DRIVERS, succeed
from scripts.harness.bench import DEADLINE_S

MODES = {
    "produce": "-m produce -n 60",
    "validate": "-m produce --validate -n 60",
    "consume": "-m consume -n 200",
    "round-trip": "-m round-trip -n 60",
    "metadata": "-m metadata -n 2",
}
WRITING = {"produce", "validate", "round-trip"}
READING = {"validate", "consume", "round-trip"}
# The native driver has no mode `metadata`.
RUNS = [(mode, driver) for mode in MODES for driver in DRIVERS if (mode, driver) != ("metadata", "native")]
STATES = ["live", "stopped"]
IN_USE = {"group_in_use", "topic_in_use"}


@pytest.fixture(scope="module", params=STATES)
def billing(apache, request):
    with Application(apache, "billing", f"orders-{request.param}", is_live=request.param == "live") as application:
        yield application
    apache.admin.delete_consumer_groups(["billing"])["billing"].result(DEADLINE_S)


def in_use(run):
    """Each of these warnings must be on stderr too."""
    codes = IN_USE & set(run.warnings)
    for code in codes:
        assert " ".join(run.warnings[code].split()) in " ".join(run.stderr.split())
    return codes


@pytest.mark.parametrize(("mode", "driver"), RUNS)
def test_a_run_from_an_applications_file_leaves_it_alone(apache, billing, tmp_path, mode, driver):
    groups = apache.groups()
    run = succeed(f"-t {billing.topic} --driver {driver} {MODES[mode]} --client-config", billing.properties(tmp_path))
    assert billing.committed() == {(billing.topic, partition): COMMITTED for partition in range(PARTITIONS)}
    if billing.is_live:
        assert billing.rebalances == []
        for partition, end in enumerate(billing.catch_up()):
            assert billing.offsets_read[partition] == list(range(end))
    assert apache.groups() == groups
    if driver == "rdkafka" and mode in READING:
        assert re.search(r"billing-chronik-bench-\w+", run.stderr.splitlines()[0])
    assert in_use(run) == ({"topic_in_use"} if mode in WRITING else set())
    assert mode not in WRITING or "billing" in run.warnings["topic_in_use"]


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_topic_and_a_group_that_nobody_uses_earn_no_warning(apache, billing, driver):
    name = f"beside-{billing.topic}-{driver}"
    apache.create_topic(name, [[1]])
    run = succeed(f"-b {apache.servers} -t {name} --driver {driver} -m round-trip -n 20 --consumer-group {name}")
    assert in_use(run) == set()


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("state", STATES)
def test_naming_an_applications_group_earns_a_warning(apache, state, driver):
    name = f"payroll-{state}-{driver}"
    with Application(apache, name, name, is_live=state == "live"):
        run = succeed(f"-b {apache.servers} -t {name} --driver {driver} -m consume -n 10 --consumer-group {name}")
    assert in_use(run) == {"group_in_use"}
    assert name in run.warnings["group_in_use"]
