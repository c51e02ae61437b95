"""The benchmark against a real Apache Kafka: through TLS and SASL, and through the loss of its controller."""

import json
import subprocess
import time

import pytest
from apache_kafka import LOGIN, apache_kafka
from bench import BINARY, DEADLINE_S, measure, output_of
from certificates import PASSWORD

TRUST = f"ssl.truststore.location=trust.p12\nssl.truststore.password={PASSWORD}\n"
KEYS = f"ssl.keystore.location=client.p12\nssl.keystore.password={PASSWORD}\nssl.key.password={PASSWORD}\n"


def login(protocol, mechanism, password=LOGIN[1]):
    module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
    return (
        f"security.protocol={protocol}\nsasl.mechanism={mechanism}\n{TRUST}"
        f"sasl.jaas.config=org.apache.kafka.common.security.{module} required \\\n"
        f'    username="{LOGIN[0]}" \\\n    password="{password}";\n'
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("secure")


@pytest.fixture(scope="module")
def kafka(folder):
    with apache_kafka(folder, is_secure=True) as running:
        yield running


def attempt(kafka, folder, listener, text):
    (folder / "client.properties").write_text(text)
    load = f"-b {kafka.listeners[listener]} -t safe --create-topic -p 3 -r 3 -m round-trip --validate -n 50 -w 0 -v"
    outputs = ["--json-output", "-", "--html-output", folder / "page.html"]
    command = [BINARY, *load.split(), "--client-config", folder / "client.properties", *outputs]
    done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=DEADLINE_S)
    shown = done.stdout + done.stderr + ((folder / "page.html").read_text() if done.returncode == 0 else "")
    assert "hunter2" not in shown and "PRIVATE KEY" not in shown
    return done


def inline(folder, name):
    return (folder / name).read_text().strip().replace("\n", " \\\n  ")


@pytest.mark.parametrize(
    ("listener", "text"),
    [
        ("SSL", f"security.protocol=SSL\n{TRUST}"),
        ("SSL", "security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.location=ca.pem"),
        ("MUTUAL", f"security.protocol=SSL\n{TRUST}{KEYS}"),
        (
            "MUTUAL",
            "security.protocol=ssl\nssl.ca.location=ca.pem\nssl.key.location=client.key\nssl.certificate.location=client.pem",
        ),
        (
            "MUTUAL",
            "security.protocol=SSL\nssl.truststore.certificates={ca}\nssl.keystore.key={key}\nssl.keystore.certificate.chain={chain}",
        ),
        ("SASL_PLAINTEXT", login("SASL_PLAINTEXT", "PLAIN")),
        ("SASL_SSL", login("SASL_SSL", "PLAIN")),
        ("SASL_SSL", login("SASL_SSL", "SCRAM-SHA-256")),
        ("SASL_SSL", login("SASL_SSL", "SCRAM-SHA-512")),
    ],
)
def test_each_way_in_works(kafka, folder, listener, text):
    pem = {"ca": inline(folder, "ca.pem"), "key": inline(folder, "client.key"), "chain": inline(folder, "client.pem")}
    done = attempt(kafka, folder, listener, text.format(**pem))
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["integrity"]["acknowledged"] == result["total_messages"] == 50
    assert result["control_plane"]["elections"] is None and result["control_plane"]["source"] == "metadata"
    assert "setting_ignored" not in [warning["code"] for warning in result["warnings"]]


@pytest.mark.parametrize(
    ("listener", "text", "cause"),
    [
        ("SASL_SSL", login("SASL_SSL", "PLAIN", "wrong-hunter2"), "the login was refused"),
        ("SASL_SSL", login("SASL_SSL", "SCRAM-SHA-512", "wrong-hunter2"), "the login was refused"),
        ("SSL", "security.protocol=SSL\nssl.truststore.location=stranger.pem", "certificate is not trusted"),
        ("MUTUAL", f"security.protocol=SSL\n{TRUST}", "refused this client's certificate"),
        ("SASL_PLAINTEXT", f"security.protocol=SSL\n{TRUST}", "`security.protocol` is that of the listener"),
    ],
)
def test_a_refusal_is_exit_3_with_its_cause(kafka, folder, listener, text, cause):
    done = attempt(kafka, folder, listener, text)
    assert done.returncode == 3 and cause in done.stderr, done.stderr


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


def test_the_loss_of_the_controller_shows_as_an_election_and_a_spike(kafka, folder):
    servers, page = ",".join(kafka.addresses), folder / "kill.html"
    leader = json.loads(output_of(BINARY, "quorum", "describe", "-b", servers, "--format", "json"))["leader"]
    load = f"-b {servers} -t kill --create-topic -p 3 -r 3 --acks all --rate-limit 200 -w 2 -d 20 --json-output -"
    command = [BINARY, *load.split(), "--report-interval-secs", "1", "--html-output", page]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        assert any(" s] " in line for line in run.stderr)
        time.sleep(2)
        kafka.processes[leader - 1].kill()
        result = json.loads(run.communicate(timeout=DEADLINE_S)[0])
    assert result["control_plane"]["elections"] >= 1 and result["latency_max_us"] > 2_000_000
    assert "election" in page.read_text() and "▼" in page.read_text()
