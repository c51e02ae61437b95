"""Injects faults that the benchmark is not told of, and scores its diagnosis. Needs root, for network namespaces."""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

from scripts.harness.bench import measure
from scripts.injection.cluster import SERVERS, Cluster, cluster
from scripts.injection.faults import FAULTS, HEAVY, KAFKA_ONLY
from scripts.injection.network import NODES, namespaces
from scripts.injection.score import judge, report
from scripts.injection.trial import trial


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/inject", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the results go; the trials that it holds are kept")
    parser.add_argument("--target", choices=["kafka", "builtin"], default="kafka")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--native", type=int, default=5, help="runs of each fault with the native driver")
    parser.add_argument("--rdkafka", type=int, default=2, help="runs of each fault with rdkafka")
    parser.add_argument("--calm", type=int, default=20, help="runs without a fault, with the native driver")
    parser.add_argument("--faults", nargs="+", choices=list(FAULTS), default=list(FAULTS))
    parser.add_argument("--hub", help=argparse.SUPPRESS)
    return parser.parse_args()


def warm_up(nodes: Cluster, seconds: int) -> None:
    with nodes.topic("warm-up", [[*NODES[first:], *NODES[:first]] for first in range(len(NODES))], {}):
        measure(f"-b {SERVERS} -t warm-up --driver native --mode round-trip --acks all -s 100 -c 16 -d {seconds}s")


def campaign(given: argparse.Namespace) -> None:
    is_kafka, log = given.target == "kafka", given.folder / "trials.jsonl"
    faults = [fault for fault in given.faults if is_kafka or fault not in KAFKA_ONLY]
    runs = [(fault, "native", n) for fault in faults for n in range(given.calm if fault == "nothing" else given.native)]
    runs += [(fault, "rdkafka", n) for fault in faults for n in range(given.rdkafka)]
    Random(given.seed).shuffle(runs)
    log.touch()
    with tempfile.TemporaryDirectory() as data, cluster(given.hub, Path(data), is_kafka) as nodes:
        warm_up(nodes, 20 if is_kafka else 1)
        for fault, driver, number in runs:
            seed = f"{given.seed}-{fault}-{driver}-{number}"
            output = given.folder / f"{seed}.json"
            if f'"{output.name}"' in log.read_text():
                continue
            done = json.loads(json.dumps(trial(nodes, fault, driver, seed, output)))
            with log.open("a") as lines:
                print(json.dumps(done), file=lines)
            print(seed, done["variant"], *judge(done, json.loads(output.read_text())), file=sys.stderr)
            if fault == "killed_leader" and is_kafka:
                warm_up(nodes, 5)
            if fault in HEAVY and not is_kafka:
                nodes.await_quiet_disk()


def main() -> int:
    given = arguments()
    # So that the nodes are ended, as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    given.folder.mkdir(parents=True, exist_ok=True)
    if given.hub:
        campaign(given)
        text, is_met = report(given.folder)
        print(text)
        return 0 if is_met else 1
    with namespaces() as hub:
        inside = ["ip", "netns", "exec", hub, sys.executable, "-m", "scripts.injection", *sys.argv[1:], "--hub", hub]
        with subprocess.Popen(inside, start_new_session=True) as campaigner:
            try:
                return campaigner.wait()
            finally:
                campaigner.terminate()


sys.exit(main())
