"""Text files. A block of plain numbers takes a quicker way, which must read the same."""

import pytest

from tocsin.files.inputs.text_rows import decode_text
from tocsin.plugin import Field, Type

WHOLE, FLOAT = Field("n", Type.INTEGER), Field("x", Type.DOUBLE)
PAIR = Field("p", Type.BYTE, 2)


@pytest.mark.parametrize(
    ("fields", "line", "wanted"),
    [
        ([WHOLE], b" -12\r\n", [-12]),
        ([WHOLE], b"1e3\n", [1000]),
        ([WHOLE], b"nUlL\n", [None]),
        ([WHOLE], b"1.5\n", "not a whole number"),
        ([WHOLE], b"1_0\n", "not a number"),
        ([WHOLE], b"1 2\n", "has 2 values"),
        ([WHOLE], b"9223372036854775808\n", "64 bits"),
        ([FLOAT], b"+.5\n", [0.5]),
        ([FLOAT], b"1e999\n", "not finite"),
        ([FLOAT], b"nan\n", "not finite"),
        ([FLOAT, PAIR], b"2\t3  4", [2.0, [3, 4]]),
        ([FLOAT, PAIR], b"2 - 4", [2.0, [None, 4]]),
        ([FLOAT, PAIR], b"2 3\n", "has 2 values"),
        ([FLOAT, PAIR], b"2 3 4 5\n", "has 4 values"),
        ([Field("q", Type.RATIONAL), Field("t", Type.STRING)], b"0.1 7\n", [(1, 10), "7"]),
        ([Field("t", Type.STRING), WHOLE], b'"a NULL" 1\n', ["a NULL", 1]),
    ],
)
@pytest.mark.parametrize("neighbour", [None, b"1 ", b"NULL "])
def test_a_line_reads_the_same_whatever_stands_beside_it(fields, line, wanted, neighbour):
    others = [neighbour * sum(field.length or 1 for field in fields)] if neighbour else []
    decoded = decode_text(fields, [line, *others])
    if isinstance(wanted, str) and wanted.startswith("has"):
        assert list(decoded.refused) == [0]
        assert wanted in decoded.refused[0]
    elif isinstance(wanted, str):
        assert (decoded.refused, decoded.columns[0][0]) == ({}, None)
        assert wanted in decoded.unreadable[fields[0].name][0].reason
    else:
        assert not decoded.refused
        assert repr([column[0] for column in decoded.columns]) == repr(wanted)
