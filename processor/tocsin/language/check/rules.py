"""This module checks a RULE statement, and the arguments of its actions."""

from collections import Counter
from dataclasses import replace
from typing import Any

from msgspec import structs

from tocsin.language.analysis.recomputing import recomputed
from tocsin.language.check.carried import check_earlier, earlier
from tocsin.language.check.expressions import Checker
from tocsin.language.check.futile_rules import notes_on_rule
from tocsin.language.check.names import whole_record
from tocsin.language.check.operators import assignable
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake, Place, unknown_word
from tocsin.language.model.expressions import Expression, Window, fingerprint, nodes_in
from tocsin.language.model.masks import shown_fields
from tocsin.language.model.relations import Inlet, Outlet, Union
from tocsin.language.model.rules import Rule, Step, Variable
from tocsin.language.model.sequences import EventSequence
from tocsin.language.model.streams import Stream
from tocsin.language.syntax import tree
from tocsin.plugin import Action, ArgumentError, Call, Kind, Parameter, Type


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
    actions = [_action(call.name, scope) for call in rule.actions]
    alerts = any(action.alerts for action in actions)
    uses: Counter[str] = Counter()
    steps = []
    for action, call in zip(actions, rule.actions, strict=True):
        uses[action.name] += 1
        steps.append(_step(f"{action.name}.{uses[action.name]}", action, call, rule, alerts, checker))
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
        renamed_from=rule.renamed_from.text if rule.renamed_from else None,
        until_hold=scope.duration(clauses["UNTIL FOR"], least=0) if "UNTIL FOR" in clauses else 0,
    )
    scope.notes += notes_on_rule(checked, clauses)
    return checked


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


def _step(name: str, action: Action, written: tree.ActionCall, rule: tree.Rule, alerts: bool, checker: Checker) -> Step:
    arguments: dict[str, Any] = {}
    expressions: dict[str, Expression] = {}
    variables: list[Variable] = []
    places: dict[str | None, Place] = {}
    for parameter, node in _pair_arguments(action, written):
        places[parameter.name] = node.place
        if parameter.kind is Kind.EXPRESSION:
            expression = checker.expression(node)
            if variables:
                expression = assignable(expression, variables[-1].type, node.place, f"?{variables[-1].name}")
            elif expression.masked:
                hint = "in the plan, unmask(...) gives it the real value"
                raise Mistake(node.place, f"this would give {action.name} a masked value", hint)
            expressions[parameter.name] = expression
            continue
        if parameter.kind is Kind.VARIABLE:
            variables.append(checker.scope.variable(node))
        value = _argument(parameter.kind, node, checker)
        if parameter.repeats:
            arguments.setdefault(parameter.name, []).append(value)
        else:
            arguments[parameter.name] = value
    stream = checker.record.stream

    def named(name: str) -> Stream:
        if (found := earlier(stream, name)) is None:
            raise KeyError(name)
        return found

    each = "EACH" in rule.clauses
    maps = [c.name for c in stream.columns if c.name and c.value.type is Type.MAP and not c.value.masked]
    call = Call(
        rule.name.text, stream.name, stream.readable, lambda n: shown_fields(named(n)), arguments, alerts, each, maps
    )
    try:
        needs = action.prepare(call)
    except ArgumentError as error:
        raise Mistake(places.get(error.parameter, written.name.place), str(error), error.hint) from None
    if (dumped := earlier(stream, needs.history.stream) if needs.history else None) and needs.history:
        needs = replace(needs, history=replace(needs.history, stream=dumped.name))
    return Step(name, action, call, needs, expressions, tuple(variable.name for variable in variables), dumped)


def _pair_arguments(action: Action, written: tree.ActionCall) -> list[tuple[Parameter, tree.Node]]:
    if len(written.arguments) != len(action.parameters):
        usage = " TO ".join(f"<{parameter.kind.value}>" for parameter in action.parameters)
        hint = f"write {action.name} {usage}".strip()
        raise Mistake(written.name.place, f"{action.name} has the wrong arguments", hint)
    pairs = list(zip(action.parameters, written.arguments, strict=True))
    options = {option.name.upper(): option for option in action.options}
    for name, node in written.options:
        option = options.get(name.text.upper())
        if option is None:
            message = f"{action.name} has no option {name.text}"
            raise unknown_word(name.place, message, name.text, options)
        if not option.repeats and any(parameter is option for parameter, _ in pairs):
            raise Mistake(name.place, f"{name.text.upper()} is given twice")
        pairs.append((option, node))
    return pairs


def _argument(kind: Kind, node: tree.Node, checker: Checker) -> Any:
    scope = checker.scope
    match kind, node:
        case Kind.TEXT, _:
            return scope.text(node)
        case Kind.COUNT, _:
            return scope.count(node)
        case Kind.DURATION, _:
            return scope.duration(node)
        case Kind.OFFSET, _:
            return scope.offset(node)
        case Kind.VARIABLE, _:
            return scope.variable(node).name
        case Kind.WORD, tree.Column(stream=None, field=word):
            return word.text
        case Kind.FIELD, tree.Column(stream=owner, field=field):
            checker.field(node)
            return name if owner and checker.record.has(name := f"{owner.text}.{field.text}") else field.text
        case Kind.STREAM, tree.Column(stream=None, field=stream):
            check_earlier(checker.record.stream, stream)
            return stream.text
    raise Mistake(node.place, f"expected {kind.value}")
