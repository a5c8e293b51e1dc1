"""Each kind of input in memory, through a whole backtest."""

import io
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tocsin
from tocsin.common.errors import UsageError
from tocsin.files.inputs import spool
from tocsin.files.inputs.given import as_input

PLAN = """
LET MARGIN = 0
DECLARE device STRING KEY, ts TIMESTAMP, temp DOUBLE STREAM readings TOPIC 'readings' TIME ts
DECLARE device STRING KEY, most DOUBLE TABLE limits TOPIC 'limits'
SELECT temp, limits.most AS most STREAM judged FROM readings LOOKUP limits ON device
RULE hot ON judged WHEN temp > most + ?MARGIN UNTIL temp < most DO ALERT 'log'
"""
NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)
BY_DEVICE = [(7, 0, 50), (7, 2, 95), (7, 4, 50), (8, 1, 75), (8, 3, None), (8, 5, 50)]
FIRINGS = [("8", 1, "firing"), ("7", 2, "firing"), ("7", 4, "resolved"), ("8", 5, "resolved")]


def at(minute):
    return NOON + timedelta(minutes=minute)


READINGS = [{"device": device, "ts": at(minute), "temp": temp} for device, minute, temp in BY_DEVICE]
LIMITS = [{"device": 7, "most": 90}, {"device": 8, "most": 70}]
KINDS = {
    "pandas": lambda rows: pd.DataFrame(rows).set_index("device"),
    "polars": lambda rows: pl.LazyFrame(rows),
    "reader": lambda rows: pa.Table.from_pylist(rows).to_reader(2),
    "generator": iter,
}


def firings(result):
    return [(row["device"], (row["time"] - NOON).seconds // 60, row["status"]) for row in result.firings]


@pytest.mark.parametrize("kind", KINDS)
def test_a_stream_a_table_and_incidents_are_sorted_swept_and_read_again_with_no_file(kind, monkeypatch):
    monkeypatch.delattr(spool, "SpooledTemporaryFile")
    make = KINDS[kind]
    result = tocsin.Plan(PLAN).backtest(
        {"readings": make(READINGS), "limits": make(LIMITS)},
        incidents=make([{"device": 7, "start": at(2), "end": at(3)}, {"device": 8, "start": at(30), "end": None}]),
        sweep={"MARGIN": [0, 10]},
    )
    assert firings(result) == FIRINGS
    assert [row["caught"] for row in result.scores] == [1, 0]
    assert [row["temp"] for row in result.streams["judged"]] == [50, 75, 95, None, 50, 50]
    assert "<readings> is not in time order" in result.notes[0]


def test_dicts_may_have_other_libraries_values_and_be_one_dict_that_is_filled_again():
    def readings():
        row = {"device": np.int64(7), "unused": object()}
        for minute, temp in enumerate([np.float32(95), pd.NA, np.nan, Decimal(50)]):
            row.update(ts=pd.Timestamp(at(minute)), temp=temp)
            yield row

    result = tocsin.Plan(PLAN).backtest({"readings": readings(), "limits": LIMITS})
    assert firings(result) == [("7", 0, "firing"), ("7", 3, "resolved")]


def test_a_table_with_a_bad_value_is_refused_with_its_row_and_column():
    with pytest.raises(UsageError, match="<limits>:2: field most: 'high' is not a number"):
        tocsin.Plan(PLAN).backtest({"readings": READINGS, "limits": {"device": [7, 8], "most": [90, "high"]}})


def test_paths_may_come_alone_or_several(tmp_path):
    assert as_input(tmp_path / "a", "s").places == (f"{tmp_path}/a",)
    assert as_input(iter([tmp_path / "a", "b"]), "s").places == (f"{tmp_path}/a", "b")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (7, "the input for s is of the type int, and should be a data frame"),
        (io.StringIO("a,b"), "the input for s is of the type StringIO"),
        (np.zeros((2, 2)), "the input for s is of the type ndarray"),
        (["a.csv", {"a": 1}], "is a list of paths, but has other things in it too"),
        ([{"a": 1}, {(1, 2): 3}], "<s>:2: the record can't be written as JSON"),
    ],
)
def test_what_is_no_input_is_refused(given, message):
    with pytest.raises(UsageError, match=message):
        as_input(given, "s")
