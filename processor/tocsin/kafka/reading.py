"""Reads topics whole."""

from collections.abc import Iterator, Mapping
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from tocsin.errors import RunError
from tocsin.kafka.cluster import DENIED, Cluster, Slot, Topic, patiently

BATCH = 2000


def fetch(consumer: Consumer, timeout: float, most: int = BATCH) -> list[Message]:
    """What is there, without waiting for a full batch."""
    if messages := consumer.consume(most, 0):
        return messages
    first = consumer.poll(timeout)
    return [] if first is None else [first, *consumer.consume(most, 0)]


def slot_of(message: Message) -> Slot:
    return message.topic() or "", message.partition() or 0


def reached(message: Message) -> int | None:
    """For an event and not a record: the offset that an end of partition stands at."""
    error = message.error()
    assert error is not None
    if error.code() in DENIED or error.fatal():
        raise RunError(f"can't read {message.topic() or 'from Kafka'}: {error.str()}")
    return message.offset() if error.code() == KafkaError._PARTITION_EOF else None


def read_to(
    consumer: Consumer, starts: Mapping[Slot, int], ends: Mapping[Slot, int], wait: float = 0.05
) -> Iterator[list[Message]]:
    """Committed records, to the ends at least. Gives an empty list now and then while it waits.

    No record need lie just before an end, since transaction markers take offsets too.
    """
    waiting = {slot for slot, start in starts.items() if start < ends[slot]}
    consumer.assign([TopicPartition(*slot, starts[slot]) for slot in waiting])
    while waiting:
        records = []
        for message in fetch(consumer, wait):
            if message.error() is None:
                records.append(message)
            elif (offset := reached(message)) is not None and offset >= ends[slot_of(message)]:
                waiting.discard(slot_of(message))
        for slot, last in {slot_of(record): record for record in records}.items():
            if (last.offset() or 0) + 1 >= ends[slot]:
                waiting.discard(slot)
        yield records
    consumer.unassign()


def newest(cluster: Cluster, group: str, topic: Topic, count: int) -> list[Message]:
    """About that many, from all partitions."""
    ends, each = patiently(lambda: cluster.readable_ends(topic.slots)), max(count // topic.partitions, 2)
    firsts = patiently(lambda: cluster.starts(topic.slots))
    with closing(cluster.clients.reader(group)) as consumer:
        starts = {slot: max(firsts[slot], end - each) for slot, end in ends.items()}
        return [message for messages in read_to(consumer, starts, ends) for message in messages]
