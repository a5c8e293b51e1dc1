"""Estimates the bytes of the dumps that wait for a commit, without reading their records."""

from collections.abc import Mapping
from itertools import islice

from tocsin.plugin import Capture

_BYTES_A_VALUE, _BYTES_A_FILE = 9, 2000
_DISCOUNT = 16
_MOST_REMEMBERED = 100_000


class DumpWeight:
    """Weighs one partition's dumps for the commit policy.

    A path that has been written before weighs little, since it is likely to be replaced again and again. Each commit
    writes it once, so an early commit only adds work.
    """

    def __init__(self) -> None:
        self._written: set[str] = set()
        self._weighed = self._total = 0

    def of(self, files: dict[str, bytes | Capture | None]) -> int:
        """Returns the weight of the files. It looks only at the paths that have been added since the last call."""
        for path, content in islice(reversed(files.items()), max(0, len(files) - self._weighed)):
            self._total += _size(content) // (_DISCOUNT if path in self._written else 1)
        self._weighed = len(files)
        return self._total

    def note_commit(self, files: Mapping[str, object]) -> None:
        if len(self._written) > _MOST_REMEMBERED:
            self._written.clear()
        self._written.update(files)
        self._weighed = self._total = 0


def _size(content: bytes | Capture | None) -> int:
    if isinstance(content, Capture):
        values = 2 + sum(field.length or 1 for field in content.fields)
        places = [n for n, field in enumerate(content.fields, 2) if field.type.is_collection]
        items = sum(len(record[n] or ()) for n in places for record in content.records)
        return _BYTES_A_FILE + (len(content.records) * values + items) * _BYTES_A_VALUE
    return _BYTES_A_FILE + len(content or b"")
