"""Medians, ranges and ratios, as Markdown."""

import statistics
from collections.abc import Iterable

from scripts.racing.rounds import Sample


def median(samples: list[Sample], key: str) -> float:
    return statistics.median(sample[key] for sample in samples)


def spread(samples: list[Sample], key: str, digits: int = 0, unit: float = 1) -> str:
    """The median, and then the range."""
    values = [sample[key] / unit for sample in samples]
    middle, least, most = (f"{figure(values):,.{digits}f}" for figure in (statistics.median, min, max))
    return f"{middle} ({least} to {most})" if len(values) > 1 else middle


def ratio(samples: list[Sample], base: list[Sample], key: str, form: str = ".2f") -> str:
    divisor = median(base, key)
    return format(median(samples, key) / divisor, form) if divisor else "n/a"


def how_often(samples: list[Sample], key: str) -> str:
    return f"{sum(bool(sample[key]) for sample in samples)} of {len(samples)}"


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    first, *rest = (f"| {' | '.join(cells)} |" for cells in [header, *rows])
    return "\n".join([first, "|" + "---|" * len(header), *rest])
