"""Each kind of TLS and login, right and wrong, against a secured Apache Kafka and a real issuer of tokens."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from scripts.clients.shared_kafka import DRIVERS
from scripts.clients.watched_run import OUTPUTS, PROCESS_LIST, watch, watch_load
from scripts.harness.apache_kafka import compiled, tool
from scripts.harness.bench import DEADLINE_S, output_of
from scripts.harness.logins import EXPIRING, FAULTY, WORKING
from scripts.harness.secured_kafka import secured_kafka

COUNT, PARTITIONS = 200, 2
REFUSAL_S = 10
# Two sessions of at most 6 s end within it.
EXPIRING_RUN_S = 13
CAUSES = {
    "wrong-plain": "password",
    "wrong-scram": "password",
    "wrong-client-secret": "token endpoint",
    "untrusted": "not trusted",
    "out-of-date": "expired",
    "misnamed": "host name",
    "no-client-certificate": "client certificate",
    "tls-to-plaintext": "does not speak TLS",
    "tls-to-sasl-plaintext": "does not speak TLS",
    "plaintext-to-tls": "expects TLS",
    "no-login": "expects a login",
    "no-login-without-tls": "expects a login",
    "failing-command": "token command",
    "hanging-command": "token command",
}
# Java has no token command and none of librdkafka's names, and it retries a listener of another protocol.
JAVA_OUTCOMES = {
    **{
        name: "ok"
        for name, login in (WORKING | EXPIRING).items()
        if not login.token_command and "librdkafka" not in name
    },
    "wrong-plain": "Invalid username or password",
    "wrong-scram": "invalid credentials",
    "wrong-client-secret": "invalid_client",
    "untrusted": "unable to find valid certification path",
    "out-of-date": "CertificateExpiredException",
    "misnamed": "No subject alternative names matching",
    "no-client-certificate": "SslAuthenticationException",
}
# One for each place where a secret can stand.
WITH_SECRETS = ["mutual-inline-pem", "mutual-jks", "plain", "scram-sha-512", "oidc-jaas", "oidc-properties", "command"]


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with secured_kafka(tmp_path_factory.mktemp("secured")) as running:
        yield running


def succeed(kafka, login, topic, flags):
    """Every run is also searched for secrets."""
    run = watch_load(f"-t {topic} --create-topic -p {PARTITIONS} -v {flags}", kafka.flags(login))
    assert run.exit_code == 0, run.stderr
    assert run.result["failed_messages"] == 0, run.result["errors"]
    assert set(OUTPUTS.values()) <= set(run.shown) and not run.leaks(kafka)
    return run


def stored(kafka, topic):
    admin = AdminClient({"bootstrap.servers": kafka.listeners["PLAINTEXT"]})
    ends = admin.list_offsets({TopicPartition(topic, index): OffsetSpec.latest() for index in range(PARTITIONS)})
    return sum(end.result(DEADLINE_S).offset for end in ends.values())


def assert_intact(result, count):
    integrity = result["integrity"]
    assert result["total_messages"] == integrity.pop("acknowledged") == count
    assert not any(integrity.values()), integrity


def test_kafkas_own_client_takes_and_refuses_the_same_files(kafka):
    program = tool(compiled(Path(__file__).with_name("LoginCheck.java")), kafka.issuer.java_option)
    lines = output_of(*program, "java", *map(kafka.file, JAVA_OUTCOMES)).splitlines()
    outcomes = dict(line.split(".properties ", 1) for line in lines)
    for login, expected in JAVA_OUTCOMES.items():
        assert outcomes[login] == "ok" if expected == "ok" else expected in outcomes[login], (login, outcomes[login])


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("login", WORKING)
def test_kafka_holds_what_a_login_produced(kafka, login, driver):
    topic = f"produce-{login}-{driver}"
    result = succeed(kafka, login, topic, f"--driver {driver} -m produce -n {COUNT}").result
    assert result["total_messages"] == stored(kafka, topic) == COUNT
    assert result["workload"]["driver"] == driver
    assert not [warning for warning in result["warnings"] if warning["code"] == "setting_ignored"]


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("login", WORKING)
def test_a_login_gets_back_what_it_sent(kafka, login, driver):
    run = succeed(
        kafka, login, f"round-trip-{login}-{driver}", f"--driver {driver} -m round-trip --validate -n {COUNT}"
    )
    assert_intact(run.result, COUNT)


@pytest.mark.parametrize("login", ["tls-pem", "mutual-pkcs12", "scram-sha-256", "oidc-jaas", "command"])
def test_elections_are_counted_behind_a_login(kafka, login):
    control_plane = succeed(kafka, login, f"elections-{login}", "-n 10").result["control_plane"]
    assert (control_plane["elections"], control_plane["source"]) == (0, "describe_quorum")


def test_a_metrics_url_that_cannot_be_read_is_named_although_the_quorum_answers(kafka):
    result = succeed(kafka, "plain", "no-metrics", f"-n 1 --metrics-url {kafka.listeners['PLAINTEXT']}").result
    assert result["control_plane"]["elections"] == 0
    assert "metrics_unused" in [warning["code"] for warning in result["warnings"]]


# The drivers share the code that reads a command's output, so each takes one form of it.
@pytest.mark.parametrize(
    ("login", "driver"),
    [
        *((login, driver) for login in ["expiring-scram", "expiring-oidc"] for driver in DRIVERS),
        ("expiring-command", "native"),
        ("expiring-command-with-lifetime", "rdkafka"),
    ],
)
def test_a_run_outlives_two_sessions(kafka, login, driver):
    topic, before, tokens_before = f"{login}-{driver}", kafka.session_counts(), len(kafka.issuer.tokens())
    load = f"-m round-trip --validate --acks all --idempotent --rate-limit 100 -d {EXPIRING_RUN_S}"
    run = succeed(kafka, login, topic, f"--driver {driver} {load}")
    assert_intact(run.result, stored(kafka, topic))
    assert topic in run.shown[PROCESS_LIST]
    counts = {name: count - before[name] for name, count in kafka.session_counts().items()}
    # Twice each for the producer and the consumer.
    assert counts["renewed"] >= 4 and counts["refused"] == counts["killed"] == 0, counts
    if login != "expiring-scram":
        assert len(kafka.issuer.tokens()) - tokens_before >= 3


@pytest.fixture(scope="module", params=FAULTY)
def refusal(kafka, request):
    """The login, and a run by each driver with and without `-v`. They run together, because some wait for seconds."""
    with ThreadPoolExecutor(2 * len(DRIVERS)) as pool:
        runs = {
            (driver, flag): pool.submit(
                watch_load, f"--driver {driver} -t refused -n 1 {flag}", kafka.flags(request.param)
            )
            for driver in DRIVERS
            for flag in ["", "-v"]
        }
    return request.param, {key: run.result() for key, run in runs.items()}


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_refusal_is_exit_3_with_its_cause(kafka, refusal, driver):
    login, runs = refusal
    quiet, verbose = runs[driver, ""], runs[driver, "-v"]
    assert quiet.exit_code == verbose.exit_code == 3, quiet.stderr + verbose.stderr
    assert CAUSES[login].lower() in quiet.stderr.lower(), quiet.stderr
    assert quiet.seconds < REFUSAL_S
    assert not quiet.leaks(kafka) and not verbose.leaks(kafka)


def test_the_search_finds_a_secret_on_a_command_line(kafka):
    run = watch_load("-t searched --create-topic -d 1 --rate-limit 10 --label hunter2", kafka.flags("plain"))
    assert {f"{place} has hunter2" for place in [PROCESS_LIST, *OUTPUTS.values()]} <= set(run.leaks(kafka))


def test_a_token_command_that_fails_does_not_show_what_it_printed(kafka):
    fetch = kafka.issuer.token_command("bench", prints_lifetime=False)
    (script := kafka.folder / "fails-late.sh").write_text(f"{fetch}\nexit 1\n")
    tokens_before = len(kafka.issuer.tokens())
    run = watch_load(
        "-t refused -n 1 -v", ["--client-config", kafka.file("command"), "--token-command", f"sh {script}"]
    )
    assert run.exit_code == 3 and "token command" in run.stderr.lower(), run.stderr
    assert len(kafka.issuer.tokens()) > tokens_before and not run.leaks(kafka)


def test_a_consumer_whose_tokens_run_out_ends_with_that_cause(kafka):
    fetch, used = kafka.issuer.token_command("bench", prints_lifetime=False), kafka.folder / "used"
    (script := kafka.folder / "once.sh").write_text(f"test -e {used} && exit 1\ntouch {used}\n{fetch} && echo 2\n")
    login = ["--client-config", kafka.file("expiring-command"), "--token-command", f"sh {script}"]
    run = watch_load(
        "--driver native -t unrenewed --create-topic -m round-trip --rate-limit 5 -d 100 --request-timeout-ms 1000",
        login,
    )
    assert run.exit_code == 3 and "could not read topic `unrenewed`: the token command" in run.stderr, run.stderr
    assert "token_not_renewed" in [warning["code"] for warning in run.result["warnings"]]
    assert not run.leaks(kafka)


@pytest.mark.parametrize("login", WITH_SECRETS)
def test_librdkafkas_debug_log_has_no_secret(kafka, login):
    run = succeed(kafka, login, f"debug-{login}", "--driver rdkafka -X debug=all -m round-trip -n 1")
    assert "DEBUG librdkafka" in run.stderr


@pytest.mark.parametrize("login", WITH_SECRETS)
def test_a_dry_run_has_no_secret(kafka, login):
    run = watch("--dry-run", "-v", "-t", "planned", *kafka.flags(login))
    assert run.exit_code == 0, run.stderr
    assert json.loads(run.shown["stdout"])["topic"] == "planned" and not run.leaks(kafka)


@pytest.mark.parametrize("login", WITH_SECRETS)
def test_a_manifest_has_no_secret(kafka, login):
    run = watch("kubernetes", "--shards", "2", "--image", "chronik-bench", "-v", "-t", "planned", *kafka.flags(login))
    assert run.exit_code == 0, run.stderr
    assert "Job" in run.shown["stdout"] and not run.leaks(kafka)
