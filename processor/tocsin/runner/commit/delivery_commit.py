"""Prepares the last commit of a worker that stops on an error. It saves what was delivered, but not what was read."""

from collections.abc import Collection
from typing import NamedTuple

from confluent_kafka import TopicPartition

from tocsin.delivery.outbox.cursors import OutboxCursors
from tocsin.kafka.changelog.state import CHECKPOINT_KEY, StateLog
from tocsin.kafka.client.transactions import Writes
from tocsin.runner.app import App
from tocsin.runner.commit.outgoing import Outgoing
from tocsin.schemas import avro

Transaction = tuple[list[Writes], list[TopicPartition]]
"""The records and the group's offsets of one commit."""


class LastCommit(NamedTuple):
    """Describes one partition as its last commit left it."""

    outbox: OutboxCursors
    checkpoint: bytes
    offsets: list[TopicPartition]
    state_log: StateLog


def prepare_delivery_commit(app: App, partitions: Collection[LastCommit]) -> Transaction:
    """Returns the records and the offsets to commit. The partitions are of no use afterwards. Raises KafkaException.

    The engine may be in the middle of a batch, so each checkpoint is the last committed one with new cursors.
    """
    names, known = app.names, app.topics.inputs | app.topics.written
    unchanged = {name for name, topic in app.cluster.topics(known).items() if topic.id == known[name].id}
    if names.state not in unchanged:
        return [], []
    ends = app.cluster.ends((names.state, last.outbox.partition) for last in partitions)
    writes: list[Writes] = []
    offsets: list[TopicPartition] = []
    for last in partitions:
        number, end = last.outbox.partition, last.state_log.end
        # Anything behind our last commit's marker may be a later checkpoint, which must not be replaced.
        if ends[names.state, number] <= end + 1:
            writes += _writes(app, last)
            offsets += [o for o in last.offsets if o.topic in unchanged] or [TopicPartition(names.state, number, end)]
    # Every delivery has an event, so a write to a timeline that is gone would fail the commit, and page them all again.
    return [each for each in writes if each.topic != names.timeline or each.topic in unchanged], offsets


def _writes(app: App, last: LastCommit) -> list[Writes]:
    names, outbox = app.names, last.outbox
    outbox.roll_back()
    outgoing = Outgoing(app, outbox.partition)
    cursors = outgoing.add_deliveries(outbox)
    checkpoint = avro.encode("checkpoint", **avro.decode("checkpoint", last.checkpoint) | {"cursors": cursors})
    state = last.state_log.split(outbox.state_changes() | {CHECKPOINT_KEY: checkpoint}, app.topics.room[names.state])
    return [*outgoing.take(), Writes(names.state, outbox.partition, state)]
