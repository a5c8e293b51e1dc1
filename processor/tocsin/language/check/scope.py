"""LET and VAR, and the places where a plan needs a constant."""

import copy
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from typing import Any

from tocsin.language import limits
from tocsin.language.catalog import Catalog
from tocsin.language.check.operators import Written, assignable
from tocsin.language.errors import Mistake, Place, unknown
from tocsin.language.model.expressions import Constant, constant
from tocsin.language.model.rules import Variable
from tocsin.language.model.streams import Stream
from tocsin.language.syntax import tree as syntax
from tocsin.language.syntax.parser import parse
from tocsin.plugin import DAY, SECOND, WHOLE_MAX, WHOLE_MIN, Offset, Type, fit_decimal, from_number, quote

_LITERAL_TYPES = {bool: Type.BOOLEAN, int: Type.BIGINT, float: Type.DOUBLE, str: Type.STRING}


class Scope:
    """What all the statements of a plan share."""

    def __init__(
        self, catalog: Catalog, origin: str, overrides: Mapping[str, str], schemas: Mapping[str, bytes] | None
    ) -> None:
        """Only a deployed plan comes with `schemas`."""
        self.folder = PurePath(origin).parent
        """What the plan's paths are relative to."""
        self.schemas = schemas or {}
        self._is_deployed = schemas is not None
        self.catalog = catalog
        self.variables: dict[str, Variable] = {}
        self.masked_variables: frozenset[str] = frozenset()
        self.masked_inputs: set[str] = set()
        """The topics and files that have a masked field."""
        self.is_sequel = False
        self.longest_duration = 0
        self.notes: list[str] = []
        self.operators: dict[str, Stream] = {}
        """The results of the algebra so far, by name, so that equal ones are computed once."""
        self.lets: dict[str, Constant | syntax.Duration] = {}
        self._overrides = overrides
        self._defined_at: dict[str, Place] = {}
        self._terms = 0

    def define(self, definition: syntax.Definition) -> None:
        name = definition.name
        if name.text in self._defined_at:
            raise Mistake(name.place, f"?{name.text} is already defined, in line {self._defined_at[name.text].line}")
        literal = self._required(definition.value, "a literal")
        if name.text in self._overrides and not definition.variable:
            literal = self._override(definition, literal)
        if isinstance(literal, syntax.Duration) and not definition.variable and not definition.type:
            self.lets[name.text] = literal
        else:
            value = _as_constant(literal)
            if definition.type:
                value = fitted(value, type_named(definition.type), definition.value.place, f"?{name.text}")
            elif definition.variable and value.value is None:
                raise Mistake(
                    name.place,
                    "a variable that starts as NULL needs a type",
                    f"VAR {name.text}: DOUBLE = NULL",
                )
            if definition.variable:
                self.variables[name.text] = Variable(name.text, value.type, value.value)
            else:
                self.lets[name.text] = value
        self._defined_at[name.text] = name.place

    def sequel(self) -> "Scope":
        """For a text of its own that follows the plan, as a stored rule does."""
        scope = copy.copy(self)
        scope.is_sequel = True
        scope.notes, scope._terms, scope._defined_at = [], 0, dict.fromkeys(self._defined_at, Place(0, 0))
        return scope

    def object_to(self, mistake: Mistake) -> None:
        """Refuses what has a meaning, but hardly the intended one. A plan that is deployed already may keep it."""
        if not self._is_deployed:
            raise mistake

    def defines(self, name: str) -> bool:
        return name in self._defined_at

    def spend(self, place: Place, terms: int = 1) -> None:
        self._terms += terms
        if self._terms > limits.TERMS:
            raise Mistake(place, f"a plan has at most {limits.TERMS:,} fields, literals and operators")

    def constant(self, node: syntax.Node) -> Constant | None:
        """The value of a literal or a LET, where a duration counts as seconds. None for anything else."""
        literal = self._literal(node)
        return None if literal is None else _as_constant(literal)

    def variable(self, node: syntax.Node) -> Variable:
        if not isinstance(node, syntax.Reference):
            raise Mistake(node.place, "expected a ?variable")
        if self._literal(node) is not None:
            raise Mistake(node.place, f"?{node.name} is a LET, so it can't change", "define it with VAR")
        return self.variables[node.name]

    def text(self, node: syntax.Node) -> str:
        return str(self._typed(node, Type.STRING, "text in single quotes"))

    def count(self, node: syntax.Node, least: int = 0) -> int:
        number = self.whole(node)
        if number < least:
            raise Mistake(node.place, f"expected a whole number of at least {least}")
        return number

    def duration(self, node: syntax.Node, least: int = 1) -> int:
        if not isinstance(self._required(node, "a duration"), syntax.Duration):
            raise Mistake(node.place, "expected a duration", "give it a unit: 500ms, 30s, 5m, 2h, 7d")
        length = self.offset(node).amount
        if length < least:
            raise Mistake(node.place, "expected a duration above zero")
        return length

    def whole(self, node: syntax.Node) -> int:
        return int(self._typed(node, Type.BIGINT, "a whole number"))

    def seconds(self, interval: syntax.Interval) -> Fraction:
        """An interval is exact: 0.1 is a tenth."""
        parts = []
        for node in filter(None, (interval.numerator, interval.denominator)):
            number = _as_constant(self._required(node, "a number of seconds"))
            if not number.type.is_number or number.value is None:
                raise Mistake(node.place, "expected a number of seconds")
            parts.append(Fraction(*number.value) if number.type is Type.RATIONAL else Fraction(str(number.value)))
        if min(parts) <= 0:
            raise Mistake(interval.place, "an interval must be above zero")
        return checked_interval(parts[0] / parts[1] if parts[1:] else parts[0], interval.place)

    def offset(self, node: syntax.Node) -> Offset:
        """A number of records or a duration, of either sign."""
        what = "a whole number of records, or a duration"
        literal = self._required(node, what)
        if isinstance(literal, syntax.Duration):
            self.longest_duration = max(self.longest_duration, abs(literal.microseconds))
            return Offset(literal.microseconds, timed=True)
        records = self._typed(node, Type.BIGINT, what)
        if abs(records) > limits.RECORDS:
            raise Mistake(node.place, f"this is at most {limits.RECORDS:,} records")
        return Offset(records)

    def _override(self, definition: syntax.Definition, was: Constant | syntax.Duration) -> Constant | syntax.Duration:
        """Text needs no quotes, which a shell would have taken off."""
        name = definition.name.text
        text = literal = self._overrides[name]
        if isinstance(was, Constant) and was.type is Type.STRING and not text.startswith("'"):
            literal = "'" + text.replace("'", "''") + "'"
        try:
            match parse(f"LET x = {literal}"):
                case [syntax.Definition(value=value)] if "?" not in literal or literal.startswith("'"):
                    return self._required(value, "a literal")
            problem = "it is not one literal"
        except Mistake as mistake:
            problem = "it is not a literal" if mistake.message.startswith("expected") else mistake.message
        hint = "give a number such as 90, a duration such as 5m, TRUE, FALSE or 'text'"
        raise Mistake(definition.value.place, f"{name} can't be set to {quote(text)}: {problem}", hint)

    def _typed(self, node: syntax.Node, type: Type, what: str) -> Any:
        literal = self._required(node, what)
        if isinstance(literal, syntax.Duration) or literal.type.widest is not type or literal.value is None:
            raise Mistake(node.place, f"expected {what}")
        return literal.value

    def _required(self, node: syntax.Node, what: str) -> Constant | syntax.Duration:
        literal = self._literal(node)
        if literal is None:
            hint = "a LET may stand here, but not a VAR" if isinstance(node, syntax.Reference) else None
            raise Mistake(node.place, f"expected {what}", hint)
        return literal

    def _literal(self, node: syntax.Node) -> Constant | syntax.Duration | None:
        match node:
            case syntax.Literal(value=syntax.Duration() as duration):
                return duration
            case syntax.Literal(value=value):
                return _constant_of(value, node.place)
            case syntax.Reference(name=name):
                self._check_defined(node)
                if isinstance(let := self.lets.get(name), Constant) and isinstance(let.value, str):
                    self.spend(node.place, len(let.value) // limits.TERM_SIZE)
                return let
            case syntax.Operator(symbol="-", operands=[syntax.Literal(value=int(value))]) if not isinstance(
                value, bool
            ):
                return _constant_of(-value, node.place)
            case syntax.Operator(symbol="-" | "+" as sign, operands=[syntax.Literal() | syntax.Reference() as inner]):
                factor = -1 if sign == "-" else 1
                match self._literal(inner):
                    case syntax.Duration(microseconds):
                        return syntax.Duration(factor * microseconds)
                    case Written(digits=digits):
                        return _constant_of(digits.copy_negate() if factor < 0 else digits, node.place)
                    case Constant(value=Decimal() as exact):
                        return constant(fit_decimal(exact.copy_negate()) if factor < 0 else exact, Type.DECIMAL)
                    case Constant(value=int(number) | float(number), type=type) if type.is_number:
                        return _constant_of(factor * number, node.place)
                    case Constant(value=(numerator, denominator)):
                        return constant((factor * numerator, denominator), Type.RATIONAL)
        return None

    def _check_defined(self, reference: syntax.Reference) -> None:
        name, place = reference.name, reference.place
        defined = self._defined_at.get(name)
        if defined is None:
            mistake = unknown(place, f"?{name} is not defined", f"?{name}", (f"?{n}" for n in self._defined_at))
            mistake.hint = mistake.hint or f"define it first: LET {name} = 0, or VAR {name} = 0"
            raise mistake
        if (defined.line, defined.column) > (place.line, place.column):
            raise Mistake(place, f"?{name} is used before its definition", f"move line {defined.line} up")


def checked_interval(seconds: Fraction, place: Place) -> Fraction:
    if max(seconds.as_integer_ratio()) > limits.GRID or seconds * SECOND > limits.DURATION:
        message = f"an interval is at most {limits.DURATION // DAY}d, and a ratio of numbers up to {limits.GRID:,}"
        raise Mistake(place, message)
    return seconds


def fitted(literal: Constant, wanted: Type, place: Place, what: str) -> Constant:
    if wanted is Type.RATIONAL and literal.type.is_float and literal.value is not None:
        literal = _written_rational(literal.value, place)
    value = assignable(literal, wanted, place, what)
    assert isinstance(value, Constant)
    return constant(value.value, wanted)


def type_named(name: syntax.Name) -> Type:
    if name.text.upper() in Type.__members__:
        return Type[name.text.upper()]
    raise unknown(name.place, f"there is no type {name.text}", name.text, Type.__members__)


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


def _as_constant(literal: Constant | syntax.Duration) -> Constant:
    if isinstance(literal, syntax.Duration):
        return constant(literal.microseconds / SECOND, Type.DOUBLE)
    return literal
