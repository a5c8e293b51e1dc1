"""Bad records, and records too large for a message."""

import json

from tests.support.topics import decode

DECLARE = "DECLARE k STRING KEY, v DOUBLE, text STRING STREAM s TOPIC '$APP.in'\n"
COPY = DECLARE + "SELECT v, text STREAM copy FROM s INTO TOPIC '$APP.out'\n"

BAD = [
    (b"a", b"", "empty"),
    (b"a", b'{"v": 1', "JSON"),
    (b"a", b"[1, 2]", "object"),
    (b"a", b'{"x": ' + b"[" * 10_000 + b"]" * 10_000 + b"}", "nested"),
    (b"a", b"[" * 10_000, "JSON"),
    (b"a", b"rubbish " * 400_000, "JSON"),
    (b"a", b'{"text": "\xff\xfe"}', "utf-8"),
    (b"a", b'{"text": "\\ud800"}', "surrogate"),
    (None, b'{"v": 1}', "key"),
    (b"\xff", b'{"v": 1}', "key"),
]


def test_p1_bad_records_become_dead_letters_and_good_ones_pass(app):
    app.plan(COPY, partitions=1)
    for n, (key, value, _) in enumerate(BAD):
        app.send([("a", {"v": n}), (key, value)])
    app.send([("a", None), ("a", {"v": len(BAD)})])
    log = app.run_to_end().log

    assert [record["v"] for _, record in app.outputs()] == list(range(len(BAD) + 1))
    letters = app.stored("dead-letters")
    assert [(d["topic"], d["partition"], d["offset"]) for d in letters] == [
        (app.input, 0, 2 * n + 1) for n in range(len(BAD))
    ]
    for letter, (key, value, word) in zip(letters, BAD, strict=True):
        assert word.lower() in letter["reason"].lower()
        assert (letter["key"], letter["size"], letter["cut"]) == (key, len(value), len(value) > 2**20)
        assert letter["value"] == (value[: max(len(letter["value"]), 1000)] if letter["cut"] else value)
    assert f"bad records: {len(BAD)}" in log
    assert "tombstones skipped: 1" in log


def test_unreadable_values_are_counted_by_field_and_every_dead_letter_is_counted(app):
    app.plan(
        """DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE, site STRING STREAM s TOPIC '$APP.in' TIME ts
        SELECT v STREAM copy FROM s INTO TOPIC '$APP.out'
        SELECT COUNT(*) AS n STREAM sites FROM s GROUP BY k, site EVERY 1m GRACE 1s INTO TOPIC '$APP.sites'""",
        partitions=1,
    )
    first = 1_700_000_000
    values = [{"ts": first + 100 * n, "v": v, "site": "x"} for n, v in enumerate(["-", float("nan"), 1])]
    values += [{"ts": first, "v": 2, "site": "x"}, {"ts": first + 200, "v": 3}, {"ts": "-", "v": "-"}]
    app.send(("a", value) for value in values)
    worker = app.start()
    app.await_commit()
    assert [record["v"] for _, record in app.outputs()] == [None, None, 1, 2, 3]
    assert len(app.stored("dead-letters")) == worker.metric("dead_letters_total") == 3  # Late, no site, and no time.
    assert worker.metric("unreadable_values_total", field="s.v") == worker.metric("unreadable_values_total") == 2
    assert f"for one, at {app.input} partition 0 offset 0: '-' is not a number" in worker.log


def test_an_output_too_large_becomes_a_dead_letter(app, kafka):
    app.plan(COPY, partitions=1)
    kafka.create(app.output, 3, {"max.message.bytes": "10000"})
    texts = ["small", "x" * 20_000, "y" * 5000, "z" * 3_000_000, "last"]
    app.send(("a", {"v": n, "text": text}) for n, text in enumerate(texts))
    app.run_to_end()

    assert app.outputs() == [("a", {"v": n, "text": texts[n]}) for n in (0, 2, 4)]
    whole, cut = app.stored("dead-letters")
    assert json.loads(whole["value"]) == {"v": 1, "text": texts[1]}
    assert (whole["topic"], whole["cut"], cut["cut"]) == (app.output, False, True)
    assert "too large" in whole["reason"]


def test_a_firing_too_large_is_cut_and_says_so(app, hook):
    app.plan(DECLARE + "RULE r ON s WHEN v > 0 DO ALERT 'hook' MESSAGE '{text}', DUMP 0 TO 1", partitions=1)
    text = "é€" * 600_000
    app.send([("a", json.dumps({"v": 1, "text": text}, ensure_ascii=False))])
    app.run_to_end()
    app.send([("a", {"v": 0, "text": "fine"})])
    app.run_to_end()

    opened, resolved = app.firings()
    assert (opened["cut"], opened["record"]["v"]) == (True, 1)
    assert opened["record"]["text"].startswith(text[:1000])
    assert (resolved["episode"], resolved.get("cut")) == (opened["id"], None)
    assert [(n["id"], n.get("cut")) for n in hook.accepted] == [(opened["id"], True), (resolved["id"], None)]
    [record] = app.command("dump", "show", hook.accepted[0]["dump"], "--json").objects
    assert record["text"] == text


def test_all_that_is_stored_decodes_with_the_published_schemas(app, kafka, hook):
    app.plan(DECLARE + "RULE r ON s WHEN v > 0 DO ALERT 'hook', DUMP 0 TO 1", partitions=1)
    hook.answers = [(400, {})]
    app.send([("a", {"v": 1}), ("a", b"bad")])
    app.run_to_end()

    text = (app.folder / "plan.rql").read_text()
    assert [plan["text"] for plan in app.stored("plans")] == [text]
    assert [entry["choice"]["text"] for entry in app.stored("journal")] == [text]
    [firing] = app.stored("firings")
    assert (firing["rule"], firing["status"], json.loads(firing["key"])) == ("r", "firing", {"k": "a"})
    assert {part["path"]: part["data"] for part in app.stored("dumps")} == app.dumps() != {}
    assert [letter["value"] for letter in app.stored("dead-letters")] == [b"bad"]
    assert [failure["subject"] for failure in app.stored("failed")] == [firing["id"]]
    state = {message.key(): message for message in kafka.read(f"{app.name}.state")}
    [checkpoint] = decode("checkpoint", [state.pop(b'["checkpoint"]')])
    assert [(entry["topic"], entry["offset"]) for entry in checkpoint["inputs"]] == [(app.input, 2)]
    [alert] = decode("alert", [state.pop(key) for key in list(state) if key.startswith(b'["delivery"')])
    assert json.loads(alert["firing"])["id"] == firing["id"]
    assert {record["version"] for record in decode("state", state.values())} == {2}
