"""An app's topics, group offsets and dumps in one file, and the way back from that file onto a broker.

The stored bytes go back as they were, at the same offsets and under the same names. Two things can't be kept, and
each is replaced by bytes of the same length: a topic's id, which the broker chooses, and the end of a silence, which
would otherwise lie in the past one day. Messages get new Kafka timestamps, so that retention leaves them alone.
"""

import lzma
import time
from contextlib import closing
from io import BytesIO
from pathlib import Path

import fastavro
import msgspec
from confluent_kafka import Consumer, TopicCollection, TopicPartition

from tests.support.waiting import PATIENCE, wait_for

FILE = Path(__file__).with_name("fd79b18.msgpack.xz")


class Topic(msgspec.Struct):
    id: str
    config: dict[str, str]
    partitions: list[list[tuple[int, bytes | None, bytes | None]]]
    """The offset, key and value of each committed message."""
    ends: list[int]


class Saved(msgspec.Struct):
    topics: dict[str, Topic]
    offsets: list[tuple[str, int, int, str]]
    """The consumer group's: a topic, a partition, an offset and its metadata."""
    dumps: dict[str, bytes]
    delivered: list[dict]
    """The notices that the sinks had accepted."""
    silence_end: int

    def write(self):
        FILE.write_bytes(lzma.compress(msgspec.msgpack.encode(self)))

    @staticmethod
    def read():
        return msgspec.msgpack.decode(lzma.decompress(FILE.read_bytes()), type=Saved)

    def put_back(self, app):
        kafka = app.kafka
        for name, topic in self.topics.items():
            kafka.create(name, len(topic.partitions), topic.config)
        changes = {topic.id.encode(): topic_id(kafka, name).encode() for name, topic in self.topics.items()}
        changes[_avro_long(self.silence_end)] = _avro_long(int((time.time() + 86_400) * 10**6))

        def mapped(value):
            for old, new in changes.items():
                assert len(old) == len(new)
                value = value and value.replace(old, new)
            return value

        producer = kafka.begin("", [])
        producer.abort_transaction(PATIENCE)
        for name, topic in self.topics.items():
            for number, (messages, end) in enumerate(zip(topic.partitions, topic.ends, strict=True)):
                messages = {offset: (key, mapped(value)) for offset, key, value in messages}
                _write_at_offsets(kafka, producer, name, number, messages, end)
        # The broker writes a transaction's marker after it has answered the commit.
        ends = {name: dict(enumerate(topic.ends)) for name, topic in self.topics.items()}
        wait_for(lambda: {name: kafka.ends(name) for name in ends} == ends, "the topics to end where they did")
        with closing(consumer(app)) as group:
            offsets = [TopicPartition(*place, mapped(metadata.encode()).decode()) for *place, metadata in self.offsets]
            assert not any(tp.error for tp in group.commit(offsets=offsets, asynchronous=False))
        for path, content in self.dumps.items():
            (file := app.folder / "dumps" / app.name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)


def clear(app):
    """The app's name is fixed, so a broker that is kept running may have its topics from an earlier run."""
    kafka = app.kafka
    for name in kafka.admin.list_topics(timeout=PATIENCE).topics:
        if name.startswith(f"{app.name}."):
            kafka.delete(name)


def topic_id(kafka, name):
    return str(kafka.admin.describe_topics(TopicCollection([name]))[name].result().topic_id)


def consumer(app):
    return Consumer({"bootstrap.servers": app.kafka.address, "group.id": app.name, "enable.auto.commit": False})


def _write_at_offsets(kafka, producer, topic, partition, messages, end):
    """A gap of one is a transaction's marker, so the messages before it go in a transaction too.

    What was deleted from the start is made up of fillers, which are deleted in turn.
    """
    first = min(messages, default=end)
    if first:
        kafka.send(topic, [(b"filler", b"")] * first, partition=partition)
        kafka.expire(topic, {partition: first})
    run = []
    for offset in range(first, end):
        if offset in messages:
            run.append(messages[offset])
            continue
        assert run, f"{topic} had an aborted or an empty transaction: record the app again"
        producer.begin_transaction()
        kafka.send(topic, run, producer, partition=partition)
        producer.commit_transaction(PATIENCE)
        run = []
    kafka.send(topic, run, partition=partition)


def _avro_long(number):
    fastavro.schemaless_writer(buffer := BytesIO(), "long", number)
    return buffer.getvalue()
