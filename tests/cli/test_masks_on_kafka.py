"""MASK in a running app."""

import json

import pytest

from tests.language.test_masks import CARD, OTHER, PSEUDONYM, assert_hidden
from tests.support.waiting import wait_for

PLAN = """DECLARE card STRING KEY MASK, pin BIGINT MASK, amount BIGINT STREAM s TOPIC '$APP.in'
DECLARE card STRING KEY, ts TIMESTAMP STREAM careless TOPIC '$APP.in' TIME ts
SELECT amount STREAM copy FROM s INTO TOPIC '$APP.out'
INDEX latest ON s TTL 1h
RULE big ON s WHEN amount > 100 DO ALERT 'hook' LABEL pin, DUMP -1 TO 1, SYSTEM 'cat > given; env >> given'
"""


def run_twice(app, hook):
    """Gives the logs, and the pseudonym that the firings of both runs have."""
    app.plan(PLAN, partitions=1)
    app.sink("hook", type="webhook", url=hook.url)
    app.send([(CARD, {"pin": 97531, "amount": 500}), (CARD, f'{{"pin": {OTHER}x'), (OTHER, {"pin": f"{OTHER}x"})])
    logs = [app.run_to_end().log]
    app.send([(CARD, {"pin": 97531, "amount": 5}), (CARD, {"pin": 97531, "amount": 700})])
    logs.append(app.run_to_end().log)
    [shown] = {json.loads(firing["key"])["card"] for firing in app.stored("firings")}
    return logs, shown


def test_only_the_state_and_output_topics_hold_the_value_and_a_pseudonym_outlives_its_worker(app, kafka, hook):
    logs, shown = run_twice(app, hook)
    wait_for(lambda: len(hook.accepted) == 3, "the notices")
    assert PSEUDONYM.fullmatch(shown)
    assert (len(app.dumps()), {path.split("/")[0] for path in app.dumps()}) == (2, {shown})
    given = (app.folder / "given").read_text()
    assert f"TOCSIN_FIRING_KEY={shown}" in given

    topics = [
        kafka.read(f"{app.name}.{name}")
        for name in ("firings", "dumps", "dead-letters", "journal", "plans", "timeline")
    ]
    assert len(topics[2]) == 6
    assert_hidden([[(m.key(), m.value()) for topic in topics for m in topic], logs, given, app.dumps()])
    assert_hidden(json.dumps(hook.accepted, default=str))
    assert {key for key, _ in app.outputs()} == {CARD, OTHER}


@pytest.mark.long
def test_the_commands_that_read_an_app_use_its_pseudonyms(app, hook):
    _, shown = run_twice(app, hook)
    query = app.command("query", f"SELECT * FROM latest WHERE card = '{shown}'", "--json")
    assert '"amount":700' in query.output.replace(" ", "")
    explained = app.command("explain", "--app", app.name, "--key", shown, "--json")
    assert (explained.objects[0]["outcome"], explained.objects[0]["exact"]) == ("fired", True)
    backtest = app.command("backtest", "plan.rql", "--app", app.name, "--from", "start", "--json")
    assert [each["id"] for each in backtest.objects if "id" in each] == [f["id"] for f in app.stored("firings")]
    assert "all 3 firings" in app.command("verify").output
    assert_hidden([(done.output, done.log) for done in (query, explained, backtest)])


@pytest.mark.long
def test_a_stored_rule_is_warmed_on_real_values_and_a_silence_goes_by_the_pseudonym(app, hook):
    text = (
        "DECLARE card STRING KEY MASK, pin BIGINT MASK STREAM s TOPIC '$APP.in' RULE any ON s WHEN TRUE DO ALERT 'log'"
    )
    app.plan(text, partitions=1)
    app.send([(CARD, {"pin": 97531}), (CARD, {"pin": 86420}), (OTHER, {"pin": 97531})])
    worker = app.start()
    app.await_commit()
    card, other = (firing["key"]["card"] for firing in app.firings())
    silence = "silences", "add", "--rule", "pins", "--for", "1h", "--reason", "known", "--where"
    app.command("rules", "install", "RULE pins ON s WHEN COUNT(DISTINCT pin : 1h) > 1 DO ALERT 'hook'")
    assert "give the pseudonym" in app.command(*silence, f"card = '{OTHER}'", code=2).log
    app.command(*silence, f"card = '{other}'")
    app.send([(OTHER, {"pin": 1})])
    wait_for(lambda: worker.metric("held_alerts") == 1 and hook.accepted, "one alert to be sent and one held")
    worker.stop()
    assert [notice["key"] for notice in hook.accepted] == [{"card": card}]
    assert "all 4 firings" in app.command("verify").output
    assert_hidden([worker.log, hook.accepted, app.stored("firings")])
