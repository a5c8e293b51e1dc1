import io
import json
import math
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.driver import built_in
from tocsin.columns import Numbers, Texts
from tocsin.common.errors import UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.arrow_columns import decode_batch
from tocsin.files.inputs.opening import read_rows
from tocsin.language.check.plan import check
from tocsin.plugin import DAY, Field, Type

INFINITY = pa.array([2**63 - 1], pa.timestamp("us"))
NOT_PYTHONS = {
    "valid_to": INFINITY,
    "took": pa.array([1], pa.duration("ns")),
    "marks": pa.array([[1]], pa.large_list(pa.time64("ns"))),
}


def read(columns, fields, clauses="", summary=None):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    source = check(f"DECLARE {fields} STREAM s TOPIC 't' {clauses}", built_in()).sources[0]
    [rows] = read_rows(io.BufferedReader(io.BytesIO(file.getvalue())), "f", source, summary)
    return rows


def test_what_no_field_names_is_never_converted_however_deep_it_is():
    members = {"temp": pa.array([1.5]), **NOT_PYTHONS}
    nested = pa.StructArray.from_arrays(members.values(), list(members))
    assert read(members, "temp DOUBLE").decoded.columns == [[1.5]]
    assert read({"a": nested}, "temp DOUBLE PATH 'a.temp'").decoded.columns == [[1.5]]
    listed = {"a": pa.ListArray.from_arrays([0, 1], nested), **NOT_PYTHONS}
    assert read(listed, "temp DOUBLE PATH 'a[0].temp'").decoded.columns == [[1.5]]
    assert read(listed, "temp DOUBLE", "EXPLODE 'a'").decoded.columns == [[1.5]]


def test_a_misspelt_field_is_matched_with_columns_that_were_not_read():
    rows = read({"temp": [1.5], "tags": [{"site": "x"}]}, "tmep DOUBLE, site STRING", summary=(summary := Summary()))
    assert rows.decoded.columns == [[None], [None]]
    assert [text.partition("; ")[2] for text in summary.warnings] == [
        "did you mean temp?",
        "did you mean PATH 'tags.site'?",
    ]


def test_an_infinite_time_refuses_only_its_row():
    times = pa.concat_arrays([pa.array([5], pa.timestamp("us")), INFINITY])
    rows = read({"k": ["a", "b"], "ts": times}, "k STRING KEY, ts TIMESTAMP", "TIME ts")
    assert rows.decoded.refused == {1: "field ts: the time is outside the years 1 to 9999"}
    assert (rows.lines[1], json.loads(rows.raw[1])) == (2, {"k": "b", "ts": "Infinity"})


def test_text_that_is_not_utf8_is_damage():
    with pytest.raises(UsageError, match=r"f can't be read as Parquet: .*UTF8"):
        read({"k": pa.array([b"\xff"]).view(pa.string())}, "k STRING")


@pytest.mark.parametrize(
    ("array", "type", "expected"),
    [
        (pa.array([1.5, math.nan, None], pa.float32()), "DOUBLE", [1.5, "the number NaN is not finite", None]),
        (pa.array([Decimal("123456789.07"), None]), "DOUBLE", [123456789.07, None]),
        (pa.array(["2.5", "hot", " 3"]).dictionary_encode(), "DOUBLE", [2.5, "'hot' is not a number", 3.0]),
        (pa.array([2.0, 2.5, None, 2.0**60]), "BIGINT", [2, "2.5 is not a whole number", None, 2**60]),
        (pa.array([2**63, 2**63 - 1], pa.uint64()), "BIGINT", ["the number doesn't fit in 64 bits", 2**63 - 1]),
        (pa.array([1999, None], pa.timestamp("ns", "Europe/Paris")), "TIMESTAMP", [1, None]),
        (pa.array([date(1970, 1, 3)]), "TIMESTAMP", [2 * DAY]),
        (pa.array([1_700_000_000, 1_700_000_000_000, 5]), "TIMESTAMP", [17 * 10**14, 17 * 10**14, 5000]),
        (pa.array([-7, None], pa.int8()), "STRING", ["-7", None]),
        (pa.array(["é", "", None], pa.string_view()), "STRING", ["é", "", None]),
        (pa.array([True, None, False]), "BOOLEAN", [True, None, False]),
    ],
)
def test_arrays_become_flat_columns_with_the_faults_of_other_formats(array, type, expected):
    sliced = pa.record_batch({"v": pa.concat_arrays([array, array])}).slice(len(array))
    decoded = decode_batch(sliced, [Field("v", Type[type])])
    [column], faults = decoded.columns, decoded.unreadable.get("v", {})
    assert isinstance(column, Numbers | Texts)
    assert [faults[n].reason if n in faults else value for n, value in enumerate(column)] == expected
    assert all(column[n] is None for n in faults)


@pytest.mark.parametrize("last", ["7", "1" * 39])
def test_decimals_keep_their_scale_also_beside_one_that_is_too_long(last):
    array = pa.array([Decimal("1.5"), None, Decimal(0), Decimal("-1e-9"), Decimal(last)], pa.decimal256(60, 9))
    decoded = decode_batch(pa.record_batch({"v": array}), [Field("v", Type.DECIMAL)])
    *usual, found = decoded.columns[0]
    assert list(map(str, usual)) == ["1.500000000", "None", "0E-9", "-1E-9"]
    assert (found, list(decoded.unreadable.get("v", ()))) == ((7, []) if last == "7" else (None, [4]))
