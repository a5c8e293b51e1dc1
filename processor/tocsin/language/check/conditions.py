"""This module checks what commands write in the plan's language: a silence's condition, and a duration."""

from collections.abc import Iterable

from tocsin.language.check.expressions import Checker
from tocsin.language.check.masks import refuse_real_values
from tocsin.language.check.names import whole_record
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake, Place, PlanError
from tocsin.language.model.expressions import Expression, Op, Operation, VariableValue, Window
from tocsin.language.model.masks import shown_stream
from tocsin.language.model.plan import Plan
from tocsin.language.model.streams import Stream
from tocsin.language.syntax import tree
from tocsin.language.syntax.parser import parse_expression
from tocsin.plugin import quote


def check_condition(plan: Plan, stream: Stream, written: tree.Node) -> Expression:
    """Returns a silence's condition, as checked against the firings of one stream. Raises Mistake."""
    condition = Checker.of(whole_record(shown_stream(stream)), Scope.after(plan)).condition(written)
    refuse_real_values(condition, written.place)
    if any(isinstance(node, Window | VariableValue) for node in condition.walk()):
        raise Mistake(Place(1, 1), "this reads only a firing's key and record, so it can have no window or VAR")
    # A rule takes any number but 0 for true. Here `1777`, or `id = 1776 OR 1777`, would mute every alert.
    if any(isinstance(node, Operation) and node.op is Op.NOT_ZERO for node in condition.walk()):
        hint = "compare it with a field, as in id = 1777 or id IN (1776, 1777). To mute everything, write TRUE"
        raise Mistake(Place(1, 1), "a silence needs a BOOLEAN condition, and a number is neither true nor false", hint)
    return condition


def suited_streams(plan: Plan, streams: Iterable[Stream], where: str) -> list[Stream]:
    """Returns the streams that have what the condition reads.

    If none has, it raises PlanError, with the mistake of the stream that comes closest.
    """
    try:
        written = parse_expression(where)
    except Mistake as mistake:
        raise PlanError([mistake], where, "condition") from None
    suited, mistakes = [], []
    for stream in streams:
        try:
            check_condition(plan, stream, written)
            suited.append(stream)
        except Mistake as mistake:
            mistakes.append(mistake)
    if not suited:
        closest = min(mistakes, key=lambda mistake: (mistake.lacks_field, not mistake.is_typo))
        raise PlanError([closest], where, "condition")
    return suited


def fault_of(plan: Plan, where: str | None) -> str | None:
    """Returns why a stored condition suits none of the plan's streams, and so mutes nothing. Else returns None."""
    try:
        if where is not None:
            suited_streams(plan, plan.streams.values(), where)
    except PlanError as error:
        return error.mistakes[0].message
    return None


def parse_duration(text: str) -> int:
    """Returns the microseconds in a duration that is written as in a plan. Raises ValueError."""
    try:
        written = parse_expression(text)
    except Mistake:
        written = None
    if isinstance(written, tree.Literal) and isinstance(written.value, tree.Duration):
        return written.value.microseconds
    raise ValueError(f"{quote(text)} is not a duration, such as 30m, 2h or 7d")
