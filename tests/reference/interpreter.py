"""What a plan of one source means. It keeps every record, looks at every key for each timer, and imports no Tocsin.

`clock.py` moves time on, `expressions.py` and `windows.py` give the values, and `rules.py` judges them.
"""

from collections import Counter, defaultdict
from copy import copy
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from tests.reference.clock import SourceTime
from tests.reference.expressions import Scope, walk
from tests.reference.model import Alert, Dump, Set, Variable, Window
from tests.reference.rules import DAY, NOTHING, SECOND, Judge, Reading, Terms
from tests.reference.scalars import micros, truth

SILENCE = 600 * SECOND
"""A dump is written as it is once its stream has had no record of the key for this long."""
QUIET, FORGETTING = range(2)
"""The order of one key's timers that have the same deadline."""


class Row(NamedTuple):
    time: int
    latest: int
    index: int
    fields: dict
    input: dict
    """The source's record that it was computed from."""


class Firing(NamedTuple):
    id: tuple
    """What the real id is a hash of."""
    episode: tuple
    rule: str
    stream: str
    key: dict
    index: int
    time: int
    status: str
    record: dict
    forgotten: bool = False


@dataclass
class RuleMemory:
    judge: Judge
    episode: Firing | None = None
    times: list = field(default_factory=list)
    """The rule's time at each firing of any status."""
    dumps: list = field(default_factory=list)


@dataclass
class StreamMemory:
    rows: list = field(default_factory=list)
    samples: dict = field(default_factory=dict)
    rules: dict = field(default_factory=dict)
    seen: int | None = None

    @property
    def newest(self):
        return max(self.rows, key=lambda row: (row.time, row.index))

    @property
    def counts_records(self):
        return any(samples and not timed for (timed, _), samples in self.samples.items())


@dataclass
class OpenDump:
    action: Dump
    firing: Firing
    stream: str
    index: int
    time: int
    """With `index`, this is the 0 of the dump's range."""
    written: int | None = None
    """How many records its stream had when it was last written."""

    def reaches(self, row, offset):
        if isinstance(offset, timedelta):
            return row.latest >= self.time + micros(offset)
        return row.index >= self.index + offset


@dataclass
class KeyMemory:
    latest: int
    streams: dict = field(default_factory=lambda: defaultdict(StreamMemory))
    variables: dict = field(default_factory=dict)
    dumps: dict = field(default_factory=dict)


class Interpreter:
    def __init__(self, plan):
        self.plan = plan
        self.firings = []
        self.streams = defaultdict(list)
        self.files = {}
        """(firing, rows, complete) by (key, stem, suffix)."""
        self.happened = Counter()
        self.keys = {}
        self.clock = SourceTime(plan.source, self.happened)
        self._selects = {select.name: select for select in plan.selects}
        self._terms = {rule.name: self._terms_of(rule) for rule in plan.rules}
        self._dumped = {a.of or r.stream for r in plan.rules for a in r.actions if isinstance(a, Dump)}
        self._lives = {s.name: micros(s.forget_after) for s in (plan.source, *plan.selects) if s.forget_after}
        if plan.source.keys:
            longest = max((abs(micros(node)) for node in walk(plan) if isinstance(node, timedelta)), default=0)
            self._lives.setdefault(plan.source.name, longest + DAY)
        self._users = defaultdict(set)
        for stream, part in [*self._selects.items(), *((rule.stream, rule) for rule in plan.rules)]:
            for node in walk(part):
                if isinstance(node, Variable | Set):
                    self._users[node.name if isinstance(node, Variable) else node.variable].add(self._owner(stream))

    def run(self, events):
        for record in self.clock.steps(events):
            if record:
                self._take(record.fields, record.time)
            elif not self.clock.paused:
                self._run_timers()
        for key, memory in self.keys.items():
            for name in memory.dumps:
                self._write(key, name)
        return self

    # Records

    def _take(self, fields, time):
        key = tuple(fields[name] for name in self.plan.source.keys)
        memory = self.keys.setdefault(key, KeyMemory(time))
        while (moments := self._moments(key)) and min(moments)[0] < time:
            moment, order = min(moments)
            self._judge_again(self.plan.rules[order], key, moment, "before a record")
        memory.latest = max(memory.latest, time)
        computed, scope = self._compute(key, fields, time, memory.latest, quiet=False)
        for name, values in computed.items():
            stream = memory.streams[name]
            stream.rows.append(Row(time, memory.latest, len(stream.rows), values, fields))
            stream.seen = self.clock.present
            self.streams[name].append((key, values))
        stale = []
        for rule in (rule for rule in self.plan.rules if rule.stream in computed):
            stream = memory.streams[rule.stream]
            judge = stream.rules.setdefault(rule.name, RuleMemory(Judge(self._terms[rule.name]))).judge
            reading = _reading(rule, scope(rule.stream, rule.stream), stream.rows[-1].index, computed[rule.stream])
            was_open = judge.is_open
            outcome = judge.record(reading, time, memory.latest, self.clock.present, self.clock.idle_until)
            self._act(rule, key, outcome)
            self.happened["throttled"] += bool(reading.when and not (was_open or outcome or rule.hold))
            self.happened["ended after UNTIL's FOR"] += bool(was_open and outcome and rule.until_hold)
            if outcome and judge.is_open and time < judge.newest:
                stale.append((rule, judge.newest))
        for rule, newest in stale:
            self._judge_again(rule, key, newest, "after an older record")
        self._close_dumps(key)

    def _compute(self, key, fields, time, latest, quiet, only=None):
        """Gives the record of each stream that has one, and what makes the scope for more expressions."""
        memory, computed = self.keys[key], {self.plan.source.name: fields}
        variables = {name: initial for name, (_, initial) in self.plan.variables.items()} | memory.variables

        def scope(fields_of, windows_of):
            readable = self._named(key) | computed[fields_of]
            return Scope(readable, variables, time, latest, memory.streams[windows_of].samples, quiet)

        for select in self.plan.selects if only is None else only:
            name, parent = select.name, select.parent
            if parent not in computed:
                continue
            if not select.where or truth(scope(parent, parent).value(select.where, ("where", name))):
                read = scope(parent, name).value
                computed[name] = {column: read(value, ("column", column)) for column, value in select.columns.items()}
        return computed, scope

    # Quiet keys

    def _terms_of(self, rule):
        episodic = rule.mode != "EACH" and bool(Alert() in rule.actions or rule.hold or rule.until or rule.mode)
        windows = (
            n for n in walk([rule.condition, rule.until, self._leading_to(rule.stream)]) if isinstance(n, Window)
        )
        widths = frozenset(micros(window.width) for window in windows if isinstance(window.width, timedelta))
        durations = map(micros, (rule.until_hold, rule.throttle))
        return Terms(episodic, micros(rule.hold), bool(rule.until), *durations, widths)

    def _judge_of(self, rule, key):
        memory = self.keys[key].streams[rule.stream].rules.get(rule.name)
        return memory and memory.judge

    def _moments(self, key):
        """The next quiet moment of each rule that has one, with the rule's place in the plan."""
        judges = [self._judge_of(rule, key) for rule in self.plan.rules]
        moments = [judge and judge.next_moment(self.keys[key].latest) for judge in judges]
        return [(moment, order) for order, moment in enumerate(moments) if moment]

    def _reading_again(self, rule, key, moment):
        row, latest = self.keys[key].streams[rule.stream].newest, max(moment, self.keys[key].latest)
        computed, scope = self._compute(
            key, row.input, row.time, latest, quiet=True, only=self._leading_to(rule.stream)
        )
        if rule.stream not in computed:
            return NOTHING
        return _reading(rule, scope(rule.stream, rule.stream), row.index, computed[rule.stream])

    def _leading_to(self, stream):
        select = self._selects.get(stream)
        return [*self._leading_to(select.parent), select] if select else []

    def _judge_again(self, rule, key, moment, why, trial=None):
        """With a `trial`, which is a copy of the rule's judge, nothing changes unless the rule fires."""
        judge = trial or self._judge_of(rule, key)
        if outcome := judge.quiet(self._reading_again(rule, key, moment), moment, self.keys[key].latest):
            self.happened[f"{outcome.status} {why}"] += 1
            self.keys[key].streams[rule.stream].rules[rule.name].judge = judge
            self._act(rule, key, outcome)
            self._close_dumps(key)

    # Timers

    def _run_timers(self):
        for key, memory in self.keys.items():
            for name, dump in memory.dumps.items():
                if (memory.streams[dump.stream].seen or 0) + SILENCE < self.clock.present:
                    self._write(key, name)
        trials = {}
        while due := [timer for key in self.keys for timer in self._due(key, trials)]:
            _, ring = min(due, key=lambda timer: timer[0])
            ring()

    def _due(self, key, trials):
        """The key's timers that are due, each with its turn. Idle time only tries whether a pending rule fires."""
        memory, clock = self.keys[key], self.clock
        for order, rule in enumerate(self.plan.rules):
            judge = self._judge_of(rule, key)
            if not judge or not (moment := judge.next_moment(memory.latest)):
                continue
            if (deadline := judge.deadline(moment)) < clock.clock:
                yield (deadline, key, QUIET, order), partial(self._judge_again, rule, key, moment, "by the clock")
            elif judge.is_pending:
                trial = trials.setdefault((key, order), copy(judge))
                moment = trial.next_moment(memory.latest)
                if moment and (deadline := trial.deadline(moment)) < clock.present:
                    yield (deadline, key, QUIET, order), partial(self._judge_again, rule, key, moment, "early", trial)
        for owner, life in self._lives.items():
            if (seen := memory.streams[owner].seen) and seen + life < clock.clock and not self._is_kept(key, owner):
                yield (seen + life, key, FORGETTING, owner), partial(self._forget, key, owner)

    # Actions

    def _act(self, rule, key, outcome):
        if not outcome:
            return
        state = self.keys[key].streams[rule.stream].rules[rule.name]
        if outcome.status == "resolved" and Alert() not in rule.actions:
            return
        state.times.append(outcome.rule_time)
        id = rule.stream, rule.name, key, outcome.rule_time, state.times.count(outcome.rule_time), outcome.status
        index, record, values = outcome.record or (state.episode.index, state.episode.record, ())
        firing = Firing(id, id, rule.name, rule.stream, self._named(key), index, outcome.time, outcome.status, record)
        if outcome.status == "resolved":
            self.firings.append(firing._replace(episode=state.episode.id, forgotten=bool(outcome.reason)))
            return
        state.episode = firing
        if not all(isinstance(action, Set) for action in rule.actions):
            self.firings.append(firing)
        for action, value in zip(rule.actions, values, strict=True):
            if isinstance(action, Set):
                widen = value is not None and self.plan.variables[action.variable][0] == "DOUBLE"
                self.keys[key].variables[action.variable] = float(value) if widen else value
            elif isinstance(action, Dump):
                self._open_dump(action, rule, key, firing)

    def _named(self, key):
        return dict(zip(self.plan.source.keys, key, strict=True))

    # Dumps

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
        zero = len(memory.streams[stream].rows) - 1, max(memory.latest, firing.time)
        memory.dumps[name] = OpenDump(action, firing, stream, *zero)

    def _close_dumps(self, key):
        dumps = self.keys[key].dumps
        for name in [name for name, dump in dumps.items() if self._is_complete(key, dump)]:
            self._write(key, name)
            del dumps[name]

    def _is_complete(self, key, dump):
        # A stream that has forgotten the key has no rows, and a quiet rule on another may still dump it.
        rows, end = self.keys[key].streams[dump.stream].rows, dump.action.end
        if not isinstance(end, timedelta):
            return len(rows) >= dump.index + end
        # Another record may share a time, so only a record past the range shows that it is whole.
        return bool(rows) and dump.reaches(rows[-1], end)

    def _write(self, key, name):
        dump = self.keys[key].dumps[name]
        start, end, rows = dump.action.start, dump.action.end, self.keys[key].streams[dump.stream].rows
        inside = [row for row in rows if dump.reaches(row, start) and not dump.reaches(row, end)]
        if dump.written != len(rows):
            complete = self._is_complete(key, dump)
            self.happened["dump completed late"] += complete and dump.written is not None
            self.files[key, *name] = dump.firing, inside, complete
            dump.written = len(rows)

    # Forgetting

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
            or any(rule.judge.is_pending or rule.judge.is_open for rule in stream.rules.values())
            for name, stream in memory.streams.items()
            if self._owner(name) == owner
        )

    def _forget(self, key, owner):
        memory, source = self.keys[key], self.plan.source
        what = "a SELECT" if owner != source.name else "a source" if source.forget_after else "by default"
        self.happened[f"forgot {what}"] += 1
        for rule in self.plan.rules:
            if self._owner(rule.stream) == owner and (judge := self._judge_of(rule, key)):
                self._act(rule, key, judge.dismiss(memory.latest + self._lives[owner], memory.latest, "forgotten"))
        for name in [name for name, dump in memory.dumps.items() if self._owner(dump.stream) == owner]:
            self._write(key, name)
            del memory.dumps[name]
        for name in [name for name in memory.streams if self._owner(name) == owner]:
            del memory.streams[name]
        alive = {name for name, stream in memory.streams.items() if stream.rows}
        memory.variables = {name: value for name, value in memory.variables.items() if self._users[name] & alive}
        if not alive:
            for name in memory.dumps:
                self._write(key, name)
            del self.keys[key]


def _reading(rule, scope, index, fields):
    when = truth(scope.value(rule.condition, ("when", rule.name)))
    until = truth(scope.value(rule.until, ("until", rule.name)))
    settings = [action.value if isinstance(action, Set) else None for action in rule.actions]
    values = [scope.value(setting, ("set", rule.name, n)) for n, setting in enumerate(settings)]
    return Reading(when, until, (index, fields, values))
