"""Reads an app's input while keys are not in the partitions that have their state."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from confluent_kafka import Message, TopicPartition

from tocsin.kafka.client.cluster import PartitionId
from tocsin.kafka.inputs.gaps import find_gap
from tocsin.replay.inputs.interleaving import by_home, old_partition_first, take_in_order
from tocsin.replay.inputs.reader import RangeReader, RecordsGone
from tocsin.runner.app import App
from tocsin.runner.partition import Partition
from tocsin.runner.reading.gaps import cross_gap
from tocsin.runner.reading.inputs import Inputs
from tocsin.runner.reading.tables import Tables
from tocsin.runner.rescaling.routing import Router

log = logging.getLogger(__name__)

_OnRead = Callable[[str, Sequence[Message]], None]

_NO_END = 2**62
_SECONDS_A_READ = 0.2


class Lap(NamedTuple):
    """Describes the input at one moment. Records are merged only up to there, or a later one could overtake."""

    wall: int
    began: float
    """The same moment by the monotonic clock."""
    ends: Mapping[PartitionId, int]
    """The end offsets, past open transactions too."""
    readable: Mapping[PartitionId, int]


class ReroutedInputs(Inputs):
    """Merges all partitions of the sources by timestamp, and hands each record to the partition of its key's state.

    It needs all the app's partitions. The shuffle is read as usual.
    """

    def __init__(self, app: App, router: Router, on_read: _OnRead, on_unseen: Callable[[], None]) -> None:
        """`on_read` is shown all messages. `on_unseen` is called if another worker has read some meanwhile."""
        super().__init__(app)
        self.is_paused = False
        """While this is set, the sources are not read and no idle time passes."""
        self.finished_lap: Lap | None = None
        """The lap that the last read has finished, if it has."""
        self.positions: dict[PartitionId, int] = {}
        self._router, self._on_read, self._on_unseen = router, on_read, on_unseen
        self._reader: RangeReader | None = None
        self._lap: Lap | None = None
        self._goal: Lap | None = None
        """The earliest lap that an open transaction has kept from being read whole."""
        self._drained_at: int | None = None
        self._in_hand: list[Message] = []
        """The messages that were taken from the reader, and are not yet judged."""
        self._followed: int | None = None
        self._is_behind = False

    def start(self, partition: Partition) -> None:
        shuffle = self._app.names.shuffle
        if shuffle in partition.offsets:
            self._consumer.incremental_assign([TopicPartition(shuffle, partition.number, partition.offsets[shuffle])])
        self._rules.horizon = 0

    def stop(self) -> None:
        super().stop()
        self._close_reader()
        self.is_paused, self.finished_lap, self._goal, self._drained_at = False, None, None, None

    def close(self) -> None:
        super().close()
        self._close_reader()

    def read(self, partitions: Mapping[int, Partition], timeout: float, tables: Tables) -> None:
        self.finished_lap, self._is_behind = None, False
        if len(partitions) == self._topics.partitions and not self.is_paused:
            try:
                self._read_sources(partitions, tables)
            except RecordsGone as error:
                log.warning("%s", error.reason)
                self._close_reader()  # The next one looks for gaps.
        super().read(partitions, 0 if self._is_behind else timeout, tables)

    @property
    def busy(self) -> bool:
        return self._is_behind or super().busy

    def caught_up(self, partitions: Iterable[Partition]) -> bool:
        return not self.busy

    def _waiting(self, partitions: Mapping[int, Partition]) -> set[PartitionId]:
        return set()  # The sources are read in one order, so none can run ahead.

    def _look(self, partitions: Mapping[int, Partition]) -> None:
        """Lets idle time pass in all partitions together, since any input may have records for any of them."""
        if self._drained_at is not None and not self.is_paused:
            for partition in partitions.values():
                ends = {(topic, partition.number): offset for topic, offset in partition.offsets.items()}
                partition.look(ends, self._drained_at)
            self._drained_at = None

    def _read_sources(self, partitions: Mapping[int, Partition], tables: Tables) -> None:
        reader = self._reader = self._reader or self._open_reader(partitions)
        if self._lap is None:
            tps, clock, cluster = list(self.positions), self._clock, self._cluster
            self._lap = Lap(clock.wall(), clock.monotonic(), cluster.ends(tps), cluster.readable_ends(tps))
        lap, deadline = self._lap, self._clock.monotonic() + _SECONDS_A_READ
        self._rules.look(before_a_batch=True)
        while (limits := self._limits(partitions, lap)) is not None and not self._has_reached(limits):
            self._is_behind = self._clock.monotonic() > deadline
            if self._is_behind:
                return
            self._in_hand = self._in_hand or take_in_order(reader, limits)
            if self._in_hand:
                tables.follow(partitions)
                if not self._take(partitions):
                    return
            else:
                reader.fetch()
            self._note_positions({tp: buffer.position for tp, buffer in reader.buffers.items()}, partitions)
        if self._has_reached(lap.readable):
            self.finished_lap, self._lap = lap, None
            for each in (self._goal or lap, lap):
                self._drained_at = each.wall if self._has_reached(each.ends) else self._drained_at
            self._goal = self._goal if self._goal and not self._has_reached(self._goal.ends) else lap

    def _limits(self, partitions: Mapping[int, Partition], lap: Lap) -> Mapping[PartitionId, int] | None:
        """Returns the offsets to read to, or None during a halt.

        A change of stored rules takes effect in all partitions at once, when all records before it have been read.
        """
        rules, horizon, limits = self._rules, self._rules.horizon or 0, lap.readable
        while horizon < len(rules.log.changes):
            change = rules.log.changes[horizon]
            cut = {tp: change.begins_at(self._topics.inputs[tp[0]], tp[1]) for tp in self.positions}
            if not self._has_reached(cut):
                limits = {tp: min(offset, lap.readable[tp]) for tp, offset in cut.items()}
                break
            horizon += 1
        rules.horizon = horizon
        if horizon != self._followed:
            for partition in partitions.values():
                partition.follow_rules()
        self._followed = horizon
        return None if rules.log.halts(horizon) else limits

    def _has_reached(self, offsets: Mapping[PartitionId, int]) -> bool:
        return all(self.positions[tp] >= offset for tp, offset in offsets.items())

    def _take(self, partitions: Mapping[int, Partition]) -> bool:
        """Judges the messages in hand. Returns False, and keeps them, while a schema is awaited."""
        app, now = self._app, self._clock.wall()
        by_topic = [(topic, list(run)) for topic, run in groupby(sorted(self._in_hand, key=_topic), _topic)]
        if not all(app.can_decode(topic, some) for topic, some in by_topic):
            return False
        self._in_hand = []
        for topic, some in by_topic:
            self._on_read(topic, some)
            for home, own in by_home(some, self._router.route(app.decoders[topic], some)).items():
                partitions[home].take_rerouted(topic, old_partition_first(own, home), now)
        return True

    def _note_positions(self, positions: Mapping[PartitionId, int], partitions: Mapping[int, Partition]) -> None:
        self.positions = dict(positions)
        for (topic, number), offset in positions.items():
            if number in partitions:
                partitions[number].offsets[topic] = offset
            else:
                partitions[0].added[topic, number] = offset

    def _open_reader(self, partitions: Mapping[int, Partition]) -> RangeReader:
        shuffle = self._app.names.shuffle
        own = {(topic, p.number): n for p in partitions.values() for topic, n in p.offsets.items() if topic != shuffle}
        positions = own | partitions[0].added
        self._topics.verify(self._cluster)
        firsts, ends = self._cluster.starts(positions), self._cluster.ends(positions)
        for tp, offset in positions.items():
            if gap := find_gap(*tp, offset, firsts[tp], ends[tp]):
                cross_gap(partitions.get(tp[1], partitions[0]), gap)
                for partition in partitions.values():
                    partition.wait_after_gap(gap.topic)
                positions[tp] = gap.end
        if any(offset > self.positions.get(tp, -1) for tp, offset in positions.items()):
            self._on_unseen()
        self.positions = positions
        self._router.survey((partition.engine for partition in partitions.values()), forget_unheld=False)
        for partition in partitions.values():
            partition.journal.rerouted("", 0, ())
        return RangeReader(self._cluster, self._app.names.app, {tp: range(n, _NO_END) for tp, n in positions.items()})

    def _close_reader(self) -> None:
        reader, self._reader, self._lap, self._in_hand = self._reader, None, None, []
        self._followed = None
        if reader:
            reader.close()


def _topic(message: Message) -> str:
    return message.topic() or ""
