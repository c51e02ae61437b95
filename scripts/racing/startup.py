"""The time from starting three nodes on empty data until all of them have taken a write."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from scripts.harness.bench import BINARY, free_port
from scripts.racing import clusters
from scripts.racing.peers import GO_PEER
from scripts.racing.processes import Process, conversing, next_answer, started
from scripts.racing.rounds import Race, Results, Sample

BeforeStart = Callable[[list[str]], None]


@contextmanager
def our_nodes(folder: Path, before_start: BeforeStart) -> Iterator[None]:
    """Without `cluster`, which tells its addresses only once it serves."""
    ids = [1, 2, 3]
    clients, controllers = ({node: f"127.0.0.1:{free_port()}" for node in ids} for _ in range(2))
    for node in ids:
        settings = {
            "node.id": node,
            "listeners": f"PLAINTEXT://{clients[node]},CONTROLLER://{controllers[node]}",
            "controller.quorum.voters": ",".join(f"{voter}@{controllers[voter]}" for voter in ids),
            "log.dirs": folder / f"data-{node}",
            "log.flush.before.ack": "false",
        }
        (folder / f"{node}.properties").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    before_start(list(clients.values()))
    with ExitStack() as stack:
        for node in ids:
            stack.enter_context(started([BINARY, "broker", folder / f"{node}.properties"], folder / f"{node}.log"))
        yield


class Stopwatch:
    """A client that is already asking when the nodes start."""

    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack

    def start(self, addresses: list[str]) -> None:
        self.client: Process = self.stack.enter_context(conversing(GO_PEER, "ready", ",".join(addresses)))
        next_answer(self.client)
        self.began = time.time()

    def read(self) -> Sample:
        return {"ready_s": next_answer(self.client) - self.began}


def time_to_ready(parent: Path, nodes: Callable[[Path, BeforeStart], AbstractContextManager[object]]) -> Sample:
    with tempfile.TemporaryDirectory(dir=parent) as folder, ExitStack() as stack:
        stopwatch = Stopwatch(stack)
        with nodes(Path(folder), stopwatch.start):
            return stopwatch.read()


def starts(race: Race) -> Results:
    return race.run(
        "Time to ready",
        {
            clusters.OURS: lambda: time_to_ready(race.folder, our_nodes),
            clusters.KAFKA: lambda: time_to_ready(race.folder, clusters.kafka),
        },
    )
