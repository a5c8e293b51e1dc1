"""This module fits state values of any size into the messages of the state topic."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

CHECKPOINT_KEY = b'["checkpoint"]'


@dataclass
class StateLog:
    """One partition of the state topic, with a note of which values are split.

    A value that is too large for a message goes on under KEY#1, KEY#2 and so on. Keys themselves end in `]`.
    """

    end: int = 0
    """This is the offset after the last record that was written or read."""
    _extra_parts: dict[bytes, int] = field(default_factory=dict)

    def join(self, records: dict[bytes, bytes]) -> None:
        """Puts split values together, in place, and notes how many parts each had."""
        for name in [name for name in records if name[-1:] != b"]"]:
            key = name.rpartition(b"#")[0]
            self._extra_parts[key] = self._extra_parts.get(key, 0) + 1
        for key, count in self._extra_parts.items():
            records[key] = b"".join([records[key], *(records.pop(_part(key, n)) for n in range(1, count + 1))])

    def split(self, changes: Mapping[bytes, bytes | None], room: int) -> list[tuple[bytes, bytes | None]]:
        """Returns the records for a commit's changes, with tombstones for the parts that a value no longer needs."""
        longest = max(map(len, changes), default=0) + max(map(len, filter(None, changes.values())), default=0)
        return list(self._split(changes, room) if self._extra_parts or longest + 8 > room else changes.items())

    def _split(self, changes: Mapping[bytes, bytes | None], room: int) -> Iterator[tuple[bytes, bytes | None]]:
        for key, value in changes.items():
            size = room - len(key) - 8
            if key not in self._extra_parts and (value is None or len(value) <= size):
                yield key, value
                continue
            first, *rest = [None] if value is None else [value[n : n + size] for n in range(0, len(value), size)]
            surplus = [None] * (self._extra_parts.pop(key, 0) - len(rest))
            if rest:
                self._extra_parts[key] = len(rest)
            yield from ((_part(key, n), part) for n, part in enumerate([*rest, *surplus], start=1))
            yield key, first


def _part(key: bytes, number: int) -> bytes:
    return b"%b#%d" % (key, number)
