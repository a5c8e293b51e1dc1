"""This module reads topic partitions between two offsets."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, nullcontext
from itertools import chain
from typing import Any, cast

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from tocsin.common.errors import RunError
from tocsin.kafka.client.clients import timed_out
from tocsin.kafka.client.cluster import DENIED, Cluster, PartitionId, Topic, with_retries
from tocsin.kafka.client.stalls import Reader

Offsets = Mapping[PartitionId, int]

BATCH = 2000
PATIENCE = 10.0
"""A caller that has other duties gives up after this many seconds without a record."""


def fetch(consumer: Consumer, timeout: float, most: int = BATCH) -> list[Message]:
    """Returns the messages and events that are there. It waits for the first, but not for a full batch."""
    if messages := consumer.consume(most, 0):
        return messages
    first = consumer.poll(timeout)
    return [] if first is None else [first, *consumer.consume(most, 0)]


def _fetch_input(reader: Reader, timeout: float) -> list[Message]:
    """Does as `fetch`, but through `fetch_runs`, so that an input topic is always read in the same way."""
    runs = reader.fetch_runs(BATCH, timeout)
    return [message for run in runs for message in ([run] if isinstance(run, Message) else run)]


def tp_of(message: Message) -> PartitionId:
    return message.topic() or "", message.partition() or 0


def reached(message: Message) -> int | None:
    """Returns the offset of an end-of-partition event, and None for any other event. It takes no record.

    Raises RunError if the event is a fatal error, or says that an ACL is missing.
    """
    error = message.error()
    assert error is not None
    if error.code() in DENIED or error.fatal():
        raise RunError(f"can't read {message.topic() or 'from Kafka'}: {error.str()}")
    return message.offset() if error.code() == KafkaError._PARTITION_EOF else None


def read_to(
    consumer: Consumer, starts: Offsets, ends: Offsets, wait: float = 0.05, is_input: bool = False
) -> Iterator[list[Message]]:
    """Assigns the consumer, and yields batches of committed records until each partition is at its end or past it.

    While it waits, it yields an empty list every `wait` seconds. It watches end-of-partition events too, since
    transaction markers take offsets, and so no record need lie just before an end.
    """
    waiting = {tp for tp, start in starts.items() if start < ends[tp]}
    consumer.assign([TopicPartition(*tp, starts[tp]) for tp in waiting])
    several_topics = len({topic for topic, _ in waiting}) > 1
    while waiting:
        records = _fetch_input(cast(Reader, consumer), wait) if is_input else fetch(consumer, wait)
        if any(map(Message.error, records)):
            for event in filter(Message.error, records):
                if (offset := reached(event)) is not None and offset >= ends[tp_of(event)]:
                    waiting.discard(tp_of(event))
            records = [message for message in records if message.error() is None]
        for tp, last in _lasts(records, several_topics).items():
            if (last.offset() or 0) + 1 >= ends[tp]:
                waiting.discard(tp)
        yield records
    consumer.unassign()


def read_range(
    cluster: Cluster,
    group: str,
    starts: Offsets,
    ends: Offsets,
    patience: float = math.inf,
    reader: Consumer | None = None,
    is_input: bool = False,
    **properties: Any,
) -> Iterator[list[Message]]:
    """Does as `read_to`, but yields no empty lists, and raises KafkaException after `patience` seconds of nothing.

    It creates a reader with these properties, unless it is lent one.
    """
    if all(start >= ends[tp] for tp, start in starts.items()):
        return
    with closing(cluster.clients.reader(group, **properties)) if reader is None else nullcontext(reader) as consumer:
        deadline = time.monotonic() + patience
        for messages in read_to(consumer, starts, ends, is_input=is_input):
            if messages:
                yield messages
                deadline = time.monotonic() + patience
            elif time.monotonic() > deadline:
                raise timed_out(f"nothing comes from {min(starts)[0]}")


def read_all(cluster: Cluster, group: str, tps: list[PartitionId]) -> Iterator[list[Message]]:
    """Yields all that the topic partitions hold now. It waits for open transactions to end."""
    starts, ends = with_retries(lambda: (cluster.starts(tps), cluster.ends(tps)))
    return read_range(cluster, group, starts, ends)


def _lasts(records: list[Message], several_topics: bool) -> dict[PartitionId, Message]:
    """Returns the last record of each topic partition. With one topic, it makes no Python call for the others."""
    lasts = records if several_topics else dict(zip(map(Message.partition, records), records, strict=True)).values()
    return {tp_of(record): record for record in lasts}


def newest(cluster: Cluster, group: str, topic: Topic, count: int) -> list[Message]:
    """Returns about `count` of an input topic's newest messages, from all partitions. Raises KafkaException."""
    firsts, ends = cluster.starts(topic.tps), cluster.readable_ends(topic.tps)
    starts = {tp: max(firsts[tp], end - max(count // topic.partitions, 2)) for tp, end in ends.items()}
    return list(chain.from_iterable(read_range(cluster, group, starts, ends, PATIENCE, is_input=True)))
