"""What the driver needs of anything that it reads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tocsin.engine.engine import Engine
from tocsin.engine.time.bounds import NO_WATERMARK


class Input(ABC):
    """A file, or one partition of a topic. The driver decides when it is read."""

    def __init__(self, sources: Sequence[str]) -> None:
        self.sources = sources
        """The declared streams that it feeds."""
        self.watermark = NO_WATERMARK
        """How far it has come. The input that is furthest behind is read next."""

    @property
    @abstractmethod
    def ended(self) -> bool:
        """Whether it has given its last record."""

    @property
    def readable(self) -> bool:
        """Whether it may be read now. A journal can hold back an input that has not ended."""
        return not self.ended

    @property
    @abstractmethod
    def ready(self) -> bool:
        """Whether it has records in hand, so that `feed` can be called."""

    @property
    def overflowing(self) -> bool:
        """Whether it has so many records in hand that it should be read out of turn, rather than nothing."""
        return False

    def follow_watermarks(self, engines: Sequence[Engine]) -> None:
        """Takes on the clock of the slowest of its sources, after the engines have been fed."""
        watermarks = (
            [c for engine in engines if (c := engine.watermark(source)) is not None] for source in self.sources
        )
        self.watermark = min((max(known) for known in watermarks if known), default=self.watermark)

    @abstractmethod
    def fetch(self) -> None:
        """Tries to get records in hand, or finds the end. It may block."""

    @abstractmethod
    def feed(self, engines: Sequence[Engine], until: int | None) -> int:
        """Gives the engines at least one record, and returns how many.

        Past the clock `until`, it is another input's turn. Stopping there only keeps the firings in order of time.
        """
