"""Throwaway keys and certificates for a cluster on loopback, in the forms that Kafka's users have them."""

import subprocess
from pathlib import Path

from scripts.harness.bench import DEADLINE_S

PASSWORD = "store-hunter2"
# JKS, unlike PKCS#12, lets a key have a password of its own.
JKS_KEY_PASSWORD = "key-hunter2"
LOOPBACK = "IP:127.0.0.1"


def run(folder: Path, command: str) -> None:
    done = subprocess.run(command.split(), cwd=folder, check=False, capture_output=True, text=True, timeout=DEADLINE_S)
    if done.returncode != 0:
        raise RuntimeError(f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}")


def issue(folder: Path, name: str, host: str | None = None) -> None:
    """For a host, it is signed by `ca`. Without one, it is an authority."""
    new = f"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -keyout {name}.key -out {name}.pem"
    signed = f"-CA ca.pem -CAkey ca.key -addext subjectAltName={host} -addext basicConstraints=CA:FALSE"
    run(folder, f"{new} {signed}" if host else new)


def export_pkcs12(folder: Path, name: str) -> None:
    files = f"-in {name}.pem -inkey {name}.key -out {name}.p12"
    run(folder, f"openssl pkcs12 -export -name {name} {files} -passout pass:{PASSWORD}")


def make_pem(folder: Path) -> None:
    """Writes `ca` and `stranger`, two authorities; and `server` and `client`, signed by the first."""
    for name, host in [("ca", None), ("stranger", None), ("server", LOOPBACK), ("client", LOOPBACK)]:
        issue(folder, name, host)


def make(folder: Path) -> None:
    """Writes those, the last two also as PKCS#12, and `trust.p12`."""
    make_pem(folder)
    for name in ["server", "client"]:
        export_pkcs12(folder, name)
    run(folder, f"keytool -importcert -noprompt -alias ca -file ca.pem -keystore trust.p12 -storepass {PASSWORD}")


def add_client_stores(folder: Path) -> None:
    """Writes `trust.jks`, `client.jks`, and `client-store.pem` with an encrypted key."""
    trust = f"-keystore trust.jks -storetype JKS -storepass {PASSWORD}"
    run(folder, f"keytool -importcert -noprompt -alias ca -file ca.pem {trust}")
    source = f"-srckeystore client.p12 -srcstorepass {PASSWORD} -srcalias client"
    target = f"-destkeystore client.jks -deststoretype JKS -deststorepass {PASSWORD} -destkeypass {JKS_KEY_PASSWORD}"
    run(folder, f"keytool -importkeystore -noprompt {source} {target}")
    # Kafka on Java 17 cannot read PBES2, which is OpenSSL's default.
    encrypt = f"openssl pkcs8 -topk8 -v1 PBE-SHA1-3DES -passout pass:{PASSWORD}"
    run(folder, f"{encrypt} -in client.key -out client-store.pem")
    with (folder / "client-store.pem").open("a") as store:
        store.write((folder / "client.pem").read_text())


def add_faulty_servers(folder: Path) -> None:
    """Writes `misnamed.p12` and `expired.p12`, which `ca` has signed and which have no other fault."""
    issue(folder, "misnamed", "DNS:elsewhere.invalid")
    export_pkcs12(folder, "misnamed")
    # Before version 3.4, `openssl req` cannot date a certificate in the past.
    export_pkcs12(folder, "ca")
    run(folder, "openssl req -newkey rsa:2048 -nodes -subj /CN=expired -keyout expired.key -out expired.csr")
    signer = f"-keystore ca.p12 -storepass {PASSWORD} -alias ca"
    past = f"-startdate -3d -validity 1 -ext SAN={LOOPBACK}"
    run(folder, f"keytool -gencert -rfc {signer} {past} -infile expired.csr -outfile expired.pem")
    export_pkcs12(folder, "expired")
