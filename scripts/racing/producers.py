"""Each producer, set up for the same load, and measured from outside in its steady state."""

import json
import re
import secrets
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from scripts.harness import properties
from scripts.harness.apache_kafka import java
from scripts.harness.bench import BINARY
from scripts.racing import generator, peers, socket_limit
from scripts.racing.efficiency import BATCH_BYTES
from scripts.racing.processes import started, steady_state
from scripts.racing.rounds import Race, Sample, require

# A record's own fields in a batch, which count against Java's buffer.
RECORD_OVERHEAD_BYTES = 10
COMPLAINT = re.compile(r"error|exception|\b[1-9]\d* failed", re.IGNORECASE)
JVM_WARM_UP_S = 5


@dataclass(frozen=True)
class Load:
    # With events, their mean size.
    size: int
    in_flight: int
    batch_bytes: int = BATCH_BYTES
    linger_ms: int = 5
    codec: str = "none"
    acks: str = "1"
    # With keys, the producer is idempotent too, which needs acks=all.
    has_keys: bool = False
    partitions: int = 1
    # A file of payloads, one on each line.
    events: str | None = None
    rate: int | None = None

    @property
    def request_bytes(self) -> int:
        return max(1 << 20, 2 * self.size)

    def flags(self) -> str:
        flags = f"--payload-lines {self.events}" if self.events else f"-s {self.size}"
        flags += f" -c {self.in_flight} --batch-size {self.batch_bytes} --linger-ms {self.linger_ms}"
        flags += f" --acks {self.acks} --compression {self.codec} --rate-limit {self.rate or 0}"
        if self.has_keys:
            return f"{flags} --idempotent --key-pattern random"
        # As with the peers, the messages in flight are the bound, and not the requests.
        return f"{flags} --key-pattern none {generator.UNBOUNDED_REQUESTS}"


@dataclass
class Target:
    servers: str
    topic: str
    # They include `records`.
    counters: Callable[[], Sample]
    # Fails unless that many records have arrived.
    confirm: Callable[[int], object]


Contestant = Callable[[Target], Sample]


@dataclass
class Producers:
    race: Race
    load: Load
    # With a folder of certificates, all is sent over TLS.
    certificates: Path | None = None
    warm_up_s: float = 0.5
    window_s: float = 1.5

    def times_s(self, is_jvm: bool = False) -> tuple[float, float]:
        """The warm-up and the window."""
        return self.race.scaled(
            (JVM_WARM_UP_S if is_jvm else self.warm_up_s, self.window_s), (0.1, 1 if is_jvm else 0.4)
        )

    def java_security(self) -> dict[str, str]:
        if not self.certificates:
            return {}
        trust = {"ssl.truststore.type": "PEM", "ssl.truststore.location": f"{self.certificates}/ca.pem"}
        return {"security.protocol": "SSL", **trust}

    def ours(self, driver: str, target: Target, binary: str = BINARY, more_flags: str = "") -> Sample:
        security: list[str | Path] = []
        if self.certificates:
            security = ["--client-config", properties.write(self.race.folder / "tls.properties", self.java_security())]
        flags, folder = f"{self.load.flags()} {more_flags}", self.race.folder
        window, result = generator.observe(
            driver, target.servers, target.topic, flags, target.counters, self.times_s(), folder, binary, security
        )
        target.confirm(result["total_messages"] + generator.unread(result))
        if self.load.rate:
            window |= {f"lateness_{name}": result["latency"]["lateness"][name] for name in ["p50_us", "p99_us"]}
        return window

    def peer(self, command: list[str], target: Target, is_jvm: bool = False) -> Sample:
        log = self.race.folder / "peer.log"
        with started(command, log) as process:
            window = steady_state(process, target.counters, *self.times_s(is_jvm))
            require(not COMPLAINT.search(log.read_text()), "it reports an error")
        return window

    def reads_json(self, command: list[str], target: Target) -> Sample:
        """For a program of ours, which takes the load as its last argument."""
        load = asdict(self.load) | {
            "servers": target.servers,
            "topic": target.topic,
            "request_bytes": self.load.request_bytes,
            "spread": 1 if self.load.has_keys else self.load.partitions,
            "ca_file": self.certificates and f"{self.certificates}/ca.pem",
        }
        return self.peer([*command, json.dumps(load)], target)

    def limit(self, call: str, target: Target) -> Sample:
        return self.reads_json([sys.executable, "-P", socket_limit.__file__, call], target)

    def rdkafka_performance(self, target: Target) -> Sample:
        settings: dict[str, object] = {
            "enable.idempotence": "false",
            "linger.ms": self.load.linger_ms,
            "batch.size": self.load.batch_bytes,
            "batch.num.messages": 1_000_000,
            "message.max.bytes": self.load.request_bytes,
            "queue.buffering.max.messages": self.load.in_flight,
        }
        if self.certificates:
            settings |= {"security.protocol": "ssl", "ssl.ca.location": self.certificates / "ca.pem"}
        flags = f"-P -s {self.load.size} -a {-1 if self.load.acks == 'all' else 1}"
        flags += " -p 0" if self.load.partitions == 1 else ""
        flags += f" -r {self.load.rate}" if self.load.rate else ""
        # Its counts of failures would otherwise stay in its buffer.
        return self.peer(
            ["stdbuf", "-oL", *peers.performance_command(target.servers, target.topic, flags, settings)], target
        )

    def perf_test(self, target: Target) -> Sample:
        # Without a file, it draws random bytes for each record.
        payload, load = self.race.folder / "payload.txt", self.load
        payload.write_text(secrets.token_hex(load.size // 2))
        settings = {
            "acks": load.acks,
            "enable.idempotence": "false",
            "linger.ms": load.linger_ms,
            "batch.size": load.batch_bytes,
            "max.request.size": load.request_bytes,
            "compression.type": load.codec,
            "buffer.memory": max(load.in_flight * (load.size + RECORD_OVERHEAD_BYTES), 4 * load.batch_bytes),
            "max.in.flight.requests.per.connection": 100,
            "send.buffer.bytes": -1,
            **self.java_security(),
        }
        command = [
            *java("org.apache.kafka.tools.ProducerPerformance", *peers.JVM_FLAGS),
            *f"--bootstrap-server {target.servers} --topic {target.topic} --num-records {10**10}".split(),
            *["--throughput", str(load.rate or -1), "--payload-file", load.events or str(payload)],
            "--command-property",
            *(f"{name}={value}" for name, value in settings.items()),
        ]
        return self.peer(command, target, is_jvm=True)

    def contestants(self) -> dict[str, Contestant]:
        """Those that can send the load."""
        load = self.load
        found: dict[str, Contestant] = {name: partial(self.ours, driver) for name, driver in generator.DRIVERS.items()}
        found[peers.FRANZ] = partial(self.reads_json, [str(peers.GO_PEER), "produce"])
        if not (load.has_keys or load.events):
            found[peers.PERFORMANCE] = self.rdkafka_performance
        if not load.has_keys:
            found[peers.PERF_TEST] = self.perf_test
        # Our programs for these have no TLS, and without keys they write to one partition with acks=1.
        is_simple = not self.certificates and (load.has_keys or (load.partitions, load.acks) == (1, "1"))
        for name in peers.RUST_CLIENTS if is_simple else []:
            if (name, load.codec) != ("partitionline", "zstd"):
                found[name] = partial(self.reads_json, [str(peers.rust_peer(self.race.is_quick)), "produce", name])
        return found
