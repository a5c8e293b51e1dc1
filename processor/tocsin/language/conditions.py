"""This module splits a rule's condition into tests, and describes it for dumps, which are read without the plan."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec

from tocsin.language.check.operators import widened
from tocsin.language.model.expressions import (
    Constant,
    Element,
    Expression,
    FieldValue,
    Op,
    Operation,
    Total,
    Window,
    nodes_in,
)
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import FlushedGroups, LiveGroups
from tocsin.language.model.rules import Rule
from tocsin.language.model.streams import Select, Stream
from tocsin.language.wording import COMPARISONS, Wording, bare, literal
from tocsin.plugin import Type

_LONGEST_TEXT, _LONGEST_PART, _MOST_TESTS, _MOST_FIELDS = 2000, 200, 16, 32
_LOGICAL = (Op.AND, Op.OR, Op.NOT)
_ON_THEIR_INPUTS_SCALE = ("AVG", "MIN", "MAX", "MEDIAN", "QUANTILE", "FIRST", "LAST", "LAG", "EWMA", "PREDICT")


class Side(msgspec.Struct, frozen=True, omit_defaults=True):
    """A side is a value that a test reads."""

    name: str
    field: str | None = None
    """The dump has the value in this field, or in an array's item such as `pair[1]`."""
    input: str | None = None
    """The value is an average or the like of this field of the dump, and so is on the same scale."""


class Test(msgspec.Struct, frozen=True, omit_defaults=True):
    """A test is one of the parts of a condition that AND, OR and NOT join."""

    clause: str
    text: str
    sides: tuple[Side, ...]
    threshold: float | None = None


class Condition(msgspec.Struct, frozen=True, omit_defaults=True):
    """A dump's header has this as JSON, so its members' names are part of that format."""

    text: str
    tests: tuple[Test, ...] = ()
    fields: tuple[str, ...] = ()
    """The condition reads these fields of the dump."""
    cut: bool = False
    """This is set if it has further tests."""


class RulePart(NamedTuple):
    """A part is a test that reads a value, with the NOT that applies to it."""

    clause: str
    test: Expression
    sides: list[Expression]
    """These are the numbers that move, or else the test itself. None of them is masked."""
    limit: Expression | None = None
    """This is the constant that they are compared with."""


def condition_of(plan: Plan, rule: Rule, dumped: Stream) -> Condition:
    """Returns the rule's condition, in terms of the fields of the stream that it dumps."""
    words, fields, parts = _Discreet(plan, rule.stream), _Fields(plan, dumped), list(rule_parts(rule))
    tests = [
        Test(
            part.clause,
            _cut(words(part.test)),
            tuple(Side(_cut(words(side)), fields.holding(side), fields.input_of(side)) for side in part.sides),
            constant_number(part.limit) if part.limit else None,
        )
        for part in parts[:_MOST_TESTS]
    ]
    read = (fields.holding(v) or fields.input_of(v) for v in nodes_in([rule.condition, rule.until], FieldValue))
    names = tuple(dict.fromkeys(filter(None, read)))[:_MOST_FIELDS]
    return Condition(_cut(words.rule(rule), _LONGEST_TEXT), tuple(tests), names, len(parts) > _MOST_TESTS)


def sides_of(plan: Plan, rule: Rule) -> dict[str, Expression]:
    """Returns what the sides of the rule's tests compute, by the names that `condition_of` gives them."""
    words = _Discreet(plan, rule.stream)
    return {_cut(words(side)): side for part in list(rule_parts(rule))[:_MOST_TESTS] for side in part.sides}


def constant_number(side: Expression) -> float | None:
    """Returns the value of a constant number, and None for anything else."""
    if isinstance(side, Operation) and side.op is Op.NEGATE:
        return None if (value := constant_number(bare(side.operands[0]))) is None else -value
    number = widened(side, Type.DOUBLE) if isinstance(side, Constant) and side.type.is_number else None
    if isinstance(number, Constant) and number.value is not None and math.isfinite(number.value):
        return float(number.value)
    return None


def compared_numbers(test: Expression) -> list[Expression]:
    """Returns both sides of a comparison of numbers that may be shown, and nothing for any other test."""
    if not (isinstance(test, Operation) and test.op in COMPARISONS):
        return []
    sides = [bare(side) for side in test.operands]
    return sides if all(side.type.is_number and not (side.masked or side.length) for side in sides) else []


def rule_parts(rule: Rule) -> Iterator[RulePart]:
    for clause, whole in (("WHEN", rule.condition), ("UNTIL", rule.until)):
        for test, is_negated in tests_in(whole) if whole else ():
            if all(isinstance(node, Constant | Operation) for node in test.walk()):
                continue
            written = Operation(Type.BOOLEAN, (test,), Op.NOT) if is_negated else test
            if sides := compared_numbers(test):
                limit = next((side for side in sides if constant_number(side) is not None), None)
                yield RulePart(clause, written, [side for side in sides if side is not limit], limit)
            else:
                yield RulePart(clause, written, [] if test.masked else [bare(test)])


def tests_in(condition: Expression, is_negated: bool = False) -> Iterator[tuple[Expression, bool]]:
    """Yields each test that AND, OR and NOT join, and whether it is under an odd number of NOTs."""
    if isinstance(condition, Operation) and condition.op in _LOGICAL:
        for operand in condition.operands:
            yield from tests_in(operand, is_negated != (condition.op is Op.NOT))
    else:
        yield condition, is_negated


def _cut(text: str, most: int = _LONGEST_PART) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


class _Discreet(Wording):
    """This wording has `…` for each literal that meets a masked value, and gives the value of a LET that is a number.

    A dump goes to people who may not read the plan, and `card = '4111'` would tell them whose pseudonym it has.
    """

    _is_hiding = False

    def _spell(self, node: Expression) -> tuple[str, int]:
        was_hiding, is_logical = self._is_hiding, isinstance(node, Operation) and node.op in _LOGICAL
        self._is_hiding |= not is_logical and any(operand.masked for operand in node.operands)
        text, binding = super()._spell(node)
        self._is_hiding = was_hiding
        if isinstance(node, Constant) and node not in self._lets:
            return "…" if was_hiding else text, binding
        if isinstance(node, Constant) and node.type.is_number and not (node.length or was_hiding):
            return f"{text} ({literal(node)})", binding
        return text, binding

    def _aggregate(self, node: Window | Total) -> str:
        was_hiding = self._is_hiding
        if node.operands[0].masked:
            self._is_hiding = True
            node = replace(node, settings=(node.settings[0], *["…"] * len(node.settings[1:])))
        text = super()._aggregate(node)
        self._is_hiding = was_hiding
        return text


class _Fields:
    """This finds values among the fields of a dumped stream. A value keeps its fingerprint from stream to stream."""

    def __init__(self, plan: Plan, dumped: Stream) -> None:
        self._columns = {column.value.fingerprint: column for column in reversed(dumped.columns)}
        self._definitions: dict[str, Expression] = {}
        for stream in (stream for stage in plan.stages for stream in stage.streams.values()):
            if isinstance(stream, Select):
                computed = zip(stream.columns, map(bare, stream.expressions), strict=True)
                self._definitions |= {c.value.fingerprint: e for c, e in computed if not isinstance(e, FieldValue)}
            elif isinstance(stream, FlushedGroups | LiveGroups):
                self._definitions |= {total.fingerprint: total for total in stream.totals}

    def holding(self, value: Expression) -> str | None:
        """Returns the name of the field that has this very value."""
        if (column := self._columns.get(value.fingerprint)) and column.first is None:
            return column.name
        if not isinstance(value, Element) or value.position is None:
            return None
        if not (column := self._columns.get(value.operands[0].fingerprint)):
            return None
        return f"{column.name}[{value.position}]" if column.first is None else column.field_at(value.position).name

    def input_of(self, value: Expression) -> str | None:
        """Returns the name of the field that a value which the dump lacks is an average, or the like, of."""
        while not self.holding(value):
            value = self._definitions.get(value.fingerprint, value) if isinstance(value, FieldValue) else value
            if not (isinstance(value, Window | Total) and value.name in _ON_THEIR_INPUTS_SCALE):
                return None
            value = bare(value.operands[0].operands[1] if value.filtered else value.operands[0])
            if name := self.holding(value):
                return name
        return None
