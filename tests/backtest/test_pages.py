"""The counts here are worked out from the manual's rules for delivery, or come from an embedded run's receiver."""

import json
from collections import Counter
from datetime import datetime, timedelta
from random import Random

import pytest

from tests.support.command import objects, write
from tests.support.webhook import Webhook
from tocsin.backtest.figures import pages
from tocsin.common.errors import UsageError

HEAD = """
LET HOT = 5
DECLARE host STRING KEY, ts TIMESTAMP, site STRING, v DOUBLE STREAM s FILE 'data.csv' TIME ts
"""
HOT = "RULE hot ON s WHEN v > ?HOT DO "
RISING = "SEVERITY CASE WHEN v > 8 THEN 'critical' ELSE 'warning' END"
MIDNIGHT = datetime(2025, 1, 6)
ROUTE = """
[sinks.teams]
type = "route"
default = "chat"
routes = [{ match = { site = "x" }, to = "pager" }, { min_severity = "critical", to = "pager" }]
"""


def sink(name, more="", url='{ env = "NOT_SET_ANYWHERE" }'):
    return f'[sinks.{name}]\ntype = "webhook"\nurl = {url}\n{more}\n'


def data(*records):
    """Each record has its minutes since midnight, its host and its value. A host's site is its first letter."""
    lines = [f"{host},{MIDNIGHT + timedelta(minutes=at)},{host[0]},{v}\n" for at, host, v in records]
    return "host,ts,site,v\n" + "".join(lines)


@pytest.fixture
def sinks(run, tmp_path):
    def sinks(rules, records, *arguments, settings=""):
        write(tmp_path, plan_rql=HEAD + rules, data_csv=data(*records), tocsin_toml=settings)
        lines = objects(run("backtest", "plan.rql", "--pages", "--json", *arguments))
        return {(line["sink"], *line["set"].values()): line for line in lines if line["kind"] == "pages"}

    return sinks


def kinds(sinks):
    return {" ".join(name): {kind: line[kind] for kind in pages.KINDS if line[kind]} for name, line in sinks.items()}


def hours(line):
    return {hour: count for hour, count in enumerate(line["by_hour"]) if count}


def test_reminders_rises_and_escalations_are_pages_and_ends_are_not(sinks):
    rules = HOT + f"ALERT 'pager' {RISING} REPEAT 1h ESCALATE TO 'boss' AFTER 15m"
    records = [(300, "x1", 6), (310, "x1", 0), (350, "x2", 6), (500, "x2", 9), (570, "x2", 0), (500_000, "x1", 0)]
    found = sinks(rules, records)
    assert kinds(found)["pager"] == {"alerts": 2, "reminders": 3, "rises": 1, "ends": 2}
    # The starts are at 05:00 and 05:50, the rise is at 08:20, and the reminders are at 06:50, 07:50 and 09:20.
    pager = found["pager",]
    assert (hours(pager), pager["pages"], pager["pages_at_night"]) == ({5: 2, 6: 1, 7: 1, 8: 1, 9: 1}, 6, 3)
    assert (found["boss",]["escalations"], found["boss",]["by_hour"][6], found["boss",]["ends"]) == (1, 1, 1)


def test_an_outage_is_one_page_for_each_site_also_in_a_sweep(sinks):
    rules = HOT + "ALERT 'pager' GROUP BY site UNLESS dark ON site\nRULE dark ON s WHEN v < 0 DO ALERT 'network'"
    records = [(60, f"{site}{n}", v) for site, v in {"x": 7, "y": 9, "z": 9}.items() for n in range(20)]
    records += [(60.1, "zgate", -1), (70, "y0", 0), *((90, host, 0) for _, host, _ in records), (91, "zgate", 0)]
    assert kinds(sinks(rules, records, "--sweep", "HOT=5,8")) == {
        "network 5": {"alerts": 1, "ends": 1},
        "network 8": {"alerts": 1, "ends": 1},
        "pager 5": {"alerts": 2, "updates": 1, "ends": 2},
        "pager 8": {"alerts": 1, "updates": 1, "ends": 1},
    }


def test_a_limit_holds_alerts_until_there_is_room_and_drops_those_that_end(sinks):
    records = [*((0, f"x{n}", 9) for n in range(7)), (30, "x6", 0), (600, "y", 0)]
    found = sinks(HOT + "ALERT 'pager'", records, settings=sink("pager", 'limit = "2/h"'))
    assert kinds(found) == {"pager": {"alerts": 6, "summaries": 1}}
    assert hours(found["pager",]) == {0: 3, 1: 2, 2: 2}


def test_a_route_pages_each_team_and_a_rise_adds_a_sink(sinks):
    records = [(0, "x1", 6), (1, "y1", 6), (2, "y2", 6), (3, "y2", 9), (4, "y2", 0)]
    found = sinks(HOT + f"ALERT 'teams' {RISING} LABEL site", records, settings=ROUTE + sink("pager") + sink("chat"))
    assert kinds(found) == {"chat": {"alerts": 2, "rises": 1, "ends": 1}, "pager": {"alerts": 2, "ends": 1}}


def test_hours_and_nights_are_those_of_the_zone_also_in_summer(sinks):
    times = [21 * 60 + 30, 29 * 60 + 30, (180 * 24 + 5) * 60 + 30]
    found = sinks(HOT + "ALERT 'pager'", [(at, f"x{at}", 9) for at in times], "--zone", "Europe/Berlin")["pager",]
    assert (hours(found), found["pages_at_night"], found["nights"]) == ({22: 1, 6: 1, 7: 1}, 2, 1)


def test_a_tumbling_window_pages_when_it_closes(sinks):
    rules = "SELECT MAX(v) AS top STREAM t FROM s GROUP BY host EVERY 6h\nRULE hot ON t WHEN top > 5 DO ALERT 'pager'"
    assert hours(sinks(rules, [(370, "x", 9), (2000, "y", 0)])["pager",]) == {12: 1}


def test_the_warm_up_inhibits_and_reminds_but_is_not_counted(sinks):
    rules = HOT + "ALERT 'pager' UNLESS dark\nRULE dark ON s WHEN v < 0 DO ALERT 'network' REPEAT 1h"
    period = "--from", "2025-01-06 01:30", "--to", "2025-01-06 04:00"
    assert kinds(sinks(rules, [(0, "gate", -1), (100, "x", 9), (900, "y", 0)], *period)) == {
        "network": {"reminders": 2}
    }


@pytest.mark.parametrize(("minute", "before", "after"), [(2, 0, 1), (5, 0, 1), (6, 1, 0)])
def test_a_group_that_waits_past_the_end_of_a_range_pages_in_the_next(sinks, minute, before, after):
    rules, records = HOT + "ALERT 'pager' GROUP BY site WAIT 5m", [(0, "x", 9), (60, "y", 0)]
    found = [sinks(rules, records, side, f"2025-01-06 00:{minute:02}") for side in ("--to", "--from")]
    assert [sum(line["pages"] for line in lines.values()) for lines in found] == [before, after]


def test_a_value_that_pages_nobody_keeps_its_row_in_a_sweep(sinks):
    found = sinks(HOT + "ALERT 'pager'", [(0, "x", 9)], "--sweep", "HOT=5,50")
    assert kinds(found) == {"pager 5": {"alerts": 1}, "pager 50": {}}


def test_records_without_times_have_no_night_and_a_plan_without_alerts_says_so(run, tmp_path, caplog):
    plan = "DECLARE v DOUBLE STREAM s FILE 'data.csv' RULE r ON s WHEN v > 5 DO ALERT 'pager'"
    write(tmp_path, plan_rql=plan, quiet_rql=plan.replace("ALERT 'pager'", "SYSTEM 'true'"), data_csv="v\n1\n9")
    totals, pager = objects(run("backtest", "plan.rql", "--pages", "--json", "--report=r.html"))
    assert (totals["pages"], totals["pages_at_night"], pager["nights"], pager["by_hour"]) == (1, None, None, None)
    assert "night" not in run("backtest", "plan.rql", "--pages")
    run("backtest", "quiet.rql", "--pages")
    assert "the plan has no ALERT" in caplog.text


def test_records_out_of_order_page_at_their_own_times(sinks):
    records = [(600, "x", 9), (690, "x", 0), (120, "y", 9), (210, "y", 0)]
    found = sinks(HOT + "ALERT 'pager' REPEAT 1h", records, "--order", "file")
    assert hours(found["pager",]) == {2: 1, 3: 1, 10: 1, 11: 1}


def test_endless_reminders_leave_the_count_out_and_say_so(run, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "MOST_STEPS", 100)
    write(tmp_path, plan_rql=HEAD + HOT + "ALERT 'pager' REPEAT 1s", data_csv=data((0, "x", 9), (10**5, "y", 0)))
    [totals] = objects(run("backtest", "plan.rql", "--pages", "--json", "--report", "r.html"))
    assert (totals["firings"], totals["pages"]) == (1, None)
    assert "too many reminders" in (tmp_path / "r.html").read_text()


def test_a_count_that_takes_long_has_to_be_asked_for(run, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(pages, "MOST_UNASKED", 3)
    records = [(n, f"x{n}", 9) for n in range(4)]
    write(tmp_path, plan_rql=HEAD + HOT + "ALERT 'pager' REPEAT 1h", data_csv=data(*records))

    def counts(*more):
        return [line["pages"] for line in objects(run("backtest", "plan.rql", "--json", *more)) if "rule" in line]

    assert counts("--sweep", "HOT=5") == [None]
    assert "add --pages" in caplog.text
    assert counts("--sweep", "HOT=5", "--pages") == [4]


def test_text_and_json_show_pages_and_only_add_lines_when_asked(run, tmp_path):
    rules = HOT + "ALERT 'pager'\nRULE cold ON s WHEN v < 0 DO ALERT 'pager', ALERT 'chat'"
    write(tmp_path, plan_rql=HEAD + rules, data_csv=data((0, "x", 9), (600, "x", -1)))
    lines = objects(run("backtest", "plan.rql", "--json", "--sweep", "HOT=5"))
    assert [(line["kind"], line["rule"], line["pages"], line["pages_at_night"]) for line in lines] == [
        ("totals", "hot", 1, 1),
        ("totals", "cold", 2, 0),
        ("totals", "(all)", 3, 1),
    ]
    rows = [line.split() for line in run("backtest", "plan.rql", "--pages", "--report", "r.html").splitlines()]
    assert ["pager", "2", "1", "1", "2", "1"] in rows
    assert ["pager", *"..1.........1..........."] in rows
    assert json.dumps("Pages by hour, in UTC; the night is 22:00 to 07:00") in (tmp_path / "r.html").read_text()


def test_a_wrong_zone_or_limit_is_named(run, tmp_path):
    write(tmp_path, plan_rql=HEAD + HOT + "ALERT 'pager'", data_csv=data((0, "x", 9)))
    write(tmp_path, tocsin_toml=sink("pager", 'limit = "often"'))
    with pytest.raises(UsageError, match="did you mean Europe/Berlin"):
        run("backtest", "plan.rql", "--zone", "Berlin")
    with pytest.raises(UsageError, match="limit is a count and a period"):
        run("backtest", "plan.rql", "--pages")
    assert "firing" in run("backtest", "plan.rql")


def wandering(seed, count):
    random = Random(seed)
    return [(n * 0.37, random.choice("xy") + str(random.randrange(4)), random.randrange(-1, 11)) for n in range(count)]


def test_shortcuts_and_shards_count_what_one_scheduler_a_sink_does(sinks, monkeypatch):
    rules = HOT + f"ALERT 'pager' {RISING}, ALERT 'chat'\nRULE cold ON s WHEN v < 0 EACH DO ALERT 'chat'"
    rules += f"\nRULE warm ON s WHEN v > 3 DO ALERT 'teams' {RISING} GROUP BY site, ALERT 'chat' REPEAT 50s"
    settings = ROUTE + sink("pager") + sink("chat")
    direct = sinks(rules, wandering(1, 300), settings=settings)
    monkeypatch.setattr("tocsin.delivery.simulation._Receivers.is_immediate", lambda *_: False)
    monkeypatch.setattr("tocsin.delivery.simulation._SHARDS", 1)
    assert sinks(rules, wandering(1, 300), settings=settings) == direct
    assert direct["pager",]["rises"]


@pytest.mark.long
def test_an_embedded_run_sends_what_a_backtest_counts(sinks, run):
    rules = HOT + "ALERT 'teams' SEVERITY 'warning' LABEL site GROUP BY site WAIT 41s UNLESS dark ON site"
    rules += "\nRULE dark ON s WHEN v < 0 DO ALERT 'network'"
    with Webhook() as pager, Webhook() as chat, Webhook() as network:
        hooks = {"pager": pager, "chat": chat, "network": network}
        settings = ROUTE + "".join(sink(name, url=f'"{hook.url}"') for name, hook in hooks.items())
        counted = kinds(sinks(rules, wandering(2, 600), settings=settings))
        assert not any(hook.requests for hook in hooks.values())
        run("run", "plan.rql")

    def kind(notice):
        return "ends" if notice["status"] == "resolved" else "updates" if notice.get("update") else "alerts"

    assert counted == {name: Counter(map(kind, hook.accepted)) for name, hook in hooks.items()}
    assert counted["pager"]["updates"]
