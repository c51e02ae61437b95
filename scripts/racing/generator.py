"""Our generator as a contestant. It gets no warm-up of its own, so that a receiver can confirm its whole count."""

import json
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import BINARY, DEADLINE_S, output_of
from processes import started, steady_state
from rounds import Sample, require

NATIVE, RDKAFKA = "Ours, native", "Ours, rdkafka"
DRIVERS = {NATIVE: "native", RDKAFKA: "rdkafka"}


def command(driver: str, servers: str, topic: str, flags: str, output: str | Path) -> list[str | Path]:
    target = ["--driver", driver, "-b", servers, "-t", topic]
    return [BINARY, *target, "-w", "0", "--report-interval-secs", "0", "--json-output", output, *flags.split()]


def checked(text: str) -> Any:
    result = json.loads(text)
    require(result["complete"], "the run was cut short")
    require(result["failed_messages"] == 0, f"messages failed: {result['errors']}")
    require(result["total_messages"] > 0, "no message succeeded")
    return result


def measure(driver: str, servers: str, topic: str, flags: str) -> Any:
    return checked(output_of(*command(driver, servers, topic, flags, "-")))


def observe(
    driver: str,
    servers: str,
    topic: str,
    flags: str,
    counters: Callable[[], Sample],
    times_s: tuple[float, float],
    folder: Path,
) -> tuple[Sample, int]:
    """Gives a window of the steady state after a warm-up, and the number of messages that the whole run claims."""
    output = folder / "result.json"
    with started(command(driver, servers, topic, f"{flags} -d 0", output), folder / "generator.log") as process:
        window = steady_state(process, counters, *times_s)
        process.send_signal(signal.SIGINT)
        require(process.wait(DEADLINE_S) == 0, f"the generator ended with {process.returncode}")
        return window, checked(output.read_text())["total_messages"]
