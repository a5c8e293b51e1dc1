"""This module defines and encodes the shuffle's messages. `docs/internals/formats.md` has their layout.

A shuffle batch has either one sender's rows for one receiver, or some senders' reports for all receivers.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import msgspec
import numpy as np

from tocsin.columns import Keys, whole_array
from tocsin.columns.flat import Array
from tocsin.common.errors import RunError
from tocsin.engine.shuffle.rows import NO_ROWS, Rows
from tocsin.engine.shuffle.sender_reports import SENDER, SenderReport, as_table
from tocsin.engine.state.packed_columns import pack_column, unpack_column
from tocsin.schemas import avro
from tocsin.schemas.msgpack import pack, unpack

EVERYONE = -1
"""The receiver of a batch that has only reports."""
_SENDERS_A_BATCH = 256
_LARGEST_REMEMBERED = 2**14
_STORED_NAMES = ("sender", "clock", "epoch", "present", "ceiling", "newest", "at", "resting", "drained", "holding")
"""The names that the schema gives the fields of a `SenderReport`."""
_UNSAID = {name: SenderReport._field_defaults[name] for name in ("present", "ceiling", "newest")}
"""These fields are stored as null when they have their defaults."""


@dataclass(frozen=True, slots=True)
class ShuffleBatch:
    stage: str
    root: str
    reports: Array
    """A table of sender reports. A batch with rows has only their sender's."""
    ids: Sequence[str] = ()
    """The ids of the carried columns."""
    rows: Rows = NO_ROWS
    arrival: int = 0
    """The rows are to see the tables as of this time."""
    asks: bool = False
    """Whether all senders should answer with their own reports, since rows may be waiting for those."""

    @property
    def report(self) -> SenderReport:
        return SenderReport(*self.reports[0].tolist())


def gathered(batches: Iterable[ShuffleBatch]) -> Iterator[ShuffleBatch]:
    """Puts the reports of several senders together, so that each receiver gets one batch for all of them."""
    by_root: defaultdict[tuple[str, str], dict[int, ShuffleBatch]] = defaultdict(dict)
    for batch in batches:
        by_root[batch.stage, batch.root][batch.reports[0, SENDER]] = batch
    for (stage, root), by_sender in by_root.items():
        latest = list(by_sender.values())
        for some in (latest[start : start + _SENDERS_A_BATCH] for start in range(0, len(latest), _SENDERS_A_BATCH)):
            reports = np.concatenate([batch.reports for batch in some])
            yield ShuffleBatch(stage, root, reports, asks=any(batch.asks for batch in some))


def addressed(sent: Sequence[tuple[int, ShuffleBatch]], partitions: int) -> Iterator[tuple[int, ShuffleBatch]]:
    """Takes what some senders have sent, and yields each batch with its receiver. Reports follow all rows."""
    yield from (each for each in sent if each[0] != EVERYONE)
    for batch in gathered(batch for receiver, batch in sent if receiver == EVERYONE):
        yield from ((receiver, batch) for receiver in range(partitions))


def halves(batch: ShuffleBatch) -> tuple[ShuffleBatch, ShuffleBatch]:
    """Splits a batch that is too large for one message."""
    first, second = batch.rows[: len(batch.rows) // 2], batch.rows[len(batch.rows) // 2 :]
    so_far = as_table(batch.report._replace(watermark=int(first.watermarks[-1])))
    return replace(batch, reports=so_far, rows=first), replace(batch, rows=second)


def encode_shuffle_batch(batch: ShuffleBatch) -> bytes:
    first, others = dict(zip(_STORED_NAMES, batch.report, strict=True)), batch.reports[1:]
    return avro.encode(
        "parcel",
        flow=batch.stage,
        root=batch.root,
        ids=batch.ids,
        length=len(batch.rows),
        rows=_pack_rows(batch.rows),
        arrival=batch.arrival,
        asks=batch.asks,
        others=zlib.compress(others.T.tobytes()) if len(others) else b"",
        **first | {name: None for name, unsaid in _UNSAID.items() if first[name] == unsaid},
    )


def decode_shuffle_batch(data: bytes) -> ShuffleBatch:
    """Decodes a batch. Small ones are cached, since all of a worker's partitions get the same reports."""
    return _decode_small(data) if len(data) <= _LARGEST_REMEMBERED else _decode(data)


def _decode(data: bytes) -> ShuffleBatch:
    record = avro.decode("parcel", data)
    record |= {name: unsaid for name, unsaid in _UNSAID.items() if record[name] is None}
    reports = as_table(SenderReport(*map(record.__getitem__, _STORED_NAMES)))
    if record["others"]:
        others = np.frombuffer(zlib.decompress(record["others"]), "<i8").reshape(len(SenderReport._fields), -1)
        reports = np.concatenate([reports, others.T])
    try:
        rows = _unpack_rows(record["rows"], record["length"], record["version"])
        if rows and len(rows.columns) != len(record["ids"]):
            raise ValueError(f"it has {len(rows.columns)} columns, and should have {len(record['ids'])}")
    except (msgspec.DecodeError, TypeError, ValueError) as error:
        raise RunError(f"a parcel of the shuffle is damaged: {error}") from None
    arrival = record["at"] if record["arrival"] is None else record["arrival"]
    return ShuffleBatch(record["flow"], record["root"], reports, record["ids"], rows, arrival, record["asks"])


_decode_small = lru_cache(maxsize=64)(_decode)


def _pack_rows(rows: Rows) -> bytes:
    if not rows:
        return b""
    return pack([rows.watermarks.tobytes(), rows.times.tobytes(), rows.keys.used.data, *map(pack_column, rows.columns)])


def _unpack_rows(data: bytes, length: int, version: int) -> Rows:
    if not length:
        return NO_ROWS
    if version == 1:
        return Rows.of(unpack(data))
    watermarks, times, keys, *packed = unpack(data)
    columns = [unpack_column(length, *column) for column in packed]
    watermarks, times = (whole_array(unpack_column(length, "<i8", data)) for data in (watermarks, times))
    return Rows(watermarks, times, Keys.split(keys, length), columns)
