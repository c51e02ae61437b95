"""Three of the broker's test clients: LIBRARY JOB SERVERS TOPIC [GROUP]. test_clients.py describes the jobs."""

import asyncio
import os
import signal
import ssl
import sys
import threading
from collections.abc import Sized
from typing import Any

import aiokafka
import aiokafka.admin
import confluent_kafka
import confluent_kafka.admin
import kafka
import kafka.admin

is_over = threading.Event()


def login() -> dict[str, Any]:
    """In the names of kafka-python and aiokafka."""
    if "SCRAM_USER" not in os.environ:
        return {}
    return {
        "security_protocol": "SASL_SSL",
        "ssl_context": ssl.create_default_context(cafile=os.environ["AUTHORITY_FILE"]),
        "sasl_mechanism": "SCRAM-SHA-512",
        "sasl_plain_username": os.environ["SCRAM_USER"],
        "sasl_plain_password": os.environ["SCRAM_PASSWORD"],
    }


def records() -> list[dict[str, Any]]:
    rows = [[None if f == "null" else bytes.fromhex(f) for f in line.strip().split(":")] for line in sys.stdin]
    return [{"key": key, "value": value, "headers": [("h", header)]} for key, value, header in rows]


def show(key: Any, value: Any, headers: Any) -> None:
    print(":".join("null" if field is None else field.hex() for field in [key, value, headers[0][1]]), flush=True)


def show_assigned(partitions: Sized) -> None:
    if partitions:
        print("assigned", flush=True)


def group_settings(group: str) -> dict[str, Any]:
    protocol = os.environ.get("GROUP_PROTOCOL", "classic")
    classic = {"partition.assignment.strategy": "cooperative-sticky", "session.timeout.ms": 10_000}
    own = {"group.id": group, "auto.offset.reset": "earliest", "group.protocol": protocol}
    return own | (classic if protocol == "classic" else {})


def transform(settings: dict[str, Any], topic: str, group: str) -> None:
    def from_what_is_committed() -> confluent_kafka.Consumer:
        consumer = confluent_kafka.Consumer(settings | group_settings(group) | {"enable.auto.commit": False})
        consumer.subscribe([topic])
        return consumer

    producer = confluent_kafka.Producer(settings | {"transactional.id": os.environ["TRANSACTIONAL_ID"]})
    producer.init_transactions(60)
    consumer, number = from_what_is_committed(), 0
    while not is_over.is_set():
        messages: list[Any] = [message for message in consumer.consume(20, 0.1) if not message.error()]
        if not messages:
            continue
        number += 1
        producer.begin_transaction()
        for message in messages:
            producer.produce(f"{topic}-out", message.value(), message.key(), headers=message.headers())
        offsets = consumer.position(consumer.assignment())
        try:
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), 60)
        except confluent_kafka.KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
            producer.abort_transaction(60)
            consumer.close()
            consumer = from_what_is_committed()
            continue
        if str(number) == os.environ.get("STALL_AT"):
            producer.flush(60)
            print("open", flush=True)
            is_over.wait()
        producer.commit_transaction(60)
        print("committed", flush=True)


def with_confluent(job: str, servers: str, topic: str, group: str = "") -> None:
    settings: dict[str, Any] = {"bootstrap.servers": servers}
    if "SCRAM_USER" in os.environ:
        settings |= {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": os.environ["AUTHORITY_FILE"],
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": os.environ["SCRAM_USER"],
            "sasl.password": os.environ["SCRAM_PASSWORD"],
        }
    if job == "produce":
        producer = confluent_kafka.Producer(settings | {"compression.type": "zstd", "enable.idempotence": True})
        for record in records():
            producer.produce(topic, **record)
        producer.flush(60)
    elif job == "transform":
        transform(settings, topic, group)
    elif job == "consume":
        consumer = confluent_kafka.Consumer(settings | group_settings(group))
        consumer.subscribe([topic], on_assign=lambda _, partitions: show_assigned(partitions))
        while not is_over.is_set():
            if (message := consumer.poll(0.1)) is not None and not message.error():
                show(message.key(), message.value(), message.headers())
        consumer.close()
    else:
        admin, new = confluent_kafka.admin.AdminClient(settings), confluent_kafka.cimpl.NewTopic(topic, 4, 3)
        (admin.create_topics([new]) if job == "create" else admin.delete_topics([topic]))[topic].result(60)


def listener(base: type) -> Any:
    on_assigned = staticmethod(show_assigned)
    return type(
        "Listener", (base,), {"on_partitions_assigned": on_assigned, "on_partitions_revoked": lambda *_: None}
    )()


def with_kafka_python(job: str, servers: str, topic: str, group: str = "") -> None:
    settings = {"bootstrap_servers": servers, **login()}
    if job == "produce":
        producer = kafka.KafkaProducer(**settings, acks="all", compression_type="gzip")
        for outcome in [producer.send(topic, **record) for record in records()]:
            outcome.get(60)
    elif job == "consume":
        consumer = kafka.KafkaConsumer(**settings, group_id=group, auto_offset_reset="earliest")
        consumer.subscribe([topic], listener=listener(kafka.ConsumerRebalanceListener))
        while not is_over.is_set():
            for message in [message for batch in consumer.poll(1000).values() for message in batch]:
                show(message.key, message.value, message.headers)
        consumer.close()
    elif job == "create":
        kafka.KafkaAdminClient(**settings).create_topics([kafka.admin.NewTopic(topic, 4, 3)])
    else:
        kafka.KafkaAdminClient(**settings).delete_topics([topic])


async def with_aiokafka(job: str, servers: str, topic: str, group: str = "") -> None:
    settings = {"bootstrap_servers": servers, **login()}
    if job == "produce":
        async with aiokafka.AIOKafkaProducer(**settings, acks="all", compression_type="lz4") as producer:
            await asyncio.gather(*[await producer.send(topic, **record) for record in records()])
    elif job == "consume":
        consumer = aiokafka.AIOKafkaConsumer(**settings, group_id=group, auto_offset_reset="earliest")
        consumer.subscribe([topic], listener=listener(aiokafka.ConsumerRebalanceListener))
        async with consumer:
            while not is_over.is_set():
                for message in [m for batch in (await consumer.getmany(timeout_ms=100)).values() for m in batch]:
                    show(message.key, message.value, message.headers)
    else:
        admin = aiokafka.admin.AIOKafkaAdminClient(**settings)
        await admin.start()
        new = aiokafka.admin.NewTopic(topic, 4, 3)
        await (admin.create_topics([new]) if job == "create" else admin.delete_topics([topic]))
        await admin.close()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: is_over.set())
    if sys.argv[1] == "aiokafka":
        asyncio.run(with_aiokafka(*sys.argv[2:]))
    else:
        (with_confluent if sys.argv[1] == "confluent-kafka" else with_kafka_python)(*sys.argv[2:])
