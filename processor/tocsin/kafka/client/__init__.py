"""Kafka's clients: their settings, reading, writing, transactions and the consumer group."""
