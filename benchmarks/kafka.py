"""The benchmarks' broker, and the topics that they put on it."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.model import RunError
from tests.support.broker import kafka_broker

_TIMEOUT_SECONDS = 60


class Kafka:
    """Starts its broker on first use, so that a workload from files needs none."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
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

    def create(self, topic: str, partitions: int) -> None:
        self._admin.create_topics([NewTopic(topic, partitions)])[topic].result(_TIMEOUT_SECONDS)

    def load(self, topic: str, records: Iterable[tuple[str, bytes]]) -> None:
        """Write keys and values in order, partitioned as a Java producer would."""
        errors: list[KafkaError] = []
        producer = Producer(
            {
                "bootstrap.servers": self.address,
                "compression.type": "lz4",
                "partitioner": "murmur2_random",
                "enable.idempotence": True,
                "linger.ms": 50,
                "log_level": 3,
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: errors.append(error),
            }
        )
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
        settings = {
            "bootstrap.servers": self.address,
            "group.id": f"{topic}.reader",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
        }
        with closing(Consumer(settings)) as consumer:
            unread = set(consumer.list_topics(topic, _TIMEOUT_SECONDS).topics[topic].partitions)
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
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

    def _delete_topics(self, name: str) -> None:
        topics = [topic for topic in self._admin.list_topics(timeout=_TIMEOUT_SECONDS).topics if name in topic]
        if topics:
            for deletion in self._admin.delete_topics(topics).values():
                deletion.result(_TIMEOUT_SECONDS)
