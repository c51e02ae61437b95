"""Races the generator and the broker against their peers. Tables go to stdout, and progress to stderr."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import bandwidth
import brokers
import consume
import lineup
import pacing
import peers
import produce
import scaling
from bench import BINARY
from rounds import Race, progress

SECTIONS: dict[str, Callable[[Race], str]] = {
    "produce": produce.section,
    "consume": consume.section,
    "pacing": pacing.section,
    "brokers": brokers.section,
    "scaling": scaling.section,
    "bandwidth": bandwidth.section,
}
ENDINGS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
FAILURES = (RuntimeError, OSError, subprocess.SubprocessError)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/race", description=__doc__)
    parser.add_argument("--only", metavar="SECTION[,…]", default=",".join(SECTIONS), help="of %(default)s")
    parser.add_argument("--rounds", metavar="N", type=int, help="runs of each contestant: 5, or 1 with --quick")
    parser.add_argument("--quick", action="store_true", help="only proves that all works; its figures mean nothing")
    parser.add_argument("--json-output", metavar="FILE", type=Path, help="every sample, rewritten after each section")
    arguments = parser.parse_args()
    arguments.only = list(dict.fromkeys(arguments.only.split(",")))
    if unknown := [name for name in arguments.only if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}: choose from {', '.join(SECTIONS)}")
    if arguments.rounds is None:
        arguments.rounds = 1 if arguments.quick else 5
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if (file := arguments.json_output) and (file.is_dir() or not os.access(file.parent, os.W_OK)):
        parser.error(f"{file} cannot be written")
    if not os.access(BINARY, os.X_OK):
        parser.error(f"{BINARY} is no program: correct CHRONIK_BENCH, or unset it")
    return arguments


def interrupt(*_: object) -> None:
    # A second signal must not cut the clean-up short.
    for ending in ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
    raise KeyboardInterrupt


def run(arguments: argparse.Namespace, data: Path) -> bool:
    """A section that fails prints no table, and the others still run."""
    facts = lineup.facts(data)
    print(lineup.describe(facts, arguments.rounds, arguments.quick), flush=True)
    samples: dict[str, object] = {}
    errors: dict[str, str] = {}
    for name in arguments.only:
        began = time.monotonic()
        with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=data) as folder:
            race = Race(name, arguments.rounds, arguments.quick, Path(folder))
            try:
                print(f"\n## {name.capitalize()}\n\n{SECTIONS[name](race)}", flush=True)
            except FAILURES as error:
                errors[name] = "\n  ".join([str(error), *getattr(error, "__notes__", [])])
                progress(f"error: {name}: {errors[name]}")
        samples[name] = race.samples
        progress(f"{name} took {time.monotonic() - began:.0f} s")
        if arguments.json_output:
            whole = {"lineup": facts, "quick": arguments.quick, "sections": samples, "errors": errors}
            arguments.json_output.write_text(json.dumps(whole, indent=1) + "\n")
    if errors:
        progress(f"error: these sections failed: {', '.join(errors)}")
    return not errors


def main() -> int:
    arguments = parse()
    for ending in ENDINGS:
        signal.signal(ending, interrupt)
    try:
        peers.install()
        with tempfile.TemporaryDirectory(prefix="data-", dir=peers.HOME) as data:
            return 0 if run(arguments, Path(data)) else 1
    except FAILURES as error:
        progress(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        progress("interrupted")
        return 130


if __name__ == "__main__":
    sys.exit(main())
