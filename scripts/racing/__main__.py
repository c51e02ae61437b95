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
from contextlib import closing
from pathlib import Path

from scripts.harness.bench import BINARY
from scripts.racing import (
    bandwidth,
    brokers,
    capacity,
    consume,
    defaults,
    like_java,
    lineup,
    pacing,
    peers,
    produce,
    release,
    round_trip,
    scaling,
    tls,
)
from scripts.racing.rounds import Race, progress
from scripts.racing.testbed import SharedTestbed, Testbed

SECTIONS: dict[str, Callable[[Race], str]] = {
    "produce": produce.section,
    "consume": consume.section,
    "round-trip": round_trip.section,
    "tls": tls.section,
    "release": release.section,
    "pacing": pacing.section,
    "brokers": brokers.section,
    "scaling": scaling.section,
    "bandwidth": bandwidth.section,
}
# Those that follow one another share one warm Kafka.
TESTBED_SECTIONS: dict[str, Callable[[Race, Testbed], str]] = {
    "java": like_java.section,
    "defaults": defaults.section,
    "capacity": capacity.section,
}
NAMES = [*SECTIONS, *TESTBED_SECTIONS]
WITH_CLIENTS = {"produce", "consume", "tls", "pacing", "brokers"}
TITLES = {"tls": "TLS"}
ENDINGS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
FAILURES = (RuntimeError, OSError, subprocess.SubprocessError)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/race", description=__doc__)
    parser.add_argument("--only", metavar="SECTION[,…]", help=f"of {', '.join(NAMES)}")
    parser.add_argument(
        "--release-bin",
        metavar="PATH",
        type=Path,
        help="an earlier chronik-bench; the section release runs only with it",
    )
    parser.add_argument("--rounds", metavar="N", type=int, help="runs of each contestant: 5, or 1 with --quick")
    parser.add_argument("--quick", action="store_true", help="only proves that all works; its figures mean nothing")
    parser.add_argument("--json-output", metavar="FILE", type=Path, help="every sample, rewritten after each section")
    parser.add_argument(
        "--cells", metavar="N", type=int, nargs="+", choices=like_java.CELLS, default=[], help="of the section java"
    )
    parser.add_argument(
        "--warm-up",
        metavar="SECONDS",
        type=float,
        default=300,
        help=f"the most for the Kafka of {', '.join(TESTBED_SECTIONS)}: %(default)s",
    )
    arguments = parser.parse_args()
    if arguments.only is None:
        arguments.only = [name for name in NAMES if name != "release" or arguments.release_bin]
    else:
        arguments.only = list(dict.fromkeys(arguments.only.split(",")))
    if "release" in arguments.only and not arguments.release_bin:
        parser.error("the section release needs --release-bin, an earlier build to race against")
    if (earlier := arguments.release_bin) and not (earlier.is_file() and os.access(earlier, os.X_OK)):
        parser.error(f"{earlier} is no program: correct --release-bin")
    if unknown := [name for name in arguments.only if name not in NAMES]:
        parser.error(f"there is no section {unknown[0]!r}: choose from {', '.join(NAMES)}")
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


def tables(race: Race, shared: SharedTestbed) -> str:
    if race.section in TESTBED_SECTIONS:
        return TESTBED_SECTIONS[race.section](race, shared.get(race))
    shared.close()
    return SECTIONS[race.section](race)


def run(arguments: argparse.Namespace, data: Path, shared: SharedTestbed) -> bool:
    """A section that fails prints no table, and the others still run. One that misses a bound prints its table."""
    facts = lineup.facts(data)
    print(lineup.describe(facts, arguments.rounds, arguments.quick), flush=True)
    samples: dict[str, object] = {}
    errors: dict[str, str] = {}
    for name in arguments.only:
        began = time.monotonic()
        with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=data) as folder:
            race = Race(name, arguments.rounds, arguments.quick, Path(folder), arguments.cells, arguments.release_bin)
            try:
                print(f"\n## {TITLES.get(name, name.capitalize())}\n\n{tables(race, shared)}", flush=True)
            except FAILURES as error:
                shared.close()
                errors[name] = "\n  ".join([str(error), *getattr(error, "__notes__", [])])
        if race.misses:
            errors.setdefault(name, "\n  ".join(["these bounds were missed:", *race.misses]))
        if name in errors:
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
        peers.install(bool(WITH_CLIENTS & set(arguments.only)), arguments.quick)
        with (
            tempfile.TemporaryDirectory(prefix="data-", dir=peers.HOME) as data,
            closing(SharedTestbed(Path(data), arguments.warm_up)) as shared,
        ):
            return 0 if run(arguments, Path(data), shared) else 1
    except FAILURES as error:
        progress(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        progress("interrupted")
        return 130


if __name__ == "__main__":
    sys.exit(main())
