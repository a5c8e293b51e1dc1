"""A plan inside a real Faust app."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack

import faust
import pytest

from tests.runner.test_models import FUNCTIONS
from tests.support.command import clean_environment, objects, write
from tests.support.counting import Counting
from tests.support.waiting import PATIENCE, wait_for
from tocsin.common.errors import UsageError
from tocsin.faust import Tocsin

HOST = """
import json, os
import faust
from tocsin.faust import Tocsin

app = faust.App(
    "$APP-host", broker="kafka://$BROKERS", web_bind="127.0.0.1", topic_disable_leader=True,
    broker_session_timeout=6, broker_heartbeat_interval=0.5, broker_commit_interval=0.2,
)
rules = Tocsin(app, "plan.rql", name="$APP")

def note(path, value):
    os.write(file := os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), json.dumps(value).encode() + b"\\n")
    os.close(file)

@app.agent(rules.firings)
async def react(firings):
    async for firing in firings:
        note("heard.jsonl", firing)

@app.agent(app.topic("$APP.in"))
async def own_work(records):
    async for record in records:
        note("own.jsonl", record)

app.main()
"""
SETTINGS = """
from = "start"
[kafka]
"session.timeout.ms" = 3000
"transaction.timeout.ms" = 5000
[sinks.hook]
type = "webhook"
url = "$URL"
"""
SOURCE = "DECLARE k STRING KEY, site STRING, v DOUBLE STREAM s TOPIC '$APP.in'\n"


class Host:
    def __init__(self, app, hook, ending):
        self._folder, self._ending, self._count = app.folder, ending, 0
        program = HOST.replace("$APP", app.name).replace("$BROKERS", app.kafka.address)
        write(app.folder, host_py=program, host_toml=SETTINGS.replace("$URL", hook.url))

    def start(self, trap=None):
        """The trap is a point of its first commit of firings, and the signal that it sends itself there."""
        self._count += 1
        log, trap_file = (self._folder / f"host-{self._count}.{suffix}" for suffix in ("log", "trap"))
        if trap:
            trap_file.write_text(f"{trap[0]} {int(trap[1])}")
        variables = {"PYTHONPATH": "plugins", "TRAP_FILE": str(trap_file), "TOCSIN_CONFIG": "host.toml"}
        with log.open("wb") as file:
            process = subprocess.Popen(
                [sys.executable, "host.py", "worker", "-l", "info", "--without-web"],
                cwd=self._folder,
                env=clean_environment(**variables, no_proxy="127.0.0.1"),
                stdout=file,
                stderr=file,
            )
        process.log = log.read_text
        self._ending.callback(lambda: (process.kill(), process.wait(), print(f"--- {log}\n{process.log()[-5000:]}")))
        return process

    def lines(self, name):
        path = self._folder / f"{name}.jsonl"
        return objects(path.read_text().rpartition("\n")[0]) if path.exists() else []

    @property
    def heard(self):
        return {firing["id"]: firing for firing in self.lines("heard")}


@pytest.fixture
def host(app, hook):
    with ExitStack() as ending:
        yield Host(app, hook, ending)


@pytest.mark.long
def test_killed_and_frozen_workers_end_with_the_backtests_firings(app, kafka, hook, host):
    counting = Counting(app, hook, partitions=2)
    counting.send()
    first = host.start()
    wait_for(lambda: len(host.heard) == 10, "the first firings")
    first.kill()

    counting.send()
    assert host.start(trap=("offsets-sent", signal.SIGKILL)).wait(PATIENCE) == -signal.SIGKILL
    # As if the app had gone on without the plan.
    counting.send()
    wait_for(lambda: not kafka.members(f"{app.name}-host"), "the killed workers to be expelled")
    for partition, end in kafka.ends(app.input).items():
        kafka.move_offset(f"{app.name}-host", app.input, partition, end)
    zombie = host.start(trap=("records-sent", signal.SIGSTOP))
    wait_for(lambda: os.waitid(os.P_PID, zombie.pid, os.WSTOPPED | os.WNOHANG), "the worker to freeze")

    heir = host.start()
    counting.send()
    wait_for(lambda: len(host.heard) == 40, "the heir to catch up")
    zombie.send_signal(signal.SIGCONT)
    wait_for(lambda: re.search("going back to the last one|was not committed is dropped", zombie.log()), "the fence")
    counting.send()
    wait_for(lambda: len(host.heard) == 50 and counting.delivered == counting.alerts, "all the firings")
    app.await_commit()
    for worker in (heir, zombie):
        worker.terminate()
        assert worker.wait(PATIENCE) == 0

    records = [
        json.loads(message.value()) | {"k": message.key().decode()} | {"at": message.timestamp()[1]}
        for message in kafka.read(app.input)
    ]
    plan = (app.folder / "plan.rql").read_text()
    plan = plan.replace("BIGINT", "BIGINT, at TIMESTAMP").replace(".in'", ".in' TIME at")
    write(app.folder, timed_rql=plan, all_jsonl="\n".join(map(json.dumps, records)))
    backtest = app.command("backtest", "timed.rql", "--input", "events=all.jsonl", "--json").objects
    assert host.heard == {firing["id"]: firing for firing in backtest}
    assert {"seq": 249} in host.lines("own")

    counting.send()
    app.run_to_end()  # It goes on from the same state.
    counting.assert_exact()
    assert len({json.loads(message.value())["id"] for message in kafka.read(f"{app.name}.faust")}) == 60


def test_dumps_timers_and_stored_rules_work_and_lost_ground_stops_the_app(app, kafka, hook, host):
    app.plan(
        """
        DECLARE k STRING KEY, v BIGINT, origin STRING HEADER 'origin' STREAM s TOPIC '$APP.in'
        RULE high ON s WHEN v > 0 DO ALERT 'hook', DUMP -1 TO 0
        INDEX latest ON s TTL 2s
        RULE silent ON latest WHEN expired AND v < 0 DO ALERT 'log'
        """,
        partitions=1,
    )
    worker = host.start()
    wait_for(lambda: "running partitions [0]" in worker.log(), "the plan to run")
    app.send([("a", b"{"), ("a", None)])
    kafka.begin(app.input, [("never", {"v": 9})], headers={"origin": "aborted"}).abort_transaction()
    kafka.begin(app.input, [("a", {"v": 1})], headers={"origin": "x"}).commit_transaction()
    app.await_commit()
    app.send([("b", {"v": 2})], headers={"origin": "y"})
    wait_for(lambda: len(host.heard) == len(hook.accepted) == len(app.dumps()) >= 2, "the firings")
    assert sorted((f["record"]["v"], f["record"]["origin"]) for f in host.heard.values()) == [(1, "x"), (2, "y")]
    assert [letter["value"] for letter in app.stored("dead-letters")] == [b"{"]
    assert hook.url not in worker.log()

    app.command("rules", "install", "RULE low ON s WHEN v < 0 DO ALERT 'log'")
    app.send([("c", {"v": -1})])
    wait_for(lambda: {"low", "silent"} < {f["rule"] for f in host.heard.values()}, "the stored rule and the timer")

    kafka.grow(app.input, 2)
    app.send([("d", {"v": 4})], partition=1)
    wait_for(lambda: 4 in (f["record"].get("v") for f in host.heard.values()), "a firing from the new partition")

    kafka.delete(f"{app.name}.state")
    assert worker.wait(PATIENCE) != 0
    assert "the app has lost state" in worker.log()


@pytest.mark.long
def test_a_worker_stands_by_for_a_later_plan_which_may_shuffle(app, kafka, hook, host):
    app.plan(old := SOURCE + "RULE old ON s WHEN v > 0 DO ALERT 'hook'", partitions=2)
    outdated = host.start()
    wait_for(lambda: "running partitions [0, 1]" in outdated.log(), "the plan to run")
    app.plan(old + " SELECT v STREAM t FROM s PARTITION BY site RULE new ON t WHEN v > 0 DO ALERT 'hook'")
    host.start()
    wait_for(lambda: "has replaced this worker's" in outdated.log(), "the first worker to stand by")
    app.send((f"key{n}", {"site": f"site{n}", "v": 1}) for n in range(10))
    wait_for(lambda: len(host.heard) == 20, "both rules' firings")
    assert sorted(firing["rule"] for firing in host.heard.values()) == ["new"] * 10 + ["old"] * 10
    assert outdated.log().count("running partitions") == 1


@pytest.mark.long
def test_the_settings_name_a_file_of_functions(app, host):
    settings = (app.folder / "host.toml").read_text()
    write(app.folder, my_py=FUNCTIONS, host_toml='plugins = ["my.py"]' + settings)
    app.plan(SOURCE + "RULE high ON s WHEN total(double(v), 1) > 11 DO ALERT 'hook'", partitions=1)
    app.send(("a", {"v": v}) for v in (1, 2, 3))
    worker = host.start()
    wait_for(lambda: host.heard, "the firing")
    app.command("rules", "install", "RULE stored ON s WHEN double(v) = 8 DO ALERT 'hook'", "--plugin", "my.py")
    app.send([("a", {"v": 4})])
    wait_for(lambda: len(host.heard) == 2 or worker.poll(), "the stored rule's firing")
    assert [(firing["rule"], firing["record"]["v"]) for firing in host.heard.values()] == [("high", 3), ("stored", 4)]


def test_a_plan_of_files_is_refused(tmp_path):
    write(tmp_path, plan_rql="DECLARE k STRING KEY STREAM s FILE 's.csv' RULE r ON s WHEN TRUE DO ALERT 'log'")
    with pytest.raises(UsageError, match="needs a TOPIC"):
        Tocsin(faust.App("shop", broker="kafka://127.0.0.1:1"), tmp_path / "plan.rql")


def test_names_that_would_clash_are_refused(tmp_path):
    write(tmp_path, plan_rql=SOURCE.replace("$APP", "shop"))
    app = faust.App("shop", broker="kafka://127.0.0.1:1")
    assert Tocsin(app, tmp_path / "plan.rql").name == "shop-tocsin"
    with pytest.raises(UsageError, match="already has a plan called shop-tocsin"):
        Tocsin(app, tmp_path / "plan.rql")
    with pytest.raises(UsageError, match="own consumer group"):
        Tocsin(app, tmp_path / "plan.rql", name="shop")
