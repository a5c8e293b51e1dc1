"""Rules that change while two workers run."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.support.waiting import wait_for
from tocsin.kafka.client.cluster import Cluster
from tocsin.rules import Conflict, PlanError, Rules, UsageError

PLAN = """DECLARE k STRING KEY, site STRING, v BIGINT STREAM s TOPIC '$APP.in'
SELECT k, v STREAM sites FROM s PARTITION BY site
"""
HIGH = "RULE high ON s WHEN v > {} DO ALERT 'hook' MESSAGE '{}'"
KEYS = "abcdef"


def send(app, v):
    app.send((key, {"site": "x", "v": v}) for key in KEYS)


def opened(kafka, app):
    return Rules(kafka.address, app.name, actor="tests")


@pytest.mark.long
def test_versions_duplicates_conflicts_and_history(app, kafka):
    app.plan(PLAN + "DECLARE v BIGINT STREAM keyless TOPIC '$APP.in'", partitions=2)
    app.await_shares([app.start("--instance", name) for name in "ab"])
    rules = opened(kafka, app)

    def outcome(result):
        return result.version, result.seq, result.duplicate

    assert outcome(rules.install(HIGH.format(1, "one"), provenance={"review": 7})) == (1, 1, False)
    assert outcome(rules.install(HIGH.format(1, "one"))) == (1, 1, True)
    with pytest.raises(Conflict, match="installed already, at version 1"):
        rules.install(HIGH.format(2, "one"))
    assert outcome(rules.update(HIGH.format(1, "two"), expected_version=1)) == (2, 2, False)
    assert outcome(rules.update(HIGH.format(1, "two"), expected_version=1)) == (2, 2, True)
    assert len(kafka.read(f"{app.name}.rules")) == 2
    with pytest.raises(UsageError, match="no stored rule other"):
        rules.update("RULE other ON s WHEN v DO ALERT 'log'")
    with pytest.raises(Conflict, match="is at version 2, and not 1"):
        rules.archive("high", expected_version=1)

    def race(limit):
        try:
            return opened(kafka, app).update(HIGH.format(limit, "two"), expected_version=2).version
        except Conflict as error:
            return str(error)

    with ThreadPoolExecutor() as racers:
        assert sorted(racers.map(race, [5, 6, 7]), key=str) == [3, *["the rule high is at version 3, and not 2"] * 2]
    assert rules.update(HIGH.format(1, "one")).version == 4
    assert outcome(rules.archive("high", expected_version=4, reason="noisy")) == (5, 5, False)
    assert rules.archive("high", expected_version=4).duplicate
    with pytest.raises(Conflict, match="is archived"):
        rules.update(HIGH.format(1, "one"))
    assert app.command("rules", "install", HIGH.format(1, "one"), "--json", "--actor", "ops").objects == [
        {"rule": "high", "version": 6, "seq": 6, "duplicate": False}
    ]
    history = app.command("rules", "history", "high", "--json").objects
    assert [(change["change"], change["generation"], change["actor"]) for change in history] == [
        ("install", 0, "tests"),
        ("update", 0, "tests"),
        ("update", 1, "tests"),
        ("update", 2, "tests"),
        ("archive", 2, "tests"),
        ("install", 3, "ops"),
    ]
    assert (history[0]["provenance"], history[4]["reason"]) == ({"review": 7}, "noisy")
    assert [history[n]["text"] for n in (0, 1, 3)] == [HIGH.format(1, word) for word in ("one", "two", "one")]
    assert [(rule["rule"], rule["version"]) for rule in rules.current()] == [("high", 6)]

    assert rules.update(HIGH.format(1, "one"), provenance={"text": "x" * (4096 - len('{"text":""}'))}).version == 7
    with pytest.raises(UsageError, match="at most 4 KiB"):
        rules.update(HIGH.format(3, ""), provenance={"text": "x" * 4096})
    with pytest.raises(UsageError, match="no sink 'hok': did you mean hook"):
        rules.install("RULE r ON s WHEN v DO ALERT 'hok'")
    with pytest.raises(PlanError, match="may not use SYSTEM"):
        rules.install("RULE r ON s WHEN v DO SYSTEM 'true'")
    with pytest.raises(UsageError, match="keyless has no KEY and its topic has 2 partitions"):
        rules.install("RULE r ON keyless WHEN v DO ALERT 'log'")
    with pytest.raises(PlanError, match="must be UTF-8"):
        rules.install("RULE r ON s WHEN v DO ALERT 'log' MESSAGE '\udcff'")
    app.plan(PLAN.replace("v BIGINT", "w BIGINT").replace("k, v", "k"))
    assert "the stored rule high doesn't suit this plan: s has no field v" in app.command("run", "plan.rql", code=2).log


@pytest.mark.long
def test_a_new_threshold_and_its_rollback_keep_the_window(app, kafka):
    app.plan(PLAN, partitions=2)
    app.run_to_end()
    rules, few = opened(kafka, app), "RULE few ON s WHEN COUNT(* : 1h) < {} AND v > 0 DO ALERT 'log'"

    def firings_after(v):
        send(app, v)
        app.run_to_end()
        return [(firing["status"], firing["rule_version"]) for firing in app.firings() if firing["key"]["k"] == "a"]

    rules.install(few.format(2))
    for _ in range(3):
        send(app, 0)
    rules.update(few.format(4))
    assert firings_after(1) == []
    rules.update(few.format(10))
    assert firings_after(1) == [("firing", 3)]
    assert "is at version 4" in app.command("rules", "rollback", "few", "--to", "2").output
    assert rules.rollback("few", 2, expected_version=3).duplicate
    assert firings_after(1) == [("firing", 3), ("resolved", 3)]
    with pytest.raises(Conflict, match="is at version 4, and not 3"):
        rules.rollback("few", 1, expected_version=3)
    rules.archive("few")
    with pytest.raises(UsageError, match="no text at version 5: choose from 1, 2, 3, 4"):
        rules.rollback("few", 5)
    assert rules.rollback("few", 1).version == 6
    assert [(c["change"], c["text"], c["reason"]) for c in rules.history("few")[3::2]] == [
        ("update", few.format(4), "rolled back to version 2"),
        ("install", few.format(2), "rolled back to version 1"),
    ]


def test_rules_judge_all_that_follows_and_no_backlog_through_a_kill(app, kafka, hook):
    app.plan(PLAN, partitions=3)
    app.run_to_end()
    rules = opened(kafka, app)
    send(app, 9)
    rules.install(HIGH.format(1, "one"))
    rules.install("RULE each ON sites WHEN v > 0 EACH DO ALERT 'log'")
    send(app, 2)

    def notices():
        return sorted({(n["key"]["k"], n["index"], n["status"], n["message"]) for n in hook.accepted})

    workers = [app.start("--instance", name) for name in "ab"]
    app.await_shares(workers)
    expected = [(key, 0, "firing", "one") for key in KEYS]
    wait_for(lambda: notices() == expected, "the alerts")
    app.await_deliveries()

    # The episodes stay open under the new condition, until that ends them.
    rules.update(HIGH.format(3, "two"))
    send(app, 4)
    workers[0].kill()
    workers[0] = app.start("--instance", "a")
    send(app, 3)
    send(app, 5)
    expected += [(key, *rest) for key in KEYS for rest in [(2, "resolved", "one"), (3, "firing", "two")]]
    wait_for(lambda: notices() == sorted(expected), "the new rule's alerts")

    rules.archive("high")
    rules.archive("each")
    send(app, 6)
    expected += [(key, 3, "resolved", "two") for key in KEYS]
    wait_for(lambda: notices() == sorted(expected), "the ends of the alerts")
    for worker in workers:
        worker.stop()
    app.run_to_end()

    firings = app.firings()
    assert sorted(f["record"]["v"] for f in firings if f["rule"] == "each") == sorted([2, 4, 3, 5] * len(KEYS))
    assert len({firing["id"] for firing in firings}) == len(firings) == 8 * len(KEYS)
    assert f"all {len(firings)} firings" in app.command("verify").output


@pytest.mark.long
def test_only_a_new_life_resets_a_window_and_an_archive_leaves_no_state(app, kafka, hook):
    def feed(*values):
        """All at one time, so that only the generation can tell ids apart."""
        app.send((key, {"t": "2024-01-01T00:00:00Z", "v": v}) for v in values for key in KEYS)

    def windows():
        state = {message.key(): message.value() for message in kafka.read(f"{app.name}.state")}
        return sum(b"window:" in value or b"last:" in value for value in state.values() if value)

    rule = "RULE two ON s WHEN SUM(v : 2) > {} EACH DO ALERT 'hook' MESSAGE '{}'"
    app.plan("DECLARE k STRING KEY, t TIMESTAMP, v BIGINT STREAM s TOPIC '$APP.in' TIME t", partitions=2)
    app.await_shares([app.start("--instance", name) for name in "ab"])
    rules = opened(kafka, app)
    hook.answers.append((400, {}))  # One is set aside, and holds up no other.
    feed(1)
    rules.install(rule.format(0, "a"), warm_up=timedelta(0))
    feed(2)
    rules.update(rule.format(0, "b"))
    feed(3)
    rules.update(rule.format(1, "b"))
    feed(4, 5)
    wait_for(lambda: len(hook.requests) == 3 * len(KEYS), "the alerts")
    assert windows()
    rules.archive("two")
    wait_for(lambda: windows() == 0, "the rule's state to go")
    feed(6)
    rules.install(rule.format(0, "b"), warm_up=timedelta(0))
    feed(7, 8)
    wait_for(lambda: len(hook.accepted) == 4 * len(KEYS) - 1, "the alerts of the new life")

    firings = app.firings()
    expected = sorted([(3, 2), (4, 3), (5, 3), (8, 5)] * len(KEYS))
    assert sorted((firing["record"]["v"], firing["rule_version"]) for firing in firings) == expected
    assert len({firing["id"] for firing in firings}) == len(firings)


def test_of_two_rules_that_race_for_one_dump_name_the_later_is_refused(app, kafka, monkeypatch):
    app.plan(PLAN, partitions=1)
    app.run_to_end()
    rule, append = "RULE {} ON s WHEN v > 0 DO DUMP -1 TO 1", Cluster.append

    def after_the_rival(*arguments):
        monkeypatch.undo()
        opened(kafka, app).install(rule.format("high"))
        append(*arguments)

    monkeypatch.setattr(Cluster, "append", after_the_rival)
    with pytest.raises(PlanError, match="s_HIGH_dump is taken by rule high"):
        opened(kafka, app).install(rule.format("HIGH"))
    assert [rule["rule"] for rule in opened(kafka, app).current()] == ["high"]
