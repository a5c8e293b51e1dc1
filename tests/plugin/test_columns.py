"""What kernels make of values and payloads, against the rules for one value and against Python's own JSON parser."""

import json
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.messages import decode, decoder
from tocsin.plugin import Decoded, Field, Type

FIELDS = [Field("x", type) for type in Type] + [Field("x", Type.TIMESTAMP, unit=10**n) for n in (0, 3, 6, 9)]
_WHOLES = st.integers(0, 64).flatmap(lambda bits: st.integers(-(2**bits), 2**bits))
_DECIMALS = st.builds(lambda whole, places: Decimal(whole).scaleb(-places), _WHOLES, st.integers(-2, 14))
_ZONES = st.none() | st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
_TIMES = st.builds(datetime.isoformat, st.datetimes(timezones=_ZONES), st.sampled_from("T "))
_TEXTS = _TIMES | _WHOLES.map(str) | _DECIMALS.map(str)
_TYPOS = st.builds(
    lambda t, n, c: t[:n] + c + t[n + 1 :], _TEXTS, st.integers(0, 32), st.sampled_from([*"039Z.-_ é", ""])
)
_KINDS = [_WHOLES, _DECIMALS, _TEXTS, _TYPOS, st.floats(), st.booleans(), st.decimals()]


@settings(derandomize=True, deadline=None, max_examples=120)
@given(st.sampled_from([*_KINDS, st.one_of(_KINDS)]).flatmap(lambda kind: st.lists(kind | st.none(), max_size=6)))
@example([f"{year}-02-29T23:59:59.9999999Z" for year in ("0000", 1900, 2000, 2023, 2024)])
@example(
    [f"2025-{month:02}-31T00:00:00" for month in range(14)] + ["0001-01-01T00:00:00+00:01", "2025-01-01T00:00:00."]
)
@example([2**63, 2**63 - 1, -(2**63), 1 - 2**63, -5e-324, "9223372036854775808", "\ud800", "", "-", ".", "1e400"])
@example(["1_0", "2"])
def test_a_column_has_what_each_value_gives_alone(values):
    for field in FIELDS:
        together, alone = Decoded([]), Decoded([])
        assert repr(list(together.column(field, values))) == repr(alone.converted(field, values))
        assert repr(together.unreadable) == repr(alone.unreadable)


def test_times_in_the_usual_spellings():
    noon = int(datetime(2025, 3, 1, 12, tzinfo=UTC).timestamp())
    spellings = ["2025-03-01T12:00:00.25Z", "2025-03-01 06:30:00.250-05:30", noon * 1000 + 250, Decimal(f"{noon}.25")]
    assert Decoded([]).column(Field("x", Type.TIMESTAMP), spellings) == [noon * 10**6 + 250_000] * 4


_PIECES = ['{"x":1}', '{"x":2,"y":[{}', "{}]}", '{"y":"}', '{"}', '{"x":3,"y":{}', '{"x":', "4}", "\n", " ", ",", ""]
_READ = decoder("x BIGINT")


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.lists(st.sampled_from(_PIECES), min_size=1, max_size=2).map("".join), min_size=1, max_size=4))
@example(['{"x":1}{"x":1}', '{"x":2,"y":[{}', "{}]}"])
@example(['{"x":1}\n{"x":1}', '{"y":"}', '{"}'])
@example(['{"x":1}\n{"x":1}', ""])
@example(['{"x":\n4}', ' {"x":1}\r\n'])
def test_no_document_spans_two_payloads_and_no_payload_gives_two(payloads):
    expected, bad = [], set()
    for n, payload in enumerate(payloads):
        try:
            expected.append((json.loads(payload).get("x"),))
        except ValueError:
            bad.add(n)
    records, refused = decode(_READ, [payload.encode() for payload in payloads])
    assert (records, set(refused)) == (expected, bad)
