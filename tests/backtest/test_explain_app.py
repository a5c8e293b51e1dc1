"""`explain --app` tells what the app did."""

import time

import pytest

from tests.support.waiting import wait_for
from tocsin.plugin import MILLISECOND, format_time
from tocsin.rules import Rules

PLAN = """DECLARE k STRING KEY, ts TIMESTAMP, site STRING, v BIGINT STREAM s TOPIC '$APP.in' TIME ts
RULE high ON s WHEN v > 50 DO ALERT 'hook'
RULE gone ON s WHEN v = 60 EACH DO ALERT 'log'
SELECT site, COUNT(*) AS n STREAM sites FROM s GROUP BY site EVERY 10s GRACE 1s
RULE busy ON sites WHEN n >= 2 DO ALERT 'hook'
"""
THEN = 1_400_000_000_000


def at(second):
    return format_time((THEN + 1000 * second) * MILLISECOND)


@pytest.fixture
def send(app):
    def send(second, v, key="a"):
        app.send([(key, {"ts": THEN + 1000 * second, "site": f"site {key}", "v": v})], partition=0)

    return send


@pytest.fixture
def ask(app):
    def ask(rule, key, second, *more):
        arguments = f"--rule={rule}", f"--key={key}", f"--at={at(second)}", f"--app={app.name}"
        [found] = app.command("explain", *arguments, "--json", *more).objects
        return found

    return ask


@pytest.mark.long
def test_it_follows_edits_stored_rules_and_dead_letters_and_never_denies_a_page(app, kafka, hook, send, ask):
    app.plan(PLAN, partitions=2)
    send(0, 60)
    send(5, 10)
    app.run_to_end()
    rules = Rules(kafka.address, app.name, actor="ada")
    rules.install("RULE low ON s WHEN v < 5 DO ALERT 'hook'")
    app.plan(PLAN.replace("v > 50", "v > 90").replace("RULE gone", "RULE other"))
    send(20, 3)
    send(21, 70)
    app.send([("a", {"ts": "soon", "v": 99})], partition=0, timestamp=THEN + 22_000)
    app.run_to_end()
    rules.archive("low")
    send(60, 1)
    send(41, 1, "b")
    app.run_to_end()

    page = ask("high", "a", 0, "plan.rql")
    assert (page["outcome"], page["text"], page["exact"]) == ("fired", "WHEN v > 50", True)
    assert page["before"] == next(firing for firing in app.firings() if firing["rule"] == "high")
    assert page["notes"] == ["the rule has been changed since, and is now WHEN v > 90"]
    missed = ask("high", "a", 25)
    assert (missed["outcome"], missed["text"]) == ("did not fire", "WHEN v > 90")
    assert missed["reason"].startswith("v > 90 is false; s refused 1 record of the key: field ts")
    assert missed["dead_letters"]["nearest"][0]["place"] == f"{app.input} partition 0 offset 4"
    stored = ask("low", "a", 20)
    assert (stored["outcome"], stored["rule_version"]) == ("fired", 1)
    assert [(change["change"], change["actor"]) for change in stored["changes"]] == [
        ("install", "ada"),
        ("archive", "ada"),
    ]
    assert ask("gone", "a", 0)["notes"] == ["the app no longer runs this rule"]
    assert "b" not in {letter["fields"]["k"] for letter in missed["dead_letters"]["nearest"]}
    late = ask("busy", "site b", 45)
    assert (late["outcome"], late["reason"].endswith("sites refused 1 record of the key: late")) == ("no record", True)

    # With the records gone, only the firings are left to go by.
    kafka.expire(app.input, {0: 2})
    page = ask("high", "a", 0)
    assert (page["outcome"], page["exact"]) == ("fired", False)
    assert "retention has deleted" in page["notes"][0]
    text = app.command("explain", f"--app={app.name}", "--rule=low", "--key=a", f"--at={at(20)}").output
    assert all(part in text for part in ("rule low (stored, version 1)", "Fired: the condition is true", "Note: "))


@pytest.mark.long
def test_a_replay_that_differs_from_the_app_does_not_have_the_last_word(app, kafka, send, ask):
    app.plan(PLAN, partitions=1)
    send(0, 60)
    app.run_to_end()
    send(1, 10)
    send(2, 60, "b")
    app.command("reset", "offsets", "--topic", app.input, "--from", "end", "--yes")
    send(3, 60)
    app.run_to_end()

    assert (found := ask("high", "a", 1))["exact"] and found["outcome"] != "resolved"
    # A backtest reads the records that the app has skipped.
    skipped_end, skipped_start = ask("high", "a", 1, "--from=start"), ask("high", "b", 2, "--from=start")
    assert "not repeated exactly" in skipped_end["notes"][0]
    assert (skipped_end["outcome"], skipped_start["outcome"]) == ("still firing", "did not fire")
    assert "the app's firings topic has no such firing" in skipped_start["reason"]
    assert "takes no --set" in app.command("explain", f"--app={app.name}", "--set=A=1", code=2).log


def test_it_tells_of_a_tumbling_window_that_idle_time_judged_early(app, hook, send, ask):
    app.plan(PLAN.replace("BY site EVERY 10s", "BY k, site EVERY 1s"), partitions=1)
    worker = app.start()
    send(0, 1)
    send(0, 1)
    wait_for(lambda: hook.accepted, "the early page")
    found = ask("busy", "a", 0, "--key=site a")
    worker.stop()
    assert (found["outcome"], found["exact"]) == ("fired", True)
    assert "ahead of its flush" in found["reason"]
    assert found["again"]["when"][0]["values"] == {"n": 2}


@pytest.mark.long
def test_it_tells_of_what_a_rule_did_with_the_records_that_it_was_warmed_with(app, kafka, hook, send, ask):
    app.plan(PLAN, partitions=1)
    now = int(time.time()) - THEN // 1000
    send(now - 2, 1)
    app.run_to_end()
    Rules(kafka.address, app.name).install("RULE many ON s WHEN COUNT(* : 10m) >= 2 DO ALERT 'hook'")
    send(now - 1, 1)
    send(now, 1)
    app.run_to_end()

    [page] = [firing for firing in app.firings() if firing["rule"] == "many"]
    assert page["time"] == at(now - 1)
    fired, later = ask("many", "a", now - 1), ask("many", "a", now)
    assert (fired["outcome"], fired["exact"], fired["before"]) == ("fired", True, page)
    assert (later["outcome"], "once it was warm" in fired["reason"]) == ("still firing", True)
