"""`AppReplay` repeats all that an app has done, from its first record to its last commits, even while it runs."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from tocsin.diagnostics.summary import Summary
from tocsin.engine.outputs import Outputs
from tocsin.engine.state.rescaling import Move, decode_moved_keys
from tocsin.kafka.changelog.checkpoints import last_checkpoints
from tocsin.kafka.client.cluster import Cluster, PartitionId, with_retries
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.logs.rules import PlansByEpoch, RuleLog
from tocsin.kafka.records.dead_letters import retries_in
from tocsin.kafka.records.journal import Entry, decode_merges, read_journal
from tocsin.kafka.topics.app_topics import Names, app_topic, existing_topics
from tocsin.language.catalog import Catalog
from tocsin.language.check.plan import check
from tocsin.plugin import format_time
from tocsin.replay.driver import Driver
from tocsin.replay.inputs.reader import RangeReader
from tocsin.replay.inputs.rerouted import ReroutedRecords
from tocsin.replay.inputs.retried import RetriedMessages
from tocsin.replay.inputs.topics import SECONDS_A_TURN
from tocsin.replay.journal.exact import ExactPartition, InitialState, Inspector, NoExactReplay, ReplayContext

Checkpoint = dict[str, Any]
AtEnd = Callable[[int, ExactPartition], None]

_GOAL, _BOUND = "Goal", "Bound"
"""These made-up kinds of entry stand for checkpoints: one that a partition must reach, and one that it may not pass."""
_JUST_MOVED = "the app's state has just been moved, and not all its partitions have run since: try again in a moment"


class AppReplay:
    """This is an exact replay of an app. Making or running it raises NoExactReplay if the run can't be repeated."""

    def __init__(self, cluster: Cluster, names: Names, catalog: Catalog, registry: Registry, summary: Summary) -> None:
        self._cluster, self._names, self._catalog = cluster, names, catalog
        self._registry, self._summary = registry, summary
        journal = app_topic(cluster, names, names.journal)
        require_retained(cluster, journal.tps)
        # All that the first checkpoints rest on, in whichever partition, is covered by the second.
        self._goals, self._bounds = _checkpoints(cluster, names), _checkpoints(cluster, names)
        _require_same_inputs(cluster, self._bounds)
        self._log = with_retries(RuleLog(cluster, names).catch_up)
        deployed = with_retries(DeploymentLog(cluster, names).catch_up)
        self._has_rescaled, self._secret = bool(deployed.rescalings), deployed.secret
        self._plans: dict[tuple[Any, ...], PlansByEpoch] = {}

    @property
    def groups(self) -> list[list[int]]:
        """Returns the groups of partitions that must run together. Each runs alone where it can, to save memory."""
        together = self._has_rescaled or self._names.shuffle in with_retries(self._cluster.topic_names)
        return [sorted(self._bounds)] if together and self._bounds else [[number] for number in self._bounds]

    def run(
        self, numbers: Sequence[int], at_end: AtEnd | None = None, inspector: Inspector | None = None
    ) -> Iterator[tuple[int, Outputs]]:
        """Runs one of the `groups`, and yields a partition's number with some of its outputs.

        The partitions are started anew after each rescaling. `at_end` is called with each once it has finished.
        """
        cluster, names, registry, summary = self._cluster, self._names, self._registry, self._summary
        for number in numbers:
            _require_same_records(cluster, names, number)
        with ExitStack() as readers:
            reader = readers.enter_context(closing(RangeReader(cluster, names.app, {})))
            rerouted = readers.enter_context(closing(ReroutedRecords(cluster, names.app)))
            retrying = [number for number in numbers if self._bounds[number]["retried"]]
            retried = RetriedMessages(each for n in retrying for each in retries_in(cluster, names, n))
            context = ReplayContext(cluster, reader, rerouted, retried, self._plans_of, registry, summary, inspector)
            journals = {n: readers.enter_context(closing(read_journal(cluster, names, n))) for n in numbers}
            entries = {number: self._entries(number, journal) for number, journal in journals.items()}
            reached: set[int] = set()
            partitions = _start(context, entries, dict.fromkeys(self._first_of(numbers), InitialState()), reached)
            while partitions:
                for _ in Driver(partitions, SECONDS_A_TURN).run(closes=False):
                    for partition in partitions:
                        yield from ((partition.number, outputs) for outputs in partition.take_outputs())
                reached |= {partition.number for partition in partitions if _GOAL in partition.kinds}
                if all(partition.moves for partition in partitions):
                    partitions = _start(context, entries, _rescaled(partitions), reached)
                    continue
                for partition in partitions:
                    self._require_whole(partition, reached)
                    if at_end:
                        at_end(partition.number, partition)
                break

    def _first_of(self, numbers: Sequence[int]) -> list[int]:
        """Returns those of the partitions that the app had at its start."""
        with closing(read_journal(self._cluster, self._names, numbers[0])) as journal:
            count = _require_repeatable(next(journal)).fields["partitions"]
        return [number for number in numbers if number < count]

    def _require_whole(self, partition: ExactPartition, reached: Collection[int]) -> None:
        if partition.moves and not partition.unread:
            raise NoExactReplay(_JUST_MOVED)
        if partition.number in self._goals and partition.number not in reached:
            raise NoExactReplay(
                f"the replay of partition {partition.number} doesn't add up to its journal: its shuffle took "
                "in records that the input doesn't give. The input has changed, or a plugin is not the one "
                "that the app ran with"
            )

    def _plans_of(self, started: Entry) -> PlansByEpoch:
        text, actions, schemas = (started.fields[name] for name in ("text", "actions", "schemas"))
        if (key := (text, tuple(actions), *schemas.items())) not in self._plans:
            plan = check(text, self._catalog, f"the plan of {self._names.app}", schemas=schemas, secret=self._secret)
            self._plans[key] = PlansByEpoch(plan, self._log, tuple(actions))
        return self._plans[key]

    def _entries(self, number: int, journal: Iterator[Entry]) -> Iterator[Entry]:
        """Yields the partition's journal up to its bound, with an entry of its own at each of the two checkpoints."""
        count = 0
        for kind, checkpoint in ((_GOAL, self._goals.get(number)), (_BOUND, self._bounds[number])):
            if not checkpoint:
                continue
            yield from map(_require_repeatable, islice(journal, checkpoint["journalled"] - count))
            count = checkpoint["journalled"]
            if kind == _BOUND and (following := next(journal, None)):
                _require_repeatable(following)  # It may be a reset, which a checkpoint doesn't count.
            offsets = {i["topic"]: i["offset"] for i in checkpoint["inputs"] if i["topic"] != self._names.shuffle}
            yield Entry(offsets, decode_merges(checkpoint["merges"]), kind, {})


def _start(
    context: ReplayContext,
    entries: Mapping[int, Iterator[Entry]],
    initial_states: Mapping[int, InitialState],
    reached: set[int],
) -> list[ExactPartition]:
    """Returns partitions that run until the next rescaling, or none if the app has not run since the last one.

    A partition that is at its goal already is added to `reached`.
    """
    partitions = []
    for number, initial in initial_states.items():
        own = entries.get(number, iter(()))
        if (first := next(own, None)) and first.kind == _GOAL:
            reached.add(number)
            first = next(own)
        if first and first.kind == "PlanStarted":
            partitions.append(ExactPartition(context, number, chain([first], _until_moved(own)), initial))
    if 0 < len(partitions) < len(initial_states):
        raise NoExactReplay(_JUST_MOVED)
    return partitions


def _until_moved(entries: Iterator[Entry]) -> Iterator[Entry]:
    for entry in entries:
        yield entry
        if entry.kind == "KeysMoved" and entry.fields["last"]:
            return


def _rescaled(partitions: Sequence[ExactPartition]) -> dict[int, InitialState]:
    """Moves the keys as the app's rescaling did, and returns what each partition starts with afterwards."""
    old = {partition.number: partition.final_state for partition in partitions}
    moved_keys = {p.number: decode_moved_keys(b"".join(entry.fields["data"] for entry in p.moves)) for p in partitions}
    move = Move(partitions[0].engine.plan, {number: each.state for number, each in old.items()}, moved_keys)
    new = {}
    for number in range(partitions[0].moves[0].fields["partitions"]):
        before = old.get(number, InitialState(epochs=old[0].epochs))
        state = {name: value for name, value in {**before.state, **move.changes[number]}.items() if value is not None}
        new[number] = replace(before, state=state)
    return new


def require_retained(cluster: Cluster, tps: Sequence[PartitionId]) -> None:
    """Raises NoExactReplay if retention has deleted the start of any of the topic partitions."""
    for (topic, partition), start in with_retries(lambda: cluster.starts(tps)).items():
        if start:
            raise NoExactReplay(
                "a replay has to begin with the app's first record, but retention has deleted "
                f"all before offset {start} of {topic} partition {partition}"
            )


def _checkpoints(cluster: Cluster, names: Names) -> dict[int, Checkpoint]:
    saved = last_checkpoints(cluster, names.app, app_topic(cluster, names, names.state))
    return {number: partition.checkpoint for number, partition in saved.items()}


def _require_repeatable(entry: Entry) -> Entry:
    """Returns the entry, or raises NoExactReplay if no replay can get past it."""
    if entry.kind == "Reset":
        raise NoExactReplay("tocsin reset has moved the app, so its input no longer tells all that it did")
    if entry.version == 1:
        raise NoExactReplay(
            "the app began under an earlier release of Tocsin (its journal has entries of format version 1), "
            "which judged time differently, so this release would not give the same firings"
        )
    return entry


def _require_same_records(cluster: Cluster, names: Names, number: int) -> None:
    """Raises NoExactReplay if the journal says that offsets which the app had read now hold other records.

    This has to be checked ahead, since a replay would take those records for the app's.
    """
    with closing(read_journal(cluster, names, number)) as journal:
        for entry in journal:
            if (gap := entry.gap(number)) and gap.voids_offsets and gap.start:
                raise NoExactReplay(
                    f"{gap} (found at {format_time(entry.fields['time'])}). The app's state rests on the records "
                    f"before offset {gap.start} as they were, so none of its firings can be repeated"
                )


def _require_same_inputs(cluster: Cluster, checkpoints: Mapping[int, Checkpoint]) -> None:
    ids = {each["topic"]: each["topic_id"] for checkpoint in checkpoints.values() for each in checkpoint["inputs"]}
    for name, topic in existing_topics(cluster, ids, may_be_absent=ids).items():
        if topic.id != ids[name]:
            raise NoExactReplay(f"the topic {name} was deleted{' and re-created' if topic.id else ''}")
