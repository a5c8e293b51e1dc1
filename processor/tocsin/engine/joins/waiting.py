"""This module has a join's state, which is each key's waiting records, and the timers that end their wait."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tocsin.columns import Key
from tocsin.engine.joins.matching import LONE_FROM, Matcher, Side
from tocsin.engine.planning.turns import run_turn
from tocsin.engine.program.values import NULL_WORD, TIME, TRUTH, Register
from tocsin.engine.state.key_index import Part, record_at, reset
from tocsin.engine.state.layout import StateField
from tocsin.engine.state.removal import Keepers, remove_key, touch_if_kept
from tocsin.engine.state.table import KeyTable
from tocsin.engine.state.typed_columns import LogColumn, WholeColumn
from tocsin.engine.time.deadlines import Deadlines
from tocsin.engine.time.timers import Timers
from tocsin.kernels import Many, Struct, kernel
from tocsin.language.model.joins import Join

Witness = Callable[[int, Key, int, Callable[[], dict[str, Any]]], None]
"""This gets the number of a record's side, its key, its time, and a function that returns its kept fields."""


class _Ending(Struct):
    join: Matcher
    run_out: int
    """This is the first instruction of the turn that gives a key's lone records."""
    keepers: Keepers
    parts: Many[Part]


class _Timer:
    """This is a timer handler whose deadline is a fixed duration after a time in the key's record."""

    def __init__(self, table: KeyTable, offset: int, duration: int, ending: _Ending, gives_lone: bool) -> None:
        self._table, self._offset, self._duration = table, offset, duration
        self._ending, self._gives_lone = ending, gives_lone

    def deadline(self, slot: int) -> int | None:
        since: int = self._table.words[slot * self._table.width + self._offset]
        return None if since == NULL_WORD else since + self._duration

    def waiting(self) -> Iterable[int]:
        return ()  # Sweeps set its timers.

    def on_timer(self, slot: int, present: int) -> None:
        _give_lone.raw(self._ending.address, slot, present)
        if not self._gives_lone:
            _drop_all.raw(self._ending.address, slot, present)


class Waiting:
    """This declares a join's state columns. They keep their key whatever FORGET AFTER says, as open groups do.

    A record drops its key's older ones as it comes. So only the key has a timer, which drops all after the newest.
    """

    def __init__(self, join: Join, fields: Sequence[Sequence[StateField]], table: KeyTable, timers: Timers) -> None:
        self._table, self._timers, name = table, timers, f"waiting:{join.name}"
        self.join, self.is_watched = join, Register.of(TRUTH, False)
        self.witness: Witness = lambda *_: None
        lone = [StateField("lone from", TIME), StateField("unsettled")] if join.is_left else []
        flag = [StateField("settled")] if join.is_left else []
        self.logs = (
            table.add_column(LogColumn(f"{name}:left", [StateField("time"), *flag, *fields[0]], lone)),
            table.add_column(LogColumn(f"{name}:right", [StateField("time"), *fields[1]])),
        )
        self.newest = table.add_column(WholeColumn(f"{name}:newest", None))
        left, right = (
            Side(offset=log.offset, entries=log.entries, wait=wait)
            for log, wait in zip(self.logs, join.waits, strict=True)
        )
        left.gives_lone = join.is_left
        self.matcher = Matcher(timers=timers, left=left, right=right, within=join.within, newest=self.newest.offset)
        parts = Many([part for column in (*self.logs, self.newest) for part in column.parts])
        self.ending = _Ending(join=self.matcher, parts=parts)
        self.lone = self._deadlines(left.offset + LONE_FROM, left.wait, gives_lone=True) if join.is_left else None
        # One more, since a key's deadlines that fall together are left to Python.
        self.ends = self._deadlines(self.newest.offset, right.wait + 1, gives_lone=False)

    def watch(self, witness: Witness) -> None:
        """Shows `explain` each record that the join takes."""
        self.witness, self.is_watched.word = witness, True

    def _deadlines(self, offset: int, duration: int, gives_lone: bool) -> Deadlines:
        deadlines = Deadlines(self._table, self._timers, offset, duration, is_silent=not gives_lone)
        handler = _Timer(self._table, offset, duration, self.ending, gives_lone)
        deadlines.arm(self._timers.add(handler, in_idle_time=gives_lone))
        deadlines.fire_by(_give_lone if gives_lone else _drop_all, self.ending)
        return deadlines


@kernel
def _give_lone(ending: _Ending, slot: int, present: int) -> int:
    join = ending.join
    run_turn(join.turn, ending.run_out, slot, present, min(present, join.timers.watermark), present)
    return 1


@kernel
def _drop_all(ending: _Ending, slot: int, present: int) -> int:
    """Returns 0 for a key that has yet to give a lone record, since those must come in the order of their keys."""
    keepers, left = ending.keepers, ending.join.left
    if left.gives_lone and record_at(keepers.index, slot)[left.offset + LONE_FROM] != NULL_WORD:
        return 0
    reset(keepers.index, slot, ending.parts)
    if not touch_if_kept(keepers, slot):
        remove_key(keepers.index, keepers.sparse, slot)
    return 1
