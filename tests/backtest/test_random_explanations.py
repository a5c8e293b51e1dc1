"""On random rules and disordered records, an explanation never disagrees with the backtest's firings."""

from random import Random

from tests.support.driver import built_in
from tocsin.backtest.explain.explanation import explain
from tocsin.backtest.explain.question import Question
from tocsin.backtest.files import FileHistory
from tocsin.backtest.history import Period, QuietSummary, Trial
from tocsin.cli.explanations import print_explanation
from tocsin.files.inputs.tables import Files
from tocsin.language.check.plan import check
from tocsin.plugin import SECOND

START = 1_700_000_000
STREAMS = [
    "SELECT v STREAM w FROM s",
    "SELECT v STREAM w FROM s WHERE v != 3",
    "SELECT SUM(v : 90s) AS v STREAM w FROM s",
    "SELECT MAX(v) AS v STREAM w FROM s GROUP BY k EVERY 1m",
    "SELECT SUM(v) AS v STREAM g FROM s GROUP BY k EVERY 1m SELECT v STREAM w FROM g WHERE v != 0",
    "INDEX w ON s TTL 2m",
    "INDEX i ON s TTL 2m SELECT v STREAM w FROM i WHERE NOT expired",
    "INDEX i ON s TTL 2m SELECT SUM(v) AS v STREAM w FROM i GROUP BY k",
]
CLAUSES = [["", "FOR 2m"], ["", "UNTIL v < 3", "UNTIL v < 4 FOR 2m"], ["", "", "THROTTLE 5m"]]


def test_it_says_that_an_episode_is_open_just_when_one_is(tmp_path):
    outcomes = set()
    for seed in range(40):
        random, time, rows = Random(seed), START, ["k,ts,v"]
        text = f"""DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE STREAM s TOPIC 't' TIME ts {random.choice(STREAMS)}
            RULE r ON w WHEN v > 4 {" ".join(map(random.choice, CLAUSES))} DO ALERT 'log'"""
        for _ in range(25):
            time += random.choice([0, 20, 20, 60, 60, 400])
            dated = time - random.choice([0, 0, 0, 0, 50, 200])
            rows.append(f"{random.choice('aab')},{dated},{random.choice(['', 1, 2, 3, 6, 7, 8, 9])}")
        (tmp_path / "s.csv").write_text("\n".join(rows))
        trial = Trial(plan := check(text, built_in()), Files({"s": str(tmp_path / "s.csv")}))
        outputs = FileHistory(Period()).replay([trial], QuietSummary())
        firings = [fired.firing for _, some in outputs for fired in some.firings if fired.firing.key == {"k": "a"}]

        for at in [*(f.time for f in firings[:3]), *(random.randint(START, time) * SECOND for _ in range(3))]:
            question = Question(plan, plan.rules[0], {"k": "a"}, at, 4)
            print_explanation(found := explain(FileHistory(Period()), trial, question, QuietSummary()))
            is_open = sum(1 if f.status == "firing" else -1 for f in firings if f.time <= at) > 0
            assert (found["outcome"] in ("fired", "still firing")) == is_open, (seed, at, text, found["reason"])
            outcomes.add(found["outcome"])
    assert outcomes == {"fired", "still firing", "resolved", "did not fire", "no record"}
