"""This module gives the rows of a file their true times, where the file has local ones."""

import logging
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader

from tocsin.common.clock import wall
from tocsin.engine.inputs.local_times import FileTimes, local_fields
from tocsin.files.inputs.rows import Rows
from tocsin.language.model.sources import Source

log = logging.getLogger(__name__)


def last_written(file: BufferedReader) -> int | None:
    """Returns a file's modification time, or None if it is a pipe or not on a disk."""
    try:
        status = os.fstat(file.fileno())
    except OSError:
        return None
    return status.st_mtime_ns // 1000 if stat.S_ISREG(status.st_mode) else None


def with_true_times(source: Source, blocks: Iterable[Rows], written: int | None = None) -> Iterator[Rows]:
    """Yields the blocks. It holds some back only if the file opens in or just before a repeated hour.

    A time with no year is dated by `written`, or else by when its block comes.
    """
    if not (fields := local_fields(source)):
        yield from blocks
        return
    times = FileTimes(source, fields)
    held: list[tuple[Rows, Callable[[], set[int]]]] = []

    def released() -> Iterator[Rows]:
        for rows, finish in held:
            rows.settled = finish()
            yield rows
        held.clear()

    for rows in blocks:
        now = wall()
        held.append((rows, times.add(rows.decoded, now if written is None else written, now) if rows.lines else set))
        if times.order.is_ready:
            yield from released()
    times.order.settle()
    yield from released()
    if times.has_year_long_gap:
        log.warning(
            "a file of %s has times with no year that fall on both sides of its modification time, so they are read "
            "a year apart; if they belong together, set that time to after the last of them with `touch -d`",
            source.name,
        )
