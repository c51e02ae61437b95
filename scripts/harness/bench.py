"""What the checks share: the binary under test, a cluster, and waiting with a deadline."""

import json
import os
import random
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
BINARY = str(Path(os.environ.get("CHRONIK_BENCH", ROOT / "target/debug/chronik-bench")).resolve())
DEADLINE_S = 120
# Below those that the kernel hands out, so that no connection takes one while its server starts.
PORTS = range(10_000, 32_000)
PORT_TURNS = count(random.randrange(len(PORTS)))

T = TypeVar("T")


def eventually(what: str, attempt: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + DEADLINE_S
    while not (found := attempt()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.1)
    return found


def free_port() -> int:
    """Each call gives another, since a caller may choose several before it binds any."""
    for turn in islice(PORT_TURNS, len(PORTS)):
        port = PORTS[turn % len(PORTS)]
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError("found no free port on 127.0.0.1")


def free_ports(size: int) -> list[int]:
    """They count up."""
    for _ in PORTS:
        ports = [free_port() for _ in range(size)]
        if ports[-1] == ports[0] + size - 1:
            return ports
    raise RuntimeError(f"found no {size} free ports in a row on 127.0.0.1")


def is_running(pid: int) -> bool:
    """One that has ended, and that nobody has reaped, is not. Its first thread can end before the others."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return len(os.listdir(f"/proc/{pid}/task")) > 1 or ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    return False


def output_of(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, check=False, input=stdin, capture_output=True, text=True, timeout=DEADLINE_S)
    if done.returncode != 0:
        raise RuntimeError(f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def measure(flags: str, *more: str | Path) -> Any:
    return json.loads(output_of(BINARY, "-w", "0", "--json-output", "-", *flags.split(), *more))


@contextmanager
def running(*command: str | Path) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


@contextmanager
def cluster(folder: Path, *flags: str) -> Iterator[Any]:
    """Gives the content of cluster.json."""
    ready = folder / "cluster.json"
    with running(BINARY, "cluster", "--base-port", "0", "--data-dir", folder, *flags):
        eventually("the cluster", ready.exists)
        yield json.loads(ready.read_text())
