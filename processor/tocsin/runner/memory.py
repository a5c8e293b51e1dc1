"""Returns the memory that a worker is done with to the system."""

import ctypes
import gc
from collections.abc import Iterable

from tocsin.common.clock import Clock, Every
from tocsin.runner.partition import Partition

_RECORDS_WORTH_A_TRIM = 100_000


class Memory:
    """Collects garbage after stored rules have changed, and trims the heap once a backlog is over."""

    def __init__(self, clock: Clock) -> None:
        self._epochs: list[dict[str, int]] = []
        self._records = 0
        self._collections = Every(5, clock)

    def poll(self, partitions: Iterable[Partition], records: int, is_idle: bool) -> None:
        if self._collections.due() and (epochs := [p.engine.epochs.copy() for p in partitions]) != self._epochs:
            if any(epochs):  # Stored rules have replaced some pipelines, which only the collector frees.
                gc.collect()
            self._epochs = epochs
        if is_idle and records - self._records > _RECORDS_WORTH_A_TRIM:
            self._records = records
            trim_heap()


def trim_heap() -> None:
    """Has glibc return free memory. It keeps what a backlog or a restore needed, which can be half the state's size."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
