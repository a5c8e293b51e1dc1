"""This module restores partitions: it reads back what their last owners committed."""

import logging
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaException, Message

from tocsin.common.errors import RunError
from tocsin.kafka.changelog.state import CHECKPOINT_KEY, StateLog
from tocsin.kafka.client.clients import code_of, describe
from tocsin.kafka.client.cluster import DENIED, Cluster, PartitionId
from tocsin.kafka.client.reading import Offsets, read_to
from tocsin.kafka.inputs.gaps import Gap
from tocsin.kafka.topics.app_topics import NEW_APP, AppTopics
from tocsin.schemas import avro

T = TypeVar("T")
Steps = Generator[None, None, T]
"""A generator of this type does its work in short steps, so that the worker can keep polling between them."""

log = logging.getLogger(__name__)

_STALL_SECONDS = 30


@dataclass
class Restored:
    """All that a partition's new owner needs to go on from the last commit."""

    records: dict[bytes, bytes] = field(default_factory=dict)
    log: StateLog = field(default_factory=StateLog)
    checkpoint: dict[str, Any] | None = None
    offsets: dict[str, int] = field(default_factory=dict)
    """This has the next offset to read of each input."""
    outbox_ends: dict[str, int] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)
    """These are for the inputs that were re-created. Any other gap shows when its partition is read."""
    moved: dict[str, int] = field(default_factory=dict)
    """Someone has moved the group's offsets of these inputs to these values, away from the state's."""
    added: dict[PartitionId, int] = field(default_factory=dict)
    """Partition 0 also keeps the next offsets of the inputs' partitions that the state has yet to get."""


class Restorer:
    """A worker's reader of the state topic. Its steps outwait an outage, and raise Stale if the reader stalls."""

    def __init__(self, cluster: Cluster, topics: AppTopics, starts: Offsets) -> None:
        self._records_read = 0
        self._waiting_for = ""
        self._stalled_since = self._warned_at = time.monotonic()
        self._cluster = cluster
        self._topics = topics
        self._starts = starts
        self._consumer: Consumer = cluster.reader(topics.names.app, [topics.names.state])

    def report(self, numbers: list[int]) -> None:
        """Logs the progress of a restore, and warns if it has stood still for long."""
        now = time.monotonic()
        waiting = f"; waiting for {self._waiting_for}" if self._waiting_for and now > self._stalled_since + 1 else ""
        log.info("restoring partitions %s: %s state records read%s", numbers, f"{self._records_read:,}", waiting)
        if waiting and now > max(self._stalled_since, self._warned_at) + _STALL_SECONDS:
            self._warned_at = now
            log.warning(
                "the restore stands still (%s). If a transaction has outlasted its time-out, end it with "
                "kafka-transactions.sh (find-hanging, then abort)",
                self._cluster.clients.last_failure,
            )

    def close(self) -> None:
        self._consumer.close()

    def untouched(self, ends: Mapping[int, int]) -> Steps[set[int]]:
        """Returns the partitions that nobody has written to since these offsets, whose state in memory still holds."""
        self._records_read, self._stalled_since = 0, time.monotonic()
        touched: set[int] = set()
        state = self._topics.names.state
        starts = {(state, number): end for number, end in ends.items()}
        # A record after `end` may be compacted away, but only in favour of a later one.
        now = yield from self.answer("the state's end", lambda: self._cluster.ends(starts))
        for records in self._read_to(starts, now):
            touched.update(record.partition() or 0 for record in records)
            yield
        return set(ends) - touched

    def restore(self, numbers: list[int]) -> Steps[dict[int, Restored]]:
        """Reads the partitions' state, and works out where each input goes on. Raises RunError if state is lost."""
        self._records_read, self._stalled_since = 0, time.monotonic()
        names = self._topics.names
        inputs = [(topic, number) for number in numbers for topic in self._topics.inputs_of(number)]
        # These are read before the state, or a successor's purge of the shuffle would look like lost records.
        firsts = yield from self.answer("the inputs' first offsets", lambda: self._cluster.starts(inputs))
        while True:
            group = yield from self._group_offsets(inputs)
            restored = yield from self._read(numbers)
            # If they have moved, another worker is at it, and the group will soon tell us so.
            if group == (yield from self._group_offsets(inputs)):
                break
        for tp in inputs:
            restored[tp[1]].offsets[tp[0]] = self._resume_at(tp, restored[tp[1]], group.get(tp), firsts[tp])
        if 0 in restored:
            restored[0].added = self._added(restored[0].checkpoint or {})
        outboxes = [(topic, number) for number in numbers for topic in (names.firings, names.dumps)]
        ends = yield from self.answer("the outbox's end", lambda: self._cluster.ends(outboxes))
        for (topic, number), end in ends.items():
            restored[number].outbox_ends[topic] = end
        return restored

    def _added(self, checkpoint: Mapping[str, Any]) -> dict[PartitionId, int]:
        topics = [topic for topic in self._topics.inputs.values() if topic.name != self._topics.names.shuffle]
        saved = {(each["topic_id"], each["partition"]): each["offset"] for each in checkpoint.get("added", ())}
        topic_ids = {tp: topic.id for topic in topics for tp in topic.tps[self._topics.partitions :]}
        return {tp: saved.get((topic_id, tp[1]), self._starts[tp]) for tp, topic_id in topic_ids.items()}

    def _group_offsets(self, tps: list[PartitionId]) -> Steps[dict[PartitionId, int]]:
        group = self._topics.names.app
        answers = yield from self.answer("the group's offsets", lambda: self._cluster.committed(group, tps))
        return {tp: answer.offset for tp, answer in answers.items()}

    def answer(self, what: str, ask: Callable[[], T]) -> Steps[T]:
        """Repeats a request, one try a step, until Kafka answers. Raises RunError if an ACL is missing."""
        while True:
            try:
                answer, self._waiting_for = ask(), ""
                return answer
            except KafkaException as error:
                if code_of(error) in DENIED:
                    raise RunError(f"Kafka won't tell {what}: {describe(error)}") from None
                self._waiting_for = f"{what} ({describe(error)})"
                time.sleep(0.02)
                yield

    def _read_to(self, starts: Offsets, ends: Offsets) -> Iterator[list[Message]]:
        self._waiting_for = f"records of {self._topics.names.state}, or the end of a transaction on it"
        return read_to(self._consumer, starts, ends, 0.01)

    def _read(self, numbers: list[int]) -> Steps[dict[int, Restored]]:
        tps = [(self._topics.names.state, number) for number in numbers]
        starts = yield from self.answer("the state's start", lambda: self._cluster.starts(tps))
        ends = yield from self.answer("the state's end", lambda: self._cluster.ends(tps))
        restored = {number: Restored(log=StateLog(end)) for (_, number), end in ends.items()}
        for messages in self._read_to(starts, ends):
            if messages:
                self._records_read += len(messages)
                self._stalled_since = time.monotonic()
            for number, run in groupby(messages, Message.partition):
                _apply(list(run), restored[number or 0].records)
            yield
        self._waiting_for = ""
        for partition in restored.values():
            if checkpoint := partition.records.get(CHECKPOINT_KEY):
                partition.log.join(partition.records)
                partition.checkpoint = avro.decode("checkpoint", partition.records.pop(CHECKPOINT_KEY, checkpoint))
            else:
                partition.records.clear()
        return restored

    def _resume_at(self, tp: PartitionId, restored: Restored, group_offset: int | None, first: int) -> int:
        """Returns the offset at which an input goes on, and notes in `restored` a gap or a moved group offset."""
        name, app = tp[0], self._topics.names.app
        topic = self._topics.inputs[name]
        if restored.checkpoint is None and group_offset is not None:
            raise RunError(
                f"the consumer group {app} has offsets for {name}, but {self._topics.names.state} has no state: that "
                f"topic was emptied or re-created, or another program uses the group. To go on, {NEW_APP}"
            )
        saved = next((i for i in (restored.checkpoint or {}).get("inputs", ()) if i["topic"] == name), None)
        offset: int = saved["offset"] if saved else self._starts[tp]
        if saved and saved["topic_id"] != topic.id:
            restored.gaps.append(Gap(*tp, "recreated", offset, self._starts[tp]))
        elif saved and group_offset is not None and group_offset != offset:
            restored.moved[name] = group_offset
        if name == self._topics.names.shuffle and (first > offset or (saved and saved["topic_id"] != topic.id)):
            raise lost_shuffle(tp)
        return offset


def _apply(messages: list[Message], records: dict[Any, Any]) -> None:
    """Applies state records in order. A tombstone deletes its key, and a record without a key is ignored."""
    keys, values = list(map(Message.key, messages)), list(map(Message.value, messages))
    records.update(zip(keys, values, strict=True))
    if not all(values) or not all(keys):
        for key in {key for key in keys if key is None or records[key] is None}:
            del records[key]


def lost_shuffle(tp: PartitionId) -> RunError:
    return RunError(f"{tp[0]} partition {tp[1]} has lost records that the state needs. To go on, {NEW_APP}")
