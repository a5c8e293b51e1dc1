"""Decides how many records a worker fetches at once.

A model may take a microsecond for each row or a second, so a plan with batch functions goes by their measured pace.
"""

USUAL = 4000
"""Smaller batches cost more calls, and larger ones no longer fit the processor's cache."""
FIRST, SMALLEST, LARGEST = 64, 16, 96_000
"""These are for a plan with batch functions. Its first batch is small, since their pace is not yet known.

The end of each batch cuts some partition's run in two, which costs a call. So the largest has several runs, and is just
below the 100,000 messages that the client fetches ahead.
"""
_MOST_GROWTH = 8
_SECONDS_FOR_A_LARGE_BATCH, _SECONDS_FOR_ANY_BATCH = 1.0, 5.0
"""The loop neither commits nor polls its group during a batch. The second limit leaves room for calls that are slow
however few rows they have.
"""


def next_size(size: int, records: int, seconds: float) -> int:
    """Returns the next size for a plan with batch functions, after a fetch of `size` gave records that took so long."""
    if records < size and seconds < _SECONDS_FOR_ANY_BATCH:
        return size  # The input is caught up, and a few records say little about the pace of many.
    pace = records / max(seconds, 1e-6)
    fitting = max(pace * _SECONDS_FOR_A_LARGE_BATCH, min(pace * _SECONDS_FOR_ANY_BATCH, USUAL))
    return max(min(int(fitting), _MOST_GROWTH * size, LARGEST), SMALLEST)
