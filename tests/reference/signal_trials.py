"""One random plan of signals and its input, run on the engine and held against the interpreter."""

import math
from collections import defaultdict
from fractions import Fraction
from functools import cached_property
from itertools import islice
from random import Random

from tests.reference.random_signals import RandomSignals, is_rough
from tests.reference.signal_interpreter import SignalInterpreter
from tests.reference.signal_model import KEY, TIME, Source
from tests.support.driver import Driver
from tocsin.engine.tables.coefficients import Table

SECONDS = 14
"""The most that a source lasts."""


class SignalTrial:
    def __init__(self, seed):
        self._random = random = Random(seed)
        made = RandomSignals(random)
        self.plan, self.text = made.plan, made.text
        self.sources = [s for s in self.plan.streams if isinstance(s, Source) and not s.is_table]
        tables = [s for s in self.plan.streams if isinstance(s, Source) and s.is_table]
        rough = any(is_rough(s) for stream in self.plan.streams for s in stream.lineage)
        self._nulls, self._huge = random.choice([0, 0, 0.05, 0.4]), random.choice([0, 0, 0 if rough else 0.1])
        self._tables = {table: self._records(table, (), random.randint(1, 3)) for table in tables}
        keys = [("p", "u"), ("q", "u")][: random.randint(1, 2)]
        self.inputs = {
            key: {s: self._records(s, key, self._length(s)) for s in self.sources} | self._tables
            for key in dict.fromkeys(key[: len(self.plan.keys)] for key in keys)
        }

    @cached_property
    def expected(self):
        return {key: SignalInterpreter(self.plan, inputs, 20 * SECONDS) for key, inputs in self.inputs.items()}

    def run(self, schedule, taps=True):
        """The seed `schedule` decides how keys and sources take turns, the batches, the commits and the restores."""
        random = Random(schedule)
        tables = {s.name: Table([_declared(s, r) for r in records], True) for s, records in self._tables.items()}
        driver = Driver(self.text, taps=taps, tables=tables)
        waiting = {source: self._shuffled(source, random) for source in self.sources}
        largest = random.choice([1, 5, 40])
        restores = 3 * largest / (largest + sum(map(len, waiting.values())) * 2)
        while sources := [source for source, records in waiting.items() if records]:
            source, size = random.choice(sources), random.randint(1, largest)
            driver.feed(waiting[source][:size], source.name)
            del waiting[source][:size]
            if random.random() < restores:
                driver.restart()
            elif random.random() < 0.1:
                driver.checkpoint()
        return driver

    def end(self, driver):
        for source in self.sources:
            driver.end(source.name)
        return driver.finish()

    def compare_streams(self, driver, ended):
        """While the sources may go on, all that is due before one's next record must be there, and nothing wrong."""
        for key, expected in self.expected.items():
            waits_at = math.inf if ended else min(len(self.inputs[key][s]) * s.interval for s in self.sources)
            for stream in self.plan.streams:
                if not any(source in stream.lineage for source in self.sources):
                    continue
                fields = driver.plan.streams[stream.name].fields
                found = [_flat(fields, row) for whose, row in driver.streams[stream.name] if _as_tuple(whose) == key]
                due = sum(instant < waits_at for instant in expected.slots[stream].values())
                wanted = dict(islice(expected.records[stream].items(), max(due, len(found))))
                for record, (n, values) in zip(found, wanted.items(), strict=False):
                    alike = len(record) == len(values) and all(map(_alike, record, values))
                    assert alike, f"{stream.name} {key} record {n} is {record}, not {values}\n{self.text}"
                assert len(found) == len(wanted), f"{stream.name} {key} has {len(found)} records\n{self.text}"

    def compare_firings(self, driver):
        found = defaultdict(list)
        for firing in driver.firings:
            found[tuple(firing.key.values()), firing.rule].append((firing.index, firing.status))
        wanted = {(key, rule): f for key, e in self.expected.items() for rule, f in e.firings.items() if f}
        assert found == wanted, self.text

    def _length(self, source):
        """A key that has had no record doesn't exist, so it gets nothing from a table either."""
        seconds = self._random.choice([SECONDS, SECONDS, self._random.uniform(0, SECONDS)])
        return max(int(seconds / source.interval), len(self._tables))

    def _records(self, source, key, length):
        def record(n):
            labels = {KEY: iter(key), TIME: iter([(n + 1) * 1_000_000])}
            return [next(labels[kind]) if kind in labels else self._sample(kind) for kind in source.kinds]

        return [record(n) for n in range(length)]

    def _sample(self, kind):
        random = self._random
        if random.random() < self._nulls:
            return None
        if kind is not float and random.random() < self._huge:
            return kind(random.choice([2**62, -(2**62), 2**33 + 1, 2**63 - 1]))
        return kind(Fraction(random.randint(-20, 30), random.choice([1, 2, 4] if kind is float else [1, 2, 3])))

    def _shuffled(self, source, random):
        """The keys' records mixed, each key's in order."""
        turns = [key for key, inputs in self.inputs.items() for _ in inputs[source]]
        random.shuffle(turns)
        records = {key: iter(inputs[source]) for key, inputs in self.inputs.items()}
        return [_declared(source, next(records[key])) for key in turns]


def _declared(source, record):
    """A flat record as the driver takes it."""
    values = (
        v.as_integer_ratio() if isinstance(v, Fraction) else v / 1_000_000 if kind == TIME else v
        for v, kind in zip(record, source.kinds, strict=True)
    )
    return [list(islice(values, length)) if length else next(values) for *_, length in source.fields]


def _as_tuple(key):
    return key if isinstance(key, tuple) else (key,)


def _flat(fields, row):
    values = [item for field in fields for item in (row[field.name] if field.length else [row[field.name]])]
    return [Fraction(*value) if isinstance(value, tuple | list) else value for value in values]


def _alike(found, wanted):
    if type(found) is not type(wanted):
        return False
    return math.isclose(found, wanted, rel_tol=1e-9, abs_tol=1e-9) if isinstance(wanted, float) else found == wanted
