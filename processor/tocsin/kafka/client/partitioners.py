"""These are the functions by which Kafka's clients choose the partition of a message that has a key."""

from collections.abc import Callable

from confluent_kafka import consistent, fnv1a, murmur2

Partitioner = Callable[[bytes, int], int]
"""A partitioner takes a message's key and the topic's partition count, and returns the partition."""

PARTITIONERS: dict[str, Partitioner] = {"murmur2": murmur2, "crc32": consistent, "fnv1a": fnv1a}
