"""The course of a rescaling, in the worker that leads it.

1. The app runs on its old partitions, and each record is rerouted to the one that has its key's state.
2. Once producers have settled and each key's new partition is known, reading pauses until the shuffle is empty and
   all effects are delivered. If that takes long, reading goes on, and it is tried again later.
3. One transaction moves the state, and all workers start over.

Nothing but the commits is saved, so after any fault the next leader simply begins at step 1.
"""

import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from confluent_kafka import Message

from tocsin.common.errors import RunError, StartOver, UsageError
from tocsin.engine.shuffle.message_keys import encode_key
from tocsin.engine.state.rescaling import MovedKeys, held_keys
from tocsin.kafka.changelog.restore import Restorer
from tocsin.kafka.client.cluster import with_retries
from tocsin.kafka.client.membership import Membership
from tocsin.kafka.client.partitioners import PARTITIONERS
from tocsin.kafka.client.reading import newest
from tocsin.kafka.client.transactions import Transactions
from tocsin.kafka.topics.app_topics import require_fit
from tocsin.language.model.plan import Plan
from tocsin.plugin import DAY, SECOND, format_duration
from tocsin.runner.app import App
from tocsin.runner.commit.commits import Commits
from tocsin.runner.partition import Partition
from tocsin.runner.rescaling.inputs import Lap, ReroutedInputs
from tocsin.runner.rescaling.moving import Decision, writes_of_move
from tocsin.runner.rescaling.placement import SAMPLE, Placed, Placement, Unsettled
from tocsin.runner.rescaling.routing import Anchor, Anchors, Router
from tocsin.runner.rescaling.scale import Scale

log = logging.getLogger(__name__)

_SECONDS_TO_DRAIN, _SECONDS_BETWEEN_DRAINS = 10, 20
_Study = list[tuple[str, Placed]]
"""What is known of the keys of each source, with the name of its topic."""

_WATCH = DAY
"""For how long after a move the workers look out for records that are not in their keys' partitions."""


class _Obstacle(Exception):
    """Raised when the state can't move until someone does something, or more records have come."""


class Rescaling:
    """Takes the app through those steps. It has no loop of its own: the worker's loop calls `poll` at each turn."""

    def __init__(self, app: App, scale: Scale) -> None:
        self.decision: Decision | None = None
        """What is to move where. It is set once the app is ready for the move."""
        self.is_drained = False
        """Whether all that was read has been dealt with, for --until-end, although the state can't move."""
        self._cluster, self._app, self._scale, self._options = app.cluster, app, scale, app.options.rescaling
        self._deployed, self._clock = app.deployed, app.clock
        self._anchors = Anchors(app.plan)
        self._widths = {name: min(scale.counts[name], scale.before) for name in scale.inputs}
        self._router = Router(self._anchors, self._widths)
        app.route = self._router.route
        self._counts = {name: counts for name in scale.inputs if (counts := self._counts_of(name))}
        self._placements = [
            Placement(decoder, self._anchors, counts, self._widths[topic], self._options.partitioner)
            for topic, counts in self._counts.items()
            for decoder in app.decoders[topic]
            if decoder.source.keys
        ]
        self._unsampled = {placement.topic for placement in self._placements}
        self._stateful: Collection[str] = ()
        self._since: float | None = None
        """When the input was first read to its end."""
        self._review_at = 0.0
        self._draining: Iterator[None] | None = None
        self._reported: str | None = None
        self._inputs: ReroutedInputs
        log.warning("%s. One worker runs the whole app until its state has moved", "; ".join(scale.changes))

    def open_inputs(self) -> ReroutedInputs:
        self._inputs = ReroutedInputs(self._app, self._router, self._note, self._settle_anew)
        return self._inputs

    def share(self, assigned: Collection[int]) -> list[int]:
        """Returns the partitions to run. That is none until the other workers have left the group."""
        has_all = len(assigned) >= self._app.topics.written[self._app.names.state].partitions
        return list(range(self._scale.before)) if has_all else []

    def has_another_leader(self) -> bool:
        """Returns whether a worker of another name has all the partitions. Raises KafkaException."""
        members, instance = self._cluster.members(self._app.names.app), self._app.options.instance
        return any(self.share(each.partitions) and (instance is None or each.instance != instance) for each in members)

    def begin(self) -> None:
        """Ends any drain. The worker calls it before a restore."""
        self.decision, self.is_drained, self._draining = None, False, None

    def poll(self, partitions: Mapping[int, Partition], commits: Commits) -> None:
        """Reviews whether the state can move, or takes a step of the drain. It blocks no longer than a commit."""
        if self._draining is None and (lap := self._inputs.finished_lap):
            self._since = self._since or self._clock.monotonic()
            if lap.began >= self._review_at and not any(partition.is_warming for partition in partitions.values()):
                self._review(lap, partitions, commits)
        if steps := self._draining:
            self._draining, self._inputs.is_paused = None, False  # If the step raises, reading goes on.
            for _ in steps:
                self._draining, self._inputs.is_paused = steps, True
                break

    def move(self, restorer: Restorer, transactions: Transactions, membership: Membership) -> Iterator[None]:
        """Moves the state in small steps, for a worker that has dropped its partitions. The last raises StartOver."""
        app, decision, began = self._app, self.decision, self._clock.monotonic()
        assert decision
        restored = yield from restorer.restore(list(range(self._scale.before)))
        yield from restorer.answer("the app's topics", lambda: app.topics.verify(self._cluster))
        transactions.commit(*writes_of_move(app, restored, decision), membership.generation)
        count = sum(map(len, decision.moved_keys.values()))
        raise StartOver(
            f"the state has gone from {self._scale.before} to {decision.partitions} partitions, and {count:,} keys "
            f"have moved, in {self._clock.monotonic() - began:.1f} s"
        )

    @property
    def _plan(self) -> Plan:
        """The plan with the stored rules that are in force."""
        return self._app.rules.plan_at(self._app.rules.horizon or 0)

    def _counts_of(self, topic: str) -> list[int]:
        """Returns the partition counts that a topic has had, the present one last, if its keys may move."""
        known, count = self._scale.counts[topic], self._scale.inputs[topic].partitions
        rescaled = self._deployed.starts.get(topic, {}).get("rescaled")
        if known == count <= self._scale.before and not (rescaled and self._deployed.rerouting):
            return []
        return [*sorted({known, *(rescaled["counts"] if rescaled else ())} - {count}), count]

    def _settle_anew(self) -> None:
        self._since, self._review_at = None, 0.0

    def _note(self, topic: str, messages: Sequence[Message], read_at: float | None = None) -> None:
        for placement in (each for each in self._placements if each.topic == topic):
            placement.note(messages, self._clock.monotonic() if read_at is None else read_at)

    def _review(self, lap: Lap, partitions: Mapping[int, Partition], commits: Commits) -> None:
        """Begins the drain, or else says why not, and when to look again."""
        until_end = self._app.options.until_end
        began, self._stateful = self._clock.monotonic(), _stateful_topics(self._plan)
        waits = any(len(self._counts[each.topic]) > 1 for each in self._placements if each.topic in self._stateful)
        settle = self._options.settle if waits and not until_end else 0
        try:
            assert self._since
            if settle and lap.began < self._since + settle:
                duration = format_duration(int(settle * SECOND))
                self._report(f"the state moves once no producer has used an old count for {duration}")
                self._review_at = self._since + settle
                return
            self._router.survey((partition.engine for partition in partitions.values()), forget_unheld=True)
            placed = self._study(lap.began - settle if settle else math.inf)
            self._draining = self._drain(partitions, commits, placed)
        except Unsettled as reason:
            self._report(f"the state can't move yet, since {reason}")
            self._review_at = reason.seen_at + settle
        except _Obstacle as reason:
            if self._options.is_the_job:
                raise RunError(f"the state can't move, since {reason}") from None
            self._report(f"the state can't move yet, since {reason}", logging.WARNING)
            self._review_at = self._clock.monotonic() + max(1, 20 * (self._clock.monotonic() - began))
            self._draining = self._drain(partitions, commits, None) if until_end else None

    def _study(self, recent: float) -> _Study:
        """Returns what is known of the keys of each source, after its topic. Raises Unsettled or _Obstacle."""
        app, scale = self._app, self._scale
        try:
            require_fit(self._plan, {n: t.partitions for n, t in scale.inputs.items()})
        except UsageError as error:
            raise _Obstacle(str(error)) from None
        if scale.refusal:
            raise _Obstacle(f"it {scale.refusal}")
        for topic in sorted(self._unsampled):
            sample = with_retries(partial(newest, self._cluster, app.names.app, scale.inputs[topic], SAMPLE))
            if not app.can_decode(topic, sample):
                raise Unsettled(topic, -math.inf)
            self._note(topic, sample, -math.inf)
            self._unsampled.remove(topic)
        assert self._since
        holders, placed = self._router.holders, []
        for each in self._placements:
            # Until producers have had time to learn of the new count, a record's partition says nothing for sure.
            trusted = self._since + self._options.settle if len(self._counts[each.topic]) > 1 else -math.inf
            placed.append((each, each.study(holders, recent if each.topic in self._stateful else math.inf, trusted)))
        known = {anchor for _, found in placed for anchor in found.moves}
        for each in (each for each in self._placements if each.topic in self._stateful):
            if unknown := sum(anchor.stream is each.stream and anchor not in known for anchor in holders):
                raise _Obstacle(
                    f"it is unknown where the producers of {each.topic} put {unknown:,} of its keys, until each of "
                    f"those has had a record. {each.advice}"
                )
        return [(each.topic, found) for each, found in placed]

    def _drain(self, partitions: Mapping[int, Partition], commits: Commits, placed: _Study | None) -> Iterator[None]:
        """Waits for the app to fall quiet, and then decides the move. With no study it only drains."""
        deadline = self._clock.monotonic() + _SECONDS_TO_DRAIN
        for _ in self._until_quiet(partitions.values(), commits):
            if self._clock.monotonic() > deadline:
                self._report("the state can't move yet, since effects wait to be delivered", logging.WARNING)
                self._review_at = self._clock.monotonic() + _SECONDS_BETWEEN_DRAINS
                return
            yield
        if placed is None:
            self.is_drained = True
            return
        moves = {anchor: move for _, found in reversed(placed) for anchor, move in found.moves.items()}
        moved_keys = {number: self._moved_keys(partition, moves) for number, partition in partitions.items()}
        rescaled = {topic: self._rescaled(topic, found) for topic, found in placed}
        self.decision = Decision(self._scale.after, moved_keys, rescaled)

    def _until_quiet(self, partitions: Collection[Partition], commits: Commits) -> Iterator[None]:
        """Yields until nothing is under way that would miss a key which has moved.

        It reads and delivers nothing itself: the worker's loop does, in its turn after each yield. At the end the
        shuffle has no rows, all effects are delivered, all is committed, and delivery is paused.
        """
        shuffle = self._app.names.shuffle
        receivers = [partition for partition in partitions if shuffle in partition.offsets]
        while True:
            while _has_undelivered(partitions):
                yield
            for partition in partitions:
                if partition.shuffle.rows_wait:
                    partition.shuffle.stop_waiting()
                    partition.outbox.changed = True  # The merges have moved on, although no offset has.
            commits.flush()
            sent = sum(partition.shuffle.rows_sent for partition in partitions)
            ends = self._cluster.ends((shuffle, partition.number) for partition in receivers)
            while any(partition.offsets[shuffle] < ends[shuffle, partition.number] for partition in receivers):
                yield
            is_empty = not any(partition.shuffle.rows_wait or partition.is_urgent for partition in partitions)
            merges = [merge for partition in partitions for merge in partition.engine.shuffle.merges.values()]
            has_same_rules = all(merge.epoch == self._app.rules.horizon for merge in merges)
            if is_empty and has_same_rules and sum(partition.shuffle.rows_sent for partition in partitions) == sent:
                commits.hand_over()
                if not _has_undelivered(partitions):
                    return
            yield

    def _moved_keys(self, partition: Partition, moves: Mapping[Anchor, tuple[int, int]]) -> MovedKeys:
        moved_keys, here = {}, partition.number
        for task_name, key in held_keys(partition.engine):
            if (anchor := self._anchors.of(task_name, key)) is None:
                continue
            if anchor.shuffled:
                message_key = encode_key(anchor.stream, anchor.key) or b""
                giver, taker = here, PARTITIONERS["murmur2"](message_key, self._scale.after)
            else:
                giver, taker = moves.get(anchor, (here, here))
            if giver == here != taker:
                moved_keys[task_name, key] = taker
        return moved_keys

    def _rescaled(self, topic: str, placed: Placed) -> dict[str, Any]:
        matters = topic in self._stateful and len(self._counts[topic]) > 1
        is_watched = matters and placed.partitioner and not placed.has_strays
        watch = {"watched_until": self._clock.wall() + _WATCH if is_watched else 0}
        return watch | {"counts": self._counts[topic], "partitioner": placed.partitioner}

    def _report(self, text: str, level: int = logging.INFO) -> None:
        """Logs the text if it is news. A count in it may change with each look, which is none."""
        if (gist := "".join(filter(str.isalpha, text))) != self._reported:
            self._reported = gist
            log.log(level, "%s", text)


def _has_undelivered(partitions: Collection[Partition]) -> bool:
    """Returns whether a destination or the correlator has yet to take an effect.

    After the move an alert's end may be in another partition, where the correlator could read it before its start.
    """
    offsets = next(partition.correlation.offsets for partition in partitions if partition.number == 0)
    return any(p.outbox.waiting or not p.contribution.is_read_by(offsets[p.number]) for p in partitions)


def _stateful_topics(plan: Plan) -> set[str]:
    """Returns the topics in which it matters that all of a key's records come to one partition."""
    origins = {origin for stage in plan.stages_for(plan.outputs) if stage.stateful for origin in plan.origins(stage)}
    return {source.topic for source in plan.sources if source.topic and (source.name in origins or source.reorder)}
