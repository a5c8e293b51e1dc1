"""Reads topics between two offsets."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, nullcontext
from itertools import chain
from typing import Any, cast

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tocsin.common.errors import RunError
from tocsin.kafka.client.cluster import DENIED, Cluster, PartitionId, Topic, with_retries
from tocsin.kafka.client.stalls import Reader

BATCH = 2000
PATIENCE = 10.0
"""For a reader that has other duties."""


def fetch(consumer: Consumer, timeout: float, most: int = BATCH) -> list[Message]:
    """What is there, without waiting for a full batch."""
    if messages := consumer.consume(most, 0):
        return messages
    first = consumer.poll(timeout)
    return [] if first is None else [first, *consumer.consume(most, 0)]


def fetch_input(reader: Reader, timeout: float) -> list[Message]:
    """As `fetch`, for the code that looks at the messages of an input topic one by one."""
    runs = reader.fetch_runs(BATCH, timeout)
    return [message for run in runs for message in ([run] if isinstance(run, Message) else run)]


def tp_of(message: Message) -> PartitionId:
    return message.topic() or "", message.partition() or 0


def reached(message: Message) -> int | None:
    """For an event and not a record: the offset that an end of partition stands at."""
    error = message.error()
    assert error is not None
    if error.code() in DENIED or error.fatal():
        raise RunError(f"can't read {message.topic() or 'from Kafka'}: {error.str()}")
    return message.offset() if error.code() == KafkaError._PARTITION_EOF else None


def read_to(
    consumer: Consumer,
    starts: Mapping[PartitionId, int],
    ends: Mapping[PartitionId, int],
    wait: float = 0.05,
    is_input: bool = False,
) -> Iterator[list[Message]]:
    """Committed records, to the ends at least. Gives an empty list now and then while it waits.

    No record need lie just before an end, since transaction markers take offsets too.
    """
    waiting = {tp for tp, start in starts.items() if start < ends[tp]}
    consumer.assign([TopicPartition(*tp, starts[tp]) for tp in waiting])
    several_topics = len({topic for topic, _ in waiting}) > 1
    while waiting:
        records = fetch_input(cast(Reader, consumer), wait) if is_input else fetch(consumer, wait)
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
    starts: Mapping[PartitionId, int],
    ends: Mapping[PartitionId, int],
    patience: float = math.inf,
    reader: Consumer | None = None,
    is_input: bool = False,
    **properties: Any,
) -> Iterator[list[Message]]:
    """As `read_to`, but it raises KafkaException once nothing has come for `patience` seconds.

    It makes a reader of its own, unless it is lent one.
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
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"nothing comes from {min(starts)[0]}"))


def read_all(cluster: Cluster, group: str, tps: list[PartitionId]) -> Iterator[list[Message]]:
    """What is there now. It waits for open transactions to end."""
    starts, ends = with_retries(lambda: (cluster.starts(tps), cluster.ends(tps)))
    return read_range(cluster, group, starts, ends)


def _lasts(records: list[Message], several_topics: bool) -> dict[PartitionId, Message]:
    lasts = records if several_topics else dict(zip(map(Message.partition, records), records, strict=True)).values()
    return {tp_of(record): record for record in lasts}


def newest(cluster: Cluster, group: str, topic: Topic, count: int) -> list[Message]:
    """About that many, from all partitions. Raises KafkaException."""
    firsts, ends = cluster.starts(topic.tps), cluster.readable_ends(topic.tps)
    starts = {tp: max(firsts[tp], end - max(count // topic.partitions, 2)) for tp, end in ends.items()}
    return list(chain.from_iterable(read_range(cluster, group, starts, ends, PATIENCE, is_input=True)))
