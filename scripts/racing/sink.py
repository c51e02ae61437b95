"""A broker that only counts and acknowledges."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from peers import MARSHAL
from processes import Process, conversing, cpu_s, next_answer
from rounds import Sample, require


@dataclass
class Sink:
    process: Process
    address: str

    def counters(self) -> Sample:
        """`records`, `batches`, the batches' `bytes`, and the CPU time that it took to receive them."""
        assert self.process.stdin
        self.process.stdin.write(b"\n")
        return {**next_answer(self.process), "sink_cpu_s": cpu_s(self.process.pid)}

    def confirm(self, claimed: int) -> None:
        received = self.counters()["records"]
        require(received == claimed, f"the generator reports {claimed} messages, and the sink has {received}")


@contextmanager
def sink() -> Iterator[Sink]:
    with conversing(MARSHAL, "sink") as process:
        yield Sink(process, next_answer(process))
