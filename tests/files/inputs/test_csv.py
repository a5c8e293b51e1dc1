"""CSV's rows and cells, held against Python's own reader."""

import csv
import io
from random import Random

import pytest

from tests.support.driver import built_in
from tocsin.common.errors import UsageError
from tocsin.files.inputs import csv_cells, lines
from tocsin.files.inputs.opening import read_rows
from tocsin.language.check.plan import check

CELLS = ["a", "", " ", "\xa0", "é ", '"b,c"', ' "d;e"', '"x\ny"', '"\r\n\r"', '"q""r"', '""', '"s"t', "\ufeffz", "k"]


def read(data, fields):
    """Returns each record's line, its values, and why it or its first unreadable value is refused."""
    source, found = check(f"DECLARE {fields} STREAM s TOPIC 't'", built_in()).sources[0], []
    for rows in read_rows(io.BufferedReader(io.BytesIO(data)), "f", source):
        for n, values in enumerate(zip(*rows.decoded.columns, strict=True)):
            faults = (faults[n].reason for faults in rows.decoded.unreadable.values() if n in faults)
            found.append((rows.lines[n], values, rows.decoded.refused.get(n) or next(faults, None)))
    return found


@pytest.mark.parametrize("seed", range(30))
def test_ragged_and_quoted_rows_keep_their_cells_and_lines_wherever_a_block_ends(seed, monkeypatch):
    random = Random(seed)
    monkeypatch.setattr(lines, "_BLOCK_BYTES", random.choice([3, 40, 10**6]))
    monkeypatch.setattr(csv_cells, "_ROWS_AT_ONCE", random.choice([1, 4, 1000]))
    delimiter, end = random.choice(",;\t"), random.choice(["\n", "\r\n", "\r"])
    rows = [random.choices(CELLS, k=random.choice([0, 1, 2, 3, 3, 3, 4, 6])) for _ in range(20)]
    rows.insert(random.randrange(20), header := ["k", "other", "v"])
    text = end.join(map(delimiter.join, [header, *rows])) + random.choice(["", end])

    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    expected, line = [], 1
    for cells in ([cell.strip().strip("\ufeff") for cell in row] for row in reader):
        if any(cells) and cells != header:
            k, _, v = [cell or None for cell in [*cells, "", ""][:3]]
            reason = f"the row has {len(cells)} cells, and the header has 3" if any(cells[3:]) else None
            expected.append((line, (k, v), reason))
        line = reader.line_num + 1
    assert read(text.encode(), "k STRING, v STRING") == expected


NOON = 1_740_830_400_000_000


@pytest.mark.parametrize(
    ("type", "cells"),
    [
        ("BIGINT", {"7": 7, "-007": -7, "0x1F": "'0x1F' is not a number", "2.0": 2, str(2**63 - 1): 2**63 - 1}),
        ("DOUBLE", {"1.5": 1.5, "inf": "the number Infinity is not finite", "-2e3": -2000, "n/a": None, "$.5": 0.5}),
        ("DOUBLE", {"1,5": 1.5, "1.234": 1234, "1,234": 1.234}),
        (
            "TIMESTAMP",
            {
                "2025-03-01 13:00:00.25+01": NOON + 250_000,
                "1740830400000001999": NOON + 1,
                "1740830400": NOON,
                "1.3.2025 12:00": NOON,
                "-99999999999999": "the time is outside the years 1 to 9999",
            },
        ),
    ],
)
def test_an_odd_cell_among_plain_ones_is_read_by_itself(type, cells):
    found = read("\n".join(["v;w", *cells, *cells]).encode(), f"v {type}")
    assert [reason or value for _, (value,), reason in found] == 2 * list(cells.values())


LOST = "has lost digits in a spreadsheet: import the column as text, and save it again"


@pytest.mark.parametrize(
    ("field", "cell", "expected"),
    [
        ("STRING KEY", '="007"', "007"),
        ("STRING KEY", '"=""007"""', "007"),
        ("STRING KEY", "=A1", "=A1"),
        ("STRING KEY", "\u200b007\u202c\xa0", "007"),
        ("STRING KEY", "pump\0\0", "pump"),
        ("STRING KEY", "1,23457E+15", f"field v: '1,23457E+15' {LOST}"),
        ("STRING KEY", "+4912E+15", "+4912E+15"),
        ("BIGINT", '="1234567890123456"', 1234567890123456),
        ("BIGINT", "1.23457E+15", f"'1.23457E+15' {LOST}"),
        ("BIGINT", "1E+12", 10**12),
        ("BIGINT", "1.20E+03", 1200),
        ("DOUBLE", "1.23457E+15", 1.23457e15),
        ("DOUBLE", "\u20133.5", -3.5),
        ("DOUBLE", "(1\xa0095.25)", -1095.25),
        ("DOUBLE", "25%", "'25%' may mean that number or a hundredth of it: save it without the %"),
    ],
)
def test_what_a_spreadsheet_does_to_a_cell(field, cell, expected):
    [(_, (value,), reason)] = read(f"sep=;\nv;w\n{cell};1\n".encode(), f"v {field}")
    assert (reason or value) == expected


def test_the_nuls_that_a_crash_leaves_are_no_padding():
    found = read(b"k,v\na,9\0\0\n\0\0\0\0", "k STRING KEY, v BIGINT")
    assert [values for _, values, _ in found] == [("a", None), ("\0\0\0\0", None)]


def test_a_distant_last_line_with_no_end_settles_the_order_of_day_and_month():
    found = read(b"v\n" + b"01/03/2025 12:00\n" * 2000 + b"14/03/2025 12:00", "v TIMESTAMP")
    assert found[0] == (2, (NOON,), None)


def test_files_that_were_joined_on_windows_read_as_one():
    part = '\ufeff"k",v\r\na,1\r\n'
    found = read(f"\ufeff{part}\ufeffk,v\r\nb,2\r\n\x1a".encode(), "k STRING KEY, v BIGINT")
    assert found == [(2, ("a", 1), None), (4, ("b", 2), None)]


@pytest.mark.parametrize(
    ("data", "message"),
    [(b'v\n"a\nb"\r\n\xff\n', "f:4: this is not UTF-8"), (b'v\n1\n"a\n' + b"b\n" * 99, "f:3: a quote is not closed")],
)
def test_what_stops_the_read_has_its_line(data, message, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 16)
    monkeypatch.setattr(csv_cells, "MAX_LINE_BYTES", 100)
    with pytest.raises(UsageError, match=message):
        read(data, "v STRING")


@pytest.mark.parametrize(
    ("cells", "expected"), [("1.234\n0.50", ["1.234", "0.50"]), ('1.234\n"0,50"', ["1234", "0.50"])]
)
def test_decimals_go_by_the_files_decimal_mark(cells, expected):
    assert [str(values[0]) for _, values, _ in read(f"d\n{cells}\n".encode(), "d DECIMAL")] == expected
