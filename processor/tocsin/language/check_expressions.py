"""Syntax to typed expressions."""

from dataclasses import dataclass

from tocsin.language import limits, operators, syntax
from tocsin.language.errors import Mistake, Place, unknown
from tocsin.language.expressions import Expression, FieldValue, FunctionCall, VariableValue, Window, constant
from tocsin.language.plan import Stream
from tocsin.language.scope import Scope
from tocsin.plugin import Aggregate, Fold, Function, Operands, Type


@dataclass(frozen=True)
class Reader:
    """Checks expressions over the fields of one stream."""

    scope: Scope
    stream: Stream
    records: tuple[str, str]
    """The name and fingerprint of the records that its windows take in."""
    alias: str | None = None
    """Another name for the stream: in a SELECT, the SELECT's own."""

    def condition(self, node: syntax.Node) -> Expression:
        return operators.condition(self.expression(node), node.place)

    def expression(self, node: syntax.Node, depth: int = 0) -> Expression:
        if depth > limits.NESTING:
            raise Mistake(node.place, f"an expression nests at most {limits.NESTING} deep", "split it over two SELECTs")
        self.scope.spend(node.place)
        if (literal := self.scope.constant(node)) is not None:
            return literal
        match node:
            case syntax.Reference():
                variable = self.scope.variable(node)
                return VariableValue(variable.type, (), variable.name)
            case syntax.Column():
                return self.field(node)
            case syntax.Call():
                return self._call(node, depth + 1)
        assert isinstance(node, syntax.Operator)
        # Each branch of a CASE nests the rest, and BETWEEN and IN repeat their first operand.
        depth += 1 + (len(node.operands) // 8 if node.symbol == "CASE" else 0)
        operands = [self.expression(operand, depth) for operand in node.operands]
        result = operators.apply(node.symbol, operands, node.place)
        if node.symbol in ("BETWEEN", "IN"):
            self.scope.spend(node.place, sum(1 for _ in operands[0].walk()) * len(operands))
        return result

    def field(self, column: syntax.Column) -> FieldValue:
        self.check_qualifier(column.stream)
        name, fields = column.field.text, self.stream.readable
        if name in fields:
            return fields[name]
        mistake = unknown(column.place, f"{self.stream.name} has no field {name}", name, fields)
        if self.scope.defines(name):
            mistake.hint = f"did you mean ?{name}?"
        elif upstream := [s.name for s in self.stream.lineage if any(f.name == name for f in s.fields)]:
            mistake.hint = f"{upstream[0]} has it: add it to the SELECT of {self.stream.name}"
        raise mistake

    def check_qualifier(self, qualifier: syntax.Name | None) -> None:
        if qualifier and qualifier.text not in (self.stream.name, self.alias):
            message = f"only the fields of {self.stream.name} can be read here"
            raise unknown(qualifier.place, message, qualifier.text, [self.stream.name])

    def _call(self, call: syntax.Call, depth: int) -> Expression:
        catalog, name = self.scope.catalog, call.name.text
        try:
            if function := catalog.functions.get(name.upper()):
                return self._function(function, call, depth)
            if aggregate := catalog.aggregates.get(name.upper()):
                return self._window(aggregate, call, depth)
        except TypeError as error:
            raise Mistake(call.place, f"{name}: {error}") from None
        known = [item.name for group in (catalog.functions, catalog.aggregates) for item in group.values()]
        raise unknown(call.place, f"there is no function or aggregate {name}", name, known)

    def _function(self, function: Function, call: syntax.Call, depth: int) -> Expression:
        if call.operands is None or call.distinct or (call.width and not function.takes_width):
            raise TypeError("it is not an aggregate, so it takes no *, DISTINCT or window")
        operands = [self.expression(operand, depth) for operand in call.operands]
        if call.width:
            operands.append(constant(self.scope.count(call.width, least=1), Type.BIGINT))
        type, code = function.bind([operand.type for operand in operands])
        return FunctionCall(type, tuple(operands), function.name.upper(), code)

    def _window(self, aggregate: Aggregate, call: syntax.Call, depth: int) -> Expression:
        if call.width is None or call.operands == ():
            name = aggregate.name
            raise Mistake(call.place, f"{name} needs a value and a window", f"write {name}(x : 20) or {name}(x : 5m)")
        value = self.expression(call.operands[0], depth) if call.operands else constant(True, Type.BOOLEAN)
        constants = [self._constant_value(node) for node in (call.operands or ())[1:]]
        bound = aggregate.bind(Operands(value.type if call.operands else None, constants, call.distinct))
        width = self.scope.offset(call.width)
        _check_width(width.amount, width.timed, isinstance(bound, Fold) and bound.looks_back, call.width.place)
        settings = (call.distinct, *constants)
        return Window(
            bound.type,
            (value,),
            aggregate.name.upper(),
            settings,
            bound,
            width.amount,
            width.timed,
            *self.records,
        )

    def _constant_value(self, node: syntax.Node) -> object:
        if (literal := self.scope.constant(node)) is None:
            raise Mistake(node.place, "expected a literal or a LET")
        return literal.value


def _check_width(width: int, timed: bool, looks_back: bool, place: Place) -> None:
    if width <= 0:
        raise Mistake(place, "a window's width must be above zero")
    if timed and looks_back:
        raise Mistake(place, "this aggregate looks back a number of records, not a duration")
