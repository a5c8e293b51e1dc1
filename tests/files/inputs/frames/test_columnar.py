import copy
import io
import json
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.files.inputs.test_arrow_files import source, values
from tocsin.common.errors import UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.given import as_input
from tocsin.files.inputs.opening import read_frame
from tocsin.files.inputs.record_batches import ROWS_AT_ONCE

NOON = 1_740_830_400_000_000  # 2025-03-01T12:00:00Z
HOUR = 3_600_000_000
NAN = float("nan")
READINGS = source("device STRING KEY, ts TIMESTAMP, temp DOUBLE", "TIME ts")
CSV = "device,ts,temp\n7,2025-03-01 12:00,1.5\n8,2025-03-01 13:00,\n7,2025-03-01 14:00,3\n"
RECORDS = [("7", NOON, 1.5), ("8", NOON + HOUR, None), ("7", NOON + 2 * HOUR, 3.0)]


def records(frame, stream=READINGS):
    return [record for rows in read_frame(frame, stream) for record in zip(*rows.decoded.columns, strict=True)]


def column(given, field):
    return values(read_frame(as_input(given, "s"), source(field)))


def objects(*items):
    return pd.Series(items, dtype=object)


def pandas():
    return pd.read_csv(io.StringIO(CSV), parse_dates=["ts"])


def polars():
    return pl.read_csv(io.StringIO(CSV), try_parse_dates=True)


def arrow():
    return polars().to_arrow()


SHAPES = {
    "pandas": pandas,
    "pandas, times as text": lambda: pd.read_csv(io.StringIO(CSV)),
    "pandas, all objects": lambda: pandas().astype(object),
    "pandas, all text": lambda: pd.read_csv(io.StringIO(CSV), dtype=str),
    "pandas, all categories": lambda: pandas().astype("category"),
    "pandas, nullable": lambda: pandas().convert_dtypes(),
    "pandas, Arrow's types": lambda: pandas().convert_dtypes(dtype_backend="pyarrow"),
    "pandas, a key of floats": lambda: pandas().astype({"device": float}),
    "pandas, a time index": lambda: pandas().set_index("ts"),
    "pandas, a time index with no name": lambda: pandas().set_index("ts").rename_axis(None),
    "pandas, an index of two levels": lambda: pandas().set_index(["device", "ts"]),
    "pandas, a level with no name": lambda: pandas().set_index(["device", "ts"]).rename_axis(["device", None]),
    "pandas, an index that is a column too": lambda: pandas().set_index("ts", drop=False),
    "pandas, periods": lambda: pandas().set_index("ts").to_period("h"),
    "pandas, a series": lambda: pandas().set_index(["device", "ts"])["temp"],
    "pandas, every other row": lambda: pandas().loc[[0, 0, 1, 1, 2, 2]].iloc[::2],
    "pandas, another case": lambda: pandas().rename(columns=lambda name: f" {name.title()}"),
    "pandas, two levels of labels": lambda: pandas().set_axis(
        pd.MultiIndex.from_product([["device", "ts", "temp"], [""]]), axis=1
    ),
    "pandas, odd unused columns": lambda: pd.concat(
        [pandas(), pd.DataFrame([[object(), 1j, {1: 2}, 1, 2]] * 3, columns=[0, None, (1, 2), "x", "x"])], axis=1
    ),
    "pandas, in chunks": lambda: pd.read_csv(io.StringIO(CSV), chunksize=2),
    "pandas, dicts": lambda: pandas().to_dict("records"),
    "pandas, a dict of series": lambda: dict(pandas().items()),
    "pandas, a dict of lists": lambda: pandas().to_dict("list"),
    "numpy, a dict": lambda: {name: each.to_numpy() for name, each in pandas().items()},
    "numpy, a record array": lambda: pandas().to_records(index=False),
    "polars": polars,
    "polars, lazy": lambda: polars().lazy().filter(pl.col("device") > 0),
    "polars, text": lambda: polars().cast({"device": pl.String}),
    "polars, an enum": lambda: polars().cast({"device": pl.String}).cast({"device": pl.Enum(["8", "7"])}),
    "polars, categories": lambda: polars().cast({"device": pl.String}).cast({"device": pl.Categorical}),
    "polars, 128 bits": lambda: polars().cast({"device": pl.Int128}),
    "polars, text in pieces": lambda: pl.concat(polars().cast({"device": pl.String}).iter_slices(1), rechunk=False),
    "polars, categories by Arrow's interface": lambda: pa.table(SHAPES["polars, categories"]()),
    "polars, NaN": lambda: polars().fill_null(NAN),
    "polars, odd unused columns": lambda: polars().with_columns(o=pl.Series([object()] * 3, dtype=pl.Object)),
    "arrow": arrow,
    "arrow, a batch": lambda: arrow().to_batches()[0],
    "arrow, a reader": lambda: arrow().to_reader(1),
    "arrow, a generator of batches": lambda: iter(arrow().to_batches(1)),
    "arrow, a dict": lambda: {name: arrow()[name].combine_chunks() for name in arrow().column_names},
    "duckdb": lambda: duckdb.from_arrow(arrow()).filter("device > 0"),
    "frames of three libraries": lambda: [pandas()[:1], polars()[1:2], arrow()[:0], arrow()[2:]],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_of_the_same_data_gives_its_records_as_often_as_it_is_read(shape):
    frame = as_input(SHAPES[shape](), "s")
    assert records(frame) == records(frame) == RECORDS


def times(unit, zone=None):
    return pd.Series([pd.Timestamp("2025-03-01 12:00"), pd.NaT]).dt.as_unit(unit).dt.tz_localize(zone)


BERLIN = "x TIMESTAMP ZONE 'Europe/Berlin'"
IN_BERLIN = datetime(2025, 3, 1, 13, tzinfo=timezone(timedelta(hours=1)))
COLUMNS = {
    "seconds": (lambda: times("s"), "x TIMESTAMP", [NOON, None]),
    "nanoseconds": (lambda: times("ns") + pd.Timedelta(1500), "x TIMESTAMP", [NOON + 1, None]),
    "naive, in a zone": (lambda: times("us"), BERLIN, [NOON - HOUR, None]),
    "aware": (lambda: times("ns", "America/New_York"), BERLIN, [NOON + 5 * HOUR, None]),
    "parsed already": (lambda: times("ms"), "x TIMESTAMP FORMAT '%d/%m/%Y'", [NOON, None]),
    "naive and aware": (
        lambda: objects(IN_BERLIN, datetime(2025, 3, 1, 12), pd.Timestamp(NOON * 1000, tz=UTC), pd.NaT),
        BERLIN,
        [NOON, NOON - HOUR, NOON, None],
    ),
    "dates": (lambda: objects(date(2025, 3, 1), None), "x TIMESTAMP", [NOON - 12 * HOUR, None]),
    "minutes": (lambda: np.array(["2025-03-01T12:00", "NaT"], "M8[m]"), "x TIMESTAMP", [NOON, None]),
    "epoch floats": (lambda: pd.Series([NOON // 1000, None]), "x TIMESTAMP", [NOON, None]),
    "whole floats": (lambda: pd.Series([7, None]), "x BIGINT", [7, None]),
    "whole floats as text": (lambda: pd.Series([7, None]), "x STRING", ["7", None]),
    "whole floats in categories": (lambda: pd.Series([7, None]).astype("category"), "x STRING", ["7", None]),
    "whole floats as objects": (lambda: objects(7.0, "a", np.float32(8), NAN), "x STRING", ["7", "a", "8", None]),
    "whole floats of 16 bits": (lambda: np.array([7, NAN], np.float16), "x STRING", ["7", None]),
    "whole floats as truth": (lambda: pd.Series([1, 0, None]), "x BOOLEAN", [True, False, None]),
    "true floats as text": (lambda: pd.Series([1, 1.5]), "x STRING", ["1.0", "1.5"]),
    "narrow floats": (lambda: pd.Series([0.99, None], dtype="float32"), "x DOUBLE", [0.99, None]),
    "infinity": (lambda: pd.Series([1, np.inf]), "x DOUBLE", [1.0, "?"]),
    "large wholes": (lambda: pd.Series([2**62 + 1, None], dtype="Int64"), "x BIGINT", [2**62 + 1, None]),
    "truth with a gap": (lambda: pd.Series([True, NAN, np.False_]), "x BOOLEAN", [True, None, False]),
    "mixed numbers": (
        lambda: objects(1, "2.5", Decimal("3.5"), np.int8(4), True, "hot", pd.NA, NAN, object()),
        "x DOUBLE",
        [1.0, 2.5, 3.5, 4.0, "?", "?", None, None, "?"],
    ),
    "mixed keys": (lambda: objects(7, "a", NAN, UUID(int=0)), "x STRING", ["7", "a", None, str(UUID(int=0))]),
    "mixed categories": (lambda: objects(7, "a", None).astype("category"), "x STRING", ["7", "a", None]),
    "text as objects": (lambda: objects("a", NAN, None), "x STRING", ["a", None, None]),
    "broken text": (lambda: objects("é", "\ud800"), "x STRING", ["é", "?"]),
    "bins": (lambda: pd.cut(pd.Series([1, 9]), [0, 5]), "x STRING", ["(0, 5]", None]),
    "decimals": (lambda: objects(Decimal("0.1"), Decimal("NaN"), 2), "x DECIMAL", [Decimal("0.1"), None, 2]),
    "sparse": (lambda: pd.Series([1, NAN], dtype="Sparse[float]"), "x DOUBLE", [1.0, None]),
    "complex": (lambda: pd.Series([1j]), "x DOUBLE", ["?"]),
    "durations": (lambda: pd.Series([pd.Timedelta(1, "s")]), "x DOUBLE", ["?"]),
    "lists": (lambda: objects([1, NAN], (2, 3), np.array([4, 5])), "x DOUBLE[2]", [[1, None], [2, 3], [4, 5]]),
    "a matrix": (lambda: np.array([[1, 2], [3, 4]]), "x BIGINT[2]", [[1, 2], [3, 4]]),
    "dicts": (lambda: objects({"a": 1}, {"a": "2"}, NAN, '{"a": 3}'), "v BIGINT PATH 'x.a'", [1, 2, None, 3]),
    "maps": (lambda: objects({"a": 1, 2: "b"}, None), "x MAP", [{"a": "1", "2": "b"}, None]),
    "masked": (lambda: np.ma.array([1, 2], mask=[0, 1]), "x BIGINT", [1, None]),
    "big-endian": (lambda: np.array([1, 2], ">i4"), "x BIGINT", [1, 2]),
    "polars, structs": (lambda: pl.Series([{"a": "b"}, None]), "v STRING PATH 'x.a'", ["b", None]),
    "polars, lists": (lambda: pl.Series([["1", "2"]]), "x DOUBLE[2]", [[1, 2]]),
    "polars, decimals": (lambda: pl.Series([Decimal("0.1")]), "x DECIMAL", [Decimal("0.1")]),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_each_kind_of_column_has_the_values_that_it_shows(kind):
    make, field, expected = COLUMNS[kind]
    assert column({"x": make()}, field) == expected


def test_a_fraction_anywhere_keeps_the_whole_column_from_being_taken_for_whole_numbers():
    assert column([pd.DataFrame({"x": [1.0]}), pd.DataFrame({"x": [1.5]})], "x STRING") == ["1.0", "1.5"]


def test_a_key_that_floats_have_rounded_is_refused_since_many_keys_would_become_one():
    with pytest.raises(UsageError, match=r"<s>:1: the column .x. has floats"):
        column(pd.DataFrame({"x": [2**60 + 1, None]}), "x BIGINT KEY")


def test_a_column_may_have_the_name_or_the_path_of_its_field():
    for name in ("temp", "payload.t", "Payload.T"):
        assert column(pd.DataFrame({name: [1]}), "temp DOUBLE PATH 'payload.t'") == [1.0]


def test_a_column_with_the_exact_name_wins_over_one_in_another_case():
    assert column({"X": [1], "x": [2]}, "x BIGINT") == [2]


def test_lists_of_dicts_are_exploded():
    frame = pd.DataFrame({"site": ["a", "b"], "Items": [np.array([{"v": 1}, {"v": NAN}]), [{"v": "3"}]]})
    stream = source("site STRING, v BIGINT", "EXPLODE 'items'")
    assert records(as_input(frame, "s"), stream) == [("a", 1), ("a", None), ("b", 3)]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
def test_a_change_event_that_deletes_is_found(make):
    frame = make({"op": ["c", "d"], "before": [None, {"id": 1}], "after": [{"id": 1}, None], "ts_ms": [1, 2]})
    [rows] = read_frame(as_input(frame, "s"), source("id BIGINT KEY PATH 'after.id'"))
    assert (list(rows.decoded.columns[0]), list(rows.decoded.deletes)) == ([1, 1], [1])


def test_a_bad_record_has_its_row_its_field_and_its_values():
    frame = pd.DataFrame({"device": "a", "ts": objects(NOON, *[NOON] * ROWS_AT_ONCE, "soon"), "temp": 1.5})
    _, rows = read_frame(as_input(frame, "s"), READINGS)
    [(place, reason)] = rows.decoded.refused.items()
    assert (rows.lines[place], reason[:9]) == (len(frame), "field ts:")
    assert json.loads(rows.raw[place]) == {"device": "a", "ts": "soon", "temp": 1.5}


def test_a_misspelt_column_gets_a_hint():
    list(read_frame(as_input(pandas().rename(columns={"temp": "tmp"}), "s"), READINGS, summary := Summary()))
    [warning] = summary.warnings
    assert "s.temp is missing" in warning
    assert "did you mean tmp?" in warning


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pandas().rename(columns={"device": "devise"}), r"<s> has no column device \(did you mean devise\?\)"),
        (lambda: pandas().drop(columns="ts"), r"<s> has no column ts \(it has .device, temp.\)"),
        (lambda: pandas().set_axis(["device", "ts", "ts"], axis=1), "<s> has two columns called .ts."),
        (lambda: pandas().set_axis(["device", "TS", "Ts"], axis=1), "<s> has two columns called .TS."),
        (lambda: pandas().assign(device=[NAN, 2.0**53, 1]), "<s>:2: the column .device. has floats"),
        (lambda: {"device": ["a", 2.0**53], "ts": [1, 2]}, "<s>:2: the column .device. has floats"),
        (lambda: {"device": [1], "ts": [1, 2]}, "<s> has 1 rows, but 2 in its column .ts."),
        (lambda: {"device": "a", "ts": 1}, "for one record, give"),
        (lambda: polars().lazy().select("nothing"), "<s> can't be read: .*nothing"),
        (lambda: [pandas(), 1], "<s> has an item of the type int among its frames"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused_with_the_cause(make, message):
    with pytest.raises(UsageError, match=message):
        records(as_input(make(), "s"))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, dict, list, lambda: pandas()[:0], lambda: arrow()[:0]])
def test_an_empty_frame_has_no_records_and_gets_a_warning(make, caplog):
    assert records(as_input(make(), "s")) == []
    assert "<s> is empty" in caplog.text


def test_tiny_chunks_are_joined_into_batches_of_the_usual_size():
    batches = pa.table({"x": pa.array(map(str, range(2000))).dictionary_encode()}).to_batches(1)
    [rows] = read_frame(as_input(batches, "s"), source("x BIGINT"))
    assert list(rows.decoded.columns[0]) == list(range(2000))


def test_the_frame_is_not_changed():
    frame = pandas().assign(tags=[[NAN], [1], None], device=[7, NAN, 7]).set_index("ts")
    before = copy.deepcopy(frame.to_dict()), frame.dtypes.to_dict()
    records(as_input(frame, "s"), source("device STRING, ts TIMESTAMP, temp DOUBLE DEFAULT 0, tags DOUBLE[1]"))
    assert repr((frame.to_dict(), frame.dtypes.to_dict())) == repr(before)


def test_later_changes_to_a_frame_do_not_reach_its_input():
    frames = pandas(), polars(), {name: each.to_numpy(copy=True) for name, each in pandas().items()}
    inputs = [as_input(frame, "s") for frame in frames]
    frames[0].loc[0, "temp"] = frames[1][0, "temp"] = frames[2]["temp"][0] = 99.0
    assert list(map(records, inputs)) == [RECORDS] * 3
