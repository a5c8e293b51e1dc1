"""Finds an app's troubles by comparing what it has committed now with what it had a while ago."""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from tocsin.kafka.client.cluster import PartitionId
from tocsin.kafka.records.troubles import DEAD_LETTERS, DELIVERY, GAP, LAG, PLUGIN, SHUFFLE
from tocsin.runner.watchdog import tallies

PATIENCE = 120.0
"""For how many seconds an input may wait to be read, or a destination may fail, before that is a trouble."""
WINDOW = 300.0
"""Over how many seconds dead letters are counted."""
_HIGH_SHARE, _RISE, _MANY = 0.01, 3, 10

_BY_TALLY = {
    "aged_out": (GAP, "retention has deleted {n:,} offsets of {subject} before they were read. The app has gone on"),
    "recreated": (GAP, "{subject} was deleted and re-created. The app reads it from its start"),
    "truncated": (GAP, "{subject} has lost records that were already read. The app has gone on from its end"),
    tallies.MOVED: (GAP, "someone moved the group's offsets for {subject}. The app has gone on from its own"),
    tallies.DELETED: (GAP, "{subject} was deleted. Nothing is read from it until it is created again"),
    tallies.PLUGIN_FAULTS: (PLUGIN, "{subject} has failed {n:,} times. The workers' logs name the records"),
    tallies.FAILING: (DELIVERY, "deliveries to {subject} keep failing. The workers' logs say why"),
    tallies.STUCK: (DELIVERY, "a notice to {subject} keeps failing, while others pass. The workers' logs name it"),
    tallies.GIVEN_UP: (DELIVERY, "effects were set aside or have aged out, {n:,} so far. See tocsin failed list"),
}


class Trouble(NamedTuple):
    rule: str
    subject: str
    """A topic, a plugin or a destination. It is empty for a trouble of the whole app."""


class Observation(NamedTuple):
    """Holds what the whole app had committed at one moment, with the ends of its input."""

    time: float
    """The moment in seconds, by a monotonic clock."""
    tallies: Counter[str]
    offsets: Mapping[PartitionId, int]
    ends: Mapping[PartitionId, int]


class Findings(NamedTuple):
    troubles: dict[Trouble, str]
    """The troubles that show now, each with its message."""
    is_stuck: bool
    """Whether some partition has had input waiting all along, and has not moved."""


class Diagnosis:
    """Compares one observation after another with the earlier ones. It reads no clock, and asks Kafka nothing."""

    def __init__(self, shuffle: str) -> None:
        self._shuffle = shuffle
        self._history: deque[tuple[Observation, Counter[str]]] = deque()
        """Recent observations, each with how much the tallies had risen since the one before."""

    def examine(self, now: Observation, seen: Mapping[str, int], open: Collection[Trouble]) -> Findings:
        """Returns the troubles that show now. `seen` has the tallies that this worker or another has judged already."""
        rise = now.tallies - Counter(seen)
        self._history.append((now, rise))
        while self._history[0][0].time < now.time - WINDOW:
            self._history.popleft()
        troubles = dict(_counted(rise))
        if rise[tallies.DEAD_LETTERS]:
            troubles.update(self._dead_letters(now))
        earlier = [each for each, _ in self._history if each.time <= now.time - PATIENCE]
        if not earlier:
            return Findings(troubles, is_stuck=False)
        then = earlier[-1]
        stuck = [tp for tp in _behind(now, then) if now.offsets[tp] == then.offsets[tp]]
        troubles.update(self._lags(now, then, open))
        if stalled := sorted(number for topic, number in stuck if topic == self._shuffle):
            troubles.pop(Trouble(LAG, self._shuffle), None)
            finding = f"records have waited in the shuffle for over {PATIENCE / 60:g} minutes, in partitions {stalled}"
            troubles[Trouble(SHUFFLE, "")] = f"{finding}. See tocsin status"
        return Findings(troubles, bool(stuck))

    def _dead_letters(self, now: Observation) -> Iterator[tuple[Trouble, str]]:
        """Yields a trouble if dead letters have risen, or their share is high. A steady trickle is none."""
        lately = sum((rise for _, rise in self._history), Counter[str]())
        before = now.tallies - lately
        count, records = lately[tallies.DEAD_LETTERS], lately[tallies.RECORDS]
        usual = before[tallies.DEAD_LETTERS] / max(before[tallies.RECORDS], 1)
        if count > _HIGH_SHARE * records or (count >= _MANY and count > _RISE * usual * records):
            message = f"{count:,} of {records:,} records went to the dead letters. See tocsin dead-letters"
            yield Trouble(DEAD_LETTERS, ""), message

    def _lags(self, now: Observation, then: Observation, open: Collection[Trouble]) -> Iterator[tuple[Trouble, str]]:
        """Yields each topic that lags. A backlog that shrinks opens no episode, but keeps one open until it is gone."""
        behind = _behind(now, then)
        for topic in sorted({topic for topic, _ in behind}):
            tps = [tp for tp in behind if tp[0] == topic]
            grows = any(_lag(now, tp) >= _lag(then, tp) for tp in tps)
            if grows or Trouble(LAG, topic) in open:
                finding = f"the app is over {PATIENCE / 60:g} minutes behind in {len(tps)} partitions of {topic}"
                lag = sum(_lag(now, tp) for tp in tps)
                yield Trouble(LAG, topic), f"{finding}, by {lag:,} offsets, and is not catching up"


def _counted(rise: Mapping[str, int]) -> Iterator[tuple[Trouble, str]]:
    for name, n in sorted(rise.items()):
        kind, _, subject = name.partition(" ")
        if kind in _BY_TALLY:
            rule, text = _BY_TALLY[kind]
            yield Trouble(rule, subject), text.format(subject=subject, n=n)


def _behind(now: Observation, then: Observation) -> list[PartitionId]:
    """Returns the topic partitions that have yet to be read as far as they went then."""
    return [tp for tp, offset in now.offsets.items() if tp in then.offsets and offset < then.ends[tp]]


def _lag(observation: Observation, tp: PartitionId) -> int:
    return observation.ends[tp] - observation.offsets[tp]
