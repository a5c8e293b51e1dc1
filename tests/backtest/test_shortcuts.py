"""Sweeps, reports and several inputs save work. Each is held against the plain way to the same result."""

from random import Random

import pytest

from tests.support.command import objects, write
from tocsin.backtest.report import traces
from tocsin.engine.engine import Engine
from tocsin.files.inputs.parts import trees
from tocsin.replay import files
from tocsin.replay.inputs import batches

DECLARE = "DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE STREAM {0} TOPIC '{0}' TIME ts {1}\n"
LETS = "LET HOT = 60 LET WIDTH = 3 LET WAIT = 1m\n"
RULES = """SELECT v, AVG(v : ?WIDTH) AS smooth STREAM t FROM a
RULE hot ON t WHEN smooth > ?HOT FOR ?WAIT UNTIL smooth < 40 DO ALERT 'log'
RULE busy ON a WHEN SUM(v : 10m) > 3 * ?HOT THROTTLE 20m DO ALERT 'log'
INDEX seen ON a TTL 30m
RULE silent ON seen WHEN expired DO ALERT 'log'
"""
GROUPS = """SELECT v, v > 50 AS high STREAM halves FROM a
SELECT MAX(v) AS top STREAM g FROM halves GROUP BY high EVERY 10m
RULE any_hot ON g WHEN top > ?HOT + 25 DO ALERT 'log'
SELECT SUM(v) AS total STREAM hours FROM a GROUP BY k EVERY 1h
RULE much ON hours WHEN total > 6 * ?HOT DO ALERT 'log'
"""
COUNTER = "VAR n = 0 RULE counts ON a WHEN v > ?HOT AND ?n < 3 EACH DO SET ?n = ?n + 1, ALERT 'log'"


def rows(seed, count=600, keys=12):
    """Now and then all keys are silent, once for so long that they are forgotten."""
    random, second, made = Random(seed), 1_700_000_000, []
    for n in range(count):
        second += 200_000 if n == count // 2 else random.choices([0, 20, 60, 3000], [20, 40, 40, 1])[0]
        made.append((f"k{random.randrange(keys)}", second, random.randrange(100)))
    return made


def csv(rows):
    return "k,ts,v\n" + "".join(f"{k},{ts},{v}\n" for k, ts, v in rows)


@pytest.fixture
def fed(monkeypatch):
    """The size of each batch that an engine is given."""
    sizes, feed = [], Engine.feed
    monkeypatch.setattr(Engine, "feed", lambda *given: sizes.append(len(given[2].keys)) or feed(*given))
    return sizes


@pytest.mark.parametrize(("more", "engines"), [(GROUPS, 1 + 2), (COUNTER, 1 + 4)], ids=["rules", "a variable"])
def test_a_sweep_gives_the_figures_of_separate_runs(run, tmp_path, fed, more, engines):
    write(tmp_path, plan_rql=LETS + DECLARE.format("a", "") + RULES + more, a_csv=csv(rows(1)))
    command = ("backtest", "plan.rql", "--input=a=a.csv", "--json")
    swept = objects(run(*command, "--sweep=HOT=60,70", "--sweep=WIDTH=3,4"))
    assert sum(fed) == 600 * engines
    values = [(f"HOT={hot}", f"WIDTH={width}") for hot in (60, 70) for width in (3, 4)]
    alone = [run(*command, *(f"--{how}={each}" for each in row for how in ("set", "sweep"))) for row in values]
    assert [row | {"current": True} for row in swept] == objects("".join(alone))
    assert len({row["firings"] for row in swept if row["rule"] == "hot"}) == 4


@pytest.mark.parametrize(
    ("clause", "more", "is_filtered"), [("REORDER 5m", COUNTER, True), ("", GROUPS, False)], ids=["own key", "a group"]
)
def test_a_report_reads_once_and_needs_only_the_drawn_keys(run, tmp_path, monkeypatch, fed, clause, more, is_filtered):
    write(tmp_path, plan_rql=LETS + DECLARE.format("a", clause) + RULES + more, a_csv=csv(rows(2, 2000, 150)[::-1]))
    opened, open_input = [], trees.open_input
    monkeypatch.setattr(trees, "open_input", lambda path: opened.append(path) or open_input(path))
    run("backtest", "plan.rql", "--input=a=a.csv", "--report=quick.html")
    assert (opened, sum(fed) < 3000) == (["a.csv"], is_filtered)

    monkeypatch.setattr(traces, "_keys_that_matter", lambda *_: None)
    run("backtest", "plan.rql", "--input=a=a.csv", "--report=plain.html")
    assert (tmp_path / "quick.html").read_text() == (tmp_path / "plain.html").read_text()


def test_files_that_interleave_are_fed_in_large_batches_and_fire_in_order_of_time(run, tmp_path, monkeypatch, fed):
    each = "".join(DECLARE.format(s, "") + f"RULE {s} ON {s} WHEN v > 50 EACH DO ALERT 'log'\n" for s in "ab")
    records = {"a": rows(3), "b": rows(4, 500)}
    write(tmp_path, plan_rql=each, a_csv=csv(records["a"]), b_csv=csv(records["b"]))
    command = ("backtest", "plan.rql", "--input=a=a.csv", "--input=b=b.csv", "--json")
    merged = sorted(((ts, s, k, v) for s in "ab" for k, ts, v in records[s] if v > 50), key=lambda row: row[:2])
    output = run(*command)
    assert [(f["rule"], f["key"]["k"], f["record"]["v"]) for f in objects(output)] == [row[1:] for row in merged]
    assert len(fed) < 10
    assert run(*command, "--order=file") == output

    write(tmp_path, plan_rql=LETS + each + RULES + GROUPS)
    output = run(*command)
    for size in (1, 37):
        monkeypatch.setattr(files, "MOST_AT_ONCE", size)
        monkeypatch.setattr(batches, "MOST_AT_ONCE", size)
        assert run(*command) == output
    assert sorted(run(*command, "--order=file").splitlines()) == sorted(output.splitlines())
