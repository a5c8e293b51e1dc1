"""What a plan means. It keeps every record, looks at every key for each timer, and imports nothing of Tocsin."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, is_dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from tests.reference import windows
from tests.reference.model import Alert, Apply, Case, Column, Dump, Literal, Set, Tick, Variable, Window
from tests.reference.scalars import apply, truth

SILENCE = timedelta(minutes=10)


class Row(NamedTuple):
    time: datetime
    latest: datetime
    index: int
    fields: dict


class Firing(NamedTuple):
    id: tuple
    """What the real id is a hash of."""
    episode: tuple
    rule: str
    stream: str
    key: dict
    index: int
    time: datetime
    status: str
    record: dict
    forgotten: bool = False


@dataclass
class RuleMemory:
    since: datetime | None = None
    episode: Firing | None = None
    fired_at: datetime | None = None
    times: list = field(default_factory=list)
    """The key's latest time at each firing of any status."""
    dumps: list = field(default_factory=list)


@dataclass
class StreamMemory:
    rows: list = field(default_factory=list)
    samples: dict = field(default_factory=lambda: defaultdict(list))
    rules: dict = field(default_factory=lambda: defaultdict(RuleMemory))
    counts_records: bool = False
    seen: datetime | None = None


@dataclass
class OpenDump:
    action: Dump
    firing: Firing
    stream: str
    at: Row
    written: int | None = None
    """How many records its stream had when it was last written."""


@dataclass
class KeyMemory:
    latest: datetime
    streams: dict = field(default_factory=lambda: defaultdict(StreamMemory))
    variables: dict = field(default_factory=dict)
    dumps: dict = field(default_factory=dict)


def walk(node):
    yield node
    if is_dataclass(node) or isinstance(node, dict | list | tuple):
        inner = vars(node) if is_dataclass(node) else node
        for part in inner.values() if isinstance(inner, dict) else inner:
            yield from walk(part)


class Interpreter:
    def __init__(self, plan):
        self.plan = plan
        self.firings = []
        self.streams = defaultdict(list)
        self.files = {}
        """(firing, rows, complete) by (key, stem, suffix)."""
        self.happened = Counter()
        self.keys = {}
        self._clock = None
        self._selects = {select.name: select for select in plan.selects}
        self._dumped = {a.of or r.stream for r in plan.rules for a in r.actions if isinstance(a, Dump)}
        longest = max((abs(node) for node in walk(plan) if isinstance(node, timedelta)), default=timedelta())
        self._lives = {s.name: s.forget_after for s in (plan.source, *plan.selects) if s.forget_after}
        if plan.source.keys:
            self._lives.setdefault(plan.source.name, longest + timedelta(days=1))
        self._users = defaultdict(set)
        for stream, part in [*self._selects.items(), *((rule.stream, rule) for rule in plan.rules)]:
            for node in walk(part):
                if isinstance(node, Variable | Set):
                    self._users[node.name if isinstance(node, Variable) else node.variable].add(self._owner(stream))

    def run(self, events):
        for event in events:
            if isinstance(event, Tick):
                self._move_clock(event.clock)
            else:
                self._move_clock(min(event.fields[self.plan.source.time], event.arrival))
                self._slot(event.fields)
        return self

    def finish(self):
        for key, memory in self.keys.items():
            for name in memory.dumps:
                self._write(key, name)
        return self

    def _slot(self, fields):
        source = self.plan.source
        key, time = tuple(fields[name] for name in source.keys), fields[source.time]
        memory = self.keys.setdefault(key, KeyMemory(time))
        memory.latest = max(memory.latest, time)
        variables = {name: initial for name, (_, initial) in self.plan.variables.items()} | memory.variables
        named_key = dict(zip(source.keys, key, strict=True))
        rows = {}

        def reader(fields_of, windows_of):
            slot = Slot(named_key | rows[fields_of].fields, variables, time, memory.latest, memory.streams[windows_of])
            return slot.value

        def add(name, values):
            stream = memory.streams[name]
            rows[name] = Row(time, memory.latest, len(stream.rows), values)
            stream.rows.append(rows[name])
            stream.seen = self._clock
            self.streams[name].append((key, values))

        add(source.name, fields)
        for select in self.plan.selects:
            name, parent = select.name, select.parent
            if parent in rows and (not select.where or truth(reader(parent, parent)(select.where, ("where", name)))):
                read = reader(parent, name)
                add(name, {column: read(value, ("column", column)) for column, value in select.columns.items()})
        for rule in self.plan.rules:
            if rule.stream in rows:
                self._judge(rule, key, rows[rule.stream], reader(rule.stream, rule.stream))
        for name, dump in list(memory.dumps.items()):
            if self._is_complete(key, dump):
                self._write(key, name)
                del memory.dumps[name]

    def _judge(self, rule, key, row, read):
        state = self.keys[key].streams[rule.stream].rules[rule.name]
        met = truth(read(rule.condition, ("when", rule.name)))
        over = truth(read(rule.until, ("until", rule.name))) if rule.until else met is False
        values = [read(a.value, ("set", rule.name, n)) if isinstance(a, Set) else 0 for n, a in enumerate(rule.actions)]
        if rule.hold and met is not None:
            state.since = (state.since or row.latest) if met else None
        if state.episode:
            if over:
                self._resolve(rule, key, time=row.time, index=row.index, record=row.fields)
            return
        if not met or (rule.hold and row.latest - state.since < rule.hold):
            return
        if rule.throttle and state.fired_at and row.latest - state.fired_at < rule.throttle:
            self.happened["throttled"] += 1
            return
        state.fired_at = row.latest
        episodic = rule.mode != "EACH" and (Alert() in rule.actions or rule.hold or rule.until or rule.mode)
        status = "firing" if episodic else "fired"
        id = self._id(rule, key, status)
        named_key = dict(zip(self.plan.source.keys, key, strict=True))
        firing = Firing(id, id, rule.name, rule.stream, named_key, row.index, row.time, status, row.fields)
        state.episode = firing if episodic else None
        if not all(isinstance(action, Set) for action in rule.actions):
            self.firings.append(firing)
        for action, value in zip(rule.actions, values, strict=True):
            if isinstance(action, Set):
                widen = value is not None and self.plan.variables[action.variable][0] == "DOUBLE"
                self.keys[key].variables[action.variable] = float(value) if widen else value
            elif isinstance(action, Dump):
                self._open_dump(action, rule, key, firing)

    def _id(self, rule, key, status):
        memory = self.keys[key]
        times = memory.streams[rule.stream].rules[rule.name].times
        times.append(memory.latest)
        return rule.stream, rule.name, key, memory.latest, times.count(memory.latest), status

    def _resolve(self, rule, key, **changes):
        state = self.keys[key].streams[rule.stream].rules[rule.name]
        if state.episode and Alert() in rule.actions:
            id = self._id(rule, key, "resolved")
            self.firings.append(state.episode._replace(id=id, status="resolved", **changes))
        state.episode = None

    def _open_dump(self, action, rule, key, firing):
        memory = self.keys[key]
        earlier = memory.streams[rule.stream].rules[rule.name].dumps
        stem = f"{rule.stream}_{rule.name}_dump"
        if Alert() in rule.actions:
            name = stem, firing.id
            if action.retention and len(earlier) >= action.retention:
                memory.dumps.pop(earlier[-action.retention], None)
                self.happened["dump removed"] += bool(self.files.pop((key, *earlier[-action.retention]), None))
        else:
            name = stem, len(earlier) % action.retention if action.retention else None
        earlier.append(name)
        self.happened["dump interrupted"] += name in memory.dumps
        stream = action.of or rule.stream
        memory.dumps[name] = OpenDump(action, firing, stream, memory.streams[stream].rows[-1])

    def _is_complete(self, key, dump):
        newest, end = self.keys[key].streams[dump.stream].rows[-1], dump.action.end
        # Another record may share a time, so only a record past the range shows that it is whole.
        return _reached(newest, dump.at, end if isinstance(end, timedelta) else end - 1)

    def _write(self, key, name):
        dump = self.keys[key].dumps[name]
        start, end, rows = dump.action.start, dump.action.end, self.keys[key].streams[dump.stream].rows
        inside = [row for row in rows if _reached(row, dump.at, start) and not _reached(row, dump.at, end)]
        if dump.written != len(rows):
            complete = self._is_complete(key, dump)
            self.happened["dump completed late"] += complete and dump.written is not None
            self.files[key, *name] = dump.firing, inside, complete
            dump.written = len(rows)

    def _move_clock(self, clock):
        self._clock = max(self._clock or clock, clock)
        due = []
        for key, memory in self.keys.items():
            for name, dump in memory.dumps.items():
                if memory.streams[dump.stream].seen + SILENCE < self._clock:
                    self._write(key, name)
            for owner, life in self._lives.items():
                if (seen := memory.streams[owner].seen) and seen + life < self._clock:
                    due.append((seen + life, key, owner))
        for _, key, owner in sorted(due):
            if not self._is_kept(key, owner):
                self._forget(key, owner)

    def _owner(self, name):
        """The stream whose FORGET AFTER a stream goes by."""
        select = self._selects.get(name)
        return self._owner(select.parent) if select and not select.forget_after else name

    def _is_kept(self, key, owner):
        if owner != self.plan.source.name or self.plan.source.forget_after:
            return False
        memory = self.keys[key]
        changed = [name for name, value in memory.variables.items() if value != self.plan.variables[name][1]]
        return any(owner in self._users[name] for name in changed) or any(
            stream.counts_records
            or (stream.rows and name in self._dumped)
            or any(rule.since or rule.episode for rule in stream.rules.values())
            for name, stream in memory.streams.items()
            if self._owner(name) == owner
        )

    def _forget(self, key, owner):
        memory, source = self.keys[key], self.plan.source
        what = "a SELECT" if owner != source.name else "a source" if source.forget_after else "by default"
        self.happened[f"forgot {what}"] += 1
        for rule in self.plan.rules:
            if self._owner(rule.stream) == owner:
                self._resolve(rule, key, time=memory.latest + self._lives[owner], forgotten=True)
        for name in [name for name, dump in memory.dumps.items() if self._owner(dump.stream) == owner]:
            self._write(key, name)
            del memory.dumps[name]
        for name in [name for name in memory.streams if self._owner(name) == owner]:
            del memory.streams[name]
        alive = {name for name, stream in memory.streams.items() if stream.rows}
        memory.variables = {name: value for name, value in memory.variables.items() if self._users[name] & alive}
        if not alive:
            del self.keys[key]


def _reached(row, at, offset):
    return row.latest >= at.latest + offset if isinstance(offset, timedelta) else row.index >= at.index + offset


@dataclass
class Slot:
    fields: dict
    variables: dict
    time: datetime
    latest: datetime
    stream: StreamMemory

    def value(self, node, place):
        """Skips no operand, so every window sees every record. `place` tells windows apart."""
        match node:
            case None:
                return None
            case Literal(value):
                return value
            case Column(name):
                return self.fields[name]
            case Variable(name):
                return self.variables[name]
            case Apply(symbol, operands):
                values = [self.value(operand, (*place, n)) for n, operand in enumerate(operands)]
                if symbol == "^" and isinstance(operands[1], Literal):
                    symbol = "whole ^" if list(map(type, values)) == [int, int] and values[1] >= 0 else symbol
                return apply(symbol, *values)
            case Case():
                return self._case(node, place)
        assert isinstance(node, Window)
        value = self.value(node.operand, (*place, 0)) if node.operand else True
        if not isinstance(node.width, timedelta):
            self.stream.counts_records = True
        elif self.time <= self.latest - node.width:
            value = None
        self.stream.samples[place].append((self.latest, value))
        return windows.evaluate(node, self.stream.samples[place])

    def _case(self, case, place):
        subject = self.value(case.subject, (*place, "subject"))
        results = []
        for n, (test, result) in enumerate(case.branches):
            test, result = self.value(test, (*place, "when", n)), self.value(result, (*place, "then", n))
            if truth(apply("=", subject, test) if case.subject else test):
                results.append(result)
        first, *_ = *results, self.value(case.otherwise, (*place, "else"))
        return float(first) if case.floats and first is not None else first
