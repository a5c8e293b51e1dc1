"""A saved topic's tombstones travel beside its records, and this module puts them back in their places."""

from collections import deque
from collections.abc import Iterable, Iterator

from tocsin.columns import whole_array
from tocsin.engine.inputs.intake import Batch
from tocsin.files.inputs.rows import Tombstone


def in_file_order(batches: Iterable[Batch], waiting: deque[Tombstone]) -> Iterator[Batch | Tombstone]:
    """Yields both as they were written. Reading each batch adds the tombstones that come with it to `waiting`."""
    for batch in batches:
        start = 0
        while waiting and waiting[0].position < batch.positions.numbers[-1]:
            end = int(whole_array(batch.positions.numbers).searchsorted(waiting[0].position))
            if end > start:
                yield batch[start:end]
            start = end
            yield waiting.popleft()
        yield batch[start:] if start else batch
    yield from waiting


def in_time_order(batches: Iterable[Batch], tombstones: Iterable[Tombstone]) -> Iterator[Batch | Tombstone]:
    """Yields both by time, and then by position. All the tombstones must be there once the first batch is."""
    waiting: deque[Tombstone] | None = None
    for batch in batches:
        waiting = deque(sorted(tombstones)) if waiting is None else waiting
        start = 0
        while waiting and waiting[0][:2] < (batch.times[-1], batch.positions.numbers[-1]):
            times = whole_array(batch.times)
            first, last = times.searchsorted([waiting[0].time, waiting[0].time + 1]).tolist()
            end = first + int(whole_array(batch.positions.numbers[first:last]).searchsorted(waiting[0].position))
            if end > start:
                yield batch[start:end]
            start = end
            yield waiting.popleft()
        yield batch[start:] if start else batch
    yield from sorted(tombstones) if waiting is None else waiting
