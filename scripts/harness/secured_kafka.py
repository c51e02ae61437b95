"""One node of Apache Kafka with a listener for each kind of security, and its issuer of tokens.

Run by itself, it writes a properties file for each login into FOLDER/logins, and serves until Ctrl-C.
"""

import argparse
import shlex
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from scripts.harness import certificates, jmx, logins
from scripts.harness.apache_kafka import BRIEF_JVM_OPTIONS, SCRAM, SECURE, Kafka, apache_kafka
from scripts.harness.bench import is_running
from scripts.harness.oauth_issuer import AUDIENCE, Issuer, oauth_issuer

LISTENERS = {**SECURE, "REAUTH": "SASL_SSL", "OUT_OF_DATE": "SSL", "MISNAMED": "SSL"}
# On the listener REAUTH. A session by OAUTHBEARER ends with its token, which is sooner than its limit.
SCRAM_SESSION_MS, OAUTH_SESSION_MS = 5000, 60_000


@dataclass
class SecuredKafka:
    node: Kafka
    issuer: Issuer
    folder: Path

    @property
    def listeners(self) -> dict[str, str]:
        return {"PLAINTEXT": self.node.addresses[0], **self.node.listeners}

    def file(self, login: str) -> Path:
        return self.folder / f"logins/{login}.properties"

    def flags(self, login: str) -> list[str]:
        """What gives chronik-bench that login, and the address of its listener."""
        command = logins.ALL[login].token_command
        if command in logins.TOKEN_COMMANDS:
            command = self.issuer.token_command(*logins.TOKEN_COMMANDS[command])
        return ["--client-config", str(self.file(login)), *(["--token-command", command] if command else [])]

    def session_counts(self) -> dict[str, float]:
        """What the listener REAUTH has counted."""
        beans = "kafka.server:type=socket-server-metrics,listener=REAUTH,networkProcessor=*"
        attributes = {
            "renewed": "successful-reauthentication-total",
            "refused": "failed-reauthentication-total",
            "killed": "expired-connections-killed-count",
        }
        return {name: jmx.read(self.node.counters[0], beans, attribute) for name, attribute in attributes.items()}


def settings(folder: Path, issuer: Issuer) -> dict[str, object]:
    oauth = f"{logins.MODULES}.oauthbearer"
    more: dict[str, object] = {
        "num.network.threads": 1,
        "sasl.oauthbearer.jwks.endpoint.url": issuer.jwks_url,
        "sasl.oauthbearer.expected.issuer": issuer.url,
        "sasl.oauthbearer.expected.audience": AUDIENCE,
        "sasl.oauthbearer.clock.skew.seconds": 0,
        "listener.name.reauth.oauthbearer.connections.max.reauth.ms": OAUTH_SESSION_MS,
        **{f"listener.name.reauth.{name.lower()}.connections.max.reauth.ms": SCRAM_SESSION_MS for name in SCRAM},
        "listener.name.out_of_date.ssl.keystore.location": folder / "expired.p12",
        "listener.name.misnamed.ssl.keystore.location": folder / "misnamed.p12",
    }
    for listener in ["listener.name.sasl_ssl", "listener.name.reauth"]:
        more |= {
            f"{listener}.sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAM, "OAUTHBEARER"]),
            f"{listener}.oauthbearer.sasl.jaas.config": f"{oauth}.OAuthBearerLoginModule required;",
            f"{listener}.oauthbearer.sasl.server.callback.handler.class": f"{oauth}.OAuthBearerValidatorCallbackHandler",
        }
    return more


@contextmanager
def secured_kafka(folder: Path) -> Iterator[SecuredKafka]:
    def add_certificates() -> None:
        certificates.add_client_stores(folder)
        certificates.add_faulty_servers(folder)

    with (
        oauth_issuer(folder) as issuer,
        apache_kafka(
            folder,
            nodes=1,
            secure_listeners=LISTENERS,
            jvm_options=[*BRIEF_JVM_OPTIONS, issuer.java_option],
            more_settings=settings(folder, issuer),
            more_certificates=add_certificates,
            has_counters=True,
        ) as node,
    ):
        kafka = SecuredKafka(node, issuer, folder)
        (folder / "logins").mkdir()
        for name, login in logins.ALL.items():
            login.write(kafka.file(name), kafka.listeners, folder, issuer.token_url)
        yield kafka


def describe(kafka: SecuredKafka) -> str:
    return "\n".join(
        [
            *(f"{name:16}{address}" for name, address in kafka.listeners.items()),
            f"\nThe issuer is {kafka.issuer.url}. Kafka's own tools need {kafka.issuer.java_option}\n",
            *(shlex.join(kafka.flags(login)) for login in logins.ALL),
            "\nServing until Ctrl-C",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m scripts.harness.secured_kafka", description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="a new or empty one, for the data, keys and logs")
    folder = parser.parse_args().folder.resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        parser.error(f"{folder} is not an empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    for ending in [signal.SIGINT, signal.SIGTERM]:
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), secured_kafka(folder) as kafka:
        print(describe(kafka), flush=True)
        while is_running(kafka.node.processes[0].pid):
            time.sleep(1)
        raise SystemExit(f"Kafka ended: see {folder / 'node-1/node.log'}")


if __name__ == "__main__":
    main()
