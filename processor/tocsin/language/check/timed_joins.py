"""This module checks `a [LEFT] JOIN b ON ... WITHIN`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tocsin.language import limits
from tocsin.language.check.algebra import check_from
from tocsin.language.check.clauses import forget_after_of
from tocsin.language.check.expressions import Checker
from tocsin.language.check.groups import DEFAULT_GRACE
from tocsin.language.check.keys import Keys, are_events, can_be_key, check_keys, columns_with_keys, inlet_of
from tocsin.language.check.names import BOUNDS, Record, whole_record
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake
from tocsin.language.model.expressions import (
    Expression,
    FieldValue,
    FunctionCall,
    VariableValue,
    Window,
    fingerprint,
    nodes_in,
)
from tocsin.language.model.joins import Join
from tocsin.language.model.relations import Inlet, NullKeys, Outlet, derived, field_like
from tocsin.language.model.sources import Source
from tocsin.language.model.streams import Column, Stream
from tocsin.language.syntax import tree


@dataclass(frozen=True)
class _Side:
    record: Record
    keys: Keys
    """These are its ON fields, under the first side's names."""
    places: Sequence[int]
    """These are the positions in `columns` of those that the SELECT reads."""

    @property
    def columns(self) -> list[Column]:
        return columns_with_keys(self.record.stream)

    @property
    def has_key(self) -> bool:
        """Returns whether the stream has its ON fields as its key. A key of several is placed by their names too."""
        stream = self.record.stream
        has_names = len(self.keys) == 1 or list(self.keys) == list(stream.keys)
        return has_names and are_events(stream) and list(self.keys.values()) == list(stream.keys.values())

    def key_part(self, column: Column) -> int | None:
        found = (n for n, key in enumerate(self.keys.values()) if key.fingerprint == column.value.fingerprint)
        return next(found, None)


def check_joins(
    select: tree.Select, streams: Mapping[str, Stream], tables: Mapping[str, Source], scope: Scope
) -> Record:
    """Returns the record of a FROM, after any JOINs in it."""
    joins, first = [], select.streams
    while isinstance(first, tree.Join):
        joins.append(first)
        first = first.operands[0]
    if len(joins) > limits.NESTING:
        raise Mistake(joins[0].place, f"a FROM has at most {limits.NESTING} JOINs", "split it over two SELECTs")
    record = check_from(first, streams, scope)
    others = [check_from(join.operands[1], streams, scope) for join in reversed(joins)]
    mentions = _mentions(select, [record, *others, *map(whole_record, tables.values())]) if joins else None
    for n, (join, other) in enumerate(zip(reversed(joins), others, strict=True)):
        record = _check_join(join, (record, other), mentions, select, str(n + 1) if n else "", scope)
    return record


def with_where(record: Record, where: Expression | None) -> Record | None:
    """Returns a join's record with the WHERE moved into the join, or None if it isn't one or the WHERE has state.

    The pairs that fail it then cost less, and their keys take no room among those of the rules.
    """
    inlet = record.stream
    if not (where and isinstance(inlet, Inlet) and isinstance(inlet.outlet, Join)) or _has_state(where):
        return None
    if any(call.takes_batch for call in nodes_in([where], FunctionCall)):  # Pairs are a batch once they have left.
        return None
    records = fingerprint(inlet.records, where.fingerprint)
    return replace(record, stream=replace(inlet, outlet=replace(inlet.outlet, where=where), records=records))


def _check_join(
    node: tree.Join,
    records: tuple[Record, Record],
    mentions: Sequence[tree.Column | tree.Star] | None,
    select: tree.Select,
    number: str,
    scope: Scope,
) -> Record:
    """The quoted names in here are part of the state format."""
    owner, is_left = select.name.text, node.symbol == "LEFT"
    for name in records[0].parts.keys() & records[1].parts.keys():
        hint = f"give one side another name first: SELECT * STREAM other FROM {name}"
        raise Mistake(node.place, f"{name} is on both sides of this JOIN", hint)
    if node.within is None:
        hint = "add WITHIN 30s, say, after the ON; for the latest record of the other stream, write a + b"
        raise Mistake(node.place, "a JOIN has to say how far apart its records may be", hint)
    within = scope.duration(node.within, least=0)
    grace = scope.duration(node.grace, least=0) if node.grace else DEFAULT_GRACE
    keys, rest = _check_on(node.on, records, scope)
    left, right = (_Side(record, own, _places(record, mentions)) for record, own in zip(records, keys, strict=True))
    is_local = left.has_key and right.has_key and set(left.record.stream.roots) == set(right.record.stream.roots)
    inputs = (
        _under_key(left, is_local, owner, f'"{owner} left{number}', "kept" if is_left else "dropped"),
        _under_key(right, is_local, owner, f'"{owner} right{number}', "dropped"),
    )
    sides = _values(left, inputs[0]), _values(right, inputs[1])
    name = f'"{owner} {"left " if is_left else ""}join{number}'
    arguments = derived(name, inputs[0], inputs=inputs, owner=owner, key_values=tuple(inputs[0].keys.values()))
    join = Join(**arguments, values=sides[0] + sides[1], sides=sides, is_left=is_left, within=within, grace=grace)
    record = _joined_record(join, left, right, f'"{owner} pairs{number}', forget_after_of(select.clauses, scope))
    condition = _check_condition(rest, record, scope)
    of_sides = [
        (side.record.stream.records, *(key.fingerprint for key in side.keys.values())) for side in (left, right)
    ]
    meaning = fingerprint(*of_sides, is_left, within, grace, condition and condition.fingerprint)
    assert isinstance(record.stream, Inlet)
    join = replace(join, meaning=meaning, condition=condition)
    return replace(record, stream=replace(record.stream, outlet=join, records=meaning))


def _check_on(on: tree.Node, records: Sequence[Record], scope: Scope) -> tuple[list[Keys], list[tree.Node]]:
    """Returns each side's key, and the parts of the ON that are not an equality of two fields that can be keys."""
    keys: list[dict[str, Expression]] = [{}, {}]
    rest = []
    for part in _conjuncts(on):
        fields = _equated(part, records)
        values = [record.field(field) for record, field in zip(records, fields, strict=False)]
        if not fields or not all(map(can_be_key, values)) or fields[0].field.text in keys[0]:
            rest.append(part)
            continue
        ours, theirs = (field.field.text for field in fields)
        if values[0].type.widest is not values[1].type.widest:
            message = f"{ours} is a {values[0].type.name}, and {theirs} is a {values[1].type.name}"
            raise Mistake(part.place, message, "first SELECT one of them with to_string or to_integer")
        if values[0].masked != values[1].masked:
            message = f"only one of {ours} and {theirs} is masked, so the other would show its values"
            raise Mistake(part.place, message, "declare both with MASK")
        for own, record, field in zip(keys, records, fields, strict=True):
            [own[ours]] = check_keys(tree.Keys(field.place, (field,)), Checker.of(record, scope), {}).values()
    if not keys[0]:
        a, b = (next(iter(record.parts), "a") for record in records)
        hint = f"write ON {a}.x = {b}.y, of STRINGs, whole numbers, BOOLEANs or TIMESTAMPs; first SELECT any expression"
        raise Mistake(on.place, "a JOIN needs a field of one side that equals a field of the other", hint)
    return [*keys], rest


def _conjuncts(node: tree.Node) -> Iterator[tree.Node]:
    waiting = [node]
    while waiting:
        if isinstance(each := waiting.pop(), tree.Operator) and each.symbol == "AND":
            waiting += reversed(each.operands)
        else:
            yield each


def _equated(node: tree.Node, records: Sequence[Record]) -> Sequence[tree.Column]:
    """Returns the first side's field and the second's, if the node says that they are equal."""
    match node:
        case tree.Operator(symbol="=", operands=[tree.Column() as one, tree.Column() as other]):
            owners = [_owner(field, records) for field in (one, other)]
            return (one, other) if owners == [0, 1] else (other, one) if owners == [1, 0] else ()
    return ()


def _owner(field: tree.Column, records: Sequence[Record]) -> int:
    name, titles = field.field.text, [next(iter(record.parts), "a") for record in records]
    found = [n for n, record in enumerate(records) if _may_be_in(field, record)]
    if len(found) == 1:
        return found[0]
    if found:
        raise Mistake(field.place, f"both sides have a field {name}", f"write {titles[0]}.{name} = {titles[1]}.{name}")
    if field.stream:
        raise Mistake(
            field.stream.place, f"this JOIN has no stream {field.stream.text}", f"write {' or '.join(titles)}"
        )
    raise Mistake(field.place, f"neither {titles[0]} nor {titles[1]} has a field {name}")


def _may_be_in(field: tree.Column, record: Record) -> bool:
    return bool(field.stream and field.stream.text in record.parts) or record.has(_dotted(field))


def _dotted(field: tree.Column) -> str:
    """Returns the name as it is written. A sequence's `step.field` is the name of one field."""
    return f"{field.stream.text}.{field.field.text}" if field.stream else field.field.text


def _check_condition(parts: Sequence[tree.Node], record: Record, scope: Scope) -> Expression | None:
    if not parts:
        return None
    node = tree.Operator(parts[0].place, "AND", tuple(parts)) if parts[1:] else parts[0]
    if _has_state(condition := Checker.of(record, scope).condition(node)):
        hint = "put it in the WHERE, or SELECT it on one side first"
        raise Mistake(node.place, "the ON of a JOIN can't read a window or a VAR", hint)
    return condition


def _has_state(expression: Expression) -> bool:
    return any(isinstance(node, Window | VariableValue) for node in nodes_in([expression], Expression))


def _mentions(select: tree.Select, records: Sequence[Record]) -> list[tree.Column | tree.Star] | None:
    """Returns the fields that a SELECT names, or None if that doesn't tell which ones it needs.

    That is so if it counts through a record, as in `a[0]`, or has an unknown name, whose hint goes by all the fields.
    """
    found = [each for each in tree.parts_of(select) if isinstance(each, tree.Column | tree.Star)]
    own = {*tree.aliases(select.items), *BOUNDS}
    streams = {select.name.text, *(name for record in records for name in record.parts)}
    names = {each.field.text for each in found if isinstance(each, tree.Column)}
    is_known = all(name in own or any(record.has(name) for record in records) for name in names)
    has_own_star = any(each.stream and each.stream.text == select.name.text for each in found)
    return found if is_known and names.isdisjoint(streams) and not has_own_star else None


def _places(record: Record, mentions: Sequence[tree.Column | tree.Star] | None) -> list[int]:
    columns = columns_with_keys(record.stream)
    own = [each for each in mentions or () if each.stream is None or each.stream.text in record.parts]
    if mentions is None or any(isinstance(each, tree.Star) for each in own):
        return list(range(len(columns)))
    names = {each.field.text for each in own if isinstance(each, tree.Column)}
    names |= {_dotted(each) for each in mentions if isinstance(each, tree.Column)}
    return [n for n, c in enumerate(columns) if c.name in names or (c.first is not None and any(map(c.find, names)))]


def _under_key(side: _Side, is_local: bool, owner: str, name: str, null_keys: NullKeys) -> Stream:
    """Returns the side's records under its ON fields. A root that has that key goes to the shuffle as it is."""
    stream = side.record.stream
    if is_local or (side.has_key and not stream.inputs):
        return stream
    values, key_values = tuple(column.value for column in side.columns), tuple(side.keys.values())
    arguments = derived(f"{name} outlet", stream, owner=owner, values=values, key_values=key_values)
    outlet = Outlet(**arguments, null_keys=null_keys)
    return inlet_of(outlet, f"{name} by {','.join(side.keys)}", side.keys, side.columns, None)


def _values(side: _Side, stream: Stream) -> tuple[FieldValue, ...]:
    """Returns the side's columns as the join reads them. An ON field is read from the key, so it need not travel."""
    keys, columns = list(stream.keys.values()), side.columns
    parts = {n: side.key_part(columns[n]) for n in side.places}
    return tuple(stream.columns[n].value if part is None else keys[part] for n, part in parts.items())


def _joined_record(join: Join, left: _Side, right: _Side, name: str, forget_after: int | None) -> Record:
    columns: list[Column] = []
    parts: dict[str, slice | str] = {}
    labels = {key.fingerprint for key in join.keys.values()}
    for side in (left, right):
        first, own = len(columns), side.columns
        for part, place in side.record.fixed_parts.items():
            if isinstance(place, slice):
                stop = len(own) if place == slice(0, len(side.record.stream.columns), 1) else place.stop
                place = slice(*(first + sum(n < end for n in side.places) for end in (place.start, stop)))
            parts[part] = place
        for column in (own[n] for n in side.places):
            origin = column.value.fingerprint if side is left else fingerprint("right", column.value.fingerprint)
            labels |= set() if side.key_part(column) is None else {origin}
            columns.append(Column(column.name, field_like(column.value, name, 0, origin), column.first))
    inlet = replace(inlet_of(join, name, join.keys, columns, forget_after), labels=frozenset(labels))
    return Record(inlet, parts, "the FROM record", carries_keys=True)
