"""This module lets rules judge the tumbling windows that the present has passed, ahead of their flush."""

from collections.abc import Sequence
from typing import Any

from tocsin.columns import Key
from tocsin.engine.operators.entries import by_column, in_columns
from tocsin.engine.rules.quiet import Quiet
from tocsin.engine.state.columns import MarkedColumn
from tocsin.engine.state.lifetimes import Lifetimes
from tocsin.engine.state.table import KeyTable
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.engine.time.calendars import Calendar
from tocsin.engine.time.timers import in_key_order
from tocsin.language.model.streams import Stream


class EarlyWindows(MarkedColumn):
    """In a stage that reads flushes, this holds each key's unflushed windows as last shown, oldest first."""

    _table: KeyTable

    def __init__(self, flushes: Stream, calendar: Calendar, lifetimes: Lifetimes) -> None:
        super().__init__("unflushed", pins_key=True)
        self.rules: list[Quiet] = []
        self._flushes, self._time_of, self._lifetimes = flushes, calendar.time_of, lifetimes
        lifetimes.spares = self._has_fired

    def show(self, key: Key, rows: Sequence[Sequence[Any]], horizon: int) -> None:
        """Lets the rules try these windows, and the empty ones before the horizon."""
        slot = self._table.add(key, NO_WATERMARK)
        self.values[slot] = rows
        for quiet in self.rules:
            quiet.look_ahead(slot, horizon, horizon)

    def times(self, slot: int) -> list[int]:
        """Returns the times that the flushes of the key's windows will have."""
        return list(map(self._time_of, self.values[slot] or ()))

    def show_again(self, horizon: int) -> None:
        """Shows every key's windows again, for rules that have only just begun to judge."""
        for key in in_key_order([self._table.keys[slot] for slot in self.values]):
            self.show(key, self.values[self._table.slot_of[key]], horizon)

    def flushed(self, slot: int, start: int, watermark: int) -> None:
        """Forgets a window that has been flushed. The pipeline calls it at the end of the flush's turn."""
        self.values[slot] = [row for row in self.values[slot] if self._time_of(row) > start] or None
        for quiet in self.rules:
            quiet.state.note_flush(slot, start)
        self._lifetimes.review_in_turn(slot, watermark)

    def _has_fired(self, slot: int) -> bool:
        """Returns whether a rule has fired early. If the key were forgotten then, the flush would page again."""
        lasts = (quiet.state.last[slot] for quiet in self.rules)
        return bool(times := self.times(slot)) and any(last and last[0] >= times[0] for last in lasts)

    def save(self, value: Any) -> Any:
        return [by_column(self._flushes, row) for row in value]

    def load(self, saved: Any) -> Any:
        return [in_columns(self._flushes, row) for row in saved]
