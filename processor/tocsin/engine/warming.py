"""What a stored rule's windows hold at the end of a backtest, put ahead of what they have taken in since."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

from tocsin.compiler.runtime import Key
from tocsin.engine.cells import Cell
from tocsin.engine.records import NO_CLOCK, pack, unpack
from tocsin.engine.ring import RingCell
from tocsin.engine.space import KeySpace
from tocsin.engine.timers import in_key_order
from tocsin.language.expressions import Window


def gather(spaces: Sequence[KeySpace], names: Sequence[str], by_timers: bool) -> tuple[int, bytes]:
    """The number of keys, and their windows of these fingerprints."""
    keys = []
    for space in _having(spaces, names):
        windows = [_Cells(space, name) for name in names]
        for key in in_key_order(space.table.numbers):
            number, first = space.table.numbers[key], windows[0]
            if any(window.held.is_used(number) or (window.filled and window.filled[number]) for window in windows):
                seen = first.lifetime.seen.values[number] if first.lifetime else None
                keys.append([key, first.now[number], seen, [window.contents(number, key) for window in windows]])
    return len(keys), pack([names, by_timers, keys])


def warm(spaces: Sequence[KeySpace], data: bytes) -> None:
    """Windows that are gone since, with their generation or by an edit of the plan, are passed over."""
    names, by_timers, keys = unpack(data)
    for space in _having(spaces, names):
        windows, table = [_Cells(space, name) for name in names], space.table
        now, lifetime = windows[0].now, windows[0].lifetime
        for key, latest, seen, contents in keys:
            key = tuple(key) if isinstance(key, list) else key
            seen = space.clock if seen is None else seen
            if lifetime and lifetime.written and seen + lifetime.duration < space.clock:
                continue  # It may have been forgotten in between.
            known = now[table.numbers[key]] if key in table.numbers else NO_CLOCK
            if by_timers:
                contents = [_passed(content, known, space.clock) for content in contents]
                if (latest := max((stamps[-1] for _, stamps, _ in contents if stamps), default=None)) is None:
                    continue
            number = table.touch(key, latest)
            now[number] = latest if known == NO_CLOCK else known
            if lifetime and lifetime.seen.values[number] is None:
                lifetime.seen.values[number] = seen
                space.state.lifetimes.start(number, windows[0].stream, seen)
            for window, content in zip(windows, contents, strict=True):
                window.put_ahead(number, key, content, by_timers)


def _having(spaces: Sequence[KeySpace], names: Sequence[str]) -> list[KeySpace]:
    return [space for space in spaces if space.flow.windows.keys() >= set(names)]


def _passed(content: Sequence[Any], latest: int, clock: int) -> list[Any]:
    """At its end a backtest has run timers that here are yet to ring, and would give those records again."""
    count, stamps, items = content
    end = bisect_right(stamps, max(latest, clock - 1))
    return [count, stamps[:end], items[:end]]


class _Cells:
    """Those of one window."""

    def __init__(self, space: KeySpace, name: str) -> None:
        cells = space.table.cells
        self._window: Window = space.flow.windows[name]
        self.stream = space.flow.streams[self._window.stream]
        self.now, self.lifetime = space.state.timeline(self.stream), space.state.lifetimes.of(self.stream)
        self.held: Cell = cells.get(f"ring:{name}") or cells[f"window:{name}"]
        self.filled = cells[f"filled:{name}"].values if f"filled:{name}" in cells else None

    def contents(self, number: int, key: Key) -> Any:
        if isinstance(self.held, RingCell):
            return self.held.save(number, key)
        log = self.held.values[number]
        return self.filled[number] if self.filled else 0, list(log.stamps[log.head :]), list(log.items[log.head :])

    def put_ahead(self, number: int, key: Key, content: Any, by_timers: bool) -> None:
        """A window that has dropped a value already has no use for older ones."""
        if isinstance(self.held, RingCell):
            if (since := self.held.first_lap(number)) is not None:
                self.held.load(number, key, content, {})
                for value in since:
                    self.held.push(number, value)
            return
        (count, stamps, items), log = content, self.held.values[number]
        if log.first or (self.filled and self.filled[number] >= self._window.reach):
            return
        if self.filled:
            self.filled[number] += count
        else:
            first = log.stamps[0] if log.stamps else self.now[number]
            end = bisect_left(stamps, first) if by_timers and log.stamps else len(stamps)
            stamps, items = [min(stamp, first) for stamp in stamps[:end]], items[:end]
        entries = [*stamps, *(stamp + count for stamp in log.stamps)], [*items, *log.items]
        self.held.reset(number, key)
        self.held.load(number, key, [0, 0, entries, 0], {})
