"""An explanation is put together here, as JSON, from what a replay has found."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tocsin.backtest.explain.question import Firings, Question
from tocsin.backtest.explain.refusals import Refusal, Refusals
from tocsin.backtest.explain.trace import Judgement, Record, Trace, Version, nodes, values_of
from tocsin.backtest.explain.verdicts import DID_NOT_FIRE, NO_RECORD, Verdict, verdict
from tocsin.backtest.history import History, Trial
from tocsin.backtest.probes import Watch
from tocsin.backtest.wording import counted
from tocsin.diagnostics.summary import Summary
from tocsin.language.analysis.cold_dependents import upstream
from tocsin.language.model.expressions import (
    Constant,
    Expression,
    FieldValue,
    Listed,
    Op,
    Operation,
    VariableValue,
    Window,
)
from tocsin.language.model.joins import Join
from tocsin.language.wording import Wording, bare
from tocsin.plugin import TIME_MIN, format_time

_LOGIC = (Op.AND, Op.OR, Op.NOT)

Json = dict[str, Any]


def explain(history: History, trial: Trial, question: Question, summary: Summary) -> Json:
    """Replays the history through the trial's plan, and returns the answer to the question."""
    trace, firings, refusals = Trace(question), Firings(question), Refusals(question)
    for _, outputs in history.replay([replace(trial, plan=trace.watched(trial.plan), probe=trace)], summary):
        firings.add(fired.firing for fired in outputs.firings)
        refusals.add(Refusal(each.time, each.stream, each.reason, each.record | each.key) for each in outputs.refused)
    return explanation(trace, firings, refusals)


def explanation(trace: Trace, firings: Firings, refusals: Refusals, doubted: bool = False) -> Json:
    """Returns the explanation of a finished trace.

    `doubted` says that the firings are an app's, and the trace is of a replay that may have gone otherwise.
    """
    question, judged = trace.question, trace.found.judgement
    trace.register(question.plan)  # The replay may never have run this version of the rule.
    version = trace.version(judged.version) if judged else trace.versions[question.rule]
    rule, words = version.rule, version.words
    records = _as_of(version, judged.records if judged else ())
    record = records[-1] if records else None
    values = values_of(version.own, record.values) if record else {}
    stopped = _stopped(trace, version, record)
    found = verdict(version, judged, firings, doubted) or _no_record(trace, stopped)
    shown = {version.own: records}
    shown |= {watch: _as_of(version, trace.found.records.get(version.label(watch), ())) for watch in version.upstream}
    return {
        "rule": rule.name,
        "stream": rule.stream.name,
        "key": question.key,
        "text": words.rule(rule),
        "rule_version": rule.version,
        **_with_refusals(found, record, refusals, question.at)._asdict(),
        "time": record and format_time(record.time),
        "index": record and record.number,
        **_conditions(version, values),
        "again": _again(version, judged),
        "windows": {words(node): values[node] for node in version.state if record and isinstance(node, Window)},
        "variables": {node.name: values[node] for node in version.state if record and isinstance(node, VariableValue)},
        "filtered": stopped,
        "attempts": {name: progress.to_json(question.at) for name, progress in trace.found.attempts.items()},
        "joins": {name: sides.to_json() for name, sides in trace.found.joins.items()},
        "records": {watch.stream.name: _records(watch, own, watch is version.own) for watch, own in shown.items()},
        "dead_letters": {"count": refusals.count, "nearest": [refusal.to_json() for refusal in refusals.nearest]},
        "before": firings.before and firings.before.to_json(),
        "after": firings.after and firings.after.to_json(),
    }


def _as_of(version: Version, records: Sequence[Record]) -> list[Record]:
    """Returns the records that this version saw. Under another, the stream may have had other fields."""
    return [record for record in records if record.version == version.number]


def _no_record(trace: Trace, filtered: Sequence[Json]) -> Verdict:
    stream = trace.question.rule.stream.name
    if trace.was_absent and not filtered:
        first = trace.found.first
        seen = "never judged this key" if first is None else f"first judged this key at {format_time(first)}"
        return Verdict(NO_RECORD, f"the app has not always had this rule, which {seen}")
    cause = f"a {filtered[0]['clause']} kept out the last one" if filtered else "check the key, and the time"
    if not filtered and any(each.open or each.ended for each in trace.found.attempts.values()):
        cause = "no attempt has matched"
    if not filtered and any(isinstance(each, Join) for each in upstream(trace.question.rule.stream)):
        cause = "the JOIN has given none, or none that passed its WHERE"
    return Verdict(NO_RECORD, f"{stream} has no record of this key by then: {cause}")


def _with_refusals(found: Verdict, record: Record | None, refusals: Refusals, at: int) -> Verdict:
    since = record.time if record else TIME_MIN
    missed = [refusal for refusal in refusals.nearest if since <= refusal.time <= at]
    if not missed or found.outcome not in (DID_NOT_FIRE, NO_RECORD):
        return found
    some = "at least " * (len(missed) == len(refusals.nearest) < refusals.count) + counted(len(missed), "record")
    return found._replace(reason=f"{found.reason}; {missed[-1].stream} refused {some} of the key: {missed[-1].reason}")


def _stopped(trace: Trace, version: Version, record: Record | None) -> list[Json]:
    """Returns the WHEREs that have kept out a record later than this one."""
    return [
        {
            "stream": select.title,
            "clause": "HAVING" if select.is_having else "WHERE",
            "time": format_time(last.time),
            "parts": _parts(select.where, seen, version.words),
        }
        for select, watch in version.filters.items()
        for last in _as_of(version, trace.found.records.get(version.label(watch), ())[-1:])
        if select.where and (seen := values_of(watch, last.values))[select.where] is not True
        if record is None or last.time > record.time
    ]


def _again(version: Version, judged: Judgement | None) -> Json | None:
    """Returns the conditions as they were recomputed with no new record, if they were."""
    if judged is None or judged.values is None or judged.occasion in ("record", "out of order"):
        return None
    return {"time": format_time(judged.time), **_conditions(version, values_of(version.own, judged.values))}


def _conditions(version: Version, values: Mapping[Expression, Any]) -> Json:
    clauses = {"when": version.rule.condition, "until": version.rule.until}
    return {name: _parts(test, values, version.words) if values and test else [] for name, test in clauses.items()}


def _parts(node: Expression, values: Mapping[Expression, Any], words: Wording, depth: int = 0) -> list[Json]:
    """Returns a row for each part of a condition, with its value and those of its operands."""
    part = {"depth": depth, "text": words(node), "value": values[node], "values": {}}
    if isinstance(node, Operation) and node.op in _LOGIC and not node.alias:
        return [part, *(inner for operand in node.operands for inner in _parts(operand, values, words, depth + 1))]
    # The sides of the test, then the values that those come from.
    inner = nodes(node)[1:]
    terms = [bare(side) for side in node.operands if side in inner]
    terms += [term for term in inner if term.alias or isinstance(term, Constant | FieldValue | VariableValue | Window)]
    terms = [term for term in terms if not isinstance(term, Listed)]  # It may be very long.
    named = (term for term in terms if not isinstance(term, Constant) or words(term).startswith("?"))
    return [part | {"values": {words(term): values[term] for term in named}}]


def _records(watch: Watch, records: Sequence[Record], judged: bool) -> list[Json]:
    shown = []
    for record in records:
        fields = watch.masker.record(watch.stream, record.row)
        row = {"index": record.number, "time": format_time(record.time), "record": fields}
        shown.append(row | {"when": record.values[0]} if judged else row)
    return shown
