"""Runs a plan's text on one engine, with a dict in place of the state topic."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from functools import cache
from types import SimpleNamespace

from tocsin.bootstrap.registry import load_catalog
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.intake import from_file, from_topic
from tocsin.engine.shuffle.batches import decode_shuffle_batch, encode_shuffle_batch
from tocsin.engine.time.ticks import Tick
from tocsin.kafka.inputs.decoding import Arrived, SourceDecoder
from tocsin.language.check.plan import check
from tocsin.plugin import SECOND, TIME_MAX, Decoded, Type
from tocsin.replay import driver
from tocsin.replay.coordinator import TurnRequest
from tocsin.replay.inputs.base import Input
from tocsin.replay.partition import Partition

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
READINGS = "DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE STREAM s TOPIC 't' TIME ts\n"

built_in = cache(load_catalog)


def micros(time):
    """Tests give times as datetimes, or as seconds since 1970."""
    return (time - EPOCH) // timedelta(microseconds=1) if isinstance(time, datetime) else round(time * SECOND)


def readings(values, start=0, step=1, key="a"):
    """Evenly spaced records for `READINGS`."""
    return [(key, start + n * step, value) for n, value in enumerate(values)]


class FedByHand(Input):
    """The test feeds the engine itself, and only tells the replay which sources have ended."""

    readable = ready = False

    def __init__(self, source, ended):
        super().__init__([source])
        self._ended = ended

    @property
    def ended(self):
        return self.sources[0] in self._ended

    def fetch(self):
        raise NotImplementedError

    def feed(self, engines, until):
        raise NotImplementedError


class KeepingPartition(Partition):
    """Keeps the parcels as the shuffle topic would, encoded, for a new engine to read again."""

    def __init__(self, engine, ended, kept):
        super().__init__([engine], [FedByHand(source.name, ended) for source in engine.plan.sources])
        self._kept = kept
        for data in kept:
            super().receive(0, decode_shuffle_batch(data))

    def receive(self, trial, batch):
        self._kept.append(encode_shuffle_batch(batch))
        super().receive(trial, decode_shuffle_batch(self._kept[-1]))


class Driver:
    """Outputs add up across restarts. Every method but `checkpoint` and the readers returns the driver."""

    def __init__(
        self, text, *, catalog=None, partition=0, taps=True, tables=None, lookups=None, store=None, deployed=False
    ):
        self.firings = []
        self.effects = []  # (firing id, action, target, payload)
        self.streams = defaultdict(list)  # (key, {field: value}) by stream
        self.files = {}
        self.counts = Counter()
        self.refused = []
        self.store = dict(store or {})
        self._catalog = catalog or built_in()
        self._partition = partition
        self._taps = taps
        self._fed = Counter()
        self._numbers = defaultdict(Counter)
        self._tables = tables
        self._lookups = lookups or {}  # Rows by key, by table.
        self._ended = set()
        self._batches = []
        self.dead_letters = []
        self.failed_actions = []
        self.plan = check(text, self._catalog, may_be_deployed=deployed)
        self._start()

    def feed(self, records, source=None, *, batch=None, arrivals=None, commit=False):
        """A record is a tuple in the declared order, or a dict. With `arrivals` it comes as from Kafka."""
        stream = self.plan.streams[source] if source else self.plan.sources[0]
        records = list(records)
        size = batch or len(records) or 1
        for start in range(0, len(records), size):
            part = slice(start, start + size)
            self.engine.feed(stream.name, self._batch(stream, records[part], arrivals and arrivals[part]))
            self._collect()
            if commit:
                self.checkpoint()
        return self

    def consume(self, messages):
        """Decodes Kafka's messages for the first source, as a worker does."""
        if messages:
            source = self.plan.sources[0]
            batch, refused, *_ = SourceDecoder(source).decode(Arrived(messages, TIME_MAX))
            self.refused += [(self._fed[source.name] + n, reason) for n, reason in sorted(refused.items())]
            self._fed[source.name] += len(messages)
            self.engine.feed(source.name, batch)
        return self._collect()

    def tick(self, kind, time=None, source=None):
        """`pause` and `resume` have no time."""
        self.engine.tick(Tick(kind) if time is None else Tick(kind, source or self.plan.sources[0].name, micros(time)))
        return self._collect()

    def advance(self, time, source=None):
        self.engine.advance(source or self.plan.sources[0].name, micros(time))
        return self._collect()

    def end(self, source):
        self._ended.add(source)
        return self._collect()

    def retire(self, key, source=None):
        self.engine.retire(source or self.plan.sources[0].name, key)
        return self._collect()

    def finish(self):
        self._ended.update(source.name for source in self.plan.sources)
        for _ in self._replay.run():
            pass
        return self._collect()

    def checkpoint(self):
        """Gives the state records that were written; None is a tombstone."""
        changes = self.engine.checkpoint()
        for name, value in changes.items():
            if value is None:
                self.store.pop(name, None)
            else:
                self.store[name] = value
        return changes

    def restart(self, text=None):
        """Commits, then restores a new engine: of the edited plan, if one is given."""
        self.checkpoint()
        if text is not None:
            self.plan = check(text, self._catalog)
        return self._start()

    def column(self, stream, field):
        return [row[field] for _, row in self.streams[stream]]

    def events(self, *attributes):
        """The status and the time in seconds of each firing, then any other attributes asked for."""
        return [(f.status, f.time / SECOND, *(getattr(f, name) for name in attributes)) for f in self.firings]

    def dumps(self):
        """The records' numbers in each dump, and whether it is complete."""
        return {path: ([record[1] for record in dump.records], dump.complete) for path, dump in self.files.items()}

    def _start(self):
        self.engine = Engine(self.plan, self._partition, self.plan.streams if self._taps else (), self._tables)
        for name, rows in self._lookups.items():
            for key, row in rows.items():
                self.engine.lookups[name].put(key, row)
        for _ in self.engine.restore(self.store):
            pass
        self._batches = self._batches if self.store else []
        self._replay = driver.Driver([KeepingPartition(self.engine, self._ended, self._batches)])
        return self._collect()

    def _batch(self, source, records, arrivals):
        rows = [[r.get(field.name) for field in source.fields] if isinstance(r, dict) else r for r in records]
        columns = zip(source.fields, zip(*rows, strict=True), strict=True)
        decoded = Decoded([[_held(value, field.type) for value in column] for field, column in columns])
        first = self._fed[source.name]
        self._fed[source.name] += len(rows)
        if arrivals:
            times = [micros(arrival) for arrival in arrivals]
            batch, replaced = from_topic(source, decoded, SimpleNamespace(earliest=min(times), times=times))
            self.counts += Counter({"replaced times": replaced})
        else:
            batch = from_file(source, decoded, self._numbers[source.name], TIME_MAX)
        self.refused += [(first + n, reason) for n, reason in sorted(decoded.refused.items())]
        return batch

    def _collect(self):
        self._replay.turn(TurnRequest())
        outputs = self.engine.outputs.take()
        self.dead_letters += outputs.refused
        self.failed_actions += outputs.failed_actions
        for fired in outputs.firings:
            self.firings += [fired.firing] if fired.listed else []
            self.effects += [(fired.firing.id, *address, payload) for address, payload in fired.effects]
        for stream, records in outputs.records.items():
            names = [field.name for field in self.plan.streams[stream].fields]
            self.streams[stream] += [(key, dict(zip(names, row, strict=True))) for key, row in records]
        for path, content in outputs.files.items():
            if content is None:
                self.files.pop(path, None)
            else:
                self.files[path] = content
        self.counts += outputs.counts
        return self


def _held(value, type):
    if isinstance(value, list):
        return [_held(item, type) for item in value]
    if value is not None and type is Type.TIMESTAMP:
        return micros(value)
    return float(value) if value is not None and type.is_float else value
