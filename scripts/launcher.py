#!/usr/bin/env python3
"""What the commands in scripts/checks link to: runs the module of the link's name, from any directory."""

import os
import sys
from pathlib import Path

MODULES = {
    "apache_kafka": "scripts.harness.apache_kafka",
    "broker_limits": "scripts.measurements.broker_limits",
    "broker_security": "scripts.measurements.broker_security",
    "control_plane": "scripts.measurements.control_plane",
    "real_clusters": "scripts.measurements.real_clusters",
    "workloads": "scripts.measurements.workloads",
}


def main() -> None:
    called = Path(__file__)
    if called.stem not in MODULES:
        sys.exit(f"error: run one of its links in scripts/checks: {', '.join(f'{name}.py' for name in MODULES)}")
    command = [sys.executable, "-P", "-m", MODULES[called.stem], *sys.argv[1:]]
    os.execve(sys.executable, command, {**os.environ, "PYTHONPATH": str(called.resolve().parents[1])})


if __name__ == "__main__":
    main()
