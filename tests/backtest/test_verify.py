"""An app's firings against a replay of its input and its journal."""

import time
from io import BytesIO

import fastavro
import pytest

from tests.support.command import ROOT
from tests.support.driver import built_in
from tests.support.waiting import wait_for
from tocsin.backtest.verify import verify
from tocsin.diagnostics.summary import Summary
from tocsin.files.dumps.container import file_bytes
from tocsin.kafka.client.clients import Clients
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.topics.app_topics import Names
from tocsin.replay.inputs import reader
from tocsin.rules import Rules

PLAN = """DECLARE k STRING KEY, ts TIMESTAMP, site STRING, v BIGINT STREAM s TOPIC '$APP.in' TIME ts
DECLARE k STRING KEY, most BIGINT TABLE limits TOPIC '$APP.limits'
SELECT site, v, most STREAM d FROM s LOOKUP limits ON k
RULE high ON d WHEN v > most DO ALERT 'hook', DUMP -1 TO 2, SYSTEM 'echo ran >> commands'
INDEX seen ON s TTL 2s
RULE silent ON seen WHEN expired DO ALERT 'hook'
SELECT site, COUNT(*) AS n STREAM counts FROM d GROUP BY site EVERY 1s GRACE 1s
SELECT site, SUM(n : 3) AS three, n > 1 AS many STREAM sums FROM counts PARTITION BY many
RULE counted ON sums WHEN TRUE EACH DO ALERT 'log'
"""
THEN = 1_400_000_000_000


def test_o4_a_live_run_is_replayed_exactly_and_a_tampered_firing_is_found(app, kafka, hook, monkeypatch):
    limits = f"{app.name}.limits"
    kafka.create(limits, 1, {"cleanup.policy": "compact"})
    kafka.send(limits, [(key, {"most": 5}) for key in "abc"])
    app.plan(PLAN, partitions=3)
    app.idle_allowance = "1s"

    def send(milliseconds, v, keys="ab", **options):
        for key in keys:
            record = {"ts": THEN + milliseconds, "site": f"site{v % 2}", "v": v}
            app.send([(key, record)], partition="abc".index(key), **options)

    def await_rule(rule, status, count):
        wait_for(lambda: sum((n["rule"], n["status"]) == (rule, status) for n in hook.accepted) >= count, rule)

    worker = app.start("--instance", "w")
    for n in range(8):
        send(400 * n, n)
    # An idle gap, in which keys fall silent and groups flush.
    await_rule("silent", "firing", 2)
    kafka.send(limits, [("a", {"most": 100}), ("b", None)])
    Rules(kafka.address, app.name).install("RULE odd ON counts WHEN site = 'site1' EACH DO ALERT 'log'")
    # The empty partition, which had been left out, comes in late. One record's arrival is the wall.
    send(0, 9, "c")
    send(60_000, 9, "abc", timestamp=round(time.time() * 1000) + 1_800_000)
    await_rule("silent", "resolved", 2)
    worker.kill()
    app.plan(PLAN.replace("SUM(n : 3)", "SUM(n : 2)"))
    worker = app.start("--instance", "w")
    send(61_000, 1, "abc")
    wait_for(lambda: sum(f["rule"] == "odd" for f in app.stored("firings")) >= 2, "the stored rule")
    assert "late" in [letter["reason"] for letter in app.stored("dead-letters")]
    assert "firings are those of the replay" in app.command("verify").output
    worker.stop()

    firings, sent, ran = app.stored("firings"), len(hook.requests), (app.folder / "commands").read_text()
    assert {firing["rule"] for firing in firings} == {"high", "silent", "counted", "odd"}
    monkeypatch.chdir(app.folder)
    for size in (1, 1000):
        monkeypatch.setattr(reader, "BATCH", size)
        outputs = []
        count = verify(Cluster(Clients(kafka.address)), Names(app.name), built_in(), {}, Summary(), outputs.append)
        assert count == len(firings)
        assert {path: file_bytes(dump) for each in outputs for path, dump in each.files.items()} == app.dumps() != {}
    assert (len(hook.requests), (app.folder / "commands").read_text()) == (sent, ran)

    # The topic is written again as it was, but for one value.
    topic, schema = f"{app.name}.firings", fastavro.schema.load_schema(ROOT / "schemas/firing.avsc")
    messages = kafka.read(topic)
    kafka.delete(topic)
    kafka.create(topic, 3)
    victim = next(firing for firing in firings if firing["rule"] == "high")
    victim["record"] = victim["record"].replace('"v":', '"v":1')
    for message, firing in zip(messages, firings, strict=True):
        fastavro.schemaless_writer(data := BytesIO(), schema, firing)
        kafka.send(topic, [(None, data.getvalue())], partition=message.partition())
    output = app.command("verify", code=1).output
    assert "the firings differ" in output
    assert output.count(f'"id": "{victim["id"]}"') == 2


@pytest.mark.parametrize("kind", ["in", "journal"])
@pytest.mark.long
def test_it_refuses_once_the_start_is_gone(app, kafka, kind):
    app.plan("DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in' RULE r ON s WHEN v DO ALERT 'log'", partitions=1)
    app.send([("a", {"v": 1})])
    app.run_to_end()
    kafka.expire(f"{app.name}.{kind}")
    log = app.command("verify", code=1).log
    assert "retention has deleted" in log
    assert f"{app.name}.{kind} partition 0" in log


def test_it_refuses_an_app_that_began_under_the_first_version(app, kafka):
    app.plan("DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in' RULE r ON s WHEN v DO ALERT 'log'", partitions=1)
    app.send([("a", {"v": 1})])
    app.run_to_end()
    topic, schema = f"{app.name}.journal", fastavro.schema.load_schema(ROOT / "schemas/v1/journal.avsc")
    entries = app.stored("journal")
    kafka.delete(topic)
    kafka.create(topic, 1)
    for entry in entries:
        fastavro.schemaless_writer(data := BytesIO(), schema, entry | {"version": 1})
        kafka.send(topic, [(None, data.getvalue())])
    refused = app.command("verify", code=1)
    assert ("began under an earlier release" in refused.log, refused.output) == (True, "")
    [found] = app.command("explain", f"--app={app.name}", "--key=a", "--json").objects
    assert (found["outcome"], found["exact"]) == ("fired", False)
