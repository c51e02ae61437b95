"""Tests with real clients, and against Apache Kafka: `scripts/interop`."""
