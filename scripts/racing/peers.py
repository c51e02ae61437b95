"""Builds the other contestants, and our Go program."""

import json
import os
import shutil
import subprocess
import tempfile
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from scripts.harness.apache_kafka import java
from scripts.harness.bench import ROOT, output_of
from scripts.racing.rounds import progress, require

HOME = ROOT / "target/race"
GO_PEER = HOME / "go-peer"
GO_MODULE = ROOT / "scripts"
RUST_PACKAGE = ROOT / "scripts/rust-peer"
RUST_CLIENTS = ["kacrab", "krafka", "partitionline"]
PERF_TEST = "`kafka-producer-perf-test`"
FRANZ = "franz-go"
PERFORMANCE = "`rdkafka_performance`"
# What Kafka's start scripts give the broker and the tools alike.
JVM_FLAGS = [
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
]


def build(folder: Path, *command: str | Path) -> str:
    done = subprocess.run(command, cwd=folder, check=False, capture_output=True, text=True, timeout=3000)
    require(done.returncode == 0, f"{command} ended with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr}")
    return done.stdout


@cache
def rdkafka_sys() -> Any:
    host = next(line.split()[1] for line in build(ROOT, "rustc", "-vV").splitlines() if line.startswith("host:"))
    metadata = build(ROOT, "cargo", "metadata", "--locked", "--format-version", "1", "--filter-platform", host)
    return next(package for package in json.loads(metadata)["packages"] if package["name"] == "rdkafka-sys")


def rdkafka_performance() -> Path:
    return HOME / f"rdkafka_performance-tls-{rdkafka_sys()['version']}"


def build_rdkafka_performance() -> None:
    if rdkafka_performance().exists():
        return
    HOME.mkdir(parents=True, exist_ok=True)
    progress("Building rdkafka_performance, once")
    headers = subprocess.run(["cc", "-E", "-"], input=b"#include <openssl/ssl.h>", check=False, capture_output=True)
    require(headers.returncode == 0, "rdkafka_performance needs OpenSSL's headers, which Debian has in libssl-dev")
    with tempfile.TemporaryDirectory(dir=HOME) as name:
        source = Path(name, "librdkafka")
        shutil.copytree(Path(rdkafka_sys()["manifest_path"]).parent / "librdkafka", source)
        unused = [f"--disable-{part}" for part in ["gssapi", "curl", "zlib", "zstd", "lz4-ext"]]
        # Its own flags are -O2, as in the crate's build; -g0 only saves time.
        build(source, "bash", "configure", "--no-download", "--CFLAGS=-g0", "--enable-ssl", *unused)
        build(source, "make", f"-j{os.cpu_count()}", "-C", "src", "librdkafka.a")
        inputs = ["examples/rdkafka_performance.c", "src/librdkafka.a"]
        libraries = ["-lssl", "-lcrypto", "-lm", "-ldl", "-lpthread", "-lrt"]
        build(source, "cc", "-O2", "-Isrc", "-o", "built", *inputs, *libraries)
        (source / "built").rename(rdkafka_performance())


def rust_peer(is_quick: bool) -> Path:
    return HOME / "rust" / ("debug" if is_quick else "release") / "rust-peer"


def build_rust_peer(is_quick: bool) -> None:
    if not rust_peer(is_quick).exists():
        progress("Building the Rust peers, once")
    profile = "dev" if is_quick else "release"
    build(RUST_PACKAGE, "cargo", "build", "--locked", "--profile", profile, "--target-dir", HOME / "rust")


def rust_versions() -> dict[str, str]:
    locked = tomllib.loads((RUST_PACKAGE / "Cargo.lock").read_text())["package"]
    return {package["name"]: package["version"] for package in locked if package["name"] in RUST_CLIENTS}


def install(needs_clients: bool, is_quick: bool) -> None:
    missing = [
        name for name in ["cargo", "cc", "make", "go", "java", "javac", "mvn", "openssl"] if not shutil.which(name)
    ]
    require(not missing, f"the race needs these on the path: {', '.join(missing)}")
    HOME.mkdir(parents=True, exist_ok=True)
    build(GO_MODULE, "go", "vet", "./go-peer")
    build(GO_MODULE, "go", "build", "-o", GO_PEER, "./go-peer")
    if needs_clients:
        build_rdkafka_performance()
        build_rust_peer(is_quick)
    java("kafka.Kafka")


def go_peer(*arguments: object) -> Any:
    return json.loads(output_of(GO_PEER, *map(str, arguments)))


def performance_command(servers: str, topic: str, flags: str, settings: dict[str, object]) -> list[str]:
    pairs = [f"-X{name}={value}" for name, value in {"socket.nagle.disable": "true", **settings}.items()]
    return [str(rdkafka_performance()), "-b", servers, "-t", topic, *flags.split(), *pairs]


if __name__ == "__main__":
    build_rdkafka_performance()
    build_rust_peer(is_quick=True)
