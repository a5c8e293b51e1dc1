"""What each operator and conversion gives."""

import pytest

from tests.support.driver import Driver

SOURCE = "DECLARE n INTEGER, b BYTE, x FLOAT, t STRING, ts TIMESTAMP, no DOUBLE STREAM s TOPIC 't' "
RECORD = {"n": 7, "b": 200, "x": 2.5, "t": "a.c", "ts": 86_400.5}


def evaluate(expression):
    driver = Driver(f"{SOURCE} SELECT {expression} AS result STREAM d FROM s").feed([RECORD])
    return repr(driver.column("d", "result")[0]), driver.counts.total()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1 + 2 * 3 - 4 - 5", -2),
        ("-2 ^ 2", 4),  # As in RQL, the sign is part of the literal.
        ("-(2) ^ 2", -4),
        ("2 ^ -1", 0.5),
        ("2 ^ 3 ^ 2", 512.0),
        ("2 ^ n", 128.0),
        ("n / 2", 3.5),
        ("8 / 4 / 2", 1.0),
        ("b * b", 40_000),
        ("x + 0.1", 2.6),
        ("-9223372036854775808", -(2**63)),
        ("9007199254740993 = 9007199254740992.0", False),
        ("1e3 + .5", 1000.5),
        ("1.5m + 500ms", 90.5),
        ("t + '!'", "a.c!"),
        ("no + 1", None),
        ("n + NULL", None),
        ("no = no", None),
        ("no IS NULL AND n IS NOT NULL", True),
        ("no > 0 AND FALSE", False),
        ("no > 0 AND TRUE", None),
        ("no > 0 OR TRUE", True),
        ("NOT no", None),
        ("NOT n = 8 AND FALSE OR x", True),
        ("n IN (7, NULL)", True),
        ("n IN (8, NULL)", None),
        ("n NOT IN (8, no)", None),
        ("n IN (7.0)", True),
        ("n BETWEEN 7 AND 7 AND TRUE", True),
        ("n BETWEEN no AND 6", False),
        ("t LIKE 'a_c'", True),
        ("t LIKE 'A%'", False),
        ("'abc' LIKE t", False),
        ("'aba' LIKE 'ab%ba'", False),
        ("'' LIKE '%%'", True),
        (f"'{'a' * 60}' LIKE '{'%a' * 40}%b%'", False),
        ("CASE WHEN no > 0 THEN 1 WHEN n THEN 2 ELSE 0.5 END", 2.0),
        ("CASE n WHEN 1 THEN 'one' END", None),
        ("CASE no WHEN NULL THEN 1 ELSE 2 END", 2),
        ("CASE WHEN n = 7 THEN 0 ELSE 1 / 0 END", 0.0),
        ("ts - '1970-01-02'", 0.5),
        ("ts > '1970-01-02T01:00:00+02:00'", True),
        ("to_string(ts + 1h - 0.5)", "1970-01-02T01:00:00Z"),
        ("to_integer(-2.9)", -2),
        ("to_integer('9223372036854775807')", 2**63 - 1),
        ("to_integer(ts)", 86_400_500),
        ("to_float(n)", 7.0),
        ("to_double('1e-2')", 0.01),
        ("to_string(x)", "2.500000"),
        ("to_string(n)", "7"),
        ("to_string(x : 3)", "2.5"),
        ("to_string(no)", None),
    ],
)
def test_values(expression, expected):
    assert evaluate(expression) == (repr(expected), 0)


@pytest.mark.parametrize(
    "expression",
    [
        "n / 0",
        "x / 0.0",
        "9223372036854775807 + n",
        "-(n - n - 9223372036854775807 - 1)",
        "n ^ 1024",
        "1e308 * n",
        "(-x) ^ 0.5",
        "0 ^ -1",
        "ts + 1e300",
        "to_integer(1e19)",
        "to_integer(t)",
        "to_double('nan')",
        "to_double('1_000')",
        "to_float('')",
    ],
)
def test_no_result_is_null_and_is_counted(expression):
    assert evaluate(expression) == ("None", 1)
