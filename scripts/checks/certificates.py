"""Throwaway keys and certificates for a cluster on loopback, in the forms that Kafka's users have them."""

import subprocess
from pathlib import Path

PASSWORD = "store-hunter2"


def make(folder: Path) -> None:
    """Writes `ca` and `stranger`, two authorities; `server` and `client`, signed by the first; and `trust.p12`."""

    def run(command: str) -> None:
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True, timeout=60)

    for name, signer in [("ca", ""), ("stranger", ""), ("server", "ca"), ("client", "ca")]:
        signed = f"-CA {signer}.pem -CAkey {signer}.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        new = f"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -keyout {name}.key -out {name}.pem"
        run(f"{new} {signed if signer else ''}")
        run(f"openssl pkcs12 -export -in {name}.pem -inkey {name}.key -out {name}.p12 -passout pass:{PASSWORD}")
    run(f"keytool -importcert -noprompt -alias ca -file ca.pem -keystore trust.p12 -storepass {PASSWORD}")
