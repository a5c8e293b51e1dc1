"""Stands in for Kafka's clients and for the clock, so that a test can drive a worker's real loop with no broker.

It has topics, one group with one member, and transactions that pass or fail whole. It has no markers, retention,
compaction or fence: the tests on a real broker are the judge of how Kafka behaves.
"""

from collections import defaultdict
from concurrent.futures import Future
from types import SimpleNamespace

from confluent_kafka import TIMESTAMP_CREATE_TIME, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import OffsetSpec

from tocsin.common.clock import Clock
from tocsin.kafka.client.clients import Clients
from tocsin.kafka.client.message_columns import Messages

RECORDS_A_FETCH, SECONDS_A_FETCH = 10, 1 / 64
"""A worker reads 640 records a second, so a backlog needs few."""


class ManualClock(Clock):
    """Moves only while the worker sleeps or fetches. Work on another thread takes no time."""

    def __init__(self, began=1_750_000_000):
        self.seconds, self._began = 0.0, began

    def monotonic(self):
        return self.seconds

    def wall(self):
        return round((self._began + self.seconds) * 10**6)

    def sleep(self, seconds):
        self.seconds += seconds

    def wait_for(self, future, seconds):
        future.exception()  # Blocks until it is done.
        return True


class MemoryKafka(Clients):
    def __init__(self, clock):
        super().__init__("memory")
        self.clock = clock
        self.partitions = {}
        """The partition count of each topic."""
        self.logs = defaultdict(list)
        self.group_offsets = {}
        self.commits = []
        """The time of each transaction that has passed, with the group's offsets after it."""
        self.open_transactions = set()
        """Readers get nothing from these topic partitions."""
        self.next_commit = "passes"
        """Or "aborts", or "passes unanswered", which the worker can't tell from an abort."""

    def append(self, topic, partition, key, value):
        log, stamp = self.logs[topic, partition], (TIMESTAMP_CREATE_TIME, self.clock.wall() // 1000)
        log.append(Message(topic=topic, partition=partition, offset=len(log), key=key, value=value, timestamp=stamp))
        return log[-1]

    def values(self, topic):
        return [message.value() for number in range(self.partitions[topic]) for message in self.logs[topic, number]]

    def admin(self):
        return _Admin(self)

    def producer(self, **required):
        return _Producer(self)

    def reader(self, group, **required):
        return _Reader(self)

    def member(self, group, instance):
        return _Member(self)


def _answer(result=None, error=None):
    future = Future()
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(KafkaException(KafkaError(error)))
    return future


class _Client:
    def __init__(self, kafka):
        self.kafka = kafka

    def _ignore(self, *arguments, **options):
        pass

    poll = close = _ignore

    def list_topics(self, *arguments, **options):
        topics = {name: SimpleNamespace(partitions={}) for name in self.kafka.partitions}
        return SimpleNamespace(brokers={0: None}, topics=topics)

    def _describe(self, name):
        partition = SimpleNamespace(replicas=[0], isr=[0])
        return SimpleNamespace(topic_id=f"id of {name}", partitions=[partition] * self.kafka.partitions[name])


class _Admin(_Client):
    def describe_topics(self, collection, **options):
        missing = _answer(error=KafkaError.UNKNOWN_TOPIC_OR_PART)
        known = {name: _answer(self._describe(name)) for name in self.kafka.partitions}
        return {name: known.get(name, missing) for name in collection.topic_names}

    def create_topics(self, requests, validate_only=False, **options):
        if not validate_only:
            self.kafka.partitions |= {request.topic: request.num_partitions for request in requests}
        return {request.topic: _answer() for request in requests}

    def describe_configs(self, resources, **options):
        return {resource: _answer(error=KafkaError.UNSUPPORTED_VERSION) for resource in resources}

    def list_offsets(self, request, **options):
        def offset(tp, spec):
            return 0 if isinstance(spec, type(OffsetSpec.earliest())) else len(self.kafka.logs[tp.topic, tp.partition])

        return {tp: _answer(SimpleNamespace(offset=offset(tp, spec))) for tp, spec in request.items()}

    def delete_records(self, offsets, **options):
        return {}


class _Producer(_Client):
    init_transactions = abort_transaction = purge = _Client._ignore
    _pending = None

    def begin_transaction(self):
        self._pending, self._offsets = [], {}

    def produce(self, topic, value=None, key=None, partition=0, on_delivery=None, **options):
        if self._pending is None:
            self._write(topic, partition, key, value, on_delivery)
        else:
            self._pending.append((topic, partition, key, value, on_delivery))

    def send_offsets_to_transaction(self, offsets, group, timeout):
        self._offsets = {(each.topic, each.partition): each.offset for each in offsets}

    def commit_transaction(self, timeout):
        kafka = self.kafka
        outcome, kafka.next_commit = kafka.next_commit, "passes"
        if any(topic not in kafka.partitions for topic, *_ in self._pending):
            outcome = "aborts"
        if outcome != "aborts":
            for record in self._pending:
                self._write(*record)
            kafka.group_offsets = kafka.group_offsets | self._offsets
            kafka.commits.append((kafka.clock.seconds, kafka.group_offsets))
        if outcome != "passes":
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    def flush(self, timeout=None):
        return 0

    def __len__(self):
        return 0

    def _write(self, topic, partition, key, value, on_delivery):
        message = self.kafka.append(topic, partition, key, value)
        if on_delivery:
            on_delivery(None, message)


class _Reader(_Client):
    watch = _Client._ignore
    is_behind = False

    def __init__(self, kafka):
        super().__init__(kafka)
        self._positions, self._paused = {}, set()

    def assign(self, tps):
        self._positions = {}
        self.incremental_assign(tps)

    def unassign(self):
        self._positions = {}

    def incremental_assign(self, tps):
        self._positions |= {(tp.topic, tp.partition): tp.offset for tp in tps}

    def incremental_unassign(self, tps):
        for tp in tps:
            del self._positions[tp.topic, tp.partition]

    def assignment(self):
        return [TopicPartition(*tp) for tp in self._positions]

    def pause(self, tps):
        self._paused |= {(tp.topic, tp.partition) for tp in tps}

    def resume(self, tps):
        self._paused -= {(tp.topic, tp.partition) for tp in tps}

    def committed(self, tps, timeout):
        offsets = self.kafka.group_offsets
        return [TopicPartition(tp.topic, tp.partition, offsets.get((tp.topic, tp.partition), -1)) for tp in tps]

    def get_watermark_offsets(self, tp, cached):
        return 0, len(self.kafka.logs[tp.topic, tp.partition])

    def consume(self, most, timeout):
        return [message for run in self._take(most) for message in run]

    def fetch_runs(self, most, timeout, with_headers=True, with_ids=False):
        runs = self._take(RECORDS_A_FETCH)
        self.is_behind = sum(map(len, runs)) == RECORDS_A_FETCH
        self.kafka.clock.sleep(SECONDS_A_FETCH if runs else timeout)
        return list(map(Messages.of, runs))

    def _take(self, most):
        runs = []
        for tp, position in self._positions.items():
            is_readable = tp not in self._paused and tp not in self.kafka.open_transactions
            if is_readable and (run := self.kafka.logs[tp][position : position + most]):
                runs.append(run)
                self._positions[tp] += len(run)
                most -= len(run)
        return runs


class _Member(_Client):
    """Is given every partition at its first poll."""

    assign = _Client._ignore

    def subscribe(self, topics, on_assign, **callbacks):
        self._id, self._on_assign, [self._topic] = None, on_assign, topics

    def unsubscribe(self):
        self._id = self._on_assign = None

    def poll(self, timeout):
        if self._on_assign and not self._id:
            self._id = "the only member"
            self._on_assign(self, [TopicPartition(self._topic, n) for n in range(self.kafka.partitions[self._topic])])

    def memberid(self):
        return self._id

    def consumer_group_metadata(self):
        return "the first generation"
