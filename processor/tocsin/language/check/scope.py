"""This module defines LETs and VARs, and evaluates the constants that a plan's clauses need."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from typing import Any

from tocsin.language import hints, limits
from tocsin.language.catalog import Catalog
from tocsin.language.check.lists import list_of
from tocsin.language.check.operators import Written, assignable
from tocsin.language.errors import Mistake, Place, Unexpected, unknown, unknown_word
from tocsin.language.model.expressions import Constant, Listed, constant
from tocsin.language.model.plan import Definitions, Plan
from tocsin.language.model.rules import Variable
from tocsin.language.model.streams import Stream
from tocsin.language.syntax import tree
from tocsin.language.syntax.parser import parse
from tocsin.plugin import DAY, SECOND, WHOLE_MAX, WHOLE_MIN, Offset, Type, fit_decimal, from_number, quote

_LITERAL_TYPES = {bool: Type.BOOLEAN, int: Type.BIGINT, float: Type.DOUBLE, str: Type.STRING}


@dataclass(eq=False)
class Scope(Definitions):
    """A scope holds what all the statements of one text share while they are checked.

    The methods that take a node return its constant value, and raise Mistake if it has none of the right kind.
    """

    catalog: Catalog
    folder: PurePath = field(default_factory=PurePath)
    """The plan's paths are relative to this."""
    _overrides: Mapping[str, str] = field(default_factory=dict)
    schemas: Mapping[str, bytes] = field(default_factory=dict)
    """These are the schema files that were stored with a deployed plan."""
    outside_plan: bool = False
    """This is set for a stored rule, a query or a silence. Those may not see masked values."""
    notes: list[str] = field(default_factory=list)
    doubts: list[Mistake] | None = None
    """If this is a list, `refuse_if_new` adds to it, since it is not yet known whether the plan is deployed."""
    operators: dict[str, Stream] = field(default_factory=dict)
    """These are the results of the algebra so far, by name, so that equal ones are computed once."""
    _terms: int = 0

    @staticmethod
    def after(plan: Plan) -> "Scope":
        """Returns the scope for a separate text that may use all of a plan's definitions, such as a stored rule."""
        shared = {each.name: getattr(plan.scope, each.name) for each in fields(Definitions)}
        shared["defined_at"] = dict.fromkeys(plan.scope.defined_at, Place(0, 0))
        return Scope(plan.catalog, outside_plan=True, **shared)

    def define(self, definition: tree.Definition) -> None:
        """Adds a LET or a VAR."""
        name = definition.name
        if name.text in self.defined_at:
            raise Mistake(name.place, f"?{name.text} is already defined, in line {self.defined_at[name.text].line}")
        literal = self._required(definition.value, "a literal")
        if name.text in self._overrides and not definition.variable:
            literal = self._override(definition, literal)
        if isinstance(literal, tree.Duration) and not definition.variable and not definition.type:
            self.lets[name.text] = literal
        elif isinstance(literal, Listed):
            self.lets[name.text] = _list_for(definition, literal)
        else:
            value = _as_constant(literal)
            if definition.type:
                if (type := type_named(definition.type)).is_collection:
                    raise Mistake(definition.type.place, f"only a field can be a {type.name}")
                value = fitted(value, type, definition.value.place, f"?{name.text}")
            elif definition.variable and value.value is None:
                hint = f"VAR {name.text}: DOUBLE = NULL"
                raise Mistake(name.place, "a variable that starts as NULL needs a type", hint)
            if definition.variable:
                self.variables[name.text] = Variable(name.text, value.type, value.value)
            else:
                self.lets[name.text] = value
        self.defined_at[name.text] = name.place

    def refuse_if_new(self, mistake: Mistake) -> None:
        """Refuses what has a meaning, but hardly the intended one. A plan that is deployed already may keep it."""
        if self.doubts is not None:
            self.doubts.append(mistake)
        elif not self.is_deployed:
            raise mistake

    def count_terms(self, place: Place, terms: int = 1) -> None:
        """Counts terms against the limit on a plan's size."""
        self._terms += terms
        if self._terms > limits.TERMS:
            raise Mistake(place, f"a plan has at most {limits.TERMS:,} fields, literals and operators")

    def constant(self, node: tree.Node) -> Constant | None:
        """Returns the value of a literal or a LET, where a duration counts as seconds, or None for anything else."""
        literal = self._literal(node)
        return None if literal is None else _as_constant(literal)

    def variable(self, node: tree.Node) -> Variable:
        if not isinstance(node, tree.Reference):
            raise Mistake(node.place, "expected a ?variable")
        if self._literal(node) is not None:
            raise Mistake(node.place, f"?{node.name} is a LET, so it can't change", "define it with VAR")
        return self.variables[node.name]

    def text(self, node: tree.Node) -> str:
        return str(self._typed(node, Type.STRING, "text in single quotes"))

    def count(self, node: tree.Node, least: int = 0) -> int:
        number = self.whole(node)
        if number < least:
            raise Mistake(node.place, f"expected a whole number of at least {least}")
        return number

    def duration(self, node: tree.Node, least: int = 1) -> int:
        if not isinstance(self._required(node, "a duration"), tree.Duration):
            raise Mistake(node.place, "expected a duration", "give it a unit: 500ms, 30s, 5m, 2h, 7d")
        length = self.offset(node).amount
        if length < least:
            raise Mistake(node.place, "expected a duration above zero")
        return length

    def whole(self, node: tree.Node) -> int:
        return int(self._typed(node, Type.BIGINT, "a whole number"))

    def seconds(self, interval: tree.Interval) -> Fraction:
        """Returns an interval in seconds, exactly: 0.1 is a tenth."""
        parts = []
        for node in filter(None, (interval.numerator, interval.denominator)):
            number = _as_constant(self._required(node, "a number of seconds"))
            if not number.type.is_number or number.value is None:
                raise Mistake(node.place, "expected a number of seconds")
            parts.append(Fraction(*number.value) if number.type is Type.RATIONAL else Fraction(str(number.value)))
        if min(parts) <= 0:
            raise Mistake(interval.place, "an interval must be above zero")
        return checked_interval(parts[0] / parts[1] if parts[1:] else parts[0], interval.place)

    def offset(self, node: tree.Node) -> Offset:
        """Returns a number of records or a duration, of either sign."""
        what = "a whole number of records, or a duration"
        literal = self._required(node, what)
        if isinstance(literal, tree.Duration):
            self.longest_duration = max(self.longest_duration, abs(literal.microseconds))
            return Offset(literal.microseconds, timed=True)
        records = self._typed(node, Type.BIGINT, what)
        if abs(records) > limits.RECORDS:
            raise Mistake(node.place, f"this is at most {limits.RECORDS:,} records")
        return Offset(records)

    def _override(self, definition: tree.Definition, was: Constant | tree.Duration) -> Constant | tree.Duration:
        """Returns the value that replaces a LET's own. Text needs no quotes, which a shell would have taken off."""
        name = definition.name.text
        text = literal = self._overrides[name]
        if isinstance(was, Listed):
            literal = _as_list(text, is_text=was.type in (Type.STRING_LIST, Type.TIMESTAMP.listed))
        elif isinstance(was, Constant) and was.type is Type.STRING:
            literal = _quoted(text)
        try:
            match parse(f"LET x = {literal}"):
                case [tree.Definition(value=value)] if "?" not in re.sub("'[^']*'", "", literal):
                    if isinstance(value, tree.Literals) == isinstance(was, Listed):
                        return self._required(value, "a literal")
            problem = "it is not one literal"
        except Mistake as mistake:
            problem = "it is not a literal" if isinstance(mistake, Unexpected) else mistake.message
        hint = "give a number such as 90, a duration such as 5m, TRUE, FALSE or 'text'"
        hint = "give a list such as 1,2,3 or ('a', 'b')" if isinstance(was, Listed) else hint
        raise Mistake(definition.value.place, f"{name} can't be set to {quote(text)}: {problem}", hint)

    def _typed(self, node: tree.Node, type: Type, what: str) -> Any:
        literal = self._required(node, what)
        if isinstance(literal, tree.Duration) or literal.type.widest is not type or literal.value is None:
            raise Mistake(node.place, f"expected {what}")
        return literal.value

    def _required(self, node: tree.Node, what: str) -> Constant | tree.Duration:
        literal = self._literal(node)
        if literal is None:
            hint = "a LET may stand here, but not a VAR" if isinstance(node, tree.Reference) else None
            raise Unexpected(node.place, f"expected {what}", hint)
        return literal

    def _literal(self, node: tree.Node) -> Constant | tree.Duration | None:
        match node:
            case tree.Literal(value=tree.Duration() as duration):
                return duration
            case tree.Literal(value=value):
                return _constant_of(value, node.place)
            case tree.Literals(items=items):
                return list_of([_as_constant(self._required(item, "a literal")) for item in items], node.place)
            case tree.Reference(name=name):
                self._check_defined(node)
                if isinstance(let := self.lets.get(name), Constant) and isinstance(let.value, str | list):
                    self.count_terms(node.place, len(let.value) // limits.TERM_SIZE)
                return let
            case tree.Operator(symbol="-", operands=[tree.Literal(value=int(value))]) if not isinstance(value, bool):
                return _constant_of(-value, node.place)
            case tree.Operator(symbol="-" | "+" as sign, operands=[tree.Literal() | tree.Reference() as inner]):
                factor = -1 if sign == "-" else 1
                match self._literal(inner):
                    case tree.Duration(microseconds):
                        return tree.Duration(factor * microseconds)
                    case Written(digits=digits):
                        return _constant_of(digits.copy_negate() if factor < 0 else digits, node.place)
                    case Constant(value=Decimal() as exact):
                        return constant(fit_decimal(exact.copy_negate()) if factor < 0 else exact, Type.DECIMAL)
                    case Constant(value=int(number) | float(number), type=type) if type.is_number:
                        return _constant_of(factor * number, node.place)
                    case Constant(value=(numerator, denominator), type=Type.RATIONAL):
                        return constant((factor * numerator, denominator), Type.RATIONAL)
        return None

    def _check_defined(self, reference: tree.Reference) -> None:
        name, place = reference.name, reference.place
        defined = self.defined_at.get(name)
        if defined is None:
            mistake = unknown(place, f"?{name} is not defined", f"?{name}", (f"?{n}" for n in self.defined_at))
            mistake.hint = mistake.hint or f"define it first: LET {name} = 0, or VAR {name} = 0"
            raise mistake
        if (defined.line, defined.column) > (place.line, place.column):
            raise Mistake(place, f"?{name} is used before its definition", f"move line {defined.line} up")


def _list_for(definition: tree.Definition, listed: Listed) -> Listed:
    """Returns the list of a LET, with its items in the type that the LET names, if it names one."""
    name, place = definition.name.text, definition.value.place
    if definition.variable:
        raise Mistake(place, "a VAR can't hold a list", f"write LET {name} = (...)")
    if definition.type is None:
        return listed
    return list_of([fitted(item, type_named(definition.type), place, f"?{name}") for item in listed.items], place)


def _quoted(text: str) -> str:
    return text if text.startswith("'") else "'" + text.replace("'", "''") + "'"


def _as_list(text: str, is_text: bool) -> str:
    """Returns a list from the command line as a plan would have it. It may lack its parentheses and its quotes."""
    text = text.strip()
    inner = text[1:-1] if text.startswith("(") and text.endswith(")") else text
    items = [item.strip() for item in re.findall(r"\s*'(?:[^']|'')*'[^,]*|[^,]+", inner) if item.strip()]
    return f"({', '.join(map(_quoted, items) if is_text else items)})"


def checked_interval(seconds: Fraction, place: Place) -> Fraction:
    if max(seconds.as_integer_ratio()) > limits.GRID or seconds * SECOND > limits.DURATION:
        message = f"an interval is at most {limits.DURATION // DAY}d, and a ratio of numbers up to {limits.GRID:,}"
        raise Mistake(place, message)
    return seconds


def fitted(literal: Constant, wanted: Type, place: Place, what: str) -> Constant:
    """Returns a literal in the `wanted` type. Raises Mistake if it doesn't fit."""
    if wanted is Type.RATIONAL and literal.type.is_float and literal.value is not None:
        literal = _written_rational(literal.value, place)
    value = assignable(literal, wanted, place, what)
    assert isinstance(value, Constant)
    return constant(value.value, wanted)


def type_named(name: tree.Name) -> Type:
    types, wanted = {type.name: type for type in Type}, name.text.upper()
    if wanted in types:
        return types[wanted]
    alike = [known for known, type in types.items() if type.is_list == wanted.endswith("[]")]
    raise unknown_word(name.place, f"there is no type {name.text}", name.text, alike, hints.TYPES)


def _constant_of(value: Any, place: Place) -> Constant:
    if isinstance(value, Decimal):
        return Written(Type.DOUBLE, (), float(value), value)
    if isinstance(value, int) and not WHOLE_MIN <= value <= WHOLE_MAX:
        raise Mistake(place, "this number doesn't fit in 64 bits", "add .0 to make it a DOUBLE")
    return constant(value, _LITERAL_TYPES.get(type(value), Type.DOUBLE))


def _written_rational(number: float, place: Place) -> Constant:
    try:
        return constant(from_number(number, Type.RATIONAL), Type.RATIONAL)
    except ValueError as error:
        raise Mistake(place, str(error)) from None


def _as_constant(literal: Constant | tree.Duration) -> Constant:
    if isinstance(literal, tree.Duration):
        return constant(literal.microseconds / SECOND, Type.DOUBLE)
    return literal
