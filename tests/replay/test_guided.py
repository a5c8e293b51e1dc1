"""Which of an app's decisions about time a backtest repeats."""

from tests.support.driver import built_in
from tocsin.engine.engine import Engine
from tocsin.engine.time.ticks import Tick
from tocsin.kafka.records.journal import Entry
from tocsin.language.check.plan import check
from tocsin.replay.journal.guided import GuidedPartition

PLAN = """DECLARE k STRING KEY, ts TIMESTAMP, site STRING STREAM s TOPIC 't' TIME ts
SELECT site, COUNT(*) AS n STREAM sites FROM s GROUP BY site EVERY 1m
RULE busy ON sites WHEN n > 1 DO ALERT 'log'"""


def test_it_repeats_those_of_sources_and_outages_and_leaves_no_pause_open(monkeypatch):
    engine, repeated = Engine(plan := check(PLAN, built_in())), []
    [task] = engine.shuffle.merges
    of_the_source = [Tick("idle", "s", 1), Tick("advance", "s", 2), Tick("follow", "s", 3)]
    of_others = [Tick("hold", task, 4), Tick("idle", task, 5), Tick("idle", "a stream of an earlier plan", 6)]
    ticks = [Tick("pause"), Tick("resume", "s"), *of_the_source, *of_others, Tick("pause")]

    def journal():
        for kind, source, watermark in ticks:
            yield Entry({}, None, "IdleTick", {"kind": kind, "source": source, "clock": watermark})

    monkeypatch.setattr(engine, "tick", repeated.append)
    GuidedPartition(plan, lambda *_: [engine], [], journal, ()).catch_up()
    assert repeated == [Tick("pause"), Tick("resume"), *of_the_source, Tick("pause"), Tick("resume")]
