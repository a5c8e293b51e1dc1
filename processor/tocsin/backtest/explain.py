"""Why a rule fired for a key at a time, or why not."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tocsin.backtest.figures.tally import KeyValues
from tocsin.backtest.history import History, Trial
from tocsin.backtest.probes import Watch, Watches, Witness, computed_with
from tocsin.backtest.wording import Wording, as_json, bare, spell_length
from tocsin.engine.engine import Engine
from tocsin.engine.rules import RuleState
from tocsin.language.expressions import Constant, Expression, FieldValue, Op, Operation, VariableValue, Window
from tocsin.language.plan import Plan
from tocsin.language.relations import Inlet
from tocsin.language.rules import Rule
from tocsin.language.streams import Select
from tocsin.plugin import TIME_MIN, Firing, format_duration, format_time, to_json
from tocsin.summary import Summary

_LOGIC = (Op.AND, Op.OR, Op.NOT)


class Sample(NamedTuple):
    """One record, and where the rule stood once it had judged it."""

    time: int
    number: int
    row: tuple[Any, ...]
    values: tuple[Any, ...]
    latest: int
    since: int | None
    opened: int | None
    fired: int | None
    acted: bool
    """Whether this very record made the rule fire or resolve."""


class _Probe:
    """Keeps, for each watch, the last record up to a time and the few before it."""

    def __init__(self, plan: Plan, watches: Sequence[Watch], at: int, count: int) -> None:
        self.watches = Watches(plan, watches)
        self.found: list[tuple[Sample, ...]] = [() for _ in watches]
        self._numbers = {watch: n for n, watch in enumerate(watches)}
        self._at, self._count = at, count

    def attach(self, engine: Engine) -> None:
        self.watches.attach(engine, self._witness)

    def findings(self) -> Any:
        return self.found

    def absorb(self, findings: Any) -> None:
        self.found = [max(pair, key=_rank) for pair in zip(findings, self.found, strict=True)]

    def _witness(self, watch: Watch, state: RuleState) -> Witness:
        place, rule, recent = self._numbers[watch], watch.rule, deque[Sample](maxlen=self._count)
        before: tuple[Any, Any] = None, None

        def witness(number: int, time: int, index: int, row: tuple[Any, ...], values: tuple[Any, ...]) -> None:
            nonlocal before
            last, episode = state.last[number], state.episodes[number] if rule.episodic else None
            latest = state.latest[number]
            # A timer may have acted since the record before, but then at an earlier time.
            # And an episode that reports no end leaves no trace of it.
            closed = before[1] is not None and episode is None
            acted = last is not None and (closed or (last != before[0] and last[1] == latest))
            before = last, episode
            since, opened = state.since[number] if rule.hold else None, episode and episode.opening.time
            values = values[len(watch.stream.keys) :]
            recent.append(Sample(time, index, row, values, latest, since, opened, last and last[0], acted))
            if time <= self._at and _rank(recent) >= _rank(self.found[place]):
                self.found[place] = tuple(recent)

        return witness


def _rank(samples: Sequence[Sample]) -> tuple[int, bool]:
    """Of several records at one time, the one that made a difference is the one to explain."""
    return (samples[-1].time, samples[-1].acted) if samples else (TIME_MIN - 1, False)


def explain(
    history: History, trial: Trial, rule: Rule, key: KeyValues, at: int, count: int, summary: Summary
) -> dict[str, Any]:
    """As JSON. `count` records of each stream are shown."""
    plan, stream, words = trial.plan, rule.stream, Wording(trial.plan, rule.stream)
    reads = [*rule.expressions, *(read for select in computed_with(stream) for read in select.reads)]
    state = [node for read in reads for node in read.walk() if isinstance(node, Window | VariableValue)]
    state = list({node.fingerprint: node for node in state}.values())
    own = Watch(rule, stream, [key], [*_nodes(rule.condition), *_nodes(rule.until), *state])
    lineage = [each for each in stream.lineage if len(each.keys) == len(key)]
    upstream = [Watch(rule, each, [key], ()) for each in lineage[1:] if each.is_named]
    filters = {
        each: Watch(rule, each.parent, [key], _nodes(each.where))
        for each in lineage
        if isinstance(each, Select) and each.where and not isinstance(each.parent, Inlet)
    }
    watches = [own, *upstream, *filters.values()]
    probe = _Probe(plan, watches, at, count)
    key_object = stream.key_object(key)
    before, after = _firings_around(
        history, replace(trial, plan=probe.watches.plan, probe=probe), rule, key_object, at, summary
    )
    found = dict(zip(watches, probe.found, strict=True))
    sample = found[own][-1] if found[own] else None
    values = _values(own, sample) if sample else {}
    when = _parts(rule.condition, values, words) if sample else []
    stopped = [
        {"stream": select.title, "time": format_time(last.time), "parts": _parts(select.where, seen, words)}
        for select, watch in filters.items()
        for last in found[watch][-1:]
        if select.where and (seen := _values(watch, last))[select.where] is not True
        if sample is None or last.time > sample.time
    ]
    return {
        "rule": rule.name,
        "stream": stream.name,
        "key": key_object,
        "text": words.rule(rule),
        **_verdict(rule, sample, values, words, before, bool(stopped)),
        "time": sample and format_time(sample.time),
        "index": sample and sample.number,
        "when": when,
        "until": _parts(rule.until, values, words) if sample and rule.until else [],
        "windows": {words(node): values[node] for node in state if sample and isinstance(node, Window)},
        "variables": {node.name: values[node] for node in state if sample and isinstance(node, VariableValue)},
        "filtered": stopped,
        "records": {watch.stream.name: _records(watch, found[watch], watch is own) for watch in (own, *upstream)},
        "before": before and before.to_json(),
        "after": after and after.to_json(),
    }


def _firings_around(
    history: History, trial: Trial, rule: Rule, key: dict[str, Any], at: int, summary: Summary
) -> tuple[Firing | None, Firing | None]:
    before: Firing | None = None
    after: Firing | None = None
    for _, outputs in history.replay([trial], summary):
        for firing in (fired.firing for fired in outputs.firings):
            if (firing.rule, firing.stream, firing.key) != (rule.name, rule.stream.name, key):
                continue
            if firing.time <= at:
                before = firing if before is None or firing.time >= before.time else before
            elif after is None or firing.time < after.time:
                after = firing
    return before, after


def _nodes(condition: Expression | None) -> list[Expression]:
    """Each part, with what it is computed from. What a window takes in is no part."""
    if condition is None or condition.length:
        return []
    inner = () if isinstance(condition, Window) else condition.operands
    return [condition, *(node for operand in inner for node in _nodes(operand))]


def _values(watch: Watch, sample: Sample) -> dict[Expression, Any]:
    return {node: as_json(value, node.type) for node, value in zip(watch.expressions, sample.values, strict=True)}


def _parts(node: Expression, values: dict[Expression, Any], words: Wording, depth: int = 0) -> list[dict[str, Any]]:
    part = {"depth": depth, "text": words(node), "value": values[node], "values": {}}
    if isinstance(node, Operation) and node.op in _LOGIC:
        return [part, *(inner for operand in node.operands for inner in _parts(operand, values, words, depth + 1))]
    # The sides of the test, then the values that those come from.
    inner = _nodes(node)[1:]
    terms = [bare(side) for side in node.operands if side in inner]
    terms += [term for term in inner if isinstance(term, Constant | FieldValue | VariableValue | Window)]
    named = (term for term in terms if not isinstance(term, Constant) or words(term).startswith("?"))
    return [part | {"values": {words(term): values[term] for term in named}}]


def _records(watch: Watch, samples: Sequence[Sample], judged: bool) -> list[dict[str, Any]]:
    return [
        {"index": sample.number, "time": format_time(sample.time), "record": to_json(watch.stream.fields, sample.row)}
        | ({"when": sample.values[0]} if judged else {})
        for sample in samples
    ]


def _verdict(
    rule: Rule,
    sample: Sample | None,
    values: dict[Expression, Any],
    words: Wording,
    before: Firing | None,
    filtered: bool,
) -> dict[str, str]:
    def say(outcome: str, reason: str) -> dict[str, str]:
        return {"outcome": outcome, "reason": reason}

    if sample is None:
        cause = "a WHERE kept out the last one" if filtered else "check the key, and the time"
        return say("no record", f"{rule.stream.name} has no record of this key by then: {cause}")
    if before and (before.time > sample.time or (before.time == sample.time and before.reason and not sample.acted)):
        if before.status == "resolved":
            return say("resolved", f"at {format_time(before.time)}, with no record: {before.reason}")
        return say("fired", f"the condition stood until {format_time(before.time)}, when a timer completed the wait")
    held = None if sample.since is None else sample.latest - sample.since
    holding = f"the condition has held for {spell_length(held or 0)}, since {format_time(sample.since or 0)}"
    if sample.acted and rule.episodic and sample.opened is None:
        return say("resolved", "UNTIL is true" if rule.until else "the condition is false")
    if sample.acted:
        return say("fired", holding if rule.hold else "the condition is true")
    if sample.opened is not None:
        end = "UNTIL is true" if rule.until else "the condition is false"
        return say("still firing", f"its episode has been open since {format_time(sample.opened)}, and ends once {end}")
    if not values[rule.condition]:
        return say("did not fire", _blame(rule.condition, values, words))
    if held is not None and held < rule.hold:
        return say("did not fire", f"{holding}, and FOR asks for {format_duration(rule.hold)}")
    if rule.throttle and sample.fired is not None:
        until = format_time(sample.fired + rule.throttle)
        return say("did not fire", f"the condition is true, but THROTTLE holds the rule back until {until}")
    return say("did not fire", "the condition is true, but the rule had only just resolved")


def _blame(condition: Expression, values: dict[Expression, Any], words: Wording) -> str:
    def deciding(node: Expression) -> list[str]:
        if isinstance(node, Operation) and node.op in (Op.AND, Op.OR):
            return [text for operand in node.operands if values[operand] is values[node] for text in deciding(operand)]
        return [words(node)]

    blamed, value = deciding(condition), "false" if values[condition] is False else "NULL, which fires nothing"
    return f"{' and '.join(blamed)} {'is' if len(blamed) == 1 else 'are'} {value}"
