"""This module turns the syntax of an expression into a typed `Expression`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tocsin.guards.states import StatefulCode
from tocsin.language import hints, limits
from tocsin.language.check import collections, operators
from tocsin.language.check.modifiers import Aggregated, filtered_by, shifted
from tocsin.language.check.names import Record, value_at, width_of
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake, Place
from tocsin.language.model.expressions import (
    AmongListed,
    Arguments,
    Constant,
    Expression,
    FunctionCall,
    Listed,
    Mapped,
    Total,
    VariableValue,
    Window,
    constant,
    each_elements,
    element,
    nodes_in,
)
from tocsin.language.model.streams import Stream
from tocsin.language.syntax import tree
from tocsin.plugin import Aggregate, Fold, Function, Operands, Over, Sketch, Tally, Type

_NO_SUCH_FUNCTION = "the manual's reference lists them all; if it is your own, load its file with --plugin"
_TEXT_SIZE = 32
"""A function's STRING result takes this many bytes in a binary layout, as in RQL."""


class _NoWindow(Mistake):
    """An aggregate has no window, and stands where there is no group for it either."""


@dataclass(frozen=True)
class Checker:
    """A checker resolves the names and types of the expressions that read one record."""

    scope: Scope
    record: Record
    records: tuple[str, str]
    """These are the name and the fingerprint of the stream whose records its windows take in."""
    signal: bool
    each: Callable[[Sequence[Expression]], Expression] | None = None
    """Given the values of `s`, this returns what `s[_]` stands for. It is None where `[_]` is not allowed."""
    total: Callable[[Aggregate, tree.Call, int], Expression] | None = None
    """Under a GROUP BY, this returns what an aggregate with no window stands for."""
    _aliased: dict[tuple[int, tuple[str, str]], list[Expression]] = field(default_factory=dict)
    """Each alias is checked once, so that a chain of them doesn't grow with each use."""

    @staticmethod
    def of(record: Record, scope: Scope) -> "Checker":
        stream = record.stream
        return Checker(scope, record, (stream.sequence.name, stream.records), signal=stream.interval is not None)

    def over(self, stream: Stream) -> "Checker":
        """Returns a checker for a stream that starts with this record's columns, under the same names."""
        parts = self.record.fixed_parts
        return replace(Checker.of(replace(self.record, stream=stream, parts=parts), self.scope), signal=False)

    def condition(self, node: tree.Node) -> Expression:
        return operators.condition(self.expression(node), node.place)

    def selected(self, node: tree.Node, depth: int = 0) -> list[Expression]:
        """Returns the values of a SELECT's item. The item may be an array, or be repeated by `[_]`."""
        if isinstance(node, tree.Column):
            self.scope.count_terms(node.place)
            return [self.field(node, depth)]
        if isinstance(node, tree.Alias):
            if (key := (id(node), self.records)) not in self._aliased:
                values = self.selected(node.operands[0], depth)
                self._aliased[key] = [replace(value, alias=node.name) if value.operands else value for value in values]
            return self._aliased[key]
        operands: list[Sequence[Expression]] = []

        def note(values: Sequence[Expression]) -> Expression:
            operands.append(values)
            return element(values[0], None) if values[0].length else values[0]

        body = replace(self, each=note).expression(node, depth)
        if not operands:
            return [body]
        if body.type.is_collection:
            raise Mistake(node.place, f"[_] can't repeat a {body.type.name}")
        count = min(map(width_of, operands))
        in_window = any(isinstance(part, Window) and each_elements(part) for part in body.walk())
        if not in_window and all((values[0].length or 0) >= count for values in operands):
            return [Mapped(body.type, (body,), length=count, size=body.size)]
        if count > limits.FIELDS:
            raise Mistake(node.place, f"[_] repeats this for more than {limits.FIELDS:,} fields")
        return [replace(self, each=partial(value_at, position=n)).expression(node, depth) for n in range(count)]

    def expression(self, node: tree.Node, depth: int = 0) -> Expression:
        _check_depth(depth, node.place)
        self.scope.count_terms(node.place)
        if (literal := self.scope.constant(node)) is not None:
            return _as_in_rql(literal) if self.signal else literal
        match node:
            case tree.Reference():
                variable = self.scope.variable(node)
                masked = variable.name in self.scope.masked_variables
                return VariableValue(variable.type, (), variable.name, mask=masked)
            case tree.Column(field=name):
                if (value := self.field(node, depth)).length:
                    hint = f"write {name.text}[0]" + (f", or {name.text}[_]" if self.each else "")
                    raise Mistake(node.place, f"{name.text} is an array", hint)
                return value
            case tree.Alias():
                values = self.selected(node, depth)
                if values[1:] or values[0].length:
                    raise Mistake(node.place, f"{node.name} is an array")
                return values[0]
            case tree.Item():
                return self._item(node, depth + 1)
            case tree.Call():
                return self._call(node, depth + 1)
        assert isinstance(node, tree.Operator)
        # Each branch of a CASE nests the rest, and BETWEEN and IN repeat their first operand.
        depth += 1 + (len(node.operands) // 8 if node.symbol == "CASE" else 0)
        operands = [self.expression(operand, depth) for operand in node.operands]
        if node.symbol == "MEMBER":
            result = collections.membership(operands[0], operands[1], node.place)
            if isinstance(operands[1], Listed) and not isinstance(result, AmongListed):  # It has been written out.
                self.scope.count_terms(node.place, sum(1 for _ in result.walk()))
            return result
        if node.symbol in ("=", "!=") and any(isinstance(o, tree.Literal) and o.value is None for o in node.operands):
            advice = "write IS NULL or IS NOT NULL"
            self.scope.notes.append(f"the comparison with NULL in line {node.place.line} is never true; {advice}")
        result = operators.apply(node.symbol, operands, node.place, self.signal)
        if node.symbol in ("BETWEEN", "IN"):
            self.scope.count_terms(node.place, sum(1 for _ in operands[0].walk()) * len(operands))
        return result

    def field(self, column: tree.Column, depth: int = 0) -> Expression:
        if self._reads_alias(column):
            assert isinstance(column, tree.Link)
            return self._linked(column, depth + 1)
        try:
            value = self.record.field(column)
        except Mistake as mistake:
            if column.stream is None and column.field.text in self.scope.defined_at:
                mistake.hint, mistake.is_typo = f"did you mean ?{column.field.text}?", True
            elif isinstance(column, tree.Link) and mistake.lacks_field and not mistake.is_typo:
                mistake.hint = f"an item can use a name only after the item that has it: AS {column.field.text}"
            raise
        if column.stream and self.record.passes_for_a_rows(column, value):
            hint = f"write {column.field.text} for the key, or name the table's own key to test for a row"
            message = f"this would be the key {column.field.text}, and not a field of {column.stream.text}"
            self.scope.refuse_if_new(Mistake(column.place, message, hint))
        if column.stream is None and self.record.hides_key(name := column.field.text, value):
            hint = f"select the key into the stream first, and write STREAM.{name} for either"
            self.scope.refuse_if_new(
                Mistake(column.place, f"a field {name} of {self.record.title} hides the key", hint)
            )
        return value

    def _reads_alias(self, column: tree.Column) -> bool:
        return isinstance(column, tree.Link) and column.item is not None and not self.record.has(column.field.text)

    def _linked(self, link: tree.Link, depth: int) -> Expression:
        """Returns the value of the earlier item that has the link's name."""
        assert link.item
        name = link.field.text
        _check_depth(depth, link.place)
        try:
            value, *more = self.selected(link.item, depth)
        except _NoWindow:
            message = f"{name} is an aggregate of a group, so it can't stand in a WHERE, a key or another aggregate"
            raise Mistake(link.place, message, "write HAVING to choose groups") from None
        if more:
            raise Mistake(link.place, f"{name} is several fields", "read them in a second SELECT")
        _check_depth(depth - 1 + value.height, link.place)
        nodes = list(value.walk())
        self.scope.count_terms(link.place, len(nodes))
        if link.in_where and any(isinstance(node, Window) for node in nodes):
            message = f"{name} has a window over the records that pass this WHERE, so it can't choose them"
            raise Mistake(link.place, message, f"test {name} in a rule, or in a second SELECT")
        return value

    def _item(self, item: tree.Item, depth: int) -> Expression:
        if not isinstance(item.of, tree.Column):
            return self._item_of(self.expression(item.of, depth), item, depth)
        name = item.of.field.text
        if self._reads_alias(item.of) and name not in self.record.parts:
            values = [self.field(item.of, depth)]
            if not values[0].length:
                return self._item_of(values[0], item, depth)
        elif self.record.is_collection(item.of):
            return self._item_of(self.field(item.of), item, depth)
        else:
            values = self.record.indexed(item.of, each=item.position is None)
        if item.position is not None:
            position = self.scope.count(item.position)
            if position >= width_of(values):
                raise Mistake(item.position.place, f"{name} has the positions 0 to {width_of(values) - 1}")
            return value_at(values, position)
        if self.each is None:
            raise Mistake(item.place, "[_] repeats a SELECT's expression, so it can't stand here")
        if not values:
            raise Mistake(item.place, f"{name} has no fields but its key and its time")
        return self.each(values)

    def _item_of(self, of: Expression, item: tree.Item, depth: int) -> Expression:
        if not of.type.is_collection:
            raise Mistake(item.place, f"a {of.type.name} has no items")
        if item.position is None:
            raise Mistake(item.place, f"[_] needs a fixed length, and a {of.type.name} has any")
        try:
            return collections.item(of, self.expression(item.position, depth), item.position.place)
        except Mistake as mistake:
            if of.type is Type.MAP and mistake.lacks_field and isinstance(item.position, tree.Column):
                mistake.hint = f"a key goes in single quotes: ['{item.position.field.text}']"
            raise

    def _call(self, call: tree.Call, depth: int) -> Expression:
        catalog, name = self.scope.catalog, call.name.text
        try:
            if function := catalog.functions.get(name.upper()):
                return self._function(function, call, depth)
            if aggregate := catalog.aggregates.get(name.upper()):
                if self.total is None or call.width:
                    return self._window(aggregate, call, depth)
                if (total := self.total(aggregate, call, depth)).length and depth > 1:
                    raise Mistake(call.place, f"{name} gives an array", "name it with AS, and read it from there")
                return total
            if name.upper() == "UNMASK":
                return self._unmasked(call, depth)
        except TypeError as error:
            raise Mistake(call.place, f"{name}: {error}") from None
        known = [item.name for group in (catalog.functions, catalog.aggregates) for item in group.values()]
        hint = hints.hint_for_word(name, [*known, "unmask"], hints.FUNCTIONS)
        raise Mistake(call.place, f"there is no function or aggregate {name}", hint or _NO_SUCH_FUNCTION)

    def _unmasked(self, call: tree.Call, depth: int) -> Expression:
        if self.scope.outside_plan:
            raise TypeError("only the plan itself may show a masked value")
        if len(call.operands or ()) != 1 or call.distinct or call.width or call.filter:
            raise TypeError("it takes one value, as in unmask(substring(card, -4))")
        return replace(self.expression((call.operands or ())[0], depth), mask=False)

    def _argument(self, node: tree.Node, depth: int, taker: Function | Aggregate) -> Expression:
        """Returns an argument, as a DOUBLE if it is a RATIONAL or a DECIMAL and the plugin doesn't take those."""
        value = self.expression(node, depth)
        if value.type.is_collection and not taker.takes_collections:
            raise Mistake(node.place, f"{taker.name} can't take a {value.type.name}", operators.hint_for(value.type))
        taken = {Type.RATIONAL: taker.takes_rationals, Type.DECIMAL: taker.takes_decimals}.get(value.type, True)
        return value if taken else operators.widened(value, Type.DOUBLE)

    def _function(self, function: Function, call: tree.Call, depth: int) -> Expression:
        if call.operands is None or call.distinct or (call.width and not function.takes_width):
            raise TypeError("it is not an aggregate, so it takes no *, DISTINCT or window")
        if call.offset or call.full or (call.filter and function.state_version is None):
            raise TypeError("it is not an aggregate, so it takes no OFFSET, FULL or FILTER")
        operands = [self._argument(operand, depth, function) for operand in call.operands]
        if function.takes_alike:
            operands = operators.alike(operands, call.place, f"another argument of {function.name}")
        width = self.scope.count(call.width, least=1) if call.width else None
        if width:
            operands.append(constant(width, Type.BIGINT))
        type, code = function.bind([operand.type for operand in operands])
        _check_literals(function, operands, call)
        size = width or _TEXT_SIZE if type is Type.STRING else None
        name, stored = function.name.upper(), self.scope.catalog.stored_name(function)
        if not isinstance(code, StatefulCode):
            return FunctionCall(type, tuple(operands), name, code, function.takes_null, size=size, stored_name=stored)
        positions = range(len(operands))
        values = _together(operands, positions, positions if function.takes_null else ())
        kept = Window(
            type, (values,), name, (False,), code, 1, False, *self.records, size=size, stored_name=f"{stored}()"
        )
        return self._filtered(kept, call, depth)

    def _window(self, aggregate: Aggregate, call: tree.Call, depth: int) -> Expression:
        if call.width is None or call.operands == ():
            name, given = aggregate.name, "..." if aggregate.values[1:] or (call.operands or ())[1:] else "x"
            refusal = Mistake if call.width else _NoWindow
            hint = f"write {name}({given} : 20) or {name}({given} : 5m)"
            raise refusal(call.place, f"{name} needs a value and a window", hint)
        width = self.scope.offset(call.width)
        value, settings, bound = self._bind(aggregate, call, depth, Over.WINDOW, width.amount)
        if isinstance(bound, Sketch) or (isinstance(bound, Tally) and bound.length):
            raise TypeError("it works only under a GROUP BY, with no window")
        _check_width(width.amount, width.timed, isinstance(bound, Fold) and bound.looks_back, call.width.place)
        size = value.size if bound.type is Type.STRING else None
        name, stored = aggregate.name.upper(), self.scope.catalog.stored_name(aggregate)
        span = width.amount, width.timed
        plain = Window(bound.type, (value,), name, settings, bound, *span, *self.records, size=size, stored_name=stored)
        return self._filtered(shifted(plain, call, self.scope), call, depth)

    def aggregate_of(self, aggregate: Aggregate, call: tree.Call, depth: int, over: Over) -> Total:
        """Returns the total for an aggregate with no window, under a GROUP BY. Raises TypeError to refuse it."""
        if call.operands == ():
            raise TypeError("it needs a value")
        try:
            value, settings, bound = self._bind(aggregate, call, depth, over)
        except _NoWindow as mistake:
            mistake.hint = f"to take the {aggregate.name} of groups' results, group them again in a second SELECT"
            raise
        if isinstance(bound, Fold) and bound.looks_back:
            raise TypeError("it looks back a number of records, so it needs one after a colon")
        needs_order = isinstance(bound, Sketch) or (isinstance(bound, Fold) and (bound.ordered or bound.timed))
        if over is Over.ENTRIES and needs_order:
            raise TypeError("it needs values in order, and an index's entries have none")
        length = None if isinstance(bound, Fold) else bound.length
        size = value.size if bound.type is Type.STRING else None
        name, stored, records = aggregate.name.upper(), self.scope.catalog.stored_name(aggregate), self.records[1]
        all = Total(bound.type, (value,), name, settings, bound, records, length=length, size=size, stored_name=stored)
        return self._filtered(all, call, depth)

    def _filtered(self, node: Aggregated, call: tree.Call, depth: int) -> Aggregated:
        if call.filter is None:
            return node
        return filtered_by(node, operators.condition(self.expression(call.filter, depth), call.filter.place))

    def _bind(
        self, aggregate: Aggregate, call: tree.Call, depth: int, over: Over, width: int | None = None
    ) -> tuple[Expression, tuple[object, ...], Fold | Tally | Sketch]:
        written = dict(enumerate(call.operands or ()))
        values = [self._argument(written.pop(n), depth, aggregate) for n in aggregate.values if n in written]
        value = values[0] if values else constant(True, Type.BOOLEAN)
        if aggregate.name.upper() == "COUNT" and value.type is Type.BOOLEAN and _is_condition(call):
            self.scope.notes.append(
                f"the COUNT in line {call.place.line} counts false as well as true; "
                "to count only where a condition holds, write COUNT_IF(condition)"
            )
        constants = list(map(self._constant_value, written.values()))
        first, others = value.type if values else None, [each.type for each in values[1:]]
        has_window = any(nodes_in(values, Window))
        bound = aggregate.bind(Operands(first, constants, call.distinct, self.signal, over, others, width, has_window))
        operand = _together(values, aggregate.values, aggregate.nullable) if aggregate.values[1:] else value
        return operand, (call.distinct, *constants), bound

    def _constant_value(self, node: tree.Node) -> object:
        if (literal := self.scope.constant(node)) is None or isinstance(literal, Listed):
            raise Mistake(node.place, "expected a literal or a LET" + (" that is no list" if literal else ""))
        return literal.value


def _together(values: Sequence[Expression], places: Sequence[int], may_be_null: Sequence[int]) -> Arguments:
    """Returns the operand of an aggregate of several values. Raises TypeError if the call lacks any."""
    positions = tuple(places)
    if len(values) < len(positions):
        raise TypeError(f"it takes at least {max(positions) + 1} arguments")
    first, nullable = values[0], tuple(position in may_be_null for position in positions)
    masked = any(value.masked for value in values)
    return Arguments(first.type, tuple(values), positions, nullable, length=len(values), size=first.size, mask=masked)


def _check_depth(depth: int, place: Place) -> None:
    if depth > limits.NESTING:
        raise Mistake(place, f"an expression nests at most {limits.NESTING} deep", "split it over two SELECTs")


def _is_condition(call: tree.Call) -> bool:
    """Returns whether a BOOLEAN operand is counted as it is, and not through something that can make it NULL."""
    if not call.operands or call.distinct:
        return False
    match call.operands[0]:
        case tree.Operator(symbol="CASE") | tree.Literal():
            return False
        case tree.Call(name=name):
            return name.text.upper() != "NULLIF"
    return True


def _check_literals(function: Function, operands: Sequence[Expression], call: tree.Call) -> None:
    values = [operand.value if isinstance(operand, Constant) else None for operand in operands]
    for position, (node, value) in enumerate(zip(call.operands or (), values, strict=False)):
        if value is not None and position in function.literals:
            try:
                function.literals[position](values)
            except ValueError as error:
                raise Mistake(node.place, f"{call.name.text}: {error}") from None


def _as_in_rql(literal: Constant) -> Constant:
    """Returns the literal in the narrower type that it has in RQL, which matters in a binary layout."""
    if literal.type is Type.BIGINT and literal.value is not None and abs(literal.value) < 2**31:
        return constant(literal.value, Type.INTEGER)
    return replace(literal, type=Type.FLOAT) if literal.type is Type.DOUBLE else literal


def _check_width(width: int, timed: bool, looks_back: bool, place: Place) -> None:
    if width <= 0:
        raise Mistake(place, "a window's width must be above zero")
    if timed and looks_back:
        hint = "for a value of a week ago, write LAST(x : 1h OFFSET 7d)"
        raise Mistake(place, "this aggregate looks back a number of records, not a duration", hint)
