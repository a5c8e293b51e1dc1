"""This module has the kernels for groups with OVER or FILL, in which a period still counts after its own flush.

An entry of a key's log is a *pane*: the partial results of one period. A record goes into one pane, however many
windows hold it, and a flush merges a window's panes. A key that is due to flush a period in which it has no record
gets an empty pane for it.
"""

from tocsin.engine.groups.partials import Partials, merge_partials
from tocsin.engine.state.key_index import KeyIndex, key_object, record_at
from tocsin.engine.state.layout import Layout
from tocsin.engine.state.logs import Log, append, drop_before, entry, insert, position_after
from tocsin.kernels import Ints, Object, Struct, kernel
from tocsin.kernels.cpython import Py_DecRef, PyList_Append
from tocsin.kernels.primitives import copy_bytes, view

STATUS = 1
"""The word of a pane that has one of the three values below."""
OPEN, EMPTY, FLUSHED = 0, 1, 2


class Panes(Struct):
    """What the kernels need to know of a key's panes."""

    offset: int
    entries: Layout
    partials: Partials
    joined: Object
    """A list that gets each key, as bytes, for which a period is opened."""


@kernel
def merge_panes(panes: Panes, logs: Ints, count: int, first: int, last: int, merged: Log) -> None:
    """Appends an entry to `merged` for each of these logs, with its panes from the period `first` to `last`."""
    entries = panes.entries
    for n in range(count):
        log, window = view(Log, logs[n]), append(merged, entries)
        window[0], window[STATUS] = last, EMPTY
        for position in range(position_after(log, entries, 0, first - 1), position_after(log, entries, 0, last)):
            pane = entry(log, entries, position)
            if pane[STATUS] == EMPTY:
                continue
            window[STATUS] = OPEN
            merge_partials(panes.partials, window, pane)


@kernel
def move_on(index: KeyIndex, panes: Panes, slots: Ints, count: int, start: int, first: int, oldest: int) -> None:
    """Marks a period as flushed, and drops the panes before `first`, with which the next window begins.

    A key's newest flushed pane stays if it is not before `oldest`, since FILL counts from it.
    """
    entries = panes.entries
    for n in range(count):
        log = view(Log, record_at(index, slots[n]) + panes.offset)
        after = position_after(log, entries, 0, start)
        pane, log.saved = entry(log, entries, after - 1), min(log.saved, after - 1)
        if pane[STATUS] == EMPTY:
            copy_bytes(pane, pane + entries.width, (log.end - after) * entries.width * 8)
            log.end, after = log.end - 1, after - 1
        else:
            pane[STATUS] = FLUSHED
        in_window = min(position_after(log, entries, 0, first - 1), after - 1)
        drop_before(log, entries, max(in_window, position_after(log, entries, 0, oldest - 1)))


@kernel
def open_period(index: KeyIndex, panes: Panes, slots: Ints, count: int, start: int, is_needed: int) -> None:
    """Has these keys flush a period. Unless it `is_needed`, only those do that have an earlier pane."""
    entries = panes.entries
    for n in range(count):
        record = record_at(index, slots[n])
        log = view(Log, record + panes.offset)
        position = position_after(log, entries, 0, start - 1)
        if position < log.end and entry(log, entries, position)[0] == start:
            # A key that a rescaling has moved may be behind its partition, which has closed this period.
            if entry(log, entries, position)[STATUS] != FLUSHED or is_needed:
                continue
            entry(log, entries, position)[STATUS], log.saved = OPEN, min(log.saved, position)
        elif is_needed or position > log.first:
            pane = insert(log, entries, position)
            pane[0], pane[STATUS] = start, EMPTY
        else:
            continue
        key = key_object(index, record)
        PyList_Append(panes.joined, key)
        Py_DecRef(key)
