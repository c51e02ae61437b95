"""Starts what the scripts run against: our cluster, Apache Kafka, and what a secured Kafka needs."""
