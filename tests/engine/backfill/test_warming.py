"""Starts, edits and stored rules that don't page, on a fake clock."""

import random
from collections import Counter

import pytest

from tests.support.driver import READINGS, built_in
from tests.support.simulation import START
from tests.support.warming import WarmedApp
from tocsin.language.analysis.cold_dependents import dependents
from tocsin.language.analysis.state_parts import new_parts
from tocsin.language.analysis.warm_up_reach import reach
from tocsin.language.check.plan import check
from tocsin.plugin import HOUR, MINUTE, SECOND

ALERT = "DO ALERT 'log'"
PODS = "DECLARE k STRING KEY, ts TIMESTAMP, service STRING STREAM s TOPIC 't' TIME ts INDEX pods ON s TTL 30s\n"
GROUPS = "SELECT COUNT(*) AS alive STREAM services FROM pods GROUP BY service\n"
PAIR = """DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE STREAM readings TOPIC 'r' TIME ts
DECLARE k STRING KEY, ts TIMESTAMP, wanted DOUBLE STREAM settings TOPIC 'w' TIME ts
SELECT v - wanted AS excess STREAM drift FROM readings + settings
RULE hot ON drift WHEN excess > 5 DO ALERT 'log'
"""


def steady(keys, seconds, value, step=10):
    """The keys take turns, a second apart."""
    return [(t + n, key, t + n, value(key, t + n)) for t in range(0, seconds, step) for n, key in enumerate(keys)]


def pages(app):
    return [page[:3] for page in app.pages]


@pytest.mark.parametrize(("warm_up", "notices"), [(None, 0), (0, 10)])
def test_a_wider_window_sends_no_false_notices(warm_up, notices):
    plan = READINGS + "RULE few ON s WHEN COUNT(* : {}) < 20 AND v > 0 " + ALERT
    records = steady("abcde", 1200, lambda key, t: float(t > 400))
    app = WarmedApp(plan.format("5m"), 2).send(records).run(600).edit(plan.format("6m"), warm_up).run(620)
    assert app.waiting == ({"rule few on s"} if warm_up is None else set())
    assert len((app.warm() if app.waiting else app).run(1200).pages) == notices


def test_a_setpoint_from_before_the_first_start_counts():
    app = WarmedApp(PAIR, 2).send([(-86_400, "a", -86_400, 20.0)], "settings")
    app.send([(t, "a", t, 30.0 if t >= 20 else 21.0) for t in range(0, 100, 5)], "readings")
    assert pages(app.start_at(10).run(12).warm().run(100)) == [("firing", "a", 20)]


@pytest.mark.parametrize("how", ["start", "edit"])
def test_a_new_live_group_knows_all_its_members(how):
    plan = PODS + GROUPS + f"RULE too_few ON services WHEN alive < 3 UNTIL alive > 5 {ALERT}"
    beats = [beat for beat in steady("abcde", 400, lambda *_: "web") if beat[0] < 200 or beat[1] in "ab"]
    app = WarmedApp(plan if how == "start" else PODS, 3).send(beats)
    app = app.start_at(101) if how == "start" else app.run(101).edit(plan)
    # The third pod to fall silent was last heard at 194.
    assert pages(app.run(105).warm().run(390)) == [("firing", "web", 224)]


def test_records_meanwhile_are_judged_once_it_is_warm_and_other_rules_go_on():
    plan = READINGS + "SELECT v, AVG(v : {}) AS mean STREAM m FROM s\n"
    plan += f"RULE slow ON m WHEN mean > 50 {ALERT} RULE quick ON m WHEN v > 500 {ALERT}"
    values = {("open", t): 60.0 for t in range(100)} | {("spike", 110): 1000.0}
    records = [(t, key, t, values.get((key, t), 0.0)) for t in range(200) for key in ("open", "spike")]
    app = WarmedApp(plan.format("9s")).send(records).run(100).edit(plan.format("10s")).run(150, restarts=[120])
    assert app.pages == [("firing", "open", 0, 0), ("firing", "spike", 110, 110), ("resolved", "spike", 111, 111)]
    assert [
        (f.rule, f.status, f.key["k"], f.time // SECOND - START, f.index) for f in app.warm().run(200).fired[3:]
    ] == [
        ("slow", "resolved", "open", 101, 101),
        ("slow", "firing", "spike", 110, 110),
        ("slow", "resolved", "spike", 120, 120),
    ]
    assert app.fired[3].episode == app.fired[0].id


def test_an_alert_that_would_be_open_opens_with_the_newest_record_and_one_that_is_over_does_not():
    plan = (
        READINGS + f"RULE hot ON s WHEN MIN(v : 1m) > 5 FOR 2m {ALERT} RULE each ON s WHEN MIN(v : 1m) > 5 EACH {ALERT}"
    )
    heat = {"open": range(999), "over": range(280), "pending": range(200, 999)}
    records = [(t, key, t, 6.0 + t if t in hot else 0.0) for t in range(0, 400, 10) for key, hot in heat.items()]
    app = WarmedApp(plan).send(records).start_at(300).run(305).warm().run(400)
    hot = [(f.key["k"], f.time // SECOND - START, f.record["v"]) for f in app.fired if f.rule == "hot"]
    assert hot == [("open", 290, 296.0), ("pending", 370, 376.0)]
    assert min(f.time for f in app.fired if f.rule == "each") == (START + 300) * SECOND


@pytest.mark.parametrize("hold", [0, 60])
def test_an_entry_that_expired_before_the_start_does_not_page_and_one_that_expires_after_it_does(hold):
    plan = PODS + f"RULE silent ON pods WHEN expired FOR {hold}s {ALERT}"
    app = WarmedApp(plan).send([(55, "gone", 55, "web"), (80, "going", 80, "web")])
    assert pages(app.start_at(100, warm_up=600).run(102).warm().run(115 + hold)) == [("firing", "going", 110 + hold)]


def test_a_warm_up_lets_a_rule_with_no_duration_open():
    plan, records = (
        READINGS + f"RULE door ON s WHEN v = 1 {ALERT}",
        [(0, "a", 0, 1.0), (1, "b", 1, 1.0), (2, "b", 2, 0.0)],
    )
    assert not WarmedApp(plan).send(records).start_at(100).waiting
    assert pages(WarmedApp(plan).send(records).start_at(100, warm_up=600).warm()) == [("firing", "a", 0)]


def test_an_output_topic_gets_nothing_for_old_input_and_whole_values_for_the_rest():
    plan = READINGS + "SELECT COUNT(* : 10s) AS n STREAM counts FROM s INTO TOPIC 'a'\n"
    plan += "SELECT COUNT(*) AS n STREAM minutes FROM s GROUP BY k EVERY 1m GRACE 0s INTO TOPIC 'b'"
    app = WarmedApp(plan).send(steady("a", 245, lambda *_: 1.0, step=1)).start_at(90).run(130)
    assert not app.streams
    assert app.warm().run(245).totals("minutes", "n") == {60: [60], 120: [60], 180: [60]}
    assert [row["n"] for row in app.streams["counts"]] == [10] * 155


def test_a_delayed_firing_dumps_the_records_around_its_own():
    plan = READINGS + "RULE high ON s WHEN SUM(v : {}) > 0 ONCE DO DUMP -2 TO 2"
    app = WarmedApp(plan.format(2)).send(steady("a", 300, lambda _, t: float(t == 110), step=1)).run(100)
    [dump] = app.edit(plan.format(3), warm_up=20).run(250).warm().files.values()
    assert ([record[1] for record in dump.records], dump.complete) == ([108, 109, 110, 111], True)


def test_rules_that_share_a_variable_wait_together_and_history_sets_none():
    plan = f"VAR seen = 0 {READINGS} RULE count ON s WHEN v > 0 DO SET ?seen = ?seen + 1\n"
    rule = f"RULE tenth ON s WHEN ?seen IN (10, 25, 40) AND COUNT(* : 5s) = 5 EACH {ALERT}"
    app = WarmedApp(plan).send(steady("a", 50, lambda *_: 1.0, step=1)).run(20).store(rule)
    assert app.waiting == {"rule count on s", "rule tenth on s"}
    assert pages(app.run(30).warm().run(50)) == [("fired", "a", 25), ("fired", "a", 40)]


def test_each_stored_rule_judges_from_its_own_start():
    first, second = (f"RULE {name} ON s WHEN COUNT(* : 20s) = 2 EACH {ALERT}" for name in ("first", "second"))
    app = WarmedApp(READINGS).send(steady("a", 100, lambda *_: 1.0)).run(45).store(first).run(65).store(first, second)
    fired = [(f.rule, f.time // SECOND - START) for f in app.run(85).warm().run(100).fired]
    assert sorted(fired) == [*(("first", t) for t in range(50, 100, 10)), *(("second", t) for t in range(70, 100, 10))]


def test_a_new_total_of_a_hopping_window_is_warmed_with_its_flushed_periods():
    plan = READINGS + "SELECT COUNT(*) AS n{} STREAM g FROM s GROUP BY k EVERY 10s OVER 1m GRACE 0s INTO TOPIC 'g'"
    app = WarmedApp(plan.format("")).send(steady("a", 200, lambda _, t: float(t), step=2)).run(105)
    app.edit(plan.format(", COUNT(v) AS c, COUNT(DISTINCT v) AS d")).run(125).warm().run(200)
    later = [(row["n"], row["c"], row["d"]) for row in app.streams["g"] if row["window_end"] > (START + 105) * SECOND]
    assert later == [(30, 30, 30)] * 9


SITES = "DECLARE k STRING KEY, ts TIMESTAMP, site STRING, v BIGINT STREAM s TOPIC 't' TIME ts\n"
BY_SITE = "SELECT v STREAM r FROM s PARTITION BY site\n"
PLANS = [
    ("", "SELECT v STREAM r FROM s", "AVG(v * 1.0 : 6) > 5"),
    ("", "SELECT v STREAM r FROM s", "RATE(v : 30s) > 1.2 OR INCREASE(v : 4) < 8"),
    ("", "SELECT v STREAM r FROM s", "COUNT(DISTINCT v : 20s) > 4 AND LAG(v : 2) > 2 FOR 5s"),
    (BY_SITE, "", "SUM(v : 40s) > 100 AND v > 6 EACH"),
    (BY_SITE, "", "AVG(v * 1.0 : 40s) > 5 FOR 3s"),
    ("", "SELECT SUM(v) AS v STREAM r FROM s GROUP BY k EVERY 20s GRACE 2s", "v > 20"),
    (
        "SELECT v STREAM sites FROM s PARTITION BY site\n",
        "SELECT INCREASE(v) AS v STREAM r FROM sites GROUP BY site EVERY 20s GRACE 2s",
        "SUM(v : 2) > 70 EACH",
    ),
    (
        "SELECT SUM(v) AS v STREAM g FROM s GROUP BY site EVERY 10s GRACE 2s\n",
        "SELECT 1 AS one, MAX(v) AS v STREAM r FROM g GROUP BY one EVERY 30s GRACE 2s",
        "v > 30 EACH",
    ),
    ("INDEX i ON s TTL 7s\n", "SELECT SUM(v) AS v STREAM r FROM i GROUP BY site", "v > 12 FOR 2s"),
    ("", "SELECT SUM(v) AS v STREAM r FROM s GROUP BY ROLLUP(site, k) EVERY 20s GRACE 2s", "v > LAG(v : 1) EACH"),
    ("SELECT v STREAM low FROM s WHERE v < 3\n", "SELECT s.v - low.v AS v STREAM r FROM s + low", "v > 7 EACH"),
    ("", "SELECT COUNT(DISTINCT v) AS v STREAM r FROM s GROUP BY k EVERY 5s OVER 30s GRACE 2s", "v > 4"),
    ("", "SELECT SUM(v) AS v STREAM r FROM s GROUP BY site EVERY 2s FILL 6s GRACE 2s HAVING v < 9", "v < 1"),
    ("", "INDEX r ON s TTL 9s", "expired EACH"),
    ("", "INDEX r ON s TTL 9s", "v > 5 AND NOT expired FOR 3s"),
]
# The plans take turns at the three ways to be warmed, and `make soak` tries the rest.
WARMINGS = [
    pytest.param(*plan, how, marks=() if n % 3 == turn else pytest.mark.long)
    for n, plan in enumerate(PLANS)
    for turn, how in enumerate(["start", "edit", "store"])
]


@pytest.mark.parametrize(("before", "added", "condition", "how"), WARMINGS)
def test_a_warmed_rule_judges_as_one_that_was_there_all_along(before, added, condition, how):
    chance = random.Random(condition + how)
    keys = {key: chance.choice("xy") for key in "abcdef"}
    records = [
        (t, k, t, site, chance.randrange(11)) for t in range(400) for k, site in keys.items() if chance.random() < 0.2
    ]
    rule, start, partitions = f"RULE r ON r WHEN {condition} {ALERT}", chance.randrange(200, 230), chance.choice([1, 3])
    plan, warm = f"{SITES}{before}{added}\n", start + chance.choice([1, 40])
    all_along = WarmedApp(plan + rule, partitions).send(records).run(start)
    settled = len(all_along.pages)
    app = WarmedApp({"start": plan + rule, "edit": SITES + before, "store": plan}[how], partitions).send(records)
    app = app.start_at(start, 150) if how == "start" else app.run(start)
    app = app.edit(plan + rule, 150) if how == "edit" else app.store(rule, warm_up=150) if how == "store" else app
    app.run(warm, restarts=[start + 20]).warm().run(400, restarts=[warm + 1])

    def after(app, first):
        """Around the start, rows on their way through a shuffle differ, and an open alert opens then."""
        return Counter(page[:-1] for page in app.pages[first:] if start + 10 < page[-2] < 360)

    assert after(app, 0) == after(all_along.run(400), settled)
    assert len(after(app, 0)) > 1


@pytest.mark.parametrize("partitions", [1, 4])
@pytest.mark.parametrize("source", [SITES, SITES.replace("TIME ts", "TIME ts REORDER 5s")])
def test_an_edit_judges_every_record_and_flushes_every_window_once_though_rows_are_in_the_shuffle(source, partitions):
    plan = source + BY_SITE + "RULE r ON r WHEN COUNT(* : {0}) > 0 EACH DO ALERT 'log'\n"
    plan += "SELECT SUM(v) AS v{1} STREAM g FROM s GROUP BY site EVERY 10s GRACE 8s INTO TOPIC 'g'"
    records = [(t, key, t, "x", 1) for t in range(200) for key in "abcdef"]
    app = WarmedApp(plan.format("20s", ""), partitions).send(records).run(95)
    app.edit(plan.format("21s", ", COUNT(*) AS n")).run(125).warm().run(200)
    assert sorted(time for _, time in app.firings("fired") if time < 180) == [t for t in range(180) for _ in range(6)]
    assert {start: v for start, v in app.totals("g", "v").items() if start < 170} == {
        t: [60] for t in range(0, 170, 10)
    }
    assert {row["n"] for row in app.streams["g"] if "n" in row} == {60}


def test_a_window_on_a_signal_is_warmed_and_its_records_keep_their_numbers():
    plan = READINGS.replace("STREAM s", "STREAM s, 1") + f"RULE other ON s WHEN v < 0 {ALERT}"
    app = WarmedApp(plan).send(steady("a", 60, lambda _, t: float(t), step=1))
    app.run(30).store(f"RULE r ON s WHEN SUM(v : 10) IN (265, 405) EACH {ALERT}").run(40).warm().run(60)
    assert [(firing.index, firing.record["v"]) for firing in app.fired] == [(31, 31), (45, 45)]


def cold(old, new):
    plan = check(new, built_in())
    parts = [part for part in new_parts(old and check(old, built_in()), plan) if part.kind != "episodes"]
    waiting = dependents(plan, parts)
    return waiting, {source: tuple(lengths) for source, lengths in reach(plan, parts, waiting).items()}


def test_the_reach_is_what_the_durations_add_up_to():
    minutes = READINGS + "SELECT SUM(v) AS v STREAM g FROM s GROUP BY k EVERY 1m GRACE 10s\n"
    assert cold(None, minutes + f"RULE r ON g WHEN MAX(v : 5m) > 1 FOR 2m {ALERT}")[1] == {"s": (490 * SECOND,) * 2}
    assert cold(None, minutes + f"RULE r ON g WHEN MAX(v : 3) > 1 {ALERT}")[1] == {"s": (250 * SECOND,) * 2}
    assert cold(None, READINGS + f"RULE r ON s WHEN MAX(v : 3) > 1 FOR 1m {ALERT}")[1] == {"s": (MINUTE, HOUR + MINUTE)}
    assert cold(None, READINGS + f"RULE r ON s WHEN RATE(v : 1m) > 1 {ALERT}")[1] == {"s": (2 * MINUTE,) * 2}
    assert cold(None, PAIR)[1] == {"readings": (0, 0), "settings": (float("inf"),) * 2}


@pytest.mark.parametrize(
    "edit", [("> 1", "> 2"), ("FOR 1m", "FOR 2m"), ("RULE r", "RULE q RENAMED FROM r"), ("'log'", "'log' MESSAGE 'x'")]
)
def test_an_edit_that_needs_no_new_state_warms_nothing(edit):
    plan = READINGS + f"RULE r ON s WHEN MAX(v : 5m) > 1 FOR 1m {ALERT}"
    assert cold(plan, plan.replace(*edit)) == (set(), {})


def test_signals_that_are_combined_by_number_are_not_warmed():
    plan = "DECLARE v DOUBLE STREAM a, 1 TOPIC 'a' SELECT a.v AS v STREAM late FROM a > 2\n"
    plan += "RULE r ON late WHEN MAX(v : 3) > 1 "
    assert cold(None, plan + ALERT) == (set(), {})


def test_a_rise_that_came_while_the_rule_was_warmed_is_made_afterwards():
    plan = READINGS + f"RULE hot ON s WHEN v > 0 {ALERT} "
    plan += "SEVERITY CASE WHEN MIN(v : {}) > 5 THEN 'critical' ELSE 'warning' END"
    records = steady("a", 200, lambda _, t: 9.0 if 110 <= t < 140 else 1.0, step=1)
    app = WarmedApp(plan.format("9s")).send(records).run(100).edit(plan.format("10s")).run(150)
    assert pages(app) == [("firing", "a", 0)]
    assert pages(app.warm().run(200)) == [("firing", "a", 0), ("updated", "a", 119)]
