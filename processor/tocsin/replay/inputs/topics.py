"""`TopicInput` feeds a replay from one topic partition."""

import math
from collections.abc import Sequence

import numpy as np

from tocsin.common.clock import wall
from tocsin.diagnostics.summary import Summary
from tocsin.engine.engine import Engine
from tocsin.kafka.client.cluster import PartitionId
from tocsin.kafka.client.message_columns import Messages
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.kafka.inputs.feeding import Refuse, between_table_changes, feed_messages
from tocsin.replay.inputs.base import Input
from tocsin.replay.inputs.batches import MOST_FOR_MODELS
from tocsin.replay.inputs.reader import RangeReader

SECONDS_A_TURN = 0.2
"""A driver that reads topics takes turns of this length."""


class TopicInput(Input):
    """This input decodes the messages that a shared `RangeReader` has buffered for one topic partition."""

    def __init__(
        self,
        reader: RangeReader,
        tp: PartitionId,
        decoders: Sequence[SourceDecoder],
        summary: Summary,
        refuse: Refuse,
        stop: float = math.inf,
    ) -> None:
        """The reader must have a range for `tp`. Reading stops once the watermark is past `stop`."""
        super().__init__([decoder.source.name for decoder in decoders])
        self.tp, self.buffer = tp, reader.buffers[tp]
        self.limit = self.buffer.end
        """For now, the input may be read only before this offset."""
        self.walls: dict[int, int] = {}
        """This has the wall-clock time at which an app read an offset, where the app took that for the arrival."""
        self.wall: int | None = None
        """The other offsets count as read at this wall-clock time. None means now."""
        self._reader, self._decoders, self._summary, self._refuse, self._stop = reader, decoders, summary, refuse, stop

    @property
    def ended(self) -> bool:
        return self.buffer.ended

    @property
    def readable(self) -> bool:
        return not self.has_reached(self.limit)

    @property
    def ready(self) -> bool:
        return bool(self.buffer.runs)

    @property
    def overflowing(self) -> bool:
        return self._reader.crowded(self.tp)

    def has_reached(self, offset: int) -> bool:
        return self.buffer.position >= min(offset, self.buffer.end)

    def fetch(self) -> None:
        self._reader.fetch()

    def feed(self, engines: Sequence[Engine], until: int | None) -> int:
        if any(engine.plan.calls_batches for engine in engines):
            self._reader.batch = MOST_FOR_MODELS
        messages = self._reader.take(self.tp, self.limit)
        for read_at, some in self._by_wall(messages):
            for run in between_table_changes(engines, self._decoders, some, read_at):
                feed_messages(engines, self._decoders, run, read_at, self._summary, self._refuse)
        self.follow_watermarks(engines)
        if self.watermark > self._stop:
            self._reader.cut_short(self.tp)
        return len(messages)

    def _by_wall(self, messages: Messages) -> list[tuple[int, Messages]]:
        """Splits the messages into runs that count as read at one wall-clock time."""
        usual = wall() if self.wall is None else self.wall
        if not self.walls:
            return [(usual, messages)]
        walls = [self.walls.pop(offset, usual) for offset in messages.offsets.tolist()]
        return list(messages.split_by(np.array(walls, np.int64)))
