"""The fixture that several files of tests use."""

from collections.abc import Iterator

import pytest

from scripts.clients.shared_kafka import SharedKafka, shared_kafka


@pytest.fixture(scope="session")
def apache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SharedKafka]:
    with shared_kafka(tmp_path_factory.mktemp("apache")) as kafka:
        yield kafka
