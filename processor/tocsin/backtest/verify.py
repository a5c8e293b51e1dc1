"""Replays an app's input with its journal, and holds the firings against those in its topic."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

import msgspec

from tocsin.backtest.exact_replay import ExactReplay
from tocsin.engine.outputs import Outputs
from tocsin.errors import RunError
from tocsin.kafka.checkpoints import last_checkpoints
from tocsin.kafka.cluster import Cluster, Slot, patiently
from tocsin.kafka.formats import Registry
from tocsin.kafka.journal import Entry, decode_merges, read_journal
from tocsin.kafka.logs.rules import PlansByEpoch, RuleLog
from tocsin.kafka.messages import decode_firing
from tocsin.kafka.reading import read_to
from tocsin.kafka.topics import Names, app_topic, existing_topics
from tocsin.language.catalog import Catalog
from tocsin.language.checker import check
from tocsin.plugin import Firing
from tocsin.summary import Summary

Checkpoint = dict[str, Any]


@dataclass
class Difference(Exception):
    partition: int
    stored: Firing | None
    replayed: Firing | None


def verify(
    cluster: Cluster,
    names: Names,
    catalog: Catalog,
    registry: Registry,
    summary: Summary,
    watch: Callable[[Outputs], None] = lambda _: None,
    at_end: Callable[[int, ExactReplay], None] = lambda *_: None,
) -> int:
    """Gives the number of equal firings, or raises the first Difference. The app may be running meanwhile."""
    firings = app_topic(cluster, names, names.firings)
    _require_whole(cluster, names, firings.slots)
    # All firings before the first ends are covered by the first checkpoints. All that those rest on, in
    # whichever partition, is covered by the second, and their firings by the second ends.
    ends = patiently(lambda: cluster.readable_ends(firings.slots))
    goals, bounds = _checkpoints(cluster, names), _checkpoints(cluster, names)
    _require_same_inputs(cluster, bounds)
    log = patiently(RuleLog(cluster, names).catch_up)

    @cache
    def plans_by_epoch(text: str, actions: tuple[str, ...], *schemas: tuple[str, bytes]) -> PlansByEpoch:
        return PlansByEpoch(check(text, catalog, f"the plan of {names.app}", schemas=dict(schemas)), log, actions)

    def replay(n: int, readers: ExitStack) -> ExactReplay:
        entries = _entries(
            names, readers.enter_context(closing(read_journal(cluster, names, n))), goals.get(n), bounds[n]
        )
        return ExactReplay(
            cluster,
            names.app,
            (n, firings.partitions),
            entries,
            lambda entry: plans_by_epoch(
                entry.fields["text"], tuple(entry.fields["actions"]), *entry.fields["schemas"].items()
            ),
            registry,
            summary,
        )

    unfinished, matched = set(goals), 0
    together = names.shuffle in patiently(cluster.topic_names)
    for numbers in [list(bounds)] if together else [[n] for n in bounds]:
        with ExitStack() as readers:
            stored = {n: readers.enter_context(closing(_Stored(cluster, names, n))) for n in numbers}
            parts = {n: readers.enter_context(closing(replay(n, readers))) for n in numbers}
            _run(parts, stored, unfinished, watch)
            for n, topic in stored.items():
                topic.require_no_more(ends[names.firings, n])
                matched += topic.matched
                at_end(n, parts[n])
    return matched


def _run(
    parts: Mapping[int, ExactReplay],
    stored: Mapping[int, "_Stored"],
    unfinished: set[int],
    watch: Callable[[Outputs], None],
) -> None:
    hold_back = True
    while any(not part.done for part in parts.values()):
        moved = False
        for n, part in parts.items():
            entry = part.coming
            moved |= part.step(hold_back)
            if entry and entry.kind == "Goal" and part.coming is not entry:
                unfinished.remove(n)
            while part.outputs:
                watch(outputs := part.outputs.pop(0))
                for fired in outputs.firings:
                    if fired.listed:
                        stored[n].match(fired.firing)
            for receiver, parcel in part.unsent:
                if receiver in parts:
                    parts[receiver].receive(parcel)
            part.unsent.clear()
        if not moved and not hold_back:
            break
        hold_back = moved
    if stuck := sorted(unfinished & parts.keys()):
        raise RunError(
            f"the replay of partition {stuck[0]} doesn't add up to its journal: its shuffle took in records that the "
            "input doesn't give. The input has changed, or a plugin is not the one that the app ran with"
        )


class _Stored:
    """One partition of the firings topic. Each rule's firings for a key are in order; others may be mixed."""

    def __init__(self, cluster: Cluster, names: Names, partition: int) -> None:
        self.matched = 0
        self._partition = partition
        slot = (names.firings, partition)
        self._firings = _read_firings(cluster, names, slot, patiently(lambda: cluster.readable_ends([slot])))
        self._ahead: dict[bytes, deque[tuple[int, Firing]]] = {}

    def close(self) -> None:
        self._firings.close()

    def match(self, replayed: Firing) -> None:
        line = _line_of(replayed)
        while line not in self._ahead and (found := next(self._firings, None)):
            self._ahead.setdefault(_line_of(found[1]), deque()).append(found)
        if line not in self._ahead:
            raise Difference(self._partition, None, replayed)
        _, stored = self._ahead[line].popleft()
        if not self._ahead[line]:
            del self._ahead[line]
        if _shown(stored, stored.cut) != _shown(replayed, stored.cut):
            raise Difference(self._partition, stored, replayed)
        self.matched += 1

    def require_no_more(self, end: int) -> None:
        left = [*(queue[0] for queue in self._ahead.values()), *islice(self._firings, 1)]
        if left and (first := min(left, key=lambda found: found[0]))[0] < end:
            raise Difference(self._partition, first[1], None)


def _line_of(firing: Firing) -> bytes:
    return msgspec.json.encode([firing.stream, firing.rule, firing.key])


def _shown(firing: Firing, cut: bool) -> bytes:
    left_out = ("record", "annotations", "cut") if cut else ()
    return msgspec.json.encode({k: v for k, v in firing.to_json().items() if k not in left_out}, order="sorted")


def _read_firings(
    cluster: Cluster, names: Names, slot: Slot, ends: Mapping[Slot, int]
) -> Generator[tuple[int, Firing], None, None]:
    with closing(cluster.clients.reader(names.app, queued_max_messages_kbytes=1024)) as consumer:
        for messages in read_to(consumer, {slot: 0}, ends):
            for message in messages:
                firing, listed, _ = decode_firing(message.value() or b"")
                if listed:
                    yield message.offset() or 0, firing


def _entries(names: Names, journal: Iterator[Entry], goal: Checkpoint | None, bound: Checkpoint) -> Iterator[Entry]:
    for kind, checkpoint, count in (
        *([("Goal", goal, goal["journalled"])] if goal else []),
        ("Bound", bound, bound["journalled"] - (goal["journalled"] if goal else 0)),
    ):
        yield from map(_not_a_reset, islice(journal, count))
        if kind == "Bound":
            list(map(_not_a_reset, islice(journal, 1)))  # A checkpoint doesn't count those.
        offsets = {i["topic"]: i["offset"] for i in checkpoint["inputs"] if i["topic"] != names.shuffle}
        yield Entry(offsets, decode_merges(checkpoint["merges"]), kind, {})


def _checkpoints(cluster: Cluster, names: Names) -> dict[int, Checkpoint]:
    saved = last_checkpoints(cluster, names.app, app_topic(cluster, names, names.state))
    return {number: partition.checkpoint for number, partition in saved.items()}


def _not_a_reset(entry: Entry) -> Entry:
    if entry.kind == "Reset":
        raise RunError("can't verify: tocsin reset has moved the app, so its input no longer tells all that it did")
    return entry


def _require_whole(cluster: Cluster, names: Names, slots: list[Slot]) -> None:
    both = [(topic, partition) for _, partition in slots for topic in (names.journal, names.firings)]
    for (topic, partition), start in patiently(lambda: cluster.starts(both)).items():
        if start:
            raise RunError(
                f"can't verify: a replay has to begin with the app's first record, but retention has deleted "
                f"all before offset {start} of {topic} partition {partition}"
            )


def _require_same_inputs(cluster: Cluster, checkpoints: Mapping[int, Checkpoint]) -> None:
    ids = {
        source["topic"]: source["topic_id"] for checkpoint in checkpoints.values() for source in checkpoint["inputs"]
    }
    for name, topic in existing_topics(cluster, ids).items():
        if topic.id != ids[name]:
            raise RunError(f"can't verify: the topic {name} was deleted and re-created")
