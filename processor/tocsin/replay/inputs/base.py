"""`Input` is the interface between the driver and anything that it reads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tocsin.engine.engine import Engine
from tocsin.engine.time.bounds import NO_WATERMARK


class Input(ABC):
    """An input is a file, or one partition of a topic. The driver decides when it is read."""

    def __init__(self, sources: Sequence[str]) -> None:
        self.sources = sources
        """These are the declared streams that the input feeds."""
        self.watermark = NO_WATERMARK
        """This is how far the input has come. The one that is furthest behind is read next."""

    @property
    @abstractmethod
    def ended(self) -> bool:
        """Tells whether the input has fed its last record."""

    @property
    def readable(self) -> bool:
        """Tells whether the input may be read now. A journal can hold back an input that has not ended."""
        return not self.ended

    @property
    @abstractmethod
    def ready(self) -> bool:
        """Tells whether the input has records buffered, so that `feed` can be called."""

    @property
    def overflowing(self) -> bool:
        """Tells whether so much is buffered that the input should be read out of turn while another has to fetch."""
        return False

    def follow_watermarks(self, engines: Sequence[Engine]) -> None:
        """Takes on the watermark of the input's slowest source. Call it after feeding the engines."""
        watermarks = ([w for engine in engines if (w := engine.watermark(name)) is not None] for name in self.sources)
        self.watermark = min((max(known) for known in watermarks if known), default=self.watermark)

    @abstractmethod
    def fetch(self) -> None:
        """Tries to buffer more records, or finds the end. It may block."""

    @abstractmethod
    def feed(self, engines: Sequence[Engine], until: int | None) -> int:
        """Feeds the engines at least one record, and returns how many.

        Past the watermark `until`, it is another input's turn. Stopping there only keeps the firings in time order.
        """
