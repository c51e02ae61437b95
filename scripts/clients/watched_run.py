"""Runs the benchmark, and gathers every place where it could show a secret."""

import base64
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts.harness.bench import BINARY, DEADLINE_S
from scripts.harness.logins import WRONG_SECRET
from scripts.harness.oauth_issuer import LIFETIMES_S, SECRET
from scripts.harness.secured_kafka import SecuredKafka

OUTPUTS = {"--json-output": "result.json", "--csv-output": "result.csv", "--html-output": "page.html"}
PROCESS_LIST = "the process list"


@dataclass
class WatchedRun:
    exit_code: int
    seconds: float
    # The text of `stdout`, of `stderr`, of each file that it wrote, and of the process list.
    shown: dict[str, str]

    @property
    def stderr(self) -> str:
        return self.shown["stderr"]

    @property
    def result(self) -> Any:
        return json.loads(self.shown["result.json"])

    def leaks(self, kafka: SecuredKafka) -> list[str]:
        known = secrets(kafka)
        return [f"{place} has {secret}" for place, text in self.shown.items() for secret in known if secret in text]


def secrets(kafka: SecuredKafka) -> list[str]:
    """Every password ends in `hunter2`. A part of a key or of a token stands for the whole."""
    keys = [(kafka.folder / name).read_text().splitlines()[3] for name in ["client.key", "client-store.pem"]]
    signatures = [token.rsplit(".", 1)[1][:40] for token in kafka.issuer.tokens()]
    pairs = [f"{client}:{secret}" for client in LIFETIMES_S for secret in [SECRET, WRONG_SECRET]]
    headers = [base64.b64encode(pair.encode()).decode().rstrip("=") for pair in pairs]
    return ["hunter2", "PRIVATE KEY", *keys, *signatures, *headers]


def command_lines(session: int) -> dict[int, str]:
    """By process id. A session also keeps the descendants whose parent has ended."""
    lines = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with suppress(OSError):
            if os.getsid(pid) == session:
                lines[pid] = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
    return lines


def watch(*arguments: str | Path) -> WatchedRun:
    """It runs in a folder of its own, where a relative path puts its files."""
    with tempfile.TemporaryDirectory() as name:
        folder, began = Path(name), time.monotonic()
        seen: set[str] = set()
        with (
            (folder / "stdout").open("w") as out,
            (folder / "stderr").open("w") as err,
            subprocess.Popen([BINARY, *arguments], cwd=folder, stdout=out, stderr=err, start_new_session=True) as run,
        ):
            try:
                while run.poll() is None:
                    if time.monotonic() > began + DEADLINE_S:
                        raise TimeoutError(f"{arguments} did not end:\n{(folder / 'stderr').read_text()}")
                    seen.update(command_lines(run.pid).values())
                    time.sleep(0.02)
                seconds = time.monotonic() - began
            finally:
                for pid in command_lines(run.pid):
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
        shown = {file.name: file.read_text(errors="replace") for file in folder.rglob("*") if file.is_file()}
        return WatchedRun(run.returncode, seconds, {**shown, PROCESS_LIST: "\n".join(seen)})


def watch_load(flags: str, more: Sequence[str | Path]) -> WatchedRun:
    """Without a warm-up, and with every kind of output."""
    return watch("-w", "0", *flags.split(), *more, *(word for pair in OUTPUTS.items() for word in pair))
