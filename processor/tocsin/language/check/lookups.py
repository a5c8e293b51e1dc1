"""This module checks a TABLE declaration, and the LOOKUPs in it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from msgspec import Struct

from tocsin.language.check.declare import check_declare
from tocsin.language.check.expressions import Checker
from tocsin.language.check.names import Record, table_key_name, whole_record
from tocsin.language.check.operators import apply, widened
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake, Place, unknown
from tocsin.language.model.expressions import Expression, fingerprint
from tocsin.language.model.relations import LookedUp, Match, derived, field_like, held_by
from tocsin.language.model.sources import Source
from tocsin.language.model.streams import Column
from tocsin.language.syntax import tree
from tocsin.plugin import Type

_MIRRORED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_FORMS = "write ON value, ON value = table.key AND ..., or ON value BETWEEN table.low AND table.high"

Test = tuple[Expression, str, int]
"""A test holds a value of the record, a comparison, and the position of the table's field to compare with."""


def check_table(declare: tree.Declare, scope: Scope) -> Source:
    for clause in ("TIME", "REORDER", "FORGET"):
        if clause in declare.clauses:
            raise Mistake(declare.clauses[clause].place, f"a TABLE's rows stand until replaced, so it has no {clause}")
    table = check_declare(declare, scope)
    if table.topic and not table.keys:
        raise Mistake(declare.name.place, "a TABLE from a topic needs a KEY field, for the message key")
    return table


def check_lookup(
    lookup: tree.Lookup, checker: Checker, owner: str, tables: Mapping[str, Source], statement: Struct
) -> Record:
    """Returns the checker's record, followed by the fields of the row that the statement's LOOKUP finds."""
    record, name = checker.record, lookup.table.text
    if name not in tables:
        raise unknown(lookup.table.place, f"there is no TABLE {name}", name, tables)
    if name in record.parts:
        raise Mistake(lookup.table.place, f"this SELECT has {name} already", "look it up again in another SELECT")
    table, parent = tables[name], record.stream
    match = _match(lookup.on, table, checker)
    # A key that is called as in the record would make that name ambiguous, so it is added only for `table.key`.
    hidden = {key: table_key_name(name, key) for key in table.keys if record.has(key)}
    unread = hidden.keys() - _fields_read(statement, lookup)
    places = [n for n, c in enumerate(table.columns) if c.name not in unread]
    how = fingerprint(match.bounds, *(value.fingerprint for value in match.values))
    columns = _masked_like(table, match, lookup.table.place, checker.scope)
    places = [n for n in places if not (checker.scope.outside_plan and columns[n].value.masked)]
    added = [columns[n] for n in places]
    added = [Column(c.name, field_like(c.value, "", 0, fingerprint(c.value.origin, how))) for c in added]
    # A row's key that was found by the record's names the same thing, so it may be selected under that name.
    probes = {} if match.bounds else dict(zip(table.keys, match.values, strict=True))
    same = [key for key in probes if key in parent.keys and parent.keys[key].fingerprint == probes[key].fingerprint]
    labels = parent.labels | {c.value.fingerprint for c in added if c.name in same}
    added = [replace(c, name=hidden.get(c.name or "", c.name)) for c in added]
    joined = f'"{owner} with {name}'
    columns = held_by(joined, [*parent.columns, *added])
    arguments = derived(joined, parent, columns=columns, labels=labels, interval=parent.interval, start=parent.start)
    stream = LookedUp(**arguments, table=table, match=match, places=tuple(places), owner=owner)
    parts = record.fixed_parts | {name: slice(len(parent.columns), len(columns))}
    return replace(record, stream=stream, parts=parts, tables=record.tables | {name})


def _fields_read(statement: Struct, lookup: tree.Lookup) -> set[str]:
    """Returns the fields that the statement reads as `table.field`, outside this LOOKUP."""
    columns = (part for part in tree.parts_of(statement, but=lookup) if isinstance(part, tree.Column))
    return {column.field.text for column in columns if column.stream and column.stream.text == lookup.table.text}


def _masked_like(table: Source, match: Match, place: Place, scope: Scope) -> tuple[Column, ...]:
    """Returns the table's columns. A field by which a masked value finds its row is masked too."""
    if match.bounds:
        probes = dict.fromkeys(match.bounds, match.values[0])
    else:
        probes = dict(zip(table.key_places, match.values, strict=True))
    columns = list(table.columns)
    for n, probe in probes.items():
        if scope.outside_plan and (probe.masked or columns[n].value.masked):
            hint = "look it up in the plan, and INDEX the result"
            raise Mistake(place, "a query can't LOOKUP by a masked field", hint)
        if probe.masked and not columns[n].value.masked:
            columns[n] = replace(columns[n], value=replace(columns[n].value, mask=True))
            field = columns[n].name
            scope.notes.append(f"a masked value is looked up in {table.name}, so declare its field {field} MASK too")
    return tuple(columns)


def _match(on: tree.Node, table: Source, checker: Checker) -> Match:
    tests = list(_tests(on, table, checker))
    if not tests:
        value = checker.expression(on)
        if len(table.keys) == 2:
            tests = [(value, ">=", table.key_places[0]), (value, "<=", table.key_places[1])]
        else:
            tests = [(value, "=", place) for place in table.key_places[:1]]
    for value, symbol, place in tests:
        apply(symbol, [value, table.columns[place].value], on.place)  # Refuses types that can't be compared.
    values = {place: _comparable(value) for value, _, place in tests}
    if all(symbol == "=" for _, symbol, _ in tests):
        if not tests or sorted(place for _, _, place in tests) != table.key_places:
            hint = f"its KEY is {' and '.join(table.keys)}" if table.keys else "declare the field that finds a row KEY"
            raise Mistake(on.place, f"a LOOKUP needs a value for each KEY field of {table.name}, and no more", hint)
        return Match(tuple(values[place] for place in table.key_places))
    return _range(sorted(tests, key=lambda test: test[1][0], reverse=True), table, on.place)


def _range(tests: list[Test], table: Source, place: Place) -> Match:
    if [symbol[0] for _, symbol, _ in tests] != [">", "<"] or tests[0][0].fingerprint != tests[1][0].fingerprint:
        raise Mistake(place, "a range needs one value, a field that it is above and a field that it is below", _FORMS)
    (value, above, low), (_, below, high) = tests
    for type in (table.fields[low].type, table.fields[high].type):
        if type is Type.RATIONAL or not (type.is_number or type is Type.TIMESTAMP):
            raise Mistake(place, f"the ends of a range are numbers or times, not a {type.name}", _FORMS)
    return Match((_comparable(value),), (low, high), (above == ">", below == "<"))


def _comparable(value: Expression) -> Expression:
    return widened(value, Type.DOUBLE) if value.type is Type.RATIONAL else value


def _tests(on: tree.Node, table: Source, checker: Checker) -> Iterator[Test]:
    """Yields the comparisons after ON. It yields none if `on` is a plain value."""
    if not isinstance(on, tree.Operator) or on.symbol not in ("AND", "BETWEEN", *_MIRRORED):
        return
    parts = on.operands if on.symbol == "AND" else [on]
    for part in parts:
        match part:
            case tree.Operator(symbol="BETWEEN", operands=[value, low, high]):
                comparisons = [(value, ">=", low), (value, "<=", high)]
            case tree.Operator(symbol=symbol, operands=[left, right]) if symbol in _MIRRORED:
                comparisons = [(left, symbol, right)]
            case _:
                raise Mistake(part.place, "a LOOKUP can't find a row by this", _FORMS)
        for left, symbol, right in comparisons:
            if (place := _place_in(table, right, checker.record)) is not None:
                yield checker.expression(left), symbol, place
            elif (place := _place_in(table, left, checker.record)) is not None:
                yield checker.expression(right), _MIRRORED[symbol], place
            else:
                raise Mistake(part.place, f"one side of this must be a field of {table.name}", _FORMS)


def _place_in(table: Source, node: tree.Node, record: Record) -> int | None:
    """Returns the position of the table's field that a node names, or None if it names something else."""
    if not isinstance(node, tree.Column):
        return None
    row, name = whole_record(table), node.field.text
    if (node.stream.text == table.name) if node.stream else (row.has(name) and not record.has(name)):
        if row.field(node).length:
            raise Mistake(node.place, f"{name} is an array")
        return [field.name for field in table.fields].index(name)
    return None
