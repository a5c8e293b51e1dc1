"""One random plan and input, run on the engine in some way, and held against the interpreter."""

import hashlib
import json
import math
import sys
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from random import Random

from confluent_kafka import Message

from tests.reference.interpreter import Interpreter
from tests.reference.model import Tick
from tests.reference.random_inputs import random_events
from tests.reference.random_plans import random_plan
from tests.reference.scalars import micros, rfc3339
from tests.reference.text import render
from tests.support.driver import Driver
from tocsin.files.dumps.container import file_bytes


class Trial:
    """A shorter trial of the same seed has the same plan, and the start of the same input."""

    def __init__(self, seed, length, make_plan=random_plan):
        random = Random(seed)
        self.plan = make_plan(random)
        self.text = render(self.plan)
        self.events = random_events(random, length)

    def with_input(self, events, reorder):
        """The same plan on other events, and with another REORDER."""
        other = object.__new__(Trial)
        other.plan = replace(self.plan, source=replace(self.plan.source, reorder=reorder))
        other.text, other.events = render(other.plan), events
        return other

    @cached_property
    def expected(self):
        return Interpreter(self.plan).run(self.events)

    def run(self, schedule=None):
        """In the largest batches, or cut up, committed and restarted as the seed `schedule` decides."""
        random = Random(schedule)
        cuts = 0 if schedule is None else random.choice([0.02, 0.1, 0.5, 1])
        restarts = random.choice([2, 8]) / (cuts * len(self.events) + 1)
        driver, waiting = Driver(self.text), []

        def feed():
            driver.consume([_message(record, self.plan.source.keys) for record in waiting])
            waiting.clear()

        for event in self.events:
            if isinstance(event, Tick):
                feed()
                driver.tick(event.kind, event.time)
            else:
                waiting.append(event)
            if random.random() < cuts:
                feed()
                if random.random() < restarts:
                    driver.restart()
                elif random.random() < 0.5:
                    driver.checkpoint()
        feed()
        return driver.finish()

    def compare(self, driver):
        """Raises AssertionError at the first difference from the interpreter."""
        expected, keys = self.expected, self.plan.source.keys
        for name in driver.plan.streams:
            wanted = [(key[0] if len(keys) == 1 else key, _times(row, micros)) for key, row in expected.streams[name]]
            _same(driver.streams[name], wanted, name)
        _same([_shown(firing) for firing in driver.firings], [_wanted(f) for f in expected.firings], "firings")
        ids = {}
        for firing, wanted in zip(driver.firings, expected.firings, strict=True):
            _same(ids.setdefault(wanted.id, firing.id), firing.id, "the id of an equal firing")
            _same(firing.episode, ids[wanted.episode], "episode")
        _same(len(set(ids.values())), len(ids), "distinct ids")
        dumps = {
            (tuple(dump.firing.key.values()), path.rpartition("/")[2]): (dump.firing.id, dump.records, dump.complete)
            for path, dump in driver.files.items()
        }
        wanted = {
            (key, f"{stem}.avro" if suffix is None else f"{stem}_{ids.get(suffix, suffix)}.avro"): (
                ids[firing.id],
                [(row.time, row.index, *_times(row.fields, micros).values()) for row in rows],
                complete,
            )
            for (key, stem, suffix), (firing, rows, complete) in expected.files.items()
        }
        _same(dumps, wanted, "dumps")
        _same(len(driver.refused), expected.clock.refused, "refused records")
        _same(driver.engine.keys, len(expected.keys), "keys in memory")


def exact_output(driver):
    """As text, in which 0.0 and -0.0 differ, and so do 1, 1.0 and True."""
    return {
        "firings": [repr(firing) for firing in driver.firings],
        "effects": [repr(effect) for effect in driver.effects],
        "streams": {name: [repr(record) for record in driver.streams[name]] for name in driver.plan.streams},
        "files": {path: file_bytes(content) for path, content in sorted(driver.files.items())},
        "counts": sorted(driver.counts.items()),
    }


def digest(seed):
    driver = Trial(seed, 150).run(schedule=seed)
    driver.checkpoint()
    return hashlib.sha256(ascii([exact_output(driver), sorted(driver.store.items())]).encode()).hexdigest()


def _message(record, keys):
    members = {name: json.dumps(value) for name, value in _times(record.fields, rfc3339).items()} | record.damage
    value = "{" + ", ".join(f'"{name}": {text}' for name, text in members.items()) + "}"
    key = str(record.fields[keys[0]]) if len(keys) == 1 else json.dumps({name: record.fields[name] for name in keys})
    return Message(key=key.encode(), value=value.encode(), timestamp=(1, micros(record.arrival) // 1000))


def _times(fields, convert):
    return {name: convert(value) if isinstance(value, datetime) else value for name, value in fields.items()}


def _shown(f):
    return f.rule, f.stream, f.key, f.index, f.time, f.status, f.record, f.reason is not None


def _wanted(f):
    return f.rule, f.stream, f.key, f.index, f.time, f.status, _times(f.record, rfc3339), f.forgotten


def _same(found, wanted, where):
    if isinstance(wanted, dict):
        assert found.keys() == wanted.keys(), f"{where}: {sorted(found)} should be {sorted(wanted)}"
        for name in wanted:
            _same(found[name], wanted[name], f"{where}[{name!r}]")
    elif isinstance(wanted, list | tuple):
        for n, (one, other) in enumerate(zip(found, wanted, strict=False)):
            _same(one, other, f"{where}[{n}]")
        assert len(found) == len(wanted), f"{where}: {len(found)} items should be {len(wanted)}"
    else:
        alike = type(found) is type(wanted) and (
            math.isclose(found, wanted, rel_tol=1e-9, abs_tol=1e-9) if isinstance(wanted, float) else found == wanted
        )
        assert alike, f"{where}: {found!r} should be {wanted!r}"


if __name__ == "__main__":
    print(*(digest(seed) for seed in range(int(sys.argv[1]))))
