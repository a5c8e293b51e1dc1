"""One partition's share of a commit. `commits.py` calls these functions, and gives the reasons for their order."""

from collections.abc import Mapping
from copy import deepcopy

from confluent_kafka import TopicPartition

from tocsin.kafka.changelog.state import CHECKPOINT_KEY
from tocsin.kafka.client.cluster import PartitionId
from tocsin.kafka.client.transactions import Writes
from tocsin.kafka.records.journal import encode_merges
from tocsin.runner.app import App
from tocsin.runner.commit.delivery_commit import LastCommit
from tocsin.runner.partition import Partition
from tocsin.schemas import avro


def collect_outputs(partition: Partition) -> None:
    """Moves all that the engine has made since the last commit to `partition.outgoing`.

    The engine no longer has it then, so the partition must be thrown away if the commit fails.
    """
    engine = partition.engine
    partition.reset_changes()
    partition.journal.flush()
    if engine.shuffle.sends_on:
        partition.journal.merged(engine.shuffle.progress)
    outputs = engine.outputs.take()
    partition.app.summary.add(outputs)
    partition.outgoing.add_outputs(outputs, partition.outbox)
    partition.shuffle.send(partition.idleness)


def take_checkpoint(partition: Partition) -> list[Writes]:
    """Returns all that the partition writes in this commit. The changed state comes last, ending in the checkpoint."""
    app, engine, journal, outbox = partition.app, partition.engine, partition.journal, partition.outbox
    merges = encode_merges(journal.merges_for_checkpoint())
    cursors = partition.outgoing.add_deliveries(outbox)
    _note_progress(partition)
    # A deleted input stays in the checkpoint, so that the gap is seen when its topic is back.
    deleted = [each for each in partition.saved["inputs"] if each["topic"] in app.deleted_inputs]
    changes = engine.checkpoint() | outbox.state_changes() | partition.correlation.correlator.changes()
    changes[CHECKPOINT_KEY] = partition.checkpoint = avro.encode(
        "checkpoint",
        plan=app.fingerprint,
        actions=app.rules.allowed,
        journalled=journal.length,
        retried=partition.retried,
        epochs=engine.epochs,
        inputs=[input_entry(app, topic, offset) for topic, offset in partition.resume_at.items()] + deleted,
        added=[input_entry(app, topic, offset) | {"partition": n} for (topic, n), offset in partition.added.items()],
        reads=partition.idleness.saved,
        cursors=cursors,
        tables=journal.tables,
        tables_copied=journal.tables_copied,
        table_faults=partition.table_faults,
        table_arrivals=engine.views.arrivals,
        merges=merges,
        warming=partition.cold.save(engine),
        tallies=partition.tallies.save(),
        troubles=partition.troubles.save(),
        contribution=partition.contribution.save(),
        correlator=partition.correlation.save(),
    )
    state = partition.state_log.split(changes, app.topics.room[app.names.state])
    return [*partition.outgoing.take(), Writes(app.names.state, partition.number, state)]


def input_entry(app: App, topic: str, offset: int) -> dict[str, object]:
    """Returns an offset as a checkpoint has it. The topic's id tells a restore whether the topic was re-created."""
    return {"topic": topic, "topic_id": app.topics.inputs[topic].id, "offset": offset}


def group_offsets(partition: Partition) -> list[TopicPartition]:
    """Returns the offsets of the last checkpoint. Their metadata tells other workers how far delivery has come."""
    number, delivered = partition.number, partition.delivery.offsets or {}
    offsets = [TopicPartition(t, number, n, str(delivered.get(t, ""))) for t, n in partition.resume_at.items()]
    offsets += [TopicPartition(*tp, offset) for tp, offset in partition.added.items()]
    # Without any offset, a commit would not be fenced.
    return offsets or [TopicPartition(partition.app.names.state, number, partition.state_log.end)]


def confirm(partition: Partition, ends: Mapping[PartitionId, int]) -> None:
    """Tells a partition that its checkpoint is committed. `ends` has the offsets after the commit's last records."""
    names, state_log = partition.app.names, partition.state_log
    partition.outbox.confirm(ends)
    state_log.end = ends[names.state, partition.number]
    offsets = group_offsets(partition)
    partition.last_commit = LastCommit(partition.outbox, partition.checkpoint, offsets, deepcopy(state_log))
    partition.shuffle.done = partition.resume_at.get(names.shuffle, 0)


def _note_progress(partition: Partition) -> None:
    """Notes how far delivery has come, and where a restore would go on reading."""
    shuffle, merges = partition.app.names.shuffle, partition.engine.shuffle.merges.values()
    if partition.is_warming or partition.idleness.waits_after_a_gap:
        partition.delivery.reset()  # Some rules are yet to judge what has been read.
    else:
        drained = [merge.status(0).drained for merge in merges]
        partition.delivery.note(partition.offsets | ({shuffle: min(drained)} if drained else {}), partition.outbox)
    # Rows that wait in a merge are not saved, so a restore reads them again.
    held = [offset for merge in merges if (offset := merge.oldest_held) is not None]
    partition.resume_at = partition.offsets | ({shuffle: min(held)} if held else {})
