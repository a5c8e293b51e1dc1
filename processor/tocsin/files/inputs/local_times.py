"""This module gives the rows of a file their true times, where the file has local ones."""

from collections.abc import Callable, Iterable, Iterator

from tocsin.common.clock import wall
from tocsin.engine.inputs.local_times import FileTimes, local_fields
from tocsin.files.inputs.rows import Rows
from tocsin.language.model.sources import Source


def with_true_times(source: Source, blocks: Iterable[Rows]) -> Iterator[Rows]:
    """Yields the blocks. It holds some back only if the file opens in or just before a repeated hour."""
    if not (fields := local_fields(source)):
        yield from blocks
        return
    times = FileTimes(source, fields, wall())
    held: list[tuple[Rows, Callable[[], set[int]]]] = []

    def released() -> Iterator[Rows]:
        for rows, finish in held:
            rows.settled = finish()
            yield rows
        held.clear()

    for rows in blocks:
        held.append((rows, times.add(rows.decoded) if rows.lines else set))
        if times.order.is_ready:
            yield from released()
    times.order.settle()
    yield from released()
