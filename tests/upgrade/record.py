"""Runs the story half-way on an old release, and saves what that has stored.

    python -m tests.upgrade.record PYTHON BROKERS

PYTHON is that of an environment in which commit fd79b18 is installed.
"""

import json
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import TopicPartition
from confluent_kafka.admin import ConfigResource, ConfigSource

from tests.support.topics import Kafka, decode
from tests.support.waiting import PATIENCE, wait_for
from tests.support.webhook import Webhook
from tests.support.workers import App
from tests.upgrade import saved, story


def prepare(app, hook, pager):
    app.name, app.input = story.APP, f"{story.APP}.readings"
    app.sink("hook", type="webhook", url=hook.url)
    app.sink("pager", type="webhook", url=pager.url)
    app.plan(story.PLAN)
    saved.clear(app)


def send_readings(app, readings):
    for partition in story.HALF:
        own = [r for r in readings if story.PARTITIONS[r.device] == partition]
        values = [{"ts": r.time // 1000, "site": r.site, "temp": r.temp, "pulses": r.pulses} for r in own]
        app.send(zip((r.device for r in own), values, strict=True), partition=partition)


def send_settings(app, step):
    setting = {"ts": story.time_of(step, "a") // 1000 - 10_000, "wanted": story.SETTINGS[step]}
    for device, partition in story.PARTITIONS.items():
        app.kafka.send(f"{app.name}.settings", [(device, setting)], partition=partition)


def _run_half_way(app, hook, pager):
    app.kafka.create(app.input, 2)
    app.kafka.create(f"{app.name}.settings", 2)
    app.kafka.create(f"{app.name}.limits", 1, {"cleanup.policy": "compact"})
    app.kafka.send(f"{app.name}.limits", [(site, {"max_temp": limit}) for site, limit in story.LIMITS.items()])
    send_settings(app, 0)
    send_readings(app, [r for r in story.READINGS if r.step < story.RULES_STORED_AT])
    app.run_to_end("--from", "start")
    for rule in story.STORED_RULES:
        app.command("rules", "install", rule)
    app.command("rules", "replay", "replayed", "--since", "start")
    app.command("silences", "add", *story.SILENCE)
    pager.status = 503
    send_readings(app, [r for r in story.READINGS if r.step >= story.RULES_STORED_AT and r.is_before_the_upgrade])
    # Not with --until-end, which would let the rows in the shuffle go on without the partition that is behind.
    worker = app.start()
    app.await_commit()
    wait_for(lambda: len(hook.accepted) == 4 and pager.requests and _sees_an_expiry(app), "the alerts")
    worker.stop()


def _sees_an_expiry(app):
    return any(b"south" in m.key() and b"since:" in (m.value() or b"") for m in app.kafka.read(f"{app.name}.state"))


def _save(app, hook):
    kafka, topics = app.kafka, {}
    for name in sorted(n for n in kafka.admin.list_topics(timeout=PATIENCE).topics if n.startswith(f"{app.name}.")):
        [answer] = kafka.admin.describe_configs([ConfigResource("topic", name)]).values()
        own = [entry for entry in answer.result().values() if entry.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value]
        ends, messages = kafka.ends(name), kafka.read(name)
        topics[name] = saved.Topic(
            saved.topic_id(kafka, name),
            {entry.name: entry.value for entry in own},
            [[(m.offset(), m.key(), m.value()) for m in messages if m.partition() == n] for n in sorted(ends)],
            [ends[n] for n in sorted(ends)],
        )
    with closing(saved.consumer(app)) as group:
        asked = [TopicPartition(name, n) for name, topic in topics.items() for n in range(len(topic.ends))]
        tps = [tp for tp in group.committed(asked, PATIENCE) if tp.offset >= 0]
    offsets = [(tp.topic, tp.partition, tp.offset, tp.metadata or "") for tp in tps]
    [silence] = decode("silence", kafka.read(f"{app.name}.silences"))
    saved.Saved(topics, offsets, app.dumps(), hook.accepted, silence["until"]).write()
    print(json.dumps({name: sum(map(len, topic.partitions)) for name, topic in topics.items()}, indent=2))


def main(python, brokers):
    with (
        TemporaryDirectory() as folder,
        Webhook() as hook,
        Webhook() as pager,
        App(Kafka(brokers), Path(folder)) as app,
    ):
        app.python = python
        prepare(app, hook, pager)
        _run_half_way(app, hook, pager)
        _save(app, hook)


if __name__ == "__main__":
    main(*sys.argv[1:])
