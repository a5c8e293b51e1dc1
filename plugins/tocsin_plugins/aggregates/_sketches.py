"""This module estimates the distinct counts and quantiles of a tumbling window, in bounded memory.

Both sketches go on bit for bit after a restore, and their saved forms are a stored format. Apache DataSketches can't
read those forms, and its quantile sketches come to other results after a restore.
"""

import hashlib
import math
import struct
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any

_PLACE_BITS = 17
"""With this many, HyperLogLog's standard error is 0.29%."""
_RANK_BITS = 64 - _PLACE_BITS
_MOST_EXACT = 4096

_ACCURACY = 0.01
_GROWTH = (1 + _ACCURACY) / (1 - _ACCURACY)
_LOG_GROWTH = math.log(_GROWTH)
_ABOVE_ALL_BUCKETS = 40_000


class DistinctSketch:
    """A distinct count: the values' hashes while they are few, and then a HyperLogLog with Ertl's estimator."""

    def __init__(self, saved: bytes | None) -> None:
        dense = saved is not None and len(saved) == 2**_PLACE_BITS
        self._ranks = bytearray(saved) if saved and dense else None
        self._hashes = set() if dense or not saved else set(struct.unpack(f"<{len(saved) // 8}Q", saved))

    def add(self, value: Any) -> None:
        hashed = _hash(tuple(value) if type(value) is list else value)
        if self._ranks is not None:
            _note(self._ranks, hashed)
            return
        self._hashes.add(hashed)
        if len(self._hashes) > _MOST_EXACT:
            self._ranks = bytearray(2**_PLACE_BITS)
            while self._hashes:
                _note(self._ranks, self._hashes.pop())

    def result(self) -> int:
        if self._ranks is None:
            return len(self._hashes)
        size = len(self._ranks)
        total = sum(self._ranks.count(rank) / 2**rank for rank in range(1, _RANK_BITS + 2))
        return round(size * size / (2 * math.log(2)) / (total + size * _sigma(self._ranks.count(0) / size)))

    def save(self) -> bytes:
        return bytes(self._ranks or struct.pack(f"<{len(self._hashes)}Q", *sorted(self._hashes)))


@lru_cache(maxsize=_MOST_EXACT, typed=True)  # The groups of a window tend to have the same values.
def _hash(value: Any) -> int:
    if not isinstance(value, str | int):
        value = (Fraction(*value) if isinstance(value, tuple) else value).as_integer_ratio()
    return int.from_bytes(hashlib.blake2b(str(value).encode(), digest_size=8).digest())


def _note(ranks: bytearray, hashed: int) -> None:
    place, rest = divmod(hashed, 1 << _RANK_BITS)
    ranks[place] = max(ranks[place], _RANK_BITS + 1 - rest.bit_length())


def _sigma(empty_share: float) -> float:
    return empty_share + sum(float(empty_share ** (2**k) * 2 ** (k - 1)) for k in range(1, 40))


class QuantileSketch:
    """A DDSketch, which counts values in buckets that each span 2% of their size."""

    def __init__(self, share: float, saved: list[Any] | None) -> None:
        self._share = share
        self._counts: dict[int, int] = dict(saved[0]) if saved else {}
        """The buckets are numbered so that they sort as their values do."""
        self._least: float = saved[1] if saved else math.inf
        self._most: float = saved[2] if saved else -math.inf

    def add(self, value: float | Decimal) -> None:
        value = float(value)
        bucket = math.ceil(math.log(abs(value)) / _LOG_GROWTH) + _ABOVE_ALL_BUCKETS if value else 0
        bucket = bucket if value > 0 else -bucket
        self._counts[bucket] = self._counts.get(bucket, 0) + 1
        if not self._least <= value <= self._most:
            self._least, self._most = min(self._least, value), max(self._most, value)

    def result(self) -> float | None:
        if not self._counts:
            return None
        rank = self._share * (sum(self._counts.values()) - 1)
        below, above = self._at(math.floor(rank)), self._at(math.ceil(rank))
        return below + (above - below) * (rank % 1)

    def save(self) -> list[Any]:
        return [sorted(self._counts.items()), self._least, self._most]

    def _at(self, rank: int) -> float:
        """Returns the estimate of the value at a rank. The least and the most are exact."""
        if rank in (0, sum(self._counts.values()) - 1):
            return float(self._most if rank else self._least)
        for bucket, count in sorted(self._counts.items()):  # noqa: B007
            if (rank := rank - count) < 0:
                break
        size = _GROWTH ** (abs(bucket) - _ABOVE_ALL_BUCKETS - 1) * (1 + _ACCURACY) if bucket else 0.0
        return float(min(max(math.copysign(size, bucket), self._least), self._most))
