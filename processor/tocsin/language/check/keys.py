"""PARTITION BY, GROUP BY and INDEX ... BY: the new key, and the way to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tocsin.language.check.expressions import Reader
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake
from tocsin.language.model.expressions import KEY, Expression, fingerprint
from tocsin.language.model.relations import Inlet, Outlet, TumblingWindows, derived, field_like, held_by
from tocsin.language.model.streams import Column, Select, Stream
from tocsin.language.syntax import tree as syntax
from tocsin.plugin import Type

Keys = Mapping[str, Expression]


def check_keys(written: syntax.Keys, reader: Reader, aliases: Mapping[str, syntax.Node]) -> Keys:
    """A key is a field of the record or else, by its AS, one of the SELECT's expressions."""
    keys: dict[str, Expression] = {}
    for column in written.columns:
        name = column.field.text
        by_alias = column.stream is None and name in aliases and not reader.record.has(name)
        value = reader.expression(aliases[name] if by_alias else column)
        if column.stream is None and not by_alias and name in aliases and not isinstance(aliases[name], syntax.Column):
            message = f"{name} is both a field and one of this SELECT's expressions"
            raise Mistake(column.place, message, "give the expression another name")
        if name in keys:
            raise Mistake(column.place, f"{name} is in the key twice")
        if not (value.type.is_whole or value.type in (Type.STRING, Type.BOOLEAN, Type.TIMESTAMP)):
            message = f"a key is a STRING, a whole number, a BOOLEAN or a TIMESTAMP, not a {value.type.name}"
            raise Mistake(column.place, message, "select it with to_integer or to_string, under a name of its own")
        old = [key for key in reader.record.stream.keys.values() if key.fingerprint == value.fingerprint]
        keys[name] = old[0] if old else value
    return keys


def same_key(stream: Stream, keys: Keys) -> bool:
    return list(stream.keys.items()) == list(keys.items())


def filtered(stream: Stream, where: Expression | None, owner: str) -> Stream:
    if where is None:
        return stream
    name = f'"{owner} where'
    records = fingerprint(owner, stream.records, where.fingerprint)
    values = tuple(column.value for column in stream.columns)
    arguments = derived(name, stream, columns=held_by(name, stream.columns), records=records)
    return Select(**arguments, expressions=values, where=where, output=None)


def rekeyed(stream: Stream, keys: Keys, owner: str, rolled_up: bool = False, forget_after: int | None = None) -> Inlet:
    columns = columns_with_keys(stream)
    values = tuple(column.value for column in columns)
    arguments = derived(f'"{owner} outlet', stream)
    outlet = Outlet(**arguments, owner=owner, values=values, key_values=tuple(keys.values()), rolled_up=rolled_up)
    return inlet_of(outlet, f'"{owner} by {",".join(keys)}', keys, columns, forget_after)


def as_events(stream: Stream, scope: Scope) -> Stream:
    """Signals run on their time grid, so what follows records as they come needs a flow of its own."""
    if not any(ancestor.interval for ancestor in stream.lineage):
        return stream
    inlet = rekeyed(stream, stream.keys, stream.name.lstrip('"') + " events")
    return scope.operators.setdefault(inlet.name, replace(inlet, columns=inlet.columns[: len(stream.columns)]))


def columns_with_keys(stream: Stream) -> list[Column]:
    """The old key stays readable in the SELECT that sets a new one."""
    carried = {column.name for column in stream.columns}
    return [*stream.columns, *(Column(name, key) for name, key in stream.keys.items() if name not in carried)]


def inlet_of(
    outlet: Outlet | TumblingWindows, name: str, keys: Keys, columns: Sequence[Column], forget_after: int | None
) -> Inlet:
    origins = {key.fingerprint for key in keys.values()}
    unchanged = isinstance(outlet, TumblingWindows) or outlet.keeps_key
    narrower = bool(outlet.keys) and {key.fingerprint for key in outlet.keys.values()} <= origins
    return Inlet(
        **derived(
            name,
            outlet,
            inputs=(),
            columns=held_by(name, columns),
            keys={field: field_like(key, KEY, n, key.fingerprint) for n, (field, key) in enumerate(keys.items())},
            labels=outlet.labels | origins,
            records=fingerprint(name, outlet.records),
            forget_after=forget_after or outlet.forgets_after,
        ),
        outlet=outlet,
        local=unchanged or (narrower and isinstance(outlet, Outlet) and not outlet.rolled_up),
    )
