"""A test's own view of Kafka. It shares no code with the product."""

import json
import logging
import time
import uuid
from contextlib import closing
from io import BytesIO
from pathlib import Path

import fastavro
from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from tests.support.waiting import PATIENCE, wait_for

_SCHEMAS = Path(__file__).parents[2] / "schemas"


def decode(schema, messages):
    """As someone would who has only fastavro and the schema's file."""
    parsed = fastavro.parse_schema(json.loads((_SCHEMAS / f"{schema}.avsc").read_text()))
    records = []
    for message in messages:
        data = BytesIO(message.value())
        records.append(fastavro.schemaless_reader(data, parsed))
        assert not data.read(), f"a {schema} record is longer than its schema says"
    return records


class Kafka:
    def __init__(self, address):
        self.address = address
        self._settings = {"bootstrap.servers": address, "retry.backoff.ms": 5, "logger": logging.getLogger(__name__)}
        self.reconnect()

    def reconnect(self):
        """Clients remember partitions, sequence numbers and coordinators that are no more."""
        self.admin = AdminClient(self._settings)
        self._producer = self._new_producer({})

    def create(self, topic, partitions=1, config=None):
        _retry(lambda: self.admin.create_topics([NewTopic(topic, partitions, 1, config=config or {})])[topic].result())
        self._await_partitions(topic, partitions)

    def settings(self, topic):
        resource = ConfigResource("topic", topic)
        entries = _retry(lambda: self.admin.describe_configs([resource], request_timeout=5)[resource].result())
        return {name: entry.value for name, entry in entries.items()}

    def configure(self, topic, settings):
        entries = [ConfigEntry(*setting, incremental_operation=AlterConfigOpType.SET) for setting in settings.items()]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        _retry(lambda: self.admin.incremental_alter_configs([resource], request_timeout=5)[resource].result())
        wait_for(lambda: settings.items() <= self.settings(topic).items(), f"the settings of {topic}")

    def grow(self, topic, partitions):
        self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        self._await_partitions(topic, partitions)
        self.reconnect()

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        wait_for(lambda: not self.partitions(topic), f"{topic} to go")
        self.reconnect()

    def expire(self, topic, before=None):
        """Deletes every record, or those before some offsets, as retention would."""
        ends = [TopicPartition(topic, number, end) for number, end in (before or self.ends(topic)).items()]
        for answer in self.admin.delete_records(ends).values():
            answer.result()

    def partitions(self, topic):
        """It asks for the one topic, since the tests' broker comes to have thousands."""

        def ask():
            try:
                described = self.admin.describe_topics(TopicCollection([topic]), request_timeout=5)[topic].result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
                return 0
            return len(described.partitions)

        return _retry(ask)

    def ends(self, topic):
        """Past open transactions too."""
        asked = {TopicPartition(topic, number): OffsetSpec.latest() for number in range(self.partitions(topic))}

        def ask():
            answers = self.admin.list_offsets(asked, isolation_level=IsolationLevel.READ_UNCOMMITTED)
            return {tp.partition: answer.result().offset for tp, answer in answers.items()}

        return _retry(ask) if asked else {}

    def send(self, topic, records, producer=None, **options):
        """Takes (key, value) pairs. A dict goes as JSON."""
        producer, errors = self._producer if producer is None else producer, []
        for key, value in records:
            payload = json.dumps(value) if isinstance(value, dict) else value
            producer.produce(topic, payload, key, on_delivery=lambda error, _: errors.append(error), **options)
        assert producer.flush(PATIENCE) == 0
        assert not any(errors)

    def begin(self, topic, records, transactional_id=None, **options):
        """Sends in a transaction, and gives the producer for ending it."""
        settings = {"transactional.id": transactional_id or uuid.uuid4().hex, "transaction.timeout.ms": 600_000}
        producer = self._new_producer(settings)
        producer.init_transactions(PATIENCE)
        producer.begin_transaction()
        self.send(topic, records, producer, **options)
        return producer

    def read(self, topic, since=None, isolation="read_committed"):
        """All that is there now, partition by partition. It waits for open transactions to end."""
        ends, messages = self.ends(topic), []
        waiting = {number for number, end in ends.items() if end > (since or {}).get(number, 0)}
        settings = {"group.id": "tests", "enable.auto.commit": False, "enable.partition.eof": True}
        settings |= {"isolation.level": isolation, "auto.offset.reset": "earliest"}
        settings |= {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 5}
        deadline = time.monotonic() + PATIENCE
        with closing(Consumer(self._settings | settings)) as consumer:
            consumer.assign([TopicPartition(topic, number, (since or {}).get(number, 0)) for number in waiting])
            while waiting:
                assert time.monotonic() < deadline, f"a transaction stays open on {topic}"
                for message in consumer.consume(10_000, 0.02):
                    if not message.error():
                        messages.append(message)
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        waiting -= {message.partition()} if message.offset() >= ends[message.partition()] else set()
        return sorted(messages, key=lambda message: message.partition())

    def lag(self, group, topic):
        """None while a partition has no committed offset."""
        ends = self.ends(topic)
        asked = [ConsumerGroupTopicPartitions(group, [TopicPartition(topic, number) for number in ends])]
        answer = _retry(lambda: self.admin.list_consumer_group_offsets(asked, request_timeout=2)[group].result())
        tps = answer.topic_partitions
        return None if any(tp.offset < 0 for tp in tps) else sum(ends[s.partition] - s.offset for s in tps)

    def move_offset(self, group, topic, partition, offset):
        asked = [ConsumerGroupTopicPartitions(group, [TopicPartition(topic, partition, offset)])]
        [tp] = _retry(lambda: self.admin.alter_consumer_group_offsets(asked)[group].result()).topic_partitions
        assert tp.error is None

    def forget_group(self, group):
        """As Kafka does with one that has been empty for a week."""
        _retry(lambda: self.admin.delete_consumer_groups([group])[group].result())

    def members(self, group):
        """The ids of the group's members. One that is expelled comes back under another."""
        described = _retry(lambda: self.admin.describe_consumer_groups([group])[group].result())
        return {member.member_id for member in described.members}

    def _await_partitions(self, topic, count):
        wait_for(lambda: len(self.ends(topic)) == count, f"the partitions of {topic}")

    def _new_producer(self, settings):
        usual = {"partitioner": "murmur2_random", "enable.idempotence": True, "queue.buffering.max.messages": 10**6}
        # Compressed, a record can be larger than the topic's limit.
        large = {"compression.type": "zstd", "message.max.bytes": 8 * 2**20, "batch.size": 500_000}
        return Producer(self._settings | usual | large | settings)


def _retry(ask):
    """Leaders and coordinators take a moment to appear."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return ask()
        except KafkaException:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
