"""A broker that only counts and acknowledges."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from scripts.racing.peers import GO_PEER
from scripts.racing.processes import Process, conversing, cpu_s, next_answer
from scripts.racing.rounds import Sample, require


@dataclass
class Sink:
    process: Process
    address: str

    def counters(self) -> Sample:
        """`records`, `batches`, the batches' `bytes`, and the CPU time that it took to receive them."""
        assert self.process.stdin
        self.process.stdin.write(b"\n")
        return {**next_answer(self.process), "sink_cpu_s": cpu_s(self.process.pid)}

    def ciphers(self) -> list[str]:
        """Each TLS version and cipher that a connection has used."""
        assert self.process.stdin
        self.process.stdin.write(b"ciphers\n")
        return list(next_answer(self.process))

    def confirm(self, claimed: int) -> None:
        received = self.counters()["records"]
        require(received == claimed, f"the generator reports {claimed} messages, and the sink has {received}")


@contextmanager
def sink(certificates: Path | None = None, partitions: int = 1) -> Iterator[Sink]:
    """With a folder of certificates, it speaks only TLS."""
    files = [f"{certificates}/server.pem", f"{certificates}/server.key"] if certificates else []
    with conversing(GO_PEER, "tls-sink" if files else "sink", str(partitions), *files) as process:
        yield Sink(process, next_answer(process))
