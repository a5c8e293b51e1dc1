"""Builds the one transaction that takes each key's state, and its open alerts, to its new partition."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from confluent_kafka import TopicPartition
from msgspec import convert, json

from tocsin.delivery.correlation.effects import is_from_correlator
from tocsin.delivery.correlation.records import KEY_PREFIX as CORRELATION_PREFIX
from tocsin.delivery.scheduling.state import KEY_PREFIX
from tocsin.engine.rules.episodes import Episode
from tocsin.engine.rules.firing import EPISODE_COLUMN
from tocsin.engine.state.blocks import SavedKeyStates
from tocsin.engine.state.loading import saved_key_states
from tocsin.engine.state.records import tasks_in
from tocsin.engine.state.rescaling import Move, MovedKeys, encode_moved_keys
from tocsin.kafka.changelog.restore import Restored
from tocsin.kafka.changelog.state import CHECKPOINT_KEY, StateLog
from tocsin.kafka.client.cluster import PartitionId, unique_key
from tocsin.kafka.client.transactions import Writes
from tocsin.kafka.records.journal import BYTES_AN_ENTRY, Entry, decode_merges
from tocsin.runner.app import App
from tocsin.runner.commit.checkpoint import input_entry
from tocsin.runner.commit.delivery_commit import Transaction
from tocsin.runner.commit.empty_checkpoint import EMPTY_CHECKPOINT
from tocsin.schemas import avro

Checkpoint = dict[str, Any]
_NOT_THE_ENGINES = (KEY_PREFIX, CORRELATION_PREFIX)


class Decision(NamedTuple):
    """Holds all that the leader has decided about a move."""

    partitions: int
    moved_keys: Mapping[int, MovedKeys]
    """The keys that leave each partition that the state has had so far."""
    rescaled: Mapping[str, Mapping[str, Any]]
    """For each input whose keys move, what `<app>.plans` is to say of that."""


def writes_of_move(app: App, restored: Mapping[int, Restored], decision: Decision) -> Transaction:
    """Returns the records and the group's offsets. Each of the partitions must have committed all its work."""
    names, room = app.names, app.topics.room[app.names.state]
    move = Move(app.plan, {number: old.records for number, old in restored.items()}, decision.moved_keys)
    for giver, old in restored.items():
        for name, taker in _leaving_alerts(app, old.records, decision.moved_keys[giver]):
            move.changes[giver][name], move.changes[taker][name] = None, old.records[name]
    offsets = {(topic, number): n for number, old in restored.items() for topic, n in old.offsets.items()}
    offsets |= restored[0].added
    starts = _starts(app, offsets, decision)
    writes = [Writes(names.plans, 0, [(unique_key(), app.deployed.successor(starts=starts, rescaling="moved"))])]
    group = []
    earlier = {number: old.checkpoint for number, old in restored.items() if old.checkpoint}
    for number in range(decision.partitions):
        checkpoint = _checkpoint(number, earlier, move)
        if number in restored:
            entries = list(_entries(app, checkpoint, decision.moved_keys[number], decision.partitions))
            writes.append(Writes(names.journal, number, [(None, entry.encode()) for entry in entries]))
            checkpoint["journalled"] += len(entries)
        else:
            firsts = {topic: offsets.get((topic, number), 0) for topic in app.topics.inputs_of(number)}
            checkpoint["inputs"] = [input_entry(app, topic, offset) for topic, offset in firsts.items()]
            group += [TopicPartition(topic, number, offset) for topic, offset in firsts.items()]
        changes = move.changes[number] | {CHECKPOINT_KEY: avro.encode("checkpoint", **checkpoint)}
        log = restored[number].log if number in restored else StateLog()
        writes.append(Writes(names.state, number, log.split(changes, room)))
    # Without any offset, the commit would not be fenced.
    return writes, group or [TopicPartition(names.state, 0, 0)]


def _starts(app: App, offsets: Mapping[PartitionId, int], decision: Decision) -> list[dict[str, Any]]:
    """Returns the entries for <app>.plans. Each has one offset for each partition that the state is placed by."""
    counts = {name: topic.partitions for name, topic in app.topics.inputs.items() if topic.id}
    counts[app.names.state] = decision.partitions
    return [
        app.deployed.starts[name]
        | {"offsets": [offsets.get((name, number), 0) for number in range(count)]}
        | ({"rescaled": decision.rescaled[name]} if name in decision.rescaled else {})
        for name, count in counts.items()
    ]


def _checkpoint(number: int, earlier: Mapping[int, Checkpoint], move: Move) -> Checkpoint:
    """Returns a partition's checkpoint after the move. Its idle time is that of the slowest partition that gave it
    keys.
    """
    # All partitions have come to the same plan, stored rules and tables by now.
    blank = {**EMPTY_CHECKPOINT} | {name: earlier[0][name] for name in ("plan", "actions", "epochs", "table_arrivals")}
    own = earlier.get(number, blank)
    all_reads = [(giver, read) for giver, checkpoint in earlier.items() for read in checkpoint["reads"]]
    reads = [read for giver, read in all_reads if giver == number or giver in move.givers(number, read["source"])]
    slowest = {read["source"]: read for read in sorted(reads, key=lambda read: read["wall"] - read["clock"])}
    unused = {"emitted": 0, "settled": 0, "offset": 0}
    cursors = [cursor | unused for checkpoint in earlier.values() for cursor in checkpoint["cursors"]]
    cursors += own["cursors"]
    by_address = {(cursor["action"], cursor["target"]): cursor for cursor in cursors}
    return own | {"reads": list(slowest.values()), "cursors": list(by_address.values()), "added": [], "rescaled": True}


def _entries(app: App, checkpoint: Checkpoint, moved_keys: MovedKeys, partitions: int) -> Iterator[Entry]:
    offsets = {each["topic"]: each["offset"] for each in checkpoint["inputs"] if each["topic"] != app.names.shuffle}
    data = encode_moved_keys(moved_keys)
    for start in range(0, len(data), BYTES_AN_ENTRY):
        part = {"data": data[start : start + BYTES_AN_ENTRY], "last": start + BYTES_AN_ENTRY >= len(data)}
        yield Entry(offsets, decode_merges(checkpoint["merges"]), "KeysMoved", part | {"partitions": partitions})


def _leaving_alerts(app: App, records: Mapping[bytes, bytes], moved_keys: MovedKeys) -> Iterator[tuple[bytes, int]]:
    """Yields each moving alert's record key and new partition. It follows its episode, or else its key."""
    alerts = {name: place[0] for name in records if name.startswith(KEY_PREFIX) and (place := json.decode(name)[3:])}
    alerts = {name: episode for name, episode in alerts.items() if not _is_from_correlator(records[name])}
    of_engine = {name: value for name, value in records.items() if alerts and not name.startswith(_NOT_THE_ENGINES)}
    by_episode = {
        convert(column, Episode).opening.id: moved_keys[task_name, key]
        for task_name, saved in tasks_in(of_engine).items()
        for key, state_columns in saved_key_states(saved, SavedKeyStates(_is_episode)).items()
        for column in state_columns.values()
        if (task_name, key) in moved_keys
    }
    by_key: dict[str, dict[bytes, int]] = {}
    for name, episode in alerts.items():
        if (taker := by_episode.get(episode)) is None:
            firing = json.decode(avro.decode("alert", records[name])["firing"])
            if (stream := firing["stream"]) not in by_key:
                by_key[stream] = _takers_by_key(app, stream, moved_keys)
            taker = by_key[stream].get(json.encode(firing["key"]))
        if taker is not None:
            yield name, taker


def _is_from_correlator(alert: bytes) -> bool:
    """Such an alert stays in partition 0, which is where its end will come."""
    return is_from_correlator(json.decode(avro.decode("alert", alert)["payload"]))


def _takers_by_key(app: App, name: str, moved_keys: MovedKeys) -> dict[bytes, int]:
    streams = {stage.task_name: stage.streams[name] for stage in app.plan.stages if name in stage.own}
    moved = [(streams[task_name], key, taker) for (task_name, key), taker in moved_keys.items() if task_name in streams]
    return {json.encode(app.plan.masker.key(stream, key)): taker for stream, key, taker in moved}


def _is_episode(column_name: str) -> bool:
    return column_name.startswith(EPISODE_COLUMN)
