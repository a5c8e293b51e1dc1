"""This module builds expressions for how far a record is from meeting a condition."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import count

from tocsin.language.check.operators import widened
from tocsin.language.conditions import compared_numbers, constant_number, tests_in
from tocsin.language.model.expressions import Expression, Op, Operation, Reduction, constant
from tocsin.plugin import Type

FAR = 1e200
"""This is the gap of a test that fails and has no distance, as when it compares text or its value is NULL."""
_MOST_NESTED = 4
"""So many gaps are combined in kernels. A reduction calls Python, but doesn't make the expression deeper."""
_OPPOSITES = {Op.LESS: Op.AT_LEAST, Op.AT_MOST: Op.GREATER, Op.EQUAL: Op.UNEQUAL}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


@dataclass(frozen=True)
class Part:
    """A part is one of the tests that a condition joins by AND and OR, with any NOT around it taken in."""

    test: Expression

    @property
    def sides(self) -> tuple[Expression, ...]:
        """Returns the two numbers that have to move toward each other, as DOUBLEs, or nothing for any other test."""
        if isinstance(self.test, Operation) and self.test.op is Op.UNEQUAL:
            return ()
        return tuple(widened(side, Type.DOUBLE) for side in compared_numbers(self.test))

    def gap(self, is_relative: bool) -> Expression:
        """Returns the distance between the sides, or 0 if the test holds. A relative one is a share of the limit."""
        branches = [self.test, _number(0)]
        if sides := self.sides:
            size = next(filter(None, map(constant_number, sides)), 1) if is_relative else 1
            for high, low in (sides, sides[::-1]):
                distance = Operation(Type.DOUBLE, (high, low), Op.SUBTRACT)
                share = Operation(Type.DOUBLE, (distance, _number(abs(size))), Op.DIVIDE)
                branches += [Operation(Type.BOOLEAN, (high, low), Op.AT_LEAST), share]
        return Operation(Type.DOUBLE, (*branches, _number(FAR)), Op.CASE)


def parts_of(condition: Expression) -> list[Part]:
    return [Part(_without_nots(test, is_negated)) for test, is_negated in tests_in(condition)]


def gap_of(condition: Expression) -> Expression:
    """Returns a DOUBLE that falls to 0 as a record nears the condition: the sum over AND, and the least over OR.

    Several numbers may be in different units, so then each counts as a share of its threshold.
    """
    is_relative = sum(bool(part.sides) for part in parts_of(condition)) > 1

    def gap(node: Expression) -> Expression:
        if not isinstance(node, Operation) or node.op not in (Op.AND, Op.OR):
            return Part(node).gap(is_relative)
        gaps = tuple(map(gap, node.operands))
        if len(gaps) > _MOST_NESTED:
            return Reduction(Type.DOUBLE, gaps, "SUM" if node.op is Op.AND else "MIN")
        return reduce(_sum if node.op is Op.AND else _lesser, gaps)

    return gap(_without_nots(condition))


def blamed(condition: Expression, gaps: Sequence[float | None]) -> list[int]:
    """Returns the numbers of the parts that stood in the way, given each part's gap, which is None if it held.

    Those are all that failed under an AND, and the nearest branch of an OR.
    """
    numbers = count()

    def blame(node: Expression) -> tuple[float, list[int]]:
        if not isinstance(node, Operation) or node.op not in (Op.AND, Op.OR):
            gap = gaps[n] if (n := next(numbers)) < len(gaps) else FAR
            return (0, []) if gap is None else (gap, [n])
        found = list(map(blame, node.operands))
        return min(found) if node.op is Op.OR else (sum(gap for gap, _ in found), [n for _, own in found for n in own])

    return [n for n in blame(_without_nots(condition))[1] if n < len(gaps)]


def _without_nots(node: Expression, is_negated: bool = False) -> Expression:
    """Returns the same condition with each NOT moved in to a single test."""
    if isinstance(node, Operation):
        if node.op is Op.NOT:
            return _without_nots(node.operands[0], not is_negated)
        if node.op in (Op.AND, Op.OR):
            op = Op.OR if (node.op is Op.OR) != is_negated else Op.AND
            return Operation(Type.BOOLEAN, tuple(_without_nots(operand, is_negated) for operand in node.operands), op)
        if is_negated and node.op in _OPPOSITES:
            return Operation(Type.BOOLEAN, node.operands, _OPPOSITES[node.op])
    return Operation(Type.BOOLEAN, (node,), Op.NOT) if is_negated else node


def _sum(*gaps: Expression) -> Expression:
    return Operation(Type.DOUBLE, gaps, Op.ADD)


def _lesser(*gaps: Expression) -> Expression:
    first, second = (replace(gap, alias="gap") for gap in gaps)  # A node with an alias is computed only once.
    return Operation(Type.DOUBLE, (Operation(Type.BOOLEAN, (first, second), Op.AT_MOST), first, second), Op.CASE)


def _number(value: float) -> Expression:
    return constant(float(value), Type.DOUBLE)
