"""Many rules that each hold a value against a number: for most records, a test of the lowest rules them all out."""

import ast
from collections.abc import Sequence

from tocsin.compiler.code import Block
from tocsin.compiler.rules import count_null
from tocsin.compiler.slot import Slot
from tocsin.language.expressions import Constant, Expression, FieldValue, Op, Operation, VariableValue, Window
from tocsin.language.recomputing import periods_of
from tocsin.language.rules import Rule

_RISING = {Op.GREATER: True, Op.AT_LEAST: True, Op.LESS: False, Op.AT_MOST: False}


def is_threshold(rule: Rule) -> bool:
    """Whether a false condition does nothing at all, for a key with no open episode."""
    return not (rule.hold or rule.has_timer or periods_of(rule.stream)) and _parts(rule.condition) is not None


def gated(rules: Sequence[Rule], block: Block, slot: Slot) -> list[ast.stmt]:
    limits: dict[tuple[str, bool], tuple[Expression, float]] = {}
    for value, rising, limit in filter(None, (_parts(rule.condition) for rule in rules)):
        _, so_far = limits.get((value.fingerprint, rising), (value, limit))
        limits[value.fingerprint, rising] = value, (min if rising else max)(so_far, limit)
    tests = [
        slot.code.expression(
            "VALUE is not None and VALUE >= LIMIT" if rising else "VALUE is not None and VALUE <= LIMIT",
            VALUE=slot.expressions.compile(value),
            LIMIT=float(limit) if value.type.is_float and abs(limit) <= 2**53 else limit,
        )
        for (_, rising), (value, limit) in limits.items()
    ]
    if any(rule.episodic for rule in rules):
        tests.append(slot.code.expression("key in OPEN", OPEN=slot.runtime.open_episodes))
    return [ast.If(ast.BoolOp(ast.Or(), tests) if len(tests) > 1 else tests[0], list(block), _count_nulls(rules, slot))]


def _count_nulls(rules: Sequence[Rule], slot: Slot) -> list[ast.stmt]:
    """All that the rules would have done."""
    counts: dict[str, tuple[Expression, Block]] = {}
    for rule in rules:
        if parts := _parts(rule.condition):
            counts.setdefault(parts[0].fingerprint, (parts[0], Block()))[1].extend(count_null(rule, slot))
    return [
        slot.code.statements("if VALUE is None: COUNT", VALUE=slot.expressions.compile(value), COUNT=count)[0]
        for value, count in counts.values()
    ]


def _parts(condition: Expression) -> tuple[Expression, bool, float] | None:
    """The value, whether it has to be high, and the number."""
    match condition:
        case Operation(
            op=op, operands=[FieldValue() | Window() | VariableValue() as value, Constant(value=int(n) | float(n))]
        ) if op in _RISING and (value.type.is_whole or value.type.is_float):
            return value, _RISING[op], n
    return None
