"""Works out in which partition the producers now put each key, from the records that they have sent."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from confluent_kafka import Message

from tocsin.kafka.client.message_columns import Messages
from tocsin.kafka.client.partitioners import PARTITIONERS, Partitioner
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.runner.rescaling.key_encodings import find_encoding
from tocsin.runner.rescaling.routing import Anchor, Anchors

SAMPLE = 2000
_STRAYS = 0.01
"""The share of keys that may be out of place, as when someone has sent a record by hand."""
_MOST_COUNTS_TRIED = 32


class Unsettled(Exception):
    """Raised while some producer still places its records by an earlier partition count."""

    def __init__(self, topic: str, seen_at: float) -> None:
        super().__init__(f"a producer of {topic} still uses an old partition count")
        self.seen_at = seen_at


class _Sighting(NamedTuple):
    anchor: Anchor
    key: bytes
    framed: bytes
    """The key as it is decoded, after any schema's id from a header. A partitioner doesn't see that."""
    partition: int
    time: float


class Placed(NamedTuple):
    """Holds what is known of where the keys of one source belong."""

    moves: Mapping[Anchor, tuple[int, int]]
    """For each key that has state and whose place is known: the partition that has it, and the one that should."""
    partitioner: str | None
    """The name of one that puts all those keys where they should be."""
    has_strays: bool


class Placement:
    """Follows the records of one keyed source. Its times are those of the monotonic clock."""

    def __init__(
        self, decoder: SourceDecoder, anchors: Anchors, counts: Sequence[int], width: int, named: str | None
    ) -> None:
        """`counts` are the partition counts that the topic is known to have had, and the last is its present one.

        The state is spread over `width` partitions. If a partitioner is `named`, no other is considered.
        """
        self.topic = decoder.source.topic or ""
        self.stream = anchors.stands_for(decoder.source)
        self.advice = ""
        """What would help to place the keys that the last study could not."""
        self._decoder, self._anchors, self._counts, self._width = decoder, anchors, counts, width
        self._candidates = {name: each for name, each in PARTITIONERS.items() if named in (None, name)}
        self._seen: dict[tuple[bytes | None, bytes, int], float] = {}

    def note(self, messages: Sequence[Message], time: float) -> None:
        """Takes messages that were read at that time. It is minus infinity for a sample of the topic's past."""
        columns = Messages.of(messages)
        keys = columns.keys, self._decoder.keys.of(columns)
        places = dict.fromkeys(zip(*keys, columns.partitions.tolist(), strict=True), time)
        if time == -math.inf:
            self._seen = places | self._seen
        else:
            self._seen.update(places)

    def study(self, holders: Mapping[Anchor, Collection[int]], recent: float, trusted: float) -> Placed:
        """Returns where the held keys belong. Raises Unsettled for a record by an old count that came after `recent`.

        Where no partitioner tells, a key belongs where its last record was, if that came at `trusted` or later.
        """
        held = {anchor: numbers for anchor, numbers in holders.items() if anchor.stream is self.stream}
        sightings = self._sightings(held, recent)
        keys = self._encode_keys(held, sightings)
        counts, strays = self._fitting(sightings, [(keys[a], n) for a in islice(keys, SAMPLE) for n in held[a]])
        settled = self._settled(strays, counts, [each for each in sightings if each.time > recent])
        if len(settled) > 1:
            self.advice = f"Any of {', '.join(settled)} would explain the few so far: set [app] partitioner"
        elif settled:
            self.advice = "They are written in a form that can't be made from their values"
        else:
            self.advice = f"They are not where {' or '.join(self._candidates)} puts them"
        last_seen = {each.anchor: each.partition for each in sightings if each.time >= trusted}
        moves, explaining = {}, list(settled)
        for anchor, numbers in held.items():
            homes = {name: each(keys[anchor], counts[-1]) for name, each in settled.items()} if anchor in keys else {}
            agreed = set(homes.values())
            if (home := agreed.pop() if len(agreed) == 1 else last_seen.get(anchor)) is not None:
                moves[anchor] = self._holder(numbers, home, keys.get(anchor), settled.values()), home
                explaining = [name for name in explaining if homes.get(name, home) == home]
        return Placed(moves, explaining[0] if explaining else None, bool(explaining and strays[explaining[0]]))

    def partitioners(self) -> list[str]:
        """Returns the names of the partitioners that explain where the records so far were."""
        return list(self._fitting(self._sightings({}, -math.inf), [])[1])

    def _sightings(self, held: Collection[Anchor], recent: float) -> list[_Sighting]:
        """Returns the sightings, earliest first, and forgets the needless ones, so that memory follows state."""
        seen = sorted(self._seen.items(), key=lambda pair: pair[1])
        anchors = self._anchors.of_messages(self._decoder, [framed for (_, framed, _), _ in seen])
        found = [
            _Sighting(anchor, key, framed, partition, time)
            for n, (anchor, ((key, framed, partition), time)) in enumerate(zip(anchors, seen, strict=True))
            if anchor and key and (anchor in held or time > recent or n >= len(seen) - SAMPLE)
        ]
        self._seen = {(each.key, each.framed, each.partition): each.time for each in found}
        return found

    def _encode_keys(self, held: Iterable[Anchor], sightings: Sequence[_Sighting]) -> dict[Anchor, bytes]:
        """Returns the bytes of those keys that were seen, and of the others too if all are written in one known way."""
        seen = {each.anchor: each.key for each in sightings}
        encode = find_encoding(self._decoder.source, [(each.anchor.key, each.key) for each in sightings[-SAMPLE:]])
        return {anchor: key for anchor in held if (key := seen.get(anchor) or (encode and encode(anchor.key)))}

    def _fitting(
        self, sightings: Sequence[_Sighting], kept: Sequence[tuple[bytes, int]]
    ) -> tuple[Sequence[int], dict[str, int]]:
        """Returns the counts that producers have used, and the partitioners that fit, each with its strays."""
        places = [(each.key, each.partition, max(self._counts)) for each in sightings[-SAMPLE:]]
        places += [(key, number, self._width) for key, number in kept]
        # The topic may have grown in several steps that no worker saw.
        between = range(min(self._counts), max(self._counts))[:_MOST_COUNTS_TRIED]
        for counts in (self._counts, [*between, *self._counts]):
            strays = {
                name: sum(all(each(key, count) % width != n for count in counts) for key, n, width in places)
                for name, each in self._candidates.items()
            }
            if fitting := {name: count for name, count in strays.items() if count <= _STRAYS * len(places)}:
                return counts, fitting
        return self._counts, {}

    def _settled(
        self, fitting: Collection[str], counts: Sequence[int], recent: Sequence[_Sighting]
    ) -> dict[str, Partitioner]:
        """Returns the partitioners by which no recent record was placed with an old count."""
        if not fitting:
            places: dict[Anchor, _Sighting] = {}
            for each in reversed(recent):
                if places.setdefault(each.anchor, each).partition != each.partition:
                    raise Unsettled(self.topic, each.time)
            return {}
        stragglers = {name: _last_straggler(PARTITIONERS[name], counts, recent) for name in fitting}
        if settled := {name: PARTITIONERS[name] for name, time in stragglers.items() if time == -math.inf}:
            return settled
        raise Unsettled(self.topic, min(stragglers.values()))

    def _holder(self, numbers: Collection[int], home: int, key: bytes | None, settled: Iterable[Partitioner]) -> int:
        """Returns the partition that has had the producers' records, among those that have state for a key."""
        if len(numbers) == 1:
            return min(numbers)
        usual = [each(key, self._width) for each in settled] if key else []
        return next(number for number in (*usual, home, min(numbers)) if number in numbers)


def _last_straggler(partitioner: Partitioner, counts: Sequence[int], recent: Sequence[_Sighting]) -> float:
    for _, key, _, partition, time in reversed(recent):
        if partitioner(key, counts[-1]) != partition and any(partitioner(key, n) == partition for n in counts[:-1]):
            return time
    return -math.inf
