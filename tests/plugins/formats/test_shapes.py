"""One document gives the same values from every reader, whatever its shape."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from io import BufferedReader, BytesIO

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.driver import built_in, micros
from tests.support.messages import avro, record
from tocsin.columns import Blobs
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.opening import read_rows
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError
from tocsin.plugin import TIME_MAX, TIME_MIN, DocumentReader, Field, Path, Type, Use
from tocsin.starter.samples import Sample
from tocsin.starter.texts import plan_text
from tocsin_plugins.formats._avro_columns import ColumnReader
from tocsin_plugins.formats._avro_schema import Schema
from tocsin_plugins.formats.avro import Avro
from tocsin_plugins.formats.json import Json


def at(*parts):
    return micros(datetime(*parts, tzinfo=UTC))


def from_file(data, declared, name="in", clauses="", summary=None):
    [source] = check(f"DECLARE {declared} STREAM s TOPIC 't' {clauses}", built_in()).sources
    blocks = read_rows(BufferedReader(BytesIO(data)), name, source, summary)
    return [row for rows in blocks for row in zip(*rows.decoded.columns, strict=True)]


def lines(*documents):
    return "\n".join(map(json.dumps, documents)).encode()


def container(schema, *records):
    fastavro.writer(buffer := BytesIO(), schema, records)
    return buffer.getvalue()


def parquet(table):
    pq.write_table(table, buffer := BytesIO())
    return buffer.getvalue()


def from_json(document, path, type):
    fields, payload = [Field("v", type, path=Path.parse(path))], json.dumps(document).encode()
    fast = Json().decoder(fields)([b"{}", payload]).columns[0][1]
    assert [[fast]] == DocumentReader(fields).read([Json().document(payload)]).columns
    return fast


def from_avro(schema, document, path, type):
    fields, payload = [Field("v", type, path=Path.parse(path))], avro(schema, document)
    format = Avro().open(Use("t", schema=json.dumps(schema).encode()))
    [fast] = format.decoder(fields)([payload]).columns[0]
    assert [[fast]] == DocumentReader(fields).read([format.document(payload)]).columns
    assert [(fast,)] == from_file(container(schema, document), f"v {type.name} PATH '{path}'")
    return fast


def deep(levels):
    return '{"b": 1, "c": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}"


@pytest.mark.parametrize(
    ("document", "path", "expected"),
    [
        ({"a.b.c": 1}, "a.b.c", 1),
        ({"a": {"b.c": 1}}, "a.b.c", 1),
        ({"a": {"b": {"x": 2}}, "a.b": {"c": 1}}, "a.b.c", 1),
        ({"a.b": 2, "a": {"b": 1}}, "a.b", 1),
        ({"a.b": 1, "a": {"b": None}}, "a.b", 1),
        ({"a.b": 1, "a": 7}, "a.b", 1),
        ({"a.b": 1, "a": "plain"}, "a.b", 1),
        ({"a.b": [{"c.d": 1}]}, "a.b[0].c.d", 1),
        ({"a": {"b.c.d": {"e": {"f.g.h": 1}}}}, "a.b.c.d.e.f.g.h", 1),
        ({"a": {"b": 1}}, '"a.b"', None),
        ({"a": ' {"b": 1}\n'}, "a.b", 1),
        ({"a": '{"b.c": 1, "x": NaN}'}, "a.b.c", 1),
        ({"a": json.dumps({"b": json.dumps([5, 1])})}, "a.b[-1]", 1),
        ({"a": '{"b": 2', "a.b": 1}, "a.b", 1),
        ({"a": '{"b": "\\ud800"}'}, "a.b", None),
        ({"a": deep(128)}, "a.b", 1),
        ({"a": deep(129)}, "a.b", None),
        ({"a": deep(50_000)}, "a.b", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_paths_read_dotted_names_and_json_in_text(document, path, expected):
    assert from_json(document, path, Type.BIGINT) == expected


@pytest.mark.parametrize(
    ("value", "type", "expected"),
    [
        (20.5, Type.DOUBLE, 20.5),
        ({"$numberLong": "9007199254740993"}, Type.BIGINT, 2**53 + 1),
        ({"$numberDecimal": "0.10"}, Type.DECIMAL, Decimal("0.10")),
        ({"$numberDouble": "NaN"}, Type.DOUBLE, None),
        ({"$oid": "596e275826f08b2730779e1f"}, Type.STRING, "596e275826f08b2730779e1f"),
        ({"$date": 31_536_000_000}, Type.TIMESTAMP, at(1971, 1, 1)),
        ({"$date": {"$numberLong": "-31536000000"}}, Type.TIMESTAMP, at(1969, 1, 1)),
        ({"$date": "2025-03-01T12:00:00Z"}, Type.TIMESTAMP, at(2025, 3, 1, 12)),
        ({"$timestamp": {"t": 86400, "i": 3}}, Type.TIMESTAMP, at(1970, 1, 2)),
    ],
)
def test_mongodb_documents_are_read_alike_everywhere(value, type, expected):
    event, declared = {"after": json.dumps({"v": value})}, f"v {type.name} PATH 'after.v'"
    csv = 'id,after\n1,"{}"\n'.format(event["after"].replace('"', '""')).encode()
    assert from_json(event, "after.v", type) == expected
    assert from_avro(record("E", after=["null", "string"]), event, "after.v", type) == expected
    assert from_file(parquet(pa.Table.from_pylist([event])), declared) == [(expected,)]
    assert from_file(csv, declared, "in.csv") == [(expected,)]


def test_the_avro_kernel_itself_reads_json_in_text():
    schema = record("E", op="string", log="string")
    reader = ColumnReader(Schema(json.dumps(schema)), [Field("v", Type.BIGINT, path=Path.parse("log.n"))], 0)
    [column], misfits = reader.read(Blobs.of([avro(schema, {"op": "c", "log": '{"n": 4}'})]))
    assert (list(column), misfits) == ([4], [])


def test_parquet_has_a_name_in_either_form():
    table = pa.table({"log": [{"level": "error"}, None, None], "log.level": [None, "warn", None], "a.b": [1, 2, 3]})
    rows = from_file(parquet(table), "level STRING PATH 'log.level', b BIGINT PATH 'a.b'")
    assert rows == [("error", 1), ("warn", 2), (None, 3)]


@pytest.mark.parametrize(
    ("name", "value", "time", "text"),
    [
        ("Timestamp", 253402300799000, at(9999, 12, 31, 23, 59, 59), "9999-12-31T23:59:59Z"),
        ("Timestamp", 31_536_000_000, at(1971, 1, 1), "1971-01-01T00:00:00Z"),
        ("MicroTimestamp", 1529507596945104, at(2018, 6, 20, 15, 13, 16, 945104), "2018-06-20T15:13:16.945104Z"),
        ("MicroTimestamp", -1, -1, "1969-12-31T23:59:59.999999Z"),
        ("MicroTimestamp", 9223372036825200000, TIME_MAX, "infinity"),
        ("MicroTimestamp", -9223372036832400000, TIME_MIN, "-infinity"),
        ("NanoTimestamp", 86400 * 10**9, at(1970, 1, 2), "1970-01-02T00:00:00Z"),
        ("Date", 20089, at(2025, 1, 1), "2025-01-01"),
        ("Date", 2**31 - 1, None, None),
        ("ZonedTimestamp", "2018-06-20T13:37:03Z", at(2018, 6, 20, 13, 37, 3), "2018-06-20T13:37:03Z"),
        ("ZonedTimestamp", "infinity", TIME_MAX, "infinity"),
        ("IsoTimestamp", "2019-07-09T02:28:57.123Z", at(2019, 7, 9, 2, 28, 57, 123000), "2019-07-09T02:28:57.123Z"),
        ("IsoDate", "2019-07-09Z", at(2019, 7, 9), "2019-07-09"),
        ("Time", 45_000_000, None, "12:30:00"),
        ("MicroTime", -3020399 * 10**6, None, "-838:59:59"),
        ("NanoTime", 1_500_000_000, None, "00:00:01.500000"),
        ("MicroDuration", 10**15, None, "1000000000000000"),
        ("Year", 2025, None, "2025"),
        ("org.apache.kafka.connect.data.Timestamp", 5_000_000_000, 5 * 10**12, "1970-02-27T20:53:20Z"),
        ("org.apache.kafka.connect.data.Date", -1, at(1969, 12, 31), "1969-12-31"),
        ("org.apache.kafka.connect.data.Time", 1000, None, "00:00:01"),
    ],
)
def test_a_time_is_what_its_schema_names(name, value, time, text):
    name, is_text = name if "." in name else f"io.debezium.time.{name}", type(value) is str
    wrapped = {"schema": {"type": "struct", "fields": [{"field": "v", "name": name}]}, "payload": {"v": value}}
    schema = record("Row", v=["null", {"type": "string" if is_text else "long", "connect.name": name}])
    for wanted, expected in [(Type.TIMESTAMP, time), (Type.STRING, text), *[(Type.BIGINT, value)] * (not is_text)]:
        assert from_json(wrapped, "v", wanted) == expected
        assert from_avro(schema, {"v": value}, "v", wanted) == expected


def test_a_time_is_written_in_the_unit_that_its_schema_names():
    schema = record("Row", v={"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"})
    encode = Avro().open(Use("t", schema=json.dumps(schema).encode())).encoder([Field("v", Type.TIMESTAMP)])
    assert encode([1529507596945104]) == avro(schema, {"v": 1529507596945104})


@pytest.mark.parametrize(
    ("type", "expected"), [(Type.DOUBLE, 0.99), (Type.DECIMAL, Decimal("0.99")), (Type.STRING, "0.99")]
)
def test_a_narrow_float_is_its_shortest_decimal(type, expected):
    assert from_avro(record("Row", v=["null", "float"]), {"v": 0.99}, "v", type) == expected
    for narrow in (pa.float32(), pa.float16()):
        column = pa.array([0.99, None]).cast(narrow)
        table = pa.table({"v": column, "items": pa.ListArray.from_arrays([0, 1, 2], column)})
        rows = from_file(parquet(table), f"v {type.name}, w {type.name} PATH 'items[0]'")
        assert rows == [(expected, expected), (None, None)]


def metric(host, used):
    return {"name": "mem", "tags": {"host": host}, "fields": {"used": used}}


TELEGRAF = [{"metrics": [metric("a", 1.5), metric("b", 2.5)]}, metric("c", 3.5)]


def test_explode_takes_a_message_as_its_item_only_when_told_to():
    data, declared = lines(*TELEGRAF, {"metrics": None}, {"metrics": []}), "host STRING PATH 'tags.host'"
    assert from_file(data, declared, clauses="EXPLODE 'metrics'") == [("a",), ("b",)]
    assert from_file(data, declared, clauses="EXPLODE 'metrics' OR MESSAGE") == [("a",), ("b",), ("c",)]
    assert from_file(b'{"n": 1}\n[{"n": 2}]', "n BIGINT", clauses="EXPLODE '$' or message") == [(1,), (2,)]
    with pytest.raises(PlanError, match="OR has only one use"):
        from_file(data, declared, clauses="OR MESSAGE")


def test_explode_goes_into_json_text():
    data = lines({"log": '[{"a.b": 1}, "{\\"a\\": {\\"b\\": 2}}"]'})
    assert from_file(data, "b BIGINT PATH 'a.b'", clauses="EXPLODE 'log'") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("documents", "expected"),
    [
        (TELEGRAF, "EXPLODE 'metrics' OR MESSAGE"),
        ([{"log": {"level": "a"}}, {"log.level": "b"}], "DECLARE\n    level STRING PATH 'log.level'\nSTREAM"),
        ([{"after": '{"_id": {"$oid": "5f"}, "born": {"$date": 5}}'}], "born TIMESTAMP PATH 'after.born'"),
    ],
)
def test_init_knows_these_shapes(documents, expected):
    assert expected in plan_text(Sample("s", documents, ("FILE", "s.jsonl")))


@pytest.mark.parametrize("document", [{"log.level": "a"}, {"log": '{"level": "a"}'}])
def test_the_hint_knows_these_shapes(document):
    from_file(lines(document), "level STRING", summary=(summary := Summary()))
    assert "did you mean PATH 'log.level'?" in str(summary.warnings)
