"""One load at a fixed rate, sent by the Java application or by our generator."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts.harness.apache_kafka import compiled, java
from scripts.harness.bench import output_of
from scripts.racing import generator
from scripts.racing.peers import JVM_FLAGS
from scripts.racing.processes import Process, conversing, next_answer
from scripts.racing.rounds import Sample, require

JAVA, LIKE_JAVA = "Java", "`--like java`"
MESSAGE_BYTES = 1024
# Of the rate, as for the warning `rate_not_met`.
HELD_SHARE = 0.95


@dataclass(frozen=True)
class Load:
    """What is None is left to each client's defaults."""

    rate: int
    partitions: int = 6
    keys: str = "random"
    acks: str = "all"
    linger_ms: int | None = None
    compression: str | None = None

    @property
    def random_share(self) -> float:
        """The rest of a payload is zeros, which gives a codec something to do."""
        return 0.5 if self.compression else 1

    def flags(self) -> str:
        flags = f"-s {MESSAGE_BYTES} --rate-limit {self.rate} --key-pattern {self.keys} --acks {self.acks}"
        if self.linger_ms is not None:
            flags += f" --linger-ms {self.linger_ms}"
        if self.compression:
            flags += f" --compression {self.compression} --random-share {self.random_share:.0%}"
        return flags

    def java_settings(self) -> dict[str, str]:
        settings = {"acks": self.acks, "linger.ms": self.linger_ms, "compression.type": self.compression}
        return {name: str(value) for name, value in settings.items() if value is not None}


@dataclass(frozen=True)
class Times:
    warm_up_s: float
    window_s: float


def sample(load: Load, p50_us: int | None, p99_us: int | None, messages_per_s: float, missing: int) -> Sample:
    require(p50_us is not None, "no message succeeded")
    return {
        "p50_us": p50_us or 0,
        "p99_us": p99_us or 0,
        "held": missing == 0 and messages_per_s >= HELD_SHARE * load.rate,
        "messages_per_s": messages_per_s,
    }


@dataclass
class Application:
    process: Process
    servers: str

    def run(self, topic: str, load: Load, times: Times) -> Any:
        """Gives the `Outcome` of PacedProducer.java."""
        order = {
            "settings": {"bootstrap.servers": self.servers, **load.java_settings()},
            "topic": topic,
            "rate": load.rate,
            "warm_up_s": times.warm_up_s,
            "window_s": times.window_s,
            "size": MESSAGE_BYTES,
            "keys": load.keys,
            "random_share": load.random_share,
        }
        assert self.process.stdin
        self.process.stdin.write(f"{json.dumps(order)}\n".encode())
        return next_answer(self.process)

    def measure(self, topic: str, load: Load, times: Times) -> Sample:
        outcome = self.run(topic, load, times)
        missing = outcome["failed"] + outcome["unsent"]
        return sample(load, outcome["p50_us"], outcome["p99_us"], outcome["messages_per_s"], missing)


@contextmanager
def application(servers: str) -> Iterator[Application]:
    main_class = compiled(Path(__file__).with_name("PacedProducer.java"))
    # The generator's timers have this slack. With the default, the application's sleeps would end 50 µs later.
    punctually = ["sh", "-c", 'echo 1000 >/proc/self/timerslack_ns && exec "$@"', "sh"]
    with conversing(*punctually, *java(main_class, *JVM_FLAGS, "-Xms512m")) as process:
        yield Application(process, servers)


def ours(client: str, servers: str, topic: str, load: Load, times: Times, more_flags: str = "") -> Sample:
    flags = f"{load.flags()} -d {times.window_s * 1000:.0f}ms {more_flags}"
    result = json.loads(output_of(*generator.command(client, servers, topic, flags, "-", times.warm_up_s)))
    missing = result["failed_messages"] + result["unsent_messages"]
    latencies_us = result["latency_p50_us"], result["latency_p99_us"]
    return {
        **sample(load, *latencies_us, result["throughput_msg_per_sec"], missing),
        "client_bound": any(warning["code"] == "client_bound" for warning in result["warnings"]),
    }
