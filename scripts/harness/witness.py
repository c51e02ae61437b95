"""Runs the benchmark on a local Kafka, and gathers what Kafka itself leaves on disk meanwhile."""

import json
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from scripts.harness.bench import BINARY

DEADLINE_S = 1200
# A snapshot this near to an end of the window may count or not.
EDGE_S = 0.5


@dataclass
class Witnessed:
    folder: Path
    exit_code: int = -1
    result: Any = None
    # When each node's snapshot files were written, whether the node made them or fetched them.
    checkpoints: dict[Path, float] = field(default_factory=dict)
    # When each term of the quorum was first seen in a node's state file.
    terms: dict[int, float] = field(default_factory=dict)
    ended_at: float = 0

    @property
    def output(self) -> str:
        return (self.folder / "output").read_text()

    @property
    def window(self) -> tuple[float, float]:
        start = datetime.fromisoformat(self.result["started_at"]).timestamp()
        return start, start + self.result["duration"]["secs"] + self.result["duration"]["nanos"] / 1e9

    def look(self) -> None:
        for log in self.folder.glob("chronik-bench-*/node-*/data/__cluster_metadata-0"):
            with suppress(FileNotFoundError):
                for file in set(log.glob("*.checkpoint")) - self.checkpoints.keys():
                    self.checkpoints[file] = file.stat().st_mtime
                state = log / "quorum-state"
                self.terms.setdefault(json.loads(state.read_text())["leaderEpoch"], state.stat().st_mtime)

    def snapshot_files(self) -> range:
        """How many were written in the window."""
        (start, end), times = self.window, self.checkpoints.values()
        least = sum(start + EDGE_S < at < end - EDGE_S for at in times)
        return range(least, sum(start - EDGE_S < at for at in times) + 1)

    def new_terms(self) -> range:
        """How many began in the window."""
        start, end = self.window
        first, surely_first, surely_last = (
            max(term for term, at in self.terms.items() if at < moment)
            for moment in [start - EDGE_S, start + EDGE_S, end - EDGE_S]
        )
        return range(surely_last - surely_first, max(self.terms) - first + 1)


def witness(folder: Path, arguments: Sequence[str], meanwhile: Callable[[Witnessed], None] | None = None) -> Witnessed:
    seen, file, deadline = Witnessed(folder), folder / "result.json", time.monotonic() + DEADLINE_S
    command = [BINARY, *arguments, "--data-dir", str(folder), "--json-output", str(file)]
    with (folder / "output").open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as run:
        try:
            while run.poll() is None and time.monotonic() < deadline:
                with suppress(FileNotFoundError):
                    seen.look()
                if meanwhile:
                    meanwhile(seen)
                time.sleep(0.25)
        finally:
            run.kill()
    seen.exit_code, seen.ended_at = run.returncode, time.time()
    seen.result = json.loads(file.read_text()) if file.exists() else None
    return seen
