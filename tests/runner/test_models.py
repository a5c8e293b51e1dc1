"""A file of batch and stateful functions, in an app on Kafka."""

import zlib

import pytest

from tests.support.command import write
from tests.support.serving import Server
from tests.support.waiting import wait_for

FUNCTIONS = """
from tocsin.plugin import batch, stateful

@batch
def double(v):
    return 2 * v

@stateful
def total(state, v, weight):
    state["sum"] = state.get("sum", 0) + v * weight
    return state["sum"]
"""
PLAN = """DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
SELECT total(double(v), 1) AS t STREAM d FROM s INTO TOPIC '$APP.out'
RULE high ON d WHEN t > 11 DO ALERT 'hook'
"""
PLUGIN, KEYS = ("--plugin", "my.py"), "abcdef"


def send(app, value, partitions=2):
    for key in KEYS:
        app.send([(key, {"v": value})], partition=zlib.crc32(key.encode()) % partitions)


def totals(app):
    return {key: sorted(row["t"] for own, row in app.outputs() if own == key) for key in KEYS}


@pytest.fixture
def planned(app):
    write(app.folder, my_py=FUNCTIONS)
    app.plan(PLAN, partitions=2)


@pytest.mark.long
@pytest.mark.usefixtures("planned")
def test_each_record_counts_once_through_a_kill_in_a_commit(app):
    send(app, 1)
    worker = app.start("--instance", "a", *PLUGIN)
    app.await_commit()
    worker.set_trap("offsets-sent")
    send(app, 2)
    send(app, 3)
    wait_for(lambda: not worker.running, "the kill")
    send(app, 4)
    app.run_to_end("--instance", "a", *PLUGIN)
    assert totals(app) == {key: [2, 6, 12, 20] for key in KEYS}
    assert sorted((firing["key"]["k"], firing["record"]["t"]) for firing in app.firings()) == [(k, 12) for k in KEYS]


@pytest.mark.long
@pytest.mark.usefixtures("planned")
def test_forked_workers_edits_stored_rules_replays_and_rescaling(app, kafka):
    for value in (1, 2, 3):
        send(app, value)
    app.run_to_end("--workers", "2", *PLUGIN)
    assert "--plugin" in app.command("verify", code=2).log
    app.command("verify", *PLUGIN)
    assert len(app.command("backtest", "plan.rql", "--json", *PLUGIN).objects) == len(KEYS)
    told = app.command("explain", "--app", app.name, "--rule", "high", "--key", "a", *PLUGIN).output
    assert "total(double(v), 1)" in told

    # Each new use is warmed with the 6 that its key has had, so the next record makes 10 times its weight.
    app.plan(PLAN + "RULE edited ON s WHEN total(v, 2) = 20 EACH DO ALERT 'hook'")
    app.run_to_end(*PLUGIN)
    app.command("rules", "install", "RULE stored ON s WHEN double(total(v, 3)) = 60 EACH DO ALERT 'hook'", *PLUGIN)
    app.run_to_end(*PLUGIN)
    send(app, 4)
    app.run_to_end(*PLUGIN)
    assert sorted(firing["rule"] for firing in app.firings()) == sorted(["high", "edited", "stored"] * len(KEYS))

    kafka.grow(app.input, 3)
    app.settings["app"] = {"settle": "0", "partitioner": "crc32"}
    app.run_to_end(*PLUGIN)
    send(app, 5, partitions=3)
    app.run_to_end(*PLUGIN)
    assert totals(app) == {key: [2, 6, 12, 20, 30] for key in KEYS}
    app.command("verify", *PLUGIN)


BOOSTED = """
import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from tocsin.plugin import batch

values = np.arange(1000.0) % 10
model = HistGradientBoostingRegressor(max_iter=60).fit(values[:, None], 2 * values)

@batch
def double(v):
    return model.predict(v[:, None]).round()
"""


@pytest.mark.long
def test_a_model_that_has_used_openmp_works_in_forked_workers(app, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    write(app.folder, my_py=BOOSTED)
    app.plan(PLAN.replace("total(double(v), 1)", "double(v)"), partitions=2)
    send(app, 3)
    app.run_to_end("--workers", "2", *PLUGIN)
    assert totals(app) == {key: [6] for key in KEYS}


SLOW = """
import time
from tocsin.plugin import batch

@batch
def slow(v):
    time.sleep(0.005 * len(v))
    return v
"""


@pytest.mark.long
def test_alerts_go_out_while_a_slow_model_works_through_a_backlog(app, kafka, hook):
    """The backlog takes 100 s, and each batch longer than a lease."""
    write(app.folder, my_py=SLOW)
    app.settings["kafka"]["session.timeout.ms"] = 3000
    plan = "DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in' RULE r ON s WHEN slow(v) = 2000 DO ALERT 'hook'"
    app.plan(plan, partitions=1)
    app.send(("a", {"v": v}) for v in range(20_000))
    worker = app.start(*PLUGIN)
    wait_for(lambda: hook.accepted, "the alert")
    assert kafka.lag(app.name, app.input) > 10_000
    assert worker.log.count("running partitions") == 1


@pytest.mark.long
@pytest.mark.usefixtures("planned")
def test_the_server_queries_tries_and_explains_with_the_file(app):
    app.plan(PLAN + "INDEX latest ON d TTL NONE")
    for value in (1, 2, 3):
        send(app, value)
    app.run_to_end(*PLUGIN)
    server = Server(app, *PLUGIN).ready()
    assert server.rows("SELECT double(t) AS twice FROM latest WHERE k = 'a'") == [(24,)]
    rule = "RULE tried ON s WHEN double(total(v, 1)) = 6 DO ALERT 'hook'"
    assert server.http.post("/api/rules/dry-run", json={"text": rule}).json()["firings"] == len(KEYS)
    told = server.http.post("/api/explain", json={"rule": "high", "key": {"k": "a"}}).raise_for_status().json()
    assert (told["exact"], told["when"][0]["values"]) == (True, {"t": 12})
