"""A network namespace for each node, joined to a hub in which the benchmark runs, and a link that can be made bad."""

import fcntl
import os
import random
import select
import struct
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from scripts.harness.bench import output_of

NODES = [1, 2, 3]
HUB_ADDRESS = "10.77.0.100"
MTU = 9000
TUNSETIFF, IFF_TUN_NO_PI = 0x400454CA, 0x1001


def address(node: int) -> str:
    return f"10.77.0.{node}"


def ip(namespace: str, command: str) -> None:
    output_of("ip", "-n", namespace, *command.split())


def route(hub: str, node: int, device: str) -> None:
    """Both ends of a node's link have the same name."""
    ip(hub, f"route replace {address(node)} dev {device} src {HUB_ADDRESS}")
    via = f"via {HUB_ADDRESS} onlink" if device.startswith("veth") else ""
    ip(f"{hub}-{node}", f"route replace default dev {device} {via} src {address(node)}")


@contextmanager
def namespaces() -> Iterator[str]:
    """Gives the hub's name. A node's is that, a dash and its id."""
    hub = f"chronik-{os.getpid()}"
    with ExitStack() as stack:
        for name, own in [(hub, HUB_ADDRESS), *((f"{hub}-{node}", address(node)) for node in NODES)]:
            output_of("ip", "netns", "add", name)
            stack.callback(output_of, "ip", "netns", "delete", name)
            ip(name, "link set lo up")
            ip(name, f"address add {own}/32 dev lo")
            settings = "cd /proc/sys/net/ipv4; echo 1 >ip_forward; echo 0 | tee conf/*/rp_filter"
            output_of("ip", "netns", "exec", name, "sh", "-c", settings)
        for node in NODES:
            ip(hub, f"link add veth{node} mtu {MTU} type veth peer name veth{node} mtu {MTU} netns {hub}-{node}")
            for name in [hub, f"{hub}-{node}"]:
                ip(name, f"link set veth{node} up")
            route(hub, node, f"veth{node}")
        yield hub


@dataclass
class Link:
    """What happens to each packet, in each direction."""

    delay_s: float = 0
    loss: float = 0


def relay(ends: list[int], link: Link, stop: threading.Event) -> None:
    waiting: deque[tuple[float, int, bytes]] = deque()
    while not stop.is_set():
        timeout = max(0.0, min(0.05, waiting[0][0] - time.monotonic())) if waiting else 0.05
        for end in select.select(ends, [], [], timeout)[0]:
            packet = os.read(end, MTU)
            if random.random() >= link.loss:
                waiting.append((time.monotonic() + link.delay_s, ends[1 - ends.index(end)], packet))
        while waiting and waiting[0][0] <= time.monotonic():
            with suppress(OSError):
                os.write(*waiting.popleft()[1:])


@contextmanager
def relayed_link(hub: str, node: int) -> Iterator[Link]:
    """Passes a node's packets through this process, as not every kernel has netem. Call it within the hub."""
    link, stop, ends = Link(), threading.Event(), []
    with ExitStack() as stack:
        for name in [f"{hub}-{node}", hub]:
            ends.append(os.open("/dev/net/tun", os.O_RDWR))
            stack.callback(os.close, ends[-1])
            fcntl.ioctl(ends[-1], TUNSETIFF, struct.pack("16sH22x", b"relay", IFF_TUN_NO_PI))
            ip(hub, f"link set relay netns {name}")
            ip(name, f"link set relay mtu {MTU} txqueuelen 10000 up")
        thread = threading.Thread(target=relay, args=(ends, link, stop))
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        stack.callback(route, hub, node, f"veth{node}")
        route(hub, node, "relay")
        yield link
