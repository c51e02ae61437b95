"""The least that sending can cost: one produce request, made beforehand, given to a blocking socket again and again.

The first argument is `write` or `sendfile`. The batch's checksum is left at 0, which only the sink accepts.
"""

import json
import os
import socket
import struct
import sys
import time

LONGEST_RUN_S = 100
BATCH_HEADER_BYTES = 61


def varint(value: int) -> bytes:
    rest, out = (value << 1) ^ (value >> 63), bytearray()
    while rest >= 0x80:
        out.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*out, rest])


def record(index: int, size: int) -> bytes:
    body = b"\0\0" + varint(index) + varint(-1) + varint(size) + os.urandom(size) + b"\0"
    return varint(len(body)) + body


def request(topic: str, size: int, count: int) -> bytes:
    """Of version 3, with acks=1."""
    records = b"".join(record(index, size) for index in range(count))
    length = BATCH_HEADER_BYTES - 12 + len(records)
    batch = struct.pack(">qiibIhiqqqhii", 0, length, -1, 2, 0, 0, count - 1, 0, 0, -1, -1, -1, count) + records
    start = struct.pack(">hhihhhiih", 0, 3, 0, -1, -1, 1, 30_000, 1, len(topic)) + topic.encode()
    body = start + struct.pack(">iii", 1, 0, len(batch)) + batch
    return struct.pack(">i", len(body)) + body


def main() -> None:
    call, load = sys.argv[1], json.loads(sys.argv[2])
    count = max(1, load["batch_bytes"] // len(record(load["batch_bytes"] // load["size"], load["size"])))
    ready, (host, port) = request(load["topic"], load["size"], count), load["servers"].split(":")
    file = os.memfd_create("request")
    os.write(file, ready)
    deadline = time.monotonic() + LONGEST_RUN_S
    with socket.create_connection((host, int(port))) as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while time.monotonic() < deadline:
            for _ in range(max(1, load["in_flight"] // count)):
                sent = os.sendfile(link.fileno(), file, 0, len(ready)) if call == "sendfile" else link.send(ready)
                if sent < len(ready):
                    link.sendall(ready[sent:])
            link.recv(1 << 16)


if __name__ == "__main__":
    main()
