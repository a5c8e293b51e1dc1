"""`BatchInput` feeds a replay from batches that are already decoded."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

import numpy as np

from tocsin.columns import whole_array
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.intake import Batch
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.files.inputs.rows import Tombstone
from tocsin.replay.inputs.base import Input

MOST_AT_ONCE = 16_384
"""After this many records, the outputs are taken and the input that is furthest behind is chosen again."""
MOST_FOR_MODELS = 32_768
"""A plan with batch functions takes more, since each call of a model takes milliseconds."""


class BatchInput(Input):
    """This input has one source's records, such as a file's. Its watermark is the one that its next record brings."""

    def __init__(self, source: str, batches: Iterator[Batch | Tombstone], in_step: bool = True) -> None:
        """No batch may be empty. Unless it goes `in_step` with the other inputs, it feeds many records in each turn."""
        super().__init__([source])
        self.reached = NO_WATERMARK
        """This is the watermark of the records that have been fed."""
        self._batches, self._ended, self._in_step = batches, False, in_step
        self._batch, self._start, self._watermarks = Batch([], [], [], []), 0, np.empty(0, np.int64)
        self._tombstone: Tombstone | None = None

    @property
    def ended(self) -> bool:
        return self._ended

    @property
    def ready(self) -> bool:
        return self._start < len(self._watermarks) or self._tombstone is not None

    def fetch(self) -> None:
        if (batch := next(self._batches, None)) is None:
            self._ended = True
        elif isinstance(batch, Tombstone):
            self._tombstone = batch
        else:
            self._batch, self._start, self._watermarks = batch, 0, np.maximum.accumulate(whole_array(batch.watermarks))
            self.watermark = max(self.watermark, self._watermarks.item(0))

    def feed(self, engines: Sequence[Engine], until: int | None) -> int:
        if (tombstone := self._tombstone) is not None:
            for engine in engines:
                engine.retire(self.sources[0], tombstone.key)
            self._tombstone = None
            return 1
        watermarks, start = self._watermarks, self._start
        most = MOST_FOR_MODELS if any(engine.plan.calls_batches for engine in engines) else MOST_AT_ONCE
        end = min(start + most, len(watermarks))
        if until is not None and self._in_step:
            end = bisect_right(watermarks.data, until, start + 1, end)
        part, self._start = self._batch[start:end], end
        self.reached = max(self.reached, watermarks.item(end - 1))
        self.watermark = max(self.watermark, watermarks.item(min(end, len(watermarks) - 1)))
        for engine in engines:
            engine.feed(self.sources[0], part)
        return end - start
