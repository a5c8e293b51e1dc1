"""tocsin dead-letters retry"""

import json

import pytest

from tests.support.waiting import wait_for

T = 1_700_000_000
PLAN = """DECLARE k STRING KEY, ts TIMESTAMP {path}, v BIGINT, card STRING {mask} STREAM s TOPIC '$APP.in' TIME ts
DECLARE k STRING KEY, v BIGINT STREAM plain TOPIC '$APP.in'
SELECT v, COUNT(* : 1d) AS n STREAM seen FROM s INTO TOPIC '$APP.out'
SELECT v STREAM by_value FROM s PARTITION BY v
RULE each ON by_value WHEN TRUE EACH DO ALERT 'log'
RULE other ON plain WHEN TRUE EACH DO ALERT 'log'
"""
FIX = "PATH 'time'"


def values(app, rule):
    return sorted(firing["record"]["v"] for firing in app.firings() if firing["rule"] == rule)


def retry(app, *arguments):
    [outcome] = app.command("dead-letters", "retry", "--json", *arguments).objects
    return outcome


@pytest.mark.long
def test_a_masked_message_is_read_from_the_input_and_counted_once_in_state_that_the_fix_warms(app, kafka):
    text = """DECLARE k STRING KEY MASK, ts TIMESTAMP {} STREAM s TOPIC '$APP.in' TIME ts
    SELECT COUNT(* : 1d) AS kept, COUNT(* : {}) AS warmed STREAM seen FROM s
    RULE each ON seen WHEN warmed > 0 EACH DO ALERT 'log'"""
    app.plan(text.format("", "1h"), partitions=1)
    app.send([("a", {"ts": T, "time": T}), ("a", {"time": T + 1}), ("a", {"time": T + 2})])
    app.run_to_end()
    assert [(letter["key"], letter["value"]) for letter in app.stored("dead-letters")] == [(None, b"")] * 2

    app.plan(text.format(FIX, "2h"))
    assert retry(app)["retriable"] == 2
    assert "the warming leaves 2 dead letters" in app.run_to_end().log
    records = [json.loads(firing["record"]) for firing in app.stored("firings")]
    assert records == [{"kept": n, "warmed": n} for n in (1, 2, 3)]
    assert kafka.ends(app.input) == {0: 3}
    assert "all 3 firings" in app.command("verify").output


@pytest.mark.long
def test_an_index_is_warmed_with_the_refused_messages_since_it_keeps_only_the_latest(app):
    text = "DECLARE k STRING KEY, ts TIMESTAMP {} STREAM s TOPIC '$APP.in' TIME ts INDEX latest ON s TTL NONE"
    app.plan(text.format(""), partitions=1)
    app.send([("a", {"ts": T, "time": T}), ("b", {"time": T + 1})])
    app.run_to_end()
    app.plan(text.format(FIX))
    app.run_to_end()
    assert [row["k"] for row in app.command("query", "SELECT k FROM latest", "--json").objects] == ["a", "b"]


@pytest.mark.long
def test_after_a_fix_each_is_judged_once_by_the_stream_that_refused_it(app, kafka):
    app.plan(PLAN.format(path="", mask="MASK"), partitions=2)
    card = "4111111111111111"
    app.send([("a", {"ts": T + 9, "v": 1}), ("a", {"time": T + 2, "v": 2, "card": card})], partition=0)
    app.send([("b", {"time": T + 3, "v": 3}), ("b", {"v": 4, "card": card})], partition=1)
    app.run_to_end("--instance", "w")
    letters = app.stored("dead-letters")
    assert [(letter["key"], letter["value"], letter["cut"]) for letter in letters] == [(None, b"", True)] * 3
    ends = kafka.ends(app.input)

    app.plan(PLAN.format(path=FIX, mask="MASK"))
    worker = app.start("--instance", "w").ready()
    worker.set_trap("records-sent")
    waiting = app.spawn("dead-letters", "retry")
    wait_for(lambda: not worker.running, "the worker to die in the commit of its retry")
    worker = app.start("--instance", "w")
    assert waiting.wait() == 0
    assert waiting.output == "judged: 2\nrefused again: 1\n"
    assert retry(app) == {
        "retriable": 1,
        "judged": 0,
        "refused_again": 1,
        "out_of_reach": 0,
        "passed_on": 0,
        "left": {},
    }
    wait_for(lambda: len(app.stored("firings")) >= 7, "the records to pass the shuffle")
    worker.stop()

    assert (values(app, "each"), values(app, "other")) == ([1, 2, 3], [1, 2, 3, 4])
    assert sorted((record["v"], record["n"]) for _, record in app.outputs()) == [(1, 1), (2, 2), (3, 1)]
    [left] = app.command("dead-letters", "--json").objects
    assert (left["partition"], left["offset"], left["reason"]) == (1, 1, "the time ts is missing")
    assert kafka.ends(app.input) == ends
    assert "all 7 firings" in app.command("verify").output


@pytest.mark.long
def test_input_that_has_aged_out_and_messages_that_were_partly_taken(app, kafka):
    text = """DECLARE k STRING KEY, ts TIMESTAMP {0}, v BIGINT STREAM s TOPIC '$APP.in' EXPLODE 'items' TIME ts
    DECLARE k STRING KEY, ts TIMESTAMP {0}, h STRING HEADER STREAM headed TOPIC '$APP.in' EXPLODE 'items' TIME ts
    RULE each ON s WHEN TRUE EACH DO ALERT 'log'"""
    app.plan(text.format(""), partitions=1)
    partly = {"items": [{"ts": T, "time": T, "v": 1}, {"time": T, "v": 2}]}
    app.send([("a", partly), ("a", {"items": [{"time": T + 1, "v": 3}, {"time": T + 2, "v": 4}]})])
    app.run_to_end()
    kafka.expire(app.input)

    app.plan(text.format(FIX))
    assert retry(app) == {"retriable": 2, "left": {"are messages of which some items may have been judged": 2}}
    log = app.run_to_end().log
    assert "1 dead letters of headed can't be retried" in log
    assert values(app, "each") == [1, 3, 4]
    letters = app.command("dead-letters", "--json").objects
    assert [(letter["stream"], letter["offset"]) for letter in letters] == [("s", 0), ("headed", 0), ("headed", 1)]


@pytest.mark.long
def test_a_letter_follows_its_key_to_an_added_partition(app, kafka):
    text = """DECLARE k STRING KEY, ts TIMESTAMP {} STREAM s TOPIC '$APP.in' TIME ts
    SELECT COUNT(* : 1d) AS n STREAM seen FROM s INTO TOPIC '$APP.out'
    RULE each ON seen WHEN TRUE EACH DO ALERT 'log'"""
    keys = [f"k{n}" for n in range(60)]
    app.settings["app"] = {"settle": "1s"}
    app.plan(text.format(""), partitions=2)
    app.send((key, value) for key in keys for value in ({"ts": T + 5}, {"time": T}))
    worker = app.start("--instance", "w")
    app.await_commit()
    kafka.grow(app.input, 3)
    app.send((key, {"ts": T + 6}) for key in keys)
    wait_for(lambda: kafka.partitions(f"{app.name}.state") == 3, "the state to be rescaled")
    wait_for(lambda: worker.partitions == [0, 1, 2], "the state to be moved")
    worker.stop()

    app.plan(text.format(FIX))
    worker = app.start("--instance", "w").ready()
    assert retry(app)["judged"] == len(keys)
    worker.stop()
    assert sorted((key, record["n"]) for key, record in app.outputs()) == sorted(
        (k, n) for k in keys for n in (1, 2, 3)
    )
    assert app.command("dead-letters", "--json").objects == []
    assert "all 180 firings" in app.command("verify").output


@pytest.mark.long
def test_a_backlog_and_two_commands_at_once_and_a_tumbling_window_that_has_closed(app):
    text = """DECLARE k STRING KEY, ts TIMESTAMP {}, v BIGINT STREAM s TOPIC '$APP.in' TIME ts
    SELECT v STREAM copy FROM s INTO TOPIC '$APP.out'
    SELECT COUNT(*) AS n STREAM minutes FROM s WHERE v = 0 GROUP BY k EVERY 1m"""
    app.plan(text.format(""), partitions=2)
    app.send((f"k{v % 7}", {"time": T, "v": v}) for v in range(6000))
    app.send([("k0", {"ts": T + 3600, "v": -1})])
    app.run_to_end()

    app.plan(text.format(FIX))
    worker = app.start().ready()
    assert retry(app, "--dry-run") == {"retriable": 6000, "left": {}}
    commands = [app.spawn("dead-letters", "retry") for _ in range(2)]
    assert [command.wait() for command in commands] == [0, 0]
    assert retry(app)["retriable"] == 0
    worker.stop()
    assert sorted(record["v"] for _, record in app.outputs()) == list(range(-1, 6000))
    [late] = app.command("dead-letters", "--json").objects
    assert (late["stream"], late["reason"]) == ("minutes", "late")


NUMBERS = """
from tocsin.plugin import Decoded, Format, hookimpl

class Numbers(Format):
    name, encoder = "NUMBERS", None
    def decoder(self, fields):
        return lambda payloads: Decoded([[%s[payload] for payload in payloads]])

register_formats = hookimpl(lambda: [Numbers()])
"""


@pytest.mark.long
def test_verify_is_exact_though_the_mended_plugin_could_read_the_message_at_once(app):
    plugins = app.folder / "plugins"
    (plugins / "mischief-0.dist-info/entry_points.txt").write_text("[tocsin]\nnumbers = number_format\n")
    (plugins / "number_format.py").write_text(NUMBERS % {b"one": 1})
    text = (
        "DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in' FORMAT NUMBERS RULE r ON s WHEN v EACH DO ALERT 'log'"
    )
    app.plan(text, partitions=1)
    app.send([("a", b"two"), ("a", b"one")])
    assert "failures of the format NUMBERS: 1" in app.run_to_end().log
    retry(app)
    app.run_to_end()
    app.send([("a", b"one")])
    app.run_to_end()

    (plugins / "number_format.py").write_text(NUMBERS % {b"one": 1, b"two": 2})
    retry(app)
    app.run_to_end()
    assert [firing["record"]["v"] for firing in app.firings()] == [1, 1, 2]
    assert "all 3 firings" in app.command("verify").output
