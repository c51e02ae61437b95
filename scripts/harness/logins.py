"""The ways into a secured Kafka, right and wrong, as the settings of a client's properties file."""

from dataclasses import dataclass
from pathlib import Path

from scripts.harness import properties
from scripts.harness.apache_kafka import LOGIN
from scripts.harness.certificates import JKS_KEY_PASSWORD, PASSWORD
from scripts.harness.oauth_issuer import CLIENT, SCOPE, SECRET, SHORT_LIVED_CLIENT

Settings = dict[str, str]

MODULES = "org.apache.kafka.common.security"
WRONG_SECRET = "wrong-hunter2"


@dataclass(frozen=True)
class Login:
    listener: str
    # In a value, `{folder}` is that of the certificates, `{token_url}` is the issuer's, and `{ca}`, `{key}` and
    # `{chain}` are PEM text.
    settings: Settings
    # As `--token-command`, or one of the names of `TOKEN_COMMANDS`.
    token_command: str | None = None

    def write(self, file: Path, listeners: dict[str, str], folder: Path, token_url: str = "") -> Path:
        sources = {"ca": "ca.pem", "key": "client.key", "chain": "client.pem"}
        values = {name: (folder / source).read_text() for name, source in sources.items()}
        values |= {"folder": str(folder), "token_url": token_url}
        settings = {name: value.format(**values) for name, value in self.settings.items()}
        return properties.write(file, {"bootstrap.servers": listeners[self.listener], **settings})


def store(role: str, kind: str, file: str, password: str | None = PASSWORD) -> Settings:
    settings = {f"ssl.{role}.type": kind, f"ssl.{role}.location": f"{{folder}}/{file}"}
    return {**settings, f"ssl.{role}.password": password} if password else settings


TLS = {"security.protocol": "SSL"}
TRUST_PEM = store("truststore", "PEM", "ca.pem", password=None)
TRUST_PKCS12 = store("truststore", "PKCS12", "trust.p12")
TRUST_JKS = store("truststore", "JKS", "trust.jks")
KEYS_PEM = {**store("keystore", "PEM", "client-store.pem", password=None), "ssl.key.password": PASSWORD}
KEYS_PKCS12 = {**store("keystore", "PKCS12", "client.p12"), "ssl.key.password": PASSWORD}
KEYS_JKS = {**store("keystore", "JKS", "client.jks"), "ssl.key.password": JKS_KEY_PASSWORD}
INLINE_PEM = {
    "ssl.truststore.type": "PEM",
    "ssl.truststore.certificates": "{ca}",
    "ssl.keystore.type": "PEM",
    "ssl.keystore.key": "{key}",
    "ssl.keystore.certificate.chain": "{chain}",
}
LIBRDKAFKA_PEM = {
    "security.protocol": "ssl",
    "ssl.ca.location": "{folder}/ca.pem",
    "ssl.key.location": "{folder}/client.key",
    "ssl.certificate.location": "{folder}/client.pem",
}
OAUTHBEARER = {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER", **TRUST_PEM}
OIDC = {
    **OAUTHBEARER,
    "sasl.login.callback.handler.class": f"{MODULES}.oauthbearer.OAuthBearerLoginCallbackHandler",
    "sasl.oauthbearer.token.endpoint.url": "{token_url}",
}
# As Kafka 4.1 and later have it.
OIDC_AS_PROPERTIES = {
    **OIDC,
    "sasl.jaas.config": f"{MODULES}.oauthbearer.OAuthBearerLoginModule required;",
    "sasl.oauthbearer.client.credentials.client.id": CLIENT,
    "sasl.oauthbearer.client.credentials.client.secret": SECRET,
    "sasl.oauthbearer.scope": SCOPE,
}


def with_password(mechanism: str, password: str = LOGIN[1], protocol: str = "SASL_SSL") -> Settings:
    module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
    jaas = f'{MODULES}.{module} required\nusername="{LOGIN[0]}"\npassword="{password}";'
    trust = TRUST_PKCS12 if protocol == "SASL_SSL" else {}
    return {"security.protocol": protocol, "sasl.mechanism": mechanism, "sasl.jaas.config": jaas, **trust}


def with_oidc(client: str = CLIENT, secret: str = SECRET) -> Settings:
    options = f'clientId="{client}" clientSecret="{secret}" scope="{SCOPE}"'
    return {**OIDC, "sasl.jaas.config": f"{MODULES}.oauthbearer.OAuthBearerLoginModule required {options};"}


# Commands that ask the issuer: the client, and whether the token's lifetime is printed.
TOKEN_COMMANDS = {
    "token": (CLIENT, False),
    "token-and-lifetime": (CLIENT, True),
    "short-token": (SHORT_LIVED_CLIENT, False),
    "short-token-and-lifetime": (SHORT_LIVED_CLIENT, True),
}
WORKING = {
    "tls-pem": Login("SSL", TLS | TRUST_PEM),
    "tls-pkcs12": Login("SSL", TLS | TRUST_PKCS12),
    "tls-jks": Login("SSL", TLS | TRUST_JKS),
    "mutual-pem": Login("MUTUAL", TLS | TRUST_PEM | KEYS_PEM),
    "mutual-inline-pem": Login("MUTUAL", TLS | INLINE_PEM),
    "mutual-librdkafka": Login("MUTUAL", LIBRDKAFKA_PEM),
    "mutual-pkcs12": Login("MUTUAL", TLS | TRUST_PKCS12 | KEYS_PKCS12),
    "mutual-jks": Login("MUTUAL", TLS | TRUST_JKS | KEYS_JKS),
    "plain-without-tls": Login("SASL_PLAINTEXT", with_password("PLAIN", protocol="SASL_PLAINTEXT")),
    "plain": Login("SASL_SSL", with_password("PLAIN")),
    "scram-sha-256": Login("SASL_SSL", with_password("SCRAM-SHA-256")),
    "scram-sha-512": Login("SASL_SSL", with_password("SCRAM-SHA-512")),
    "oidc-jaas": Login("SASL_SSL", with_oidc()),
    "oidc-properties": Login("SASL_SSL", OIDC_AS_PROPERTIES),
    "command": Login("SASL_SSL", OAUTHBEARER, "token"),
    "command-with-lifetime": Login("SASL_SSL", OAUTHBEARER, "token-and-lifetime"),
}
# Their sessions end after about 5 s.
EXPIRING = {
    "expiring-scram": Login("REAUTH", with_password("SCRAM-SHA-512")),
    "expiring-oidc": Login("REAUTH", with_oidc(SHORT_LIVED_CLIENT)),
    "expiring-command": Login("REAUTH", OAUTHBEARER, "short-token"),
    "expiring-command-with-lifetime": Login("REAUTH", OAUTHBEARER, "short-token-and-lifetime"),
}
FAULTY = {
    "wrong-plain": Login("SASL_SSL", with_password("PLAIN", WRONG_SECRET)),
    "wrong-scram": Login("SASL_SSL", with_password("SCRAM-SHA-512", WRONG_SECRET)),
    "wrong-client-secret": Login("SASL_SSL", with_oidc(secret=WRONG_SECRET)),
    "untrusted": Login("SSL", TLS | store("truststore", "PEM", "stranger.pem", password=None)),
    "out-of-date": Login("OUT_OF_DATE", TLS | TRUST_PEM),
    "misnamed": Login("MISNAMED", TLS | TRUST_PEM),
    "no-client-certificate": Login("MUTUAL", TLS | TRUST_PEM),
    "tls-to-plaintext": Login("PLAINTEXT", TLS | TRUST_PEM),
    "tls-to-sasl-plaintext": Login("SASL_PLAINTEXT", TLS | TRUST_PEM),
    "plaintext-to-tls": Login("SSL", {}),
    "no-login": Login("SASL_SSL", TLS | TRUST_PEM),
    "no-login-without-tls": Login("SASL_PLAINTEXT", {}),
    "failing-command": Login("SASL_SSL", OAUTHBEARER, "false"),
    "hanging-command": Login("SASL_SSL", OAUTHBEARER, "sleep 600"),
}
ALL = WORKING | EXPIRING | FAULTY
