"""How alerts that were already open are scored, what a range of time may change, and how figures are rounded."""

from random import Random

import pytest

from tests.support.command import objects, write
from tocsin.backtest.wording import spell_rate, spell_span
from tocsin.plugin import DAY, HOUR, MILLISECOND, MINUTE, SECOND

PLAN = """LET HOT = 80 DECLARE k STRING KEY, ts TIMESTAMP, v BIGINT STREAM s FILE 's.csv' TIME ts
RULE hot ON s WHEN v > ?HOT DO ALERT 'log'"""


def at(minute):
    return f"2024-01-01T{minute // 60:02}:{minute % 60:02}:00Z"


@pytest.fixture
def backtest(run, tmp_path):
    def backtest(values, incidents, *options):
        """`values` has those that aren't 50, by minute."""
        records = "\n".join(["k,ts,v", *(f"a,{at(m)},{values.get(m, 50)}" for m in range(200))])
        known = "\n".join(["key,start,end", *(f"a,{at(start)},{at(end)}" for start, end in incidents)])
        write(tmp_path, plan_rql=PLAN, s_csv=records, i_csv=known)
        return objects(run("backtest", "plan.rql", "--json", *options, *["--incidents=i.csv"] * bool(incidents)))

    return backtest


STANDING = "standing"


@pytest.mark.parametrize(
    ("alerts", "incidents", "options", "minutes_to_detect", "false_alarms"),
    [
        pytest.param([(95, 120)], [(100, 110)], [], [0], 0, id="an early warning"),
        pytest.param([(10, 120)], [(100, 110)], [], [STANDING], 1, id="open long before, and all through"),
        pytest.param([(10, 105)], [(100, 110)], [], [STANDING], 1, id="open for a part"),
        pytest.param([(10, 100)], [(100, 110)], [], [None], 1, id="ended as it began"),
        pytest.param([(0, 200)], [(50, 60), (100, 110)], [], [STANDING] * 2, 1, id="never ends"),
        pytest.param([(10, 103), (106, 108)], [(100, 110)], [], [6], 1, id="a new alert goes before a standing one"),
        pytest.param([(94, 120)], [(90, 96), (100, 110)], [], [4, STANDING], 0, id="has caught an earlier one"),
        pytest.param([(95, 120)], [(100, 110), (100, 115)], [], [0, 0], 0, id="warns of two at once"),
        pytest.param([(10, 120)], [(100, 110)], ["--from", at(90)], [STANDING], 0, id="open before the range"),
        pytest.param([(95, 120)], [(100, 110)], ["--from", at(98)], [0], 0, id="warned before the range"),
        pytest.param([(102, 104)], [(100, 110)], ["--from", at(105)], [2], 0, id="caught before the range"),
        pytest.param([(108, 109)], [(100, 110)], ["--to", at(105)], [8], 0, id="caught after the range"),
        pytest.param([(95, 120)], [(100, 110)], ["--to", at(100)], [], 0, id="warns of one after the range"),
    ],
)
def test_an_open_alert_catches_an_incident(backtest, alerts, incidents, options, minutes_to_detect, false_alarms):
    *outcomes, totals = backtest({m: 90 for alert in alerts for m in range(*alert)}, incidents, *options)
    assert [(o["kind"], o["standing"], o["seconds_to_detect"]) for o in outcomes] == [
        ("missed", False, None) if m is None else ("caught", True, None) if m == STANDING else ("caught", False, 60 * m)
        for m in minutes_to_detect
    ]
    assert (totals["false_alarms"], totals["standing"]) == (false_alarms, minutes_to_detect.count(STANDING))
    delays = [60 * m for m in minutes_to_detect if isinstance(m, int)]
    assert totals["seconds_to_detect"] == (delays[0] if delays else None)


@pytest.mark.parametrize("seed", range(5))
def test_two_ranges_add_up_to_the_whole_history(backtest, seed):
    random = Random(seed)
    values = {
        m + n: random.choice([85, 95, 95]) for m in random.sample(range(200), 8) for n in range(random.randrange(15))
    }
    incidents = [(start, start + random.randrange(20)) for start in random.sample(range(180), 8)]
    cut, options = at(random.choice(sorted(m for m in values if 0 < m < 200))), ["--against=plan.rql", "--set=HOT=90"]
    whole, *parts = (backtest(values, incidents, *options, *part) for part in ([], ["--to", cut], ["--from", cut]))
    for start, end in incidents:
        [outcome] = [line for line in whole if line.get("start") == at(start)]
        assert (outcome["kind"] == "caught") == any(values.get(m) == 95 for m in range(start, end + 1))
    assert {str(line) for line in whole[:-2]} == {str(line) for part in parts for line in part[:-2]}
    for figure in ("firings", "false_alarms", "pages"):
        assert whole[-2][figure] == sum(part[-2][figure] for part in parts)


def test_a_firing_that_has_moved_out_of_the_range_is_not_removed(backtest):
    change, *_ = backtest({59: 85, 60: 95}, [], "--against=plan.rql", "--set=HOT=90", "--to", at(60))
    assert change == change | {"kind": "moved", "now": {"time": at(60), "end": at(61)}}


def test_a_figure_is_marked_if_and_only_if_it_is_rounded():
    lengths = {
        DAY + HOUR: "1d 1h",
        DAY + MINUTE: "≈1d",
        HOUR + 1: "≈1h",
        90 * SECOND: "1m 30s",
        0: "0s",
        1500 * MILLISECOND: "1.5s",
        1501 * MILLISECOND: "≈1.5s",
        1: "0.001ms",
        0.5: "0.0005ms",
    }
    assert {length: spell_span(length) for length in lengths} == lengths
    rates = {0: "0.00", 0.25: "0.25", 1 / 3: "≈0.33", 0.00004: "4e-05", 1200: "1,200", 1200.5: "≈1,200"}
    assert {rate: spell_rate(rate) for rate in rates} == rates
