"""One unreadable value costs its field alone, in every kind of file and message."""

import json
import math
from collections import Counter
from decimal import Decimal

import fastavro
import pyarrow
import pyarrow.parquet
import pytest

from tests.support.command import objects, tocsin, write
from tests.support.driver import built_in
from tests.support.messages import STAMP, arrived, decode, decoder, record
from tocsin.common.errors import UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.engine.inputs.intake import from_file
from tocsin.files.inputs.opening import open_input, read_rows
from tocsin.files.inputs.tables import Files, load_lookups, load_tables
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.language.check.plan import check
from tocsin.plugin import SECOND, TIME_MAX
from tocsin.testing import run_plan

PLAN = """
DECLARE pump STRING KEY, ts TIMESTAMP, bar DOUBLE, flow DOUBLE STREAM s TOPIC 't' TIME ts
RULE burst ON s WHEN bar > 9 DO ALERT 'log'
"""
NAMES = ["pump", "ts", "bar", "flow"]
ROWS = [["p", 1_700_000_000 + n, bar, flow] for n, (bar, flow) in enumerate([(2.0, 5.5), (12.0, math.nan), (2.0, 1.0)])]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]


def save_avro(path):
    with path.open("wb") as file:
        fastavro.writer(file, record(pump="string", ts="long", bar="double", flow="double"), RECORDS)


SAVERS = {
    "jsonl": lambda path: path.write_text("\n".join(map(json.dumps, RECORDS))),
    "json": lambda path: path.write_text(json.dumps(RECORDS, indent=2)),
    "csv": lambda path: path.write_text("\n".join(",".join(map(str, row)) for row in [NAMES, *ROWS])),
    "txt": lambda path: path.write_text("\n".join(" ".join(map(str, row)) for row in ROWS)),
    "avro": save_avro,
    "parquet": lambda path: pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), path),
}


def read(path, declaration, summary=None):
    """The keys, the times and the records that an engine would be given."""
    [source], counts, taken = check(declaration, built_in()).sources, Counter(), []
    for rows in read_rows(open_input(str(path)), path.name, source, summary):
        batch = from_file(source, rows.decoded, counts, TIME_MAX)
        taken += zip(batch.keys, batch.times, zip(*batch.columns, strict=True), strict=True)
    return taken


@pytest.mark.parametrize("kind", SAVERS)
def test_nan_is_a_counted_null_in_every_kind_of_file(tmp_path, kind):
    SAVERS[kind](path := tmp_path / f"pumps.{kind}")
    taken = read(path, PLAN, summary := Summary())
    assert [row[2:] for _, _, row in taken] == [(2.0, 5.5), (12.0, None), (2.0, 1.0)]
    [warning] = summary.warnings
    assert warning.startswith(f"the field s.flow is unreadable in 1 of 3 records; for one, at pumps.{kind}:")
    assert str(summary).endswith("unreadable values of s.flow: 1")


def test_a_record_with_a_placeholder_still_counts_for_its_index():
    plan = """
    DECLARE pump STRING KEY, ts TIMESTAMP, bar DOUBLE STREAM s TOPIC 't' TIME ts
    INDEX seen ON s TTL 90s
    RULE silent ON seen WHEN expired DO ALERT 'log'
    """
    records = [{"pump": "p", "ts": 1_700_000_000 + 60 * n, "bar": bar} for n, bar in enumerate([1, "-", "", 1])]
    result = run_plan(plan, {"s": records})
    assert (result.firings, result.refused) == ([], [])
    assert [row["bar"] for row in result.streams["s"]] == [1, None, None, 1]


def test_a_default_stands_in_for_an_unreadable_value_but_never_for_an_unreadable_time():
    summary = Summary()
    fields = "ts TIMESTAMP, tries INTEGER DEFAULT 0, price DECIMAL[2]"
    values = [{"ts": STAMP, "tries": "-", "price": ["0.10", "?"]}, {"ts": "-", "tries": "-"}, {"ts": STAMP, "price": 1}]
    rows, refused = decode(decoder(fields, "TIME ts", summary=summary), values)
    assert rows == [(STAMP * 1000, 0, [Decimal("0.10"), None]), (STAMP * 1000, 0, [None, None])]
    assert list(refused) == [1]
    assert refused[1].startswith("field ts: '-' is not a time")
    assert {watch.subject: watch.count for watch in summary.unreadable} == {"s.tries": 1, "s.price": 2}


def test_the_sample_is_short_and_escaped_and_is_logged_once(caplog):
    read = decoder("v DOUBLE, n INTEGER HEADER", summary=Summary())
    for _ in range(3):
        decode(read, [{"v": 1}, {"v": "\x1b[2J\n" + "x" * 5000}], headers=[[("n", b"1")], [("n", b"a few")]])
    assert caplog.messages == [
        "the field s.n is unreadable in 1 of 2 records; for one, at t partition 2 offset 1: 'a few' is not a number",
        "the field s.v is unreadable in 1 of 2 records; for one, at t partition 2 offset 1: "
        f"'\\x1b[2J\\n{'x' * 35}...' is not a number",
    ]


def test_a_field_that_turns_nearly_always_unreadable_raises_a_symptom(caplog):
    read = decoder("v DOUBLE", summary=(summary := Summary()))
    decode(read, [{"v": 1}] * 900)
    decode(read, [{"v": 1}] * 99 + [{"v": "-"}])
    assert not any(watch.raised for watch in summary.watches.values())
    decode(read, [{"v": 1}] * 5 + [{"v": "21,5"}] * 95)
    assert [subject for subject, watch in summary.watches.items() if watch.raised] == [("unreadable_field", "s.v")]
    assert "the field s.v is unreadable in 95 of the last 100 records" in caplog.messages[-1]


@pytest.mark.parametrize(("flows", "code"), [(["5,5", "-", "1,0"], 1), (["-", "", "-"], 0)])
def test_a_field_that_no_value_fits_fails_a_backtest_unless_all_are_placeholders(tmp_path, flows, code):
    lines = [json.dumps(record | {"flow": flow}) for record, flow in zip(RECORDS, flows, strict=True)]
    write(tmp_path, plan_rql=PLAN, in_jsonl="\n".join(lines))
    done = tocsin(tmp_path, "backtest", "plan.rql", "--input", "s=in.jsonl", "--json", code=code)
    if code:
        assert "no value of s.flow fits the type that the plan declares; for one, at in.jsonl:" in done.stderr
    else:
        assert [firing["status"] for firing in objects(done.stdout)] == ["firing", "resolved"]
        assert "warning: the field s.flow is unreadable in 3 of 3 records" in done.stderr
        assert "missing" not in done.stderr


def test_a_tables_row_and_a_coefficient_are_refused_whole(tmp_path):
    table = "DECLARE pump STRING KEY, most DOUBLE TABLE limits TOPIC 'limits'"
    plan = check(f"{table} DECLARE c DOUBLE STREAM taps, 1 FILE 'taps.txt' {PLAN}", built_in())
    rows, refused = decode(SourceDecoder(plan.tables["limits"]), [{"most": "-"}, {"most": 9}])
    assert (rows, refused) == ([("a", 9.0)], {0: "field most: '-' is not a number"})

    write(tmp_path, limits_csv="pump,most\np,NaN\nq,high\n", taps_txt="0.5\nnan\n")
    with pytest.raises(UsageError, match=r"limits.csv:3: field most: 'high' is not a number"):
        load_lookups(plan, {"limits": str(tmp_path / "limits.csv")})
    with pytest.raises(UsageError, match=r"taps.txt:2: field c: the number NaN is not finite"):
        load_tables(plan, Files({"taps": str(tmp_path / "taps.txt")}))


def test_a_signals_bad_line_keeps_its_number(tmp_path):
    write(tmp_path, a_txt="1\n2 2\nx\n4\n", a_csv="k,v\np,1\np,2,2\n,7\nq,5\np,3\n")
    assert read(tmp_path / "a.txt", "DECLARE v INTEGER STREAM a, 1 FILE 'a.txt'") == [
        ((), n * SECOND, (v,)) for n, v in enumerate([1, None, None, 4])
    ]
    assert read(tmp_path / "a.csv", "DECLARE k STRING KEY, v INTEGER STREAM a, 1 FILE 'a.csv'") == [
        (k, n * SECOND, (k, v)) for k, n, v in [("p", 0, 1), ("p", 1, None), ("q", 0, 5), ("p", 2, 3)]
    ]


def test_a_signals_bad_message_is_a_dead_letter_and_keeps_its_number_if_it_has_a_key():
    [source] = check("DECLARE k STRING KEY, v INTEGER DEFAULT 9 STREAM a, 1 TOPIC 't'", built_in()).sources
    values, keys = [{"v": 1}, b"{", {"v": 3}, {"v": 4}], [b"p", b"p", None, b"p"]
    batch, refused, _ = SourceDecoder(source).decode(arrived(values, keys))
    assert list(zip(*batch.columns, strict=True)) == [("p", 1), ("p", None), ("p", 4)]
    assert (batch.times, sorted(refused)) == ([(STAMP + n) * 1000 for n in (0, 1, 3)], [1, 2])


UPLOADS = [
    {"k": "p", "items": [{"t": 30, "v": 1}, {"t": 10, "v": "-"}, {"v": 0}, {"t": 30, "v": 3}, {"t": 20, "v": 4}]},
    {"k": "p", "items": [{"t": 15, "v": 5}, {"t": 5, "v": 6}]},
]
FIELDS, CLAUSES = "k STRING KEY, t TIMESTAMP UNIT 's', v INTEGER", "EXPLODE 'items' TIME t"
IN_ORDER = [("p", t * SECOND, v) for t, v in [(10, None), (20, 4), (30, 1), (30, 3), (5, 6), (15, 5)]]


def test_the_items_of_one_message_are_taken_in_time_order(tmp_path):
    summary = Summary()
    rows, refused = decode(decoder(FIELDS, CLAUSES, summary=summary), UPLOADS, [b"p", b"p"])
    assert (rows, refused) == (IN_ORDER, {0: "the time t is missing"})
    assert "unreadable in 1 of 6 records; for one, at t partition 2 offset 0" in summary.warnings[0]

    write(tmp_path, in_jsonl="\n".join(map(json.dumps, UPLOADS)))
    taken = read(tmp_path / "in.jsonl", f"DECLARE {FIELDS} STREAM s TOPIC 't' {CLAUSES}")
    assert [row for _, _, row in taken] == IN_ORDER


def test_a_signals_record_without_a_time_is_dated_by_its_place():
    plan = """DECLARE ts TIMESTAMP, v INTEGER STREAM a, 2 TOPIC 't' TIME ts
    RULE gap ON a WHEN v IS NULL DO ALERT 'log'"""
    result = run_plan(plan, {"a": [{"ts": ts, "v": 1} for ts in (1_700_000_000, "-", 1_700_000_004)]})
    assert [(firing.index, firing.time) for firing in result.firings] == [
        (1, 1_700_000_002 * SECOND),
        (2, 1_700_000_004 * SECOND),
    ]
