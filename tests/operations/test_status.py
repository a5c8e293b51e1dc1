"""Looking at an app from outside, while it runs."""

import time
from contextlib import closing

import pytest

from tests.support.waiting import PATIENCE, wait_for
from tocsin.bootstrap.registry import load_catalog
from tocsin.kafka.changelog import checkpoints
from tocsin.kafka.changelog.restore import Restorer
from tocsin.kafka.client import reading
from tocsin.kafka.topics.app_topics import find_inputs, prepare_topics
from tocsin.language.check.plan import check
from tocsin.operations.status import status_of

PLAN = """
DECLARE k STRING KEY, site STRING, v BIGINT STREAM s TOPIC '$APP.in'
SELECT v STREAM sites FROM s PARTITION BY site
RULE high ON sites WHEN v > 0 DO ALERT 'log'
"""


def send(app):
    app.send((f"key{n}", {"site": f"site{n}", "v": 1}) for n in range(10))


def test_the_shuffle_lags_only_where_rows_wait(app):
    def lags():
        return [partition.lag[f"{app.name}.shuffle"] for partition in status_of(*app.opened()).partitions]

    app.plan(PLAN, partitions=2)
    send(app)
    app.run_to_end("--instance", "a")
    app.start("--instance", "a").ready()
    before = sum(app.kafka.ends(f"{app.name}.shuffle").values())
    wait_for(lambda: sum(app.kafka.ends(f"{app.name}.shuffle").values()) > before + 10, "idle senders' word")
    assert lags() == [0, 0]

    # An open transaction keeps one sender's watermark back, so the other's rows wait.
    producer = app.kafka.begin(app.input, [("x", {"site": "x", "v": 1})], partition=0)
    app.send(((f"key{n}", {"site": f"site{n}", "v": 1}) for n in range(10)), partition=1)
    wait_for(lambda: all(lags()), "rows to wait")
    producer.abort_transaction()


@pytest.mark.parametrize("who", ["status", "restore"])
@pytest.mark.long
def test_a_shuffle_that_is_purged_meanwhile_is_no_lost_ground(app, who):
    app.plan(PLAN, partitions=1)
    send(app)
    app.run_to_end()
    cluster, names = app.opened()
    plan = check((app.folder / "plan.rql").read_text(), load_catalog())
    topics = prepare_topics(cluster, names, plan, find_inputs(cluster, plan))
    starts = cluster.starts

    def after_another_run(tps):
        if (names.shuffle, 0) in (tps := list(tps)) and cluster.starts is after_another_run:
            cluster.starts = starts
            send(app)
            app.run_to_end()
        return starts(tps)

    cluster.starts = after_another_run
    if who == "status":
        assert status_of(cluster, names).troubles == []
    else:
        with closing(Restorer(cluster, topics, {})) as restorer:
            list(restorer.restore([0]))
    assert cluster.starts is starts


def test_a_reader_that_an_outage_has_left_deaf_is_replaced(app, monkeypatch):
    app.plan(PLAN, partitions=1)
    app.run_to_end()
    cluster, names = app.opened()
    consumers, fetch, deadline = [], reading.fetch, time.monotonic() + PATIENCE

    def first_is_deaf(consumer, *arguments):
        assert time.monotonic() < deadline
        consumers.append(consumer)
        messages = fetch(consumer, *arguments)
        return [] if consumer is consumers[0] else messages

    monkeypatch.setattr(reading, "fetch", first_is_deaf)
    monkeypatch.setattr(checkpoints, "PATIENCE", 1)
    assert list(checkpoints.last_checkpoints(cluster, names.app, cluster.topics([names.state])[names.state])) == [0]
