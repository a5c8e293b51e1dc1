"""This module decides what to draw for a rule: the values that its tests compare, and their thresholds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tocsin.backtest.probes import computed_with
from tocsin.backtest.wording import counted
from tocsin.language.check.operators import widened
from tocsin.language.conditions import constant_number, rule_parts
from tocsin.language.model.expressions import (
    Arguments,
    Constant,
    Element,
    Expression,
    FieldValue,
    FunctionCall,
    Window,
)
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule
from tocsin.language.wording import Wording, bare, literal
from tocsin.plugin import Type

MOST_PANELS, _MOST_LINES, _MOST_LIMITS = 4, 4, 6


@dataclass(frozen=True)
class Line:
    """A line is one value that is drawn over time."""

    name: str
    expression: Expression
    """The expression is a DOUBLE or a BOOLEAN."""
    behind: bool = False
    """A line that is behind is a window's input, and is drawn faintly if it is on the same scale."""

    def to_json(self) -> dict[str, Any]:
        """Returns all that `chart.js` needs but the points. A number that is `converted` to a float may be rounded."""
        truth, converted = self.expression.type is Type.BOOLEAN, not bare(self.expression).type.is_float
        return {"name": self.name, "behind": self.behind, "truth": truth, "converted": converted}


@dataclass
class Panel:
    """A panel has lines and thresholds that share one axis."""

    lines: dict[str, Line] = field(default_factory=dict)
    """The lines are by their expressions' fingerprints."""
    limits: list[dict[str, Any]] = field(default_factory=list)
    tests: int = 0
    """This many of the rule's tests are drawn whole in the panel."""

    def to_json(self, values_of: Callable[[Line], dict[str, Any]]) -> dict[str, Any]:
        return {"limits": self.limits, "lines": [line.to_json() | values_of(line) for line in self.lines.values()]}


def panels_of(plan: Plan, rule: Rule) -> list[Panel]:
    """Returns at least one panel for the rule. Values that are compared with each other share a panel."""
    words = Wording(plan, rule.stream)
    panels: list[Panel] = []

    def panel_for(*expressions: Expression) -> Panel:
        lines = {e.fingerprint: _line(e, words) for e in expressions}
        if not (panel := next((panel for panel in panels if panel.lines.keys() & lines.keys()), None)):
            panels.append(panel := Panel())
        panel.lines |= lines if len(panel.lines | lines) <= _MOST_LINES else {}
        return panel

    for clause, test, sides, limit in rule_parts(rule):
        panel = panel_for(*sides)
        has_room = len(panel.limits) < _MOST_LIMITS
        panel.tests += all(side.fingerprint in panel.lines for side in sides) and (has_room or not limit)
        if limit and has_room:
            label = f"{clause} {words(test)}"
            if isinstance(limit, Constant) and words(limit) != literal(limit):
                label += f" ({literal(limit)})"
            value, converted = constant_number(limit), not limit.type.is_float
            panel.limits.append({"label": label, "value": value, "clause": clause, "converted": converted})
    for panel in panels:
        raw = [raw for line in panel.lines.values() if (raw := _taken_in(bare(line.expression), rule))]
        if raw and raw[0].type.is_number and not any(raw[0].fingerprint in other.lines for other in panels):
            panel.lines[raw[0].fingerprint] = _line(raw[0], words, behind=True)
    for read in (read for condition in (rule.condition, rule.until) if condition for read in _fields(condition)):
        panel_for(read)
    if not panels:  # As for WHEN TRUE.
        values = [column.value for column in rule.stream.columns]
        numbers: list[Expression] = [v for v in values if v.type.is_number and not (v.length or v.masked)]
        for number in numbers[:MOST_PANELS] or [rule.condition]:
            panel_for(number)
    for panel in panels:
        panel.lines = {name: line for name, line in panel.lines.items() if not line.expression.masked}
    whole = Panel({rule.condition.fingerprint: _line(rule.condition, words)})
    return [panel for panel in panels if panel.lines][:MOST_PANELS] or [whole]


def undrawn_tests(rule: Rule, panels: Sequence[Panel]) -> str:
    """Says how many of the rule's tests the panels have no room for, if any."""
    count = len(list(rule_parts(rule)))
    drawn = sum(panel.tests for panel in panels)
    return f"The chart has {drawn} of the rule's {counted(count, 'test')}." if drawn < count else ""


def _line(expression: Expression, words: Wording, behind: bool = False) -> Line:
    value = widened(expression, Type.DOUBLE) if expression.type.is_number else expression
    return Line(words(expression), value, behind)


def _fields(expression: Expression) -> Iterator[Expression]:
    if isinstance(expression, FieldValue | Element | Window):
        if expression.type.is_number:
            yield expression
    else:
        for operand in expression.operands:
            yield from _fields(operand)


def _taken_in(value: Expression, rule: Rule) -> Expression | None:
    """Returns the input of the window that the value comes from, if there is one."""
    for select in computed_with(rule.stream):
        if isinstance(value, FieldValue) and value.stream == select.name:
            value = bare(select.expressions[value.position])
    if isinstance(value, FunctionCall) and value.operands:  # A rounding, say.
        value = bare(value.operands[0])
    if not isinstance(value, Window):
        return None
    raw = bare(value.operands[0])
    unfiltered = raw.operands[1] if value.filtered else raw
    return None if isinstance(unfiltered, Constant | Arguments) else raw
