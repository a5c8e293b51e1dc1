"""One round: start, storm, calm, stop and check."""

import inspect
import time
from contextlib import closing
from pathlib import Path

from confluent_kafka.admin import NewTopic

from tests.chaos import audit
from tests.chaos.archive import Archive
from tests.chaos.faults import SESSION_SECONDS, Storm
from tests.chaos.life_cycle import Responder
from tests.chaos.load import PARTITIONS, PLAN, Load
from tests.chaos.patience import wait_for
from tests.support import fragile
from tests.support.webhook import Webhook
from tests.support.workers import App


def play(kafka, folder, seed, faults, brokers=(), without=None):
    """Gives what is wrong, each line after the name of its check. The workers' logs stay in the folder."""
    with (
        Webhook() as hook,
        Webhook() as oncall,
        Webhook() as pager,
        Webhook() as manager,
        closing(App(kafka, folder)) as app,
    ):
        app.sink("pager", type="webhook", url=pager.url)
        app.sink("manager", type="webhook", url=manager.url)
        _prepare(app, hook, oncall, without)
        archive = Archive(kafka, app.input)
        with Responder(app, pager, manager) as responder, Load(app, seed) as load:
            storm = Storm(app, load, archive, hook, pager, brokers, say)
            storm.run(faults)
        kafka.reconnect()
        say("calm")
        problems = audit.await_calm(app, archive, oncall, responder, storm.workers)
        for worker in storm.workers:
            storm.stop(worker)
        problems += audit.check(app, archive, hook, responder, load.written, storm.rescalings, say)
        return storm.problems + problems


def say(text):
    print(time.strftime("%H:%M:%S"), text, flush=True)


def _prepare(app, hook, oncall, without):
    app.plan(PLAN)
    app.add_plugin("fragile", inspect.getsource(fragile))
    app.sink("oncall", type="webhook", url=oncall.url)
    app.settings["app"] = {"notify": "oncall", "heartbeat": oncall.url, "settle": "8s"}
    app.sink("hook", type="webhook", url=hook.url)
    app.settings["kafka"] = {"session.timeout.ms": SESSION_SECONDS * 1000}
    limits = NewTopic(f"{app.name}.limits", 1, config={"cleanup.policy": "compact"})
    for answer in app.kafka.admin.create_topics([NewTopic(app.input, PARTITIONS), limits]).values():
        answer.result()
    wait_for(lambda: app.kafka.ends(app.input) and app.kafka.ends(limits.topic), "the topics")
    if without == "allowance":
        app.idle_allowance = "1s"
    elif without:
        (app.folder / "without").write_text(without)
        app.add_plugin("sabotage", Path(__file__).with_name("sabotage.py").read_text())
