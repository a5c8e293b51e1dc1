"""Decides how many records a worker fetches at once."""

USUAL = 4000
"""Smaller batches cost more calls, and larger ones no longer fit the processor's cache."""
LARGEST = 8 * USUAL
_QUICK_SECONDS, _SLOW_SECONDS = 0.25, 1.0


def next_size(size: int, seconds: float, calls_batches: bool) -> int:
    """Returns the next batch's size, after a full one has taken that long.

    Each call of a model takes milliseconds, so a plan with batch functions gets larger batches while commits can wait.
    """
    if calls_batches and seconds < _QUICK_SECONDS:
        return min(2 * size, LARGEST)
    return max(size // 2, USUAL) if seconds > _SLOW_SECONDS else size
