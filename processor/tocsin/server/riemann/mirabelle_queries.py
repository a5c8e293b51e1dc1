"""This module reads Mirabelle's `where` clauses, as in `[:and [:> :metric 10] [:= :service "bar"]]`."""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from lark import ParseTree, Token, Tree

from tocsin.common.errors import UsageError
from tocsin.language.model.expressions import Expression, constant
from tocsin.plugin import Type, did_you_mean, quote
from tocsin.server.riemann import conditions
from tocsin.server.riemann.conditions import Conditions, Value, all_of, literal, negated, text_of

_GRAMMAR = r"""
    ?start: vector
    vector: "[" (vector | KEYWORD | STRING | NUMBER | WORD)* "]"

    KEYWORD: /:[^\s,\[\](){}";]+/
    NUMBER: /[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?[NM]?(?![^\s,\[\]])/
    WORD: /(true|false|nil)\b/
    STRING: /"([^"\\]|\\.)*"/s
    %ignore /[\s,]+/
    %ignore /;.*/
"""
_WORDS: dict[str, Value] = {"true": conditions.TRUE, "false": conditions.FALSE, "nil": None}
_ORDERS = (":<", ":<=", ":>", ":>=")
_OPERANDS = {
    **dict.fromkeys((":and", ":or"), "conditions"),
    ":always-true": "nothing",
    **dict.fromkeys((":pos?", ":neg?", ":zero?", ":nil?", ":not-nil?"), "a field"),
    **dict.fromkeys((":=", ":not=", *_ORDERS, ":contains", ":absent"), "a field and a value"),
    ":regex": "a field and a pattern",
}

Item = ParseTree | Token


def clause_in(query: str) -> str | None:
    """Returns the clause that a query is, or holds in base64. It is None for a query in Riemann's language."""
    if query.lstrip().startswith("["):
        return query
    digits = "".join(query.split()).rstrip("=")
    with suppress(ValueError):
        decoded = base64.b64decode(digits + "=" * (-len(digits) % 4), b"-_", validate=True).decode()
        if re.match(r"\s*\[[\s\[]*:", decoded):
            return decoded
    return None


def check_mirabelle_query(clause: str, build: Conditions) -> Expression:
    """Returns the clause's condition. Raises UsageError."""
    return _condition(conditions.parse(_GRAMMAR, clause), build, 0)


def _condition(item: Item, build: Conditions, depth: int) -> Expression:
    conditions.check_depth(depth)
    if not (isinstance(item, Tree) and item.children and _is(item.children[0], "KEYWORD")):
        raise UsageError('a condition starts with its operator, as in [:= :host "a"]')
    operator, operands = str(item.children[0]), item.children[1:]
    if operator not in _OPERANDS:
        hint = did_you_mean(operator, _OPERANDS) or f"the choices are {' '.join(_OPERANDS)}"
        raise UsageError(f"there is no operator {quote(operator)}: {hint}")
    if operator == ":always-true":
        return conditions.TRUE
    if operator in (":and", ":or"):
        parts = [_condition(operand, build, depth + 1) for operand in operands]
        return all_of(parts) if operator == ":and" else conditions.any_of(parts)
    path = operands[0].children if operands and isinstance(operands[0], Tree) else operands[:1]
    is_field = path and all(_is(step, "KEYWORD") for step in path)
    if is_field and (test := _test(operator, build.field([str(step)[1:] for step in path]), operands[1:], build)):
        return test
    raise UsageError(f"{operator} takes {_OPERANDS[operator]}")


def _test(operator: str, field: Value, operands: Sequence[Item], build: Conditions) -> Expression | None:
    """Returns None if the operator doesn't take such operands."""
    values = list(map(_value, operands))
    match operator, operands:
        case ":nil?", []:
            return conditions.is_nil(field)
        case ":not-nil?", []:
            return negated(conditions.is_nil(field))
        case ":zero?", []:
            return all_of([build.ordered(symbol, field, literal(0)) for symbol in ("<=", ">=")])
        case ":pos?" | ":neg?", []:
            return build.ordered(">" if operator == ":pos?" else "<", field, literal(0))
        case ":=" | ":not=", [_, *_]:
            equal = all_of([build.equal(field, value) for value in values])
            return equal if operator == ":=" else negated(equal)
        case _, [_, *_] if operator in _ORDERS:
            return all_of([build.ordered(operator[1:], *pair) for pair in pairwise([field, *values])])
        case ":contains", [_]:
            return build.contains(field, values[0])
        case ":absent", [_]:
            return negated(build.contains(field, values[0]))
        case ":regex", [pattern] if _is(pattern, "STRING"):
            return build.matches(field, text_of(str(pattern)), whole=True)
    return None


def _value(item: Item) -> Value:
    if isinstance(item, Tree) and all(_is(each, "STRING") for each in item.children):
        return constant([text_of(str(each)) for each in item.children], Type.STRING_LIST)
    if isinstance(item, Tree) or item.type == "KEYWORD":
        raise UsageError("a value is a text in double quotes, a number, true, false, nil, or a vector of texts")
    if item.type == "WORD":
        return _WORDS[item]
    return literal(text_of(item) if item.type == "STRING" else conditions.number_of(item))


def _is(item: Item, kind: str) -> bool:
    return isinstance(item, Token) and item.type == kind
