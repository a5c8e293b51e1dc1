"""The caps on keys and on the records in a time window. They cost nothing until one is near."""

from collections.abc import Sequence

from tocsin.compiler.runtime import Column, Key
from tocsin.engine.keys import KeyTable
from tocsin.language import limits
from tocsin.language.flows import Flow


class Caps:
    def __init__(self, flow: Flow, table: KeyTable) -> None:
        self.windows: list[tuple[Column, int]] = []
        """The logs of each time window, and its width."""
        self._table = table
        self._pushes = len(flow.streams)
        """More than one record can add to a window."""
        self._large: list[Key] = []
        self._pushed = limits.WINDOW_RECORDS
        """Since the last search for large windows."""

    def near(self, keys: Sequence[Key]) -> bool:
        """Whether these records have to be looked at one by one. It is told of every batch."""
        table, reach, half = self._table, len(keys) * self._pushes, limits.WINDOW_RECORDS // 2
        if self.windows:
            self._pushed += reach
            if self._pushed > half:
                self._large = [key for key, number in table.numbers.items() if self._size(number) > half]
                self._pushed = reach
        sizes = (self._size(table.numbers[key]) for key in self._large if key in table.numbers)
        crowded = bool(self.windows) and max(sizes, default=half) + reach > limits.WINDOW_RECORDS
        return crowded or len(table.numbers) + len(keys) > limits.KEYS

    def refusal(self, key: Key, time: int) -> str | None:
        if (number := self._table.numbers.get(key)) is None:
            full = len(self._table.numbers) >= limits.KEYS
            return f"over the cap of {limits.KEYS:,} keys in a partition; see FORGET AFTER" if full else None
        now = max(time, self._table.latest[number])
        for logs, width in self.windows:
            log = logs[number]
            if log.end - log.first >= limits.WINDOW_RECORDS and log.stamps[log.head] > now - width:
                return f"over the cap of {limits.WINDOW_RECORDS:,} records in one key's time window"
        return None

    def _size(self, number: int) -> int:
        return int(max(logs[number].end - logs[number].first for logs, _ in self.windows))
