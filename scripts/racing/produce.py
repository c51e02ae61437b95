"""The producers against the sink, measured from outside in their steady state."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from scripts.harness import properties
from scripts.harness.apache_kafka import java
from scripts.harness.bench import BINARY
from scripts.racing import generator, peers
from scripts.racing.efficiency import BATCH_BYTES, SIZES, rated, standings
from scripts.racing.processes import started, steady_state
from scripts.racing.rounds import Race, Results, Sample, require
from scripts.racing.sink import Sink, sink

TOPIC = "race"
LINGER_MS = 5
IN_FLIGHT = {100: 100_000, 1024: 20_000}
# A record's own fields in a batch, which count against Java's buffer.
RECORD_OVERHEAD_BYTES = 10
COMPLAINT = re.compile(r"error|exception|\b[1-9]\d* failed", re.IGNORECASE)


@dataclass
class Producers:
    race: Race
    size: int
    warm_up_s: float = 1
    window_s: float = 3
    # With a folder of certificates, all is sent over TLS.
    certificates: Path | None = None
    # What the sinks have seen of TLS.
    ciphers: set[str] = field(default_factory=set)

    def times_s(self, is_jvm: bool = False) -> tuple[float, float]:
        """The warm-up and the window."""
        return self.race.scaled((6 if is_jvm else self.warm_up_s, self.window_s), (0.2, 1 if is_jvm else 0.5))

    def java_security(self) -> dict[str, str]:
        if not self.certificates:
            return {}
        trust = {"ssl.truststore.type": "PEM", "ssl.truststore.location": f"{self.certificates}/ca.pem"}
        return {"security.protocol": "SSL", **trust}

    def ours(self, driver: str, endpoint: Sink, binary: str = BINARY) -> Sample:
        flags = f"-s {self.size} -c {IN_FLIGHT[self.size]} --acks 1 --key-pattern none"
        # As with the peers, the messages in flight are the bound, and not the requests.
        flags += f" --batch-size {BATCH_BYTES} --linger-ms {LINGER_MS} {generator.UNBOUNDED_REQUESTS}"
        security: list[str | Path] = []
        if self.certificates:
            security = ["--client-config", properties.write(self.race.folder / "tls.properties", self.java_security())]
        window, claimed = generator.observe(
            driver,
            endpoint.address,
            TOPIC,
            flags,
            endpoint.counters,
            self.times_s(),
            self.race.folder,
            binary,
            security,
        )
        endpoint.confirm(claimed)
        return window

    def peer(self, command: list[str], endpoint: Sink, is_jvm: bool = False) -> Sample:
        log = self.race.folder / "peer.log"
        with started(command, log) as process:
            window = steady_state(process, endpoint.counters, *self.times_s(is_jvm))
            require(not COMPLAINT.search(log.read_text()), "it reports an error")
        return window

    def rdkafka_performance(self, endpoint: Sink) -> Sample:
        settings: dict[str, object] = {
            "enable.idempotence": "false",
            "linger.ms": LINGER_MS,
            "batch.size": BATCH_BYTES,
            "batch.num.messages": 1_000_000,
            "queue.buffering.max.messages": IN_FLIGHT[self.size],
        }
        if self.certificates:
            settings |= {"security.protocol": "ssl", "ssl.ca.location": self.certificates / "ca.pem"}
        command = peers.performance_command(endpoint.address, TOPIC, f"-P -s {self.size} -a 1", settings)
        # Its counts of failures would otherwise stay in its buffer.
        return self.peer(["stdbuf", "-oL", *command], endpoint)

    def franz(self, endpoint: Sink) -> Sample:
        arguments = [endpoint.address, TOPIC, self.size, IN_FLIGHT[self.size], BATCH_BYTES, LINGER_MS]
        job = (
            ["tls-produce", *arguments, self.certificates / "ca.pem"] if self.certificates else ["produce", *arguments]
        )
        return self.peer([str(peers.GO_PEER), *map(str, job)], endpoint)

    def perf_test(self, endpoint: Sink) -> Sample:
        # Without a file, it draws random bytes for each record.
        payload = self.race.folder / "payload.txt"
        payload.write_text(secrets.token_hex(self.size // 2))
        settings = {
            "acks": 1,
            "enable.idempotence": "false",
            "linger.ms": LINGER_MS,
            "batch.size": BATCH_BYTES,
            "buffer.memory": IN_FLIGHT[self.size] * (self.size + RECORD_OVERHEAD_BYTES),
            "max.in.flight.requests.per.connection": 100,
            "send.buffer.bytes": -1,
            **self.java_security(),
        }
        command = [
            *java("org.apache.kafka.tools.ProducerPerformance", *peers.JVM_FLAGS),
            *f"--bootstrap-server {endpoint.address} --topic {TOPIC} --num-records {10**10} --throughput -1".split(),
            *["--payload-file", str(payload), "--command-property"],
            *(f"{name}={value}" for name, value in settings.items()),
        ]
        return self.peer(command, endpoint, is_jvm=True)

    def sample(self, contestant: Callable[[Sink], Sample]) -> Sample:
        with sink(self.certificates) as endpoint:
            window = contestant(endpoint)
            self.ciphers.update(endpoint.ciphers())
        require(len(self.ciphers) <= 1, f"the contestants differ in their ciphers: {', '.join(sorted(self.ciphers))}")
        record_bytes = window["bytes"] / window["records"]
        is_whole = self.size < record_bytes < self.size + 2 * RECORD_OVERHEAD_BYTES
        require(is_whole, f"a message of {self.size} bytes took {record_bytes:.0f} in its batch")
        return rated({"batch_bytes": window["bytes"] / window["batches"], **window})

    def run_all(self, case: str) -> Results:
        contestants: dict[str, Callable[[Sink], Sample]] = {
            **{name: partial(self.ours, driver) for name, driver in generator.DRIVERS.items()},
            peers.PERFORMANCE: self.rdkafka_performance,
            peers.FRANZ: self.franz,
            "`kafka-producer-perf-test`": self.perf_test,
        }
        return self.race.run(case, {name: partial(self.sample, run) for name, run in contestants.items()})


def section(race: Race) -> str:
    return "\n\n".join(standings(case, Producers(race, size).run_all(case)) for case, size in SIZES.items())
