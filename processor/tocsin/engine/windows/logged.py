"""These windows keep a key's values in a log, so they can have any width. Late values are inserted in order.

An entry is a stamp and an item. The stamp is the record's time or, in a window of records, its number.
"""

from tocsin.engine.outputs import Count
from tocsin.engine.program.values import Register, write
from tocsin.engine.state.blocks import KeyState
from tocsin.engine.state.key_index import Part
from tocsin.engine.state.layout import Layout, StateField
from tocsin.engine.state.logs import LOG_WIDTH, Log, entry, insert, position_after
from tocsin.engine.state.typed_columns import LogColumn
from tocsin.engine.state.version1 import OldKey, item_columns, saved_log
from tocsin.engine.windows.sliding import WindowColumn
from tocsin.kernels import Ints, Many, Struct
from tocsin.kernels.primitives import view
from tocsin.language.model.expressions import Window


class Sliding(Struct):
    """This describes a logged window to kernels."""

    offset: int
    entries: Layout
    timed: int
    width: int
    """This is in microseconds if the window is timed, and otherwise in records."""
    too_old: Many[int]
    """These are the addresses of the counts of records that are older than the whole window."""


class LoggedWindow(LogColumn, WindowColumn):
    """This is the base of the windows that keep a log. Its first field counts the records of a window of records."""

    def __init__(
        self, window: Window, items: list[StateField], fields: list[StateField], scratch: Part | None = None
    ) -> None:
        entries, name = [StateField("stamp"), *items], f"window:{window.fingerprint}"
        super().__init__(name, entries, [StateField("count"), *fields], not window.empties, scratch=scratch)
        self.window = window

    def sliding(self, too_old: list[Count]) -> Sliding:
        window = self.window
        width = window.width if window.timed else window.reach
        return Sliding(offset=self.offset, entries=self.entries, timed=window.timed, width=width, too_old=Many(too_old))

    def is_used(self, slot: int) -> bool:
        return super().is_used(slot) or bool(self._table.words[slot * self._table.width + self.offset + LOG_WIDTH])

    def upgraded(self, old: OldKey) -> KeyState:
        if (found := old.window(self.window)) is None:
            return {}
        count, stamps, items = found
        columns = item_columns(items, self.entries.fields[1:])
        return {self.name: saved_log(0, {"stamp": stamps, **columns}, count=count)}


def stamp_and_horizon(window: Sliding, words: Ints, takes: int, time: int, now: int) -> tuple[int, int]:
    """Counts the record, if any, and returns its stamp and the horizon. Stamps up to that have left the window."""
    if not window.timed:
        words[LOG_WIDTH] += takes
        return words[LOG_WIDTH], words[LOG_WIDTH] - window.width
    if time <= now - window.width:
        for n in range(len(window.too_old)):
            view(Ints, window.too_old[n])[0] += 1
    return time, now - window.width


def is_filling(window: Sliding, words: Ints) -> bool:
    return not window.timed and words[LOG_WIDTH] < window.width


def first_after(log: Log, entries: Layout, horizon: int) -> int:
    """Returns the position of the first entry above the horizon. Few leave at a time, so it looks from the start."""
    position = log.first
    while position < log.end and entry(log, entries, position)[0] <= horizon:
        position += 1
    return position


def put_in_order(log: Log, entries: Layout, stamp: int, time: int, value: Register) -> int:
    """Inserts a value, and returns its position. Items with times go by those, while stamps keep their order."""
    last = len(entries.kinds) - 1
    position = position_after(log, entries, 1, time) if last == 2 else position_after(log, entries, 0, stamp)
    words = insert(log, entries, position)
    words[0] = stamp
    if last == 2:
        words[1] = time
    write(words + last, entries.kinds[last], value.word, value.null)
    if last != 2:
        return position
    for later in range(position + 1, log.end):
        before, after = entry(log, entries, later - 1), entry(log, entries, later)
        before[0], after[0] = min(before[0], after[0]), max(before[0], after[0])
    return position
