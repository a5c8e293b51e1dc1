"""What a stopped app would hold had nothing gone wrong: its input and its journal, run again in one go."""

import json
import time
from collections import defaultdict
from contextlib import chdir, suppress
from unittest.mock import patch

from confluent_kafka import KafkaException

from tests.support import fragile
from tocsin.backtest.verify import Difference, verify
from tocsin.bootstrap.registry import load_catalog
from tocsin.common.errors import RunError
from tocsin.diagnostics.summary import Summary
from tocsin.engine.shuffle.message_keys import encode_key
from tocsin.engine.state.blocks import SavedKeyStates
from tocsin.engine.state.loading import saved_key_states
from tocsin.engine.state.records import tasks_in
from tocsin.files.dumps.container import file_bytes
from tocsin.kafka.changelog.checkpoints import last_checkpoints
from tocsin.kafka.client.clients import Clients
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.topics.app_topics import Names, existing_topics
from tocsin.language.check.plan import check
from tocsin.plugin import to_json


class Replay:
    def __init__(self, app):
        self.outputs, self.dumps, self.state = defaultdict(list), {}, {}
        self.failure = None
        """Why the firings are not those in the topic."""
        catalog = load_catalog([fragile])
        self._plan = check((app.folder / "plan.rql").read_text(), catalog, "the plan")
        try:
            # The input may be a copy of the one that the app read, with the records that have aged out put back.
            with chdir(app.folder), patch("tocsin.replay.journal.app._require_same_inputs"):
                verify(cluster_of(app), Names(app.name), catalog, {}, Summary(), self._watch, self._at_end)
        except (Difference, RunError) as error:
            self.failure = repr(error)

    def _watch(self, outputs):
        for name, records in outputs.records.items():
            stream = self._plan.streams[name]
            self.outputs[name] += [(encode_key(stream, k).decode(), to_json(stream.fields, r)) for k, r in records]
        for path, content in outputs.files.items():
            if content is None:
                self.dumps.pop(path, None)
            else:
                self.dumps[path] = file_bytes(content)

    def _at_end(self, partition, replay):
        self.state |= _decoded({(partition, name): value for name, value in replay.save().items()})


def engine_state(messages):
    return _decoded({(message.partition(), message.key()): message.value() for message in messages})


def committed(app):
    return {number: saved.input(app.input)["offset"] for number, saved in _checkpoints(app).items()}


def is_rescaled(app, partitions):
    time.sleep(1)
    with suppress(KafkaException, RunError):
        return DeploymentLog(cluster_of(app), Names(app.name)).catch_up().counts[app.input] == partitions


def waiting_effects(app):
    return any(saved.waiting for saved in _checkpoints(app).values())


def _checkpoints(app):
    cluster, state = cluster_of(app), Names(app.name).state
    return last_checkpoints(cluster, app.name, existing_topics(cluster, [state])[state])


def _decoded(records):
    """Without delivery's records and the places in the shuffle's topic, of which a replay has none."""
    partitions, state = defaultdict(dict), {}
    for (partition, name), value in records.items():
        if value is not None and json.loads(name)[0] in ("key", "clock", "block"):
            partitions[partition][name] = value
    for partition, own in partitions.items():
        for task, saved in tasks_in(own).items():
            state[f"{partition} clock {[task]}"] = saved.watermarks
            for key, state_columns in saved_key_states(saved, SavedKeyStates(lambda _: True)).items():
                state[f"{partition} key {[task, key]}"] = {
                    name: _in_one_piece(name, c) for name, c in state_columns.items()
                }
    return state


def _in_one_piece(name, column):
    """How a live group's changes are written depends on when the commits came."""
    if name.startswith("members:"):
        return {place: rest for place, rest in {place: rest for place, *rest in column}.items() if rest[0] is not None}
    return column


def cluster_of(app):
    return Cluster(Clients(app.kafka.address))
