"""The record batches in the files of Apache Kafka's logs."""

import gzip
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

LENGTH, CODEC_AT, COUNT = slice(8, 12), 22, slice(57, 61)
HEADER_BYTES = 61
NO_CODEC = 0


@dataclass
class Batch:
    stored: bytes

    @property
    def records(self) -> int:
        return int.from_bytes(self.stored[COUNT])

    @property
    def plain_bytes(self) -> int:
        """Its size without compression. Only gzip is understood."""
        if self.stored[CODEC_AT] & 7 == NO_CODEC:
            return len(self.stored)
        return HEADER_BYTES + len(gzip.decompress(self.stored[HEADER_BYTES:]))


def batches(folder: Path, topic: str) -> Iterator[Batch]:
    """Those of every replica under a cluster's folder."""
    for segment in folder.glob(f"node-*/data/{topic}-[0-9]/*.log"):
        # The cleaner may have removed it since.
        with suppress(FileNotFoundError), segment.open("rb") as file:
            while start := file.read(LENGTH.stop):
                yield Batch(start + file.read(int.from_bytes(start[LENGTH])))
