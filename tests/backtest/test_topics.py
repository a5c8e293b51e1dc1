"""Backtests of topics."""

import json
import time
from random import Random

import pytest
from confluent_kafka import TopicPartition

from tests.support.command import write
from tests.support.driver import built_in
from tests.support.reports import content
from tests.support.waiting import wait_for
from tocsin.backtest.history import Period, Trial
from tocsin.backtest.topics.history import Options, TopicHistory
from tocsin.diagnostics.summary import Summary
from tocsin.engine.shuffle import exchange
from tocsin.kafka.client.clients import Clients
from tocsin.language.check.plan import check
from tocsin.plugin import MINUTE, TIME_MIN, parse_time
from tocsin.replay.inputs import reader

DECLARE = "DECLARE k STRING KEY, ts TIMESTAMP, site STRING, v BIGINT STREAM s TOPIC '$APP.in' TIME ts\n"
PLAN = f"""LET MOST = 750
{DECLARE}DECLARE k STRING KEY, bonus BIGINT TABLE bonuses TOPIC '$APP.bonuses'
SELECT site, v, AVG(v : 5s) + bonus AS smooth STREAM d FROM s LOOKUP bonuses ON k INTO TOPIC '$APP.out'
RULE high ON d WHEN smooth > ?MOST DO ALERT 'hook', DUMP -2 TO 0, SYSTEM 'echo ran >> commands'
INDEX seen ON s TTL 30s
RULE silent ON seen WHEN expired DO ALERT 'hook'
SELECT k, site, SUM(v) AS total STREAM own FROM s GROUP BY k, site EVERY 10s GRACE 1s
SELECT site, SUM(total) AS total STREAM sites FROM own GROUP BY site EVERY 20s GRACE 1s
RULE counted ON sites WHEN TRUE EACH DO ALERT 'log'
"""
THEN = 1_400_000_000_000


def backtest_topics(plan, clients, start=TIME_MIN, options=None, summary=None):
    for _, outputs in TopicHistory(clients, Period(start), options).replay([Trial(plan)], summary or Summary()):
        if outputs.firings:
            yield [fired.firing for fired in outputs.firings]


def by_id(firings):
    return {firing["id"]: firing for firing in firings}


def test_topics_give_what_a_file_gives_and_are_left_as_they_were(app, kafka, hook):
    """The key `early` is alone in its partition, which so ends long before the others. One partition is empty."""
    random, places = Random(1), {"a": 0, "b": 0, "c": 1, "d": 1, "e": 2, "early": 3}
    records = [
        {"k": k, "ts": THEN + 1000 * second, "site": random.choice("xyz"), "v": random.randrange(1000)}
        for second in range(300)
        for k in places
        if k != "early" or second < 55
    ]
    app.plan(PLAN, partitions=5)
    for key, partition in places.items():
        if key not in "bd":
            app.send([(r["k"], r) for r in records if places[r["k"]] == partition], partition=partition)
    app.send([("a", b"not json")], partition=0)
    kafka.begin(app.input, [("a", records[0] | {"v": 10**6})], partition=0).abort_transaction()
    kafka.create(f"{app.name}.bonuses", 1)
    kafka.send(f"{app.name}.bonuses", [(key, {"bonus": 10}) for key in places])
    write(app.folder, s_jsonl="\n".join(map(json.dumps, records)), t_csv="k,bonus\n" + ",10\n".join([*places, ""]))
    write(app.folder, incidents_csv=f"key,start,end\nearly,{THEN + 60_000},{THEN + 90_000}")

    def cluster():
        topics = [name for name in kafka.admin.list_topics(timeout=10).topics if name.startswith(app.name)]
        groups = [group.group_id for group in kafka.admin.list_consumer_groups().result().valid]
        return {t: kafka.ends(t) for t in topics}, [g for g in groups if g.startswith((app.name, "tocsin-backtest"))]

    before = cluster()
    files = app.command(
        "backtest", "plan.rql", "--json", "--input=s=s.jsonl", "--input=bonuses=t.csv", "--report=f.html"
    )
    topics = app.command("backtest", "plan.rql", "--json", "--out=out", "--report=t.html")
    assert by_id(topics.objects) == by_id(files.objects)
    assert len(topics.objects) == len(files.objects)
    assert {firing["rule"] for firing in topics.objects} == {"high", "silent", "counted"}
    assert topics.log.count("bad record at") == 1
    assert json.loads((app.folder / "out/dead-letters.jsonl").read_text())["raw"] == "not json"
    assert list(app.folder.glob("out/dumps/*/*.avro"))
    [(one, *_), (other, *_)] = (
        [chart for chart in content(app.folder / name)["charts"] if chart["rule"] == "silent"]
        for name in ("f.html", "t.html")
    )
    assert one == other

    rows = app.command("backtest", "plan.rql", "--json", "--sweep=MOST=750,5000", "--incidents=incidents.csv").objects
    high = [firing for firing in files.objects if (firing["rule"], firing["status"]) == ("high", "firing")]
    assert [row["firings"] for row in rows if row["rule"] == "high"] == [len(high), 0]
    assert [row["pages"] for row in rows if row["rule"] == "high"] == [len(high), 0]
    assert [row["seconds_to_detect"] for row in rows if row["rule"] == "silent"] == [24, 24]
    key, at = f"--key={high[0]['key']['k']}", f"--at={high[0]['time']}"
    [found] = app.command("explain", "plan.rql", "--json", "--rule=high", key, at).objects
    assert (found["outcome"], found["before"]) == ("fired", high[0])

    assert cluster() == before
    assert before[1] == hook.requests == list(app.folder.glob("commands")) == []


def test_it_seeks_to_a_warm_up_finds_late_records_and_tells_of_retention(app, kafka):
    text = DECLARE + "RULE full ON s WHEN COUNT(* : 10m) >= 10 EACH DO ALERT 'log'"
    app.plan(text, partitions=1)
    now = int(time.time()) // 60 * 60_000
    for ago in range(200, 0, -1):
        app.send([("a", {"ts": now - ago * 60_000})], timestamp=now - ago * 60_000)
    app.send([("uploader", {"ts": now - (45 + n) * 60_000}) for n in range(9, -1, -1)], timestamp=now)

    def backtest(first, last, *options):
        done = app.command(
            "backtest", "plan.rql", "--json", f"--from={now - first * 60_000}", f"--to={now - last * 60_000}", *options
        )
        return [(f["key"]["k"], now // 60_000 - parse_time(f["time"]) // MINUTE) for f in done.objects], done.log

    firings, log = backtest(47, 44)
    assert firings == [("a", 47), ("a", 46), ("a", 45), ("uploader", 45)]
    assert f"read {47 + 10 + 1 + 10} records" in log
    assert "retention" not in log
    for answer in kafka.admin.delete_records([TopicPartition(app.input, 0, 100)]).values():
        answer.result()
    firings, log = backtest(120, 90)
    assert firings == [("a", 91)]
    assert "retention has removed part of the range" in log


def test_an_episode_that_until_holds_open_is_not_opened_anew_unless_a_note_says_so(app, caplog):
    text = DECLARE + "RULE hot ON s WHEN v > 90 UNTIL v < 80 DO ALERT 'log'"
    app.plan(text, partitions=1)
    now = int(time.time()) * 1000
    for ago, v in ((100, 95), (50, 85), (12, 85), (5, 95)):
        app.send([("a", {"ts": now - ago * 60_000, "v": v})], timestamp=now - ago * 60_000)
    plan, start = check(text.replace("$APP", app.name), built_in()), now * 1000 - 10 * MINUTE

    def count(warm_up):
        options = Options(warm_up=warm_up, processes=1)
        return sum(map(len, backtest_topics(plan, Clients(app.kafka.address), start, options)))

    assert (count(None), "may not be new" in caplog.text) == (0, False)
    assert (count(5 * MINUTE), "up to 1 of the firings of hot may not be new" in caplog.text) == (1, True)


@pytest.mark.long
def test_with_an_apps_journal_it_has_the_rows_and_the_idle_time_of_the_live_run(app, kafka, hook):
    text = f"""{DECLARE}DECLARE k STRING KEY, most BIGINT TABLE limits TOPIC '$APP.limits'
        SELECT v, most STREAM d FROM s LOOKUP limits ON k
        RULE high ON d WHEN v > most EACH DO ALERT 'hook'
        INDEX seen ON s TTL 1s
        RULE silent ON seen WHEN expired DO ALERT 'hook'"""
    limits = f"{app.name}.limits"
    kafka.create(limits, 1, {"cleanup.policy": "compact"})
    kafka.send(limits, [("a", {"most": 5})])
    app.plan(text, partitions=2)
    worker = app.start()
    app.send([("a", {"ts": THEN, "v": 7})])
    wait_for(lambda: len(hook.accepted) == 2, "a firing, and the silence after it")
    kafka.send(limits, [("a", {"most": 8})])
    wait_for(lambda: sum("whole" in e["choice"] for e in app.stored("journal")) == 4, "the new row")
    app.send([("a", {"ts": THEN + 1100, "v": 7}), ("a", {"ts": THEN + 1200, "v": 9})])
    wait_for(lambda: len(hook.accepted) == 5, "the next firing and silence")
    worker.stop()

    assert app.command("backtest", "plan.rql", "--json", f"--app={app.name}").objects == app.firings()
    plain = app.command("backtest", "plan.rql", "--json").objects
    assert [(f["rule"], f["status"]) for f in plain if f["rule"] == "silent"] == [
        ("silent", "firing"),
        ("silent", "resolved"),
    ]
    assert [f["record"] for f in plain if f["rule"] == "high"][-1] == {"v": 9, "most": 8}
    app.plan(text.replace("most BIGINT", "least BIGINT, most BIGINT"))
    assert "with other fields" in app.command("backtest", "plan.rql", f"--app={app.name}", code=2).log


def test_what_waits_for_a_slow_partition_is_bounded_and_late_ends_a_read_early(app, kafka, monkeypatch):
    """All of one partition comes before all of the other."""
    text = DECLARE + "SELECT site, COUNT(*) AS n STREAM c FROM s GROUP BY site EVERY 1000s\n"
    app.plan(text + "RULE r ON c WHEN TRUE EACH DO ALERT 'log'", partitions=2)
    count = 20_000
    for partition in (0, 1):
        seconds = range(partition * count, (partition + 1) * count)
        app.send([(str(partition), {"ts": THEN + 1000 * n, "site": "x"}) for n in seconds], partition=partition)
    held, merge = [], exchange.Shuffle.merge

    def watched(self):
        taken = merge(self)
        held.append(sum(channel.waiting for each in self.merges.values() for channel in each.channels.values()))
        return taken

    monkeypatch.setattr(exchange.Shuffle, "merge", watched)
    monkeypatch.setattr(exchange, "MOST_AHEAD", 500)
    monkeypatch.setattr(reader, "_BYTES_HELD", 0)
    plan, summary = check((app.folder / "plan.rql").read_text(), built_in()), Summary()
    found = backtest_topics(plan, Clients(kafka.address), options=Options(processes=1), summary=summary)
    assert [firing.record["n"] for some in found for firing in some] == [1000] * 40
    assert summary.records == 2 * count
    assert max(held) < 4000

    history, summary = (
        TopicHistory(Clients(kafka.address), Period(end=THEN * 1000 + 1), Options(late=0, processes=1)),
        Summary(),
    )
    firings = [fired.firing for _, outputs in history.replay([Trial(plan)], summary) for fired in outputs.firings]
    assert [firing.record["n"] for firing in firings] == [1000]
    assert summary.records < 5000


def test_signals_on_two_topics_line_up(app, kafka):
    text = """DECLARE k STRING KEY, x BIGINT STREAM a, 1 TOPIC '$APP.in'
        DECLARE k STRING KEY, y BIGINT STREAM b, 2 TOPIC '$APP.b'
        SELECT x, y STREAM both FROM a + b
        RULE r ON both WHEN x / 1000 * 1000 = x DO SYSTEM 'true'"""
    app.plan(text, partitions=2)
    kafka.create(f"{app.name}.b", 2)
    app.send([("k", {"x": n}) for n in range(12_000)])
    kafka.send(f"{app.name}.b", [("k", {"y": n}) for n in range(6000)])
    plan = check((app.folder / "plan.rql").read_text(), built_in())
    found = backtest_topics(plan, Clients(kafka.address), options=Options(processes=1))
    assert [f.record for some in found for f in some] == [{"x": n, "y": n // 2} for n in range(0, 12_000, 1000)]


@pytest.mark.parametrize("minutes", [{"s": 3, "errors": 3}, {"s": 6, "errors": 2}, {"s": 2, "errors": 6}], ids=str)
@pytest.mark.long
def test_two_topics_pair_their_windows_as_two_files_do_whichever_ends_first(app, kafka, minutes):
    text = f"""{DECLARE}DECLARE k STRING KEY, ts TIMESTAMP STREAM errors TOPIC '$APP.errors' TIME ts
        SELECT COUNT(*) AS total STREAM l FROM s GROUP BY k EVERY 1m
        SELECT COUNT(*) AS failed STREAM r FROM errors GROUP BY k EVERY 1m
        SELECT total, failed STREAM both FROM l + r
        RULE shown ON both WHEN TRUE EACH DO ALERT 'log'"""
    app.plan(text, partitions=3)
    kafka.create(f"{app.name}.errors", 2)
    start = THEN // 60_000 * 60_000
    for stream, topic in (("s", app.input), ("errors", f"{app.name}.errors")):
        times = [start + 60_000 * m + 1000 * n for m in range(minutes[stream]) for n in range(m + 1)]
        records = [(key, {"k": key, "ts": time, "site": "x", "v": 0}) for time in times for key in "ab"]
        kafka.send(topic, records)
        (app.folder / f"{stream}.jsonl").write_text("\n".join(json.dumps(record) for _, record in records))

    files = app.command("backtest", "plan.rql", "--json", "--input=s=s.jsonl", "--input=errors=errors.jsonl").objects
    assert by_id(app.command("backtest", "plan.rql", "--json").objects) == by_id(files)
    assert [firing["record"] for firing in files if firing["key"] == {"k": "a"}] == [
        {"total": m, "failed": min(m, minutes["errors"])} for m in range(1, minutes["s"] + 1)
    ]
