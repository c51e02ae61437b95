"""Our generator as a contestant. By default it gets no warm-up, so that a receiver can confirm its whole count."""

import json
import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from scripts.harness.bench import BINARY, DEADLINE_S, output_of
from scripts.racing.processes import started, steady_state
from scripts.racing.rounds import Sample, require

NATIVE, RDKAFKA = "Ours, native", "Ours, rdkafka"
DRIVERS = {NATIVE: "native", RDKAFKA: "rdkafka"}
LIKE_JAVA = "java"
CLIENTS = {"native": "--driver native", "rdkafka": "--driver rdkafka", LIKE_JAVA: "--like java"}
# Leaves `--concurrency` as the only bound on what is in flight.
UNBOUNDED_REQUESTS = "-X max.in.flight.requests.per.connection=1000000"


def command(
    client: str, servers: str, topic: str, flags: str, output: str | Path, warm_up_s: float = 0, binary: str = BINARY
) -> list[str | Path]:
    target = [*CLIENTS[client].split(), "-b", servers, "-t", topic, "-w", f"{warm_up_s * 1000:.0f}ms"]
    return [binary, *target, "--report-interval-secs", "0", "--json-output", output, *flags.split()]


def unread(result: Any) -> int:
    """Messages that were stored, and that a round trip's reader had not reached when the run ended."""
    return int(result["integrity"]["unverified"]) if result["integrity"] else 0


def checked(text: str, is_stopped: bool = False) -> Any:
    """After a signal, a reader gets only 2 s to catch up."""
    result = json.loads(text)
    require(result["complete"], "the run was cut short")
    require(result["failed_messages"] == is_stopped * unread(result), f"messages failed: {result['errors']}")
    require(result["total_messages"] > 0, "no message succeeded")
    return result


def measure(client: str, servers: str, topic: str, flags: str, binary: str = BINARY) -> Any:
    return checked(output_of(*command(client, servers, topic, flags, "-", binary=binary)))


def observe(
    driver: str,
    servers: str,
    topic: str,
    flags: str,
    counters: Callable[[], Sample],
    times_s: tuple[float, float],
    folder: Path,
    binary: str = BINARY,
    more_arguments: Sequence[str | Path] = (),
) -> tuple[Sample, Any]:
    """Gives a window of the steady state after a warm-up, and the result of the whole run."""
    output = folder / "result.json"
    whole = [*command(driver, servers, topic, f"{flags} -d 0", output, binary=binary), *more_arguments]
    with started(whole, folder / "generator.log") as process:
        window = steady_state(process, counters, *times_s)
        process.send_signal(signal.SIGINT)
        require(process.wait(DEADLINE_S) == 0, f"the generator ended with {process.returncode}")
        return window, checked(output.read_text(), is_stopped=True)
