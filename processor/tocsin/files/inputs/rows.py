"""Every kind of input file is read into `Rows`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tocsin.columns import Key, taken
from tocsin.plugin import Decoded


class Tombstone(NamedTuple):
    """This is a saved message with no payload. It has its partition's latest time, and a position as records do."""

    time: int
    position: int
    key: Key


@dataclass
class Rows:
    """This holds decoded records, and where they came from."""

    decoded: Decoded
    lines: Sequence[int]
    """This says where each record is in the file."""
    raw: Sequence[bytes]
    verbatim: bool = False
    """This says that `raw` is in the stream's own format."""
    times: Sequence[int] | None = None
    """These are set if the file has times of its own."""
    payloads: Sequence[Any] = ()
    parse: Callable[[Any], Any] | None = None
    """This makes a document of each of `payloads`, to show which fields the file has."""
    tombstones: Sequence[Tombstone] = ()
    """Only a saved topic has these."""
    settled: Collection[int] = ()
    """These records have a time that only the file could tell: one in a repeated hour, or an old one with no year."""

    @staticmethod
    def of(decoded: Decoded, lines: Sequence[int], raw: Sequence[bytes], **rest: Any) -> "Rows":
        """Makes rows from the `lines` and `raw` of payloads, which may each have several records."""
        if (origins := decoded.origins) is not None:
            return Rows(decoded, taken(lines, origins), LazyPayloads(len(origins), lambda n: raw[origins[n]]), **rest)
        return Rows(decoded, lines, raw, **rest)


class LazyPayloads(Sequence[bytes]):
    """This has each record's payload. No payload is copied or written out before it is asked for."""

    def __init__(self, count: int, payload_at: Callable[[int], bytes]) -> None:
        self._places, self._payload_at = range(count), payload_at

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, place: Any) -> Any:
        return self._payload_at(self._places[place])


@dataclass(frozen=True)
class BadRecord:
    file: str
    line: int
    reason: str
    raw: bytes


def bad_records(rows: Rows, file: str) -> list[BadRecord]:
    return [BadRecord(file, rows.lines[n], why, rows.raw[n]) for n, why in sorted(rows.decoded.refused.items())]
