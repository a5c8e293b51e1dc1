"""Shows how far a read has come: as a bar on a terminal, and elsewhere as a line of the log now and then."""

import logging
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tocsin.backtest.wording import spell_length
from tocsin.plugin import SECOND

log = logging.getLogger(__name__)

_WIDTH = 24


class Bar(logging.Filter):
    """Draws progress on stderr. It is also a log filter, so that it can erase itself before each line of the log."""

    def __init__(self) -> None:
        super().__init__()
        self._on_terminal = sys.stderr.isatty()
        self._pause = 0.2 if self._on_terminal else 30.0
        self._began = self._called = self._drawn = time.monotonic()
        self._records, self._reads = 0, 1
        self._showing = False

    def __call__(self, share: float | None, records: int) -> None:
        """Reports the share that is done, if known, and the records read. A count that falls starts a new read."""
        now = time.monotonic()
        if records < self._records:
            self._began, self._reads = self._called, self._reads + 1
        self._records, self._called = records, now
        if now - self._drawn < self._pause:
            return
        self._drawn, seconds = now, now - self._began
        text = f"{records:,} records, {records / seconds:,.0f} a second"
        if share:
            text = f"{share:.0%}, {text}, {spell_length(round(seconds * (1 - share) / share) * SECOND)} left"
        text += f" (read {self._reads})" if self._reads > 1 else ""
        if not self._on_terminal:
            log.info("%s", text)
            return
        bar = "" if share is None else f"[{'#' * round(share * _WIDTH):<{_WIDTH}}] "
        line = (bar + text)[: shutil.get_terminal_size().columns - 1]
        print(f"\r{line}\x1b[K\r", end="", file=sys.stderr, flush=True)
        self._showing = True

    def clear(self) -> None:
        """Erases the bar. Call this before printing anything else."""
        if self._showing:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
            self._showing = False

    def filter(self, record: logging.LogRecord) -> bool:
        self.clear()
        return True


@contextmanager
def progress_bar() -> Iterator[Bar]:
    """Yields a bar that keeps out of the log's way, and erases it at the end."""
    bar, handlers = Bar(), list(logging.getLogger().handlers)
    for handler in handlers:
        handler.addFilter(bar)
    try:
        yield bar
    finally:
        bar.clear()
        for handler in handlers:
            handler.removeFilter(bar)
