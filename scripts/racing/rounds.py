"""Runs contestants by turns, and keeps their samples."""

import os
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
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
    # The cells that were asked for, in a section that numbers them. Empty is all.
    cells: list[int] = field(default_factory=list)
    # An earlier build of chronik-bench, for the section that races against one.
    release_binary: Path | None = None
    samples: dict[str, Results] = field(default_factory=dict)
    # The bounds that were not met.
    misses: list[str] = field(default_factory=list)

    def scaled(self, full: T, quick: T) -> T:
        return quick if self.is_quick else full

    def with_rounds(self, rounds: int) -> "Race":
        """At least one. Its samples and misses are kept with those of this race."""
        return replace(self, rounds=max(1, rounds))

    def verdict(self, case: str, bounds: Mapping[str, bool]) -> str:
        """`bounds` tells of each whether it was met."""
        if self.is_quick:
            return "not judged"
        missed = ", ".join(name for name, is_met in bounds.items() if not is_met)
        if missed:
            self.misses.append(f"{case}: {missed}")
        return f"misses {missed}" if missed else "passes"

    def run(
        self,
        case: str,
        contestants: Mapping[str, Callable[[], Sample]],
        eliminated: Callable[[Results], Collection[str]] = lambda _: (),
    ) -> Results:
        """The order rotates, so that a machine that drifts favours nobody. `eliminated` is given the first round's
        results, and names those who sit out the others."""
        names = list(contestants)
        results = self.samples[case] = {name: [] for name in names}
        for index in range(self.rounds):
            if index == 1:
                names = [name for name in names if name not in eliminated(results)]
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
