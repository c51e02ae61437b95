"""Java's properties files."""

from collections.abc import Mapping
from pathlib import Path


def write(file: Path, settings: Mapping[str, object]) -> Path:
    """A value of several lines is continued with backslashes, as in Kafka's manual."""
    lines = [f"{name}={value}".strip().replace("\n", " \\\n    ") for name, value in settings.items()]
    file.write_text("".join(f"{line}\n" for line in lines))
    return file
