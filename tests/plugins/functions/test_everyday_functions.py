"""Rounding, remainders, logarithms, joined texts, and times to and from text."""

from datetime import UTC, datetime
from decimal import Decimal
from random import Random

import duckdb
import pytest

from tests.support.driver import Driver, built_in, micros
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError

TYPES = {"t": "STRING", "n": "BIGINT", "m": "BIGINT", "x": "DOUBLE", "y": "DOUBLE", "d": "DECIMAL", "e": "DECIMAL"}
SOURCE = f"DECLARE {', '.join(map(' '.join, TYPES.items()))}, ts TIMESTAMP, r RATIONAL STREAM s TOPIC 't'\n"
DIRECTIVES = "%Y %y %m %b %B %d %j %a %A %H %I %p %M %S %f %%"


def results(expression, records):
    return Driver(f"{SOURCE}SELECT {expression} AS result STREAM out FROM s").feed(records).column("out", "result")


def at(text):
    return micros(datetime.fromisoformat(text).astimezone(UTC))


@pytest.fixture(scope="module")
def table():
    random = Random(18)
    makers = {
        "t": lambda: random.choice(["", "é", "a,b,,c"]),
        "n": lambda: random.choice([random.randint(-300, 300) * 5, random.randint(-(10**10), 10**10)]),
        "m": lambda: random.randint(-4, 4),
        "x": lambda: random.choice([random.uniform(-1e4, 1e4), random.randint(-9999, 9999) / 1000]),
        "y": lambda: random.choice([0.0, 0.5, -2.5, random.uniform(-9, 9)]),
        "d": lambda: Decimal(random.randint(-(10**5), 10**5) * 5).scaleb(-3),
        "e": lambda: Decimal(random.randint(-9, 9) * 250).scaleb(-3),
    }
    rows = [{name: make() if random.random() < 0.95 else None for name, make in makers.items()} for _ in range(300)]
    connection = duckdb.connect()
    columns = ", ".join(f"unnest(?)::{type.replace('DECIMAL', 'DECIMAL(18, 3)')} AS {n}" for n, type in TYPES.items())
    connection.execute(f"CREATE TABLE s AS SELECT {columns}", [[row[name] for row in rows] for name in TYPES])
    return rows, connection


@pytest.mark.parametrize(
    ("expression", "in_duckdb"),
    [
        ("round(x, m)", "round(x, m::INTEGER)"),
        ("round(n, m)", "round(n, m::INTEGER)"),
        *[(f"round(d, {digits})", None) for digits in (-1, 0, 2, 5)],
        *[(f"mod({a}, {b})", f"{a} % nullif({b}, 0)") for a, b in ("nm", "xy", "de", "ny", "dm")],
        ("sign(x) + sign(d) + sign(m)", None),
        ("ln(x)", "CASE WHEN x > 0 THEN ln(x) END"),
        ("log10(n)", "CASE WHEN n > 0 THEN log10(n) END"),
        ("concat(t, '-', n, x, d, n > 0)", None),
        ("concat_ws(t, n, m, 'a')", None),
        ("count_substrings(t, ',')", "length(t) - length(replace(t, ',', ''))"),
        ("to_timestamp(n)", "epoch_us(to_timestamp(n))"),
        ("to_timestamp(d)", "epoch_us(to_timestamp(d))"),
        ("to_timestamp(n, 'ms')", "epoch_us(epoch_ms(n))"),
        (f"strftime(to_timestamp(n, 'ms'), '{DIRECTIVES}')", f"strftime(epoch_ms(n), '{DIRECTIVES}')"),
        (f"strftime(to_timestamp(n), '{DIRECTIVES}')", f"strftime(epoch_ms(n * 1000), '{DIRECTIVES}')"),
    ],
)
def test_as_in_duckdb(table, expression, in_duckdb):
    rows, connection = table
    expected = connection.execute(f"SELECT {in_duckdb or expression} FROM s").fetchall()
    assert results(expression, rows) == [value for (value,) in expected]


@pytest.mark.parametrize(
    ("expression", "record", "expected"),
    [
        ("round(x, n)", {"x": 1.5, "n": 2**62}, 1.5),
        ("round(x, n)", {"x": 1e300, "n": 300}, 1e300),
        ("round(x, n) + round(d, n) + round(n, n)", {"x": 1.5, "d": Decimal(7), "n": -(2**62)}, 0),
        ("round(x, 2)", {"x": -0.125}, -0.13),
        ("round(x, 0)", {"x": 2.5}, 3),
        ("round(x, 9)", {"x": 1e308}, 1e308),
        ("round(x, -2)", {"x": 1e300}, 1e300),
        ("round(n, -1)", {"n": 2**63 - 1}, None),
        ("to_string(round(d, 2))", {"d": Decimal("1.005")}, "1.01"),
        ("to_string(round(d, -2))", {"d": Decimal(1250)}, "1300"),
        ("to_string(round(r, 1))", {"r": (-1, 4)}, "-3/10"),
        ("to_string(mod(r, 1))", {"r": (-7, 3)}, "-1/3"),
        ("concat(t, NULL)", {}, ""),
        ("concat(t, t)", {"t": "a" * (2**23 + 1)}, None),
        ("concat(ts)", {"ts": 60}, "1970-01-01T00:01:00Z"),
        ("to_timestamp(to_integer(ts))", {"ts": 1_740_830_400.25}, at("2025-03-01T12:00:00.25Z")),
        ("to_timestamp(x)", {"x": 1_740_830_400.1}, at("2025-03-01T12:00:00.1Z")),
        ("to_timestamp(x)", {"x": 1e300}, None),
        ("to_timestamp(t)", {"t": "01/Mar/2025:12:00:00 +0100"}, at("2025-03-01T11:00Z")),
        ("to_timestamp(t)", {"t": "noon"}, None),
        ("to_timestamp(n, '%Y%m%d')", {"n": 20250301}, at("2025-03-01T00:00Z")),
        ("to_timestamp(t, '%d.%m.%Y %H:%M', 'Europe/Berlin')", {"t": "26.10.2025 02:30"}, at("2025-10-26T00:30Z")),
        ("to_timestamp(t, '%F %H:%M%z', 'Europe/Berlin')", {"t": "2025-03-01 12:00+05"}, at("2025-03-01T07:00Z")),
        ("strftime(ts, '%F %T %z %Z', 'Asia/Kolkata')", {"ts": 0}, "1970-01-01 05:30:00 +0530 IST"),
        ("strftime(ts, t)", {"ts": 0, "t": "%999999999Y"}, None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_result(expression, record, expected):
    assert results(expression, [record]) == [expected]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("round(x, 0.5)", "a whole number of digits"),
        ("mod(t, t)", "two numbers"),
        ("strftime(ts, 'yyyy-MM-dd')", "such as '%Y-%m-%d"),
        ("strftime(ts, '%Q')", "'%Q' is not one of"),
        ("strftime('%F', ts)", "time is a TIMESTAMP"),
        ("to_timestamp(t, 'YYYY-MM-DD')", "write a format such as"),
        ("to_timestamp(t, '%b %e')", "no year"),
        ("to_timestamp(t, '%F', 'Berlin')", "Europe/Berlin"),
    ],
)
def test_a_bad_argument_is_refused(expression, message):
    with pytest.raises(PlanError, match=message):
        check(f"{SOURCE}SELECT {expression} STREAM out FROM s", built_in())
