"""This module keeps each key's newest record of a stream, and how far its records have lately lagged."""

from collections.abc import Sequence
from typing import Any

from tocsin.engine.operators.storing import KeptColumns
from tocsin.engine.program.values import NULL_WORD, TIME
from tocsin.engine.state.layout import StateField
from tocsin.engine.state.typed_columns import WordColumn
from tocsin.language.model.streams import Stream


class Newest(WordColumn):
    """Holds the record's time and index, and then the columns that it was computed from. A flush needs no columns."""

    def __init__(self, stream: Stream, kept: KeptColumns) -> None:
        fields = [StateField("time", TIME), StateField("index"), *kept.fields]
        super().__init__(f"newest:{stream.name}", fields, from_key=kept.from_key)
        self._kept = kept

    def time_and_index(self, slot: int) -> Sequence[int] | None:
        start = slot * self._table.width + self.offset
        found: Sequence[int] = self._table.words[start : start + 2].tolist()
        return None if found[0] == NULL_WORD else found

    def time(self, slot: int) -> int:
        return self._table.words[slot * self._table.width + self.offset]  # type: ignore[no-any-return]

    def record(self, slot: int) -> tuple[Any, ...]:
        return self._kept.row(self.row(slot)[2:], self._table.values_of(slot))

    def is_used(self, slot: int) -> bool:
        return self.time_and_index(slot) is not None


class Lags(WordColumn):
    """A key's lag is the most that its records have lately been behind the present.

    Its time is cut into spans as long as the lag itself, and the last two count. So a device that
    uploads hourly keeps its lag from one upload to the next, and one late upload is soon forgotten.
    """

    def __init__(self, stream: Stream) -> None:
        super().__init__(f"lag:{stream.name}", [StateField("older"), StateField("newer"), StateField("start", TIME)])

    def of(self, slot: int) -> int:
        start = slot * self._table.width + self.offset
        return int(max(self._table.words[start : start + 2]))
