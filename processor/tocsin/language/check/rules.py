"""This module checks a RULE statement."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from tocsin.language.analysis.recomputing import recomputed
from tocsin.language.check.arguments import Arguments, whole_calls
from tocsin.language.check.carried import earlier
from tocsin.language.check.expressions import Checker
from tocsin.language.check.futile_rules import notes_on_rule
from tocsin.language.check.names import whole_record
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake, unknown_word
from tocsin.language.model.expressions import Expression, Window, fingerprint, nodes_in
from tocsin.language.model.masks import shown_fields
from tocsin.language.model.relations import Inlet, Outlet, Union
from tocsin.language.model.rules import Rule, Step
from tocsin.language.model.sequences import EventSequence
from tocsin.language.model.streams import Stream
from tocsin.language.syntax import tree
from tocsin.plugin import Action, ArgumentError, Call, Type


def check_rule(rule: tree.Rule, stream: Stream, scope: Scope, generation: int | None = None) -> Rule:
    """Returns the checked rule. A stored rule has a `generation`, whose windows no other generation shares."""
    checker = Checker.of(whole_record(stream), scope)
    if generation is not None:
        stream_name, records = checker.records
        checker = replace(checker, records=(stream_name, fingerprint(records, rule.name.text, generation)))
    clauses = rule.clauses
    condition = checker.condition(rule.condition)
    # No record would end an episode on matches, which would hide the key's next one.
    if _are_matches(stream, condition) and not {"FOR", "UNTIL", "ONCE"} & set(clauses):
        rule = structs.replace(rule, clauses=(clauses := {"EACH": rule.name} | clauses))
    if "ONCE" in clauses and "EACH" in clauses:
        raise Mistake(clauses["EACH"].place, "a rule fires ONCE an episode or on EACH record, not both")
    calls = whole_calls(rule.actions, checker)
    actions = [_action(call.name, scope) for call in calls]
    alerts = any(action.alerts for action in actions)
    uses: Counter[str] = Counter()
    steps = []
    for action, call in zip(actions, calls, strict=True):
        for step in _steps(action, call, rule, alerts, checker):
            uses[action.name] += 1
            steps.append(replace(step, name=f"{action.name}.{uses[action.name]}"))
    checked = Rule(
        name=rule.name.text,
        stream=stream,
        condition=condition,
        hold=scope.duration(clauses["FOR"], least=0) if "FOR" in clauses else 0,
        until=checker.condition(clauses["UNTIL"]) if "UNTIL" in clauses else None,
        throttle=scope.duration(clauses["THROTTLE"], least=0) if "THROTTLE" in clauses else 0,
        episodic="EACH" not in clauses and (alerts or bool({"FOR", "UNTIL", "ONCE"} & set(clauses))),
        steps=tuple(steps),
        generation=generation or 0,
        shadow="SHADOW" in clauses,
        renamed_from=rule.renamed_from.text if rule.renamed_from else None,
        until_hold=scope.duration(clauses["UNTIL FOR"], least=0) if "UNTIL FOR" in clauses else 0,
    )
    if checked.may_rise:
        _check_rises(steps)
    scope.notes += notes_on_rule(checked, clauses)
    return checked


def _check_rises(steps: list[Step]) -> None:
    """Refuses a step that could rise without an earlier one of its target, as delivery tells the two apart by order."""
    first: dict[tuple[str, str | None], str | None] = {}
    for step in steps:
        level = step.expressions[step.level.name].fingerprint if step.level else None
        if first.setdefault((step.action.name, step.needs.target), level) != level and step.level:
            message = f"this needs the same {step.level.name} as the earlier one to {step.needs.target}"
            raise Mistake(step.place, message, "or give each its own rule")
        if level is None:
            first[step.action.name, step.needs.target] = None


def _are_matches(stream: Stream, *reads: Expression) -> bool:
    """Returns whether all of the stream's records are matches, with no window in `reads` or on the way here."""
    first, *rest = recomputed(stream)
    if any(nodes_in([*reads, *(read for each in rest for read in each.reads)], Window)):
        return False
    if isinstance(first, Inlet) and type(first.outlet) is Outlet:
        return _are_matches(first.outlet.inputs[0])
    return all(map(_are_matches, first.inputs)) if isinstance(first, Union) else isinstance(first, EventSequence)


def _action(name: tree.Name, scope: Scope) -> Action:
    actions = scope.catalog.actions
    if name.text.upper() not in actions:
        raise unknown_word(name.place, f"there is no action {name.text}", name.text, actions)
    return actions[name.text.upper()]


def _steps(action: Action, written: tree.ActionCall, rule: tree.Rule, alerts: bool, checker: Checker) -> Iterator[Step]:
    """Yields the step of one use of an action, and then those of the further uses that it stands for."""
    given = Arguments(action, written, checker)
    stream = checker.record.stream

    def named(name: str) -> Stream:
        if (found := earlier(stream, name)) is None:
            raise KeyError(name)
        return found

    each = "EACH" in rule.clauses
    maps = [c.name for c in stream.columns if c.name and c.value.type is Type.MAP and not c.value.masked]
    fields = stream.readable, lambda name: shown_fields(named(name))
    computed, keys = tuple(given.expressions), tuple(stream.keys)
    call = Call(rule.name.text, stream.name, *fields, given.constants, alerts, each, maps, computed, keys)
    variables, place = tuple(variable.name for variable in given.variables), written.name.place

    def step_of(call: Call) -> Step:
        try:
            needs = action.prepare(call)
        except ArgumentError as error:
            raise Mistake(given.places.get(error.parameter, place), str(error), error.hint) from None
        if (dumped := earlier(stream, needs.history.stream) if needs.history else None) and needs.history:
            needs = replace(needs, history=replace(needs.history, stream=dumped.name))
        return Step("", action, call, needs, given.expressions, variables, dumped, place, given.shown, given.level)

    yield (first := step_of(call))
    yield from (step_of(replace(call, arguments=arguments)) for arguments in first.needs.further)
