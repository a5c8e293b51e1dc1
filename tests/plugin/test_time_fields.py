"""FORMAT, and the numbers that need one. `strftime` and `datetime` are the reference."""

from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from random import Random

import pytest

from tests.support.messages import decode, decoder
from tocsin.language.errors import PlanError
from tocsin.plugin import Decoded, Field, Type, converter, from_datetime
from tocsin.starter.guesses import guess_fields

PATTERNS = [
    *("%Y%m%d%H%M", "%Y%m%d", "%d%m%Y", "%y%m%d%H%M%S", "%Y%m%d%H%M%S%f", "%Y-%j %H:%M", "%m/%d/%y %I:%M:%S %p"),
    *("%A, %d %B %Y %H:%M:%S.%f %z", "%d-%b-%Y %H.%M.%S,%f", "%Y年%m月%d日 %H時", "%Y-%m", "%Y%m%d%%%H%z"),
]


def at(text):
    return from_datetime(datetime.fromisoformat(text))


def read(clauses, value):
    rows, refused = decode(decoder(f"ts TIMESTAMP {clauses}", "TIME ts"), [{"ts": value}])
    return rows[0][0] if rows else refused[0]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_format_reads_what_strptime_does_and_the_kernel_agrees_on_typos(pattern):
    random, field = Random(1), Field("x", Type.TIMESTAMP, format=pattern)
    zones = [timezone(timedelta(minutes=random.randrange(-720, 720))) for _ in range(60)]
    texts = [datetime.fromtimestamp(random.uniform(1e5, 3e9), zone).strftime(pattern) for zone in zones]
    expected = [from_datetime(datetime.strptime(text, pattern)) for text in texts]
    assert list(Decoded([]).column(field, texts)) == list(map(converter(field), texts)) == expected
    if texts[0].isdigit():
        assert list(Decoded([]).column(field, list(map(int, texts)))) == expected
    typos = [t[: (n := random.randrange(len(t)))] + random.choice([*"039Z.- é", ""]) + t[n + 1 :] for t in texts]
    typos += [0, -1, "", 2**63 - 1, 10**30, Decimal("1e9"), 1.5]
    for other in (field, Field("x", Type.TIMESTAMP, format=pattern, zone="Asia/Tokyo")):
        assert list(Decoded([]).column(other, typos)) == Decoded([]).converted(other, typos)


@pytest.mark.parametrize(
    ("clauses", "value", "expected"),
    [
        ("FORMAT 'spreadsheet'", 45717, "2025-03-01"),
        ("FORMAT 'spreadsheet'", 45717.5, "2025-03-01 12:00"),
        ("FORMAT 'spreadsheet'", "45717,41667", "2025-03-01 10:00"),
        ("FORMAT 'spreadsheet' ZONE 'Europe/Berlin'", 45717.416666666664, "2025-03-01 09:00"),
        ("FORMAT '%Y%m%d%H%M'", 202503021000.0, "2025-03-02 10:00"),
        ("FORMAT '%Y%m%d%H%M' ZONE 'Asia/Tokyo'", "2025-03-02T10:00:00Z", "2025-03-02 10:00"),
        ("FORMAT '%F %T'", "2025-3-2 9:05:00.25", "2025-03-02 09:05:00.25"),
        ("FORMAT '%F %T.%f'", "2025-03-02 09:05:00", "2025-03-02 09:05"),
        # The message is from 15 June 2025.
        ("FORMAT '%b %e %T'", "Jun  5 10:00:00", "2025-06-05 10:00"),
        ("FORMAT '%b %e %T'", "Dec 31 23:59:59", "2024-12-31 23:59:59"),
        ("FORMAT '%b %e %T'", "Feb 29 10:00:00", "2024-02-29 10:00"),
        ("FORMAT '%b %e %T' ZONE 'Europe/Berlin'", "Mar  1 00:30:00", "2025-02-28 23:30"),
        ("FORMAT '%F %H:%M %Z' ZONE 'Europe/Berlin'", "2024-10-27 02:30 CET", "2024-10-27 01:30"),
        ("ZONE 'Europe/Berlin'", "Sun Oct 27 02:30:00 CEST 2024", "2024-10-27 00:30"),
        ("ZONE 'Europe/Berlin'", "2025-03-30 02:30:00", "2025-03-30 01:30"),
        ("ZONE 'Europe/Berlin'", "Sat, 01 Mar 2025 11:00:00 GMT", "2025-03-01 11:00"),
        ("ZONE 'Europe/Berlin'", "2025-03-01T11:00:00-01:00", "2025-03-01 12:00"),
        ("ZONE 'Europe/Berlin'", 1740830400, "2025-03-01 12:00"),
        ("ZONE 'Europe/Berlin' UNIT 'd'", 20148, "2025-02-28 23:00"),
        ("ZONE '+05:30'", "1.3.2025 11:00", "2025-03-01 05:30"),
        ("UNIT 'ms'", 45717, "1970-01-01 00:00:45.717"),
    ],
)
def test_spellings(clauses, value, expected):
    assert read(clauses, value) == at(expected)


@pytest.mark.parametrize(
    ("clauses", "value", "reason"),
    [
        ("", "202603021000", "declare ts TIMESTAMP FORMAT '%Y%m%d%H%M',"),
        ("", 20260302, "FORMAT '%Y%m%d',"),
        ("", 20260302100000, "FORMAT '%Y%m%d%H%M%S',"),
        ("", 20260302100000123, "FORMAT '%Y%m%d%H%M%S%f',"),
        ("", 19850312, "FORMAT '%Y%m%d',"),
        ("", "99991231", "FORMAT '%Y%m%d',"),
        ("", 99991231235959, "FORMAT '%Y%m%d%H%M%S',"),
        ("", 45717, "FORMAT 'spreadsheet'"),
        ("", 45700.5, "FORMAT 'spreadsheet'"),
        ("", "2025-03-01 12:00 CET", "name the one with ZONE"),
        ("ZONE 'Europe/Berlin'", "2025-03-01 12:00 EST", "show CET and not EST"),
        ("FORMAT '%Y%m%d'", "20250229", "is not a time in the format '%Y%m%d'"),
        ("FORMAT '%Y%m%d'", 1740830400, "is not a time in the format"),
    ],
)
def test_refusals(clauses, value, reason):
    assert reason in read(clauses, value)


def test_epoch_numbers_and_round_counts_need_no_clause():
    field = Field("x", Type.TIMESTAMP)
    counts = [0, 1000, 45000, 45700, 60000, 1740830400000]
    assert list(Decoded([]).column(field, counts)) == [count * 1000 for count in counts]
    assert converter(field)(2026030210) == from_datetime(datetime.fromtimestamp(2026030210, UTC))


@pytest.mark.parametrize(
    ("declared", "told"),
    [
        ("TIMESTAMP ZONE 'Berlin'", "did you mean Europe/Berlin?"),
        ("TIMESTAMP ZONE 'Europe/Berln'", "did you mean Europe/Berlin?"),
        ("TIMESTAMP ZONE 'PST'", "write 'Europe/Paris'"),
        ("STRING ZONE 'UTC'", "ZONE needs a TIMESTAMP"),
        ("TIMESTAMP FORMAT 'yyyy-MM-dd'", "as for strftime"),
        ("TIMESTAMP FORMAT '%Y%m%d%H%m'", "%M the minute"),
        ("TIMESTAMP FORMAT '%F %I:%M'", "%I and %p go together"),
        ("TIMESTAMP FORMAT '%F %q'", "'%q' is not one of"),
        ("TIMESTAMP FORMAT '%T'", "has no date"),
        ("TIMESTAMP FORMAT '%F' UNIT 's'", "both FORMAT and UNIT"),
    ],
)
def test_mistakes(declared, told):
    with pytest.raises(PlanError) as caught:
        decoder(f"zone {declared}")
    assert told in str(caught.value)


@pytest.mark.parametrize(
    ("values", "format"),
    [
        (["202503021000", "202503021001"], "%Y%m%d%H%M"),
        ([20250302, None], "%Y%m%d"),
        ([45700, 45717.5], "spreadsheet"),
        (["Mar  1 10:00:00"], "%b %e %H:%M:%S"),
        (["2025-03-01 10:00"], None),
    ],
)
def test_init_tells_the_format_and_that_there_is_no_offset(values, format):
    [guess] = guess_fields([{"ts": value} for value in values], None, False)
    assert (guess.type, guess.format, guess.is_local) == (Type.TIMESTAMP, format, True)


def test_init_takes_no_duration_for_a_day_number():
    [guess] = guess_fields([{"response_time": value} for value in (45717, 120)], None, False)
    assert guess.type is Type.DOUBLE
