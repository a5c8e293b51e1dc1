"""What becomes of a stored rule's undelivered effects when it changes, on two workers."""

import pytest

from tests.support.waiting import wait_for
from tests.support.webhook import Webhook
from tocsin.rules import Rules

PLAN = "DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'"
HIGH = "RULE high ON s WHEN v > 0 DO ALERT '{}' MESSAGE '{} {{v}}' SEVERITY '{}'"


@pytest.fixture
def spare(app):
    with Webhook() as webhook:
        app.sink("spare", type="webhook", url=webhook.url)
        yield webhook


def started(app, kafka):
    app.plan(PLAN, partitions=2)
    workers = [app.start("--instance", name) for name in "ab"]
    app.await_shares(workers)
    return workers, Rules(kafka.address, app.name, actor="tests")


def send(app, keys, v):
    app.send((key, {"v": v}) for key in keys)
    app.await_commit()


def notices(sink):
    """Of each key, in the order of their first deliveries."""
    by_key = {}
    for n in {n["id"]: n for n in sink.accepted}.values():
        by_key.setdefault(n["key"]["k"], []).append(f"{n['status']} {n['message']} {n['labels']['severity']}")
    return by_key


def await_notices(sink, **expected):
    expected = {key: texts for keys, texts in expected.items() for key in keys}
    wait_for(lambda: sum(map(len, notices(sink).values())) >= sum(map(len, expected.values())), "the notices")
    assert notices(sink) == expected


@pytest.mark.long
def test_archiving_cancels_what_is_undelivered_and_resolves_what_was_delivered(app, kafka, hook):
    workers, rules = started(app, kafka)
    rules.install(HIGH.format("hook", "old", "info"))
    rules.install("RULE each ON s WHEN v = 2 EACH DO ALERT 'hook'")
    send(app, "abcd", 1)
    await_notices(hook, abcd=["firing old 1 info"])

    hook.status = 503
    send(app, "efgh", 2)
    rules.archive("high")
    rules.archive("each")
    rules.install(HIGH.format("hook", "new", "error"))
    send(app, "abef", 3)
    hook.status = 200
    old, new = ["firing old 1 info", "resolved old 1 info"], ["firing new 3 error"]
    await_notices(hook, ab=old + new, cd=old, ef=new)
    for worker in workers:
        worker.stop()
    app.run_to_end()
    await_notices(hook, ab=old + new, cd=old, ef=new)
    assert [n["rule_version"] for n in hook.accepted if n["key"]["k"] == "a"] == [1, 1, 3]


@pytest.mark.long
def test_what_is_undelivered_goes_out_as_the_current_version_has_it_and_its_end_follows(app, kafka, hook, spare):
    app.settings["rules"] = {"actions": ["ALERT", "SYSTEM"]}
    workers, rules = started(app, kafka)
    rules.install(HIGH.format("hook", "one", "info"))
    hook.status = 503
    send(app, "abcd", 1)
    rules.update(HIGH.format("hook", "two", "error"))
    hook.status = 200
    await_notices(hook, abcd=["firing two 1 error"])

    # The sink dies with ends in its queue, ahead of alerts that have to get to the next one.
    hook.status = 503
    send(app, "ab", 0)
    send(app, "efgh", 2)
    rules.update(HIGH.format("spare", "three", "critical"))
    await_notices(spare, efgh=["firing three 2 critical"])
    send(app, "ef", 0)
    moved = ["firing three 2 critical", "resolved three 0 critical"]
    await_notices(spare, ef=moved, gh=moved[:1])
    app.await_deliveries(but=2)  # Those ends.
    workers[0].kill()
    workers[0] = app.start("--instance", "a")
    send(app, "cdgh", 0)
    await_notices(spare, efgh=moved)
    hook.status = 200
    await_notices(hook, abcd=["firing two 1 error", "resolved two 0 error"])

    # What has to move is behind the notices of a rule that stays with the dead sink.
    each = "RULE each ON s WHEN v = 8 EACH DO ALERT '{}' MESSAGE 'each'"
    rules.install("RULE stays ON s WHEN v = 7 EACH DO ALERT 'hook' MESSAGE 'stays'")
    rules.install(each.format("hook"))
    rules.archive("high")  # Installed again, it comes after the others.
    rules.install(HIGH.format("hook", "four", "info"))
    hook.status = 503
    send(app, "ijkl", 7)
    send(app, "ijkl", 8)
    rules.update(each.format("spare"))
    await_notices(spare, efgh=moved, ijkl=["fired each critical"])
    rules.update(HIGH.format("spare", "five", "info"))
    send(app, "ijkl", 0)
    overtaken = ["fired each critical", "firing five 7 info", "resolved five 0 info"]
    await_notices(spare, efgh=moved, ijkl=overtaken)
    hook.status, sent = 200, len(spare.requests)
    app.await_deliveries()
    await_notices(hook, abcd=["firing two 1 error", "resolved two 0 error"], ijkl=["fired stays critical"])
    assert len(spare.requests) == sent

    command = "RULE run ON s WHEN v < 0 DO SYSTEM 'echo {} >> said; until [ -e go ]; do sleep 0.05; done'"
    rules.install(command.format("before"))
    send(app, "aa", -1)
    wait_for((app.folder / "said").exists, "the first command")
    rules.update(command.format("after"))
    (app.folder / "go").touch()
    wait_for(lambda: (app.folder / "said").read_text().split() == ["before", "after"], "the second command")
    assert "all 34 firings" in app.command("verify").output


@pytest.mark.long
def test_shadow_is_added_and_removed_while_alerts_are_open(app, kafka, hook):
    workers, rules = started(app, kafka)
    rule, start, end = (
        "RULE high ON s WHEN v > 0 {} DO ALERT 'hook' MESSAGE 'up'",
        "firing up critical",
        "resolved up critical",
    )
    rules.install(rule.format(""))
    send(app, "ab", 1)
    await_notices(hook, ab=[start])
    rules.update(rule.format("SHADOW"))
    await_notices(hook, ab=[start, end])
    send(app, "cd", 1)
    send(app, "bd", 0)
    assert app.command("query", "SELECT * FROM alerts", "--json").objects == []
    shadows = app.command("query", "SELECT k FROM firings WHERE is_shadow AND status = 'firing'", "--json").objects
    assert sorted(row["k"] for row in shadows) == list("abcd")
    rules.update(rule.format(""))
    await_notices(hook, a=[start, end, start], b=[start, end], c=[start])
    for worker in workers:
        worker.stop()
    app.command("verify")
