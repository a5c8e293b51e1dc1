"""Each key's newest record of a stream, and how far behind its records have lately been."""

from collections.abc import Sequence
from typing import Any

from tocsin.compiler.runtime import Key
from tocsin.engine.cells import Cell
from tocsin.engine.records import Chunks
from tocsin.language.streams import Stream
from tocsin.plugin import DAY


class Newest(Cell):
    """Holds the record's time and index, then the columns that it was computed from, if any rule needs those."""

    def __init__(self, stream: Stream, kept: Stream, places: Sequence[int]) -> None:
        """The columns are those of `kept` at these places. They are saved by name, to follow it through an edit."""
        super().__init__(f"newest:{stream.name}")
        self._ids = [kept.column_ids[place] for place in places]
        self._nulls = {id: kept.columns[place].null for id, place in zip(self._ids, places, strict=True)}

    def save(self, number: int, key: Key) -> Any:
        if (newest := self.values[number]) is None or newest[2] is None:
            return newest
        return newest[0], newest[1], dict(zip(self._ids, newest[2], strict=True))

    def load(self, number: int, key: Key, saved: Any, chunks: Chunks) -> None:
        time, index, columns = saved
        row = None if columns is None else tuple(map(columns.get, self._nulls, self._nulls.values()))
        self.values[number] = time, index, row


class Lags(Cell):
    """A key's lag is the most that its records have lately been behind the present.

    Its time is cut into spans as long as the lag itself, and the last two count. So a device that
    uploads hourly keeps its lag from one upload to the next, and one late upload is soon forgotten.
    """

    def __init__(self, stream: Stream) -> None:
        super().__init__(f"lag:{stream.name}")

    def note(self, number: int, time: int, present: int) -> None:
        """For each record that is in order."""
        behind = present - time
        if (known := self.values[number]) is not None:
            older, newer, start = known
            span = min(max(older, newer), DAY)
            if time <= start + span or time == start:
                self.values[number] = older, max(newer, behind), start
                return
            if time <= start + 2 * span:
                self.values[number] = newer, behind, time
                return
        self.values[number] = behind, behind, time

    def of(self, number: int) -> int:
        return int(max(known[:2])) if (known := self.values[number]) else 0
