"""A condition on one firing of a plan's rule, as a silence has, and the durations of commands."""

from tocsin.language import syntax
from tocsin.language.check_expressions import Reader
from tocsin.language.errors import Mistake, Place
from tocsin.language.expressions import Expression, VariableValue, Window
from tocsin.language.names import whole_record
from tocsin.language.parser import parse_expression
from tocsin.language.plan import Plan
from tocsin.language.streams import Stream
from tocsin.plugin import quote


def check_condition(plan: Plan, stream: Stream, written: syntax.Node) -> Expression:
    """Raises Mistake."""
    condition = Reader.of(whole_record(stream), plan.scope.sequel()).condition(written)
    if any(isinstance(node, Window | VariableValue) for node in condition.walk()):
        raise Mistake(Place(1, 1), "this reads only a firing's key and record, so it can have no window or VAR")
    return condition


def parse_duration(text: str) -> int:
    """As a plan writes one, in microseconds. Raises ValueError."""
    try:
        written = parse_expression(text)
    except Mistake:
        written = None
    if isinstance(written, syntax.Literal) and isinstance(written.value, syntax.Duration):
        return written.value.microseconds
    raise ValueError(f"{quote(text)} is not a duration, such as 30m, 2h or 7d")
