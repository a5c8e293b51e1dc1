"""This module says what a window's step is given, by the pipeline or by the delay line of an OFFSET."""

from typing import NamedTuple

from tocsin.engine.outputs import Count
from tocsin.engine.program.program import Value
from tocsin.engine.state.key_index import Cursor


class WindowInput(NamedTuple):
    """These are the operands of a window's step."""

    cursor: Cursor
    taken: list[Value]
    """This has the record's value, or nothing if the window is only to be read."""
    time: Value
    now: Value
    """This is the key's latest time, at which a time window ends."""
    too_old: list[Count]
    """Each of these counts the records that are older than the whole window."""
