"""A Schema Registry's framing, in a prefix or a header, as Confluent's own serializers write it."""

import gzip
import json
from io import BytesIO

import fastavro
import pytest
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import SerializationContext

from tests.support.messages import avro, decode, decoder, messages, record
from tests.support.registry import BY_TOPIC, IN_HEADER, Registry
from tests.support.waiting import wait_for
from tocsin.kafka.client.message_columns import Messages
from tocsin.kafka.inputs.feeding import tombstone_keys
from tocsin.kafka.inputs.schema_ids import schema_ids
from tocsin.kafka.records.dead_letters import Letter
from tocsin.kafka.records.messages import encode_dead_letter
from tocsin.schemas import avro as stored

READING = record("Reading", v="double")
ID_7 = b"\0\0\0\0\7"


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry


def avro_writer(registry, schema, conf):
    return AvroSerializer(registry.client, json.dumps(schema), conf=conf)


def json_writer(registry, kind, conf):
    return JSONSerializer(json.dumps({"title": "T", "type": kind}), registry.client, conf=conf)


def written(write, value, part="value", topic="t"):
    headers = [("trace", b"x")]
    return write(value, SerializationContext(topic, part, headers)), headers


@pytest.mark.parametrize("clauses", ["", "EXPLODE 'items' OR MESSAGE"])
def test_json_is_read_with_either_frame_or_none_and_no_registry(clauses):
    frames = [b"", ID_7, b"\0\0\0{\n", b"\1" + b" " * 16, b""]
    values = [frame + b' {"v": %d}\n' % n for n, frame in enumerate(frames)]
    values.append(ID_7 + b'{"schema": {"type": "struct", "fields": []}, "payload": {"v": 5}}')
    read, rows = decoder("v BIGINT", clauses), [(n,) for n in range(6)]
    assert decode(read, values[:5]) == (rows[:5], {})
    bad = [ID_7, b"\0", b"\1{}", ID_7 + b'{"v": }', ID_7 * 2 + b"{}"]
    found, refused = decode(read, values + bad)
    assert (found, sorted(refused)) == (rows, [6, 7, 8, 9, 10])


@pytest.mark.parametrize("conf", [BY_TOPIC, IN_HEADER])
@pytest.mark.parametrize(
    ("fields", "clauses", "kind", "key", "expected"),
    [
        ("k STRING KEY", "", "string", "a", "a"),
        ("k STRING KEY", "", "object", {"k": "a"}, '{"k":"a"}'),
        ("k STRING KEY PATH 'k'", "", "object", {"k": "a"}, "a"),
        ("k BIGINT KEY", "", "object", {"k": 5}, 5),
        ("k BIGINT KEY", "KEY FORMAT JSON", "integer", 5, 5),
    ],
)
def test_framed_json_keys(registry, conf, fields, clauses, kind, key, expected):
    data, headers = written(json_writer(registry, kind, conf), key, "key")
    [(found,)], refused = decode(decoder(fields, clauses), [{}], [data], [headers])
    assert (found.replace(" ", "") if isinstance(found, str) else found, refused) == (expected, {})


def test_a_framed_number_is_not_guessed_at(registry):
    [key] = registry.serialize({"type": "long"}, [25], part="key")  # Avro writes it as the digit 2.
    rows, refused = decode(decoder("k BIGINT KEY"), [{}], [key])
    assert not rows and "KEY FORMAT JSON or AVRO" in refused[0]


@pytest.mark.parametrize(
    ("schema", "key"),
    [("string", "pump"), ("string", "p" * 36), (["null", "string"], "p" * 36), (record(k="string"), {"k": "p" * 20})],
)
def test_an_avro_key_with_its_id_in_a_header_is_not_taken_for_text(registry, schema, key):
    data, headers = written(avro_writer(registry, schema, IN_HEADER), key, "key")
    rows, refused = decode(decoder("k STRING KEY"), [{}] * 3, [data, b'"a"', b""], [headers, None, None])
    assert rows == [('"a"',), ("",)] and "KEY FORMAT AVRO" in refused[0]


def test_a_long_is_not_taken_for_a_framed_object():
    rows, refused = decode(decoder("k STRING KEY"), [{}], [int.from_bytes(b"{ab").to_bytes(8)])
    assert not rows and "KEY FORMAT BINARY" in refused[0]


def test_avro_ids_in_headers_and_prefixes_mix(registry):
    schema = record("Zeros", a="int", b="int", c="int", d="int", v="int")
    value = {"a": 0, "b": 0, "c": 0, "d": 0, "v": -1}  # Its bytes alone are the frame of schema 1.
    (bare, guid), (prefixed, other) = (written(avro_writer(registry, schema, c), value) for c in (IN_HEADER, BY_TOPIC))
    key, key_guid = written(avro_writer(registry, {"type": "string"}, IN_HEADER), "a", "key")
    by_id = [("__value_schema_id", b"\0\0\0\0\x63"), ("__value_schema_id", prefixed[:5])]
    headers = [guid + key_guid, other, by_id, [("__value_schema_id", None)], None]
    read = decoder("k STRING KEY, v BIGINT", "FORMAT AVRO", {"url": registry.url})
    values = [bare, prefixed, bare, prefixed, prefixed]
    assert decode(read, values, [key, *[b"a"] * 4], headers) == (
        [("a", -1)] * 5,
        {},
    )
    assert tombstone_keys(read, Messages.of(messages([None], [key], [key_guid]))) == {0: "a"}

    place = {"stream": "s", "topic": "t", "partition": 0, "offset": 0, "timestamp": 0}
    data = encode_dead_letter(10_000, "why", key, bare, schema_ids=schema_ids(headers[0]), **place)
    again = Letter((0, 0), stored.decode("dead-letter", data)).as_message(read.source)
    assert decode(read, [again.value()], [again.key()], [again.headers()]) == ([("a", -1)], {})


def test_an_id_means_the_schema_in_the_context_of_its_subject(registry):
    registry.serialize(record("Other", w="double"), [{"w": 0}], topic="other")
    registry.serialize({"type": "long"}, [0], topic="another")
    with Registry() as west:
        reference = west.refer_to(READING | {"namespace": "plant"})
        [value] = west.serialize(record("Outer", inner="plant.Reading"), [{"inner": {"v": 1.5}}], [reference])
        [key] = west.serialize({"type": "string"}, ["a"], part="key")
    registry.serialize({"type": "int"}, [0], topic="third")
    registry.contexts[".west"] = west
    read = decoder("k STRING KEY, v DOUBLE PATH 'inner.v'", "FORMAT AVRO", {"url": registry.url})
    assert decode(read, [value], [key]) == ([("a", 1.5)], {})


def test_each_format_says_what_another_one_is(registry, tmp_path):
    [framed] = registry.serialize(READING, [{"v": 1}])
    framed_json, _ = written(json_writer(registry, "object", BY_TOPIC), {"v": 1}, topic="j")
    registry.schemas.append({"schema": "message M {}", "schemaType": "PROTOBUF"})
    bare_protobuf = b"\x08\x96\x01"
    protobuf = b"\0\0\0\0\3\0" + bare_protobuf
    fastavro.writer(container := BytesIO(), READING, [{"v": 1}])
    (tmp_path / "r.avsc").write_text(json.dumps(READING))
    known, bare = {"url": registry.url}, f"FORMAT AVRO SCHEMA '{tmp_path}/r.avsc'"
    cases = [
        ("", known, framed, "says that it is AVRO, so write FORMAT AVRO"),
        ("", known, protobuf, "says that it is PROTOBUF, so write FORMAT PROTOBUF"),
        ("", None, protobuf, "FORMAT AVRO or FORMAT PROTOBUF: only its Schema Registry can tell"),
        ("", {"url": "wrong"}, framed, "only its Schema Registry can tell"),
        ("", None, bare_protobuf, "bare Avro or Protobuf, which can't be told apart"),
        ("", None, avro(READING, {"v": 0.1}) + b"\2", "bare Avro or Protobuf, which can't be told apart"),
        ("", None, container.getvalue(), "an Avro container file"),
        ("", None, gzip.compress(b"{}"), "gzipped"),
        ("FORMAT AVRO", known, b'{"v": 1}', "it is plain JSON, so write FORMAT JSON"),
        ("FORMAT AVRO", known, framed_json, "so write FORMAT JSON"),
        ("FORMAT AVRO", known, protobuf, "so write FORMAT PROTOBUF"),
        ("FORMAT AVRO", known, container.getvalue(), "an Avro container file"),
        (bare, None, b'{"v": 1.5}', "it is plain JSON, so write FORMAT JSON"),
        (bare, None, framed_json, "JSON behind a Schema Registry's id, so write FORMAT JSON"),
        (bare, None, framed, "leave SCHEMA out"),
        ("FORMAT PROTOBUF", known, b'{"v": 1}', "it is plain JSON, so write FORMAT JSON"),
        ("FORMAT PROTOBUF", known, framed, "so write FORMAT AVRO"),
        ("FORMAT PROTOBUF", known, bare_protobuf, "with SCHEMA 'file'"),
    ]
    for clauses, settings, payload, hint in cases:
        read = decoder("v DOUBLE", clauses, settings)
        wait_for(lambda: hint in decode(read, [payload])[1][0], hint, 10)  # noqa: B023
    for payload in (b"hello", b'{"v": ', framed_json[:-1]):
        assert "FORMAT" not in decode(decoder("v DOUBLE"), [payload])[1][0]


def test_json_never_waits_for_the_registry(registry):
    registry.status = 503
    read = decoder("v DOUBLE", "", {"url": registry.url})
    rows, refused = decode(read, [ID_7 + b'{"v": 1}', *(b"\0\0\0\0%c\2" % n for n in range(1, 50))])
    assert (rows, len(refused)) == ([(1.0,)], 49)
    assert registry.refusals <= 1
