"""`tocsin.App` on real Kafka."""

import gc
import inspect
import re
import signal
import threading
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path

import pytest

import tocsin
from tests.support.command import ROOT
from tests.support.manual import page
from tests.support.waiting import wait_for
from tocsin.api.alerts import Alerts
from tocsin.api.silences import Silences
from tocsin.rules import Rules
from tocsin.server.queries.commits import Commits
from tocsin.server.queries.follower import Follower

SECTION = page("python").read_text().partition("\n## App\n")[2]
PLAN = """DECLARE k STRING KEY, at TIMESTAMP, price DECIMAL, v BIGINT STREAM s TOPIC '$APP.in'
DECLARE k STRING KEY, owner STRING TABLE owners TOPIC '$APP.owners'
INDEX latest ON s
RULE high ON s WHEN twice(v) = 2 DO ALERT 'log'
"""
TWICE = """from tocsin.plugin import Function, Type, hookimpl

@hookimpl
def register_functions():
    return [Function("twice", lambda types: (Type.BIGINT, lambda v: 2 * v))]
"""
NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)


@pytest.fixture(autouse=True)
def no_settings(run):
    """The fixture `run` leaves the test in an empty folder, with no TOCSIN_* variable."""


def kafka_threads():
    gc.collect()
    names = (task / "comm" for task in Path("/proc/self/task").iterdir())
    return sum(name.read_text().startswith("rdk:main") for name in names if name.exists())


def followers():
    return [thread for thread in threading.enumerate() if thread.name == "follower"]


def test_the_reference_has_each_method_with_its_arguments():
    for owner, kind in [("app", tocsin.App), ("app.rules", Rules), ("app.silences", Silences), ("app.alerts", Alerts)]:
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            given = [p for p in inspect.signature(method).parameters.values() if p.name != "self"]
            spelt = inspect.Signature([p.replace(annotation=p.empty) for p in given])
            assert name.startswith("_") or f"{name}{spelt}".replace("'", '"') in SECTION, (owner, name)


def test_what_is_missing_is_named_and_no_secret_is_shown(kafka, tmp_path, run):
    with pytest.raises(tocsin.UsageError, match=r"App\(brokers, name\)"):
        tocsin.App(kafka.address)
    with pytest.raises(tocsin.RunError, match="there is no app never-run"):
        tocsin.App(kafka.address, "never-run")
    (tmp_path / "tocsin.toml").write_text('app = "fleet"\n[kafka]\n"sasl.password" = "hunter2"')
    app = tocsin.App(kafka.address, lazy=True)
    assert repr(app) == f"App('{kafka.address}', 'fleet')"
    assert "hunter2" not in repr([vars(app), vars(app._connection)])
    with pytest.raises(tocsin.UsageError, match="either duration= or until="):
        app.silences.add("why", rule="r")
    with pytest.raises(tocsin.UsageError, match="either --for or --until"):
        run("silences", "add", "--reason", "why", "--rule", "r")
    with pytest.raises(tocsin.UsageError, match="until= takes a time with a zone"):
        app.silences.add("why", rule="r", until=datetime(2030, 1, 1))
    with pytest.raises(tocsin.UsageError, match="a dict by name"):
        app.query("SELECT * FROM seen WHERE device = ?d", ["pump-07"])
    with pytest.raises(tocsin.UsageError, match=r"the query has no \?hot: did you mean HOT\?"):
        app.query("SELECT * FROM seen WHERE temp > ?HOT", {"hot": 85})
    for call, message in [
        (partial(app.alerts.acknowledge, {"id": "abcdef"}), "id= takes text, and not a dict"),
        (partial(app.silences.add, "why", where={"k": "a"}, duration="1h"), "where= takes text"),
        (partial(app.rules.rollback, "r", "1"), "to= takes a whole number, and not the text '1'"),
        (partial(tocsin.App, kafka.address, actor=5), "actor= takes text, and not 5"),
    ]:
        with pytest.raises(tocsin.UsageError, match=message):
            call()


def test_the_references_examples_run_on_the_fleet(app, kafka, capsys):
    (app.folder / "limits.csv").write_text("device,max_temp\npump-01,71\npump-07,77\n")
    app.plan((ROOT / "examples/fleet/plan.rql").read_text().replace("TOPIC 'fleet'", "TOPIC '$APP.in'"), partitions=1)
    start, temps = int(time.time()) - 240, {"pump-01": 60, "pump-07": 105}
    app.send((key, {"ts": start + n, "temp": t, "rpm": 900}) for n in range(0, 240, 20) for key, t in temps.items())
    app.run_to_end("--from", "start")
    code = "".join(re.findall(r"```python\n(.*?)```", SECTION, re.DOTALL))
    exec(code.replace("127.0.0.1:9092", kafka.address).replace('"fleet"', repr(app.name)), names := {})

    last = datetime.fromtimestamp(start + 220, UTC)
    assert names["frame"].to_dict("records") == [{"device": "pump-07", "ts": last, "temp": 105.0}]
    printed = capsys.readouterr().out
    assert printed.startswith("pump-07 105.0\npump-07 is hot\n")
    assert "on my way" in printed
    assert (names["per_rule"].to_dict(), names["behind"]) == ({"overheat": 1}, 0)
    opened = names["app"]
    assert [(row["rule"], row["version"], row["time"].utcoffset()) for row in opened.rules.list()] == [
        ("cold", 2, timedelta())
    ]
    [silence] = opened.silences.list(over_too=True)
    assert (silence["state"], silence["until"] - silence["starts"]) == ("ended", timedelta(hours=2))
    [alert] = opened.alerts.list()
    again = opened.alerts.acknowledge(alert["id"][:8])
    assert (again.duplicate, again.note, again.title) == (True, "on my way", "overheat for device=pump-07")
    assert [firing.id for batch in opened.read_firings() for firing in batch] == [alert["id"]]
    for device, most in [("pump-01", 71), ("pump-07", 77)]:  # The second query has the file's table from the first.
        limit = opened.query("SELECT max_temp FROM seen LOOKUP limits ON device WHERE device = ?d", {"d": device})
        assert limit["max_temp"] == [most]
    alone = Rules(brokers=kafka.address, app=app.name)
    assert (type(opened.rules), len(alone.history("cold"))) == (type(alone), 2)


def test_queries_are_fresh_and_read_only_what_is_new_and_watches_leave_nothing_behind(app, kafka, monkeypatch, request):
    def send(**values):
        app.send((key, {"at": NOON.isoformat(), "price": "0.10", "v": v}) for key, v in values.items())
        app.await_commit()

    def rows(text="SELECT k, v FROM latest"):
        return [tuple(row.values()) for row in opened.query(text)]

    app.plan(PLAN, partitions=2)
    app.add_plugin("twice", TWICE)
    kafka.create(owners := f"{app.name}.owners")
    kafka.send(owners, [("a", {"owner": "ann"})])
    worker = app.start().ready()
    send(a=1, b=5)
    with pytest.raises(tocsin.RunError, match="plugins="):
        tocsin.App(kafka.address, app.name).query("SELECT * FROM latest")
    clients = kafka_threads()
    opened = tocsin.App(kafka.address, app.name, plugins=[app.folder / "plugins/twice.py"])

    read, add = [], Commits.add
    monkeypatch.setattr(Commits, "add", lambda self, name, value: read.append(name) or add(self, name, value))
    typed = {"k": "a", "at": NOON, "price": Decimal("0.10"), "v": 1}
    assert opened.query("SELECT * FROM latest WHERE at = ?t AND price = ?p", {"t": NOON, "p": 0.1})[0] == typed
    assert any(b"block" in name for name in read)
    read.clear()
    assert rows() == [("a", 1), ("b", 5)]
    assert not any(b"block" in name for name in read)
    assert rows("SELECT k FROM alerts") == [("a",)]
    assert rows(owned := "SELECT k, owner FROM latest LOOKUP owners ON k") == [("a", "ann"), ("b", None)]
    kafka.send(owners, [("a", None), ("b", {"owner": "bob"})])
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    send(a=0, b=1)
    assert (rows(), rows("SELECT k FROM alerts"), rows(owned)) == (
        [("a", 0), ("b", 1)], [("b",)], [("a", None), ("b", "bob")]
    )  # fmt: skip
    assert opened.query("SELECT * FROM latest").freshness.as_of >= before

    watch = opened.watch("SELECT * FROM latest WHERE v > ?least", {"?least": 0, "spare": 1})
    assert next(watch).is_snapshot
    stories = []
    for v in (1, 2, 0):
        send(a=v)
        change = next(watch)
        stories.append((change.added, change.changed, change.removed))
    assert stories == [([typed], [], []), ([], [typed | {"v": 2}], []), ([], [], [typed | {"v": 2}])]
    assert [row["k"] for row in watch.rows] == ["b"]
    interrupt = threading.Timer(0.1, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT])
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    with pytest.raises(KeyboardInterrupt):
        interrupt.start()
        next(watch)
    assert watch.closed and not followers()
    watch = opened.watch("SELECT k FROM latest")
    for _ in watch:
        break
    assert not followers()
    with pytest.raises(tocsin.UsageError, match="closed"):
        list(watch)

    worker.stop()
    app.plan(PLAN + "INDEX another ON s")
    app.run_to_end()
    assert (rows(), rows("SELECT COUNT(*) FROM alerts")) == ([("a", 0), ("b", 1)], [(1,)])
    assert opened.query("SELECT k FROM another").columns == ["k"]
    monkeypatch.setattr(Follower, "_look", lambda self: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt) as kept_as_by_a_notebook:
        opened.query("SELECT k FROM latest")
    monkeypatch.undo()
    with opened:
        watch = opened.watch("SELECT k FROM latest")
    assert watch.closed and not followers()
    wait_for(lambda: kafka_threads() <= clients, "the clients to end")
    assert kept_as_by_a_notebook.tb
