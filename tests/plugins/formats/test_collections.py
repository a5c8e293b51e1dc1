"""Lists and maps are read from every kind of payload and file, and written to topics."""

import json
from decimal import Decimal
from io import BytesIO

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.driver import built_in
from tests.support.messages import decode, decoder, record
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.opening import open_input, read_rows
from tocsin.language.check.plan import check
from tocsin.plugin import MOST_ITEMS, Decoded, Field, Type
from tocsin.starter.guesses import guess_fields
from tocsin_plugins.formats._avro_schema import Schema, schema_for

NOON = 1_740_830_400_000_000


@pytest.mark.parametrize(
    ("type", "given", "expected", "fault"),
    [
        ("STRING[]", ["a", 1, True, None, {"b": [Decimal("0.10")]}], ["a", "1", "true", None, '{"b":[0.10]}'], None),
        ("STRING[]", "admin", ["admin"], None),
        ("STRING[]", ' ["a", "b"]', ["a", "b"], None),
        ("STRING[]", "[a, b]", None, "not a JSON array"),
        ("STRING[]", "{a,b}", None, "not a JSON array"),
        ("STRING[]", "null", None, "not a JSON array"),
        ("STRING[]", [{"$oid": "a1"}, {"$date": NOON // 1000}], ["a1", "2025-03-01T12:00:00Z"], None),
        ("MAP", {"a": {"$numberLong": "5"}}, {"a": "5"}, None),
        ("STRING[]", '["\\ud800"]', None, "not a JSON array"),
        pytest.param("STRING[]", "[" * 100_000, None, "not a JSON array", id="deep"),
        pytest.param("STRING[]", ["a"] * (MOST_ITEMS + 1), None, "at most 100,000 items", id="long"),
        ("STRING[]", {"a": "b"}, None, "an object is not a list"),
        ("BIGINT[]", [1, "x", "2"], [1, None, 2], "'x' is not a number"),
        ("TIMESTAMP[]", ["2025-03-01T12:00:00Z", 1740830400], [NOON, NOON], None),
        ("MAP", {"a": "b", "c": 1, "d": None, "e": [1]}, {"a": "b", "c": "1", "d": None, "e": "[1]"}, None),
        ("MAP", '{"a": "b"}', {"a": "b"}, None),
        ("MAP", [(1, "b")], {"1": "b"}, None),
        ("MAP", [{"Key": "a", "Value": "b"}], {"a": "b"}, None),
        ("MAP", [{"key": "a", "value": {"intValue": "7"}}, {"key": "b", "value": {}}], {"a": "7", "b": None}, None),
        ("MAP", [], {}, None),
        ("MAP", ["a"], None, "a key and a value"),
        ("MAP", [{"key": None, "value": "a"}], None, "keys are text"),
        ("MAP", 7, None, "expected an object"),
    ],
)
def test_a_value_is_read_in_each_shape_that_payloads_give_it(type, given, expected, fault):
    decoded = Decoded([])
    assert list(decoded.column(Field("x", Type(type)), [given, None])) == [expected, None]
    reasons = [each.reason for each in decoded.unreadable.get("x", {}).values()]
    assert len(reasons) == bool(fault) and all(fault in reason for reason in reasons)


@pytest.mark.parametrize("clauses", ["", "EXPLODE 'items'"])
def test_both_of_jsons_readers_have_them(clauses):
    fields = "groups STRING[], labels MAP, team STRING PATH 'labels.team', at TIMESTAMP[] UNIT 'd'"
    message = {"groups": ["a"], "labels": {"team": "db", "n": 1.50}, "at": [1], "items": [{}]}
    expected = [(["a"], {"team": "db", "n": "1.5"}, "db", [86_400_000_000]), (None,) * 4]
    assert decode(decoder(fields, clauses), [message, {"items": [{}]}]) == (expected, {})


ROWS = [{"groups": ["a", None], "labels": {"team": "db"}}, {"groups": [], "labels": None}]


def _parquet(labels_type):
    def write(path):
        schema = pa.schema({"groups": pa.list_(pa.string()), "labels": labels_type})
        pq.write_table(pa.Table.from_pylist(ROWS, schema), path)

    return write


def _avro(path):
    groups, labels = {"type": "array", "items": ["null", "string"]}, ["null", {"type": "map", "values": "string"}]
    with path.open("wb") as file:
        fastavro.writer(file, record(groups=groups, labels=labels), ROWS)


def _read(path):
    [source] = check("DECLARE groups STRING[], labels MAP STREAM s TOPIC 't'", built_in()).sources
    [rows] = read_rows(open_input(str(path)), path.name, source, Summary())
    return rows.decoded


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("map.parquet", _parquet(pa.map_(pa.string(), pa.string()))),
        ("struct.parquet", _parquet(pa.struct({"team": pa.string()}))),
        ("a.avro", _avro),
        ("a.csv", lambda path: path.write_text('groups,labels\n"[""a"", null]","{""team"": ""db""}"\n[],\n')),
    ],
)
def test_each_kind_of_file_has_them(tmp_path, name, write):
    write(tmp_path / name)
    decoded = _read(tmp_path / name)
    assert list(map(list, decoded.columns)) == [[row[field] for row in ROWS] for field in ROWS[0]]
    assert not decoded.unreadable


@pytest.mark.parametrize("clauses", ["", "EXPLODE 'items'"])
def test_a_map_has_no_key_for_a_member_that_only_other_rows_of_parquet_have(tmp_path, clauses):
    labels = [{"team": "db"}, {"env": "prod"}, {}]
    pq.write_table(pa.Table.from_pylist([{"labels": each, "items": [{"n": 1}]} for each in labels]), tmp_path / "a")
    [source] = check(f"DECLARE labels MAP STREAM s TOPIC 't' {clauses}", built_in()).sources
    [rows] = read_rows(open_input(str(tmp_path / "a")), "a", source)
    assert list(rows.decoded.columns[0]) == labels


def test_a_csv_cell_that_is_no_json_is_not_taken_for_one_item(tmp_path):
    (tmp_path / "a.csv").write_text('groups,labels\n"a,b",\n')
    decoded = _read(tmp_path / "a.csv")
    assert list(decoded.columns[0]) == [None]
    assert "split()" in decoded.unreadable["groups"][0].reason


def test_they_are_written_as_json_and_as_avro():
    types = {"groups": "STRING[]", "prices": "DECIMAL[]", "seen": "TIMESTAMP[]", "shares": "RATIONAL[]", "by": "MAP"}
    fields = [Field(name, Type(type)) for name, type in types.items()]
    row = [["a", None], [Decimal("0.10"), None], [NOON], [(1, 2)], {"a": "b", "c": None}]
    as_json, schema = built_in().formats["JSON"].encoder(fields), schema_for(fields, "out")
    assert as_json(row) == (
        b'{"groups":["a",null],"prices":[0.10,null],"seen":["2025-03-01T12:00:00Z"],"shares":[0.5],'
        b'"by":{"a":"b","c":null}}'
    )
    as_avro = Schema(json.dumps(schema)).writer(fields, b"", checked=True)
    read = fastavro.schemaless_reader(BytesIO(as_avro(row)), schema)
    assert [time.timestamp() for time in read.pop("seen")] == [NOON / 1e6]
    assert read == {"groups": row[0], "prices": ["0.10", None], "shares": [0.5], "by": row[4]}
    nulls = dict.fromkeys(types)
    assert json.loads(as_json([None] * 5)) == fastavro.schemaless_reader(BytesIO(as_avro([None] * 5)), schema) == nulls


def test_init_guesses_a_list_where_lengths_vary_and_a_map_where_labels_do():
    documents = [
        {"groups": [], "ports": [80], "xy": [1.5, 2], "items": [{"a": 1}], "labels": {"team": "db"}},
        {"groups": ["a", "b"], "ports": [80, 443], "xy": [0, 1], "items": [], "labels": {"site": "Oslo"}},
    ]
    guessed = {guess.path.text: (guess.type.name, guess.length) for guess in guess_fields(documents, None, False)}
    assert guessed == {
        "groups": ("STRING[]", None),
        "ports": ("DOUBLE[]", None),
        "xy": ("DOUBLE", 2),
        "labels.team": ("STRING", None),
        "labels.site": ("STRING", None),
        "labels": ("MAP", None),
    }
