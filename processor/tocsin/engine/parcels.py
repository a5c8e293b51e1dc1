"""The sending side of the shuffle: rows sorted by the partition of their key, with the sender's clock."""

import struct
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from tocsin import avro
from tocsin.compiler.runtime import Key
from tocsin.engine.departures import Row
from tocsin.engine.packed_rows import PackedRows
from tocsin.engine.records import END_OF_TIME, NO_CLOCK
from tocsin.language.streams import Stream
from tocsin.plugin import Type

MOST_AHEAD = 200_000
"""Rows of one sender that may wait at their receivers for a slower sender."""
ROWS_A_PARCEL = 1024
_PLACES_REMEMBERED = 2**18
_MURMUR, _MASK = 0x5BD1E995, 0xFFFFFFFF


class SenderStatus(NamedTuple):
    """What a sender says of itself. The times are the wall's or, in a backtest, those of any counter."""

    at: int
    resting: bool = False
    """As of then, it was idle and need not be waited for."""
    drained: int = 0
    """It has sent all that comes of the input which existed at this time."""
    holding: bool = False
    """It is idle, but has open periods. It is waited for, or their flushes would be late; and it holds up no finish."""


class SenderTimes(NamedTuple):
    """What a sender knows of time, besides its clock."""

    present: int | None = None
    """How far idle time has brought it. Other senders' rows up to there need not wait for it."""
    ceiling: int | None = None
    """Rows may yet come through it that are dated just after this, so no period may close past it."""
    newest: int | None = None
    """How far records have brought the declared stream that its rows come from, for slower partitions to follow."""


@dataclass(slots=True)
class Parcel:
    flow: str
    root: str
    sender: int
    clock: int
    """None of the sender's later rows has an earlier one."""
    status: SenderStatus
    ids: Sequence[str] = ()
    """Of the carried columns."""
    rows: Sequence[Row] = ()
    epoch: int = 0
    """Of the stored rules that its rows are for. None of the sender's later rows is for an earlier one."""
    times: SenderTimes = SenderTimes()  # noqa: RUF009
    arrival: int = 0
    """Its rows are to see the tables as of this time."""


class Post:
    """What one partition sends to one root of a shuffled flow."""

    def __init__(self, flow: str, root: Stream, carried: Sequence[int], sender: int, partitions: int) -> None:
        self.root = root
        self.clock = NO_CLOCK
        self.ceiling = END_OF_TIME
        """The lowest that its flow has had since the last parcels were taken."""
        self.waiting = 0
        self.sent: deque[tuple[int, int]] = deque()
        """The last clock and the number of rows of each lot that the receivers may still be holding."""
        self._flow, self._sender = flow, sender
        self._ids = [root.column_ids[place] for place in carried]
        self._bins: list[list[Row]] = [[] for _ in range(partitions)]
        self._epoch = self._arrival = 0
        self._sealed: list[tuple[int, Parcel]] = []
        self._places = _places(tuple((name, value.type) for name, value in root.keys.items()), partitions)

    def add(self, rows: Sequence[Row], clock: int) -> None:
        if rows and rows[0][0] < self.clock:  # It has followed a partition that is further on.
            rows = [(max(row[0], self.clock), *row[1:]) for row in rows]
        self.clock = max(self.clock, clock)
        if not rows:
            return
        self.waiting += len(rows)
        self.sent.append((rows[-1][0], len(rows)))
        self._sort(rows)
        for receiver, held in enumerate(self._bins):
            while len(held) >= ROWS_A_PARCEL:
                full, held[:ROWS_A_PARCEL] = held[:ROWS_A_PARCEL], []
                self._sealed.append((receiver, self._parcel(PackedRows.of(full), full[-1][0], SenderStatus(0))))

    def ahead_of(self, clock: int) -> int:
        """About how many of its rows are past the clock."""
        while self.sent and self.sent[0][0] <= clock:
            self.sent.popleft()
        return sum(map(itemgetter(1), self.sent))

    def begin_epoch(self, epoch: int) -> None:
        if epoch > self._epoch:
            self._seal()
            self._epoch = epoch

    def arrive(self, arrival: int) -> None:
        if arrival > self._arrival:
            self._seal()
            self._arrival = arrival

    def take(self, status: SenderStatus, times: SenderTimes) -> list[tuple[int, Parcel]]:
        """Every receiver gets at least one parcel, for the sake of the clock."""
        sealed = [(receiver, replace(parcel, status=SenderStatus(status.at))) for receiver, parcel in self._sealed]
        self.waiting, self._sealed = 0, []
        last = self._empty_bins(status)
        for parcels, told in ((sealed, SenderTimes(ceiling=times.ceiling)), (last, times)):
            for _, parcel in parcels:
                parcel.times = told
        return [*sealed, *last]

    def _seal(self) -> None:
        """Later rows go into other parcels than those so far."""
        self._sealed += [(receiver, parcel) for receiver, parcel in self._empty_bins(SenderStatus(0)) if parcel.rows]

    def _sort(self, rows: Sequence[Row]) -> None:
        places, bins = self._places, self._bins
        if len(bins) == 1:
            bins[0] += rows
            return
        if len(places) > _PLACES_REMEMBERED:
            places.clear()
        for row in rows:
            if (place := places.get(row[2])) is None:
                place = places[row[2]] = partition_of(encode_key(self.root, row[2]), len(bins))
            bins[place].append(row)

    def _empty_bins(self, status: SenderStatus) -> list[tuple[int, Parcel]]:
        bins, self._bins = self._bins, [[] for _ in self._bins]
        return [(receiver, self._parcel(rows, self.clock, status)) for receiver, rows in enumerate(bins)]

    def _parcel(self, rows: Sequence[Row], clock: int, status: SenderStatus) -> Parcel:
        ids = self._ids if rows else ()
        return Parcel(
            self._flow, self.root.name, self._sender, clock, status, ids, rows, self._epoch, arrival=self._arrival
        )


@lru_cache(maxsize=16)
def _places(key_fields: tuple[tuple[str, Type], ...], partitions: int) -> dict[Key, int]:
    """The partitions of such keys, as far as known. Hashing is slow, and all senders see much the same keys."""
    return {}


def split(parcel: Parcel, size: int) -> list[Parcel]:
    """Only the last part says all that the whole did."""
    if len(parcel.rows) <= size:
        return [parcel]
    *runs, last = (parcel.rows[start : start + size] for start in range(0, len(parcel.rows), size))
    part = replace(parcel, status=SenderStatus(parcel.status.at), times=SenderTimes(ceiling=parcel.times.ceiling))
    parts = [replace(part, clock=rows[-1][0], rows=rows) for rows in runs]
    return [*parts, replace(parcel, rows=last)]


def encode_parcel(parcel: Parcel) -> bytes:
    rows = PackedRows.of(parcel.rows)
    return avro.encode(
        "parcel",
        flow=parcel.flow,
        root=parcel.root,
        sender=parcel.sender,
        clock=parcel.clock,
        ids=parcel.ids,
        length=len(rows),
        composite=rows.composite,
        rows=rows.data,
        epoch=parcel.epoch,
        arrival=parcel.arrival,
        **parcel.status._asdict(),
        **parcel.times._asdict(),
    )


def decode_parcel(data: bytes) -> Parcel:
    record = avro.decode("parcel", data)
    status = SenderStatus(record["at"], record["resting"], record["drained"], record["holding"])
    rows = PackedRows(record["rows"], record["length"], len(record["ids"]), record["composite"])
    return Parcel(
        record["flow"],
        record["root"],
        record["sender"],
        record["clock"],
        status,
        record["ids"],
        rows,
        record["epoch"],
        SenderTimes(record["present"], record["ceiling"], record["newest"]),
        record["at"] if record["arrival"] is None else record["arrival"],
    )


def encode_key(stream: Stream, key: Any) -> bytes | None:
    """A message key: the text of the one key field, or a JSON object of several."""
    if isinstance(key, tuple):
        return msgspec.json.encode(dict(zip(stream.keys, key, strict=True))) if key else None
    return None if key is None else msgspec.json.encode(key) if isinstance(key, bool) else str(key).encode()


def partition_of(key: bytes | None, partitions: int) -> int:
    """As Kafka's Java producer has it, with MurmurHash2."""
    key = key or b""
    whole = len(key) // 4
    mixed = 0x9747B28C ^ len(key)
    for word in struct.unpack_from(f"<{whole}I", key):
        word = word * _MURMUR & _MASK
        mixed = (mixed * _MURMUR ^ (word ^ word >> 24) * _MURMUR) & _MASK
    if tail := key[whole * 4 :]:
        mixed = (mixed ^ int.from_bytes(tail, "little")) * _MURMUR & _MASK
    mixed = (mixed ^ mixed >> 13) * _MURMUR & _MASK
    return ((mixed ^ mixed >> 15) & 0x7FFFFFFF) % partitions
