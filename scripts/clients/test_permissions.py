"""The benchmark under a login that Apache Kafka lets read and write one topic, and use no group."""

import pytest
from confluent_kafka.admin import AclBinding, AclOperation, AclPermissionType, ResourcePatternType, ResourceType

from scripts.clients.shared_kafka import DRIVERS, attempt, succeed
from scripts.harness.apache_kafka import LOGIN
from scripts.harness.bench import DEADLINE_S
from scripts.harness.logins import WORKING

READABLE, WRITABLE, COUNT = "readable", "writable", 200
CONSUME = f"-t {READABLE} -m consume -n {COUNT}"


def allow(topic, operation):
    resource = ResourceType.TOPIC, topic, ResourcePatternType.LITERAL
    return AclBinding(*resource, f"User:{LOGIN[0]}", "*", operation, AclPermissionType.ALLOW)


@pytest.fixture(scope="module")
def login(apache):
    acls = [allow(READABLE, AclOperation.READ), allow(WRITABLE, AclOperation.WRITE)]
    for outcome in apache.admin.create_acls(acls).values():
        outcome.result(DEADLINE_S)
    for topic in [READABLE, WRITABLE]:
        apache.create_topic(topic, [[1], [2]])
    apache.write(READABLE, 2, COUNT)
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    return (
        f"bootstrap.servers={apache.nodes.listeners['SASL_PLAINTEXT']}\n"
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
        f'sasl.jaas.config={module} required username="{LOGIN[0]}" password="{LOGIN[1]}";\n'
    )


def config(folder, text):
    (folder / "client.properties").write_text(text)
    return "--client-config", folder / "client.properties"


def test_assign_reads_without_a_group(login, tmp_path):
    run = succeed(f"{CONSUME} --assign", *config(tmp_path, login))
    assert run.result["total_messages"] == COUNT
    assert not {"group_kept", "not_committed"} & set(run.warnings)


def test_a_files_group_that_is_refused_falls_back_to_none(login, tmp_path):
    run = succeed(CONSUME, *config(tmp_path, f"{login}group.id=billing\n"))
    assert run.result["total_messages"] == COUNT
    assert not {"group_kept", "not_committed"} & set(run.warnings)


def test_a_refused_group_is_an_error_that_names_assign(login, tmp_path):
    run = attempt(CONSUME, *config(tmp_path, login))
    assert run.exit_code == 3 and "--assign" in run.stderr, run.stderr


def test_like_java_keeps_the_native_driver_on_a_secured_listener(login, tmp_path):
    run = succeed(f"-t {WRITABLE} --like java -n 50", *config(tmp_path, login))
    assert run.result["total_messages"] == 50
    assert run.result["workload"]["driver"] == "native" and "defaults_differ" not in run.warnings


@pytest.mark.usefixtures("login")
@pytest.mark.parametrize("driver", DRIVERS)
def test_what_a_login_may_not_describe_is_null_and_in_one_warning(apache, tmp_path, driver):
    file = WORKING["scram-sha-256"].write(tmp_path / "client.properties", apache.nodes.listeners, apache.folder)
    result = succeed(f"--driver {driver} -t {WRITABLE} -n 50", "--client-config", file).result
    assert result["total_messages"] == 50 and result["control_plane"]["elections"] is None
    denials = [w for w in result["warnings"] if w["code"] == "settings_denied" or "AUTHORIZATION" in w["message"]]
    assert [warning["code"] for warning in denials] == ["settings_denied"]
    assert "election" in denials[0]["message"] and "settings" in denials[0]["message"], denials
