"""Runs contestants by turns, and keeps their samples."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

Sample = dict[str, float]
# Each contestant's samples, one for each round.
Results = dict[str, list[Sample]]

T = TypeVar("T")


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise RuntimeError(otherwise)


@dataclass
class Race:
    section: str
    rounds: int
    is_quick: bool
    folder: Path
    samples: dict[str, Results] = field(default_factory=dict)

    def scaled(self, full: T, quick: T) -> T:
        return quick if self.is_quick else full

    def run(self, case: str, contestants: Mapping[str, Callable[[], Sample]]) -> Results:
        """The order rotates, so that a machine that drifts favours nobody."""
        names = list(contestants)
        results = self.samples[case] = {name: [] for name in names}
        for index in range(self.rounds):
            first = index % len(names)
            for name in names[first:] + names[:first]:
                where = f"{self.section}, {case}, round {index + 1} of {self.rounds}, {name}"
                # Otherwise one contestant pays for writing back another's data.
                os.sync()
                try:
                    sample = contestants[name]()
                except Exception as error:
                    error.add_note(f"In {where}")
                    raise
                results[name].append(sample)
                progress(f"{where}: {' '.join(f'{key}={value:.4g}' for key, value in list(sample.items())[:3])}")
        return results
