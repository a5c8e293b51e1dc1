import pytest

from tocsin.plugin import Field, Type
from tocsin_plugins.formats.json import Json

FIELDS = [Field("ts", Type.TIMESTAMP), Field("x", Type.DOUBLE), Field("n", Type.INTEGER), Field("s", Type.STRING)]
GOOD = b'{"ts": 1700000000123, "x": 1, "n": 2, "s": "a", "other": {"deep": [1]}}'
ROW = (1_700_000_000_123_000, 1.0, 2, "a")
decode = Json().decoder(FIELDS)


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b"", "empty"),
        (GOOD[:-5], "truncated"),
        (b"[1]", "array"),
        (b'{"other":' + b"[" * 10_000, "nested too deeply"),
        (b'{"s": "\xff"}', "UTF-8"),
        (b'{"s": "\\ud800"}', "lone surrogate"),
        (b'{"x": NaN, "s": "\\udc00"}', "lone surrogate"),
        (b'{"x": NaN, "s": "\xff"}', "UTF-8"),
        (b'{"x": NaN, "n": nan}', "not readable JSON"),
        (b'{"x": NaN, "other":' + b"[" * 10_000, "nested too deeply"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_p1_a_bad_payload_is_refused_and_its_neighbours_pass(payload, reason):
    decoded = decode([GOOD, payload, GOOD])
    assert list(decoded.refused) == [1]
    assert reason in decoded.refused[1]
    assert list(zip(*decoded.columns, strict=True))[::2] == [ROW, ROW]


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("x", '"warm"', "'warm' is not a number"),
        ("x", '"nan"', "NaN is not finite"),
        ("x", "NaN", "NaN is not finite"),
        ("x", "-Infinity", "-Infinity is not finite"),
        ("x", "1e999", "out of range"),
        ("x", "true", "true or false is not a DOUBLE"),
        ("n", "1.5", "not a whole number"),
        ("n", '""', "'' is not a number"),
        ("n", "9223372036854775808", "64 bits"),
        ("s", "NaN", "not finite"),
        ("s", '{"a": 1}', "an object is not a STRING"),
        ("ts", "1e300", "outside the years"),
        ("ts", "Infinity", "not finite"),
        ("ts", '"yesterday"', "not a time"),
    ],
)
def test_an_unreadable_value_is_null_and_the_rest_of_its_record_is_read(name, value, reason):
    members = {"ts": "1700000000123", "x": "1", "n": "2", "s": '"a"', name: value}
    payload = "{" + ", ".join(f'"{member}": {text}' for member, text in members.items()) + "}"
    decoded = decode([GOOD] * 50 + [payload.encode(), GOOD])
    damaged = tuple(None if field.name == name else good for field, good in zip(FIELDS, ROW, strict=True))
    assert (list(zip(*decoded.columns, strict=True)), decoded.refused) == ([ROW] * 50 + [damaged, ROW], {})
    assert {field: list(faults) for field, faults in decoded.unreadable.items()} == {name: [50]}
    assert reason in decoded.unreadable[name][50].reason


def test_a_bare_nan_changes_nothing_in_the_other_members():
    decoded = decode([b'{"other": [NaN], "s": "NaN, Infinity", "x": 0.1, "n": 9007199254740993}'])
    assert (decoded.columns, decoded.unreadable) == ([[None], [0.1], [2**53 + 1], ["NaN, Infinity"]], {})


@pytest.mark.parametrize(
    "time",
    ["1700000000123", "1700000000.123", "1700000000123000", "1700000000123000999", '"2023-11-14T22:13:20.123Z"'],
)
def test_a_time_is_the_same_in_any_unit(time):
    assert decode([b'{"ts": %b}' % time.encode()]).columns == [[ROW[0]], [None], [None], [None]]


def test_a_record_is_written_with_its_fields_in_order():
    assert Json().encoder(FIELDS)((ROW[0], 1.5, None, "é")).decode() == (
        '{"ts":"2023-11-14T22:13:20.123Z","x":1.5,"n":null,"s":"é"}'
    )
