"""Gives back the memory that a worker is done with."""

import ctypes
import gc
from collections.abc import Iterable

from tocsin.common.clock import Every
from tocsin.runner.partition import Partition

_RECORDS_WORTH_A_TRIM = 100_000


class Memory:
    def __init__(self) -> None:
        self._epochs: list[dict[str, int]] = []
        self._records = 0
        self._collections = Every(5)

    def collect(self) -> None:
        """An engine refers to itself, and Python's collector would seldom come by one that was dropped."""
        gc.collect()

    def trim(self) -> None:
        """glibc keeps what a backlog or a restore needed, which can be half as much as the state."""
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)

    def tend(self, partitions: Iterable[Partition], records: int, resting: bool) -> None:
        if self._collections.due() and (epochs := [p.engine.epochs.copy() for p in partitions]) != self._epochs:
            if any(epochs):  # Stored rules have replaced some loops, with their columns.
                self.collect()
            self._epochs = epochs
        if resting and records - self._records > _RECORDS_WORTH_A_TRIM:
            self._records = records
            self.trim()
