"""Debezium's deletes and wrapped tombstones, on topics and in files."""

import csv
import io
import json

import pyarrow as pa
import pytest

from tests.plugins.formats.test_shapes import container, lines, parquet
from tests.support.driver import Driver, built_in
from tests.support.messages import STAMP, avro, messages, record
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.parts.reading import PartReader
from tocsin.files.inputs.tables import load_lookups
from tocsin.kafka.client.message_columns import Messages
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.kafka.inputs.feeding import feed_messages
from tocsin.kafka.inputs.tables import _changes
from tocsin.language.check.plan import check
from tocsin.operations.feed import _Messages
from tocsin.plugin import TIME_MAX, Field, Path, Type, Use
from tocsin_plugins.formats.avro import Avro
from tocsin_plugins.formats.json import Json

WRAPPED = b'{"schema":null,"payload":null}'
FIELDS = "id STRING KEY PATH 'after.id', op STRING, ts TIMESTAMP PATH 'after.at', n BIGINT PATH 'after.n' DEFAULT 0"
PLAN = f"""DECLARE {FIELDS} STREAM s TOPIC 't' TIME ts CLAUSES
INDEX stock ON s TTL 10s
RULE low ON stock WHEN n < 5 DO ALERT 'log'
RULE silent ON stock WHEN expired DO ALERT 'log'
RULE removed ON s WHEN op = 'd' EACH DO ALERT 'log'
"""
ROW = record("Row", id="string", at="long", n="long")
ENVELOPE = record("Envelope", before=["null", ROW], after=["null", "Row"], op="string", ts_ms="long")


def event(op, id, n, second):
    row = {"id": id, "at": STAMP + (0 if op == "d" else second * 1000), "n": n}
    before, after = (row, None) if op == "d" else (None, row)
    return {"before": before, "after": after, "op": op, "ts_ms": STAMP + second * 1000}


EVENTS = [
    event("c", "a", 1, -100),
    event("c", "b", 9, -99),
    event("c", "c", 9, -98),
    event("d", "a", 1, -97),
    event("d", "b", 9, -96),
    event("c", "d", 9, -50),
]
KEYS = [b"a", b"b", b"c", b"a", b"b", b"d"]
# Taken as an entry, b's delete would be low by its DEFAULT, and both deleted keys would later be silent.
FIRINGS = [
    ("low", "a", "firing"),
    ("removed", "a", "fired"),
    ("low", "a", "resolved"),
    ("removed", "b", "fired"),
    ("silent", "c", "firing"),
]


def as_csv(names, rows):
    csv.writer(text := io.StringIO()).writerows([names, *rows])
    return text.getvalue().encode()


def flat(row):
    return row.values() if row else [None] * 3


FILES = {
    "cells.csv": lambda: as_csv(
        EVENTS[0], [[json.dumps(v) if type(v) is dict else v for v in each.values()] for each in EVENTS]
    ),
    "columns.csv": lambda: as_csv(
        ["before.id", "before.at", "before.n", "after.id", "after.at", "after.n", "op", "ts_ms"],
        [[*flat(each["before"]), *flat(each["after"]), each["op"], each["ts_ms"]] for each in EVENTS],
    ),
    "in.jsonl": lambda: b"\n".join([WRAPPED, lines(*EVENTS[:4]), WRAPPED + b"\r", lines(*EVENTS[4:]), WRAPPED]),
    "in.avro": lambda: container(ENVELOPE, *EVENTS),
    "in.parquet": lambda: parquet(pa.Table.from_pylist(EVENTS)),
}


def fed(plan, values, keys, size):
    driver, refused, given = Driver(plan), [], messages(values, keys)
    decoders = [SourceDecoder(driver.plan.sources[0])]
    for start in range(0, len(given), size):
        feed_messages(
            [driver.engine],
            decoders,
            given[start : start + size],
            TIME_MAX,
            Summary(),
            lambda *why: refused.append(why),
        )
        driver.advance(0).restart()
    assert not refused
    return [(firing.rule, firing.key["id"], firing.status) for firing in driver.advance(STAMP / 1000 - 45).firings]


@pytest.mark.parametrize("size", [1, 2, 100])
@pytest.mark.parametrize("clauses", ["", "REORDER 1s"])
def test_a_delete_retires_its_key_and_the_stream_still_sees_it(clauses, size):
    assert fed(PLAN.replace("CLAUSES", clauses), EVENTS, KEYS, size) == FIRINGS


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize(
    ("stream", "rules"),
    [
        (f"DECLARE {FIELDS} STREAM o TOPIC 'o' SELECT n STREAM u FROM s UNION o", ["empty"]),
        (
            "DECLARE id STRING KEY, n BIGINT STREAM o TOPIC 'o' SELECT n STREAM m FROM o PARTITION BY id"
            " SELECT n STREAM l FROM s SELECT n STREAM u FROM l UNION m",
            ["empty"],
        ),
        ("SELECT n, upper(id) AS big STREAM l FROM s SELECT n STREAM u FROM l PARTITION BY big", ["empty", "low"]),
    ],
)
def test_beyond_a_shuffle_a_delete_is_an_entry_only_under_another_key(stream, rules, size):
    driver = Driver(
        f"""DECLARE {FIELDS} STREAM s TOPIC 't' TIME ts {stream} INDEX stock ON u TTL NONE
        RULE low ON stock WHEN n < 5 DO ALERT 'log' RULE empty ON u WHEN n = 0 EACH DO ALERT 'log'"""
    )
    given = messages([EVENTS[1], EVENTS[4]], [b"b", b"b"])
    for start in range(0, len(given), size):
        driver.consume(given[start : start + size]).restart()
    firings = sorted((firing.rule, firing.time) for firing in driver.finish().firings)
    assert firings == [(rule, (STAMP - 96_000) * 1000) for rule in rules]


@pytest.mark.parametrize("clauses", ["", "REORDER 1s"])
@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("time", [None, 0, STAMP - 100_000])
@pytest.mark.parametrize("later", [0, 10_000])
def test_a_flattened_delete_retires_its_key_whatever_time_its_row_has(later, time, size, clauses):
    plan = f"""DECLARE id STRING KEY, ts TIMESTAMP, n BIGINT STREAM s TOPIC 't' TIME ts {clauses}
        INDEX stock ON s TTL NONE RULE low ON stock WHEN n < 5 DO ALERT 'log'"""
    rows = [{"ts": STAMP - 100_000, "n": 1}, {"ts": STAMP - 100_000 + later, "n": 9}, {"ts": time, "__deleted": "true"}]
    firings = fed(plan, [*rows, {"ts": STAMP - 50_000, "n": 9}], [b"a", b"b", b"a", b"b"], size)
    assert firings == [("low", "a", "firing"), ("low", "a", "resolved")]


@pytest.mark.parametrize("size", [1, 100])
def test_a_delete_with_no_time_is_dated_at_the_watermark(size):
    driver = Driver(
        """DECLARE id STRING KEY, ts TIMESTAMP, __deleted BOOLEAN STREAM s TOPIC 't' TIME ts
        RULE removed ON s WHEN __deleted AND ts IS NOT NULL EACH DO ALERT 'log'"""
    )
    given = messages([{"ts": STAMP - 9000}, {"__deleted": True}, {"ts": STAMP - 5000}], [b"a", b"b", b"a"])
    for start in range(0, len(given), size):
        driver.consume(given[start : start + size])
    assert [firing.time for firing in driver.finish().firings] == [(STAMP - 9000) * 1000]


@pytest.mark.parametrize("tombstone", [WRAPPED, b'{"payload": null, "schema": null}'])
def test_a_wrapped_tombstone_is_a_tombstone(tombstone):
    firings = fed(PLAN.replace("CLAUSES", ""), [EVENTS[0], tombstone, EVENTS[-1]], [b"a", b"a", b"d"], 3)
    assert firings == [("low", "a", "firing"), ("low", "a", "resolved")]


@pytest.mark.parametrize("name", FILES)
def test_a_backtest_of_a_file_retires_keys(name, run, tmp_path):
    (tmp_path / name).write_bytes(FILES[name]())
    (tmp_path / "plan.rql").write_text(PLAN.replace("CLAUSES", ""))
    result = run("backtest", "plan.rql", "--input", f"s={name}", "--json")
    firings = map(json.loads, result.splitlines())
    assert [(firing["rule"], firing["key"]["id"], firing["status"]) for firing in firings] == FIRINGS


@pytest.mark.parametrize("name", FILES)
def test_a_delete_in_a_file_removes_its_row(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name]())
    plan = check(f"DECLARE {FIELDS} TABLE stock TOPIC 't' DECLARE v DOUBLE STREAM s TOPIC 'u'", built_in())
    assert sorted(load_lookups(plan, {"stock": str(tmp_path / name)})["stock"].rows) == ["c", "d"]


def test_feed_writes_a_tombstone_for_a_delete_that_it_encodes_afresh(tmp_path):
    (path := tmp_path / "in.avro").write_bytes(FILES["in.avro"]())
    declared = "DECLARE id STRING KEY PATH 'after.id', n BIGINT PATH 'after.n' TABLE t TOPIC 't'"
    table = check(f"{declared} DECLARE v DOUBLE STREAM s TOPIC 'u'", built_in()).tables["t"]
    [(_, rows)] = PartReader(str(path), table)
    assert [key for _, key, value, _ in _Messages(table, {}).of(rows) if value is None] == [b"a", b"b"]


@pytest.mark.parametrize("name", ["in.avro", "cells.csv"])
def test_a_delete_that_feed_encodes_afresh_for_a_stream_is_still_one(name, tmp_path):
    (path := tmp_path / name).write_bytes(FILES[name]())
    stream = check(plan := PLAN.replace("CLAUSES", ""), built_in()).sources[0]
    made = [message for _, rows in PartReader(str(path), stream) for message in _Messages(stream, {}).of(rows)]
    _, keys, values, _ = zip(*made, strict=True)
    assert fed(plan, values, keys, 100) == FIRINGS


@pytest.mark.parametrize(
    ("declared", "mark"), [("", "true"), (", __deleted STRING", "true"), (", __deleted BOOLEAN", True)]
)
def test_feed_marks_a_spreadsheets_delete_and_follows_it_with_a_tombstone(declared, mark, tmp_path):
    (path := tmp_path / "t.csv").write_text("id,n,__deleted\na,1,TRUE\n")
    stream = check(f"DECLARE id STRING KEY, n BIGINT{declared} STREAM s TOPIC 't'", built_in()).sources[0]
    [(_, rows)] = PartReader(str(path), stream)
    values = [value and json.loads(value) for _, _, value, _ in _Messages(stream, {}).of(rows)]
    assert values == [{"id": "a", "n": 1, "__deleted": mark}, None]


def test_feed_sends_a_delete_whose_schema_has_no_room_for_the_mark(tmp_path):
    schema = record("Row", id="string", n="long")
    (path := tmp_path / "t.csv").write_text("id,n,__deleted\na,1,true\n")
    plan = "DECLARE id STRING KEY, n BIGINT STREAM s TOPIC 't' FORMAT AVRO SCHEMA 'row.avsc'"
    stream = check(plan, built_in(), schemas={"row.avsc": json.dumps(schema).encode()}).sources[0]
    [(_, rows)] = PartReader(str(path), stream)
    assert [value for _, _, value, _ in _Messages(stream, {}).of(rows)] == [avro(schema, {"id": "a", "n": 1}), None]


def test_a_flattened_row_in_csv_may_be_a_delete(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,n,__deleted\na,1,false\nb,2,FALSE\nc,3,\na,,TRUE\nc,,true\n")
    plan = check("DECLARE id STRING KEY, n BIGINT TABLE t TOPIC 't' DECLARE v DOUBLE STREAM s TOPIC 'u'", built_in())
    assert list(load_lookups(plan, {"t": str(path)})["t"].rows) == ["b"]


@pytest.mark.parametrize(
    ("explode", "documents", "deletes"),
    [
        ("$", [EVENTS[:4], EVENTS[4:]], [3, 4]),
        ("items", [{"items": [{}, {}]}, {"items": [{}, {}], "__deleted": "true"}], [2, 3]),
    ],
)
def test_explode_finds_a_delete_in_the_item_or_around_it(explode, documents, deletes):
    decode = Json().decoder([Field("n", Type.BIGINT)], Path.parse(explode))
    assert list(decode([json.dumps(document).encode() for document in documents]).deletes) == deletes


def test_a_delete_on_a_topic_removes_its_row():
    values = [{"n": 1}, EVENTS[3], WRAPPED, {"n": "", "__deleted": "true"}, {"n": 2, "op": "d", "__deleted": "false"}]
    plan = check("DECLARE k STRING KEY, n BIGINT TABLE t TOPIC 't' DECLARE v DOUBLE STREAM s TOPIC 'u'", built_in())
    changes = _changes(SourceDecoder(plan.tables["t"]), Messages.of(messages(values)), pytest.fail)
    assert [row for _, row, _ in changes] == [("a", 1), None, None, None, ("a", 2)]


@pytest.mark.parametrize(
    ("document", "is_delete"),
    [
        (EVENTS[3], True),
        ({"schema": {"type": "struct"}, "payload": EVENTS[3]}, True),
        ({"op": "d", "after": None, "source": {"connector": "mongodb"}}, True),
        ({"n": 1, "__deleted": True}, True),
        ({"op": "d"}, False),
        ({"op": "d", "source": "web", "before": 3}, False),
        ({"op": "d", "before": 3, "after": 4}, False),
        ({"op": {"code": "d"}, "__deleted": 1}, False),
        (EVENTS[0], False),
    ],
)
def test_only_a_change_event_is_a_delete(document, is_delete):
    decoded = Json().decoder([Field("n", Type.BIGINT)])([b"{}", json.dumps(document).encode()])
    assert list(decoded.deletes) == [1] * is_delete


def test_avro_has_deletes_too():
    decode = Avro().open(Use("t", schema=json.dumps(ENVELOPE).encode())).decoder([Field("ts_ms", Type.BIGINT)])
    assert list(decode([avro(ENVELOPE, each) for each in EVENTS]).deletes) == [3, 4]
    plain = record("Plain", op="string", __deleted=record("Who", name="string"))
    decode = Avro().open(Use("t", schema=json.dumps(plain).encode())).decoder([Field("op", Type.STRING)])
    assert not decode([avro(plain, {"op": "d", "__deleted": {"name": "true"}})]).deletes
