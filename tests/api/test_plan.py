"""Plans, and what a backtest takes from Python."""

import logging
import pickle
import subprocess
import sys
import traceback
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from random import Random

import numpy as np
import pandas as pd
import pytest

import tocsin
from tests.support.command import write

T = datetime(2025, 3, 1, tzinfo=UTC)
DECLARE = "DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE STREAM s TOPIC 't' TIME ts\n"
PLAN = f"LET HIGH = 5\n{DECLARE}RULE high ON s WHEN v > ?HIGH DO ALERT 'log'"
LETS = f"""LET N = 1 LET W = 1m LET TEXT = 'a' LET B = TRUE LET S: TIMESTAMP = '2020-01-01' LET D: DECIMAL = 1
LET WORDS = ('a') LET PORTS = (1) {PLAN}"""


def readings(*values):
    return [{"k": "a", "ts": T + timedelta(minutes=n), "v": v} for n, v in enumerate(values)]


def test_importing_tocsin_imports_nothing_else_and_still_lists_its_names():
    code = "import sys, tocsin; assert 'Plan' in dir(tocsin); print([m for m in sys.modules if 'tocsin.' in m])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
    assert all(getattr(tocsin, name).__name__ == name for name in tocsin.__all__)
    assert not hasattr(tocsin, "Plans")


def test_a_mistake_has_its_place_and_a_short_traceback_and_survives_a_pool_of_processes():
    with pytest.raises(tocsin.PlanError) as raised:
        tocsin.Plan(f"{DECLARE}RULE r ON s WHEN tss > 1 DO ALERT 'log'", name="mine")
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (error.origin, error.line, error.column, error.hint) == ("mine", 2, 18, "did you mean ts?")
        assert str(error).startswith(f"mine:2:18: {error.message}\n")
    assert len(traceback.extract_tb(raised.tb)) == 2


def test_a_loaded_plan_finds_its_files_and_plugins(tmp_path):
    plugin = """from tocsin.plugin import Action, hookimpl
class Note(Action):
    name = "NOTE"
    def fire(self, call, context):
        pass
@hookimpl
def register_actions():
    return [Note()]
"""
    text = PLAN.replace("TOPIC 't'", "FILE 's.csv'").replace("ALERT 'log'", "NOTE")
    write(tmp_path, plan_rql=text, s_csv="k,ts,v\na,2025-03-01,9", api_note_py=plugin)
    plan = tocsin.Plan.load(tmp_path / "plan.rql", plugins=[tmp_path / "api_note.py"])
    assert (plan.inputs, plan.streams, plan.rules, plan.text) == (["s"], ["s"], ["high"], text)
    result = plan.backtest()
    assert (result.firings["time"], result.warnings) == ([T], [])
    for path in ("my plan.rql", tmp_path / "plan.rql"):
        with pytest.raises(tocsin.UsageError, match=r"use Plan\.load"):
            tocsin.Plan(path)
    with pytest.raises(tocsin.UsageError, match=r"use Plan\(text\)"):
        tocsin.Plan.load(text)
    copy = pickle.loads(pickle.dumps(plan))
    firings = copy.backtest(pages=np.True_, processes=np.int64(1)).firings
    assert pickle.loads(pickle.dumps(firings))["time"] == [T]


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("N", np.int8(-3), -3),
        ("N", np.float32(0.1), 0.1),
        ("N", 1e-7, 1e-7),
        ("N", None, None),
        ("D", Decimal("12345678901234567890.10"), Decimal("12345678901234567890.10")),
        ("B", np.False_, False),
        ("W", "90s", timedelta(seconds=90)),
        ("W", timedelta(days=3, microseconds=1), timedelta(days=3, microseconds=1)),
        ("W", np.timedelta64(2, "h"), timedelta(hours=2)),
        ("W", pd.Timedelta("5min"), timedelta(minutes=5)),
        ("TEXT", "5m", "5m"),
        ("TEXT", "'quoted'", "'quoted'"),
        ("TEXT", "x' RULE r ON s WHEN TRUE DO SYSTEM 'ls", "x' RULE r ON s WHEN TRUE DO SYSTEM 'ls"),
        ("S", datetime(2025, 3, 1, 2, tzinfo=timezone(timedelta(hours=2))), T),
        ("S", date(2025, 3, 1), T),
        ("PORTS", np.array([22, -80]), [22, -80]),
        ("WORDS", {"b", "a"}, ["a", "b"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_let_takes_a_python_value(name, given, expected):
    assert tocsin.Plan(LETS).backtest(readings(1), set={name: given}).scores[name] == [expected]


def test_any_text_stays_the_same_text():
    random = Random(1)
    texts = list({"".join(random.choices([*"'',()? a\n\\\"#", "--", "?N"], k=random.randrange(7))) for _ in range(60)})
    scores = tocsin.Plan(LETS).backtest(readings(1), set={"WORDS": texts}, sweep={"TEXT": texts}).scores
    assert set(scores["TEXT"]) >= set(texts) and scores["WORDS"][0] == texts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"set": {"N": "85"}}, "N takes a number, and not the text '85'"),
        ({"set": {"N": "1 LET X = 2"}}, "N takes a number"),
        ({"set": {"N": float("nan")}}, "N takes a finite number"),
        ({"set": {"N": True}}, "N takes a number, and not True"),
        ({"set": {"N": timedelta(minutes=5)}}, "N takes a number, and not a timedelta"),
        ({"set": {"B": 1}}, "B takes True or False, and not 1"),
        ({"set": {"W": 300}}, 'W takes a timedelta or text such as "30m", and not 300'),
        ({"zone": UTC}, "zone= takes text, and not a timezone"),
        ({"brokers": ["a:9092"]}, "brokers= takes text, and not a list"),
        ({"pages": "no"}, "pages= takes True or False, and not the text 'no'"),
        ({"processes": 1.5}, "processes= takes a whole number, and not 1.5"),
        ({"out": 5}, "out= takes a path, and not 5"),
        ({"set": {"W": "5m LET X = 2"}}, "W takes a timedelta or text such as"),
        ({"set": {"TEXT": None}}, "TEXT takes text, and not None"),
        ({"set": {"WORDS": "abc"}}, "WORDS takes a list of values"),
        ({"set": {"WORDS": ["a", 1]}}, "an item of WORDS takes text"),
        ({"set": {"HIHG": 1}}, "did you mean HIGH?"),
        ({"set": ["N=1"]}, "set= takes a dict"),
        ({"sweep": {"N": range(101)}}, "sweep= takes values for each LET"),
        ({"sweep": {"N": range(10**12)}}, "has over 100,000 values"),
        ({"start": datetime(2025, 3, 1)}, "start= takes a time with a zone"),
        ({"start": pd.NaT}, "start= takes a datetime"),
        ({"start": T, "end": T}, "end= must be later than start="),
        ({"warm_up": timedelta(hours=1)}, "warm_up= is for reading topics"),
        ({"incidents_zone": "UTC"}, "incidents_zone= needs incidents="),
        ({"against": PLAN}, "against= takes a Plan"),
        ({"inputs": None}, "it needs brokers=, or inputs={'s': ...}"),
        ({"inputs": {"S": []}}, "the plan declares no stream S"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_argument_is_named_as_python_has_it(arguments, message, monkeypatch):
    monkeypatch.delenv("TOCSIN_BROKERS", raising=False)
    with pytest.raises(tocsin.UsageError) as raised:
        tocsin.Plan(LETS).backtest(**{"inputs": readings(1)} | arguments)
    assert message in str(raised.value) and "--" not in str(raised.value)


def test_records_that_were_all_refused_are_an_error_that_says_why():
    with pytest.raises(tocsin.RunError, match=r"every record of the input was refused.*the key k is missing"):
        tocsin.Plan(PLAN).backtest([{"ts": T, "v": 9}])


def test_faults_in_the_input_are_on_the_result_and_nothing_is_printed_or_set_up(capsys):
    handlers = list(logging.getLogger().handlers)
    with pytest.warns(tocsin.BacktestWarning, match="refused 1 record") as told:
        result = tocsin.Plan(PLAN).backtest([{"k": "a", "ts": T, "V2": 9}, {"k": "a", "ts": "noon"}])
    assert told[0].filename == __file__
    assert result.refused["where"] == ["<s>:2"] and "noon" in result.refused[0]["record"]
    assert any("s.v is missing" in warning for warning in result.warnings)
    assert all(warning in repr(result) for warning in result.warnings)
    assert capsys.readouterr() == ("", "")
    assert (logging.getLogger().handlers, logging.getLogger("tocsin").handlers) == (handlers, [])


def test_a_range_with_no_records_and_an_empty_table_are_warned_of():
    table = "DECLARE k STRING KEY, most DOUBLE TABLE limits TOPIC 'l'"
    text = f"{DECLARE}{table} SELECT most STREAM d FROM s LOOKUP limits ON k"
    with pytest.raises(tocsin.UsageError, match=r"needs inputs=\{'limits'"):
        tocsin.Plan(text).backtest(readings(1))
    with pytest.warns(tocsin.BacktestWarning):
        result = tocsin.Plan(text).backtest({"s": readings(1), "limits": []}, start=timedelta(days=1))
    assert "no record is in the range of start= and end=" in result.warnings
    assert "the table limits has no rows, so no LOOKUP will find one" in result.warnings


@pytest.mark.parametrize("kind", ["dicts", "frame", "file"])
def test_a_tables_misspelt_column_is_warned_of(kind, tmp_path):
    text = f"""{DECLARE}DECLARE k STRING KEY, most DOUBLE TABLE limits TOPIC 'l'
    SELECT COALESCE(most, 90) AS most STREAM d FROM s LOOKUP limits ON k"""
    rows = [{"k": "a", "mots": 5}]
    pd.DataFrame(rows).to_csv(path := tmp_path / "limits.csv", index=False)
    limits = {"dicts": rows, "frame": pd.DataFrame(rows), "file": path}[kind]
    with pytest.warns(tocsin.BacktestWarning, match=r"limits\.most is missing.*did you mean mots\?"):
        tocsin.Plan(text).backtest({"s": readings(1), "limits": limits})


def test_a_rule_with_none_of_the_incidents_key_fields_is_said_to_be_scored_on_them_all():
    by_n = "SELECT v STREAM by_n FROM s PARTITION BY n RULE any ON by_n WHEN v > 5 DO ALERT 'log'"
    plan = tocsin.Plan(f"{PLAN.replace('v DOUBLE', 'v DOUBLE, n BIGINT')} {by_n}")
    known = [{"k": key, "start": T, "end": T + timedelta(minutes=1)} for key in "ab"]
    notes = plan.backtest([row | {"n": 1} for row in readings(6, 0)], incidents=known).notes
    assert [note for note in notes if "all keys" in note] == [
        "the rule any has none of the incidents' key fields, so it is scored on the incidents of all keys"
    ]
