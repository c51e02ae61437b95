"""npm's oauth2-mock-server on loopback, as the issuer of the tokens that a secured Kafka accepts."""

import filecmp
import json
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from scripts.harness.bench import ROOT, eventually

SOURCE = Path(__file__).with_name("issuer")
HOME = ROOT / "target/interop/issuer"
CLIENT, SHORT_LIVED_CLIENT = "bench", "short-lived"
LIFETIMES_S = {CLIENT: 3600, SHORT_LIVED_CLIENT: 5}
SECRET = "client-hunter2"
SCOPE, AUDIENCE = "kafka", "brokers"


@dataclass
class Issuer:
    url: str
    folder: Path

    @property
    def token_url(self) -> str:
        return f"{self.url}/token"

    @property
    def jwks_url(self) -> str:
        return f"{self.url}/jwks"

    @property
    def java_option(self) -> str:
        """Kafka's broker and clients call only the URLs that this allows."""
        return f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self.token_url},{self.jwks_url}"

    def tokens(self) -> list[str]:
        """All that it has given out."""
        return (self.folder / "tokens.txt").read_text().split()

    def token_command(self, client: str, prints_lifetime: bool) -> str:
        """The space in the file's name holds `--token-command` to a shell's quoting."""
        file = self.folder / f"{client} credentials.json"
        form = {"grant_type": "client_credentials", "client_id": client, "client_secret": SECRET, "scope": SCOPE}
        file.write_text(json.dumps({"url": self.token_url, "form": form}))
        command = [sys.executable, "-I", str(Path(__file__).with_name("print_token.py")), str(file)]
        return shlex.join([*command, "--lifetime"] if prints_lifetime else command)


def install() -> None:
    """Downloads the packages unless those of this lock file are there."""
    HOME.mkdir(parents=True, exist_ok=True)
    lock, installed = SOURCE / "package-lock.json", HOME / "installed-lock.json"
    shutil.copytree(SOURCE, HOME, dirs_exist_ok=True)
    if not (installed.exists() and filecmp.cmp(lock, installed, shallow=False)):
        fetch = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        subprocess.run(fetch, cwd=HOME, check=True, stdout=subprocess.DEVNULL, timeout=900)
        shutil.copy(lock, installed)


@contextmanager
def oauth_issuer(folder: Path) -> Iterator[Issuer]:
    install()
    file, tokens, log = folder / "issuer.json", folder / "tokens.txt", folder / "issuer.log"
    tokens.write_text("")
    claims = {"lifetimes_s": LIFETIMES_S, "scope": SCOPE, "audience": AUDIENCE}
    file.write_text(json.dumps({**claims, "secret": SECRET, "tokens_file": str(tokens)}))
    with log.open("w") as out, subprocess.Popen(["node", HOME / "issuer.js", file], stdout=out, stderr=out) as process:

        def announcement() -> re.Match[str] | None:
            if process.poll() is not None:
                raise RuntimeError(f"the issuer ended with {process.returncode}:\n{log.read_text()}")
            return re.search(r"Serving at (\S+)\n", log.read_text())

        try:
            yield Issuer(eventually("the issuer", announcement)[1], folder)
        finally:
            process.kill()


if __name__ == "__main__":
    install()
