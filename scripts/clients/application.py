"""Somebody else's consumer, which notes all that happens to it."""

import threading
from collections import defaultdict
from pathlib import Path
from typing import Any, Self

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]  # Documented, but not declared as exported.

from scripts.clients.shared_kafka import SharedKafka
from scripts.harness.bench import DEADLINE_S, eventually

PARTITIONS = 3
# In each partition: where the application commits, and how many messages follow.
COMMITTED, UNCOMMITTED = 30, 70


class Application:
    """Commits once and never again, so any later move of its offsets is another's doing."""

    def __init__(self, kafka: SharedKafka, group: str, topic: str, is_live: bool) -> None:
        self.kafka, self.group, self.topic, self.is_live = kafka, group, topic, is_live
        self.settings = {"bootstrap.servers": kafka.servers, "group.id": group, "auto.offset.reset": "earliest"}
        self.rebalances: list[str] = []
        self.offsets_read: defaultdict[int, list[int]] = defaultdict(list)
        self.is_stopping = threading.Event()
        self.thread = threading.Thread(target=self.poll, daemon=True)

    def __enter__(self) -> Self:
        self.kafka.create_topic(self.topic, [[1], [2], [1]])
        self.kafka.write(self.topic, PARTITIONS, PARTITIONS * COMMITTED)
        # It hears of a rebalance at its next heartbeat.
        self.consumer = Consumer({**self.settings, "enable.auto.commit": False, "heartbeat.interval.ms": 100})
        self.consumer.subscribe(
            [self.topic],
            on_assign=lambda _, partitions: self.rebalances.append(f"assigned {len(partitions)}"),
            on_revoke=lambda _, partitions: self.rebalances.append(f"revoked {len(partitions)}"),
        )
        eventually("the application", lambda: self.read(PARTITIONS * COMMITTED) == PARTITIONS * COMMITTED)
        self.consumer.commit(offsets=self.partitions(COMMITTED), asynchronous=False)
        self.rebalances.clear()
        # From here on, only that thread may call the consumer.
        self.thread.start()
        if not self.is_live:
            self.stop()
        self.kafka.write(self.topic, PARTITIONS, PARTITIONS * UNCOMMITTED)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def read(self, most: int) -> int:
        """Gives how many messages it has read in all."""
        messages: list[Any] = self.consumer.consume(most, 0.1)
        for message in messages:
            if not message.error():
                self.offsets_read[message.partition()].append(message.offset())
        return sum(map(len, self.offsets_read.values()))

    def poll(self) -> None:
        while not self.is_stopping.is_set():
            self.read(UNCOMMITTED)

    def stop(self) -> None:
        if not self.is_stopping.is_set():
            self.is_stopping.set()
            self.thread.join(DEADLINE_S)
            self.consumer.close()

    def partitions(self, offset: int) -> list[TopicPartition]:
        return [TopicPartition(self.topic, partition, offset) for partition in range(PARTITIONS)]

    def catch_up(self) -> list[int]:
        """Waits until it has read the last message of each partition, and gives their end offsets."""
        answers = self.kafka.admin.list_offsets({one: OffsetSpec.latest() for one in self.partitions(0)})
        ends = [answers[one].result(DEADLINE_S).offset for one in sorted(answers, key=lambda one: one.partition)]
        eventually("the application", lambda: all(end - 1 in self.offsets_read[p] for p, end in enumerate(ends)))
        return ends

    def committed(self) -> dict[tuple[str, int], int]:
        """The offsets of its group, in any topic."""
        answer = self.kafka.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(self.group)])
        return {
            (one.topic, one.partition): one.offset for one in answer[self.group].result(DEADLINE_S).topic_partitions
        }

    def properties(self, folder: Path) -> Path:
        """Its settings, as a Java application would keep them."""
        deserializer = "org.apache.kafka.common.serialization.ByteArrayDeserializer"
        settings = {**self.settings, "key.deserializer": deserializer, "value.deserializer": deserializer}
        file = folder / "consumer.properties"
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        return file
