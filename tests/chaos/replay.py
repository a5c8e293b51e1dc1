"""What a stopped app would hold had nothing gone wrong: its input and its journal, run again in one go."""

import json
import time
from collections import defaultdict
from contextlib import chdir, suppress
from unittest.mock import patch

import msgspec
from confluent_kafka import KafkaException

from tests.support import fragile
from tocsin import avro
from tocsin.backtest.verify import Difference, verify
from tocsin.cli.registry import load_catalog
from tocsin.engine.message_keys import encode_key
from tocsin.engine.records import unpack
from tocsin.errors import RunError
from tocsin.files.container import file_bytes
from tocsin.kafka.checkpoints import last_checkpoints
from tocsin.kafka.clients import Clients
from tocsin.kafka.cluster import Cluster
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.topics import Names, existing_topics
from tocsin.language.checker import check
from tocsin.plugin import to_json
from tocsin.summary import Summary


class Replay:
    def __init__(self, app):
        self.outputs, self.dumps, self.state = defaultdict(list), {}, {}
        self.failure = None
        """Why the firings are not those in the topic."""
        catalog = load_catalog([fragile])
        self._plan = check((app.folder / "plan.rql").read_text(), catalog, "the plan")
        try:
            # The input may be a copy of the one that the app read, with the records that have aged out put back.
            with chdir(app.folder), patch("tocsin.replay.app._require_same_inputs"):
                verify(_cluster(app), Names(app.name), catalog, {}, Summary(), self._watch, self._at_end)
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
        return DeploymentLog(_cluster(app), Names(app.name)).catch_up().counts[app.input] == partitions


def waiting_effects(app):
    return any(saved.waiting for saved in _checkpoints(app).values())


def _checkpoints(app):
    cluster, state = _cluster(app), Names(app.name).state
    return last_checkpoints(cluster, app.name, existing_topics(cluster, [state])[state])


def _decoded(records):
    """Without delivery's records and the places in the shuffle's topic, of which a replay has none."""
    state, chunks = {}, defaultdict(dict)
    for (partition, name), value in records.items():
        kind, *name = json.loads(name)
        if value is not None and kind == "chunk":
            chunks[f"{partition} key {name[:2]}", name[2]][name[3]] = unpack(avro.decode_state(value))
        elif value is not None and kind in ("key", "clock"):
            state[f"{partition} {kind} {name}"] = unpack(avro.decode_state(value))
    for (key, cell), parts in chunks.items():
        state[key][cell] = parts if cell.startswith("members:") else _in_one_piece(cell, state[key][cell], parts)
    return state


def _in_one_piece(cell, log, chunks):
    """Where a log is cut into chunks depends on when the commits came."""
    first, _, tail, *rest = log
    parts = [*(chunks[start] for start in sorted(chunks)), tail]
    gone = first - min(chunks)
    if isinstance(tail[0], list):
        stamps, items = ([entry for part in parts for entry in part[n]][gone:] for n in (0, 1))
    else:
        stamps, items = (b"".join(part[n] for part in parts) for n in (0, 1))
        size = 8 * gone
        if cell.startswith("history:"):
            array = b"\xdd" + (len(stamps) // 8).to_bytes(4) + items
            size = sum(map(len, msgspec.msgpack.decode(array, type=list[msgspec.Raw])[:gone]))
        stamps, items = stamps[8 * gone :], items[size:]
    return [first, first, [stamps, items], *rest]


def _cluster(app):
    return Cluster(Clients(app.kafka.address))
