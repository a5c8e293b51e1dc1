"""The messages of the shuffle. A parcel has either one sender's rows for one receiver, or watermarks for all."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import msgspec
import numpy as np

from tocsin.columns.flat import Array
from tocsin.common.errors import RunError
from tocsin.engine.shuffle.packed_rows import pack_rows, unpack_rows
from tocsin.engine.shuffle.rows import NO_ROWS, Rows
from tocsin.engine.shuffle.sender_reports import SENDER, Watermark, as_table
from tocsin.schemas import avro

EVERYONE = -1
"""The receiver of a parcel that has only watermarks."""
_SENDERS_A_PARCEL = 256
_LARGEST_REMEMBERED = 2**14
_UNSAID = {name: Watermark._field_defaults[name] for name in ("present", "ceiling", "newest")}
"""These are stored as null."""


@dataclass(frozen=True, slots=True)
class Parcel:
    flow: str
    root: str
    watermarks: Array
    """A table of them. With rows, it has only their sender's."""
    ids: Sequence[str] = ()
    """Of the carried columns."""
    rows: Rows = NO_ROWS
    arrival: int = 0
    """Its rows are to see the tables as of this time."""
    asks: bool = False
    """Whether all senders should answer with their own watermarks, since rows may be waiting for those."""

    @property
    def watermark(self) -> Watermark:
        return Watermark(*self.watermarks[0].tolist())


def gathered(parcels: Iterable[Parcel]) -> Iterator[Parcel]:
    """Puts the watermarks of several senders together, so that each receiver gets one parcel for all of them."""
    by_root: defaultdict[tuple[str, str], dict[int, Parcel]] = defaultdict(dict)
    for parcel in parcels:
        by_root[parcel.flow, parcel.root][parcel.watermarks[0, SENDER]] = parcel
    for (flow, root), by_sender in by_root.items():
        latest = list(by_sender.values())
        for some in (latest[start : start + _SENDERS_A_PARCEL] for start in range(0, len(latest), _SENDERS_A_PARCEL)):
            watermarks = np.concatenate([parcel.watermarks for parcel in some])
            yield Parcel(flow, root, watermarks, asks=any(parcel.asks for parcel in some))


def addressed(sent: Sequence[tuple[int, Parcel]], partitions: int) -> Iterator[tuple[int, Parcel]]:
    """Takes what some senders have sent, and gives each parcel after its receiver. Watermarks follow all rows."""
    yield from (each for each in sent if each[0] != EVERYONE)
    for parcel in gathered(parcel for receiver, parcel in sent if receiver == EVERYONE):
        yield from ((receiver, parcel) for receiver in range(partitions))


def halves(parcel: Parcel) -> tuple[Parcel, Parcel]:
    first, second = parcel.rows[: len(parcel.rows) // 2], parcel.rows[len(parcel.rows) // 2 :]
    so_far = as_table(parcel.watermark._replace(clock=int(first.clocks[-1])))
    return replace(parcel, watermarks=so_far, rows=first), replace(parcel, rows=second)


def encode_parcel(parcel: Parcel) -> bytes:
    first, others = parcel.watermark._asdict(), parcel.watermarks[1:]
    return avro.encode(
        "parcel",
        flow=parcel.flow,
        root=parcel.root,
        ids=parcel.ids,
        length=len(parcel.rows),
        rows=pack_rows(parcel.rows),
        arrival=parcel.arrival,
        asks=parcel.asks,
        others=zlib.compress(others.T.tobytes()) if len(others) else b"",
        **first | {name: None for name, unsaid in _UNSAID.items() if first[name] == unsaid},
    )


def decode_parcel(data: bytes) -> Parcel:
    """All of a worker's partitions get the same watermarks, so those are decoded once."""
    return _decode_small(data) if len(data) <= _LARGEST_REMEMBERED else _decode(data)


def _decode(data: bytes) -> Parcel:
    record = avro.decode("parcel", data)
    record |= {name: unsaid for name, unsaid in _UNSAID.items() if record[name] is None}
    watermarks = as_table(Watermark(*map(record.__getitem__, Watermark._fields)))
    if record["others"]:
        others = np.frombuffer(zlib.decompress(record["others"]), "<i8").reshape(len(Watermark._fields), -1)
        watermarks = np.concatenate([watermarks, others.T])
    try:
        rows = unpack_rows(record["rows"], record["length"], record["version"])
        if rows and len(rows.columns) != len(record["ids"]):
            raise ValueError(f"it has {len(rows.columns)} columns, and should have {len(record['ids'])}")
    except (msgspec.DecodeError, TypeError, ValueError) as error:
        raise RunError(f"a parcel of the shuffle is damaged: {error}") from None
    arrival = record["at"] if record["arrival"] is None else record["arrival"]
    return Parcel(record["flow"], record["root"], watermarks, record["ids"], rows, arrival, record["asks"])


_decode_small = lru_cache(maxsize=64)(_decode)
