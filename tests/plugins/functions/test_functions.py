"""The functions of text, patterns, times, addresses, places, hashes and choices."""

import math
import re
from datetime import UTC, datetime
from itertools import product

import duckdb
import pytest

from tests.support.command import ROOT
from tests.support.driver import Driver, built_in, micros
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError

SOURCE = """DECLARE t STRING, u STRING, n BIGINT, m BIGINT, x DOUBLE, ts TIMESTAMP, d DECIMAL, r RATIONAL
STREAM s TOPIC 't'
"""


def results(expression, records):
    return Driver(f"{SOURCE}SELECT {expression} AS result STREAM out FROM s").feed(records).column("out", "result")


def at(text):
    return datetime.fromisoformat(text).astimezone(UTC)


@pytest.mark.parametrize(
    ("expression", "in_duckdb"),
    [
        *[(f"{name}(t)", None) for name in ("lower", "upper", "trim", "ltrim", "rtrim", "sha256", "md5")],
        *[(f"{name}(t, u)", None) for name in ("trim", "starts_with", "ends_with", "contains", "strpos")],
        *[(f"{name}(t, u)", None) for name in ("COALESCE", "NULLIF", "GREATEST", "LEAST")],
        *[(f"{name}(n, m, 1)", None) for name in ("COALESCE", "GREATEST", "LEAST")],
        ("replace(t, u, '--')", None),
        ("substring(t, n)", None),
        ("substring(t, n, m)", None),
        ("split_part(t, ',', n)", "CASE WHEN n != 0 AND t IS NOT NULL THEN split_part(t, ',', n) END"),
        ("regexp_like(t, '(?i)^.?a|é$')", "regexp_matches(t, '(?i)^.?a|é$')"),
        (r"regexp_extract(t, '(\pL),(\pL)', 2)", r"nullif(regexp_extract(t, '(\pL),(\pL)', 2), '')"),
        ("regexp_extract(t, ',|(é.?)', 1)", "nullif(regexp_extract(t, ',|(é.?)', 1), '')"),
        ("regexp_extract(t, '^(é*)', 1)", "regexp_extract(t, '^(é*)', 1)"),
        *[
            (rf"regexp_replace(t, '{pattern}', '<\1é\\>')", rf"regexp_replace(t, '{pattern}', '<\1é\\>', 'g')")
            for pattern in ("(b*)", "($)", r"(\b)", "(a)|,")
        ],
        ("hash(t, 1000)", "(('0x' || sha256(t)[:16])::UBIGINT >> 1) % 1000"),
        ("hash(n)", "('0x' || sha256(n::TEXT)[:16])::UBIGINT >> 1"),
    ],
)
def test_as_in_duckdb(expression, in_duckdb):
    texts = ["", " Ab,é ", "a,b,,é", "abba", None]
    rows = list(product(texts, ["", "a", "é", None], [-9, -2, 0, 1, 3, 9, None], [0, 2, None]))
    ours = results(expression, [dict(zip("tunm", row, strict=True)) for row in rows])
    columns = [list(column) for column in zip(*rows, strict=True)]
    names = ", ".join(f"unnest(?) AS {name}" for name in "tunm")
    expected = duckdb.execute(f"SELECT {in_duckdb or expression} FROM (SELECT {names})", columns).fetchall()
    assert ours == [value for (value,) in expected]


@pytest.mark.parametrize(
    ("expression", "record", "expected"),
    [
        ("substring(t, -5, 3)", {"t": "abc"}, "a"),
        ("substring(t, 1, n)", {"t": "abc", "n": -1}, None),
        ("regexp_like(t, u)", {"t": "a", "u": "("}, None),
        ("regexp_like(t, '^(a+)+$')", {"t": "a" * 100_000 + "b"}, False),
        ("regexp_replace(t, 'a', '')", {"t": "a" * 10_000}, ""),
        ("regexp_replace(t, 'a', '')", {"t": "a" * 10_001}, None),
        (r"regexp_replace(t, '.+', u)", {"t": "a" * 2**20, "u": r"\0" * 17}, None),
        ("replace(t, 'a', t)", {"t": "a" * 10**6}, None),
        ("upper(t)", {"t": "ß" * (2**23 + 1)}, None),
        ("hour(ts)", {"ts": at("2025-03-30T01:30Z")}, 1),
        ("hour(ts, 'Europe/Paris')", {"ts": at("2025-03-30T00:59Z")}, 1),
        ("hour(ts, 'Europe/Paris')", {"ts": at("2025-03-30T01:00Z")}, 3),
        ("hour(ts, t)", {"ts": 0, "t": "../../etc/localtime"}, None),
        ("minute(ts, '-03:30') + second(ts)", {"ts": 61.9}, 32),
        ("day_of_week(ts) * 10 + day_of_week(ts, 'Asia/Tokyo')", {"ts": at("2025-03-30T20:00Z")}, 71),
        ("year(ts, t) * 10000 + month(ts, t) * 100 + day(ts, t)", {"ts": 0, "t": "America/Lima"}, 19691231),
        ("year(ts, 'Asia/Tokyo')", {"ts": at("9999-12-31T23:00Z")}, None),
        ("in_network(t, '10.0.0.0/8')", {"t": "::ffff:10.2.3.4"}, True),
        ("in_network(t, '10.0.0.0/8')", {"t": "11.0.0.0"}, False),
        ("in_network(t, '::/0')", {"t": "10.0.0.1"}, False),
        ("in_network(t, u)", {"t": "2001:DB8::1", "u": "2001:db8::/32"}, True),
        ("in_network(t, '10.0.0.0/8')", {"t": "10.0.0"}, None),
        ("ip_prefix(t, 20)", {"t": "10.1.255.3"}, "10.1.240.0/20"),
        ("ip_prefix(t, 24)", {"t": "2001:db8:1:2:3::4"}, "2001:db8:1:2::/64"),
        ("ip_prefix(t, 24, 112)", {"t": "::1:2"}, "::1:0/112"),
        ("is_private(t) AND NOT is_private(u)", {"t": "172.31.255.255", "u": "172.32.0.0"}, True),
        ("is_private(t) AND NOT is_private(u)", {"t": "fd00::1", "u": "2001:db8::1"}, True),
        ("distance_km(0, 179.5, 0, -179.5)", {}, pytest.approx(6371.0088 * math.pi / 180)),
        ("distance_km(45, 0, 45, 90)", {}, pytest.approx(6371.0088 * math.pi / 3)),
        ("distance_km(x, 10, -x, -170)", {"x": 12.3}, pytest.approx(6371.0088 * math.pi)),
        ("distance_km(91, 0, 0, 0)", {}, None),
        ("to_string(COALESCE(x, n))", {"n": 2}, "2.000000"),
        ("to_string(COALESCE(d, 0.10))", {}, "0.10"),
        ("COALESCE(NULL, ts, '1970-01-02')", {}, 86_400 * 10**6),
        ("to_string(GREATEST(r, 1))", {"r": (2, 3)}, "1/1"),
        ("NULLIF(r, 2)", {"r": (4, 2)}, None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_result(expression, record, expected):
    assert results(expression, [record]) == [expected]


@pytest.mark.parametrize(
    ("unit", "zone", "time", "start"),
    [
        ("hour", "Asia/Kolkata", "2025-01-01T10:10+05:30", "2025-01-01T10:00+05:30"),
        ("hour", "Europe/Paris", "2025-10-26T02:30+02:00", "2025-10-26T02:00+02:00"),
        ("hour", "Europe/Paris", "2025-10-26T02:30+01:00", "2025-10-26T02:00+01:00"),
        ("DAY", "Europe/Paris", "2025-10-26T02:30+01:00", "2025-10-26T00:00+02:00"),
        ("day", "America/Sao_Paulo", "2018-11-04T12:00-02:00", "2018-11-04T01:00-02:00"),  # It had no midnight.
        ("week", "Europe/Paris", "2025-03-30T23:00+02:00", "2025-03-24T00:00+01:00"),
        ("month", "UTC", "2024-02-29T23:59:59.9Z", "2024-02-01T00:00Z"),
        ("quarter", "UTC", "2025-12-31T00:00Z", "2025-10-01T00:00Z"),
        ("year", "+01:00", "1969-12-31T23:30Z", "1970-01-01T00:00+01:00"),
    ],
)
def test_date_trunc(unit, zone, time, start):
    assert results(f"date_trunc('{unit}', ts, '{zone}')", [{"ts": at(time)}]) == [micros(at(start))]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("regexp_like(t, «'(a')", "missing )"),
        ("regexp_like(t, «'(?=a)')", "no pattern that RE2 takes"),
        ("regexp_like(t, «?bad)", "no pattern that RE2 takes"),
        ("regexp_extract(t, '(a)', «2)", "no group 2"),
        (r"regexp_replace(t, 'a', «'\1')", "no group 1"),
        (r"regexp_replace(t, u, «'\n')", "for a backslash"),
        ("hour(ts, «'Europe/Pariss')", "did you mean Europe/Paris?"),
        ("date_trunc(«'days', ts)", "not one of second, minute"),
        ("date_trunc('day', ts, «'+25:00')", "no time zone '+25:00'"),
        ("in_network(t, «'10.0.0.0/33')", "is not a network"),
        ("in_network(«'10.0.0.0/8', t)", "is not an IP address"),
        ("ip_prefix(t, «48)", "0 to 32 bits"),
        ("split_part(t, «'', 1)", "separator is empty"),
        ("split_part(t, ',', «0)", "count from 1"),
        ("hash(t, «0)", "at least one bucket"),
        ("«hash(x)", "not a DOUBLE"),
        ("«hour(t)", "time is a TIMESTAMP, not a STRING"),
        ("«substring(t)", "write substring(text, start[, length])"),
        ("«COALESCE(t, n)", "another argument of COALESCE is a STRING"),
        ("«LEAST()", "two or more"),
    ],
)
def test_a_bad_argument_is_an_error_with_its_place(expression, message, capfd):
    line = f"SELECT {expression} STREAM out FROM s"
    with pytest.raises(PlanError) as caught:
        check(f"LET bad = '['\n{SOURCE}{line.replace('«', '')}", built_in())
    [mistake] = caught.value.mistakes
    assert message in mistake.message
    assert (mistake.place.line, mistake.place.column) == (4, line.index("«") + 1)
    assert capfd.readouterr().err == ""


def test_the_manuals_table_has_every_function_and_no_other():
    rows = [
        line.split("|")[2]
        for line in (ROOT / "docs/reference/functions.md").read_text().splitlines()
        if line[:1] == "|"
    ]
    assert set(re.findall(r"`(\w+)\(", "".join(rows))) == {f.name for f in built_in().functions.values()}
