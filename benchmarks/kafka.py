"""The benchmarks' broker, and the topics that they put on it."""

import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from threading import Event

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.model import CONSUMER_TUNING, RunError
from tests.support.broker import kafka_broker

PARTITIONS = 4

_TIMEOUT_SECONDS = 60


class Kafka:
    """Starts its broker on first use, so that a workload from files needs none."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._shared: dict[str, str] = {}
        self.used = False

    @cached_property
    def address(self) -> str:
        self.used = True
        return self._cleanup.enter_context(kafka_broker())

    @cached_property
    def _admin(self) -> AdminClient:
        # At level 2, it keeps quiet about the broker that goes away before it does.
        return AdminClient({"bootstrap.servers": self.address, "log_level": 2})

    @contextmanager
    def fresh_name(self) -> Iterator[str]:
        """A name for topics and groups. Topics that contain it are deleted on leaving.

        Else the broker would be compacting one contender's state during the next one's run.
        """
        name = f"bench-{uuid.uuid4().hex[:12]}"
        try:
            yield name
        except KeyboardInterrupt:
            raise  # Ctrl-C reaches the broker too, so it may not be there to ask.
        except Exception:
            self._delete_topics(name)
            raise
        self._delete_topics(name)

    def shared(self, label: str, records: Callable[[], Iterable[tuple[str, bytes]]]) -> str:
        """The topic of a data set. It is loaded for the first workload that asks, and stays for the others."""
        if label not in self._shared:
            _ = self.address  # The broker must start first, so as to end last.
            topic = f"{self._cleanup.enter_context(self.fresh_name())}.{label}"
            print(f"loading {label}", file=sys.stderr)
            self.create(topic)
            self.load(topic, records())
            self._shared[label] = topic
        return self._shared[label]

    def create(self, topic: str, partitions: int = PARTITIONS) -> None:
        # Kafka Streams stamps its output with the event's time, which is past any retention.
        new = NewTopic(topic, partitions, config={"retention.ms": "-1"})
        self._admin.create_topics([new])[topic].result(_TIMEOUT_SECONDS)
        # The controller answers before a busy broker has learned of the topic.
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while self._admin.list_topics(topic, _TIMEOUT_SECONDS).topics[topic].error and time.monotonic() < deadline:
            time.sleep(0.05)

    def load(self, topic: str, records: Iterable[tuple[str, bytes]], linger_ms: int = 50) -> None:
        """Write keys and values in order, partitioned as a Java producer would."""
        errors: list[KafkaError] = []
        producer = Producer(
            {
                "bootstrap.servers": self.address,
                "compression.type": "lz4",
                "partitioner": "murmur2_random",
                "enable.idempotence": True,
                "linger.ms": linger_ms,
                "log_level": 3,
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: errors.append(error),
            }
        )
        producer.list_topics(topic, _TIMEOUT_SECONDS)  # Or the first records would wait for that.
        for key, value in records:
            while True:
                try:
                    producer.produce(topic, value, key)
                    break
                except BufferError:
                    producer.poll(0.05)
        if producer.flush(_TIMEOUT_SECONDS) or errors:
            raise RunError(f"could not load {topic}: {errors[0] if errors else 'timed out'}")

    def read(self, topic: str) -> Iterator[tuple[bytes, bytes]]:
        """The committed keys and values of a topic that nobody writes to any more."""
        with self.reader(topic) as consumer:
            unread = {place.partition for place in consumer.assignment()}
            while unread:
                message = consumer.poll(_TIMEOUT_SECONDS)
                if message is None:
                    raise RunError(f"timed out reading {topic}")
                if (error := message.error()) is None:
                    yield message.key() or b"", message.value() or b""
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
                else:
                    raise KafkaException(error)

    @contextmanager
    def reader(self, topic: str) -> Iterator[Consumer]:
        """Of what is committed to the whole topic, from its start."""
        with closing(self._consumer(f"{topic}.reader")) as consumer:
            partitions = consumer.list_topics(topic, _TIMEOUT_SECONDS).topics[topic].partitions
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions])
            yield consumer

    def committed(self, group: str, topic: str) -> int | None:
        """How many of an input topic's records the group has committed, or None if a partition has had no commit."""
        with closing(self._consumer(group)) as consumer:
            partitions = consumer.list_topics(topic, _TIMEOUT_SECONDS).topics[topic].partitions
            places = [TopicPartition(topic, partition) for partition in partitions]
            offsets = [place.offset for place in consumer.committed(places, _TIMEOUT_SECONDS)]
        return sum(offsets) if min(offsets) >= 0 else None

    @contextmanager
    def holding_back(self, group: str, topic: str) -> Iterator[Callable[[], int]]:
        """Keeps a group from giving out partitions, and yields a function that counts the members who wait for them.

        A rebalance waits for every member to join again, and this one doesn't until it leaves.
        """

        def waiting() -> int:
            return len(self._admin.describe_consumer_groups([group])[group].result(_TIMEOUT_SECONDS).members) - 1

        with closing(self._consumer(group)) as member:
            joined, deadline = Event(), time.monotonic() + _TIMEOUT_SECONDS
            member.subscribe([topic], on_assign=lambda *_: (member.assign([]), joined.set()))
            while not joined.is_set():
                member.poll(0.05)
                if time.monotonic() > deadline:
                    raise RunError(f"could not join the group {group}")
            yield waiting

    def _consumer(self, group: str) -> Consumer:
        return Consumer(
            {
                "bootstrap.servers": self.address,
                "group.id": group,
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "isolation.level": "read_committed",
                **CONSUMER_TUNING,
            }
        )

    def _delete_topics(self, name: str) -> None:
        topics = [topic for topic in self._admin.list_topics(timeout=_TIMEOUT_SECONDS).topics if name in topic]
        if topics:
            for deletion in self._admin.delete_topics(topics).values():
                deletion.result(_TIMEOUT_SECONDS)
