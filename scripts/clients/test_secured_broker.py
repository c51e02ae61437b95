"""Kafka's tools and unmodified clients against `cluster --security sasl-tls`."""

import json
import re
import subprocess
from collections import Counter

import pytest

from scripts.clients.test_clients import NAMES, consuming, lines, produce, program, records_in
from scripts.clients.test_reassignment import LONG_SESSION
from scripts.harness import certificates
from scripts.harness.apache_kafka import security, tool
from scripts.harness.bench import cluster, eventually, measure, output_of

USER, PASSWORD = "al", "al-hunter2"


class Secured:
    def __init__(self, folder, servers):
        self.folder, self.servers = folder, servers

    def run(self, name, flags, command=""):
        """As the super user. `command` comes after the flags that say where the cluster is."""
        place = ["--bootstrap-server", self.servers, "--command-config", self.folder / "client.properties"]
        return output_of(*tool(f"org.apache.kafka.tools.{name}"), *place, *command.split(), *flags.split())

    def configs(self, flags):
        return self.run("ConfigCommand", flags)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    with cluster(folder, "--security", "sasl-tls", *LONG_SESSION) as ready:
        secured = Secured(folder, ready["bootstrap_servers"])
        secured.configs(f"--alter --user {USER} --add-config SCRAM-SHA-512=[password={PASSWORD}]")
        own = "--topic al- --group al- --resource-pattern-type prefixed"
        secured.run("AclCommand", f"--add --allow-principal User:{USER} --operation All {own}")
        yield secured


@pytest.mark.parametrize("name", NAMES)
def test_a_client_logs_in_with_scram_over_tls(secured, name, tmp_path, monkeypatch):
    monkeypatch.setenv("SCRAM_USER", USER)
    monkeypatch.setenv("SCRAM_PASSWORD", PASSWORD)
    monkeypatch.setenv("AUTHORITY_FILE", str(secured.folder / "security/ca.pem"))
    topic, records = f"al-{name}", lines(name)
    output_of(*program(name), "create", secured.servers, topic)
    produce(name, secured.servers, topic, records)
    with consuming([*program(name), "consume", secured.servers, topic, topic], tmp_path / "out") as output:
        eventually("every record", lambda: len(records_in(output())) >= len(records))
    assert Counter(records_in(output())) == Counter(records)


def test_kcat_is_held_to_its_password_and_its_acls(secured):
    def kcat(password, *flags):
        login = ["-Xsasl.mechanism=SCRAM-SHA-512", f"-Xsasl.username={USER}", f"-Xsasl.password={password}"]
        command = ["kcat", "-F", secured.folder / "librdkafka.properties", *login, *flags]
        return subprocess.run(command, check=False, input="v\n", capture_output=True, text=True, timeout=60)

    assert kcat(PASSWORD, "-Pt", "al-kcat").returncode == 0
    assert kcat(PASSWORD, "-Ceqt", "al-kcat").stdout == "v\n"
    assert "Topic authorization failed" in kcat(PASSWORD, "-Pt", "bo-kcat").stderr
    assert "Authentication failed" in kcat("wrong", "-L", "-m", "2").stderr


def test_kafka_acls(secured):
    rule = "--deny-principal User:bo --deny-host 127.0.0.9 --operation Read --topic ledger"
    secured.run("AclCommand", f"--add {rule}")
    secured.run("AclCommand", "--add --allow-principal User:bo --producer --topic ledger")
    listed = secured.run("AclCommand", "--list --topic ledger")
    assert "host=127.0.0.9, operation=READ, permissionType=DENY" in listed and listed.count("principal=User:bo") == 4
    assert "patternType=PREFIXED" in secured.run("AclCommand", "--list --topic al-x --resource-pattern-type match")
    secured.run("AclCommand", "--remove --force --topic ledger")
    assert "User:bo" not in secured.run("AclCommand", "--list")


def test_kafka_configs(secured):
    changes = [
        ("--user bo", "SCRAM-SHA-256", "[iterations=8192,password=p]", "SCRAM-SHA-256=iterations=8192"),
        ("--user bo --client app", "producer_byte_rate", "1024", "producer_byte_rate=1024.0"),
        ("--client-defaults", "consumer_byte_rate", "1000000000", "consumer_byte_rate=1.0E9"),
        ("--broker-defaults", "log.retention.ms", "3600000", "log.retention.ms=3600000"),
        ("--broker 2", "message.max.bytes", "2000000", "DYNAMIC_BROKER_CONFIG:message.max.bytes=2000000"),
    ]
    for entity, name, value, shown in changes:
        secured.configs(f"--alter {entity} --add-config {name}={value}")
        assert shown in secured.configs(f"--describe {entity}")
        secured.configs(f"--alter {entity} --delete-config {name}")
        assert name not in secured.configs(f"--describe {entity}")


def test_kafka_features(secured):
    def level():
        described = secured.run("FeatureCommand", "", command="describe")
        return re.search(r"metadata\.version.*FinalizedVersionLevel: (\S+)", described)[1]

    assert level() == "3.9-IV0"
    secured.run("FeatureCommand", "--feature kraft.version=0 --feature metadata.version=20", command="downgrade")
    assert level() == "3.8-IV0"
    secured.run("FeatureCommand", "--feature kraft.version=1 --feature metadata.version=21", command="upgrade")
    assert level() == "3.9-IV0"


def test_kafka_reassign_partitions_and_kafka_log_dirs(secured, tmp_path):
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps({"version": 1, "partitions": [{"topic": "t", "partition": 0, "replicas": [2]}]}))
    secured.run("TopicCommand", "--create --topic t --replica-assignment 1")
    measure("-t t -n 100 -s 1k --client-config", secured.folder / "client.properties")

    def reassign(flags):
        return secured.run("reassign.ReassignPartitionsCommand", f"--reassignment-json-file {plan} {flags}")

    reassign("--execute --throttle 1000000")
    eventually("the move", lambda: "is completed" in reassign("--verify"))
    brokers = json.loads(secured.run("LogDirsCommand", "--describe --topic-list t").splitlines()[-1])["brokers"]
    [(broker, size)] = [(b["broker"], held["size"]) for b in brokers for held in b["logDirs"][0]["partitions"]]
    assert broker == 2 and size > 100 * 1024


def test_a_client_certificate_is_required_and_names_the_principal(tmp_path):
    certificates.make(tmp_path)
    settings = {
        **{name: value for name, value in security(tmp_path, {"MUTUAL": "SSL"}).items() if "sasl" not in name},
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    flags = [f"--broker-config={name}={value}" for name, value in settings.items()]
    with cluster(tmp_path / "cluster", "--nodes=1", *flags) as ready:
        trust = ["-b", ready["listeners"]["MUTUAL"], "-Xsecurity.protocol=ssl", f"-Xssl.ca.location={tmp_path}/ca.pem"]
        own = [f"-Xssl.keystore.location={tmp_path}/client.p12", f"-Xssl.keystore.password={certificates.PASSWORD}"]

        def kcat(*more):
            command = ["kcat", *trust, "-m", "2", *more]
            return subprocess.run(command, check=False, input="v\n", capture_output=True, text=True, timeout=60)

        assert kcat("-L").returncode != 0
        assert "Topic authorization failed" in kcat(*own, "-Pt", "t").stderr
        rule = "--add --allow-principal User:CN=client --producer --topic t"
        command = tool("org.apache.kafka.tools.AclCommand")
        output_of(*command, "--bootstrap-server", ready["bootstrap_servers"], *rule.split())
        assert kcat(*own, "-Pt", "t").returncode == 0
