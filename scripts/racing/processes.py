"""Starts and stops processes, and measures them from outside."""

import json
import os
import resource
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from scripts.harness.bench import DEADLINE_S
from scripts.racing.rounds import Sample, require

Process = subprocess.Popen[bytes]


@contextmanager
def started(command: Sequence[str | Path], log: Path) -> Iterator[Process]:
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            yield process
        except Exception as error:
            error.add_note(f"{Path(command[0]).name} wrote: {log.read_text()[-2000:]}")
            raise
        finally:
            process.kill()


@contextmanager
def conversing(*command: str | Path) -> Iterator[Process]:
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def starved(pids: list[int], frozen_s: float, running_s: float) -> Iterator[None]:
    """Freezes and thaws the processes by turns, as a CPU limit does."""
    is_over = threading.Event()

    def starve() -> None:
        while not is_over.is_set():
            for sent, pause_s in [(signal.SIGSTOP, frozen_s), (signal.SIGCONT, running_s)]:
                for pid in pids:
                    os.kill(pid, sent)
                is_over.wait(pause_s)

    thread = threading.Thread(target=starve)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def next_answer(process: Process) -> Any:
    assert process.stdout
    is_readable = select.select([process.stdout], [], [], DEADLINE_S)[0]
    line = process.stdout.readline() if is_readable else b""
    require(bool(line), f"{process.args!r} gave no answer")
    return json.loads(line)


def wait_for(what: str, holds: Callable[[], bool]) -> None:
    """Looks often, because a race waits some hundred times."""
    deadline = time.monotonic() + DEADLINE_S
    while not holds():
        require(time.monotonic() < deadline, f"gave up waiting for {what}")
        time.sleep(0.02)


def cpu_s(pid: int) -> float:
    """User and system time of all threads. The clock is that of clock_getcpuclockid; /proc has only ticks."""
    return time.clock_gettime(~pid << 3 | 2)


def compiler_cpu_s(pids: list[int]) -> float:
    """The time of the JIT compilers' threads, where the processes are JVMs."""
    total_ns = 0
    for pid in pids:
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                if "Compiler" in (thread / "comm").read_text():
                    total_ns += int((thread / "schedstat").read_text().split()[0])
    return total_ns / 1e9


def ended_children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def peak_memory_bytes(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    peaks = [int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:")]
    require(bool(peaks), f"process {pid} has ended")
    return peaks[0]


def steady_state(sender: Process, counters: Callable[[], Sample], warm_up_s: float, window_s: float) -> Sample:
    """The growth over a window of the sender's `cpu_s`, and of the receiver's counters, which include `records`."""

    def read() -> Sample:
        require(sender.poll() is None, f"the sender ended early, with {sender.returncode}")
        return {**counters(), "cpu_s": cpu_s(sender.pid), "seconds": time.monotonic()}

    earlier = read()["records"]
    wait_for("records to arrive", lambda: read()["records"] > earlier)
    time.sleep(warm_up_s)
    before = read()
    time.sleep(window_s)
    after = read()
    if after["records"] == before["records"]:
        # A Kafka that has just started can stall for longer than a short window.
        wait_for("more records to arrive", lambda: read()["records"] > before["records"])
        after = read()
    return {key: after[key] - before[key] for key in after}
