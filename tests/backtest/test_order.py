"""A backtest takes a file in time order, however it was saved."""

import gzip
import json

import pytest

from tests.support.command import objects, tocsin, write
from tocsin.common.errors import UsageError
from tocsin.testing import run_plan

DECLARE = "DECLARE pump STRING KEY, ts TIMESTAMP, bar DOUBLE STREAM s TOPIC 't' TIME ts\n"
PLAN = f"""{DECLARE}RULE high ON s WHEN bar > 5 FOR 2m DO ALERT 'log'
INDEX seen ON s TTL 90s
RULE silent ON seen WHEN expired DO ALERT 'log'
"""
EVERY_RECORD = DECLARE + "RULE each ON s WHEN TRUE EACH DO ALERT 'log'"
# Both pumps report every minute, and the second is high from minute 2 to minute 6.
RECORDS = [(pump, m, 9 if pump == "b" and 2 <= m <= 6 else 1) for m in range(10) for pump in "ab"]


def csv(records):
    return "pump,ts,bar\n" + "".join(f"{pump},2024-05-01 08:{m:02}:00,{bar}\n" for pump, m, bar in records)


def told(output):
    return [(f["rule"], f["status"], f["key"]["pump"], int(f["time"][14:16])) for f in objects(output)]


def values(output):
    return [firing["record"]["bar"] for firing in objects(output)]


@pytest.mark.parametrize(
    ("records", "moved"),
    [(RECORDS, None), (RECORDS[::-1], "18 of its 20"), (sorted(RECORDS), "9 of its 20")],
    ids=["in order", "newest first", "by device"],
)
def test_the_firings_are_those_of_the_sorted_file_and_a_note_counts_what_moved(run, tmp_path, caplog, records, moved):
    write(tmp_path, plan_rql=PLAN)
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress(csv(records).encode()))
    output = run("backtest", "plan.rql", "--input=s=in.csv.gz", "--json")
    assert told(output) == [("high", "firing", "b", 4), ("high", "resolved", "b", 7)]
    notes = [message for message in caplog.messages if "time order" in message]
    assert len(notes) == bool(moved)
    assert all(part in note for note in notes for part in (moved, "9m", "TIME ts REORDER", "--order file"))

    asked = ("--rule=high", "--key=b", "--at=2024-05-01 08:04:00", "--json")
    assert objects(run("explain", "plan.rql", "--input=s=in.csv.gz", *asked))[0]["outcome"] == "fired"


def test_records_of_one_time_keep_their_order_and_order_file_keeps_all_of_it(run, tmp_path):
    write(tmp_path, plan_rql=EVERY_RECORD, in_csv=csv([("a", 5, 3), ("a", 5, 1), ("a", 0, 4), ("a", 5, 2)]))
    assert values(run("backtest", "plan.rql", "--input=s=in.csv", "--json")) == [4, 3, 1, 2]
    assert values(run("backtest", "plan.rql", "--input=s=in.csv", "--json", "--order=file")) == [3, 1, 4, 2]
    with pytest.raises(UsageError, match="--order takes time or file"):
        run("backtest", "plan.rql", "--input=s=in.csv", "--order=newest")
    with pytest.raises(UsageError, match="--order is for reading files"):
        run("backtest", "plan.rql", "--brokers=127.0.0.1:1", "--order=file")


def test_standard_input_signals_and_tests_keep_their_order(run, tmp_path):
    data = csv([("a", 5, 1), ("a", 0, 2)])
    write(tmp_path, plan_rql=EVERY_RECORD, signal_rql=EVERY_RECORD.replace("STREAM s", "STREAM s, 60"), in_csv=data)
    piped = tocsin(tmp_path, "backtest", "plan.rql", "--input=s=-", "--json", "--report=r.html", stdin=data)
    assert values(piped.stdout) == values(run("backtest", "signal.rql", "--input=s=in.csv", "--json")) == [1, 2]

    records = [{"pump": "a", "ts": f"2024-05-01T08:0{m}:00Z", "bar": bar} for m, bar in ((5, 1), (0, 2))]
    assert [firing.record["bar"] for firing in run_plan(EVERY_RECORD, {"s": records}).firings] == [1, 2]
    expect = 'expect = [{ rule = "each", index = 0, record.bar = 1 }, { rule = "each", index = 1, record.bar = 2 }]'
    (tmp_path / "a.test.toml").write_text(
        f'plan = "plan.rql"\n[[test]]\nname = "t"\ninput.s = {{ file = "in.csv" }}\n{expect}'
    )
    run("test", "a.test.toml")


def test_every_type_comes_through_the_sort_as_it_was_read(run, tmp_path):
    plan = """DECLARE k STRING KEY, n BIGINT KEY, ts TIMESTAMP, d DECIMAL, r RATIONAL, a INTEGER[2], f FLOAT, b BOOLEAN
        STREAM s TOPIC 't' TIME ts
        SELECT d, r, a, f, b, SUM(r : 2) AS rs, COUNT(DISTINCT r : 5) AS kinds, r = LAG(r : 1) AS same STREAM t FROM s
        RULE each ON t WHEN TRUE EACH DO ALERT 'log'"""
    rest = {"k": "é", "n": 2**62, "d": "0.10", "r": "1/3", "a": [1, None], "f": 0.1, "b": False}
    lines = [json.dumps({"ts": f"2024-05-01T08:0{m}:00Z"} | rest) for m in range(3)]
    write(tmp_path, plan_rql=plan, old_jsonl="\n".join(lines), new_jsonl="\n".join(lines[::-1]))
    as_written = run("backtest", "plan.rql", "--input=s=old.jsonl", "--json", "--order=file")
    assert run("backtest", "plan.rql", "--input=s=new.jsonl", "--json") == as_written
    assert [firing["record"]["same"] for firing in objects(as_written)] == [None, True, True]
