"""Windows and episodes in NumPy, from which the workloads work out what must fire. No contender shares this code.

Arrays are sorted by key, and by time within a key. A window is given by the position of its first record, and it ends
at its own record. Sums are of whole numbers, so they are exact.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from benchmarks.model import Firing

SECOND, MINUTE, HOUR = 1000, 60_000, 3_600_000


class ByKey:
    """The rows of a table, which are in time order, sorted by one of its columns."""

    def __init__(self, table: pa.Table, key: str) -> None:
        encoded = table[key].combine_chunks().dictionary_encode()
        self._table, self._order = table, np.argsort(encoded.indices.to_numpy(), kind="stable")
        self.names: list[str] = encoded.dictionary.to_pylist()
        self.keys = encoded.indices.to_numpy()[self._order].astype(np.int64)
        self.positions = np.arange(len(table))
        self.index = self.positions - latest(is_first(self.keys))
        self.times = self["ts"]

    def __getitem__(self, column: str) -> np.ndarray:
        return self._table[column].to_numpy()[self._order]

    def hundredths(self, column: str) -> np.ndarray:
        return np.rint(self[column] * 100).astype(np.int64)

    def unsorted(self, values: np.ndarray) -> np.ndarray:
        """Puts a value for each record back in the table's order."""
        result = np.empty_like(values)
        result[self._order] = values
        return result

    def last(self, records: int) -> np.ndarray:
        """The windows of so many records, or of as many as the key has had."""
        return self.positions - np.minimum(self.index, records - 1)

    def within(self, duration: int) -> np.ndarray:
        """The windows of the records after each one's time less `duration`."""
        line = self.keys * (np.ptp(self.times) + 2 * duration) + self.times
        return np.searchsorted(line, line - duration, side="right")

    def once_full(self, records: int, values: np.ndarray) -> np.ndarray:
        """NaN stands for NULL, since no comparison with it holds."""
        return np.where(self.index >= records - 1, values, np.nan)

    def previous(self, values: np.ndarray, initial: float) -> np.ndarray:
        return np.where(self.index > 0, np.roll(values, 1), initial)

    def next_times(self, end: int) -> np.ndarray:
        """When each key's next record comes, or else the input's end."""
        return np.where(np.roll(self.index, -1) > 0, np.roll(self.times, -1), end)

    def count(self, windows: np.ndarray) -> np.ndarray:
        return self.positions + 1 - windows

    def sum(self, values: np.ndarray, windows: np.ndarray) -> np.ndarray:
        running = np.concatenate([[0], np.cumsum(values)])
        return running[1:] - running[windows]

    def mean(self, values: np.ndarray, windows: np.ndarray) -> np.ndarray:
        return self.sum(values, windows) / self.count(windows)

    def max(self, values: np.ndarray, windows: np.ndarray) -> np.ndarray:
        result = values
        for lag in range(1, self.count(windows).max()):
            result = np.maximum(result, values[np.maximum(self.positions - lag, windows)])
        return result

    def firings(self, opens: np.ndarray, ends: np.ndarray, rule: str = "") -> list[Firing]:
        return episodes(self.names, self.keys, self.index, opens, ends, rule)


def is_first(keys: np.ndarray) -> np.ndarray:
    return np.diff(keys, prepend=-1) != 0


def latest(marked: np.ndarray) -> np.ndarray:
    """For each position, the latest marked one up to it."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), 0))


def held(keys: np.ndarray, times: np.ndarray, holds: np.ndarray, duration: int) -> np.ndarray:
    """Whether a condition has held for so long, as FOR asks."""
    began = latest(holds & (is_first(keys) | ~np.roll(holds, 1)))
    return holds & (times - times[began] >= duration)


def episodes(
    names: Sequence[str], keys: np.ndarray, numbers: np.ndarray, opens: np.ndarray, ends: np.ndarray, rule: str = ""
) -> list[Firing]:
    """A firing for each start and each end. Its key is followed by its rule, if one is given."""
    assert not (opens & ends).any(), "no record may both open an episode and end one"
    decisive = np.flatnonzero(opens | ends)
    was_open = np.roll(opens[decisive], 1) & ~is_first(keys[decisive])
    suffix = f"/{rule}" if rule else ""
    return [
        Firing(names[keys[place]] + suffix, int(numbers[place]), "firing" if opens[place] else "resolved")
        for place in decisive[opens[decisive] != was_open]
    ]
