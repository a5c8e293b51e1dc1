"""One worker's part of a destination's rate limit, and the summary of what went over."""

from collections import Counter
from collections.abc import Sequence

from tocsin.delivery.book import Book
from tocsin.plugin import RateLimit

_CALM_SECONDS, _LONGEST_SECONDS = 3.0, 15.0
"""A summary waits for a burst to end, so that it can tell of all of it, but not for long."""


class Allowance:
    def __init__(self, limit: RateLimit) -> None:
        self._limit = limit
        self._books: Sequence[Book] = ()
        self._count, self._window = limit.count, limit.seconds
        self._burst: tuple[float, float] | None = None
        """When the first and the last effect that no summary has told of went over."""

    def share(self, books: Sequence[Book], part: float) -> None:
        """Workers don't talk, so each takes the part of the limit that it has of the partitions."""
        count = round(self._limit.count * part, 6) or 1
        self._books = books
        self._count, self._window = max(1, int(count)), self._limit.seconds / min(1, count)

    def left(self, now: float) -> int:
        taken = sum(book.sent_since(now - self._window) + len(book.stages["cleared"]) for book in self._books)
        return max(0, self._count - taken)

    def spend(self, now: float) -> None:
        """Evenly, so that after a rebalance each partition comes with its share of what was spent."""
        min(self._books, key=lambda book: book.sent_since(now - self._window)).note_sent(now, self._window)

    def exceed(self, book: Book, rule: str, now: float) -> None:
        self._burst = self._burst[0] if self._burst else now, now
        book.note_overflow(rule)
        book.set_busy(True)

    def owes_summary(self, now: float) -> bool:
        """There is at most one in each period."""
        meters = [book.meter for book in self._books]
        return any(m.overflow for m in meters) and all(now >= m.summarised + self._limit.seconds for m in meters)

    def summary(self, now: float, last_chance: bool) -> Counter[str]:
        """Empty unless one should go out now."""
        first, last = self._burst or (0.0, 0.0)
        ripe = self.owes_summary(now) and (now >= last + _CALM_SECONDS or now >= first + _LONGEST_SECONDS)
        return sum((book.meter.overflow for book in self._books if ripe or last_chance), Counter())

    def summarised(self, now: float) -> None:
        self._burst = None
        for book in self._books:
            book.note_summary(now)
