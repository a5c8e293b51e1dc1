"""Avro, against what confluent-kafka's serializer and fastavro write."""

import io
import json
from datetime import UTC, datetime
from decimal import Decimal as D

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.messages import decode, decoder, messages
from tests.support.registry import Registry
from tocsin.columns import Blobs
from tocsin.common.errors import UsageError
from tocsin.plugin import DocumentReader, Field, Path, Type
from tocsin_plugins.formats._avro_columns import ColumnReader
from tocsin_plugins.formats._avro_schema import Schema


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": type} for n, type in fields.items()]}


def bare(schema, value):
    data = io.BytesIO()
    fastavro.schemaless_writer(data, schema, value)
    return data.getvalue()


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry


def test_keys_are_avro_or_text(registry):
    [value] = registry.serialize(record("V", v="double"), [{"v": 1}])
    keys = [
        *registry.serialize({"type": "string"}, ["plain"], part="key"),
        *registry.serialize(record("K", id="string"), [{"id": "member"}], part="key"),
        b"text",
    ]
    read = decoder("id STRING KEY, v DOUBLE", "FORMAT AVRO", {"url": registry.url})
    assert decode(read, [value] * 3, keys) == ([("plain", 1.0), ("member", 1.0), ("text", 1.0)], {})
    beside_json = decoder("id STRING KEY, v DOUBLE", "KEY FORMAT AVRO", {"url": registry.url})
    assert decode(beside_json, [{"v": 2}], keys[1:2]) == ([("member", 2.0)], {})


def test_arrays_and_maps(registry):
    schema = record("V", tags={"type": "map", "values": "string"}, vs={"type": "array", "items": record("I", v="int")})
    values = registry.serialize(schema, [{"tags": {"host": "a"}, "vs": [{"v": 1}, {"v": 2}]}])
    read = decoder("host STRING PATH 'tags.host', v DOUBLE", "FORMAT AVRO EXPLODE 'vs'", {"url": registry.url})
    assert decode(read, values) == ([("a", 1.0), ("a", 2.0)], {})


def test_bad_payloads_are_refused_and_their_neighbours_pass(registry):
    good, nan = registry.serialize(record("V", s="string", v="double"), [{"s": "a", "v": v} for v in (1, float("nan"))])
    registry.schemas.append({"schema": "message M {}", "schemaType": "PROTOBUF"})
    bad = {
        b"": "empty",
        b"\x01" + good[1:]: "the magic byte is 1",
        b"\0\0": "doesn't start with a schema's id",
        b"\0\0\0\0\x63": "has no schema 99",
        b"\0\0\0\0\x02": "so write FORMAT PROTOBUF",
        good[:-1]: "ends too soon",
        good + b"!": "1 bytes are left over",
        good[:5] + b"\xff" * 100: "doesn't fit",
    }
    read = decoder("v DOUBLE", "FORMAT AVRO", {"url": registry.url})
    assert decode(read, [good, nan]) == ([(1.0,), (None,)], {})
    rows, refused = decode(read, [payload for wrong in bad for payload in (good, wrong)])
    assert rows == [(1.0,)] * len(bad)
    assert [(n, word) for (n, why), word in zip(sorted(refused.items()), bad.values(), strict=True) if word in why] == [
        (2 * n + 1, word) for n, word in enumerate(bad.values())
    ]


@pytest.mark.parametrize(
    ("status", "path", "words"), [(401, "", "check the credentials"), (200, "/x", "check its url")]
)
def test_a_wrong_setting_makes_no_dead_letters_and_shows_no_secret(registry, caplog, status, path, words):
    values = registry.serialize(record("V", v="double"), [{"v": 1}])
    registry.status = status
    read = decoder("v DOUBLE", "FORMAT AVRO", {"url": registry.url.replace("//", "//me:hush@") + path})
    assert not read.ready(messages(values))
    assert registry.authorization == "Basic bWU6aHVzaA=="
    assert "t has to wait" in caplog.text
    assert words in caplog.text or "yet to answer" in caplog.text
    assert "hush" not in caplog.text


def test_a_schema_file(tmp_path):
    schema = record("V", ts={"type": "long", "logicalType": "timestamp-millis"}, v=["null", "float"])
    (tmp_path / "v.avsc").write_text(json.dumps(schema))
    read = decoder("ts TIMESTAMP, v DOUBLE", f"FORMAT AVRO SCHEMA '{tmp_path}/v.avsc'")
    rows, refused = decode(read, [bare(schema, {"ts": 0, "v": 1.5}), b"\0\0\0\0\1" + bare(schema, {"ts": 5})])
    assert rows == [(0, 1.5)]
    assert "leave SCHEMA out" in refused[1]


@pytest.mark.parametrize(
    ("clauses", "settings", "message"),
    [
        ("FORMAT AVRO", {}, r"set url under \[registry\]"),
        ("FORMAT AVRO", {"url": "http://127.0.0.1", "user": "me"}, "unknown field `user`"),
        ("FORMAT AVRO SCHEMA 'nowhere.avsc'", {}, "can't read nowhere.avsc"),
        (f"FORMAT AVRO SCHEMA '{__file__}'", {}, "is not an Avro schema"),
    ],
)
def test_mistakes_are_told_at_start(clauses, settings, message):
    with pytest.raises(UsageError, match=message):
        decoder("v DOUBLE", clauses, settings)


def test_writing_with_a_schema_file():
    money = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    schema = record("V", amount=money, at={"type": "long", "logicalType": "timestamp-millis"}, n="int")
    fields = [Field("n", Type.BIGINT), Field("at", Type.TIMESTAMP), Field("amount", Type.DECIMAL)]
    write = Schema(json.dumps(schema)).writer(fields, b"", checked=True)
    assert fastavro.schemaless_reader(io.BytesIO(write((1, 2_000_000, D("100.000")))), schema) == {
        "amount": D("100.00"),
        "at": datetime(1970, 1, 1, 0, 0, 2, tzinfo=UTC),
        "n": 1,
    }
    for unfit in ((2**31, 0, D(1)), (None, 0, D(1)), (1, 0, D("0.125"))):
        with pytest.raises(ValueError, match="doesn't fit"):
            write(unfit)
    with pytest.raises(ValueError, match="a field n with no default"):
        Schema(json.dumps(schema)).writer(fields[1:], b"", checked=True)


_LONGS = st.integers(-(2**63), 2**63 - 1)
# Other numbers may be spelt dates or a spreadsheet's days, which the column reader leaves to the general one.
_EPOCHS = st.one_of([st.integers(10**digits, 2 * 10**digits) for digits in (9, 12, 15, 18)])
_MEMBERS = {
    "long": ("long", _LONGS, Type.BIGINT),
    "int": ("int", st.integers(-(2**31), 2**31 - 1), Type.DOUBLE),
    "epoch": ("long", _EPOCHS, Type.TIMESTAMP),
    "double": (["null", "double"], st.none() | st.floats(allow_nan=False, allow_infinity=False), Type.DOUBLE),
    "float": ("float", st.floats(width=32, allow_nan=False, allow_infinity=False), Type.DOUBLE),
    "text": (["string", "null"], st.none() | st.text(max_size=3) | st.just("é" * 5000), Type.STRING),
    "either": (["long", "string", "boolean"], _LONGS | st.text(max_size=2) | st.booleans(), Type.STRING),
    "flag": ("boolean", st.booleans(), Type.BOOLEAN),
    "level": ({"type": "enum", "name": "Level", "symbols": ["A", "B"]}, st.sampled_from("AB"), Type.STRING),
    "fixed": ({"type": "fixed", "name": "Two", "size": 2}, st.just(b"ok"), Type.STRING),
    "micros": ({"type": "long", "logicalType": "timestamp-micros"}, st.integers(-(10**16), 10**16), Type.TIMESTAMP),
    "day": ({"type": "int", "logicalType": "date"}, st.integers(0, 30_000), Type.TIMESTAMP),
    "money": (
        {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 2},
        st.decimals(-(10**20), 10**20, places=2),
        Type.DECIMAL,
    ),
    "list": ({"type": "array", "items": ["null", "long"]}, st.lists(st.none() | _LONGS, max_size=3), None),
    "map": ({"type": "map", "values": "bytes"}, st.dictionaries(st.text(max_size=2), st.binary(), max_size=2), None),
}


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.data())
def test_the_column_reader_agrees_with_fastavro(data):
    names = data.draw(st.permutations(list(_MEMBERS)))
    inner = record("Inner", **{name: _MEMBERS[name][0] for name in names})
    outer = record("Outer", skipped=["null", inner], read=["null", "Inner"], last="long")
    values = st.fixed_dictionaries({name: _MEMBERS[name][1] for name in names})
    payload = bare(outer, data.draw(st.fixed_dictionaries({"skipped": values, "read": values, "last": _LONGS})))
    chosen = data.draw(st.sets(st.sampled_from([name for name in _MEMBERS if _MEMBERS[name][2]]), min_size=4))
    fields = [Field(name, _MEMBERS[name][2], path=Path.of("read", name)) for name in sorted(chosen)]
    fields += [Field("last", Type.BIGINT), Field("absent", Type.BIGINT)]

    expected = DocumentReader(fields).read([Schema(json.dumps(outer)).read(payload, 0)])
    assert not expected.refused
    cut = payload[: data.draw(st.integers(0, len(payload) - 1))]
    columns, misfits = ColumnReader(Schema(json.dumps(outer)), fields, 0).read(
        Blobs.of([cut, payload, payload + b"\0"])
    )
    assert misfits == [0, 2]
    assert repr([[column[1]] for column in columns]) == repr(expected.columns)
