"""Debezium's deletes and wrapped tombstones, on topics and in files."""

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
from tocsin.plugin import TIME_MAX, Field, Type, Use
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
FILES = {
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
