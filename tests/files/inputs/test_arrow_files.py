import base64
import io
import math
from datetime import datetime, time, timedelta
from functools import partial
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from tests.files.inputs.test_kinds import Pipe
from tests.files.inputs.test_opening import OBJECTS, RECORDS, read
from tests.support.driver import built_in
from tocsin.common.errors import UsageError
from tocsin.files.inputs.arrow_values import python_values
from tocsin.files.inputs.opening import read_rows
from tocsin.files.inputs.record_batches import ROWS_AT_ONCE, batch_rows
from tocsin.language.check.plan import check

LAST_DAY = 253402214400 * 10**6


def write_arrow(table, file, new=pa.ipc.new_file, compression=None):
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=1)


WRITERS = {
    "parquet": pq.write_table,
    "int96": partial(pq.write_table, use_deprecated_int96_timestamps=True, store_schema=False),
    "orc": partial(orc.write_table, compression="zstd"),
    "arrow": write_arrow,
    "feather": partial(write_arrow, compression="lz4"),
    "stream": partial(write_arrow, new=pa.ipc.new_stream, compression="zstd"),
}


def written(kind, columns):
    WRITERS[kind](pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def source(fields, clauses=""):
    return check(f"DECLARE {fields} STREAM s TOPIC 't' {clauses}", built_in()).sources[0]


def values(all_rows):
    """Returns the first field's values, with "?" for one that is unreadable."""
    faults = lambda rows: next(iter(rows.decoded.unreadable.values()), {})  # noqa: E731
    return ["?" if n in faults(rows) else v for rows in all_rows for n, v in enumerate(rows.decoded.columns[0])]


def read_field(data, field, clauses=""):
    return values(read_rows(io.BufferedReader(io.BytesIO(data)), "f", source(field, clauses)))


@pytest.mark.parametrize("kind", WRITERS)
def test_each_kind_is_read_past_a_column_that_is_not_declared_and_never_read_short(kind):
    columns = pa.Table.from_pylist(OBJECTS).to_pydict()
    times = {"ts": pa.array(columns["ts"], pa.timestamp("us")), "end": pa.array([LAST_DAY] * 2, pa.timestamp("us"))}
    data = written(kind, {"before": [b"\xff", None], **columns, **times})
    assert read(data) == read(data, pipe=Pipe) == (RECORDS, {})
    assert read_field(data, "absent DOUBLE") == [None, None]
    with pytest.raises(UsageError, match="f can't be read as"):
        read(data[:-20])


@pytest.mark.parametrize("kind", ["parquet", "int96", "arrow"])
def test_a_far_time_is_right_and_one_past_the_year_9999_is_unreadable_at_any_depth(kind):
    times = pa.array([LAST_DAY, 4 * LAST_DAY, None], pa.timestamp("us"))
    lists = pa.ListArray.from_arrays([0, 1, 2, 3], pa.StructArray.from_arrays([times], ["t"]))
    data, expected = written(kind, {"t": times, "items": lists}), [LAST_DAY, "?", None]
    assert read_field(data, "t TIMESTAMP") == expected
    assert read_field(data, "t TIMESTAMP PATH 'items[0].t'") == expected
    assert read_field(data, "t TIMESTAMP", "EXPLODE 'items'") == expected
    assert read_field(data, "t STRING") == ["9999-12-31T00:00:00Z", "?", None]


LISTS = [[1, 2], None, [], [3, None]]
TEXTS = ["a", None, "é" * 20, "a"]


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        *(
            (pa.array(LISTS, of(pa.int8())), LISTS)
            for of in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
        ),
        (pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int8(), 2)), [[1, 2], None, [3, 4]]),
        (pa.DictionaryArray.from_arrays([0, None, 2, 0], pa.array(TEXTS, pa.string_view())), TEXTS),
        (pa.RunEndEncodedArray.from_arrays([2, 3], ["a", None]), ["a", "a", None]),
        (pa.array([[(1, "a")], None, [(2, "b")]], pa.map_(pa.int8(), pa.string())), [{"1": "a"}, None, {"2": "b"}]),
        (pa.array([{"a": 1}, None, {"a": None}]), [{"a": 1}, None, {"a": None}]),
        (pa.array([None, bytes(16)], pa.uuid()), [None, UUID(int=0)]),
        (pa.array([None, "{}"], pa.json_()), [None, "{}"]),
        (pa.array([1, 1001], pa.duration("ns")), [timedelta(), timedelta(microseconds=1)]),
        (pa.array([1, 1001], pa.time64("ns")), [time(), time(microsecond=1)]),
        (pa.array([0, 2**31 - 1], pa.date32()), [datetime(1970, 1, 1).date(), math.inf]),
        (pa.array([None, 2**62], pa.timestamp("s")), [None, math.inf]),
    ],
    ids=lambda part: str(getattr(part, "type", "")),
)
def test_any_of_arrows_types_becomes_pythons_values(array, expected):
    for start in range(len(array) + 1):
        assert python_values(array.slice(start)) == expected[start:]


def test_a_stream_of_large_batches_is_read_in_parts():
    count = ROWS_AT_ONCE + 1
    table = pa.table({"other": pa.nulls(count), "n": range(count)})
    found = list(batch_rows(pa.RecordBatchReader.from_stream(table), source("n BIGINT")))
    assert values(found) == list(range(count))
    assert [rows.lines[-1] for rows in found] == [count - 1, count]


def test_a_type_that_arrow_lacks_does_not_fail_a_parquet_file():
    def noted(type):
        return pa.schema({"n": pa.int64(), "wide": type}).serialize().to_pybytes()

    # Polars notes its Int128 so. The schemas of two widths differ in just the byte that has the width.
    wide = bytes(a if a == b else 128 for a, b in zip(noted(pa.int32()), noted(pa.int16()), strict=True))
    table = pa.table({"n": [7], "wide": pa.array([bytes(16)], pa.binary(16))})
    with pq.ParquetWriter(file := io.BytesIO(), table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(wide)})
    assert read_field(file.getvalue(), "n BIGINT") == [7]
