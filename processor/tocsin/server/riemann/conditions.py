"""This module builds checked conditions with the meaning that Riemann and Mirabelle give them.

A condition is true or false, and never NULL. Values of different types are unequal, where a plan would be refused.
"""

import re
import sys
from collections.abc import Sequence
from functools import cache

import lark

from tocsin.common.errors import UsageError
from tocsin.language.catalog import Catalog
from tocsin.language.check import collections, operators
from tocsin.language.errors import Place
from tocsin.language.model.expressions import Constant, Expression, FunctionCall, Op, Operation, constant
from tocsin.plugin import Type, quote
from tocsin.server.riemann.fields import EventFields, as_number

NESTING = 64

Value = Expression | None
"""None stands for nil."""

TRUE, FALSE = constant(True, Type.BOOLEAN), constant(False, Type.BOOLEAN)
_NOWHERE = Place(1, 1)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))", re.DOTALL)
_ESCAPED = {"b": "\b", "t": "\t", "n": "\n", "f": "\f", "r": "\r", '"': '"', "\\": "\\"}


class Conditions:
    """The builder for one index. Its methods raise UsageError for a condition that is wrong."""

    def __init__(self, fields: EventFields, catalog: Catalog) -> None:
        self.field, self._fields = fields.value, fields
        self._regexp_like = catalog.functions["REGEXP_LIKE"]
        self._texts: dict[Expression, tuple[int, str]] = {}

    def equal(self, left: Value, right: Value) -> Expression:
        if left is None or right is None:
            return is_nil(left or right)
        pairs = [(convert(left), convert(right)) for convert in (as_number, self._fields.as_text)]
        if left.type is right.type and not (left.length or right.length):
            pairs.append((left, right))
        equal = next((_apply("=", a, b) for a, b in pairs if a and b), FALSE)
        condition = _apply("CASE", equal, TRUE, all_of([is_nil(left), is_nil(right)]))
        for field, other in ((left, right), (right, left)):
            if field in self._fields.text_places and isinstance(other, Constant) and isinstance(other.value, str):
                self._texts[condition] = self._fields.text_places[field], other.value
        return condition

    def texts_required(self, condition: Expression) -> list[tuple[int, str]]:
        """Returns places in a row, each with the text that a row must have there to meet the condition."""
        if isinstance(condition, Operation) and condition.op is Op.AND:
            return [text for operand in condition.operands for text in self.texts_required(operand)]
        return [self._texts[condition]] if condition in self._texts else []

    def ordered(self, symbol: str, left: Value, right: Value) -> Expression:
        """Returns a comparison such as `<`, which is false unless both sides are numbers."""
        a, b = (value and as_number(value) for value in (left, right))
        return _is_true(_apply(symbol, a, b)) if a and b else FALSE

    def like(self, value: Value, pattern: str) -> Expression:
        """Returns a match of the whole text, in which only % is a wildcard."""
        text, escaped = value and self._fields.as_text(value), re.sub("[_!]", r"!\g<0>", pattern)
        return _is_true(_apply("LIKE", text, literal(escaped), literal("!"))) if text else FALSE

    def matches(self, value: Value, pattern: str, whole: bool = False) -> Expression:
        """Returns a search for a regular expression, or a match of the `whole` text."""
        function, searched = self._regexp_like, f"^(?:{pattern})$" if whole else pattern
        try:
            for each in (pattern, searched):  # A pattern with a stray parenthesis could close the group around it.
                function.literals[1]([None, each])
        except ValueError as error:
            raise UsageError(f"{quote(pattern)}: {error}") from None
        if not (text := value and self._fields.as_text(value)):
            return FALSE
        type, code = function.bind([Type.STRING, Type.STRING])
        return _is_true(FunctionCall(type, (text, literal(searched)), function.name, code, function.takes_null))

    def contains(self, items: Value, item: Value) -> Expression:
        if not (items and item and items.type.is_list):
            return FALSE
        if not (items.type.item is item.type or (items.type.item.is_number and item.type.is_number)):
            return FALSE
        return _is_true(collections.membership(item, items, _NOWHERE))


def literal(value: bool | int | float | str) -> Expression:
    types = {bool: Type.BOOLEAN, int: Type.BIGINT, float: Type.DOUBLE, str: Type.STRING}
    return constant(value, types[type(value)])


def number_of(spelt: str) -> int | float:
    """Returns a literal's number. Infinity becomes the largest float, since the engine takes it for NULL."""
    digits = spelt.rstrip("lLnNM")
    if re.fullmatch(r"[-+]?\d{1,19}", digits) and abs(int(digits)) < 2**63:
        return int(digits)
    return max(min(float(digits), sys.float_info.max), -sys.float_info.max)


def text_of(quoted: str) -> str:
    """Returns the text between double quotes. An unknown escape stays as it is, so `\\d` reaches a pattern."""
    text = _ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else _ESCAPED.get(m[2], m[0]), quoted[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def truthy(value: Value) -> Expression:
    """Returns whether a value counts as true, as all but nil and false do."""
    return _is_true(value) if value and value.type is Type.BOOLEAN and not value.length else negated(is_nil(value))


def is_nil(value: Value) -> Expression:
    if value is None or value.length:
        return TRUE if value is None else FALSE
    return _apply("IS", value)


def negated(condition: Expression) -> Expression:
    return _apply("NOT", condition)


def all_of(conditions: Sequence[Expression]) -> Expression:
    return _apply("AND", *conditions) if conditions[1:] else conditions[0] if conditions else TRUE


def any_of(conditions: Sequence[Expression]) -> Expression:
    return _apply("OR", *conditions) if conditions[1:] else conditions[0] if conditions else FALSE


def parse(grammar: str, text: str) -> lark.ParseTree:
    """Returns the tree of a query in one of the two grammars."""
    try:
        return _parser(grammar).parse(text)
    except lark.UnexpectedInput as error:
        if isinstance(error, lark.UnexpectedToken) and error.token.type == "$END":
            raise UsageError("parse error: the query ends too soon") from None
        rest = text[error.pos_in_stream :]
        raise UsageError(f"parse error: line {error.line}, column {error.column}: unexpected {quote(rest)}") from None


def check_depth(depth: int) -> None:
    if depth > NESTING:
        raise UsageError(f"a query nests at most {NESTING} deep")


@cache
def _parser(grammar: str) -> lark.Lark:
    return lark.Lark(grammar, parser="lalr", lexer="basic")


def _is_true(test: Expression) -> Expression:
    return _apply("CASE", test, TRUE, FALSE)


def _apply(symbol: str, *operands: Expression) -> Expression:
    return operators.apply(symbol, operands, _NOWHERE)
