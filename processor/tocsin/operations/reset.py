"""Moves an app on in its input while keeping its state, or forgets it altogether, for `tocsin reset`."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from tocsin.common.clock import wall
from tocsin.common.errors import RunError, UsageError
from tocsin.delivery.sending.destinations import Destinations
from tocsin.kafka.changelog.checkpoints import last_checkpoints
from tocsin.kafka.changelog.position import AppPosition, Place
from tocsin.kafka.changelog.state import CHECKPOINT_KEY
from tocsin.kafka.client.clients import describe
from tocsin.kafka.client.cluster import Cluster, PartitionId, unique_key, with_retries
from tocsin.kafka.client.transactions import Writes
from tocsin.kafka.inputs.gaps import Gap
from tocsin.kafka.logs.deployments import Beginning, offsets_of
from tocsin.kafka.records.journal import Entry, decode_merges
from tocsin.kafka.topics.app_topics import NEW_APP, Names, app_topic
from tocsin.operations.resolve_alerts import resolve_alerts
from tocsin.operations.sole_owner import ROOM, SoleOwner, require_no_workers
from tocsin.schemas import avro


def reset_offsets(
    cluster: Cluster, names: Names, topics: Collection[str], beginning: Beginning, apply: bool
) -> Iterator[str]:
    """Moves the partitions that can't go on, and all those of `topics`. Yields a line for each change.

    Without `apply` it changes nothing. With it, it raises RunError if the app has workers.
    """
    position = AppPosition(cluster, names)
    _require_sound(position, names, topics)
    with ExitStack() as stack:
        if apply:
            owner = stack.enter_context(closing(SoleOwner(cluster, names)))
            position = AppPosition(cluster, names, settled=True)
        targets = {tp: n for t in position.inputs.values() for tp, n in offsets_of(cluster, t, beginning).items()}
        offsets = {place.tp: _choose(place, targets[place.tp], topics) for place in position.places}
        group = with_retries(lambda: cluster.committed(names.app, offsets))
        changes = [text for place in position.places if (text := _describe(place, offsets[place.tp], group))]
        if apply and changes:
            _commit(owner, position, names, offsets)
    yield from changes


def _require_sound(position: AppPosition, names: Names, topics: Collection[str]) -> None:
    if names.shuffle in position.missing or any(p.gap for p in position.places if p.tp[0] == names.shuffle):
        raise RunError(f"{names.shuffle} has lost records that the state needs. To go on, {NEW_APP}")
    sources = sorted(position.inputs.keys() - {names.shuffle})
    if position.missing:
        raise RunError(f"the topic {position.missing[0]} was deleted: create it again first")
    if unknown := set(topics) - set(sources):
        raise UsageError(f"the app doesn't read {min(unknown)}: it reads {', '.join(sources)}")
    for topic in position.inputs.values():
        if topic.partitions < (known := position.known_partitions(topic.name)):
            raise RunError(f"{topic.name} has {topic.partitions} partitions, and the state is for {known}: add more")


def _choose(place: Place, target: int, topics: Collection[str]) -> int:
    """Returns the offset to go on from. That never repeats a record, since the state has those in it already."""
    if place.recreated:
        return target
    if place.offset > place.end:
        return place.end
    return max(place.offset, target) if place.gap or place.tp[0] in topics else place.offset


def _describe(place: Place, offset: int, group: Mapping[PartitionId, TopicPartition]) -> str | None:
    where = f"{place.tp[0]} partition {place.tp[1]}"
    if (gap := place.gap) or offset != place.offset:
        skipped = offset - (place.first if place.recreated else max(place.first, place.offset))
        reasons = [gap.reason] if gap else []
        if skipped > 0:
            reasons.append(f"skips {skipped:,} offsets that are still there")
        return f"{where}: from offset {place.offset} to {offset} ({'; '.join(reasons)})"
    if place.tp in group and group[place.tp].offset != offset:
        return f"{where}: the group's offset goes from {group[place.tp].offset} back to the state's, {offset}"
    return None


def _commit(owner: SoleOwner, position: AppPosition, names: Names, offsets: Mapping[PartitionId, int]) -> None:
    """Writes the new offsets to the plans topic, the checkpoints, the journal and the group, in one transaction."""
    starts = dict(position.deployments.starts)
    for name, topic in position.inputs.items():
        firsts = [offsets.get((name, number), 0) for number in range(position.known_partitions(name))]
        starts[name] = starts[name] | {"topic_id": topic.id, "offsets": firsts}
    writes = [Writes(names.plans, 0, [(unique_key(), position.deployments.successor(starts=list(starts.values())))])]
    group, places = [], {place.tp: place for place in position.places}
    for number, saved in position.saved.items():
        entries = [entry for entry in saved.checkpoint["inputs"] if (entry["topic"], number) in offsets]
        for entry in (*entries, *saved.checkpoint["added"]):
            tp = entry["topic"], entry.get("partition", number)
            place, offset = places[tp], offsets[tp]
            if place.gap or offset != place.offset:
                gap = Gap(*tp, place.gap.cause if place.gap else "skipped", place.offset, offset)
                writes.append(_journal(names, number, saved.checkpoint, gap))
                saved.checkpoint["journalled"] += 1
            entry |= {"offset": offset, "topic_id": position.inputs[entry["topic"]].id}
            group.append(TopicPartition(*tp, offset))
        saved.checkpoint["table_arrivals"] = {}  # Records that are read again see the rows of their own time.
        record = {CHECKPOINT_KEY: avro.encode("checkpoint", **saved.checkpoint)}
        writes += [Writes(names.state, number, saved.log.split(record, ROOM))]
    owner.commit(writes, group)


def _journal(names: Names, number: int, checkpoint: Mapping[str, Any], gap: Gap) -> Writes:
    offsets = {entry["topic"]: entry["offset"] for entry in checkpoint["inputs"] if entry["topic"] != names.shuffle}
    entry = Entry(offsets, decode_merges(checkpoint["merges"]), "Gap", gap.to_journal(number, wall()))
    return Writes(names.journal, number, [(None, entry.encode())])


def reset_all(cluster: Cluster, names: Names, connect: Callable[[], Destinations] | None, apply: bool) -> Iterator[str]:
    """Deletes the app's own topics and its group, and yields a line for each step. Inputs, outputs and dumps stay.

    With `connect`, the alerts that were delivered get their ends first. Without `apply`, nothing is changed.
    """
    if not (topics := with_retries(lambda: cluster.topics(names.own))):
        app_topic(cluster, names, names.plans)  # This raises the usual error for an app that doesn't exist.
    if apply:
        require_no_workers(cluster, names)
    if connect:
        yield from resolve_alerts(cluster, names, topics, connect, apply)
    saved = last_checkpoints(cluster, names.app, topics[names.state]) if names.state in topics else {}
    if waiting := sum(sum(partition.waiting.values()) for partition in saved.values()):
        yield f"drop {waiting:,} effects that are yet to be delivered"
    yield "forget all state" + ("" if connect else ": alerts that are open get no end")
    yield f"delete the group {names.app} and the topics {', '.join(sorted(topics))}"
    if not apply:
        return
    gone = (KafkaError.GROUP_ID_NOT_FOUND, KafkaError.UNKNOWN_TOPIC_OR_PART)
    with cluster.asking() as admin:
        # The group goes first, because Kafka refuses to delete it while a worker is in it.
        for delete, subjects in ((admin.delete_consumer_groups, [names.app]), (admin.delete_topics, list(topics))):
            for name, answer in delete(subjects, request_timeout=30).items():
                try:
                    answer.result()
                except KafkaException as error:
                    if error.args[0].code() not in gone:
                        raise RunError(f"can't delete {name}: {describe(error)}") from None
